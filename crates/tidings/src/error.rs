//! Why an operation was refused or failed. `api/problem.rs` turns these into answers.

use tidings_store::StoreError;

use crate::input::Findings;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Unreadable(String),
    #[error("{0}")]
    Unauthenticated(&'static str),
    #[error("The signature was refused: {0}")]
    Signature(#[from] tidings_core::VerifyError),
    #[error("{0}")]
    Forbidden(String),
    #[error("The organization's plan does not include webhooks")]
    PlanRequired,
    #[error("The organization has reached its plan's limit on endpoints, which is {0}")]
    EndpointLimit(u32),
    #[error("There is no such {0}")]
    NotFound(&'static str),
    #[error("This route does not take that method; the Allow header lists those that it takes")]
    Method,
    #[error("The request's body took too long to arrive")]
    Timeout,
    #[error("{0}")]
    Conflict(String),
    #[error("The position has expired: retention has removed events after it. The oldest that is kept is {oldest}")]
    Expired { oldest: i64 },
    #[error("{0}")]
    TooLarge(String),
    #[error("{0}")]
    ContentType(String),
    #[error("{0}")]
    Invalid(Findings),
    #[error("{what}. Try again in {seconds} s")]
    TooMany { what: &'static str, seconds: u64 },
    #[error("The organization has too many {0}. Try again shortly")]
    OverShare(&'static str),
    #[error("The server has too many {0}. Try again shortly")]
    Overloaded(&'static str),
    #[error(
        "The store was restored from a backup, and is held until an operator resumes it with \
         `tidings restore --resume` or POST /api/operator/resume"
    )]
    Restored,
    #[error("The server is stopping")]
    Stopping,
    #[error(transparent)]
    Store(#[from] StoreError),
}

impl From<tidings_core::Error> for Error {
    fn from(error: tidings_core::Error) -> Self {
        match error {
            tidings_core::Error::NotJson(_) => Self::Unreadable(format!("The body is {error}")),
            tidings_core::Error::Invalid { field, problem } => Self::invalid(field, problem),
            other => Self::invalid(Findings::WHOLE, other),
        }
    }
}

impl Error {
    pub const SHORTAGE: Self = Self::Overloaded("files and sockets open");

    /// The fault is not the request's, which may succeed later.
    pub fn may_pass(&self) -> bool {
        matches!(self, Self::OverShare(_) | Self::Overloaded(_) | Self::Restored | Self::Stopping | Self::Store(_))
    }

    pub fn invalid(field: impl Into<String>, what: impl ToString) -> Self {
        let mut findings = Findings::default();
        findings.add(field, what);
        Self::Invalid(findings)
    }

    /// Says which event of a batch is meant.
    pub fn at_index(self, index: usize) -> Self {
        match self {
            Self::Invalid(findings) => Self::Invalid(findings.within(&format!("[{index}]"))),
            Self::TooLarge(what) => Self::TooLarge(format!("{what} (at index {index})")),
            other => other,
        }
    }
}
