//! `host:port`, as people and Kafka's settings write it.

use std::{fmt, net::SocketAddr, str::FromStr, sync::Arc};

const DEFAULT_PORT: u16 = 9092;

/// A host name or IP address, and a port.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Address {
    /// An IPv6 address has no brackets here.
    pub host: Arc<str>,
    /// The TCP port.
    pub port: u16,
}

impl Address {
    /// The address with this host and port.
    pub fn new(host: impl AsRef<str>, port: u16) -> Self {
        Self { host: host.as_ref().into(), port }
    }

    /// Parses addresses that are separated by commas. There must be at least one.
    pub fn parse_list(list: &str) -> Result<Vec<Self>, InvalidAddress> {
        let mut addresses = Vec::new();
        for entry in list.split(',').map(str::trim).filter(|entry| !entry.is_empty()) {
            addresses.push(entry.parse()?);
        }
        if addresses.is_empty() {
            return Err(InvalidAddress { text: list.to_owned(), reason: "it is empty" });
        }
        Ok(addresses)
    }
}

/// Text that is not an [`Address`].
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{text:?} is not a HOST:PORT address: {reason}")]
pub struct InvalidAddress {
    text: String,
    reason: &'static str,
}

impl FromStr for Address {
    type Err = InvalidAddress;

    /// Takes `host:port`, `[v6]:port`, or a host alone for port 9092. `PLAINTEXT://` may come first.
    fn from_str(text: &str) -> Result<Self, InvalidAddress> {
        let invalid = |reason| InvalidAddress { text: text.to_owned(), reason };
        let rest = match text.split_once("://") {
            None => text,
            Some((scheme, rest)) if scheme.eq_ignore_ascii_case("plaintext") => rest,
            Some(_) => return Err(invalid("the only prefix supported is PLAINTEXT://")),
        };
        let (host, port) = match rest.strip_prefix('[') {
            Some(rest) => rest.split_once(']').ok_or_else(|| invalid("a ']' is missing"))?,
            None if rest.matches(':').count() > 1 => {
                return Err(invalid("separate addresses with commas, and put an IPv6 address in brackets"));
            }
            None => rest.split_at(rest.find(':').unwrap_or(rest.len())),
        };
        if host.is_empty() || !host.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_:%".contains(&byte)) {
            return Err(invalid("the host is missing or has a character that host names cannot have"));
        }
        let port = match port {
            "" => Some(DEFAULT_PORT),
            _ => port.strip_prefix(':').and_then(|port| port.parse().ok()),
        };
        Ok(Self::new(host, port.ok_or_else(|| invalid("the port is not a number from 0 to 65535"))?))
    }
}

impl From<SocketAddr> for Address {
    fn from(address: SocketAddr) -> Self {
        Self::new(address.ip().to_string(), address.port())
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}

impl fmt::Debug for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_parse_as_people_write_them() {
        let list = Address::parse_list(" a:1, PLAINTEXT://b.c:2,[::1]:3,d,").unwrap();
        assert_eq!(format!("{list:?}"), "[a:1, b.c:2, [::1]:3, d:9092]");
    }

    #[test]
    fn a_bad_address_says_what_is_wrong() {
        for (text, reason) in [
            ("", "empty"),
            (":1", "host is missing"),
            ("a:x", "port"),
            ("a:70000", "port"),
            ("a:1 b:2", "commas"),
            ("[::1", "']'"),
            ("SSL://a:1", "PLAINTEXT"),
        ] {
            let error = Address::parse_list(text).unwrap_err().to_string();
            assert!(error.contains(reason), "{error}");
        }
    }
}
