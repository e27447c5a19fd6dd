//! Verifying a broker's certificate. rustls does the checks, and this only leaves out those that the settings turn off.

use std::sync::Arc;

use ottla_security::tls::{
    self, Pem,
    rustls::{
        CertificateError, DigitallySignedStruct, Error, SignatureScheme,
        client::{
            WebPkiServerVerifier,
            danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
            verify_server_name,
        },
        crypto::{self, CryptoProvider},
        pki_types::{CertificateDer, ServerName, UnixTime},
        server::ParsedCertificate,
    },
};

/// Which parts of a broker's certificate are checked.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Verification {
    ChainAndName,
    Chain,
    Nothing,
}

#[derive(Debug)]
pub(super) struct CertificateVerifier {
    /// `None` accepts any certificate.
    chains: Option<Arc<WebPkiServerVerifier>>,
    /// The certificates that the user named, which are trusted even as a broker's own.
    pinned: Vec<CertificateDer<'static>>,
    checks_name: bool,
    provider: Arc<CryptoProvider>,
}

impl CertificateVerifier {
    pub(super) fn new(
        authorities: Option<&Pem>,
        revoked: Option<&Pem>,
        verification: Verification,
        provider: Arc<CryptoProvider>,
    ) -> Result<Self, String> {
        let chains = || {
            let roots = authorities.map_or_else(|| tls::system_roots("ssl.truststore.location"), tls::roots)?;
            WebPkiServerVerifier::builder_with_provider(roots.into(), provider.clone())
                .with_crls(revoked.map(Pem::revocation_lists).transpose()?.unwrap_or_default())
                .only_check_end_entity_revocation()
                .build()
                .map_err(|cause| format!("ssl.crl.location: {cause}"))
        };
        let chains = (verification != Verification::Nothing).then(chains).transpose()?;
        let pinned = authorities.map(Pem::certificates).transpose()?.unwrap_or_default();
        Ok(Self { chains, pinned, checks_name: verification == Verification::ChainAndName, provider })
    }
}

impl ServerCertVerifier for CertificateVerifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let Some(chains) = &self.chains else { return Ok(ServerCertVerified::assertion()) };
        match chains.verify_server_cert(certificate, intermediates, name, ocsp, now) {
            // The name is checked last, so the chain is good.
            Err(Error::InvalidCertificate(
                CertificateError::NotValidForName | CertificateError::NotValidForNameContext { .. },
            )) if !self.checks_name => {}
            // `openssl req -x509` marks a self-signed certificate as an authority, and Java and OpenSSL accept that of
            // a server. This error comes only after the dates were found good.
            Err(Error::InvalidCertificate(CertificateError::Other(reason)))
                if format!("{reason:?}").contains("CaUsedAsEndEntity") =>
            {
                if !self.pinned.contains(certificate) {
                    return Err(CertificateError::UnknownIssuer.into());
                }
                if self.checks_name {
                    verify_server_name(&ParsedCertificate::try_from(certificate)?, name)?;
                }
            }
            verdict => return verdict,
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls12_signature(
            message,
            certificate,
            signature,
            &self.provider.signature_verification_algorithms,
        )
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls13_signature(
            message,
            certificate,
            signature,
            &self.provider.signature_verification_algorithms,
        )
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.provider.signature_verification_algorithms.supported_schemes()
    }
}
