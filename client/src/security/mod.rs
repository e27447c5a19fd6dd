//! How connections are secured: TLS, and who the client logs in as. `net` does the talking.

#[cfg(feature = "oidc")]
mod assertion;
mod credentials;
mod exchange;
#[cfg_attr(not(all(feature = "kerberos", unix)), path = "kerberos_absent.rs")]
mod kerberos;
mod mechanisms;
mod oauth_settings;
#[cfg(feature = "oidc")]
mod oidc;
#[cfg(feature = "oidc")]
mod oidc_settings;
mod plugin;
mod sasl;
mod sasl_settings;
mod settings;
mod tls;
#[cfg(feature = "tls")]
mod tls_connector;
#[cfg(feature = "oidc")]
mod token_request;

use std::sync::Arc;

pub use credentials::{Login, LoginProvider, Token, TokenProvider};
pub(crate) use exchange::SaslChannel;
pub use exchange::{SaslAuthenticator, SaslExchange};
#[cfg(all(feature = "kerberos", unix))]
pub use kerberos::Kerberos;
#[cfg(feature = "oidc")]
pub use oidc::OidcClientCredentials;
use ottla_security::SecurityProtocol;
use ottla_settings::{Problems, value::list};
use ottla_transport::{Address, EndpointParts, WallClock};
pub use plugin::{SaslPlugin, SaslSettings};
pub use sasl::Sasl;
pub(crate) use settings::SecuritySettings;
pub use tls::Tls;
#[cfg(feature = "tls")]
pub(crate) use tls_connector::{TlsConnector, explain_tls};

#[cfg(not(feature = "tls"))]
pub(crate) use self::tls::absent::{TlsConnector, explain_tls};

/// What every connection of a client does before its first request.
#[derive(Debug, Default)]
pub(crate) struct Security {
    pub(crate) tls: Option<TlsConnector>,
    pub(crate) sasl: Option<Sasl>,
}

/// What a client's builder was given beside the settings, which it overrides.
#[derive(Debug, Clone, Default)]
pub(crate) struct SecurityOptions {
    tls: Option<Tls>,
    sasl: Option<Sasl>,
    plugins: Vec<Arc<dyn SaslPlugin>>,
}

impl SecurityOptions {
    pub(crate) fn use_tls(&mut self, tls: Tls) {
        self.tls = Some(tls);
    }

    pub(crate) fn use_sasl(&mut self, sasl: Sasl) {
        self.sasl = Some(sasl);
    }

    pub(crate) fn add_plugin(&mut self, plugin: Arc<dyn SaslPlugin>) {
        self.plugins.push(plugin);
    }
}

impl Security {
    /// Reads the settings and the files that they name.
    /// Also returns the `security.protocol` that results.
    pub(crate) fn new(
        mut settings: SecuritySettings,
        SecurityOptions { tls, sasl, plugins }: SecurityOptions,
        endpoint: Option<&EndpointParts>,
        problems: &mut Problems,
    ) -> (Self, SecurityProtocol) {
        let protocol = ok_or_report(settings.parsed("security.protocol", SecurityProtocol::parse), problems);
        let mut protocol = protocol.flatten().unwrap_or_default();
        protocol.tls |= tls.is_some();
        protocol.sasl |= sasl.is_some();
        if let Some(tls) = tls {
            tls.apply_to(&mut settings);
        }

        let mut security = Self::default();
        if protocol.tls {
            security.tls = ok_or_report(TlsConnector::new(&mut settings), problems);
        }
        if protocol.sasl {
            let sasl = match sasl {
                Some(sasl) => Ok(sasl),
                None => read_sasl(&mut settings, &plugins, endpoint),
            };
            security.sasl = ok_or_report(sasl.and_then(Sasl::checked), problems);
        }
        if problems.is_empty() {
            settings.warn_of_unused(protocol);
        }
        (security, protocol)
    }
}

fn read_sasl(
    settings: &mut SecuritySettings,
    plugins: &[Arc<dyn SaslPlugin>],
    endpoint: Option<&EndpointParts>,
) -> Result<Sasl, String> {
    let clock = endpoint.map_or_else(WallClock::system, |endpoint| endpoint.clock.clone());
    // The builder reports a bad address.
    let any_prefix = SecurityProtocol { tls: true, sasl: true };
    let addresses = endpoint.and_then(|endpoint| strip_prefixes(&endpoint.bootstrap_servers, any_prefix).ok());
    let addresses = addresses.and_then(|addresses| Address::parse_list(&addresses).ok()).unwrap_or_default();
    let hosts = addresses.iter().map(|address| address.host.to_string()).collect();
    let mut sasl_settings = SaslSettings::new(std::mem::take(settings), hosts)?;
    let sasl = sasl_settings::read(&mut sasl_settings, plugins, &clock);
    *settings = sasl_settings.values;
    sasl
}

fn ok_or_report<T>(result: Result<T, String>, problems: &mut Problems) -> Option<T> {
    result.map_err(|problem| problems.push(problem)).ok()
}

/// Takes prefixes such as `SASL_SSL://` off a list of addresses. One that promises more than `protocol` is an error.
pub(crate) fn strip_prefixes(addresses: &str, protocol: SecurityProtocol) -> Result<String, String> {
    if !addresses.bytes().any(|byte| byte == b'/') {
        return Ok(addresses.to_owned());
    }
    let strip = |address| match str::split_once(address, "://") {
        Some((prefix, rest)) => match SecurityProtocol::parse(prefix) {
            Ok(named) if (named.tls && !protocol.tls) || (named.sasl && !protocol.sasl) => {
                Err(format!("the address {address} needs security.protocol={}", named.name()))
            }
            Ok(_) => Ok(rest),
            Err(expected) => Err(format!("the address {address} has an unknown prefix: {expected}")),
        },
        None => Ok(address),
    };
    Ok(list(addresses).map(strip).collect::<Result<Vec<_>, _>>()?.join(","))
}
