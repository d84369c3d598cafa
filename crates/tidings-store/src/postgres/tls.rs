//! Builds the TLS client that a connection's [settings](TlsSettings) describe.

use std::{io, sync::Arc};

use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, Error, OtherError, RootCertStore,
    SignatureScheme,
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

/// With `sslnegotiation=direct`, the server requires this ALPN protocol name.
const ALPN_PROTOCOL: &[u8] = b"postgresql";

/// Builds the connector. It reads every file that the settings name now, so that a missing one
/// stops Tidings from starting.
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
            let chain = read_pem(certificate)?;
            let private_key = read_pem::<PrivateKeyDer>(key)?.remove(0);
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

/// Whether a handshake failed on a certificate of X.509 version 1. rustls has no variant for the
/// case, and passes on the error of the `webpki` crate.
pub(super) fn is_version_1_certificate(error: &Error) -> bool {
    let Error::InvalidCertificate(CertificateError::Other(OtherError(cause))) = error else {
        return false;
    };
    matches!(
        cause.downcast_ref(),
        Some(webpki::Error::UnsupportedCertVersion)
    )
}

/// Reads the items of type `T` from a PEM file. It fails unless there is at least one.
fn read_pem<T: PemObject>(file: &PemFile) -> Result<Vec<T>, String> {
    const BYTE_ORDER_MARK: char = '\u{feff}';

    let text = std::fs::read_to_string(&file.path).map_err(|error| format!("{file}: {error}"))?;
    let pem = text.trim_start_matches(BYTE_ORDER_MARK);

    let items: Result<Vec<_>, _> = T::pem_slice_iter(pem.as_bytes()).collect();
    match items {
        Ok(items) if !items.is_empty() => Ok(items),
        _ => Err(format!("{file}: it is not a PEM file of that kind")),
    }
}

/// Checks a server's certificate as libpq does, where the checks of its issuer and of its host name
/// are each optional.
#[derive(Debug)]
struct Verifier {
    roots: Roots,
    checks_host_name: bool,
    /// The root certificates as they were read, for comparing with the server's own certificate.
    trusted: Vec<CertificateDer<'static>>,
    /// The same certificates, parsed for verifying a chain.
    anchors: RootCertStore,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Verifier {
    fn new(settings: &TlsSettings, algorithms: WebPkiSupportedAlgorithms) -> Result<Self, String> {
        let trusted = match &settings.roots {
            Roots::Unchecked => Vec::new(),
            Roots::System => rustls_native_certs::load_native_certs().certs,
            Roots::File(file) => read_pem(file)?,
        };
        let mut anchors = RootCertStore::empty();
        anchors.add_parsable_certificates(trusted.clone());

        Ok(Self {
            roots: settings.roots.clone(),
            checks_host_name: settings.checks_host_name,
            trusted,
            anchors,
            algorithms,
        })
    }

    /// Adds the name of the root certificates' file to an error, because a variable or a default
    /// may have chosen that file without the operator noticing.
    fn with_roots_file(&self, error: Error) -> Error {
        let Roots::File(file) = &self.roots else {
            return error;
        };
        // This error gets a message of its own later, for which it must keep its type.
        if is_version_1_certificate(&error) {
            return error;
        }

        let message = format!("{error}, when checked against {file}");
        Error::Other(OtherError(Arc::new(io::Error::other(message))))
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        end_entity: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        server_name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let checks_issuer = !matches!(self.roots, Roots::Unchecked);
        // A self-signed certificate may be given as its own root.
        let is_trusted_directly = self.trusted.contains(end_entity);
        if checks_issuer && !is_trusted_directly {
            let parsed = ParsedCertificate::try_from(end_entity)?;
            client::verify_server_cert_signed_by_trust_anchor(
                &parsed,
                &self.anchors,
                intermediates,
                now,
                self.algorithms.all,
            )
            .map_err(|error| self.with_roots_file(error))?;
        }

        if self.checks_host_name {
            let parsed = ParsedCertificate::try_from(end_entity)?;
            client::verify_server_name(&parsed, server_name)?;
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
