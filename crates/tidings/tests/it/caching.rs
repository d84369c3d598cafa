//! Caches between the server and its callers.
