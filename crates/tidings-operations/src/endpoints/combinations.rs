//! The settings of an endpoint that do not go together.

use tidings_engine::EndpointType;
use tidings_events::{error::FieldErrors, formats::Format};
use tidings_store::Endpoint;

use super::patch::EndpointPatch;

/// Adds what would be wrong with the endpoint after the patch, which leaves it with `format`. Each error
/// is on a field that the patch has. `current` is `None` for a new endpoint.
pub(super) fn check(
    errors: &mut FieldErrors,
    patch: &EndpointPatch,
    current: Option<&Endpoint>,
    endpoint_type: EndpointType,
    format: Format,
) {
    let is_ordered = patch.ordered.or(current.map(|current| &current.ordered)) == Some(&true);
    let order_by = patch
        .order_by
        .or(current.and_then(|current| current.order_by.as_ref()));
    if is_ordered && order_by.is_some() {
        if patch.order_by.is_absent() {
            errors.add(
                "ordered",
                "cannot be used together with orderBy; set that to null",
            );
        } else {
            errors.add(
                "orderBy",
                "cannot be used together with ordered; set that to false",
            );
        }
    }

    let batch = patch
        .batch
        .or(current.and_then(|current| current.batching.as_deref()));
    if endpoint_type == EndpointType::Pull {
        for (field, is_given) in [
            ("url", patch.url.value().is_some()),
            ("authHeader", patch.auth_header.value().is_some()),
            ("batch", batch.is_some()),
        ] {
            errors.require(
                !is_given,
                field,
                "cannot be used with a pull endpoint, to which nothing is sent",
            );
        }
    } else if batch.is_some() && format.batch_content_type.is_none() {
        if patch.batch.is_absent() {
            errors.add(
                "format",
                format!("cannot be {format} while the endpoint has batch; set that to null"),
            );
        } else {
            errors.add("batch", format!("cannot be used with the {format} format"));
        }
    }
}
