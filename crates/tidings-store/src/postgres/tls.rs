//! The degrees of trust that `sslmode` names.

use std::sync::Arc;

use rustls::{
    ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
    client::{
        self,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    },
    crypto::{self, WebPkiSupportedAlgorithms},
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime, pem::PemObject},
    server::ParsedCertificate,
};
use tokio_postgres_rustls::MakeRustlsConnect;

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub(super) enum Check {
    Nothing,
    Issuer,
    IssuerAndName,
}

/// Without a file of `roots`, the system's are trusted. `identity` is the client's certificate and key.
pub(super) fn connector(
    check: Check,
    roots: Option<&str>,
    identity: Option<(&str, &str)>,
) -> Result<MakeRustlsConnect, String> {
    let trusted = match roots {
        _ if check == Check::Nothing => Vec::new(),
        Some(path) => read("sslrootcert", path)?,
        None => rustls_native_certs::load_native_certs().certs,
    };
    let (provider, mut roots) = (crypto::aws_lc_rs::default_provider(), RootCertStore::empty());
    roots.add_parsable_certificates(trusted.clone());
    let verifier = Verifier { check, trusted, roots, algorithms: provider.signature_verification_algorithms };
    let builder = ClientConfig::builder_with_provider(provider.into()).with_safe_default_protocol_versions();
    let builder =
        builder.map_err(|error| error.to_string())?.dangerous().with_custom_certificate_verifier(Arc::new(verifier));
    let config = match identity {
        None => builder.with_no_client_auth(),
        Some((certificate, key)) => {
            let key = read::<PrivateKeyDer>("sslkey", key)?.remove(0);
            builder
                .with_client_auth_cert(read("sslcert", certificate)?, key)
                .map_err(|error| format!("sslkey: {error}"))?
        }
    };
    Ok(MakeRustlsConnect::new(config))
}

/// At least one.
fn read<T: PemObject>(key: &str, path: &str) -> Result<Vec<T>, String> {
    let text = std::fs::read_to_string(path).map_err(|error| format!("{key} {path}: {error}"))?;
    let items: Result<Vec<_>, _> = T::pem_slice_iter(text.trim_start_matches('\u{feff}').as_bytes()).collect();
    items
        .ok()
        .filter(|items| !items.is_empty())
        .ok_or_else(|| format!("{key} {path}: it is not a PEM file of that kind"))
}

#[derive(Debug)]
struct Verifier {
    check: Check,
    trusted: Vec<CertificateDer<'static>>,
    roots: RootCertStore,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        own: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        // A self-signed certificate may be given as its own root.
        if self.check >= Check::Issuer && !self.trusted.contains(own) {
            let parsed = ParsedCertificate::try_from(own)?;
            client::verify_server_cert_signed_by_trust_anchor(&parsed, &self.roots, chain, now, self.algorithms.all)?;
        }
        if self.check == Check::IssuerAndName {
            client::verify_server_name(&own.try_into()?, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
