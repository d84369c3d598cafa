//! Connecting to whichever of a host's checked addresses works, much as RFC 8305 describes.
//!
//! A *dial* is the try at one address: a TCP connection, and then a TLS handshake if the URL calls
//! for one. Each dial has a head start before the next begins beside it, and the first to finish
//! wins. The head starts are short enough for every address to have its turn within the attempt.

use std::{
    collections::VecDeque,
    future::poll_fn,
    io,
    net::{IpAddr, SocketAddr},
    task::Poll,
    time::Duration,
};

use futures_util::{FutureExt, future::BoxFuture};
use rustls::{ClientConnection, pki_types::ServerName};
use tidings_engine::{ErrorCode, destination::Host};
use tokio::{net::TcpStream, time::Instant};

use crate::{
    connection::{Connection, Peer},
    progress::Stage,
    proxy::Proxy,
    reply::Failure,
    system_error, tls,
};

/// What TLS keeps of a request that the socket has no room for. It is one record, since thousands of
/// receivers may stop reading at once.
const TLS_BUFFER_BYTES: usize = 16 << 10;

const CONNECT_HEAD_START: Duration = Duration::from_millis(300);
/// An address that has accepted the connection will very likely finish the handshake too.
const HANDSHAKE_HEAD_START: Duration = Duration::from_secs(2);
/// Limits the rate at which a name with very many silent addresses opens sockets.
const MIN_HEAD_START: Duration = Duration::from_millis(10);
/// Limits an attempt's sockets. One dial is given up to [make room](make_room) for a new one.
const MAX_CONCURRENT_DIALS: usize = 4;

struct Dial<'a> {
    step: BoxFuture<'a, Step>,
    /// Whether the dial is to the first address, or has connected. Those are likeliest to work.
    is_promising: bool,
}

/// What came of one step of a dial.
enum Step {
    /// The TLS handshake is still to be made.
    Connected(IpAddr, TcpStream),
    Ready(Connection),
    ConnectFailed(io::Error),
    HandshakeFailed(io::Error),
}

/// Connects to one of `addresses`, which the caller has checked against the address policy.
pub(crate) async fn connect(
    peer: &Peer,
    addresses: &[IpAddr],
    proxy: Option<&Proxy>,
    time_left: Duration,
    stage: &mut Stage,
) -> Result<Connection, Failure> {
    let max_head_start = share_of(time_left, addresses.len());
    let mut untried = interleave_families(addresses);
    let mut dials = VecDeque::new();
    let mut next_start = Instant::now();
    let mut failure = BestFailure::default();
    *stage = Stage::Connecting;

    loop {
        if Instant::now() >= next_start
            && let Some(address) = untried.pop_front()
        {
            if dials.len() == MAX_CONCURRENT_DIALS {
                make_room(&mut dials);
            }
            let is_first = untried.len() + 1 == addresses.len();
            dials.push_back(Dial {
                step: open_stream(peer, address, proxy).boxed(),
                is_promising: is_first,
            });
            next_start = Instant::now() + CONNECT_HEAD_START.min(max_head_start);
        }
        if dials.is_empty() {
            return Err(failure.into_failure());
        }

        let step = tokio::select! {
            biased;
            step = next_step(&mut dials) => step,
            () = tokio::time::sleep_until(next_start), if !untried.is_empty() => continue,
        };
        match step {
            Step::Ready(connection) => return Ok(connection),
            Step::Connected(address, stream) => {
                *stage = Stage::Handshaking;
                dials.push_back(Dial {
                    step: shake_hands(peer, address, stream).boxed(),
                    is_promising: true,
                });
                next_start = Instant::now() + HANDSHAKE_HEAD_START.min(max_head_start);
            }
            Step::ConnectFailed(error) => {
                failure.offer_connect(&error);
                next_start = Instant::now();
            }
            Step::HandshakeFailed(error) => {
                // This server is alive, and its certificate or its settings must be put right.
                if let Some(refusal) = tls::refusal(&error) {
                    return Err(refusal);
                }
                failure.offer(Relevance::Handshake, tls::broken_handshake());
                next_start = Instant::now();
            }
        }
    }
}

/// The longest head start that lets every address begin in the first half of the time, which leaves
/// the last of them the other half.
fn share_of(time_left: Duration, address_count: usize) -> Duration {
    let count = u32::try_from(address_count).unwrap_or(u32::MAX).max(1);
    (time_left / 2 / count).max(MIN_HEAD_START)
}

/// Takes the two families in turn, so that a dead route for one does not keep the other waiting.
fn interleave_families(addresses: &[IpAddr]) -> VecDeque<IpAddr> {
    let mut ipv4 = addresses.iter().filter(|address| address.is_ipv4());
    let mut ipv6 = addresses.iter().filter(|address| address.is_ipv6());

    let mut interleaved = VecDeque::with_capacity(addresses.len());
    while interleaved.len() < addresses.len() {
        interleaved.extend(ipv4.next());
        interleaved.extend(ipv6.next());
    }
    interleaved
}

/// Gives up the oldest dial that is not promising. If all are, it gives up the newest handshake, so
/// that addresses which stall their handshakes cannot keep the others from their turn.
fn make_room(dials: &mut VecDeque<Dial<'_>>) {
    let unpromising = dials.iter().position(|dial| !dial.is_promising);
    dials.remove(unpromising.unwrap_or(dials.len() - 1));
}

/// Waits for any dial to finish its step, and removes it. The others keep their order.
async fn next_step(dials: &mut VecDeque<Dial<'_>>) -> Step {
    poll_fn(|context| {
        for index in 0..dials.len() {
            if let Poll::Ready(step) = dials[index].step.poll_unpin(context) {
                dials.remove(index);
                return Poll::Ready(step);
            }
        }
        Poll::Pending
    })
    .await
}

async fn open_stream(peer: &Peer, address: IpAddr, proxy: Option<&Proxy>) -> Step {
    let target = SocketAddr::new(address, peer.origin.port);
    let opened = match proxy {
        Some(proxy) => proxy.tunnel(target).await,
        None => TcpStream::connect(target).await,
    };
    match opened.and_then(|stream| stream.set_nodelay(true).map(|()| stream)) {
        Ok(stream) if peer.origin.tls => Step::Connected(address, stream),
        Ok(stream) => Step::Ready(Connection::new(address, stream)),
        Err(error) => Step::ConnectFailed(error),
    }
}

async fn shake_hands(peer: &Peer, address: IpAddr, stream: TcpStream) -> Step {
    let name = match &peer.origin.host {
        Host::Name(name) => ServerName::try_from(name.clone()),
        Host::Address(address) => Ok(ServerName::from(*address)),
    };
    let Ok(name) = name else {
        return Step::HandshakeFailed(io::Error::other(rustls::Error::UnsupportedNameType));
    };
    let limit_buffer = |tls: &mut ClientConnection| tls.set_buffer_limit(Some(TLS_BUFFER_BYTES));
    match peer
        .tls
        .connector()
        .connect_with(name, stream, limit_buffer)
        .await
    {
        Ok(stream) => Step::Ready(Connection::new(address, stream)),
        Err(error) => Step::HandshakeFailed(error),
    }
}

/// How much a dial's failure says, from least to most.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Relevance {
    /// The address may only be of a family that this machine lacks.
    Unreachable,
    Refused,
    Handshake,
    /// The address was not really tried, so the attempt must not count.
    Shortage,
}

/// The most telling of the dials' failures so far.
#[derive(Default)]
struct BestFailure(Option<(Relevance, Failure)>);

impl BestFailure {
    fn offer_connect(&mut self, error: &io::Error) {
        let relevance = if system_error::is_shortage(error) {
            Relevance::Shortage
        } else if error.kind() == io::ErrorKind::ConnectionRefused {
            Relevance::Refused
        } else {
            Relevance::Unreachable
        };
        let failure = Failure::from_io(ErrorCode::Connection, "Could not connect", error);
        self.offer(relevance, failure);
    }

    fn offer(&mut self, relevance: Relevance, failure: Failure) {
        if self.0.as_ref().is_none_or(|(best, _)| relevance > *best) {
            self.0 = Some((relevance, failure));
        }
    }

    fn into_failure(self) -> Failure {
        match self.0 {
            Some((_, failure)) => failure,
            None => Failure::new(ErrorCode::Dns, "The endpoint's name has no address"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_families_take_turns_and_keep_their_order() {
        let parse = |list: &str| -> Vec<IpAddr> {
            let addresses = list.split(' ').map(str::parse);
            addresses.collect::<Result<_, _>>().expect("addresses")
        };
        let given = parse("::1 ::2 ::3 ::4 127.0.0.1 127.0.0.2");
        let expected = parse("127.0.0.1 ::1 127.0.0.2 ::2 ::3 ::4");
        assert_eq!(interleave_families(&given), expected);
    }
}
