//! The ACLs that each API needs, which are Kafka's.
//!
//! [`Authorize`] stands between a request and its handler, so handlers know nothing of ACLs. It takes out what the
//! client may not do, has the handler serve the rest and refuse that, and joins the two answers. An API that does not
//! implement it does not compile.

mod cluster;
mod groups;
mod shares;
mod topics;
mod transactions;

use ottla_protocol::ErrorCode;
use ottla_security::acl::CLUSTER_NAME;

use super::{Call, Serve};
use crate::{AclOperation, AclResourceType, security::Access};

pub(super) trait Authorize: Serve {
    /// Serves as much of the request as `access` allows.
    fn authorize(self, call: &mut Call<'_>, access: &Access<'_>) -> impl Future<Output = Self::Response> + Send;
}

pub(super) async fn serve<R: Authorize>(request: R, call: &mut Call<'_>) -> R::Response {
    let Call { node, security, peer, .. } = *call;
    match &security.authorizer {
        Some(authorizer) => {
            let access = authorizer.access(node, call.session.principal(), peer.host);
            request.authorize(call, &access).await
        }
        None => request.serve(call).await,
    }
}

fn denial(kind: AclResourceType) -> ErrorCode {
    match kind {
        AclResourceType::Topic => ErrorCode::TOPIC_AUTHORIZATION_FAILED,
        AclResourceType::Group => ErrorCode::GROUP_AUTHORIZATION_FAILED,
        AclResourceType::TransactionalId => ErrorCode::TRANSACTIONAL_ID_AUTHORIZATION_FAILED,
        _ => ErrorCode::CLUSTER_AUTHORIZATION_FAILED,
    }
}

fn require(access: &Access<'_>, operation: AclOperation, kind: AclResourceType, name: &str) -> Result<(), ErrorCode> {
    if access.check(operation, kind, name) { Ok(()) } else { Err(denial(kind)) }
}

fn on_cluster(access: &Access<'_>, operation: AclOperation) -> Result<(), ErrorCode> {
    require(access, operation, AclResourceType::Cluster, CLUSTER_NAME)
}

/// Leaves the allowed items, and gives the others.
fn split_off<T>(items: &mut Vec<T>, is_allowed: impl Fn(&T) -> bool) -> Vec<T> {
    items.extract_if(.., |item| !is_allowed(item)).collect()
}

/// Implements [`Authorize`] for the APIs of the usual shape.
///
/// `needs` is what the request as a whole requires. `each` names a list in the request, the list in the response that
/// answers it, the type of resource in them, and the test of one item. `then` edits the response.
macro_rules! authorize {
    ($(
        $request:ty, |$this:ident, $access:ident|
        $(needs $needs:expr,)*
        $(each $item:ident in $items:ident -> $answers:ident: $kind:ident if $is_allowed:expr,)?
        $(then |$response:ident| $then:expr,)?
        ;
    )*) => {$(
        impl super::Authorize for $request {
            #[allow(unused_mut, unused_variables)]
            async fn authorize(self, call: &mut super::Call<'_>, $access: &super::Access<'_>) -> Self::Response {
                use super::Serve;
                let mut $this = self;
                $(if let Err(error) = $needs {
                    return $this.refuse(call, error);
                })*
                $(
                    let mut denied = Self::default();
                    denied.$items = super::split_off(&mut $this.$items, |$item| $is_allowed);
                )?
                let mut response = $this.serve(call).await;
                $(response.$answers.extend(denied.refuse(call, super::denial(crate::AclResourceType::$kind)).$answers);)?
                $(
                    let $response = &mut response;
                    $then;
                )?
                response
            }
        }
    )*};
}
use authorize;
