//! Tokens from an identity provider, by OAuth's client credentials grant (RFC 6749, 4.4).

use std::{error::Error as _, fmt, sync::OnceLock, time::Duration};

use async_trait::async_trait;
use ottla_security::{
    Secret, bearer,
    tls::{self, Pem, rustls},
};
use ottla_transport::WallClock;
use reqwest::{StatusCode, Url, header, redirect::Policy};
use serde_json::Value;
use tokio::{sync::Mutex, time::Instant};

use super::{Token, TokenProvider};
use crate::{BoxError, Error, ErrorKind, Result, time::FOREVER};

const MAX_ANSWER_BYTES: usize = 1 << 20;
/// The part of a token's lifetime for which it is handed out. Sessions are renewed later, so they get a new one.
const FRESH_PART: f64 = 0.75;
/// For a token that does not say when it expires.
const ASSUMED_LIFETIME: Duration = Duration::from_secs(60);
/// Shorter than a connection's setup, so that a cached token can still stand in when the provider hangs.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(8);

/// Gets tokens from an OpenID Connect or OAuth 2 token endpoint, with a client id and secret.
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
    client_id: String,
    client_secret: Secret,
    parameters: Vec<(String, String)>,
    options: OidcOptions,
    http: OnceLock<Result<reqwest::Client, String>>,
    /// Held during a request, so that connections that open together share one.
    cached: Mutex<Option<CachedToken>>,
}

/// The optional settings of a token request.
#[derive(Default)]
pub(super) struct OidcOptions {
    pub(super) scope: Option<String>,
    /// Whether the id and secret are URL-encoded in the `Authorization` header.
    pub(super) encodes_header: bool,
    pub(super) authorities: Option<Pem>,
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
    /// Fails unless `token_endpoint` is an `https` or `http` URL.
    pub fn new(token_endpoint: &str, client_id: impl Into<String>, client_secret: impl Into<String>) -> Result<Self> {
        let url = Url::parse(token_endpoint).ok().filter(|url| ["https", "http"].contains(&url.scheme()));
        let url =
            url.ok_or_else(|| Error::new(ErrorKind::Settings, "the token endpoint is not an https or http URL"))?;
        Ok(Self {
            url,
            client_id: client_id.into(),
            client_secret: client_secret.into().into(),
            parameters: Vec::new(),
            options: OidcOptions::default(),
            http: OnceLock::new(),
            cached: Mutex::new(None),
        })
    }

    /// Also builds the HTTP client, so that a bad CA fails when the Kafka client is built and not at the first login.
    pub(super) fn with_options(self, options: OidcOptions) -> Result<Self, String> {
        let provider = Self { options, http: OnceLock::new(), ..self };
        provider.http()?;
        Ok(provider)
    }

    /// The scopes to ask for, separated by spaces.
    pub fn scope(mut self, scope: impl Into<String>) -> Self {
        self.options.scope = Some(scope.into());
        self
    }

    /// Another field of the request, such as `audience`.
    pub fn parameter(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.parameters.push((name.into(), value.into()));
        self
    }

    /// Trusts these authorities for the endpoint, instead of the system's.
    pub fn ca_pem(mut self, pem: impl Into<String>) -> Self {
        self.options.authorities = Some(Pem::inline("the token endpoint's CA", &pem.into().into()));
        Self { http: OnceLock::new(), ..self }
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
        let roots = match &self.options.authorities {
            Some(pem) => tls::roots(pem)?,
            None if self.url.scheme() == "https" => tls::system_roots("https.ca.location")?,
            None => rustls::RootCertStore::empty(),
        };
        if self.url.scheme() == "http" && !is_local {
            tracing::warn!("the client secret goes to {} without encryption", self.redacted_url());
        }
        let config = tls::https_config(roots, None)?;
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

    fn form(&self) -> String {
        let mut form = form_urlencoded::Serializer::new(String::new());
        form.append_pair("grant_type", "client_credentials");
        form.extend_pairs(self.options.scope.iter().map(|scope| ("scope", scope)))
            .extend_pairs(&self.parameters)
            .finish()
    }

    async fn post(&self) -> Result<TokenResponse> {
        let encode = |text: &str| match self.options.encodes_header {
            true => form_urlencoded::byte_serialize(text.as_bytes()).collect(),
            false => text.to_owned(),
        };
        let http = self.http().map_err(|problem| Error::new(ErrorKind::Settings, problem))?;
        let request = http
            .post(self.url.clone())
            .basic_auth(encode(&self.client_id), Some(encode(self.client_secret.expose())))
            .header(header::ACCEPT, "application/json")
            .header(header::CONTENT_TYPE, "application/x-www-form-urlencoded");
        let mut response = request.body(self.form()).send().await.map_err(request_failed)?;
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
        let TokenResponse { status, body: answer } = self.post().await?;
        if !status.is_success() {
            return Err(self.refusal(status, &answer));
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
        let lifetime = lifetime.min(FOREVER);
        Ok(CachedToken { token, fresh_until: asked + lifetime.mul_f64(FRESH_PART), valid_until: asked + lifetime })
    }

    /// Only the standard fields are quoted, since the rest of an answer may echo the request.
    fn refusal(&self, status: StatusCode, answer: &Value) -> Error {
        let fields = ["error", "error_description"].into_iter().filter_map(|field| answer[field].as_str());
        let hide = |text: &str| text.replace(self.client_secret.expose(), "[hidden]");
        let detail: String = fields.map(|text| format!(": {:.300}", hide(text))).collect();
        let is_transient = status.is_server_error() || matches!(status.as_u16(), 408 | 429);
        let kind = if is_transient { ErrorKind::Credentials } else { ErrorKind::Authentication };
        Error::new(kind, format!("it answered {status} to the client {:?}{detail}", self.client_id))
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
        shown.field("token_endpoint", &self.redacted_url()).field("client_id", &self.client_id).finish_non_exhaustive()
    }
}
