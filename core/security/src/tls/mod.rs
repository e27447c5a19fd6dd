//! What a TLS client and server are both built from. Cryptography is `ring`'s, never a process-wide default.

#[cfg(feature = "tls-client")]
mod client;
mod pem;

use std::sync::Arc;

#[cfg(feature = "tls-client")]
pub use client::{https_config, system_roots};
use ottla_settings::value::list;
pub use pem::Pem;
pub use rustls;
use rustls::{
    Error, InconsistentKeys, RootCertStore, SupportedProtocolVersion,
    crypto::{CryptoProvider, ring},
    sign::{CertifiedKey, SingleCertAndKey},
    version::{TLS12, TLS13},
};

use crate::Secret;

/// The cryptography, with only those cipher suites that `ssl.cipher.suites` lists, if it lists any.
pub fn provider(suites: &str) -> Result<Arc<CryptoProvider>, String> {
    // It lacks post-quantum key exchange. The provider that has it is a far larger C build.
    #[allow(deprecated)]
    let mut provider = ring::default_provider();
    let name = |suite: &rustls::SupportedCipherSuite| format!("{:?}", suite.suite()).replace("TLS13_", "TLS_");
    let ours: Vec<_> = provider.cipher_suites.iter().map(name).collect();
    provider.cipher_suites.retain(|suite| suites.is_empty() || list(suites).any(|listed| listed == name(suite)));
    if provider.cipher_suites.is_empty() {
        return Err(format!("ssl.cipher.suites={suites}: expected a list with one of {}", ours.join(", ")));
    }
    Ok(Arc::new(provider))
}

/// The versions that both `ssl.enabled.protocols` and `ssl.protocol` allow. An empty setting allows all.
pub fn versions(enabled: &str, highest: &str) -> Result<Vec<&'static SupportedProtocolVersion>, String> {
    let allowed: &[_] = match highest {
        "" | "TLS" | "TLSv1.3" => &[("TLSv1.3", &TLS13), ("TLSv1.2", &TLS12)],
        "TLSv1.2" => &[("TLSv1.2", &TLS12)],
        _ => return Err(format!("ssl.protocol={highest}: expected TLS, TLSv1.3 or TLSv1.2")),
    };
    let listed = allowed.iter().filter(|(name, _)| enabled.is_empty() || list(enabled).any(|listed| listed == *name));
    Some(listed.map(|(_, version)| *version).collect::<Vec<_>>())
        .filter(|versions| !versions.is_empty())
        .ok_or_else(|| format!("ssl.enabled.protocols={enabled}: expected TLSv1.2 or TLSv1.3, within ssl.protocol"))
}

/// The authorities in `pem`.
pub fn roots(pem: &Pem) -> Result<RootCertStore, String> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(pem.certificates()?);
    if roots.is_empty() { Err(pem.problem("none of its certificates can be read")) } else { Ok(roots) }
}

/// A certificate chain, with the key that belongs to its first certificate.
pub fn identity(chain: &Pem, key: &Pem, password: Option<&Secret>) -> Result<Arc<SingleCertAndKey>, String> {
    let signer = ring::sign::any_supported_type(&key.private_key(password)?)
        .map_err(|_| key.problem("expected a key for RSA of 2048 to 4096 bits, ECDSA P-256 or P-384, or Ed25519"))?;
    let certified = CertifiedKey::new(chain.certificates()?, signer);
    // Any other failure is left to the peer: rustls cannot read an X.509 v1 certificate, which Kafka accepts.
    if certified.keys_match() == Err(Error::InconsistentKeys(InconsistentKeys::KeyMismatch)) {
        return Err(key.problem("the key does not belong to the first certificate of the chain"));
    }
    Ok(Arc::new(certified.into()))
}
