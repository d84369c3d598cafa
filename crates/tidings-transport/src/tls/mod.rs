//! The TLS client: which authorities it trusts, and how a failed handshake is explained.

mod failures;
mod verifier;

use std::{
    hash::{Hash, Hasher},
    path::Path,
    sync::Arc,
};

use anyhow::{Context, Result, ensure};
use rustls::{
    ClientConfig, RootCertStore,
    client::WebPkiServerVerifier,
    pki_types::{CertificateDer, pem::PemObject},
};
use tokio_rustls::TlsConnector;

use self::verifier::ExplainingVerifier;

pub(crate) use failures::{broken_handshake, refusal};

const BYTE_ORDER_MARK: char = '\u{feff}';

/// The identity with which Tidings makes TLS connections: the roots that it trusts, and the
/// certificate, if any, that it shows. Clones are equal, and separately made ones are not.
#[derive(Clone)]
pub(crate) struct TlsClient(Arc<ClientConfig>);

impl TlsClient {
    /// Trusts the system's roots and those in `ca_file`, and shows no certificate.
    pub fn new(ca_file: Option<&Path>) -> Result<Self> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        if let Some(path) = ca_file {
            add_roots(&mut roots, path).with_context(|| format!("--ca-file {}", path.display()))?;
        }

        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let builder = ClientConfig::builder_with_provider(provider.clone())
            .with_safe_default_protocol_versions()?;
        let builder = if roots.is_empty() {
            tracing::warn!(
                "this system has no trusted roots, so HTTPS endpoints will fail; \
                 install ca-certificates"
            );
            builder.with_root_certificates(roots)
        } else {
            let verifier =
                WebPkiServerVerifier::builder_with_provider(roots.into(), provider).build()?;
            builder
                .dangerous()
                .with_custom_certificate_verifier(Arc::new(ExplainingVerifier(verifier)))
        };

        let mut config = builder.with_no_client_auth();
        config.alpn_protocols = vec![b"http/1.1".into()];
        Ok(Self(config.into()))
    }

    pub fn connector(&self) -> TlsConnector {
        self.0.clone().into()
    }
}

impl PartialEq for TlsClient {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for TlsClient {}

impl Hash for TlsClient {
    fn hash<H: Hasher>(&self, state: &mut H) {
        Arc::as_ptr(&self.0).hash(state);
    }
}

/// Adds the certificates of a PEM file, which must have at least one.
fn add_roots(roots: &mut RootCertStore, path: &Path) -> Result<()> {
    let text = std::fs::read_to_string(path)?;
    let pem = text.trim_start_matches(BYTE_ORDER_MARK);

    let count_before = roots.len();
    for certificate in CertificateDer::pem_slice_iter(pem.as_bytes()) {
        roots.add(certificate?)?;
    }
    ensure!(roots.len() > count_before, "it holds no PEM certificate");
    Ok(())
}
