//! How connections are secured: TLS, and who the client logs in as. `net` does the talking.

mod credentials;
#[cfg(feature = "oidc")]
mod oidc;
mod sasl;
mod sasl_settings;
mod settings;
mod tls;
#[cfg(feature = "tls")]
mod tls_connector;
#[cfg(feature = "tls")]
mod verifier;

pub use credentials::{Login, LoginProvider, Token, TokenProvider};
#[cfg(feature = "oidc")]
pub use oidc::OidcClientCredentials;
use ottla_security::SecurityProtocol;
use ottla_settings::{Problems, value::list};
use ottla_transport::WallClock;
pub(crate) use sasl::CredentialSource;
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

impl Security {
    /// Reads the settings and the files that they name. `tls` and `sasl` override them.
    /// Also returns the `security.protocol` that results.
    pub(crate) fn new(
        mut settings: SecuritySettings,
        tls: Option<Tls>,
        sasl: Option<Sasl>,
        clock: &WallClock,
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
                None => sasl_settings::read(&mut settings, clock),
            };
            security.sasl = ok_or_report(sasl.and_then(Sasl::checked), problems);
        }
        if problems.is_empty() {
            settings.warn_of_unused(protocol);
        }
        (security, protocol)
    }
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
