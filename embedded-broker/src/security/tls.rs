//! A listener's TLS, and the certificate authority that a broker makes for itself.

use std::{
    fmt,
    sync::{Arc, OnceLock},
};

use ottla_security::{
    Secret,
    tls::{
        self, Pem,
        rustls::{ServerConfig, server::WebPkiClientVerifier},
    },
};
use ottla_transport::ByteStream;
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DistinguishedName, DnType, IsCa, KeyPair, KeyUsagePurpose,
};
use tokio_rustls::TlsAcceptor;
use x509_cert::{Certificate, der::Decode};

use super::lookup::ListenerValues;
use crate::listeners::MEMORY_HOST;

/// It is made when it is first needed, and its key never leaves the process.
pub(super) struct CertificateAuthority {
    issuer: OnceLock<Result<CertifiedIssuer<'static, KeyPair>, String>>,
    /// The names by which clients may dial the broker.
    hosts: Vec<String>,
}

impl CertificateAuthority {
    pub(super) fn new(hosts: impl Iterator<Item = String>) -> Self {
        Self { issuer: OnceLock::new(), hosts: hosts.collect() }
    }

    /// What the broker's own certificate is for: its listeners' hosts, and this machine.
    fn broker_hosts(&self) -> Vec<String> {
        let mut hosts = self.hosts.clone();
        hosts.extend(["localhost", "127.0.0.1", "::1", MEMORY_HOST].map(str::to_owned));
        hosts.sort();
        hosts.dedup();
        hosts
    }

    fn issuer(&self) -> Result<&CertifiedIssuer<'static, KeyPair>, String> {
        let make = || {
            let mut params = named("Ottla broker's authority", Vec::new())?;
            params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
            params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
            CertifiedIssuer::self_signed(params, KeyPair::generate()?)
        };
        self.issuer.get_or_init(|| make().map_err(cannot_generate)).as_ref().map_err(String::clone)
    }

    pub(super) fn certificate(&self) -> Result<String, String> {
        Ok(self.issuer()?.pem())
    }

    /// A certificate for `CN=name` and these hosts, and its key.
    pub(super) fn issue(&self, name: &str, hosts: Vec<String>) -> Result<(String, Secret), String> {
        let issuer = self.issuer()?;
        let key = KeyPair::generate().map_err(cannot_generate)?;
        let mut params = named(name, hosts).map_err(cannot_generate)?;
        params.use_authority_key_identifier_extension = true;
        Ok((params.signed_by(&key, issuer).map_err(cannot_generate)?.pem(), key.serialize_pem().into()))
    }
}

fn named(name: &str, hosts: Vec<String>) -> Result<CertificateParams, rcgen::Error> {
    let mut params = CertificateParams::new(hosts)?;
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, name);
    Ok(params)
}

fn cannot_generate(cause: rcgen::Error) -> String {
    format!("cannot generate a certificate: {cause}")
}

impl fmt::Debug for CertificateAuthority {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Authority").field("hosts", &self.hosts).finish_non_exhaustive()
    }
}

pub(super) struct Acceptor {
    config: Arc<ServerConfig>,
    requires_certificate: bool,
    /// Whether the broker's own authority signed its certificate.
    pub(super) is_generated: bool,
    /// Whether it takes client certificates from the broker's own authority.
    pub(super) trusts_generated: bool,
}

impl Acceptor {
    pub(super) fn new(
        settings: &ListenerValues<'_, '_>,
        mutual: bool,
        authority: &CertificateAuthority,
    ) -> Result<Self, String> {
        let text = |name| settings.get(name).unwrap_or_default();
        let pem = |inline, location| match (settings.get(inline), settings.get(location)) {
            (Some(text), _) => Ok(Some(Pem::inline(inline, &text.into()))),
            (None, path) => path.map(|path| Pem::file(location, path)).transpose(),
        };
        let generated = |text: Secret| Pem::inline("the generated certificate", &text);
        // What a store is shows in its content.
        let _ = (text("ssl.keystore.type"), text("ssl.truststore.type"));

        let chain = pem("ssl.keystore.certificate.chain", "ssl.keystore.location")?;
        let is_generated = chain.is_none();
        let (chain, key) = match (chain, pem("ssl.keystore.key", "ssl.keystore.location")?) {
            (Some(chain), Some(key)) => (chain, key),
            (None, None) => {
                let (chain, key) = authority.issue("Ottla broker", authority.broker_hosts())?;
                (generated(chain.into()), generated(key))
            }
            _ => return Err("ssl.keystore.certificate.chain and ssl.keystore.key need each other".to_owned()),
        };
        let identity = tls::identity(&chain, &key, settings.get("ssl.key.password").map(Secret::from).as_ref())?;

        let provider = tls::provider(text("ssl.cipher.suites"))?;
        let requires_certificate = text("ssl.client.auth") == "required" || mutual;
        let trusted = pem("ssl.truststore.certificates", "ssl.truststore.location");
        let mut verifier = WebPkiClientVerifier::no_client_auth();
        let mut trusts_generated = false;
        if requires_certificate || text("ssl.client.auth") == "requested" {
            let trusted = trusted?;
            trusts_generated = trusted.is_none();
            let trusted = trusted.map_or_else(|| authority.certificate().map(|own| generated(own.into())), Ok)?;
            let builder = WebPkiClientVerifier::builder_with_provider(tls::roots(&trusted)?.into(), provider.clone());
            let builder = if requires_certificate { builder } else { builder.allow_unauthenticated() };
            verifier = builder.build().map_err(|cause| trusted.problem(&cause.to_string()))?;
        }
        let config = ServerConfig::builder_with_provider(provider)
            .with_protocol_versions(&tls::versions(text("ssl.enabled.protocols"), text("ssl.protocol"))?)
            .map_err(|cause| format!("ssl.cipher.suites and ssl.enabled.protocols: {cause}"))?
            .with_client_cert_verifier(verifier)
            .with_cert_resolver(identity);
        Ok(Self { config: Arc::new(config), requires_certificate, is_generated, trusts_generated })
    }

    pub(super) fn requires_certificate(&self) -> bool {
        self.requires_certificate
    }

    /// Returns the subject of the client's certificate too, as RFC 2253 writes it.
    pub(super) async fn accept(
        &self,
        stream: Box<dyn ByteStream>,
    ) -> Result<(Box<dyn ByteStream>, Option<String>), String> {
        let accepted = TlsAcceptor::from(self.config.clone()).accept(stream).await;
        let stream = accepted.map_err(|cause| format!("the TLS handshake failed: {cause}"))?;
        let shown = stream.get_ref().1.peer_certificates().and_then(<[_]>::first);
        let certificate = shown.map(|bytes| Certificate::from_der(bytes)).transpose();
        let certificate = certificate.map_err(|cause| format!("its certificate cannot be read: {cause}"))?;
        Ok((Box::new(stream), certificate.map(|certificate| certificate.tbs_certificate().subject().to_string())))
    }
}

impl fmt::Debug for Acceptor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Acceptor").field("requires_certificate", &self.requires_certificate).finish_non_exhaustive()
    }
}
