//! A TCP proxy on loopback that makes a server seem far away. It delays the bytes in both
//! directions, and does not limit their rate.

use std::{io, net::Ipv4Addr, time::Duration};

use anyhow::Result;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{
        TcpListener, TcpStream,
        tcp::{OwnedReadHalf, OwnedWriteHalf},
    },
    runtime::Runtime,
    sync::mpsc,
    time::{Instant, sleep_until},
};

const CHUNK_BYTES: usize = 64 << 10;
/// The number of chunks that may be under way in one direction of a connection.
const MAX_CHUNKS: usize = 1024;

/// The proxy runs until it is dropped.
pub struct DelayProxy {
    pub port: u16,
    _runtime: Runtime,
}

impl DelayProxy {
    /// Starts a proxy that adds `round_trip` to each exchange with the server on `server_port`.
    pub fn start(server_port: u16, round_trip: Duration) -> Result<Self> {
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(1)
            .enable_all()
            .build()?;
        let listener = runtime.block_on(TcpListener::bind((Ipv4Addr::LOCALHOST, 0)))?;
        let port = listener.local_addr()?.port();

        runtime.spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(connect(client, server_port, round_trip / 2));
            }
        });
        Ok(Self {
            port,
            _runtime: runtime,
        })
    }
}

async fn connect(client: TcpStream, server_port: u16, delay: Duration) -> io::Result<()> {
    let server = TcpStream::connect((Ipv4Addr::LOCALHOST, server_port)).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;

    let (from_client, to_client) = client.into_split();
    let (from_server, to_server) = server.into_split();
    tokio::spawn(forward(from_client, to_server, delay));
    forward(from_server, to_client, delay).await
}

/// Copies one direction of a connection. It goes on reading while earlier bytes wait, so that
/// pipelined requests are delayed once and not one after another.
async fn forward(
    mut from: OwnedReadHalf,
    mut to: OwnedWriteHalf,
    delay: Duration,
) -> io::Result<()> {
    let (chunk_tx, mut chunk_rx) = mpsc::channel(MAX_CHUNKS);
    tokio::spawn(async move {
        let mut buffer = vec![0; CHUNK_BYTES];
        while let Ok(length @ 1..) = from.read(&mut buffer).await {
            let due_at = Instant::now() + delay;
            let chunk = buffer[..length].to_vec();
            if chunk_tx.send((due_at, chunk)).await.is_err() {
                return;
            }
        }
    });

    while let Some((due_at, chunk)) = chunk_rx.recv().await {
        sleep_until(due_at).await;
        to.write_all(&chunk).await?;
    }
    Ok(())
}
