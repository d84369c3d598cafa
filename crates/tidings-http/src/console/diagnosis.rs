//! Why an endpoint's attempts fail, and what its owner can do about it, in plain words.

use tidings_engine::{EndpointType, ErrorCode, health::DisabledReason};
use tidings_operations::endpoints::EndpointView;
use tidings_store::Failure;

/// Why attempts fail, and what the owner of the receiver can do about it.
pub struct Diagnosis {
    pub cause: &'static str,
    pub remedy: &'static str,
}

pub fn diagnose(failure: &Failure, endpoint: &EndpointView) -> Diagnosis {
    let is_pull = endpoint.endpoint_type == EndpointType::Pull;
    let sends_batches = endpoint.batch.is_some();

    let (cause, remedy) = match (failure.error_code, failure.response_code) {
        (ErrorCode::HttpStatus, Some(400 | 415 | 422)) if sends_batches => (
            "Your server rejects the request",
            "Its answer may say why. This endpoint sends batches, so check that your server \
             expects a JSON array of events, and verifies signatures with the current secret.",
        ),
        (ErrorCode::HttpStatus, Some(status)) => return diagnose_status(status),
        (ErrorCode::Rejected, _) => (
            "Your worker rejects deliveries",
            "See the last failure for any reason that it gave, and look in its logs at that time. \
             Only a delivery that it acknowledges counts as delivered.",
        ),
        (ErrorCode::Timeout, _) if is_pull => (
            "Your worker does not acknowledge in time",
            "Check that it is running, and calls ack for each delivery that it has handled. If it \
             needs longer, have it ask for a longer lease or for fewer deliveries, or call extend \
             while it works.",
        ),
        (ErrorCode::Timeout, _) if sends_batches => (
            "Your server takes too long to answer",
            "Answer as soon as the events are stored, and do the work afterwards. If it needs \
             longer, lower the batch size or raise the timeout in the settings. A firewall that \
             drops requests looks the same.",
        ),
        (ErrorCode::Timeout, _) => (
            "Your server takes too long to answer",
            "Answer as soon as the event is stored, and do the work afterwards. If it needs \
             longer, raise the timeout in the settings. A firewall that drops requests looks the \
             same.",
        ),
        (ErrorCode::Dns, _) => (
            "The host name cannot be found",
            "Check the URL for a typing error, and that the name has a public DNS record.",
        ),
        (ErrorCode::Tls, _) => (
            "A secure connection cannot be made",
            "Check that the certificate has not expired, is for this host name and comes from a \
             public authority, and that your server sends the intermediate certificates too.",
        ),
        (ErrorCode::UnsafeDestination, _) => (
            "The URL leads to an address that we may not use",
            "Use an HTTPS URL whose name resolves only to public addresses. These deliveries are \
             not retried.",
        ),
        _ => (
            "We cannot reach your server",
            "Check that it is running, that the URL has the right host and port, and that no \
             firewall blocks us.",
        ),
    };
    Diagnosis { cause, remedy }
}

/// Diagnoses a failure in which the receiver responded with an HTTP status.
fn diagnose_status(status: u16) -> Diagnosis {
    let (cause, remedy) = match status {
        300..400 => (
            "Your server redirects the request",
            "Redirects are not followed. Change the URL to the address that it led to; a missing \
             slash or www is the usual cause.",
        ),
        401 | 403 => (
            "Your server refuses our requests",
            "Check that it verifies signatures with the current secret, over the body exactly as \
             it arrived. If it needs a token, set the authentication header in the settings.",
        ),
        404 | 410 => (
            "Your server has nothing at this URL",
            "Check the URL's path, and that the route is deployed.",
        ),
        405 => (
            "Your server does not take POST at this URL",
            "Let the route accept POST, or correct the URL.",
        ),
        413 => (
            "Your server finds the body too large",
            "Raise its limit on bodies, and that of any proxy, above 1 MiB.",
        ),
        429 => (
            "Your server is asking us to slow down",
            "Set a rate limit or a lower concurrency in the settings, or let your server take \
             more.",
        ),
        400..500 => (
            "Your server rejects the request",
            "Its answer may say why. Check that it expects this format, and verifies signatures \
             with the current secret.",
        ),
        502..=504 => (
            "Your server is down or overloaded",
            "A proxy may be answering for it. Check that the application is running and healthy.",
        ),
        _ => (
            "Your server fails while handling the request",
            "Read its answer, and look in its logs at that time. Only an answer from 200 to 299 \
             counts as delivered.",
        ),
    };
    Diagnosis { cause, remedy }
}

pub fn why_deactivated(reason: &DisabledReason) -> &'static str {
    match reason {
        DisabledReason::Gone => "We have stopped sending, which is what 410 Gone asks for.",
        DisabledReason::Failing => "We have stopped sending, after five days without one success.",
    }
}
