//! Authenticating with SASL, on a connection that has no request in flight.

use std::time::Duration;

use bytes::Bytes;
use ottla_protocol::{
    ErrorCode,
    frame::Request,
    messages::{sasl_authenticate::SaslAuthenticateRequest, sasl_handshake::SaslHandshakeRequest},
};
use ottla_security::{
    bearer, plain,
    scram::{self, ClientExchange, Hash, KeyCache},
};
use tokio::time::Instant;

use super::handshake::{SetupStage, Socket, Versions};
use crate::{BoxError, Error, ErrorKind, Login, Result, Sasl, Token, security::CredentialSource, time::FOREVER};

/// For how long a broker accepts requests after an authentication (KIP-368).
#[derive(Debug, Clone, Copy)]
pub(super) struct SessionLifetime {
    /// No later than the broker's own start.
    pub(super) start: Instant,
    pub(super) lifetime: Duration,
}

pub(super) struct Authenticator<'a> {
    socket: &'a mut Socket,
    versions: &'a Versions,
    client_id: &'a str,
    lease: Option<SessionLifetime>,
}

impl<'a> Authenticator<'a> {
    pub(super) fn new(socket: &'a mut Socket, versions: &'a Versions, client_id: &'a str) -> Self {
        Self { socket, versions, client_id, lease: None }
    }

    /// Asks for the credentials anew, and presents them. Returns the session's end, if it has one.
    pub(super) async fn log_in(mut self, sasl: &Sasl, stage: &mut SetupStage) -> Result<Option<SessionLifetime>> {
        *stage = SetupStage::Credentials;
        match &sasl.source {
            CredentialSource::Logins(logins, keys) => {
                let login = logins.login().await.map_err(unavailable)?;
                *stage = SetupStage::Sasl;
                let outcome = self.with_password(sasl, &login, keys).await;
                outcome.map_err(|error| error.context(format_args!("cannot log in as {:?}", login.user)))?;
            }
            CredentialSource::Tokens(tokens) => {
                let token = tokens.token().await.map_err(unavailable)?;
                *stage = SetupStage::Sasl;
                let outcome = self.with_token(sasl, &token).await;
                if outcome.as_ref().is_err_and(|error| error.code() == Some(ErrorCode::SASL_AUTHENTICATION_FAILED)) {
                    tokens.refused(&token).await;
                }
                outcome.map_err(|error| error.context("cannot log in with the token"))?;
            }
        }
        Ok(self.lease)
    }

    async fn with_password(&mut self, sasl: &Sasl, login: &Login, keys: &KeyCache) -> Result<()> {
        let Login { user, password } = login;
        self.choose(sasl).await?;
        let Some(hash) = Hash::of(sasl.mechanism) else {
            return self.step(plain::message(user, password)).await.map(drop);
        };
        let nonce = scram::nonce().map_err(|reason| Error::new(ErrorKind::Credentials, reason))?;
        let (exchange, first) = ClientExchange::start(hash, user, nonce);
        let challenge = self.step(first).await?;
        let (signature, proof) = exchange.prove(&challenge, password, keys).map_err(failed)?;
        signature.verify(&self.step(proof).await?).map_err(failed)
    }

    async fn with_token(&mut self, sasl: &Sasl, token: &Token) -> Result<()> {
        let message = bearer::message(&token.value, sasl.extensions.iter()).map_err(failed)?;
        self.choose(sasl).await?;
        let refusal = self.step(message).await?;
        if refusal.is_empty() {
            return Ok(());
        }
        // The broker gives its error only once the refusal is acknowledged.
        match self.step(bearer::ACKNOWLEDGEMENT.to_vec()).await {
            Err(error) if error.code().is_some() => Err(error),
            _ => Err(failed(format!("the broker refused it: {:.300}", String::from_utf8_lossy(&refusal)))),
        }
    }

    async fn choose(&mut self, sasl: &Sasl) -> Result<()> {
        let response = self.call(&SaslHandshakeRequest { mechanism: sasl.mechanism.name().to_owned() }).await?;
        let explanation = match response.error_code {
            ErrorCode::NONE => return Ok(()),
            ErrorCode::UNSUPPORTED_SASL_MECHANISM => format!("it offers {}", response.mechanisms.join(", ")),
            ErrorCode::ILLEGAL_SASL_STATE => "this listener does not expect SASL: check security.protocol".to_owned(),
            _ => String::new(),
        };
        Err(Error::refused(sasl.mechanism, response.error_code, Some(&explanation)))
    }

    async fn step(&mut self, message: Vec<u8>) -> Result<Bytes> {
        let start = Instant::now();
        let response = self.call(&SaslAuthenticateRequest { auth_bytes: message.into() }).await?;
        if !response.error_code.is_ok() {
            return Err(Error::refused("it", response.error_code, response.error_message.as_deref()));
        }
        // Kafka gives a negative lifetime for a token that has just expired.
        let lifetime = Duration::from_millis(response.session_lifetime_ms.try_into().unwrap_or(0)).min(FOREVER);
        self.lease = (response.session_lifetime_ms != 0).then_some(SessionLifetime { start, lifetime });
        Ok(response.auth_bytes)
    }

    async fn call<R: Request>(&mut self, request: &R) -> Result<R::Response> {
        let version = self.versions.choose::<R>(i16::MAX);
        let version =
            version.ok_or_else(|| failed(format!("it does not serve {}: check security.protocol", R::KEY)))?;
        self.socket.call(request, version, self.client_id, "it hung up during authentication").await
    }
}

fn failed(reason: String) -> Error {
    Error::new(ErrorKind::Authentication, reason)
}

/// An error of our own provider already says whether trying again can help.
fn unavailable(error: BoxError) -> Error {
    match error.downcast::<Error>() {
        Ok(ours) if matches!(ours.kind(), ErrorKind::Authentication | ErrorKind::Credentials) => *ours,
        Ok(ours) => Error::new(ErrorKind::Credentials, "cannot get credentials").caused_by(*ours),
        Err(other) => Error::new(ErrorKind::Credentials, "cannot get credentials").caused_by_boxed(other),
    }
}
