//! Apache Kafka 4.4 and our broker get the same security settings, and must admit the same clients as the same principals.
//!
//! Each case also states its outcome, so that two brokers which refuse everybody do not pass. A client learns its principal
//! by asking for a delegation token, whose owner it is.

mod certificates;
mod passwords;
mod tokens;

use std::{fmt::Debug, time::Duration};

use ottla::{Client, ClientBuilder, ErrorCode, admin::NewDelegationToken};
use ottla_broker::Broker;
use ottla_protocol::messages::{
    create_delegation_token::CreateDelegationTokenRequest, sasl_authenticate::SaslAuthenticateRequest,
};

use crate::{
    fidelity::raw::{Raw, handshake_request},
    own_kafka::OwnKafka,
};

/// The outcome of a client that does not get in.
const REFUSED: &str = "refused";
const ANONYMOUS: &str = "User:ANONYMOUS";
const KAFKAS_CLASSES: &str = "org.apache.kafka.common.security";

/// What both brokers start with.
#[derive(Default)]
struct Settings {
    /// Each with its protocol.
    listeners: Vec<(&'static str, &'static str)>,
    values: Vec<(String, String)>,
}

impl Settings {
    fn set(&mut self, name: &str, value: &str) {
        // Kafka reads them from a file, with one on each line.
        self.values.push((name.to_owned(), value.replace('\n', " ")));
    }

    fn listener(&mut self, name: &'static str, protocol: &'static str, own: &[(&str, &str)]) {
        self.listeners.push((name, protocol));
        for (setting, value) in own {
            self.set(&format!("listener.name.{}.{setting}", name.to_lowercase()), value);
        }
    }
}

/// One of the two brokers, and what it has done wrong so far.
struct Trial {
    name: &'static str,
    addresses: Vec<(&'static str, String)>,
    mismatches: Vec<String>,
}

impl Trial {
    fn address(&self, listener: &str) -> &str {
        &self.addresses.iter().find(|(name, _)| *name == listener).unwrap().1
    }

    fn client(&self, listener: &str) -> ClientBuilder {
        Client::builder().endpoint(self.address(listener))
    }

    fn expect<T: PartialEq<E> + Debug, E: Debug>(&mut self, case: impl Debug, found: T, expected: E) {
        if found != expected {
            self.mismatches.push(format!("{}: {case:?}: {found:?}, and not {expected:?}", self.name));
        }
    }

    /// Logs in with one SASL message, which our client might refuse to send, and returns the principal.
    async fn log_in(&self, listener: &str, mechanism: &str, message: String) -> String {
        let mut raw = Raw::connect(self.address(listener)).await;
        let is_offered = raw.call(&handshake_request(mechanism)).await.error_code.is_ok();
        let answer = raw.try_call(&SaslAuthenticateRequest { auth_bytes: message.into() }).await;
        if !is_offered || answer.is_none_or(|it| !it.error_code.is_ok() || !it.auth_bytes.is_empty()) {
            return REFUSED.to_owned();
        }
        let token = raw.call(&CreateDelegationTokenRequest::default()).await;
        assert_eq!(token.error_code, ErrorCode::NONE, "{}", self.name);
        format!("{}:{}", token.principal_type, token.principal_name)
    }
}

async fn principal_of(client: ClientBuilder) -> String {
    let Ok(client) = client.connect().await else { return REFUSED.to_owned() };
    match client.admin().create_delegation_token(NewDelegationToken::new()).await {
        Ok(token) => token.description().owner().to_owned(),
        Err(error) if error.code() == Some(ErrorCode::DELEGATION_TOKEN_REQUEST_NOT_ALLOWED) => ANONYMOUS.to_owned(),
        Err(error) => error.to_string(),
    }
}

/// One test, since Kafka takes long to start.
#[tokio::test(flavor = "multi_thread")]
async fn both_brokers_admit_the_same_clients_as_the_same_principals() {
    let kafka = OwnKafka::new();
    let mut settings = Settings::default();
    settings.listener("PLAINTEXT", "PLAINTEXT", &[]);
    settings.set("delegation.token.secret.key", "key");
    passwords::configure(&mut settings);
    let authorities = certificates::Authorities::configure(&mut settings, kafka.directory());
    let provider = tokens::Provider::configure(&mut settings).await;

    let listeners = kafka.listeners(&settings.listeners);
    let lines = listeners.iter().cloned().chain(settings.values.iter().map(|(name, value)| format!("{name}={value}")));
    let allowed_urls = format!("-Dorg.apache.kafka.sasl.oauthbearer.allowed.urls={}", provider.urls.join(","));
    kafka.start(&[("JAVA_TOOL_OPTIONS", &allowed_urls)], lines).await;

    let on_free_ports = Vec::from_iter(settings.listeners.iter().map(|(name, _)| format!("{name}://127.0.0.1:0")));
    let ours = Broker::builder().set("listeners", on_free_ports.join(","));
    let ours = ours.set("listener.security.protocol.map", listeners[1].split_once('=').unwrap().1);
    let ours = settings.values.iter().fold(ours, |ours, (name, value)| ours.set(name, value)).start().await.unwrap();

    let mut mismatches = Vec::new();
    for (name, addresses) in [
        ("Kafka", Vec::from_iter((0..settings.listeners.len()).map(|index| kafka.address(index)))),
        ("ours", ours.local_addresses().iter().map(ToString::to_string).collect()),
    ] {
        let addresses = settings.listeners.iter().map(|(name, _)| *name).zip(addresses).collect();
        let mut trial = Trial { name, addresses, mismatches: Vec::new() };
        let cases = async {
            passwords::try_logins(&mut trial).await;
            authorities.try_certificates(&mut trial).await;
            provider.try_tokens(&mut trial).await;
            authorities.try_acls(&mut trial).await;
        };
        tokio::time::timeout(Duration::from_secs(240), cases).await.unwrap_or_else(|_| panic!("{name} hangs"));
        mismatches.extend(trial.mismatches);
    }
    assert!(mismatches.is_empty(), "{}", mismatches.join("\n"));
}
