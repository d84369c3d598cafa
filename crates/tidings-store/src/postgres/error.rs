//! Turns the PostgreSQL driver's errors into [`StoreError`]s, with messages that an operator can
//! act on.

use std::{error::Error, io};

use tokio_postgres::error::SqlState;

use super::tls::is_version_1_certificate;
use crate::StoreError;

/// The classes of SQLSTATE codes which mean that the database is unavailable for now, and not that
/// the statement is at fault.
const TRANSIENT_CLASSES: [&str; 7] = [
    "08", // The connection failed.
    "25", // The server is a standby, or it ended an idle transaction.
    "40", // The transaction was rolled back, as after a deadlock.
    "53", // The server is out of disk, memory or connections.
    "55", // A lock or another object is not available.
    "57", // The server is shutting down, or the statement timed out.
    "58", // The server's operating system reported an error.
];

/// The error for a server that did not respond in time.
pub(crate) fn no_response() -> StoreError {
    StoreError::Unavailable("it does not answer".into())
}

/// Whether the driver rejected a host because the host does not accept writes.
///
/// The driver reports this as a `PermissionDenied` I/O error that it makes itself. One that comes
/// from the operating system, as for a socket that this user may not open, has an OS error code.
pub(super) fn is_read_only_host(error: &tokio_postgres::Error) -> bool {
    let Some(cause) = error
        .source()
        .and_then(|cause| cause.downcast_ref::<io::Error>())
    else {
        return false;
    };
    cause.kind() == io::ErrorKind::PermissionDenied && cause.raw_os_error().is_none()
}

/// Returns the TLS error that caused a failure, if one did. It arrives wrapped in an I/O error.
fn tls_cause(error: &tokio_postgres::Error) -> Option<&rustls::Error> {
    let io_error: &io::Error = error.source()?.downcast_ref()?;
    io_error.get_ref()?.downcast_ref()
}

/// Describes an error for the operator. It leaves out the server's `DETAIL`, which may quote a row.
pub(super) fn describe(error: &tokio_postgres::Error) -> String {
    if let Some(server_error) = error.as_db_error() {
        return server_error.message().into();
    }
    let Some(cause) = error.source() else {
        return error.to_string();
    };

    if tls_cause(error).is_some_and(is_version_1_certificate) {
        "the server's certificate is of X.509 version 1; issue it again with a subjectAltName"
            .into()
    } else if is_read_only_host(error) {
        "it is a standby or otherwise read-only, and no host in the URL takes writes".into()
    } else {
        format!("{error}: {cause}")
    }
}

fn is_transient(error: &tokio_postgres::Error) -> bool {
    match error.code() {
        Some(state) => TRANSIENT_CLASSES
            .iter()
            .any(|class| state.code().starts_with(class)),
        // The error is the driver's own. A closed connection has no cause, and a broken one has an
        // I/O error as its cause.
        None => error.source().is_none_or(|cause| cause.is::<io::Error>()),
    }
}

impl From<tokio_postgres::Error> for StoreError {
    fn from(error: tokio_postgres::Error) -> Self {
        if error.code() == Some(&SqlState::IN_FAILED_SQL_TRANSACTION) {
            Self::Aborted
        } else if is_transient(&error) {
            Self::Unavailable(describe(&error))
        } else {
            Self::Statement(describe(&error))
        }
    }
}
