//! The TLS client that a connection's [settings](TlsSettings) describe.

use std::{io, sync::Arc};

use rustls::{
    ClientConfig, DigitallySignedStruct, Error, OtherError, RootCertStore, SignatureScheme,
    client::{
        self,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    },
    crypto::{self, WebPkiSupportedAlgorithms},
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime, pem::PemObject},
    server::ParsedCertificate,
};
use tokio_postgres::config::SslNegotiation;
use tokio_postgres_rustls::MakeRustlsConnect;

use super::tls_settings::{ClientCertificate, PemFile, Roots, TlsSettings};

/// A server that is greeted with TLS directly insists on this protocol name.
const ALPN_PROTOCOL: &[u8] = b"postgresql";

/// Reads every file that the settings name, so that one which is absent stops the start.
pub(super) fn connector(settings: &TlsSettings) -> Result<MakeRustlsConnect, String> {
    let provider = crypto::aws_lc_rs::default_provider();
    let verifier = Verifier::new(settings, provider.signature_verification_algorithms)?;
    let builder = ClientConfig::builder_with_provider(provider.into())
        .with_protocol_versions(&settings.protocol_versions)
        .map_err(|error| error.to_string())?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier));
    let mut config = match &settings.client_certificate {
        None => builder.with_no_client_auth(),
        Some(ClientCertificate { certificate, key }) => {
            let chain = read(certificate)?;
            let private_key = read::<PrivateKeyDer>(key)?.remove(0);
            builder
                .with_client_auth_cert(chain, private_key)
                .map_err(|error| format!("{key}: {error}"))?
        }
    };
    config.enable_sni = settings.sends_sni;
    if settings.negotiation == SslNegotiation::Direct {
        config.alpn_protocols = vec![ALPN_PROTOCOL.into()];
    }
    Ok(MakeRustlsConnect::new(config))
}

/// Returns at least one item.
fn read<T: PemObject>(file: &PemFile) -> Result<Vec<T>, String> {
    let text = std::fs::read_to_string(&file.path).map_err(|error| format!("{file}: {error}"))?;
    let items: Result<Vec<_>, _> =
        T::pem_slice_iter(text.trim_start_matches('\u{feff}').as_bytes()).collect();
    items
        .ok()
        .filter(|items| !items.is_empty())
        .ok_or_else(|| format!("{file}: it is not a PEM file of that kind"))
}

#[derive(Debug)]
struct Verifier {
    roots: Roots,
    checks_host_name: bool,
    trusted: Vec<CertificateDer<'static>>,
    anchors: RootCertStore,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Verifier {
    fn new(settings: &TlsSettings, algorithms: WebPkiSupportedAlgorithms) -> Result<Self, String> {
        let trusted = match &settings.roots {
            Roots::Anyone => Vec::new(),
            Roots::System => rustls_native_certs::load_native_certs().certs,
            Roots::File(file) => read(file)?,
        };
        let mut anchors = RootCertStore::empty();
        anchors.add_parsable_certificates(trusted.clone());
        let roots = settings.roots.clone();
        Ok(Self {
            roots,
            checks_host_name: settings.checks_host_name,
            trusted,
            anchors,
            algorithms,
        })
    }

    /// Adds the file of roots to an error, because a variable or a default may have chosen it
    /// unnoticed.
    fn naming_roots(&self, error: Error) -> Error {
        let Roots::File(file) = &self.roots else {
            return error;
        };
        let message = format!("{error}, when checked against {file}");
        Error::Other(OtherError(Arc::new(io::Error::other(message))))
    }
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
        if !matches!(self.roots, Roots::Anyone) && !self.trusted.contains(own) {
            let parsed = ParsedCertificate::try_from(own)?;
            client::verify_server_cert_signed_by_trust_anchor(
                &parsed,
                &self.anchors,
                chain,
                now,
                self.algorithms.all,
            )
            .map_err(|error| self.naming_roots(error))?;
        }
        if self.checks_host_name {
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
