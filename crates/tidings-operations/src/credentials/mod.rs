//! Keys, sessions, and the passes by which browsers are signed in to the console.
//!
//! A *credential* is a key or a session. Its secret is shown once, when it is created, and only the
//! secret's hash is stored. Its *owner* is the organization in which it acts. An operator key has
//! no owner.

pub mod keys;
pub mod passes;
mod records;
mod scopes;
pub mod sessions;

pub use scopes::scopes_schema;
