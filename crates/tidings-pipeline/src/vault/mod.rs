//! Secrets: making them, and encrypting with the master key those that must be read again.

mod cipher;
pub(crate) mod endpoint_secrets;
pub mod endpoint_url;
mod generate;
pub mod keyring;
pub mod master_key;

pub use cipher::Vault;
pub use generate::{new_key, new_token};
