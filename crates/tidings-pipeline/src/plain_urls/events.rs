//! Masking the URLs in Tidings' own events, and in the inbox items that were made of them.

use tidings_engine::destination::masking::mask;
use tidings_store::{Result, RowKey, RowText, Tx};

use super::json::mask_urls_at;

/// Where a URL may be in the `data` of a `system.` event.
const URL_POINTERS: &[&str] = &["/endpoint/url", "/changes/url/from", "/changes/url/to"];

pub(super) async fn mask_event_data(tx: &Tx, after: RowKey) -> Result<Option<RowKey>> {
    let events = tx.system_event_data(after).await?;

    let mut masked = Vec::new();
    for event in &events {
        if let Some(data) = mask_urls_at(&event.text, URL_POINTERS) {
            masked.push(RowText {
                key: event.key,
                text: data.into_bytes(),
            });
        }
    }

    tx.set_event_data(&masked).await?;
    Ok(events.last().map(|last| last.key))
}

/// Masks the URL in the title of each inbox item that reports an endpoint's deactivation.
pub(super) async fn mask_inbox_titles(tx: &Tx, after: RowKey) -> Result<Option<RowKey>> {
    let titles = tx.deactivation_titles(after).await?;

    let mut masked = Vec::new();
    for title in &titles {
        let text = mask_title(&title.text);
        if text != title.text {
            masked.push(RowText {
                key: title.key,
                text,
            });
        }
    }

    tx.set_notification_titles(&masked).await?;
    Ok(titles.last().map(|last| last.key))
}

fn mask_title(title: &str) -> String {
    // A title that was too long has been cut short, and then the URL runs to its end.
    let url_end = title.rfind(" was deactivated").unwrap_or(title.len());
    let (through_url, rest) = title.split_at(url_end);
    mask(through_url) + rest
}
