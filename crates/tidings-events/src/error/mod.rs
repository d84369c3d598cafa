//! Why an operation was refused or failed. `tidings-http` turns these errors into answers.

mod findings;

use std::fmt;

use serde::Serialize;
use tidings_engine::routing::EventType;
use tidings_store::StoreError;
use utoipa::ToSchema;

pub use findings::Findings;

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
    #[error("{0}")]
    IdConflict(Box<IdConflict>),
    #[error(
        "The position has expired: retention has removed events after it. The oldest that is kept is {oldest}"
    )]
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
         `tidings restore --resume` or POST /api/operator/resume. Until then, only the environment's operator key is \
         accepted"
    )]
    Restored,
    #[error("The server is stopping")]
    Stopping,
    #[error(transparent)]
    Store(#[from] StoreError),
}

/// An event has the `source` and `id` of an earlier one, and another type.
#[derive(Clone, Debug)]
pub struct IdConflict {
    /// The event's place in its batch.
    pub index: Option<usize>,
    /// `None` if it is in the same batch, or the caller may not read it.
    pub earlier: Option<EarlierEvent>,
}

#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct EarlierEvent {
    pub id: String,
    pub sequence: i64,
    #[serde(rename = "type")]
    #[schema(value_type = String)]
    pub event_type: EventType,
}

impl fmt::Display for IdConflict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.index {
            Some(index) => write!(f, "The event at index {index}")?,
            None => f.write_str("The event")?,
        }
        f.write_str(" has the source and id of an earlier event of another type")?;
        if let Some(EarlierEvent {
            sequence,
            event_type,
            ..
        }) = &self.earlier
        {
            write!(f, " (`{}`, sequence {sequence})", event_type.as_str())?;
        }
        f.write_str(
            ". An id names one event, not the object that it is about: give each event its own",
        )
    }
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
        matches!(
            self,
            Self::OverShare(_)
                | Self::Overloaded(_)
                | Self::Restored
                | Self::Stopping
                | Self::Store(_)
        )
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
            Self::IdConflict(mut conflict) => {
                conflict.index = Some(index);
                Self::IdConflict(conflict)
            }
            other => other,
        }
    }

    /// Leaves the earlier event out of a conflict, unless `may_read` allows its type.
    pub fn hiding_unless(mut self, may_read: impl FnOnce(&EventType) -> bool) -> Self {
        if let Self::IdConflict(conflict) = &mut self {
            conflict
                .earlier
                .take_if(|earlier| !may_read(&earlier.event_type));
        }
        self
    }
}
