//! A registry client's settings.

use std::{fmt, sync::Arc, time::Duration};

use base64::{Engine, prelude::BASE64_STANDARD};
use hyper::{
    HeaderMap, Uri,
    header::{AUTHORIZATION, HeaderName},
};
use ottla::{OidcClientCredentials, TokenProvider};
use ottla_settings::{Problems, value};
use percent_encoding::percent_decode_str;
use reqwest::Proxy;

use super::{
    MemoryRegistry, Registry,
    http::{Http, secret},
    subject::context_named,
    tls::RegistryTls,
    transport::{Destination, RetryPolicy, Transport},
};
use crate::{Error, ErrorKind, Result};

/// Makes a [`Registry`]. `build` reports every bad name, value and conflict, and contacts nothing.
#[derive(Clone)]
#[must_use = "a builder does nothing until it is built"]
pub struct RegistryBuilder {
    urls: String,
    memory: Option<MemoryRegistry>,
    user_info: Option<String>,
    token: Option<String>,
    tokens: Option<Arc<dyn TokenProvider>>,
    oauth: OAuth,
    proxy: ProxySettings,
    context: String,
    headers: Vec<(String, String)>,
    tls: RegistryTls,
    timeout: Duration,
    retries: u32,
    first_wait: Duration,
    max_wait: Duration,
    cache_capacity: usize,
    latest_ttl: Duration,
    problems: Problems,
}

/// The settings of OAuth's client credentials grant.
#[derive(Clone, Default)]
struct OAuth {
    /// What `bearer.auth.credentials.source` says, if it is set.
    is_source: Option<bool>,
    endpoint: Option<String>,
    client_id: Option<String>,
    client_secret: Option<String>,
    scope: Option<String>,
}

impl OAuth {
    fn provider(&self, tls: &RegistryTls) -> Result<Option<OidcClientCredentials>, String> {
        let is_set = [&self.endpoint, &self.client_id, &self.client_secret, &self.scope].iter().any(|it| it.is_some());
        if !self.is_source.unwrap_or(is_set) {
            return Ok(None);
        }
        let (Some(endpoint), Some(id), Some(secret)) = (&self.endpoint, &self.client_id, &self.client_secret) else {
            let names = "bearer.auth.issuer.endpoint.url, bearer.auth.client.id and bearer.auth.client.secret";
            return Err(format!("OAUTHBEARER needs {names}"));
        };
        let provider = OidcClientCredentials::new(endpoint.trim(), id, secret);
        let provider = provider.map_err(|error| format!("bearer.auth.issuer.endpoint.url: {error}"))?;
        let provider = tls.for_issuer().try_fold(provider, |provider, (name, value)| provider.tls_setting(name, value));
        let provider = provider.map_err(|error| error.to_string())?;
        Ok(Some(self.scope.iter().fold(provider, OidcClientCredentials::scope)))
    }
}

/// Python's clients take a URL, and Java's a host and a port.
#[derive(Clone, Default)]
struct ProxySettings {
    url: Option<String>,
    host: Option<String>,
    port: Option<u16>,
}

impl ProxySettings {
    fn proxy(&self) -> Result<Option<Proxy>, String> {
        let url = match (&self.url, &self.host, self.port) {
            (None, None, None) => return Ok(None),
            (Some(url), None, None) => url.clone(),
            (None, Some(host), Some(port)) => format!("http://{host}:{port}"),
            _ => return Err("set either proxy, or both proxy.host and proxy.port".into()),
        };
        // It is not printed, since it may hold a password.
        let proxy = split_url(&url).and_then(|_| Proxy::all(&url).ok());
        proxy.map(Some).ok_or_else(|| "the proxy is not of the form http[s]://[user:password@]host[:port]".into())
    }
}

/// Longer waits are cut to this, so that no deadline overflows.
const A_DECADE: Duration = Duration::from_secs(10 * 365 * 86_400);

type Setter = fn(&mut RegistryBuilder, &str) -> Result<(), String>;

fn store<T>(place: &mut T, value: T) -> Result<(), String> {
    *place = value;
    Ok(())
}

/// Java's clients take an empty value as none.
fn given(text: &str) -> Option<String> {
    Some(text.to_owned()).filter(|text| !text.trim().is_empty())
}

fn milliseconds(text: &str) -> Result<Duration, String> {
    value::milliseconds(text, 0..=u32::MAX.into())
}

fn seconds(text: &str) -> Result<Duration, String> {
    value::number(text, 1..=u32::MAX.into()).map(Duration::from_secs).map_err(|expected| expected + ", in seconds")
}

fn lifetime(text: &str) -> Result<Duration, String> {
    if text.trim() == "-1" { Ok(A_DECADE) } else { seconds(text).map_err(|expected| expected + ", or -1") }
}

/// The names of Confluent's Python client, and those of its Java client that mean the same.
const SETTINGS: &[(&str, Setter)] = &[
    ("url", |to, text| store(&mut to.urls, text.into())),
    ("basic.auth.user.info", |to, text| store(&mut to.user_info, Some(text.into()))),
    ("basic.auth.credentials.source", |_, text| value::one_of(text, &[("USER_INFO", ()), ("URL", ())])),
    ("bearer.auth.token", |to, text| store(&mut to.token, Some(text.into()))),
    ("bearer.auth.credentials.source", |to, text| {
        let is_oauth = value::one_of(text, &[("STATIC_TOKEN", false), ("OAUTHBEARER", true)]);
        store(&mut to.oauth.is_source, Some(is_oauth.map_err(|expected| expected + ", or call bearer_tokens")?))
    }),
    ("bearer.auth.issuer.endpoint.url", |to, text| store(&mut to.oauth.endpoint, given(text))),
    ("bearer.auth.client.id", |to, text| store(&mut to.oauth.client_id, given(text))),
    ("bearer.auth.client.secret", |to, text| store(&mut to.oauth.client_secret, given(text))),
    ("bearer.auth.scope", |to, text| store(&mut to.oauth.scope, given(text))),
    ("proxy", |to, text| store(&mut to.proxy.url, given(text.trim()))),
    ("proxy.host", |to, text| store(&mut to.proxy.host, given(text.trim()))),
    ("proxy.port", |to, text| {
        store(&mut to.proxy.port, (text.trim() != "-1").then(|| value::number(text, 1..=u16::MAX)).transpose()?)
    }),
    ("context", |to, text| store(&mut to.context, text.into())),
    ("bearer.auth.logical.cluster", |to, text| to.add_header("target-sr-cluster", text)),
    ("bearer.auth.identity.pool.id", |to, text| to.add_header("confluent-identity-pool-id", text)),
    ("timeout", |to, text| store(&mut to.timeout, seconds(text)?)),
    ("http.read.timeout.ms", |to, text| store(&mut to.timeout, milliseconds(text)?)),
    ("max.retries", |to, text| store(&mut to.retries, value::number(text, 0..=u32::MAX)?)),
    ("retries.wait.ms", |to, text| store(&mut to.first_wait, milliseconds(text)?)),
    ("retries.max.wait.ms", |to, text| store(&mut to.max_wait, milliseconds(text)?)),
    ("cache.capacity", |to, text| store(&mut to.cache_capacity, value::number(text, 1..=usize::MAX)?)),
    ("max.schemas.per.subject", |to, text| store(&mut to.cache_capacity, value::number(text, 1..=usize::MAX)?)),
    ("cache.latest.ttl.sec", |to, text| store(&mut to.latest_ttl, lifetime(text)?)),
    ("latest.cache.ttl.sec", |to, text| store(&mut to.latest_ttl, lifetime(text)?)),
];

/// Names that those clients know, and that change nothing here.
const WITHOUT_EFFECT: &[&str] =
    &["bearer.auth.scope.claim.name", "bearer.auth.sub.claim.name", "bearer.auth.cache.expiry.buffer.seconds"];

/// The starts of names that those clients know and that this one cannot obey, and what to do instead.
const REFUSED: &[(&str, &str)] = &[
    ("auto.register.schemas", "it belongs to a codec: call schema_choice on that"),
    ("use.latest.", "it belongs to a codec: call schema_choice on that"),
    ("use.schema.id", "it belongs to a codec: call schema_choice on that"),
    ("key.subject.name.strategy", "it belongs to a codec: call subject_name on that"),
    ("value.subject.name.strategy", "it belongs to a codec: call subject_name on that"),
    ("normalize.schemas", "set normalize in the registry's own configuration"),
    ("context.name.strategy", "name the context with the setting context"),
    ("key.schema.id.", "it belongs to a codec: call schema_id_in_header on that"),
    ("value.schema.id.", "it belongs to a codec: call schema_id_in_header on that"),
    ("http.connect.timeout.ms", "one deadline covers connecting and the reply: set timeout"),
    ("bearer.auth.custom.", "give a token provider to bearer_tokens"),
];

impl RegistryBuilder {
    pub(super) fn new() -> Self {
        Self {
            urls: String::new(),
            memory: None,
            user_info: None,
            token: None,
            tokens: None,
            oauth: OAuth::default(),
            proxy: ProxySettings::default(),
            context: String::new(),
            headers: Vec::new(),
            tls: RegistryTls::default(),
            timeout: Duration::from_secs(10),
            retries: 3,
            first_wait: Duration::from_millis(200),
            max_wait: Duration::from_secs(5),
            cache_capacity: 1000,
            latest_ttl: Duration::from_secs(60),
            problems: Problems::default(),
        }
    }

    /// The registry's URL, or several with commas between, which are tried in turn. It may hold `user:password@`.
    pub fn url(self, urls: impl Into<String>) -> Self {
        Self { urls: urls.into(), ..self }
    }

    /// Calls a registry in this process, with no socket, instead of a URL.
    pub fn in_memory(self, registry: &MemoryRegistry) -> Self {
        Self { memory: Some(registry.clone()), ..self }
    }

    /// Puts every subject that names no context in this one, such as `staging`. Each context has its own ids.
    pub fn context(self, name: impl Into<String>) -> Self {
        Self { context: name.into(), ..self }
    }

    /// Reaches the registry through an HTTP proxy, whose URL may hold `user:password@`. The environment's is not used.
    pub fn proxy(mut self, url: impl Into<String>) -> Self {
        self.proxy.url = Some(url.into());
        self
    }

    /// Uses HTTP's basic authentication.
    pub fn basic_auth(self, user: &str, password: &str) -> Self {
        Self { user_info: Some(format!("{user}:{password}")), ..self }
    }

    /// Uses a bearer token that does not change.
    pub fn bearer_token(self, token: impl Into<String>) -> Self {
        Self { token: Some(token.into()), ..self }
    }

    /// Asks `tokens` for the bearer token of each request. Its failure counts as an outage of the registry, unless an
    /// OAuth issuer refused the client.
    pub fn bearer_tokens(self, tokens: impl TokenProvider) -> Self {
        Self { tokens: Some(Arc::new(tokens)), ..self }
    }

    /// Sends this header with each request.
    pub fn header(mut self, name: &str, value: &str) -> Self {
        self.headers.push((name.into(), value.into()));
        self
    }

    fn add_header(&mut self, name: &str, value: &str) -> Result<(), String> {
        self.headers.push((name.into(), value.into()));
        Ok(())
    }

    /// Trusts these certificates, in PEM, instead of the system's, for the registry and for its OAuth issuer.
    pub fn ca_pem(mut self, certificates: impl Into<Vec<u8>>) -> Self {
        self.tls.set_pem("ssl.truststore.certificates", "the CA", &certificates.into());
        self
    }

    /// Shows this certificate chain to the registry. Both are in PEM. An encrypted key needs `ssl.key.password`.
    pub fn identity_pem(mut self, certificates: impl Into<Vec<u8>>, key: impl Into<Vec<u8>>) -> Self {
        self.tls.set_pem("ssl.keystore.certificate.chain", "the client's certificate", &certificates.into());
        self.tls.set_pem("ssl.keystore.key", "the client's key", &key.into());
        self
    }

    /// The deadline of one attempt, from connecting to the reply's last byte. The default is 10 s.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }

    /// How often a call is made again, at each URL, after a timeout, a broken connection, 408, 429 or any 5xx. The
    /// default is 3.
    pub fn retries(mut self, retries: u32) -> Self {
        self.retries = retries;
        self
    }

    /// The wait before the first retry, which doubles up to `max`. A `Retry-After` can raise it to `max` too. The
    /// defaults are 200 ms and 5 s.
    pub fn retry_backoff(mut self, first: Duration, max: Duration) -> Self {
        self.first_wait = first;
        self.max_wait = max.min(A_DECADE);
        self
    }

    /// How many replies the client keeps, and how many parsed schemas each of its codecs does. The default is 1,000.
    pub fn cache_capacity(self, cache_capacity: usize) -> Self {
        Self { cache_capacity, ..self }
    }

    /// How long a subject's latest version is trusted. The default is 60 s, and the least is 1 s.
    pub fn latest_ttl(self, latest_ttl: Duration) -> Self {
        Self { latest_ttl: latest_ttl.min(A_DECADE), ..self }
    }

    /// Sets a value by its name in Confluent's clients, with or without `schema.registry.` before it.
    pub fn set(mut self, name: impl Into<String>, value: impl ToString) -> Self {
        let name = &*name.into();
        let short = name.strip_prefix("schema.registry.").unwrap_or(name);
        let value = value.to_string();
        if let Some((_, setter)) = SETTINGS.iter().find(|(known, _)| *known == short) {
            // No setter of a secret can fail, so none is printed.
            if let Err(expected) = setter(&mut self, &value) {
                self.problems.bad_value(name, &value, expected);
            }
        } else if WITHOUT_EFFECT.contains(&short) {
            tracing::warn!(name, "this setting of the registry client has no effect");
        } else if let Some((_, reason)) = REFUSED.iter().find(|(start, _)| short.starts_with(start)) {
            self.problems.push(format!("{name} is refused: {reason}"));
        } else if !self.tls.set(short, &value) {
            self.problems.unknown_name(short, SETTINGS.iter().map(|(known, _)| *known).chain(RegistryTls::names()));
        }
        self
    }

    /// Makes the client.
    pub fn build(mut self) -> Result<Registry> {
        let limits = [
            (self.timeout.is_zero(), "the timeout must not be 0"),
            (self.cache_capacity == 0, "the cache's capacity must be at least 1"),
            (self.latest_ttl < Duration::from_secs(1), "the latest version must be kept for at least 1 s"),
            (self.memory.is_some() && !self.urls.is_empty(), "it has both a URL and a registry in memory"),
        ];
        for (is_broken, problem) in limits {
            if is_broken {
                self.problems.push(problem);
            }
        }
        let context = context_named(&self.context).map_err(|problem| self.problems.push(problem)).unwrap_or_default();
        let destination = self.memory.take().map(Destination::Memory);
        let destination = destination.or_else(|| self.http().map(|http| Destination::Http(http.into())));
        match (destination, self.problems.clone().into_result()) {
            (Some(destination), Ok(())) => {
                let Self { timeout, retries, first_wait, max_wait, .. } = self;
                let transport = Transport::new(destination, RetryPolicy { timeout, retries, first_wait, max_wait });
                Ok(Registry::start(transport, &context, self.cache_capacity, self.latest_ttl))
            }
            _ => Err(Error::new(ErrorKind::Settings, format!("cannot make a registry client: {}", self.problems))),
        }
    }

    fn http(&mut self) -> Option<Http> {
        let mut urls = Vec::new();
        let mut user_infos = Vec::from_iter(self.user_info.clone());
        for (text, number) in value::list(&self.urls).zip(1..) {
            match split_url(text) {
                Some(RegistryUrl { base, user_info }) => {
                    urls.push(base);
                    user_infos.extend(user_info);
                }
                // It is not printed, since it may hold a password.
                None => self.problems.push(format!("URL {number} is not of the form http[s]://host[:port][/path]")),
            }
        }
        if value::list(&self.urls).next().is_none() {
            self.problems.push("it has no URL");
        }
        user_infos.dedup();
        if user_infos.iter().any(|user_info| !user_info.contains(':')) {
            self.problems.push("basic authentication takes user:password");
        }
        let oauth = self.oauth.provider(&self.tls).map_err(|problem| self.problems.push(problem)).unwrap_or_default();
        let proxy = self.proxy.proxy().map_err(|problem| self.problems.push(problem)).unwrap_or_default();
        if user_infos.len() + self.token.iter().count() + self.tokens.iter().count() + oauth.iter().count() > 1 {
            self.problems.push("it has more than one set of credentials");
        }
        let basic = user_infos.first().map(|user_info| format!("Basic {}", BASE64_STANDARD.encode(user_info)));
        let authorization = basic.or(self.token.as_ref().map(|token| format!("Bearer {token}")));
        let mut headers = HeaderMap::new();
        for (name, value) in self.headers.iter().cloned().chain(authorization.map(|it| (AUTHORIZATION.to_string(), it)))
        {
            match HeaderName::try_from(&name).ok().zip(secret(&value)) {
                Some((name, value)) => drop(headers.insert(name, value)),
                None => self.problems.push(format!("the header {name:?} has a character that HTTP does not allow")),
            }
        }
        let shares_tls = oauth.is_some() && self.tls.for_issuer().next().is_some();
        let issuer = self.oauth.endpoint.iter().filter(|_| shares_tls);
        let uses_https = urls.iter().chain(issuer).any(|url| url.trim().starts_with("https:"));
        let tls = self.tls.client_config(uses_https);
        let tokens = self.tokens.take().or(oauth.map(|provider| Arc::new(provider) as _));
        let http = tls.and_then(|tls| Http::new(urls, tls, proxy, headers, tokens));
        http.map_err(|problem| self.problems.push(problem)).ok()
    }
}

struct RegistryUrl {
    /// The URL without its credentials or a trailing slash.
    base: String,
    /// `user:password`.
    user_info: Option<String>,
}

fn split_url(text: &str) -> Option<RegistryUrl> {
    let uri = text.parse::<Uri>().ok().filter(|uri| uri.query().is_none())?;
    let scheme = uri.scheme_str().filter(|it| matches!(*it, "http" | "https"))?;
    let authority = uri.authority()?;
    let split = authority.as_str().rsplit_once('@');
    let (user_info, address) = split.map_or((None, authority.as_str()), |(user, address)| (Some(user), address));
    if authority.host().is_empty() || (address != authority.host() && authority.port_u16().is_none()) {
        return None;
    }
    let user_info = user_info.map(|text| percent_decode_str(text).decode_utf8_lossy().into_owned());
    Some(RegistryUrl { base: format!("{scheme}://{address}{}", uri.path().trim_end_matches('/')), user_info })
}

/// It shows nothing, since a URL or a header may hold a secret.
impl fmt::Debug for RegistryBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RegistryBuilder").finish_non_exhaustive()
    }
}
