//! One call to the registry: its deadline, its retries, and what its reply means.

use std::time::Duration;

use bytes::Bytes;
use hyper::StatusCode;

use super::{
    MemoryRegistry,
    api::{self, Refusal, Reply, Request},
    http::Http,
};
use crate::{Error, ErrorKind, Result};

#[derive(Debug)]
pub(super) enum Destination {
    Http(Box<Http>),
    Memory(MemoryRegistry),
}

#[derive(Debug, Clone)]
pub(super) struct Patience {
    pub(super) timeout: Duration,
    pub(super) retries: u32,
    pub(super) first_wait: Duration,
    pub(super) max_wait: Duration,
}

#[derive(Debug)]
pub(super) struct Transport {
    pub(super) destination: Destination,
    pub(super) patience: Patience,
}

impl Transport {
    /// Gives the body of a successful reply.
    pub(super) async fn call(&self, request: &Request) -> Result<Bytes> {
        let Patience { retries, first_wait, max_wait, .. } = self.patience;
        let urls = match &self.destination {
            Destination::Http(http) => http.url_count(),
            Destination::Memory(_) => 1,
        };
        let (mut failures, mut url) = (0, self.preferred());
        loop {
            let reply = self.attempt(url, request).await;
            let asked_wait = reply.as_ref().ok().and_then(|reply| reply.retry_after);
            let error = match reply.and_then(judge) {
                Ok(body) => return Ok(body),
                Err(error) => error.context(format_args!("{} {}{}", request.method, self.name(url), request.path)),
            };
            if error.kind() != ErrorKind::Unavailable {
                return Err(error);
            }
            failures += 1;
            url = (url + 1) % urls;
            if let Destination::Http(http) = &self.destination {
                http.prefer(url);
            }
            // A retry is one round of all the URLs.
            if failures % urls != 0 {
                continue;
            }
            let round = failures / urls;
            if round > retries as usize {
                return Err(error.context(format_args!("the schema registry is unavailable (attempts: {failures})")));
            }
            tracing::warn!(%error, "a call to the schema registry will be made again");
            let backoff = first_wait.saturating_mul(1 << (round - 1).min(20)).min(max_wait);
            // At the maximum the jitter only shortens the wait, so that clients do not all wait exactly the maximum.
            let shortest = backoff.mul_f64(0.8);
            let longest = backoff.mul_f64(1.2).min(max_wait);
            let backoff = shortest + (longest - shortest).mul_f64(fastrand::f64());
            tokio::time::sleep(backoff.max(asked_wait.unwrap_or_default()).min(max_wait)).await;
        }
    }

    fn preferred(&self) -> usize {
        match &self.destination {
            Destination::Http(http) => http.preferred(),
            Destination::Memory(_) => 0,
        }
    }

    fn name(&self, url: usize) -> &str {
        match &self.destination {
            Destination::Http(http) => http.url(url),
            Destination::Memory(_) => "",
        }
    }

    async fn attempt(&self, url: usize, request: &Request) -> Result<Reply> {
        match &self.destination {
            Destination::Memory(memory) => Ok(memory.answer(request)),
            Destination::Http(http) => {
                let timeout = self.patience.timeout;
                let reply = tokio::time::timeout(timeout, http.exchange(url, request)).await;
                reply.unwrap_or_else(|_| Err(Error::unavailable(format!("no whole reply came within {timeout:?}"))))
            }
        }
    }
}

fn judge(Reply { status, body, .. }: Reply) -> Result<Bytes> {
    if status.is_success() {
        return Ok(body);
    }
    let refusal = serde_json::from_slice::<Refusal>(&body).ok();
    let code = refusal.as_ref().map(|refusal| refusal.error_code);
    let text = refusal.map_or_else(|| excerpt(&body), |refusal| refusal.message.chars().take(2000).collect());
    let is_absent = matches!(code, Some(api::SUBJECT_NOT_FOUND..=api::SUBJECT_SOFT_DELETED));
    let (kind, advice) = match status {
        StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => (ErrorKind::Unauthorized, "; check the credentials"),
        StatusCode::NOT_FOUND if is_absent => (ErrorKind::NotFound, ""),
        // Taken as "no such schema", a wrong URL would condemn every record.
        StatusCode::NOT_FOUND if code.is_none_or(|code| code == 404) => (ErrorKind::Registry, "; check the URL"),
        StatusCode::CONFLICT => (ErrorKind::Incompatible, ""),
        StatusCode::UNPROCESSABLE_ENTITY if code == Some(42201) => (ErrorKind::InvalidSchema, ""),
        StatusCode::REQUEST_TIMEOUT | StatusCode::TOO_MANY_REQUESTS => (ErrorKind::Unavailable, ""),
        _ if status.is_server_error() => (ErrorKind::Unavailable, ""),
        _ if status.is_redirection() => (ErrorKind::Registry, "; redirects are not followed, so set the final URL"),
        _ => (ErrorKind::Registry, ""),
    };
    Err(Error::new(kind, format!("the registry answered {status} ({text}){advice}")).with_registry_code(code))
}

/// The start of a body, on one line.
pub(super) fn excerpt(body: &[u8]) -> String {
    format!("{:?}", String::from_utf8_lossy(&body[..body.len().min(200)]))
}
