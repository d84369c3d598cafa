//! Build, sign, verify and parse webhooks. The Tidings server does those things with this same
//! code.
//!
//! Nothing here opens a socket, needs an async runtime or panics on input.
//!
//! | Module | For |
//! | --- | --- |
//! | [`standard`] | Standard Webhooks signatures |
//! | [`events`] | CloudEvents 1.0, and typed data for Skribly's eight events |
//! | [`webhooks`] | Skribly's requests and their signature, and reading a body of any format |
//! | [`envelope`] | The body of Tidings' `standard` format |
//!
//! A receiver verifies the bytes that arrived, and then reads them, whichever format the sender
//! uses:
//!
//! ```
//! use tidings_core::{events::{self, EventData, data}, webhooks};
//!
//! # let task = data::TaskCompleted::new("task-7", "summarize", data::TaskOutcome::Success);
//! # let event = events::create_event("https://skills.example", EventData::TaskCompleted(task))?;
//! # let webhooks::Request { headers, body, .. } = webhooks::build_event_request(&event, "the shared secret")?;
//! webhooks::verify_webhook_request(&body, &headers, "the shared secret")?;
//! let event = webhooks::parse_any_webhook_body(&body, "https://tracker.example")?;
//! match event.typed_data()? {
//!     EventData::IssueCreated(data) => println!("{} was opened", data.issue.key),
//!     EventData::TaskCompleted(task) => assert_eq!(task.skill, "summarize"),
//!     _ => {}
//! }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
#![warn(missing_docs)]

mod data;
pub mod envelope;
mod error;
mod event_model;
pub mod events;
mod json;
mod object;
pub mod standard;
mod time;
pub mod webhooks;

pub use data::{Data, JsonText};
pub use error::{Error, VerifyError};
pub use http;
pub use jiff;
/// This is exported for the Tidings server, and is no part of the API.
#[doc(hidden)]
pub use json::refuse_reserved_key;
pub use serde_json;
pub use time::{EventTime, InvalidTime};
