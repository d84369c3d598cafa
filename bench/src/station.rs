//! One thread that publishes and receives. A load that is timed beside another has a station of its
//! own.

use std::{
    net::SocketAddr,
    sync::{Arc, atomic::Ordering::Relaxed},
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::Result;
use http::Method;
use serde_json::{Value, json};
use tokio::{net::TcpSocket, runtime::Runtime, task::JoinHandle};
use tokio_rustls::TlsAcceptor;

use crate::{
    SECRET,
    client::Client,
    ledger::Ledger,
    load::{Customers, Load, Publishers},
    process::Process,
    receiver::Receiver,
};

/// With no arrival for this long, what is missing is lost. It outlasts a timeout and the first
/// retry's delay.
const PATIENCE: Duration = Duration::from_secs(60);

pub struct Station {
    runtime: Runtime,
    pub receiver: Arc<Receiver>,
    base: String,
}

/// A load that has begun.
pub struct Running<'a> {
    station: &'a Station,
    publishers: Arc<Publishers>,
    task: Option<JoinHandle<()>>,
}

impl Station {
    pub fn new(tls: Option<TlsAcceptor>) -> Result<Self> {
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(1)
            .enable_all()
            .build()?;
        let (socket, receiver) = (TcpSocket::new_v4()?, Arc::new(Receiver::new()?));
        socket.bind(([127, 0, 0, 1], 0).into())?;
        let base = format!(
            "{}://{}",
            if tls.is_some() { "https" } else { "http" },
            socket.local_addr()?
        );
        let listener = runtime.block_on(async { socket.listen(4096) })?;
        runtime.spawn(receiver.clone().serve(listener, tls));
        Ok(Self {
            runtime,
            receiver,
            base,
        })
    }

    pub fn url(&self, kind: &str, endpoint: u32) -> String {
        // A ledger tells sixteen apart, and counts what the others get as duplicates.
        format!("{}/{kind}/{}", self.base, endpoint % u16::BITS)
    }

    pub fn call(
        &self,
        server: SocketAddr,
        method: Method,
        path: &str,
        organization: &str,
        body: Value,
    ) -> Result<Value> {
        self.runtime
            .block_on(Client::new(server).call(method, path, organization, body))
    }

    /// Creates the customers, with endpoints of one of the receiver's kinds.
    pub fn subscribe(
        &self,
        server: &Process,
        customers: Customers,
        kind: &str,
        max_concurrency: Option<u32>,
    ) -> Result<()> {
        let mut client = Client::new(server.address);
        self.runtime.block_on(async {
            for id in (0..customers.organizations).map(|number| format!("{}{number}", customers.name)) {
                client.call(Method::PUT, &format!("/api/organizations/{id}"), &id, json!({})).await?;
                for number in 0..customers.endpoints_each {
                    let endpoint = json!({
                        "id": number.to_string(), "url": self.url(kind, number), "secret": SECRET,
                        "eventTypes": [format!("one.{number}"), "all"], "maxConcurrency": max_concurrency,
                    });
                    client.call(Method::POST, "/api/webhooks", &id, endpoint).await?;
                }
            }
            Ok(())
        })
    }

    pub fn begin(&self, server: &Process, load: Load) -> Running<'_> {
        self.begin_on(vec![server.address], load)
    }

    pub fn begin_on(&self, servers: Vec<SocketAddr>, load: Load) -> Running<'_> {
        let mut ledgers = self.receiver.ledgers();
        let number = ledgers.len() as u32;
        ledgers.insert(number, Ledger::new(load.fan_out()));
        let publishers = Arc::new(Publishers {
            load,
            number,
            servers,
            receiver: self.receiver.clone(),
            stop: false.into(),
        });
        Running {
            station: self,
            task: Some(self.runtime.spawn(publishers.clone().run())),
            publishers,
        }
    }

    pub fn measure<T>(
        &self,
        server: &Process,
        load: Load,
        read: impl FnOnce(&Ledger) -> T,
    ) -> Result<T> {
        self.begin(server, load).finish(read)
    }
}

impl Running<'_> {
    pub fn ledger<T>(&self, read: impl FnOnce(&mut Ledger) -> T) -> T {
        self.station.receiver.ledger(self.publishers.number, read)
    }

    /// Waits for the whole load, each of whose deliveries must arrive once.
    pub fn finish<T>(mut self, read: impl FnOnce(&Ledger) -> T) -> Result<T> {
        self.drain()?;
        self.ledger(|ledger| ledger.check_exact().map(|()| read(ledger)))
    }

    pub fn stop(&self) {
        self.publishers.stop.store(true, Relaxed);
    }

    /// Waits until the publishers have ended.
    pub fn published(&mut self) -> Result<()> {
        self.task
            .take()
            .map_or(Ok(()), |task| Ok(self.station.runtime.block_on(task)?))
    }

    /// Waits until all that was acknowledged has arrived, or nothing more does.
    pub fn drain(&mut self) -> Result<()> {
        self.published()?;
        let (mut missing, mut changed) = (usize::MAX, Instant::now());
        while missing > 0 && changed.elapsed() < PATIENCE {
            sleep(Duration::from_millis(50));
            if std::mem::replace(&mut missing, self.ledger(|ledger| ledger.missing)) != missing {
                changed = Instant::now();
            }
        }
        Ok(())
    }
}
