//! What the operating system's network errors mean, in words for a customer.

use std::io::{self, ErrorKind};

/// Whether this machine had no socket or memory to spare.
pub(crate) fn is_shortage(error: &io::Error) -> bool {
    matches!(
        error.raw_os_error(),
        Some(libc::EMFILE | libc::ENFILE | libc::ENOBUFS | libc::ENOMEM)
    )
}

/// The cause as a clause. The errors that this crate makes itself are in such words already.
pub(crate) fn describe(error: &io::Error) -> String {
    if is_shortage(error) {
        return "the sender is short of sockets or memory".into();
    }
    let cause = match error.kind() {
        ErrorKind::Other => return error.to_string(),
        ErrorKind::ConnectionRefused => {
            "the connection was refused, so nothing listens on the port"
        }
        ErrorKind::ConnectionReset | ErrorKind::ConnectionAborted | ErrorKind::BrokenPipe => {
            "the server, or a firewall before it, reset the connection"
        }
        ErrorKind::TimedOut => "the host does not answer",
        ErrorKind::HostUnreachable => "the host cannot be reached",
        ErrorKind::NetworkUnreachable | ErrorKind::NetworkDown | ErrorKind::AddrNotAvailable => {
            "the sender has no route to the host's network"
        }
        ErrorKind::PermissionDenied => "the sender's firewall forbids the connection",
        _ if error.raw_os_error() == Some(libc::EAFNOSUPPORT) => {
            "the sender cannot reach IPv6 addresses"
        }
        _ => "the network failed",
    };
    cause.into()
}
