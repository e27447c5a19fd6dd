//! The hooks that every client has.

use std::{error::Error, fmt};

use crate::{
    error::KafkaError,
    logs::{self, RDKafkaLogLevel},
    statistics::Statistics,
};

/// A client's hooks. They run on the thread that polls it.
pub trait ClientContext: Send + Sync {
    /// Whether OAUTHBEARER gets its tokens from [`generate_oauth_token`](Self::generate_oauth_token).
    const ENABLE_REFRESH_OAUTH_TOKEN: bool = false;

    /// Takes a line of the client's log. By default it goes to the program's logger, under the target `librdkafka`.
    fn log(&self, level: RDKafkaLogLevel, fac: &str, log_message: &str) {
        logs::write(level, format_args!("{fac} {log_message}"));
    }

    /// Takes the statistics, every `statistics.interval.ms`. By default they are logged.
    fn stats(&self, statistics: Statistics) {
        logs::write(RDKafkaLogLevel::Info, format_args!("{statistics:?}"));
    }

    /// Takes the statistics as JSON. By default they are parsed for [`stats`](Self::stats).
    fn stats_raw(&self, statistics: &[u8]) {
        match serde_json::from_slice(statistics) {
            Ok(parsed) => self.stats(parsed),
            Err(cause) => logs::write(RDKafkaLogLevel::Error, format_args!("the statistics cannot be read: {cause}")),
        }
    }

    /// Takes an error that concerns the whole client, such as an outage. By default it is logged.
    fn error(&self, error: KafkaError, reason: &str) {
        logs::write(RDKafkaLogLevel::Error, format_args!("{error}: {reason}"));
    }

    /// Makes a token, given `sasl.oauthbearer.config`. It is also called from blocking lookups and admin calls.
    fn generate_oauth_token(&self, _oauthbearer_config: Option<&str>) -> Result<OAuthToken, Box<dyn Error>> {
        Err("the client's context has no generate_oauth_token".into())
    }
}

/// The default hooks.
#[derive(Debug, Clone, Default)]
pub struct DefaultClientContext;

impl ClientContext for DefaultClientContext {}

/// What [`ClientContext::generate_oauth_token`] gives.
pub struct OAuthToken {
    /// The token itself.
    pub token: String,
    /// Whose it is. The broker finds that out from the token.
    pub principal_name: String,
    /// When it expires, in milliseconds since the Unix epoch.
    pub lifetime_ms: i64,
}

impl fmt::Debug for OAuthToken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("OAuthToken").field("principal_name", &self.principal_name).finish_non_exhaustive()
    }
}
