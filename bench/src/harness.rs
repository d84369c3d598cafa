//! A harness plays both sides of the server under test: it publishes loads, and it receives their
//! deliveries. It does both on one thread. A load that is timed beside another therefore needs a
//! harness of its own.

use std::{
    net::SocketAddr,
    sync::Arc,
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::Result;
use http::Method;
use serde_json::{Value, json};
use tokio::{net::TcpSocket, runtime::Runtime, task::JoinHandle};
use tokio_rustls::TlsAcceptor;

use crate::{
    api::{Api, Call},
    credentials::{OPERATOR_KEY, SIGNING_SECRET},
    ledger::Ledger,
    load::{Load, Organizations},
    process::Process,
    publishers::Publishers,
    receiver::{Behavior, Receiver},
};

/// When nothing has arrived for this long, the deliveries that are still missing count as lost. It
/// is longer than an attempt's timeout plus the delay before the first retry.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(60);
const LISTEN_BACKLOG: u32 = 4096;
/// The server makes one change of settings at a time, so a few connections keep it busy.
pub const SETUP_CONNECTIONS: usize = 8;

pub struct Harness {
    runtime: Runtime,
    pub receiver: Arc<Receiver>,
    /// The receiver's scheme, address and port.
    base_url: String,
}

impl Harness {
    /// Starts a harness whose receiver speaks plain HTTP.
    pub fn new() -> Result<Self> {
        Self::start(None)
    }

    /// Starts a harness whose receiver speaks HTTPS.
    pub fn with_tls(acceptor: TlsAcceptor) -> Result<Self> {
        Self::start(Some(acceptor))
    }

    fn start(tls: Option<TlsAcceptor>) -> Result<Self> {
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(1)
            .enable_all()
            .build()?;

        let socket = TcpSocket::new_v4()?;
        let receiver = Arc::new(Receiver::new()?);
        socket.bind(([127, 0, 0, 1], 0).into())?;
        let scheme = if tls.is_some() { "https" } else { "http" };
        let base_url = format!("{scheme}://{}", socket.local_addr()?);

        // A tokio listener can be created only inside a runtime.
        let listener = runtime.block_on(async { socket.listen(LISTEN_BACKLOG) })?;
        runtime.spawn(receiver.clone().serve(listener, tls));

        Ok(Self {
            runtime,
            receiver,
            base_url,
        })
    }

    pub fn endpoint_url(&self, behavior: Behavior, endpoint_number: u32) -> String {
        format!("{}/{}/{endpoint_number}", self.base_url, behavior.name())
    }

    /// Returns the JSON that creates an endpoint which points to this harness's receiver.
    pub fn endpoint(&self, behavior: Behavior, number: u32) -> Value {
        json!({
            "id": number.to_string(),
            "url": self.endpoint_url(behavior, number),
            "secret": SIGNING_SECRET,
            "eventTypes": [format!("one.{number}"), "all"],
        })
    }

    /// Makes an API request that must succeed, on a new connection.
    pub fn call(
        &self,
        server: &Process,
        method: Method,
        path: &str,
        organization: &str,
        body: Value,
    ) -> Result<Value> {
        Api::of(server).call(Call::new(method, organization, path, &body))
    }

    /// Creates the organizations and their endpoints, which point to this harness's receiver.
    pub fn subscribe(
        &self,
        server: &Process,
        organizations: Organizations,
        behavior: Behavior,
    ) -> Result<()> {
        self.subscribe_with(server, organizations, behavior, |_| json!({}))
    }

    /// Does the same as [`Harness::subscribe`]. `settings` returns an object of further fields for
    /// the endpoint with the given number.
    pub fn subscribe_with(
        &self,
        server: &Process,
        organizations: Organizations,
        behavior: Behavior,
        settings: impl Fn(u32) -> Value,
    ) -> Result<()> {
        let api = Api::of(server);
        api.call_each(SETUP_CONNECTIONS, organizations.count, |number| {
            let id = organizations.id(number);
            Call::put(&id, format!("/api/organizations/{id}"), &json!({}))
        })?;

        let endpoints_each = organizations.endpoints_each as usize;
        let endpoint_count = organizations.count * endpoints_each;
        api.call_each(SETUP_CONNECTIONS, endpoint_count, |index| {
            let id = organizations.id(index / endpoints_each);
            let number = (index % endpoints_each) as u32;
            let mut endpoint = self.endpoint(behavior, number);
            if let (Some(fields), Value::Object(more)) =
                (endpoint.as_object_mut(), settings(number))
            {
                fields.extend(more);
            }
            Call::post(&id, "/api/webhooks", &endpoint)
        })
    }

    /// Starts to publish `load` in the background.
    pub fn start_load(&self, server: &Process, load: Load) -> RunningLoad<'_> {
        self.start_load_across(vec![server.address], load)
    }

    /// Starts to publish `load` in the background, with its connections spread over `servers`.
    pub fn start_load_across(&self, servers: Vec<SocketAddr>, load: Load) -> RunningLoad<'_> {
        self.start_load_with_key(servers, OPERATOR_KEY, load)
    }

    /// Does the same as [`Harness::start_load_across`] with another key than the operator's.
    pub fn start_load_with_key(
        &self,
        servers: Vec<SocketAddr>,
        key: &str,
        load: Load,
    ) -> RunningLoad<'_> {
        let publishers = Arc::new(Publishers::new(load, servers, key, self.receiver.clone()));
        let task = self.runtime.spawn(publishers.clone().run());
        RunningLoad {
            harness: self,
            publishers,
            task: Some(task),
        }
    }

    /// Runs `load` to its end, checks that it was delivered exactly once, and reads its ledger.
    pub fn measure<T>(
        &self,
        server: &Process,
        load: Load,
        read: impl FnOnce(&Ledger) -> T,
    ) -> Result<T> {
        self.start_load(server, load).finish(read)
    }

    /// Measures the same load on a newly started relay, as a baseline for the server.
    pub fn measure_relay<T>(&self, load: Load, read: impl FnOnce(&Ledger) -> T) -> Result<T> {
        let fan_out = load.fan_out();
        let urls = (0..fan_out).map(|number| self.endpoint_url(Behavior::Ok, number));
        let relay = Process::spawn_relay(urls)?;

        // The relay has no organizations, and sends every event to all of its endpoints.
        let relay_load = Load {
            organizations: Organizations::single("relay", fan_out),
            to_all_endpoints: true,
            ..load
        };
        self.measure(&relay, relay_load, read)
    }
}

/// A load that is being published in the background.
pub struct RunningLoad<'a> {
    harness: &'a Harness,
    publishers: Arc<Publishers>,
    /// The task that publishes, or `None` once it has been waited for.
    task: Option<JoinHandle<()>>,
}

impl RunningLoad<'_> {
    /// Returns the id by which the receiver knows the load.
    pub fn id(&self) -> u32 {
        self.publishers.load_id
    }

    /// Calls `read` with the load's ledger as it is now.
    pub fn ledger<T>(&self, read: impl FnOnce(&Ledger) -> T) -> T {
        self.publishers.with_ledger(|ledger| read(ledger))
    }

    /// Waits for the whole load, checks that it was delivered exactly once, and reads its ledger.
    pub fn finish<T>(&mut self, read: impl FnOnce(&Ledger) -> T) -> Result<T> {
        self.drain()?;
        self.ledger(|ledger| {
            ledger.check_exactly_once()?;
            Ok(read(ledger))
        })
    }

    /// Checks that no acknowledged event is missing, and returns the number of acknowledged events.
    /// Duplicates and failures to publish are allowed.
    pub fn check_nothing_lost(&self) -> Result<usize> {
        self.ledger(|ledger| {
            ledger.check_nothing_lost()?;
            Ok(ledger.acknowledged)
        })
    }

    /// Tells the publishers to stop, and does not wait for them.
    pub fn stop(&self) {
        self.publishers.stop();
    }

    /// Waits until the publishers have ended.
    pub fn wait_until_published(&mut self) -> Result<()> {
        if let Some(task) = self.task.take() {
            self.harness.runtime.block_on(task)?;
        }
        Ok(())
    }

    /// Waits until the publishers have ended and every acknowledged event has arrived, or until
    /// nothing more arrives.
    pub fn drain(&mut self) -> Result<()> {
        self.wait_until_published()?;

        let mut missing = usize::MAX;
        let mut last_progress = Instant::now();
        while missing > 0 && last_progress.elapsed() < DRAIN_TIMEOUT {
            sleep(Duration::from_millis(50));

            let now_missing = self.ledger(|ledger| ledger.missing);
            if now_missing != missing {
                missing = now_missing;
                last_progress = Instant::now();
            }
        }
        Ok(())
    }
}
