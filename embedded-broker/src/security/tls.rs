//! A listener's TLS, and the certificate authority that a broker makes for itself.

use std::{
    fmt,
    sync::{Arc, OnceLock},
};

use ottla_security::{
    Secret,
    settings::Setting,
    tls::{ClientAuth, TlsServer, TlsSettings},
};
use ottla_transport::ByteStream;
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DistinguishedName, DnType, IsCa, KeyPair, KeyUsagePurpose,
};
use tokio_rustls::TlsAcceptor;
use x509_cert::{Certificate, der::Decode};

use super::lookup::ListenerValues;
use crate::{listeners::MEMORY_HOST, subjects};

/// The settings that each give a listener its key, and those that each give it authorities to trust.
const STORES: [&[&str]; 2] = [
    &["ssl.keystore.location", "ssl.keystore.certificate.chain", "ssl.keystore.key"],
    &["ssl.truststore.location", "ssl.truststore.certificates"],
];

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
    server: TlsServer,
    requires_certificate: bool,
    /// Whether the broker's own authority signed its certificate.
    pub(super) is_generated: bool,
    /// Whether it takes client certificates from the broker's own authority.
    pub(super) trusts_generated: bool,
}

impl Acceptor {
    pub(super) fn new(
        settings: &ListenerValues<'_, '_>,
        client_auth: &str,
        authority: &CertificateAuthority,
    ) -> Result<Self, String> {
        // A listener's own store replaces the broker's, whichever of them is a file.
        let is_own = |name: &&str| settings.own(name).is_some();
        let is_overruled = |name| !is_own(&name) && STORES.iter().any(|it| it.contains(&name) && it.iter().any(is_own));
        let mut tls = TlsSettings::collect(|name| {
            let value = settings.get(name).filter(|_| !is_overruled(name))?;
            Some(Setting { name: name.to_owned(), value: value.into() })
        });
        if settings.get("ssl.protocol") == Some("TLSv1.2") {
            // Java lets it limit only the versions that a client offers.
            tracing::warn!(
                "ssl.protocol=TLSv1.2 does not limit a listener's versions, as in Kafka. ssl.enabled.protocols does"
            );
            tls.set("ssl.protocol", "TLS".into());
        }
        let is_generated = !tls.has_identity();
        if is_generated {
            let (chain, key) = authority.issue("Ottla broker", authority.broker_hosts())?;
            tls.set("ssl.keystore.certificate.chain", chain.into());
            tls.set("ssl.keystore.key", key);
        }
        let client_auth = match client_auth {
            "required" => ClientAuth::Required,
            "requested" => ClientAuth::Requested,
            _ => ClientAuth::None,
        };
        let trusts_generated = client_auth != ClientAuth::None && !tls.has_authorities();
        if trusts_generated {
            tls.set("ssl.truststore.certificates", authority.certificate()?.into());
        }
        let requires_certificate = client_auth == ClientAuth::Required;
        Ok(Self { server: tls.server(client_auth)?, requires_certificate, is_generated, trusts_generated })
    }

    pub(super) fn requires_certificate(&self) -> bool {
        self.requires_certificate
    }

    /// Returns the subject of the client's certificate too, as RFC 2253 writes it.
    pub(super) async fn accept(
        &self,
        stream: Box<dyn ByteStream>,
    ) -> Result<(Box<dyn ByteStream>, Option<String>), String> {
        let accepted = TlsAcceptor::from(Arc::new(self.server.config())).accept(stream).await;
        let stream = accepted.map_err(|cause| format!("the TLS handshake failed: {cause}"))?;
        let shown = stream.get_ref().1.peer_certificates().and_then(<[_]>::first);
        let certificate = shown.map(|bytes| Certificate::from_der(bytes)).transpose();
        let certificate = certificate.map_err(|cause| format!("its certificate cannot be read: {cause}"))?;
        Ok((
            Box::new(stream),
            certificate.map(|certificate| subjects::rfc_2253(certificate.tbs_certificate().subject())),
        ))
    }
}

impl fmt::Debug for Acceptor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Acceptor").field("requires_certificate", &self.requires_certificate).finish_non_exhaustive()
    }
}
