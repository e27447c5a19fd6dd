//! The TLS settings of a registry client. PEM is read by the code that reads it for Kafka connections.

use ottla_security::{
    Secret,
    tls::{
        self, Pem,
        rustls::{ClientConfig, RootCertStore},
    },
};

/// Where PEM comes from. A file is read when the client is built.
#[derive(Clone)]
pub(super) enum PemSource {
    File(String),
    Text(Secret),
}

impl PemSource {
    pub(super) fn text(bytes: Vec<u8>) -> Self {
        Self::Text(String::from_utf8_lossy(&bytes).into_owned().into())
    }

    /// An error names a file by its `setting`, and text by its `description`.
    fn read(&self, setting: &str, description: &str) -> Result<Pem, String> {
        match self {
            Self::File(path) => Pem::file(setting, path),
            Self::Text(text) => Ok(Pem::inline(description, text)),
        }
    }
}

pub(super) fn client_config(
    uses_https: bool,
    authorities: Option<&PemSource>,
    certificate: Option<&PemSource>,
    key: Option<&PemSource>,
) -> Result<ClientConfig, String> {
    if !uses_https && (authorities.is_some() || certificate.is_some() || key.is_some()) {
        return Err("certificates are set, but no URL begins with https://".into());
    }
    let roots = match authorities {
        Some(authorities) => tls::roots(&authorities.read("ssl.ca.location", "the CA")?)?,
        None if uses_https => tls::system_roots("ssl.ca.location")?,
        None => RootCertStore::empty(),
    };
    let identity = match (certificate, key) {
        (None, None) => None,
        (Some(certificate), Some(key)) => {
            let chain = certificate.read("ssl.certificate.location", "the client's certificate")?;
            let key = key.read("ssl.key.location", "the client's key")?;
            // The shared error would suggest ssl.key.password, which the registry client refuses.
            if key.text().expose().contains("ENCRYPTED") {
                return Err(key.problem("the key must not be encrypted"));
            }
            Some(tls::identity(&chain, &key, None)?)
        }
        _ => return Err("ssl.certificate.location and ssl.key.location go together".into()),
    };
    tls::https_config(roots, identity)
}
