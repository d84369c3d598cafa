//! Hiding endpoints' URLs and other secrets in the stored responses of their receivers, which may
//! have echoed them.

use std::collections::{HashMap, hash_map::Entry};

use tidings_engine::{EndpointSerial, destination::masking::mask_paths_in};
use tidings_store::{Endpoint, ResponseTable, Result, RowKey, RowText, Tx};
use tidings_transport::Redactor;

use crate::vault::{Vault, endpoint_secrets};

pub(super) async fn redact(
    tx: &Tx,
    vault: &Vault,
    table: ResponseTable,
    after: RowKey,
) -> Result<Option<RowKey>> {
    let responses = tx.response_bodies(table, after).await?;

    let mut redactors = HashMap::<EndpointSerial, Option<ResponseRedactor>>::new();
    let mut redacted = Vec::new();
    for response in &responses {
        let serial = EndpointSerial(response.key.owner);
        let redactor = match redactors.entry(serial) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(unknown) => {
                let endpoint = tx.endpoint_by_serial(serial).await?;
                unknown.insert(endpoint.map(|endpoint| ResponseRedactor::new(&endpoint, vault)))
            }
        };
        let text = match redactor {
            Some(redactor) => redactor.redact(&response.text),
            // The endpoint is deleted. Nobody can read its responses, and the sweep is about to
            // remove them.
            None => Vec::new(),
        };
        if text != response.text {
            redacted.push(RowText {
                key: response.key,
                text,
            });
        }
    }

    tx.set_response_bodies(table, &redacted).await?;
    Ok(responses.last().map(|last| last.key))
}

/// Hides one endpoint's secrets in its stored responses.
struct ResponseRedactor {
    current_secrets: Redactor,
    /// Whether the endpoint may have had another URL, which is no longer known. If so, every path
    /// in a response is masked.
    may_have_moved: bool,
}

impl ResponseRedactor {
    fn new(endpoint: &Endpoint, vault: &Vault) -> Self {
        Self {
            current_secrets: endpoint_secrets::redactor(endpoint, vault),
            may_have_moved: endpoint.generation > 0,
        }
    }

    fn redact(&self, body: &[u8]) -> Vec<u8> {
        let redacted = self.current_secrets.redacted_excerpt(body);
        if !self.may_have_moved {
            return redacted;
        }

        let mut masked = Vec::new();
        for chunk in redacted.utf8_chunks() {
            masked.extend(mask_paths_in(chunk.valid(), Redactor::HIDDEN).as_bytes());
            masked.extend(chunk.invalid());
        }
        masked
    }
}
