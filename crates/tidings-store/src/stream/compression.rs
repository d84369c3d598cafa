//! Storing an event's data compressed with zstd.
//!
//! Each event is compressed by itself. A dictionary would do better, but one that was trained on
//! customers' data would outlive the events that it was made from.

use std::sync::Arc;

use tidings_core::Data;
use tidings_engine::routing::EventType;

use crate::{Result, StoreError};

/// Smaller data saves too few bytes to be worth the time.
const MIN_BYTES: usize = 1200;
const LEVEL: i32 = 3;

/// An event's data as it is stored, where that is not as it was published.
#[derive(Clone)]
pub struct CompressedData {
    pub(super) bytes: Arc<[u8]>,
    pub(super) raw_length: usize,
}

impl CompressedData {
    /// Returns `None` if the data is to be stored as it is. This takes time, so it belongs outside
    /// the transaction that appends the event.
    pub fn of(event_type: &EventType, data: &Data) -> Option<Self> {
        let raw = match data {
            Data::Json(json) => json.as_str().as_bytes(),
            Data::Binary(bytes) => bytes,
        };
        // Some queries look into the data of Tidings' own events.
        if raw.len() < MIN_BYTES || event_type.is_system() {
            return None;
        }

        let compressed = zstd::bulk::compress(raw, LEVEL).ok()?;
        let saves_a_tenth = compressed.len() <= raw.len() - raw.len() / 10;
        saves_a_tenth.then(|| Self {
            bytes: compressed.into(),
            raw_length: raw.len(),
        })
    }
}

/// Returns data as it was published. `raw_length` is its row's, which is null if the data is not
/// compressed.
pub(crate) fn decompress(stored: Vec<u8>, raw_length: Option<usize>) -> Result<Vec<u8>> {
    let Some(raw_length) = raw_length else {
        return Ok(stored);
    };
    match zstd::bulk::decompress(&stored, raw_length) {
        Ok(raw) if raw.len() == raw_length => Ok(raw),
        _ => Err(StoreError::Unreadable("an event's compressed data")),
    }
}
