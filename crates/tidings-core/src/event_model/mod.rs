//! A CloudEvent and its typed data. Users reach these through [`events`](crate::events), which also
//! converts webhooks and so stands above [`webhooks`](crate::webhooks).

mod binary_mode;
mod catalog;
mod cloud_event;
pub mod data;
mod extensions;

pub use catalog::EventData;
pub use cloud_event::CloudEvent;
pub use extensions::Extension;
