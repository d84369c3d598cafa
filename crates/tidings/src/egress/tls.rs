//! Whom Tidings trusts, and why a handshake failed.

use std::{io, path::Path, sync::Arc};

use anyhow::{Context, Result, ensure};
use rustls::{
    CertificateError, ClientConfig, RootCertStore,
    pki_types::{CertificateDer, pem::PemObject},
};
use tokio_rustls::TlsConnector;

pub(super) fn connector(ca_file: Option<&Path>) -> Result<TlsConnector> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    if let Some(path) = ca_file {
        add_roots(&mut roots, path).with_context(|| format!("--ca-file {}", path.display()))?;
    }
    if roots.is_empty() {
        tracing::warn!(
            "this system has no trusted roots, so HTTPS endpoints will fail; install ca-certificates"
        );
    }
    let builder =
        ClientConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
    let mut config = builder
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots)
        .with_no_client_auth();
    config.alpn_protocols = vec![b"http/1.1".into()];
    Ok(Arc::new(config).into())
}

fn add_roots(roots: &mut RootCertStore, path: &Path) -> Result<()> {
    let (before, text) = (roots.len(), std::fs::read_to_string(path)?);
    for certificate in
        CertificateDer::pem_slice_iter(text.trim_start_matches('\u{feff}').as_bytes())
    {
        roots.add(certificate?)?;
    }
    ensure!(roots.len() > before, "it holds no PEM certificate");
    Ok(())
}

pub(super) fn explain(error: &io::Error) -> String {
    match error.get_ref().and_then(|inner| inner.downcast_ref()) {
        Some(rustls::Error::InvalidCertificate(CertificateError::UnknownIssuer)) => {
            "the certificate is not signed by a trusted authority, or its chain is incomplete".into()
        }
        Some(rustls::Error::InvalidCertificate(CertificateError::Other(why)))
            if why.to_string() == "CaUsedAsEndEntity" =>
        {
            "the certificate is an authority's, as a self-signed one often is; the server needs one with CA:FALSE"
                .into()
        }
        Some(rustls::Error::InvalidMessage(_)) => "the endpoint does not speak TLS on this port".into(),
        _ => error.to_string(),
    }
}
