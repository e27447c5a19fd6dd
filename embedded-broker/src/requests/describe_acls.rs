//! DescribeAcls: the rules that a filter chooses.

use ottla_protocol::{
    ErrorCode,
    messages::describe_acls::{DescribeAclsRequest, DescribeAclsResponse},
};
use ottla_security::acl::wire;

use super::{Call, Serve};
use crate::error::Refusal;

impl Serve for DescribeAclsRequest {
    async fn serve(self, call: &mut Call<'_>) -> DescribeAclsResponse {
        match checked(call, wire::from_filter(self)) {
            Ok(filter) => {
                let image = call.node.image();
                let acls: Vec<_> = image.access().acls().filter(|acl| filter.matches(acl)).collect();
                DescribeAclsResponse { resources: wire::descriptions(&acls), ..Default::default() }
            }
            Err(Refusal { code, message }) => {
                DescribeAclsResponse { error_code: code, error_message: message, ..Default::default() }
            }
        }
    }

    fn refuse(self, _: &Call<'_>, error_code: ErrorCode) -> DescribeAclsResponse {
        DescribeAclsResponse { error_code, ..Default::default() }
    }
}

/// A rule or filter of a request. Storing rules that nothing enforces would only seem to protect.
pub(super) fn checked<T>(call: &Call<'_>, read: Result<T, String>) -> Result<T, Refusal> {
    if call.security.authorizer.is_none() {
        return Err(Refusal::new(ErrorCode::SECURITY_DISABLED, "the broker has no authorizer.class.name"));
    }
    read.map_err(|reason| Refusal::new(ErrorCode::INVALID_REQUEST, reason))
}
