//! Changing an endpoint's URL, without letting its credentials reach whoever asks for the change.

use secrecy::ExposeSecret;
use tidings_engine::destination::have_same_origin;
use tidings_events::{
    error::{Findings, Result},
    input::Patch,
};
use tidings_pipeline::{
    settings::Settings,
    vault::{Vault, endpoint_url},
};
use tidings_store::{Endpoint, Scope};

use super::EndpointFields;
use crate::access::Caller;

/// The finding on `authHeader` when a change would send the stored header to another origin.
pub const HEADER_NEEDED: &str =
    "must be given again, or be null to remove it, when the origin of url changes";

/// Takes `url` out of the request if it is the present one, whole or masked, as when a view is sent
/// back. Returns the whole URL in that case.
pub(super) fn take_if_unchanged(
    fields: &mut EndpointFields,
    current: &Endpoint,
    vault: &Vault,
) -> Option<String> {
    let given = fields.url.value()?.trim();
    // A URL that is damaged can be set again, even to one that reads as its masked form.
    let whole = endpoint_url::decrypt(current, vault)?;
    if given != whole.expose_secret() && given != current.masked_url {
        return None;
    }
    fields.url = Patch::Absent;
    Some(whole.expose_secret().into())
}

/// Refuses to send the stored header to another origin, since whoever may edit an endpoint could
/// collect it there.
///
/// `current` must have been read in the transaction of the change, as another request may just have
/// set a header.
pub(super) fn check_header(
    fields: &EndpointFields,
    current: &Endpoint,
    caller: &Caller,
    config: &Settings,
) -> Result<()> {
    let changes_origin = fields
        .url
        .value()
        .is_some_and(|url| !have_same_origin(url.trim(), &current.masked_url));
    let keeps_header = current.auth_header_value.is_some() && fields.auth_header.is_absent();
    let may_keep_header = caller.has(Scope::SecretRead) || config.auth_header_follows_url;

    let mut findings = Findings::default();
    if changes_origin && keeps_header && !may_keep_header {
        findings.add("authHeader", HEADER_NEEDED);
        findings.add(
            "url",
            "has another origin, to which the stored authHeader is not sent",
        );
    }
    findings.finish()
}
