//! Publishes a load over many connections, either as fast as the server answers or at a fixed rate,
//! and records each request's outcome in the load's ledger. A request that fails is not repeated.

use std::{
    io::Write,
    iter,
    net::SocketAddr,
    ops::Range,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    thread,
    time::{Duration, Instant},
};

use anyhow::Result;
use bytes::Bytes;
use http::{Method, StatusCode};
use tokio::{
    sync::{Mutex, mpsc},
    task::JoinSet,
};

use crate::{
    client::Client,
    ledger::Ledger,
    load::Load,
    prose,
    receiver::{Receiver, Tag},
};

/// The approximate size of an event's `data` without its text.
const DATA_OVERHEAD_BYTES: usize = 30;
/// The approximate size of a whole event without its text.
const EVENT_OVERHEAD_BYTES: usize = 80;
/// How long a connection waits after 429 or 503, if its load obeys `Retry-After`.
const RETRY_AFTER: Duration = Duration::from_secs(1);
/// How long a connection waits after any other failure.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(20);
/// The number of requests by which the connections may fall behind a fixed rate before its schedule
/// waits for them.
const SCHEDULE_CAPACITY: usize = 100_000;

/// The times at which the requests of a fixed-rate load are due. Its connections take turns to read
/// the next one.
type Schedule = Arc<Mutex<mpsc::Receiver<Instant>>>;

/// The state that all connections of one load share.
pub struct Publishers {
    load: Load,
    pub load_id: u32,
    /// The connections are spread over these servers. After a failure, a connection moves to the
    /// next server.
    servers: Vec<SocketAddr>,
    /// The key with which the events are published.
    key: String,
    receiver: Arc<Receiver>,
    should_stop: AtomicBool,
}

impl Publishers {
    /// Prepares to publish `load`, and adds a ledger for it to `receiver`.
    pub fn new(load: Load, servers: Vec<SocketAddr>, key: &str, receiver: Arc<Receiver>) -> Self {
        let mut ledger = Ledger::new(load.fan_out());
        ledger.payloads = load.payloads;
        let load_id = receiver.add_ledger(ledger);
        Self {
            load,
            load_id,
            servers,
            key: key.into(),
            receiver,
            should_stop: AtomicBool::new(false),
        }
    }

    pub fn with_ledger<T>(&self, work: impl FnOnce(&mut Ledger) -> T) -> T {
        self.receiver.with_ledger(self.load_id, work)
    }

    pub fn stop(&self) {
        self.should_stop.store(true, Relaxed);
    }

    /// Publishes until the load ends or is stopped.
    pub async fn run(self: Arc<Self>) {
        let start = Instant::now();
        let schedule = self
            .load
            .requests_per_second
            .map(|rate| self.clone().start_schedule(rate));

        let mut connections = JoinSet::new();
        for index in 0..self.load.connections {
            connections.spawn(self.clone().run_connection(index, start, schedule.clone()));
        }
        connections.join_all().await;
    }

    async fn run_connection(
        self: Arc<Self>,
        index: usize,
        start: Instant,
        schedule: Option<Schedule>,
    ) {
        let load = &self.load;

        let mut servers = self.servers.iter().copied().cycle().skip(index);
        let mut client_for_next_server = || {
            let server = servers.next().expect("there is a server");
            Client::with_key(server, &self.key)
        };
        let mut client = client_for_next_server();

        let seed = u64::from(self.load_id) * 1000 + index as u64;
        let mut random = fastrand::Rng::with_seed(seed);
        let filler: String = iter::repeat_with(|| random.alphanumeric())
            .take(load.data_bytes - DATA_OVERHEAD_BYTES)
            .collect();

        while !self.should_stop.load(Relaxed) && start.elapsed() < load.duration {
            let next_due = match &schedule {
                Some(schedule) => schedule.lock().await.recv().await,
                None => Some(Instant::now()),
            };
            let Some(due_at) = next_due else {
                return;
            };
            let event_numbers = self.next_batch(due_at);
            if event_numbers.is_empty() {
                return;
            }

            let body = self.request_body(event_numbers.clone(), &filler, &mut random);
            let organization_number = random.usize(..load.organizations.count);
            let organization = load.organizations.id(organization_number);
            let outcome = client
                .send_with_key(Method::POST, "/api/events", &organization, body)
                .await;

            match outcome {
                Ok((status, _)) if status.is_success() => {
                    let now = Instant::now();
                    self.with_ledger(|ledger| ledger.acknowledge(event_numbers, now));
                }
                failure => {
                    let pause = self.record_failure(&failure);
                    client = client_for_next_server();
                    tokio::time::sleep(pause).await;
                }
            }
        }
    }

    /// Adds the events of the next request to the ledger, and returns their numbers. The range is
    /// empty when the load has reached its `max_events`.
    fn next_batch(&self, due_at: Instant) -> Range<usize> {
        self.with_ledger(|ledger| {
            let remaining = self.load.max_events - ledger.event_count();
            let count = self.load.batch_size.min(remaining);
            ledger.add_events(count, due_at)
        })
    }

    /// Builds the JSON for one event, or for an array of events if the load is batched. An event's
    /// data is one of the load's payloads, or else its text is `filler` or prose of the same
    /// length.
    fn request_body(
        &self,
        event_numbers: Range<usize>,
        filler: &str,
        random: &mut fastrand::Rng,
    ) -> Vec<u8> {
        let load = &self.load;
        let load_id = self.load_id;
        let extra_members = load.extra_members;
        let is_batched = load.batch_size > 1;

        let mut body = Vec::with_capacity(load.batch_size * (filler.len() + EVENT_OVERHEAD_BYTES));
        for number in event_numbers {
            let event_type = if load.to_all_endpoints {
                "all".into()
            } else {
                format!("one.{}", random.u32(..load.organizations.endpoints_each))
            };
            let text = if load.is_prose {
                prose::passage(random, filler.len())
            } else {
                filler
            };

            if is_batched {
                let separator = if body.is_empty() { b'[' } else { b',' };
                body.push(separator);
            }
            // Writing to a `Vec` cannot fail.
            let _ = write!(body, r#"{{{extra_members}"type":"{event_type}","#);
            if let Some(subjects) = load.subjects {
                let _ = write!(body, r#""subject":"key{}","#, number % subjects);
            }
            let tag = Tag {
                load_id,
                event_number: number,
            };
            let _ = match load.payloads {
                Some(payloads) => {
                    let payload = payloads.of_event(number);
                    write!(body, r#""id":"{tag}","data":{payload}}}"#)
                }
                None => write!(body, r#""data":{{"text":"{text}","tag":"{tag}"}}}}"#),
            };
        }
        if is_batched {
            body.push(b']');
        }
        body
    }

    /// Records a request that did not succeed, and returns how long to wait before the next one.
    fn record_failure(&self, failure: &Result<(StatusCode, Bytes)>) -> Duration {
        let is_throttled = matches!(
            failure,
            Ok((
                StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE,
                _
            ))
        );

        self.with_ledger(|ledger| {
            if ledger.first_publish_error.is_none() {
                ledger.first_publish_error = Some(match failure {
                    Ok((status, body)) => format!("{status}: {}", String::from_utf8_lossy(body)),
                    Err(error) => format!("{error:#}"),
                });
            }
            if is_throttled {
                ledger.throttled_requests += 1;
            } else {
                ledger.failed_requests += 1;
            }
        });

        if is_throttled && self.load.obeys_retry_after {
            RETRY_AFTER
        } else {
            PAUSE_AFTER_FAILURE
        }
    }

    /// Starts a thread that sends each request's due time as that time comes. It is a thread
    /// because tokio's timers are accurate only to a millisecond. It ends when the load is stopped
    /// or the schedule is dropped.
    fn start_schedule(self: Arc<Self>, requests_per_second: u32) -> Schedule {
        let (due_tx, due_rx) = mpsc::channel(SCHEDULE_CAPACITY);
        let mut due_at = Instant::now();
        let interval = Duration::from_secs(1) / requests_per_second;

        thread::spawn(move || {
            while !self.should_stop.load(Relaxed) && due_tx.blocking_send(due_at).is_ok() {
                due_at += interval;
                thread::sleep(due_at.saturating_duration_since(Instant::now()));
            }
        });
        Arc::new(Mutex::new(due_rx))
    }
}
