//! `listeners`, and the settings that refer to listeners by name.

use ottla_security::SecurityProtocol;
use ottla_settings::{Problems, value::list};
use ottla_transport::Address;

use super::Values;

/// A TCP listener for clients.
#[derive(Debug, Clone)]
pub(crate) struct ListenerSettings {
    pub(crate) name: String,
    pub(crate) protocol: SecurityProtocol,
    pub(crate) bind: Address,
    /// What clients are told to dial, if not the address that they reached.
    pub(crate) advertised: Option<Address>,
}

/// The listeners to open. A controller's are left out, since nothing dials the controller.
pub(crate) fn listeners(values: &Values, problems: &mut Problems) -> Vec<ListenerSettings> {
    let setting = |name: &str| values.get(name).map_or("", String::as_str);
    let is_for_clients =
        |(name, _): &(&str, Address)| !list(setting("controller.listener.names")).any(|c| c.eq_ignore_ascii_case(name));
    let mut bound = parse("listeners", setting("listeners"), "0.0.0.0", problems);
    let mut advertised = parse("advertised.listeners", setting("advertised.listeners"), "localhost", problems);
    let only_for_controller = !bound.is_empty() && !bound.iter().any(is_for_clients);
    if only_for_controller {
        problems.bad_value("listeners", setting("listeners"), "add one that is not in controller.listener.names");
    }
    bound.retain(is_for_clients);
    advertised.retain(is_for_clients);

    for (name, address) in &advertised {
        if !bound.iter().any(|(bound, _)| bound.eq_ignore_ascii_case(name)) {
            problems.push(format!("advertised.listeners names {name}, which is not in listeners"));
        } else if ["0.0.0.0", "::"].contains(&&*address.host) {
            problems.push(format!("advertised.listeners has {address}, which no client can dial"));
        }
    }
    let listeners = bound.into_iter().map(|(name, bind)| {
        let protocol = protocol_of(name, setting("listener.security.protocol.map"));
        let protocol = protocol.map_err(|problem| problems.push(problem)).unwrap_or_default();
        let advertised = advertised.iter().find(|(advertised, _)| advertised.eq_ignore_ascii_case(name));
        ListenerSettings {
            name: name.to_owned(),
            protocol,
            bind,
            advertised: advertised.map(|(_, address)| address.clone()),
        }
    });
    listeners.collect()
}

/// Parses `NAME://host:port,...`, in which the host may be left out.
fn parse<'a>(setting: &str, text: &'a str, default_host: &str, problems: &mut Problems) -> Vec<(&'a str, Address)> {
    let mut entries: Vec<(&str, Address)> = Vec::new();
    for entry in list(text) {
        let Some((name, address)) = entry.split_once("://") else {
            problems.bad_value(setting, entry, "expected NAME://HOST:PORT, such as PLAINTEXT://127.0.0.1:9092");
            continue;
        };
        let host = if address.starts_with(':') { default_host } else { "" };
        match format!("{host}{address}").parse() {
            Ok(_) if entries.iter().any(|(known, _)| known.eq_ignore_ascii_case(name)) => {
                problems.bad_value(setting, text, format!("two listeners are named {name}"));
            }
            Ok(address) => entries.push((name, address)),
            Err(reason) => problems.bad_value(setting, entry, reason),
        }
    }
    entries
}

/// The name of the first listener for clients in unchecked settings.
pub(crate) fn first_listener_name(entries: &Values) -> Option<&str> {
    let controllers = entries.get("controller.listener.names").map_or("", String::as_str);
    let mut names = list(entries.get("listeners")?).filter_map(|entry| Some(entry.split_once("://")?.0));
    names.find(|name| !list(controllers).any(|controller| controller.eq_ignore_ascii_case(name)))
}

fn protocol_of(name: &str, protocol_map: &str) -> Result<SecurityProtocol, String> {
    let mut mapped = list(protocol_map).filter_map(|entry| entry.split_once(':'));
    let protocol = mapped.find(|(key, _)| key.trim().eq_ignore_ascii_case(name)).map_or(name, |(_, value)| value);
    SecurityProtocol::parse(protocol).map_err(|_| {
        format!(
            "the listener {name} has no protocol: add {name}:PLAINTEXT to listener.security.protocol.map, or SSL, \
             SASL_PLAINTEXT or SASL_SSL"
        )
    })
}
