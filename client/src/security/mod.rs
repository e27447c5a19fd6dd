//! How connections are secured: TLS, and who the client logs in as. `net` does the talking.

mod credentials;
mod given;
#[cfg(feature = "oidc")]
mod oidc;
mod sasl;
mod sasl_settings;
mod tls;
#[cfg(feature = "tls")]
mod tunnel;
#[cfg(feature = "tls")]
mod verifier;

pub use credentials::{Login, LoginProvider, Token, TokenProvider};
pub(crate) use given::Given;
#[cfg(feature = "oidc")]
pub use oidc::OidcClientCredentials;
use ottla_security::SecurityProtocol;
use ottla_settings::{Problems, value::list};
use ottla_transport::WallClock;
pub use sasl::Sasl;
pub(crate) use sasl::Source;
pub use tls::Tls;
#[cfg(feature = "tls")]
pub(crate) use tunnel::{Tunnel, explain_tls};

#[cfg(not(feature = "tls"))]
pub(crate) use self::tls::absent::{Tunnel, explain_tls};

/// What every connection of a client does before its first request.
#[derive(Debug, Default)]
pub(crate) struct Security {
    pub(crate) tunnel: Option<Tunnel>,
    pub(crate) sasl: Option<Sasl>,
}

impl Security {
    /// Reads the settings and the files that they name. `tls` and `sasl` win over them. Gives what was asked for too.
    pub(crate) fn new(
        mut given: Given,
        tls: Option<Tls>,
        sasl: Option<Sasl>,
        clock: &WallClock,
        problems: &mut Problems,
    ) -> (Self, SecurityProtocol) {
        let protocol = given.parsed("security.protocol", SecurityProtocol::parse);
        let mut protocol = protocol.map_err(|problem| problems.push(problem)).ok().flatten().unwrap_or_default();
        protocol.tls |= tls.is_some();
        protocol.sasl |= sasl.is_some();
        tls.into_iter().for_each(|tls| tls.overrule(&mut given));

        let tunnel = protocol.tls.then(|| Tunnel::new(&mut given));
        let tunnel = tunnel.and_then(|tunnel| tunnel.map_err(|problem| problems.push(problem)).ok());
        let sasl = protocol.sasl.then(|| sasl.map_or_else(|| sasl_settings::read(&mut given, clock), Ok)?.checked());
        let sasl = sasl.and_then(|sasl| sasl.map_err(|problem| problems.push(problem)).ok());
        if problems.is_empty() {
            given.warn_of_the_rest(protocol);
        }
        (Self { tunnel, sasl }, protocol)
    }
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
