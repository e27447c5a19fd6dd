//! What one listener asks of its clients.

use std::collections::BTreeMap;

use ottla_security::{SaslMechanism, Secret, SecurityProtocol, jaas, parse_mechanism, scram};
use ottla_settings::value::list;
use ottla_transport::ByteStream;

use super::{
    SecurityOptions, TokenOwner,
    lookup::ListenerValues,
    principals::PrincipalRules,
    tls::{Acceptor, CertificateAuthority},
    tokens,
};

#[derive(Debug)]
pub(crate) struct ListenerSecurity {
    pub(super) tls: Option<Acceptor>,
    subject_rules: PrincipalRules,
    pub(super) sasl: Option<SaslSettings>,
}

/// A listener's SASL.
#[derive(Debug)]
pub(super) struct SaslSettings {
    /// Each with its `connections.max.reauth.ms`, in the order in which they are offered.
    pub(super) mechanisms: Vec<(SaslMechanism, i64)>,
    /// For PLAIN.
    pub(super) passwords: BTreeMap<String, Secret>,
    pub(super) max_frame_bytes: usize,
    pub(super) failure_delay_ms: i64,
    /// For the SCRAM salts of users who do not exist.
    pub(super) decoy_seed: Secret,
    options: SecurityOptions,
}

impl ListenerSecurity {
    pub(super) fn new(
        protocol: SecurityProtocol,
        settings: &ListenerValues<'_, '_>,
        options: &SecurityOptions,
        authority: &CertificateAuthority,
    ) -> Result<Self, String> {
        let tls = protocol.tls.then(|| Acceptor::new(settings, options.client_certificates, authority)).transpose()?;
        let subject_rules = match protocol.tls.then(|| settings.get("ssl.principal.mapping.rules").unwrap_or("DEFAULT"))
        {
            Some(rules) => PrincipalRules::parse(rules)
                .map_err(|reason| format!("ssl.principal.mapping.rules={rules}: {reason}"))?,
            None => PrincipalRules::default(),
        };
        Ok(Self { tls, subject_rules, sasl: protocol.sasl.then(|| SaslSettings::new(settings, options)).transpose()? })
    }

    pub(super) fn protocol(&self) -> SecurityProtocol {
        SecurityProtocol { tls: self.tls.is_some(), sasl: self.sasl.is_some() }
    }

    pub(super) fn offers(&self, mechanism: SaslMechanism) -> bool {
        self.sasl.iter().flat_map(|sasl| &sasl.mechanisms).any(|(offered, _)| *offered == mechanism)
    }

    /// Whether a client needs a secret to get in.
    pub(crate) fn authenticates(&self) -> bool {
        let believes_anyone =
            |sasl: &SaslSettings| self.offers(SaslMechanism::OAuthBearer) && !sasl.options.has_tokens();
        self.tls.as_ref().is_some_and(Acceptor::requires_certificate)
            || self.sasl.as_ref().is_some_and(|sasl| !believes_anyone(sasl))
    }

    /// Does the TLS handshake, if there is one. Returns the user that the client's certificate names too.
    pub(crate) async fn open(
        &self,
        stream: Box<dyn ByteStream>,
    ) -> Result<(Box<dyn ByteStream>, Option<String>), String> {
        let Some(tls) = &self.tls else { return Ok((stream, None)) };
        let (stream, subject) = tls.accept(stream).await?;
        let user = subject.filter(|_| self.sasl.is_none()).map(|subject| {
            self.subject_rules.apply(&subject).ok_or(format!("no rule of ssl.principal.mapping.rules fits {subject}"))
        });
        Ok((stream, user.transpose()?))
    }
}

impl SaslSettings {
    fn new(settings: &ListenerValues<'_, '_>, options: &SecurityOptions) -> Result<Self, String> {
        // OAUTHBEARER with no validator lets anyone in, so it is never on by default.
        let usual = if options.has_tokens() {
            "SCRAM-SHA-256,SCRAM-SHA-512,PLAIN,OAUTHBEARER"
        } else {
            "SCRAM-SHA-256,SCRAM-SHA-512,PLAIN"
        };
        let mut mechanisms = Vec::new();
        let mut passwords = BTreeMap::new();
        for name in list(settings.get("sasl.enabled.mechanisms").unwrap_or(usual)) {
            let mechanism =
                parse_mechanism(name).map_err(|reason| format!("sasl.enabled.mechanisms={name}: {reason}"))?;
            let settings = settings.of_mechanism(name);
            let module = settings.get("sasl.jaas.config").map(jaas::parse).transpose();
            let module = module.map_err(|reason| format!("sasl.jaas.config of {name}: {reason}"))?;
            if let Some(mut module) = module.filter(|_| mechanism == SaslMechanism::Plain) {
                passwords.extend(module.take_prefixed("user_"));
            }
            if mechanism == SaslMechanism::OAuthBearer && !options.has_tokens() {
                tracing::warn!("OAUTHBEARER has no validator, so anyone can log in as anyone with an unsigned token");
            }
            mechanisms.push((mechanism, settings.number("connections.max.reauth.ms")));
        }
        passwords.extend(options.users.iter().cloned());
        Ok(Self {
            mechanisms,
            passwords,
            max_frame_bytes: settings.number("sasl.server.max.receive.size"),
            failure_delay_ms: settings.number("connection.failed.authentication.delay.ms"),
            decoy_seed: scram::nonce()?.into(),
            options: options.clone(),
        })
    }

    pub(super) async fn owner_of(&self, token: &Secret, now_ms: i64) -> Option<TokenOwner> {
        match (self.options.tokens.iter().find(|(_, known)| known == token), &self.options.validator) {
            (Some((user, _)), _) => Some(TokenOwner::new(user)),
            (None, Some(validator)) => validator.validate(token.expose()).await,
            (None, None) if self.options.has_tokens() => None,
            (None, None) => tokens::believe_unsecured(token, now_ms),
        }
    }
}
