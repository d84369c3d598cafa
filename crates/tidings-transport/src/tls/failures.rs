//! Why TLS failed and what to do about it, in words for a customer. No library's wording is shown.

use std::{io, time::Duration};

use rustls::{
    AlertDescription, CertificateError, Error, InvalidMessage, OtherError, PeerIncompatible,
    pki_types::UnixTime,
};
use tidings_engine::{ErrorCode, Time};

use super::verifier::CertificateFault;
use crate::reply::Failure;

const OLD_VERSION: &str = "the server offers only an old version of TLS. Enable TLS 1.2 or 1.3";
const NOTHING_IN_COMMON: &str = "the server has no cipher or setting in common with us. \
     Enable TLS 1.3, or TLS 1.2 with ECDHE and AES-GCM";
const MALFORMED: &str = "the certificate, or one in its chain, is malformed or breaks the rules \
     for certificates. Have it issued again";

/// The failure, if `error` is one of TLS itself and not of the connection beneath it.
///
/// In TLS 1.3, a server's demand for a client certificate arrives in place of the response.
pub(crate) fn refusal(error: &io::Error) -> Option<Failure> {
    let tls_error = error.get_ref()?.downcast_ref()?;
    Some(failure(&explain(tls_error)))
}

/// The connection ended during the handshake, and the server did not say why.
pub(crate) fn broken_handshake() -> Failure {
    failure(
        "the server closed the connection. Check that this port serves HTTPS for this name, with \
         TLS 1.2 or 1.3, and asks for no client certificate",
    )
}

fn failure(explanation: &str) -> Failure {
    let message = format!("The TLS handshake failed: {explanation}");
    Failure::new(ErrorCode::Tls, message)
}

fn explain(error: &Error) -> String {
    let explanation = match error {
        Error::InvalidCertificate(error) => return explain_certificate(error),
        Error::AlertReceived(alert) => explain_alert(*alert),
        Error::InvalidMessage(
            InvalidMessage::InvalidContentType | InvalidMessage::UnknownProtocolVersion,
        ) => {
            "the endpoint does not speak TLS on this port, and may serve plain HTTP there. \
             Correct the port, or enable HTTPS on it"
        }
        Error::PeerIncompatible(
            PeerIncompatible::ServerDoesNotSupportTls12Or13
            | PeerIncompatible::ServerTlsVersionIsDisabledByOurConfig,
        ) => OLD_VERSION,
        Error::PeerIncompatible(_) => NOTHING_IN_COMMON,
        Error::NoCertificatesPresented => {
            "the server sent no certificate. Install one from a trusted authority"
        }
        Error::UnsupportedNameType => {
            "no certificate can be issued for the URL's host name. Use another name"
        }
        _ => {
            "the server does not follow the TLS protocol. Check its software, and any proxy or \
             firewall before it"
        }
    };
    explanation.into()
}

fn explain_certificate(error: &CertificateError) -> String {
    let explanation = match error {
        CertificateError::ExpiredContext { not_after, .. } => {
            let end = to_time(*not_after);
            return format!("the certificate, or one in its chain, expired at {end}. Renew it");
        }
        CertificateError::NotValidYetContext { not_before, .. } => {
            let start = to_time(*not_before);
            return format!(
                "the certificate, or one in its chain, is not valid until {start}. Install one \
                 that is valid now"
            );
        }
        CertificateError::Other(error) => return explain_other(error),
        CertificateError::UnknownIssuer => {
            "the certificate is not from a trusted authority, or its chain is incomplete. Use a \
             public authority, and serve every intermediate certificate"
        }
        CertificateError::BadSignature => {
            "a signature does not match its certificate, or a key is too short. Check that the \
             key, the certificate and the chain belong together, and that an RSA key has at \
             least 2,048 bits"
        }
        CertificateError::UnsupportedSignatureAlgorithmContext { .. }
        | CertificateError::UnsupportedSignatureAlgorithmForPublicKeyContext { .. } => {
            "the certificate is signed in an outdated or unusual way, such as with SHA-1. Have it \
             issued again with SHA-256"
        }
        CertificateError::InvalidPurpose | CertificateError::InvalidPurposeContext { .. } => {
            "the certificate is not meant for a server. Install one that allows server \
             authentication"
        }
        _ => MALFORMED,
    };
    explanation.into()
}

/// Explains the errors for which rustls has no variant.
fn explain_other(OtherError(error): &OtherError) -> String {
    if let Some(fault) = error.downcast_ref::<CertificateFault>() {
        return fault.to_string();
    }
    let explanation = match error.downcast_ref() {
        Some(webpki::Error::CaUsedAsEndEntity) => {
            "the certificate is an authority's, as a self-signed one often is. Install a server's \
             certificate, with CA:FALSE, from a trusted authority"
        }
        Some(webpki::Error::UnsupportedCertVersion) => {
            "the certificate has the outdated form of X.509 version 1. Have it issued again, with \
             the host as a subject alternative name"
        }
        _ => MALFORMED,
    };
    explanation.into()
}

/// Explains the alert with which a server has ended the handshake.
fn explain_alert(alert: AlertDescription) -> &'static str {
    match alert {
        AlertDescription::ProtocolVersion => OLD_VERSION,
        AlertDescription::InsufficientSecurity => NOTHING_IN_COMMON,
        // No certificate was sent, so each complaint about one means that one is wanted.
        AlertDescription::CertificateRequired
        | AlertDescription::NoCertificate
        | AlertDescription::BadCertificate
        | AlertDescription::CertificateUnknown
        | AlertDescription::UnknownCA => {
            "the server demands a client certificate, and we send none. Turn that off for this \
             host, and verify the signature instead"
        }
        // TLS 1.2 has this one alert for both causes.
        AlertDescription::HandshakeFailure => {
            "the server has no cipher in common with us, or demands a client certificate. Enable \
             TLS 1.3, or TLS 1.2 with ECDHE and AES-GCM, and ask for no client certificate"
        }
        AlertDescription::UnrecognisedName => {
            "the server does not know the URL's host name. Correct the URL, or give the server a \
             certificate for this name"
        }
        AlertDescription::NoApplicationProtocol => {
            "the server does not offer HTTP/1.1. Enable it beside HTTP/2"
        }
        AlertDescription::AccessDenied => {
            "the server denies us access. Check its rules for who may connect"
        }
        AlertDescription::InternalError => {
            "the server reports an error of its own. Check that it has a certificate for this \
             name, and read its log"
        }
        _ => "the server broke it off. Its log should say why",
    }
}

fn to_time(time: UnixTime) -> Time {
    Time::EPOCH + Duration::from_secs(time.as_secs())
}
