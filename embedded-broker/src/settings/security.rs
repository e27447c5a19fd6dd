//! The rows of the table that `security` reads. Each may be narrowed to one listener.

use super::definition::{Setting, ValueType, int, long};

const STORE_TYPE: ValueType = ValueType::OneOf(&["PEM", "JKS", "PKCS12"]);

pub(super) const SECURITY_SETTINGS: &[Setting] = &[
    Setting::new("allow.everyone.if.no.acl.found", ValueType::Boolean, "false"),
    Setting::optional("authorizer.class.name", ValueType::Text),
    Setting::new("connection.failed.authentication.delay.ms", int(0), "100"),
    Setting::new("connections.max.reauth.ms", long(0), "0"),
    Setting::optional("sasl.enabled.mechanisms", ValueType::List),
    Setting::optional("sasl.jaas.config", ValueType::Opaque),
    Setting::new("sasl.oauthbearer.allow.unverified.audience", ValueType::Boolean, "false"),
    Setting::new("sasl.oauthbearer.allow.unverified.issuer", ValueType::Boolean, "false"),
    Setting::new("sasl.oauthbearer.clock.skew.seconds", int(0), "30"),
    Setting::optional("sasl.oauthbearer.expected.audience", ValueType::List),
    Setting::optional("sasl.oauthbearer.expected.issuer", ValueType::Text),
    Setting::new("sasl.oauthbearer.jwks.endpoint.refresh.ms", long(0), "3600000"),
    Setting::new("sasl.oauthbearer.jwks.endpoint.retry.backoff.max.ms", long(0), "10000"),
    Setting::new("sasl.oauthbearer.jwks.endpoint.retry.backoff.ms", long(0), "100"),
    Setting::optional("sasl.oauthbearer.jwks.endpoint.url", ValueType::Text),
    Setting::optional("sasl.oauthbearer.jwt.validator.class", ValueType::Text),
    Setting::new("sasl.oauthbearer.scope.claim.name", ValueType::Text, "scope"),
    Setting::new("sasl.oauthbearer.sub.claim.name", ValueType::Text, "sub"),
    Setting::optional("sasl.server.callback.handler.class", ValueType::Text),
    Setting::new("sasl.server.max.receive.size", int(1), "524288"),
    Setting::optional("ssl.cipher.suites", ValueType::List),
    Setting::new("ssl.client.auth", ValueType::OneOf(&["required", "requested", "none"]), "none"),
    Setting::new("ssl.enabled.protocols", ValueType::List, "TLSv1.2,TLSv1.3"),
    Setting::optional("ssl.key.password", ValueType::Opaque),
    Setting::optional("ssl.keystore.certificate.chain", ValueType::Opaque),
    Setting::optional("ssl.keystore.key", ValueType::Opaque),
    Setting::optional("ssl.keystore.location", ValueType::Text),
    Setting::optional("ssl.keystore.password", ValueType::Opaque),
    Setting::new("ssl.keystore.type", STORE_TYPE, "PEM"),
    Setting::new("ssl.principal.mapping.rules", ValueType::Text, "DEFAULT"),
    Setting::new("ssl.protocol", ValueType::Text, "TLSv1.3"),
    Setting::optional("ssl.truststore.certificates", ValueType::Opaque),
    Setting::optional("ssl.truststore.location", ValueType::Text),
    Setting::optional("ssl.truststore.password", ValueType::Opaque),
    Setting::new("ssl.truststore.type", STORE_TYPE, "PEM"),
    Setting::optional("super.users", ValueType::Text),
];

/// Whether a name is one of these, for one listener or for all.
pub(crate) fn is_security_setting(name: &str) -> bool {
    let is_narrowed = |row: &Setting| name.starts_with("listener.name.") && name.ends_with(&format!(".{}", row.name));
    SECURITY_SETTINGS.iter().any(|row| row.name == name || is_narrowed(row))
}
