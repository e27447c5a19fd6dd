//! TLS around a connection: its configuration, its handshake, and what its failures mean.

use std::{io, sync::Arc};

use ottla_security::tls::{
    self, Pem,
    rustls::{self, AlertDescription, CertificateError, ClientConfig, pki_types::ServerName, sign::SingleCertAndKey},
};
use ottla_settings::value::{boolean, one_of};
use ottla_transport::ByteStream;

use super::{
    SecuritySettings,
    settings::Entry,
    verifier::{CertificateVerifier, Verification},
};
use crate::{Error, ErrorKind, Result};

/// Opens TLS sessions to brokers.
pub(crate) struct TlsConnector(Arc<ClientConfig>);

impl TlsConnector {
    pub(super) fn new(settings: &mut SecuritySettings) -> Result<Self, String> {
        // What a store is shows in its content, where the refusal of another kind than PEM can name the file.
        for setting in ["ssl.truststore.type", "ssl.keystore.type"] {
            settings.parsed(setting, |text| one_of(text, &[("PEM", ()), ("JKS", ()), ("PKCS12", ())]))?;
        }
        let mut text = |name| settings.text(name).unwrap_or_default();
        let provider = tls::provider(&text("ssl.cipher.suites"))?;
        let versions = tls::versions(&text("ssl.enabled.protocols"), &text("ssl.protocol"))?;
        let verification = verification(settings)?;
        let authorities = pem(settings, "ssl.truststore.certificates", "ssl.truststore.location")?;
        let revoked = settings.text("ssl.crl.location").map(|path| Pem::file("ssl.crl.location", &path)).transpose()?;
        let verifier =
            CertificateVerifier::new(authorities.as_ref(), revoked.as_ref(), verification, provider.clone())?;
        let builder = ClientConfig::builder_with_provider(provider)
            .with_protocol_versions(&versions)
            .map_err(|cause| format!("ssl.cipher.suites and ssl.enabled.protocols: {cause}"))?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        Ok(Self(Arc::new(match identity(settings)? {
            Some(identity) => builder.with_client_cert_resolver(identity),
            None => builder.with_no_client_auth(),
        })))
    }

    pub(crate) async fn open(&self, host: &str, stream: Box<dyn ByteStream>) -> Result<Box<dyn ByteStream>> {
        let name = ServerName::try_from(host.to_owned())
            .map_err(|_| Error::new(ErrorKind::Authentication, "no certificate can have this host's name"))?;
        match tokio_rustls::TlsConnector::from(self.0.clone()).connect(name, stream).await {
            Ok(stream) => Ok(Box::new(stream)),
            Err(cause) => Err(explain_tls(&cause).unwrap_or_else(|| {
                let message = "it hung up during the TLS handshake, so it is stopping or does not expect TLS";
                Error::new(ErrorKind::Connection, message).caused_by(cause)
            })),
        }
    }
}

impl std::fmt::Debug for TlsConnector {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Tls")
    }
}

fn verification(settings: &mut SecuritySettings) -> Result<Verification, String> {
    const NAME_CHECK: &str = "ssl.endpoint.identification.algorithm";
    // Java turns the check off with an empty value.
    let checks_name = match settings.take_even_if_empty(NAME_CHECK) {
        Some(Entry { value, .. }) if value.expose().is_empty() => false,
        Some(Entry { value, .. }) => one_of(value.expose(), &[("https", true), ("none", false)])
            .map_err(|expected| format!("{NAME_CHECK}={}: {expected}", value.expose()))?,
        None => true,
    };
    if settings.parsed("enable.ssl.certificate.verification", boolean)? == Some(false) {
        tracing::warn!("enable.ssl.certificate.verification=false lets anyone on the network pose as a broker");
        return Ok(Verification::Nothing);
    }
    Ok(if checks_name { Verification::ChainAndName } else { Verification::Chain })
}

/// What one setting holds, or the file that another names.
fn pem(settings: &mut SecuritySettings, inline: &str, location: &str) -> Result<Option<Pem>, String> {
    let text = settings.take_named(inline);
    // To librdkafka, `probe` is the system's store.
    let path = settings.take_named(location).filter(|path| path.value.expose() != "probe");
    match (text, path) {
        (Some(text), Some(path)) => Err(format!("set either {} or {}, and not both", text.name, path.name)),
        (Some(text), None) => Ok(Some(Pem::inline(text.name, &text.value))),
        (None, Some(path)) => Pem::file(path.name, path.value.expose()).map(Some),
        (None, None) => Ok(None),
    }
}

fn identity(settings: &mut SecuritySettings) -> Result<Option<Arc<SingleCertAndKey>>, String> {
    let store = settings.take_named("ssl.keystore.location").map(|path| Pem::file(path.name, path.value.expose()));
    let chain = pem(settings, "ssl.keystore.certificate.chain", "ssl.certificate.location")?;
    let key = pem(settings, "ssl.keystore.key", "ssl.key.location")?;
    let (chain, key) = match (store.transpose()?, chain, key) {
        (None, None, None) => return Ok(None),
        (Some(store), None, None) => (store.clone(), store),
        (None, Some(chain), Some(key)) => (chain, key),
        (Some(store), ..) => return Err(store.problem("it holds the certificate and the key, so set no others")),
        (None, Some(chain), None) => return Err(chain.problem("it needs ssl.key.location or ssl.keystore.key")),
        (None, None, Some(key)) => {
            return Err(key.problem("it needs ssl.certificate.location or ssl.keystore.certificate.chain"));
        }
    };
    tls::identity(&chain, &key, settings.secret("ssl.key.password").as_ref()).map(Some)
}

/// What an error of a stream means, if it is TLS that failed. Under TLS 1.3 a refusal comes with the first read.
pub(crate) fn explain_tls(error: &io::Error) -> Option<Error> {
    use AlertDescription as Alert;
    use rustls::Error::{AlertReceived, InvalidCertificate, InvalidMessage, PeerIncompatible};
    let cause = error.get_ref()?.downcast_ref::<rustls::Error>()?;
    let (kind, meaning) = match cause {
        InvalidCertificate(CertificateError::UnknownIssuer | CertificateError::BadSignature) => (
            ErrorKind::Authentication,
            "its certificate is not from a trusted authority (ssl.truststore.location, or ssl.ca.location)",
        ),
        InvalidCertificate(CertificateError::NotValidForName | CertificateError::NotValidForNameContext { .. }) => (
            ErrorKind::Authentication,
            "its certificate is for another name: dial one of the certificate's subject alternative names",
        ),
        InvalidCertificate(_) => (ErrorKind::Authentication, "its certificate cannot be trusted"),
        AlertReceived(
            Alert::CertificateRequired
            | Alert::BadCertificate
            | Alert::UnknownCA
            | Alert::CertificateUnknown
            | Alert::CertificateExpired
            | Alert::CertificateRevoked
            | Alert::UnsupportedCertificate
            | Alert::DecryptError
            | Alert::AccessDenied,
        ) => (
            ErrorKind::Authentication,
            "it wants a client certificate that it trusts (ssl.keystore.location, or ssl.certificate.location)",
        ),
        AlertReceived(Alert::HandshakeFailure | Alert::ProtocolVersion | Alert::InsufficientSecurity)
        | PeerIncompatible(_) => (
            ErrorKind::Authentication,
            "it shares no TLS version or cipher suite with this client, or wants a client certificate",
        ),
        InvalidMessage(_) => (ErrorKind::Protocol, "it does not speak TLS"),
        _ => (ErrorKind::Connection, "TLS failed"),
    };
    Some(Error::new(kind, meaning).caused_by(cause.clone()))
}
