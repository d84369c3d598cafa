//! rustls's own check of a certificate, with more exact reasons for two of its refusals.
//!
//! Nothing here accepts what rustls refuses. Its errors do not carry the certificates, which are
//! needed to tell a customer what to change.

use std::sync::Arc;

use rustls::{
    CertificateError, DigitallySignedStruct, Error, OtherError, SignatureScheme,
    client::{
        WebPkiServerVerifier,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    },
    pki_types::{CertificateDer, ServerName, UnixTime},
};
use webpki::EndEntityCert;

/// Limits the names of a certificate that a message lists.
const MAX_LISTED_NAMES: usize = 3;

/// A cause and its remedy, in words for the customer.
#[derive(Debug, thiserror::Error)]
pub(super) enum CertificateFault {
    #[error("the certificate is self-signed. Install one from a trusted authority")]
    SelfSigned,
    #[error(
        "the server sends its certificate without the intermediate ones, or it is not from a \
         trusted authority. Serve the full chain, which is often in a file named fullchain.pem"
    )]
    NoIntermediates,
    #[error(
        "the certificate is for {names}, not for {host}. Correct the URL, or install a \
         certificate for this name"
    )]
    OtherNames { host: String, names: String },
    #[error(
        "the certificate does not have {host} among its subject alternative names. Install one \
         that does, since the common name does not count"
    )]
    NoNames { host: String },
}

#[derive(Debug)]
pub(super) struct ExplainingVerifier(pub Arc<WebPkiServerVerifier>);

impl ServerCertVerifier for ExplainingVerifier {
    fn verify_server_cert(
        &self,
        end_entity: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        server_name: &ServerName<'_>,
        ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        self.0
            .verify_server_cert(end_entity, intermediates, server_name, ocsp_response, now)
            .map_err(
                |error| match find_fault(&error, end_entity, intermediates, server_name) {
                    Some(fault) => CertificateError::Other(OtherError(Arc::new(fault))).into(),
                    None => error,
                },
            )
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.0
            .verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.0
            .verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_verify_schemes()
    }
}

fn find_fault(
    error: &Error,
    end_entity: &CertificateDer<'_>,
    intermediates: &[CertificateDer<'_>],
    server_name: &ServerName<'_>,
) -> Option<CertificateFault> {
    let Error::InvalidCertificate(error) = error else {
        return None;
    };
    let certificate = EndEntityCert::try_from(end_entity).ok()?;
    let is_self_signed = certificate.issuer() == certificate.subject();

    match error {
        CertificateError::UnknownIssuer if is_self_signed => Some(CertificateFault::SelfSigned),
        CertificateError::UnknownIssuer if intermediates.is_empty() => {
            Some(CertificateFault::NoIntermediates)
        }
        CertificateError::NotValidForName | CertificateError::NotValidForNameContext { .. } => {
            Some(name_fault(&certificate, server_name))
        }
        _ => None,
    }
}

fn name_fault(certificate: &EndEntityCert<'_>, server_name: &ServerName<'_>) -> CertificateFault {
    let host = server_name.to_str().into_owned();
    let mut all_names = certificate.valid_dns_names();
    let listed: Vec<_> = all_names.by_ref().take(MAX_LISTED_NAMES).collect();
    if listed.is_empty() {
        return CertificateFault::NoNames { host };
    }

    let mut names = listed.join(", ");
    if all_names.next().is_some() {
        names += " and others";
    }
    CertificateFault::OtherNames { host, names }
}
