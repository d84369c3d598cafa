//! Changing an endpoint's URL, without letting its credentials reach whoever asks for the change.

use secrecy::ExposeSecret;
use tidings_engine::destination::have_same_origin;
use tidings_events::{
    error::{FieldErrors, Result},
    input::Patch,
};
use tidings_pipeline::{
    settings::Settings,
    vault::{Vault, endpoint_url},
};
use tidings_store::{Endpoint, Scope};

use super::patch::EndpointPatch;
use crate::access::Caller;

/// The error on `authHeader` when a change would send the stored header to another origin.
pub const AUTH_HEADER_REQUIRED: &str =
    "must be given again, or be null to remove it, when the origin of url changes";
/// The error on `url` that goes with [`AUTH_HEADER_REQUIRED`].
pub const OTHER_ORIGIN: &str = "has another origin, to which the stored authHeader is not sent";

/// Takes the URL out of the patch if it is the endpoint's present one, whole or masked, as when a
/// caller sends back what it has read. Returns the whole URL in that case.
pub(super) fn take_if_unchanged(
    patch: &mut EndpointPatch,
    current: &Endpoint,
    vault: &Vault,
) -> Option<String> {
    let given = patch.url.value()?.trim();
    // If the stored URL cannot be decrypted, any URL counts as a change. That lets a damaged URL be
    // set again, even to one that reads the same as its masked form.
    let whole = endpoint_url::decrypt(current, vault)?;
    if given != whole.expose_secret() && given != current.masked_url {
        return None;
    }

    patch.url = Patch::Absent;
    Some(whole.expose_secret().into())
}

/// Rejects a patch that would send the stored header to another origin, since whoever may edit an
/// endpoint could collect the header there.
///
/// `current` must have been read in the transaction of the change, because another request may just
/// have set a header.
pub(super) fn check_auth_header(
    patch: &EndpointPatch,
    current: &Endpoint,
    caller: &Caller,
    settings: &Settings,
) -> Result<()> {
    let Some(url) = patch.url.value() else {
        return Ok(());
    };
    let changes_origin = !have_same_origin(url.trim(), &current.masked_url);
    let keeps_header = current.auth_header_value.is_some() && patch.auth_header.is_absent();
    let may_keep_header = caller.has(Scope::SecretRead) || settings.auth_header_follows_url;

    let mut errors = FieldErrors::default();
    if changes_origin && keeps_header && !may_keep_header {
        errors.add("authHeader", AUTH_HEADER_REQUIRED);
        errors.add("url", OTHER_ORIGIN);
    }
    errors.into_result()
}
