//! CreateAcls: the valid rules of a request take effect together.

use ottla_protocol::{
    ErrorCode,
    messages::create_acls::{AclCreationResult, CreateAclsRequest, CreateAclsResponse},
};
use ottla_security::acl::{self, Acl, wire};

use super::{Call, Serve, describe_acls::checked};
use crate::error::Refusal;

impl Serve for CreateAclsRequest {
    async fn serve(self, call: &mut Call<'_>) -> CreateAclsResponse {
        let read = |creation| wire::from_creation(creation).and_then(|rule| acl::check(&rule).map(|()| rule));
        let acls: Vec<Result<Acl, _>> = self.creations.into_iter().map(|it| checked(call, read(it))).collect();
        let valid = acls.iter().flatten().cloned().collect();
        let stored = call.node.interconnect.call_controller(|controller| controller.create_acls(valid)).await;
        respond(acls.into_iter().map(|acl| acl.and_then(|_| stored.clone())))
    }

    fn refuse(self, _: &Call<'_>, error: ErrorCode) -> CreateAclsResponse {
        respond(self.creations.iter().map(|_| Err(error.into())))
    }
}

fn respond(outcomes: impl Iterator<Item = Result<(), Refusal>>) -> CreateAclsResponse {
    let results = outcomes
        .map(Refusal::fields)
        .map(|(error_code, error_message)| AclCreationResult { error_code, error_message });
    CreateAclsResponse { results: results.collect(), ..Default::default() }
}
