//! DeleteAcls: filter by filter, so a rule that two filters choose is reported under the first.

use ottla_protocol::{
    ErrorCode,
    messages::delete_acls::{DeleteAclsFilterResult, DeleteAclsRequest, DeleteAclsResponse},
};
use ottla_security::acl::{Acl, wire};

use super::{Call, Serve, describe_acls::checked};
use crate::error::Refusal;

impl Serve for DeleteAclsRequest {
    async fn serve(self, call: &mut Call<'_>) -> DeleteAclsResponse {
        let mut response = DeleteAclsResponse::default();
        for filter in self.filters {
            response.filter_results.push(entry(match checked(call, wire::from_filter(filter)) {
                Ok(filter) => call.node.interconnect.call_controller(|controller| controller.delete_acls(filter)).await,
                Err(refusal) => Err(refusal),
            }));
        }
        response
    }

    fn refuse(self, _: &Call<'_>, error: ErrorCode) -> DeleteAclsResponse {
        let filter_results = self.filters.iter().map(|_| entry(Err(error.into()))).collect();
        DeleteAclsResponse { filter_results, ..Default::default() }
    }
}

fn entry(deleted: Result<Vec<Acl>, Refusal>) -> DeleteAclsFilterResult {
    let matching_acls = deleted.iter().flatten().map(wire::deletion).collect();
    let (error_code, error_message) = Refusal::fields(deleted);
    DeleteAclsFilterResult { error_code, error_message, matching_acls }
}
