//! AlterUserScramCredentials: one change for each user. A connection that has logged in stays until its session ends.

use ottla_protocol::{
    ErrorCode,
    messages::alter_user_scram_credentials::{
        AlterUserScramCredentialsRequest as Request, AlterUserScramCredentialsResponse as Response,
        AlterUserScramCredentialsResult as Entry, ScramCredentialUpsertion,
    },
};
use ottla_security::scram::{Credential, Hash, ITERATIONS};

use super::{Call, Serve, keep_distinct, repeated};
use crate::error::Refusal;

/// A user, a mechanism, and the new password unless it is a deletion.
type CredentialChange = (String, i8, Option<ScramCredentialUpsertion>);

impl Serve for Request {
    async fn serve(self, call: &mut Call<'_>) -> Response {
        let mut changes = changes(self);
        let repeated = repeated(changes.iter().map(|(user, ..)| user.clone()));
        keep_distinct(&mut changes, |(user, ..)| user.clone());
        let mut response = Response::default();
        for change in changes {
            let outcome = match repeated.contains(&change.0) {
                true => Err(Refusal::new(ErrorCode::DUPLICATE_RESOURCE, "a request can change a user only once")),
                false => apply(call, &change).await,
            };
            let (error_code, error_message) = Refusal::fields(outcome);
            response.results.push(Entry { user: change.0, error_code, error_message });
        }
        response
    }

    fn refuse(self, _: &Call<'_>, error_code: ErrorCode) -> Response {
        let results = changes(self).into_iter().map(|(user, ..)| Entry { user, error_code, error_message: None });
        Response { results: results.collect(), ..Default::default() }
    }
}

fn changes(request: Request) -> Vec<CredentialChange> {
    let deletions = request.deletions.into_iter().map(|it| (it.name, it.mechanism, None));
    deletions.chain(request.upsertions.into_iter().map(|it| (it.name.clone(), it.mechanism, Some(it)))).collect()
}

async fn apply(call: &Call<'_>, (user, mechanism, new): &CredentialChange) -> Result<(), Refusal> {
    let unacceptable = |reason: String| Refusal::new(ErrorCode::UNACCEPTABLE_CREDENTIAL, reason);
    if user.is_empty() {
        return Err(unacceptable("the user's name is empty".to_owned()));
    }
    let hash = Hash::from_code(*mechanism).ok_or(ErrorCode::UNSUPPORTED_SASL_MECHANISM)?;
    let credential = new.as_ref().map(|new| match u32::try_from(new.iterations) {
        Ok(iterations) if ITERATIONS.contains(&iterations) => {
            Ok(Credential::new(hash, &new.salted_password, new.salt.to_vec(), iterations))
        }
        _ => Err(unacceptable(format!("the iterations must be in {ITERATIONS:?}"))),
    });
    let credential = credential.transpose()?;
    call.node.interconnect.call_controller(|controller| controller.set_credential(user.clone(), hash, credential)).await
}
