//! What only a client needs: the system's trust store, and the TLS of an HTTP client.

use std::sync::Arc;

use rustls::{ClientConfig, RootCertStore, sign::SingleCertAndKey};

use super::provider;

/// The CAs that the operating system trusts. If there are none, the error suggests the setting `instead`.
pub fn system_roots(instead: &str) -> Result<RootCertStore, String> {
    let found = rustls_native_certs::load_native_certs();
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(found.certs);
    if roots.is_empty() {
        let cause = found.errors.first().map(|cause| format!(" ({cause})")).unwrap_or_default();
        return Err(format!("the system trusts no authority{cause}: install ca-certificates, or set {instead}"));
    }
    Ok(roots)
}

/// The TLS for a token endpoint or a schema registry. It always checks the server's chain and host name.
pub fn https_config(roots: RootCertStore, identity: Option<Arc<SingleCertAndKey>>) -> Result<ClientConfig, String> {
    let builder = ClientConfig::builder_with_provider(provider("")?)
        .with_safe_default_protocol_versions()
        .map_err(|cause| cause.to_string())?
        .with_root_certificates(roots);
    Ok(match identity {
        Some(identity) => builder.with_client_cert_resolver(identity),
        None => builder.with_no_client_auth(),
    })
}
