//! Who sees the secret parts of an endpoint's URL and credentials.
