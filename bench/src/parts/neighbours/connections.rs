//! Cases in which thousands of connections come from clients that have no valid key.

use std::{
    iter,
    net::SocketAddr,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Result, anyhow};
use futures_util::future::try_join_all;
use http::StatusCode;
use tokio::{
    io::AsyncWriteExt,
    net::TcpStream,
    time::{sleep, timeout},
};

use super::{
    case::{Case, Run},
    report::Report,
    stage::{NEIGHBOUR, Stage},
};
use crate::api::{self, Call};

pub const CASES: &[Case] = &[
    Case {
        name: "unknown-tokens",
        title: "unknown tokens on 3,000 connections",
        run: Run::OnEmptyStore(unknown_tokens),
    },
    Case {
        name: "unfinished-heads",
        title: "8,000 connections with unfinished request heads of 120 KiB",
        run: Run::OnEmptyStore(unfinished_heads),
    },
];

/// The length of a real key after its prefix.
const KEY_LENGTH: usize = 43;
const PAUSE_BETWEEN_READS: Duration = Duration::from_millis(100);
/// A head of this size is just within the server's limit.
const HEAD_BYTES: usize = 120 << 10;
/// The number of connections that are being opened at a time.
const OPENERS: usize = 50;
/// The server may stop reading a head, and the connection then stays open with what it has sent.
const WRITE_TIMEOUT: Duration = Duration::from_millis(100);

fn unknown_tokens(stage: &mut Stage, report: &mut Report) -> Result<()> {
    let api = stage.api;
    let connections = stage.size(3000);
    let duration = stage.seconds(4);
    let call_with_unknown_key = |_| {
        let random: String = iter::repeat_with(fastrand::alphanumeric)
            .take(KEY_LENGTH)
            .collect();
        Call::get(NEIGHBOUR, "/api/events").with_key(format!("tdn_{random}"))
    };

    let reads = [Call::get("", "/readyz"), stage.bystander.read_call()];
    let mut slowest_read = Duration::ZERO;
    let responses = stage.measure(report, || {
        thread::scope(|scope| {
            let flood = scope.spawn(|| api.flood(connections, duration, call_with_unknown_key));
            while !flood.is_finished() {
                for read in &reads {
                    let start = Instant::now();
                    api.fetch(read.clone())?;
                    slowest_read = slowest_read.max(start.elapsed());
                }
                thread::sleep(PAUSE_BETWEEN_READS);
            }
            flood.join().map_err(|_| anyhow!("the flood panicked"))?
        })
    })?;

    report.note_wait(
        "the slowest `/readyz` or read on a new connection took",
        slowest_read,
    );
    report.note(&responses);
    responses.check(&[StatusCode::UNAUTHORIZED])
}

fn unfinished_heads(stage: &mut Stage, report: &mut Report) -> Result<()> {
    let connections_each = stage.size(8000).div_ceil(OPENERS);
    let padding = "a".repeat(HEAD_BYTES);
    let head = format!("GET /api/events HTTP/1.1\r\nhost: tidings\r\nx-padding: {padding}");

    stage.measure_with_memory_kept(report, || {
        api::block_on(async {
            let open = |_| open_connections(stage.server.address, connections_each, &head);
            let _connections = try_join_all((0..OPENERS).map(open)).await?;
            sleep(stage.seconds(2)).await;
            Ok(())
        })
    })
}

/// Opens connections one after another, and writes `head` to each.
async fn open_connections(server: SocketAddr, count: usize, head: &str) -> Result<Vec<TcpStream>> {
    let mut connections = Vec::new();
    for _ in 0..count {
        let mut connection = TcpStream::connect(server).await?;
        // A failure is no fault, since the server may close the connection to make room.
        let _ = timeout(WRITE_TIMEOUT, connection.write_all(head.as_bytes())).await;
        connections.push(connection);
    }
    Ok(connections)
}
