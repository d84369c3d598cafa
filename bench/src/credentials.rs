//! The fixed keys of the throwaway servers that the benchmark starts.

/// The secret that signs the deliveries to every endpoint.
pub const SIGNING_SECRET: &str = "whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw";

/// The key with which the benchmark calls the API.
pub const OPERATOR_KEY: &str = "the-benchmarks-operator-key";

/// The master key that all nodes on one PostgreSQL database share.
pub const MASTER_KEY: &str = "MDEyMzQ1Njc4OWFiY2RlZjAxMjM0NTY3ODlhYmNkZWY=";
