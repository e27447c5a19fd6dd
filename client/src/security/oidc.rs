//! Tokens from an identity provider, kept until they are about to expire.

use std::{error::Error as _, fmt, sync::OnceLock, time::Duration};

use async_trait::async_trait;
use ottla_security::{
    bearer,
    settings::{Setting, TLS_NAMES},
    tls::{self, TlsSettings},
};
use ottla_transport::WallClock;
use reqwest::{StatusCode, Url, header, redirect::Policy};
use serde_json::Value;
use tokio::{sync::Mutex, time::Instant};

use super::{
    Token, TokenProvider,
    token_request::{ClientProof, Grant, PreparedRequest, TokenRequest},
};
use crate::{BoxError, Error, ErrorKind, Result, time::FOREVER};

const MAX_ANSWER_BYTES: usize = 1 << 20;
/// The part of a token's lifetime for which it is handed out. Sessions are renewed later, so they get a new one.
const FRESH_PART: f64 = 0.75;
/// For a token that does not say when it expires.
const ASSUMED_LIFETIME: Duration = Duration::from_secs(60);
/// Shorter than a connection's setup, so that a cached token can still stand in when the provider hangs.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(8);

/// Gets tokens from an OpenID Connect or OAuth 2 token endpoint, with a client secret or a JWT assertion.
///
/// A token is reused for three quarters of its lifetime, and until it expires if the endpoint is failing.
///
/// ```
/// # fn main() -> Result<(), ottla::Error> {
/// use ottla::{OidcClientCredentials, Sasl};
///
/// let tokens = OidcClientCredentials::new("https://login.example.com/token", "billing", "secret")?.scope("kafka");
/// let sasl = Sasl::oauth_bearer(tokens);
/// # Ok(()) }
/// ```
#[must_use = "it does nothing until it is given to Sasl::oauth_bearer"]
pub struct OidcClientCredentials {
    url: Url,
    request: TokenRequest,
    options: OidcOptions,
    http: OnceLock<Result<reqwest::Client, String>>,
    /// Held during a request, so that connections that open together share one.
    cached: Mutex<Option<CachedToken>>,
}

/// How the endpoint is reached, and for how long its tokens are kept.
#[derive(Default)]
pub(super) struct OidcOptions {
    pub(super) tls: TlsSettings,
    pub(super) max_lifetime: Option<Duration>,
    pub(super) connect_timeout: Option<Duration>,
    pub(super) read_timeout: Option<Duration>,
}

struct TokenResponse {
    status: StatusCode,
    /// `Null` if the body is not JSON.
    body: Value,
}

struct CachedToken {
    token: Token,
    fresh_until: Instant,
    valid_until: Instant,
}

impl OidcClientCredentials {
    /// The client credentials grant, with a secret. Fails unless `token_endpoint` is an `https` or `http` URL.
    pub fn new(token_endpoint: &str, client_id: impl Into<String>, client_secret: impl Into<String>) -> Result<Self> {
        let proof = ClientProof::Secret { secret: client_secret.into().into(), is_encoded: false };
        Self::of(token_endpoint, TokenRequest::new(Grant::client_credentials(), Some(client_id.into()), proof))
    }

    /// The client credentials grant, with a JWT in place of the secret (RFC 7523, 2.2), such as a Kubernetes service
    /// account's. `assertions` is asked for one with each request.
    pub fn with_client_assertion(
        token_endpoint: &str,
        client_id: impl Into<String>,
        assertions: impl TokenProvider,
    ) -> Result<Self> {
        let proof = ClientProof::jwt(Box::new(assertions));
        Self::of(token_endpoint, TokenRequest::new(Grant::client_credentials(), Some(client_id.into()), proof))
    }

    /// The `jwt-bearer` grant, which trades a JWT for a token (RFC 7523, 2.1).
    pub fn with_jwt_bearer(token_endpoint: &str, assertions: impl TokenProvider) -> Result<Self> {
        Self::of(token_endpoint, TokenRequest::new(Grant::JwtBearer(Box::new(assertions)), None, ClientProof::None))
    }

    fn of(token_endpoint: &str, request: TokenRequest) -> Result<Self> {
        let url = Url::parse(token_endpoint).ok().filter(|url| ["https", "http"].contains(&url.scheme()));
        let url =
            url.ok_or_else(|| Error::new(ErrorKind::Settings, "the token endpoint is not an https or http URL"))?;
        Ok(Self { url, request, options: OidcOptions::default(), http: OnceLock::new(), cached: Mutex::new(None) })
    }

    /// Also builds the HTTP client, so that a bad CA fails when the Kafka client is built and not at the first login.
    pub(super) fn from_settings(url: &str, request: TokenRequest, options: OidcOptions) -> Result<Self, String> {
        let provider = Self { options, ..Self::of(url, request).map_err(|cause| cause.to_string())? };
        provider.http()?;
        Ok(provider)
    }

    /// The scopes to ask for, separated by spaces.
    pub fn scope(mut self, scope: impl Into<String>) -> Self {
        self.request.set_scope(scope.into());
        self
    }

    /// Another field of the request, such as `audience`.
    pub fn parameter(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.request.add_parameter(name.into(), value.into());
        self
    }

    /// Trusts these authorities for the endpoint, instead of the system's.
    pub fn ca_pem(mut self, pem: impl Into<String>) -> Self {
        let setting = Setting { name: "the token endpoint's CA".to_owned(), value: pem.into().into() };
        self.options.tls.replace_authorities("ssl.truststore.certificates", setting);
        Self { http: OnceLock::new(), ..self }
    }

    /// Sets one of the endpoint's TLS settings by its name for Kafka connections, such as `ssl.keystore.location`.
    pub fn tls_setting(mut self, name: &str, value: impl Into<String>) -> Result<Self> {
        let names = TLS_NAMES.iter().find(|names| names.contains(&name));
        let names = names.ok_or_else(|| Error::new(ErrorKind::Settings, format!("{name:?} is not a TLS setting")))?;
        self.options.tls.set(names[0], value.into().into());
        Ok(Self { http: OnceLock::new(), ..self })
    }

    /// The URL without what may be secret in it.
    fn redacted_url(&self) -> String {
        format!("{}{}", self.url.origin().ascii_serialization(), self.url.path())
    }

    fn http(&self) -> Result<&reqwest::Client, String> {
        self.http.get_or_init(|| self.build_http()).as_ref().map_err(String::clone)
    }

    fn build_http(&self) -> Result<reqwest::Client, String> {
        let is_local = matches!(self.url.host_str(), Some("localhost" | "127.0.0.1" | "[::1]"));
        let config = match self.url.scheme() {
            "https" => self.options.tls.client_config()?,
            _ => tls::unused_client_config()?,
        };
        if self.url.scheme() == "http" && !is_local {
            tracing::warn!("the credentials go to {} without encryption", self.redacted_url());
        }
        // A redirect could lead the secret anywhere.
        let mut http = reqwest::Client::builder().tls_backend_preconfigured(config).redirect(Policy::none());
        if is_local {
            http = http.no_proxy();
        }
        if let Some(timeout) = self.options.connect_timeout {
            http = http.connect_timeout(timeout);
        }
        http = match self.options.read_timeout {
            Some(timeout) => http.read_timeout(timeout),
            None => http.timeout(DEFAULT_TIMEOUT + self.options.connect_timeout.unwrap_or_default()),
        };
        http.build().map_err(|cause| cause.to_string())
    }

    async fn post(&self, prepared: &PreparedRequest) -> Result<TokenResponse> {
        let http = self.http().map_err(|problem| Error::new(ErrorKind::Settings, problem))?;
        let mut request = http
            .post(self.url.clone())
            .header(header::ACCEPT, "application/json")
            .header(header::CONTENT_TYPE, "application/x-www-form-urlencoded");
        if let Some(login) = &prepared.login {
            request = request.basic_auth(&login.user, Some(login.password.expose()));
        }
        let mut response = request.body(prepared.form()).send().await.map_err(request_failed)?;
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(request_failed)? {
            body.extend(chunk);
            if body.len() > MAX_ANSWER_BYTES {
                return Err(Error::new(ErrorKind::Credentials, "its answer is larger than 1 MiB"));
            }
        }
        Ok(TokenResponse { status: response.status(), body: serde_json::from_slice(&body).unwrap_or_default() })
    }

    async fn fetch(&self) -> Result<CachedToken> {
        let asked = Instant::now();
        let request = self.request.prepare().await?;
        let TokenResponse { status, body: answer } = self.post(&request).await?;
        if !status.is_success() {
            return Err(self.refusal(&request, status, &answer));
        }
        let token = answer["access_token"].as_str().filter(|token| !token.is_empty()).map(Token::new);
        let token =
            token.ok_or_else(|| Error::new(ErrorKind::Credentials, "its answer is not JSON with an access_token"))?;
        // Some providers send the number as text.
        let stated = answer["expires_in"].as_f64().or_else(|| answer["expires_in"].as_str()?.parse().ok());
        let claimed = || Some(bearer::claims(&token.value)?.expires_ms?.saturating_sub(WallClock::system().now_ms()));
        let seconds = stated.or_else(|| Some(claimed()? as f64 / 1000.0));
        let lifetime =
            seconds.map_or(ASSUMED_LIFETIME, |seconds| Duration::try_from_secs_f64(seconds).unwrap_or_default());
        let lifetime = lifetime.min(self.options.max_lifetime.unwrap_or(FOREVER));
        Ok(CachedToken { token, fresh_until: asked + lifetime.mul_f64(FRESH_PART), valid_until: asked + lifetime })
    }

    /// Only the standard fields are quoted, since the rest of an answer may echo the request.
    fn refusal(&self, request: &PreparedRequest, status: StatusCode, answer: &Value) -> Error {
        let fields = ["error", "error_description"].into_iter().filter_map(|field| answer[field].as_str());
        let detail: String = fields.map(|text| format!(": {:.300}", request.hide_secrets(text))).collect();
        let is_transient = status.is_server_error() || matches!(status.as_u16(), 408 | 429);
        let kind = if is_transient { ErrorKind::Credentials } else { ErrorKind::Authentication };
        let client = self.request.client_id().map(|id| format!(" to the client {id:?}")).unwrap_or_default();
        Error::new(kind, format!("it answered {status}{client}{detail}"))
    }
}

/// reqwest keeps the real reason in the last of its sources.
fn request_failed(error: reqwest::Error) -> Error {
    let error = error.without_url();
    let reason = std::iter::successors(error.source(), |&cause| cause.source()).last().unwrap_or(&error);
    Error::new(ErrorKind::Credentials, format!("the request failed: {reason}"))
}

#[async_trait]
impl TokenProvider for OidcClientCredentials {
    async fn token(&self) -> Result<Token, BoxError> {
        let mut cached = self.cached.lock().await;
        if let Some(fresh) = cached.as_ref().filter(|cached| Instant::now() < cached.fresh_until) {
            return Ok(fresh.token.clone());
        }
        let fetched =
            self.fetch().await.map_err(|error| error.context(format_args!("no token from {}", self.redacted_url())));
        let now = Instant::now();
        match (fetched, cached.as_mut().filter(|cached| now < cached.valid_until)) {
            (Ok(new), _) => Ok(cached.insert(new).token.clone()),
            (Err(error), Some(old)) => {
                tracing::warn!(%error, "using the last token, which has not expired yet");
                old.fresh_until = now + (old.valid_until - now) / 2;
                Ok(old.token.clone())
            }
            (Err(error), None) => Err(error.into()),
        }
    }

    async fn refused(&self, token: &Token) {
        self.cached.lock().await.take_if(|cached| cached.token == *token);
    }
}

impl fmt::Debug for OidcClientCredentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut shown = f.debug_struct("OidcClientCredentials");
        shown
            .field("token_endpoint", &self.redacted_url())
            .field("client_id", &self.request.client_id())
            .finish_non_exhaustive()
    }
}
