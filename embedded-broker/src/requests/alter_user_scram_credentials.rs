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

struct CredentialChange {
    user: String,
    mechanism: i8,
    /// `None` deletes the password.
    new: Option<ScramCredentialUpsertion>,
}

impl Serve for Request {
    async fn serve(self, call: &mut Call<'_>) -> Response {
        let mut changes = changes(self);
        let repeated = repeated(changes.iter().map(|change| change.user.clone()));
        keep_distinct(&mut changes, |change| change.user.clone());
        let mut response = Response::default();
        for change in changes {
            let outcome = if repeated.contains(&change.user) {
                Err(Refusal::new(ErrorCode::DUPLICATE_RESOURCE, "a request can change a user only once"))
            } else {
                apply(call, &change).await
            };
            let (error_code, error_message) = Refusal::fields(outcome);
            response.results.push(Entry { user: change.user, error_code, error_message });
        }
        response
    }

    fn refuse(self, _: &Call<'_>, error_code: ErrorCode) -> Response {
        let results = changes(self).into_iter().map(|CredentialChange { user, .. }| Entry {
            user,
            error_code,
            error_message: None,
        });
        Response { results: results.collect(), ..Default::default() }
    }
}

fn changes(request: Request) -> Vec<CredentialChange> {
    let deletions =
        request.deletions.into_iter().map(|it| CredentialChange { user: it.name, mechanism: it.mechanism, new: None });
    let upsertions = request.upsertions.into_iter().map(|it| CredentialChange {
        user: it.name.clone(),
        mechanism: it.mechanism,
        new: Some(it),
    });
    deletions.chain(upsertions).collect()
}

async fn apply(call: &Call<'_>, CredentialChange { user, mechanism, new }: &CredentialChange) -> Result<(), Refusal> {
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
