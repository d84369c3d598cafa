//! Publishing, as fast as the server answers or at a fixed rate.

use std::{
    io::Write,
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use http::Method;
use tokio::{
    sync::{Mutex, mpsc},
    task::JoinSet,
};

use crate::{client::Client, prose, receiver::Receiver};

const CONNECTIONS: usize = 64;

/// Endpoint N of an organization takes the types `one.N` and `all`.
#[derive(Clone, Copy)]
pub struct Customers {
    /// Each organization's id is this and its number.
    pub name: &'static str,
    pub organizations: usize,
    pub endpoints_each: u32,
}

impl Customers {
    pub fn one(name: &'static str, endpoints_each: u32) -> Self {
        Self {
            name,
            organizations: 1,
            endpoints_each,
        }
    }
}

/// Each request goes to a random organization.
#[derive(Clone, Copy)]
pub struct Load {
    pub customers: Customers,
    /// An event goes to all of its organization's endpoints, and not to a random one.
    pub to_all: bool,
    pub batch: usize,
    /// Of an event's data.
    pub bytes: usize,
    /// Its text is words, and not one long one.
    pub is_prose: bool,
    /// More members of each event, each followed by a comma.
    pub members: &'static str,
    /// Requests a second. With `None`, each connection sends its next when it is answered.
    pub rate: Option<u32>,
    /// After 429 or 503, for as long as `Retry-After` says.
    pub waits: bool,
    /// It ends at whichever of these comes first.
    pub duration: Duration,
    pub events: usize,
}

impl Load {
    /// Single events of 1 KiB to every endpoint, at full speed.
    pub fn lasting(duration: Duration, customers: Customers) -> Self {
        Self {
            customers,
            to_all: true,
            batch: 1,
            bytes: 1024,
            is_prose: false,
            members: "",
            rate: None,
            waits: false,
            duration,
            events: usize::MAX,
        }
    }

    pub fn of(events: usize, customers: Customers) -> Self {
        Self {
            events,
            ..Self::lasting(Duration::MAX, customers)
        }
    }

    pub fn fan_out(&self) -> u32 {
        if self.to_all {
            self.customers.endpoints_each
        } else {
            1
        }
    }
}

pub struct Publishers {
    pub load: Load,
    pub number: u32,
    /// The connections are spread over them, and one that fails goes on to the next.
    pub servers: Vec<SocketAddr>,
    pub receiver: Arc<Receiver>,
    pub stop: AtomicBool,
}

impl Publishers {
    pub async fn run(self: Arc<Self>) {
        let (start, schedule) = (
            Instant::now(),
            self.load
                .rate
                .map(|rate| Arc::new(Mutex::new(schedule(rate)))),
        );
        let publisher = |seed| self.clone().publish(start, schedule.clone(), seed as u64);
        (0..CONNECTIONS)
            .map(publisher)
            .collect::<JoinSet<_>>()
            .join_all()
            .await;
    }

    async fn publish(
        self: Arc<Self>,
        start: Instant,
        schedule: Option<Arc<Mutex<mpsc::Receiver<Instant>>>>,
        seed: u64,
    ) {
        let Load {
            customers,
            batch,
            members,
            ..
        } = self.load;
        let mut clients = self
            .servers
            .iter()
            .cycle()
            .skip(seed as usize)
            .map(|&server| Client::new(server));
        let (mut client, mut random) = (
            clients.next().expect("there is a server"),
            fastrand::Rng::with_seed(seed + u64::from(self.number) * 1000),
        );
        let text: String = std::iter::repeat_with(|| random.alphanumeric())
            .take(self.load.bytes - 30)
            .collect();
        while !self.stop.load(Relaxed) && start.elapsed() < self.load.duration {
            let due = match &schedule {
                Some(schedule) => schedule.lock().await.recv().await.unwrap_or(start),
                None => Instant::now(),
            };
            let numbers = self.receiver.ledger(self.number, |ledger| {
                ledger.open(batch.min(self.load.events - ledger.len()), due)
            });
            if numbers.is_empty() {
                return;
            }
            let mut body = Vec::with_capacity(batch * (text.len() + 80));
            for number in numbers.clone() {
                let event_type = if self.load.to_all {
                    "all".into()
                } else {
                    format!("one.{}", random.u32(..customers.endpoints_each))
                };
                let lead = if batch == 1 {
                    ""
                } else if body.is_empty() {
                    "["
                } else {
                    ","
                };
                let text = if self.load.is_prose {
                    prose::passage(&mut random, text.len())
                } else {
                    &text
                };
                let _ = write!(
                    body,
                    r#"{lead}{{{members}"type":"{event_type}","data":{{"text":"{text}","tag":"{}/{number}"}}}}"#,
                    self.number
                );
            }
            body.extend((batch > 1).then_some(b']'));

            let organization = format!(
                "{}{}",
                customers.name,
                random.usize(..customers.organizations)
            );
            match client
                .send(Method::POST, "/api/events", &organization, body)
                .await
            {
                Ok((status, _)) if status.is_success() => self
                    .receiver
                    .ledger(self.number, |ledger| ledger.acknowledge(numbers)),
                failure => {
                    let is_put_off = failure
                        .as_ref()
                        .is_ok_and(|(status, _)| matches!(status.as_u16(), 429 | 503));
                    self.receiver.ledger(self.number, |ledger| {
                        ledger.refusal.get_or_insert_with(|| format!("{failure:?}"));
                        *(if is_put_off {
                            &mut ledger.put_off
                        } else {
                            &mut ledger.failed
                        }) += 1;
                    });
                    client = clients.next().unwrap_or(client);
                    tokio::time::sleep(Duration::from_millis(if is_put_off && self.load.waits {
                        1000
                    } else {
                        20
                    }))
                    .await;
                }
            }
        }
    }
}

/// The moments at which requests are due. A thread keeps them, since tokio's timers are a
/// millisecond coarse.
fn schedule(rate: u32) -> mpsc::Receiver<Instant> {
    let (moments, schedule) = mpsc::channel(100_000);
    let (mut due, step) = (Instant::now(), Duration::from_secs(1) / rate);
    std::thread::spawn(move || {
        while moments.blocking_send(due).is_ok() {
            due += step;
            std::thread::sleep(due.saturating_duration_since(Instant::now()));
        }
    });
    schedule
}
