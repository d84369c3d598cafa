//! Encrypting the endpoints' own URLs.

use tidings_store::{Result, RowKey, Tx};

use crate::vault::{Vault, endpoint_url, master_key};

pub(super) async fn encrypt_urls(tx: &Tx, vault: &Vault, after: RowKey) -> Result<Option<RowKey>> {
    let mut endpoints = tx.endpoints_with_plain_url(after).await?;
    for endpoint in &mut endpoints {
        // The migration has only renamed the column, so it still has the whole URL.
        let plain_url = endpoint.masked_url.clone();
        endpoint_url::set(endpoint, &plain_url, vault);
    }

    master_key::lock_settings(tx, vault).await?;
    tx.set_endpoint_urls(&endpoints).await?;
    Ok(endpoints.last().map(|last| RowKey {
        owner: last.serial().0,
        ..RowKey::default()
    }))
}
