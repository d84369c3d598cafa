//! Events that are published twice, and ids that are used twice.
