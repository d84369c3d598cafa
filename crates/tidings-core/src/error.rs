//! How reading, building and verifying fail.

use http::HeaderName;

/// Why something cannot be read or built.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The bytes are not JSON. The text says where they go wrong.
    #[error("not valid JSON: {0}")]
    NotJson(String),
    /// A part is missing, or is not what it must be.
    #[error("{field} {problem}")]
    Invalid {
        /// An attribute or a path, such as `time` or `data.issue.key`. It is `body` if the whole is
        /// wrong.
        field: String,
        /// The rest of a sentence that begins with the field's name, such as "is required".
        problem: String,
    },
    /// The event's type is not one of the eight in Skribly's catalogue.
    #[error("`{0}` is not in the catalogue")]
    UnknownType(String),
}

impl Error {
    pub(crate) fn invalid(field: impl Into<String>, problem: impl ToString) -> Self {
        Self::Invalid {
            field: field.into(),
            problem: problem.to_string(),
        }
    }

    pub(crate) fn not_json(reason: impl ToString) -> Self {
        Self::NotJson(reason.to_string())
    }
}

/// Why a request is not to be trusted.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum VerifyError {
    /// A header that the signature needs is absent, or is not text.
    #[error("the {0} header is missing")]
    MissingHeader(HeaderName),
    /// The timestamp is not a whole number of seconds.
    #[error("the webhook-timestamp header is not a Unix time in seconds")]
    InvalidTimestamp,
    /// The signature is right, but the request is a replay or a clock is wrong.
    #[error("the webhook-timestamp header is more than five minutes from the current time")]
    OutsideTolerance,
    /// The request was signed with another key, or has been changed since it was signed.
    #[error("no signature matches")]
    Mismatch,
    /// The receiver's secret is empty, so anyone could have signed.
    #[error("the secret is empty")]
    EmptySecret,
}
