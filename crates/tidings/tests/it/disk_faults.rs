//! A disk that fails to flush.
