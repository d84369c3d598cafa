//! What a publisher is told about each event that has been stored.

use serde::Serialize;
use utoipa::ToSchema;

/// An event is on disk.
#[derive(Debug, Serialize, ToSchema)]
pub struct Accepted {
    pub id: String,
    /// Its number in the organization's stream.
    pub sequence: i64,
    /// How many endpoints it goes to.
    pub deliveries: u32,
    /// It was stored before. Nothing new was stored or sent, and the other fields are the first answer's.
    pub duplicate: bool,
}
