//! The whole server in this process, on a clock that moves only when it is told to.

use std::{sync::Arc, time::Duration};

use serde_json::{Value, json};

use tidings::{
    Resolve,
    clock::{Clock, ManualTime},
    config::{Config, Layer, Secrets},
    server::{Server, Surroundings},
};
use tidings_engine::Time;
use tokio::{sync::oneshot, task::JoinHandle};

use super::{Api, MASTER_KEY, Names, OPERATOR_KEY, Place, Receiver, Reply, text};

const START: &str = "2026-07-18T10:00:00Z";

pub struct Rig {
    pub operator: Api,
    /// The operator, acting in the organization `acme`.
    pub acme: Api,
    pub names: Arc<Names>,
    time: ManualTime,
    pub place: Arc<Place>,
    stop: oneshot::Sender<()>,
    running: JoinHandle<anyhow::Result<()>>,
}

pub struct Stopped(Arc<Place>, ManualTime, Arc<Names>);

impl Stopped {
    pub async fn resume(self, settings: &str) -> Rig {
        Rig::open(settings, self.0, self.1, self.2, None).await
    }
}

impl Rig {
    /// `settings` is a configuration file. Unless it says otherwise, endpoints may use `http://`
    /// and 127.0.0.0/8.
    pub async fn start(settings: &str) -> Self {
        Self::resolving(settings, None).await
    }

    /// With a resolver in place of [`Rig::names`].
    pub async fn resolving(settings: &str, resolver: Option<Arc<dyn Resolve>>) -> Self {
        let time = ManualTime::new(START.parse::<jiff::Timestamp>().unwrap().into());
        let rig = Self::open(
            settings,
            Place::new().into(),
            time,
            Arc::default(),
            resolver,
        )
        .await;
        rig.operator.organization("acme").await;
        rig
    }

    /// On a store that is there already.
    pub async fn on(place: Place, now: Time, settings: &str) -> Self {
        Self::open(
            settings,
            place.into(),
            ManualTime::new(now),
            Arc::default(),
            None,
        )
        .await
    }

    pub async fn restart(self, settings: &str) -> Self {
        self.pause().await.resume(settings).await
    }

    pub async fn pause(self) -> Stopped {
        let stopped = Stopped(self.place.clone(), self.time.clone(), self.names.clone());
        self.stop().await;
        stopped
    }

    pub async fn stop(self) {
        self.stop.send(()).unwrap();
        self.running.await.unwrap().unwrap();
    }

    /// Another node on the same database and clock.
    pub async fn peer(&self, settings: &str) -> Self {
        Self::open(
            settings,
            self.place.clone(),
            self.time.clone(),
            self.names.clone(),
            None,
        )
        .await
    }

    async fn open(
        settings: &str,
        place: Arc<Place>,
        time: ManualTime,
        names: Arc<Names>,
        resolver: Option<Arc<dyn Resolve>>,
    ) -> Self {
        let below = toml::from_str(
            "listen = '127.0.0.1:0'\nallow_http = true\nallow_network = ['127.0.0.0/8']",
        )
        .unwrap();
        let (data_dir, database_url) = (
            Some(place.path("tidings-data")),
            place.url().map(Into::into),
        );
        let layer = toml::from_str::<Layer>(settings).unwrap().over(Layer {
            data_dir,
            database_url,
            ..below
        });
        let secrets = Secrets {
            operator_key: Some(OPERATOR_KEY.into()),
            master_key: Some(MASTER_KEY.into()),
        };
        let surroundings = Surroundings {
            clock: Clock::manual(time.clone()),
            resolver: resolver.unwrap_or(names.clone()),
        };
        let server = Server::start(Config::load(layer, None).unwrap(), secrets, surroundings)
            .await
            .unwrap();

        let (operator, (stop, stopped)) = (Api::operator(server.address), oneshot::channel());
        let running = tokio::spawn(server.run_until(async { stopped.await.unwrap_or(()) }));
        Self {
            acme: operator.with("x-organization-id", "acme"),
            operator,
            names,
            time,
            place,
            stop,
            running,
        }
    }

    /// A receiver with an endpoint of `acme` that takes every type.
    pub async fn receiver(&self, endpoint: &str, reply: Reply) -> Receiver {
        let receiver = Receiver::start(reply).await;
        self.acme
            .subscribe(endpoint, &receiver.url("/"), json!({}))
            .await;
        receiver
    }

    /// The true time, which is also the wall clock's unless that was stepped.
    pub fn now(&self) -> Time {
        self.time.true_time()
    }

    pub fn wall_time(&self) -> Time {
        self.time.wall_time()
    }

    /// Lets time truly pass, as [`Rig::advance`] does.
    pub fn move_to(&self, time: Time) {
        self.time.move_to(time);
    }

    /// Moves the wall clock alone, as someone who sets the machine's clock does.
    pub fn step_wall_clock(&self, seconds: i64) {
        self.time
            .step_wall_clock(jiff::SignedDuration::from_secs(seconds));
    }

    pub fn advance(&self, seconds: u64) {
        self.move_to(self.now() + Duration::from_secs(seconds));
    }

    /// Of a delivery's `nextRetryAt`.
    pub fn retry_time(delivery: &Value) -> Time {
        text(&delivery["nextRetryAt"])
            .parse::<jiff::Timestamp>()
            .unwrap()
            .into()
    }

    /// Takes another organization's event the whole way, so that whatever was due before has had
    /// its turn. A test that something is not sent looks after this.
    pub async fn settle(&self) {
        let receiver = Receiver::start(Reply::Status(204)).await;
        let other = self.operator.organization("settling").await;
        other
            .subscribe("marker", &receiver.url("/"), json!({}))
            .await;
        self.operator
            .put("/api/event-types/marker", json!({}))
            .await;
        other.publish("marker").await;
        other.delivery("marker", "success", 1).await;
        self.operator
            .delete("/api/organizations/settling")
            .await
            .is(204);
    }

    /// How many events are stored, without Tidings' own.
    pub fn published(&self) -> u32 {
        self.rows("events WHERE event_type NOT LIKE 'system.%'")
    }

    /// Until search, the inboxes and the audit log have every event.
    pub async fn until_read(&self) {
        self.place.until_read().await;
    }

    pub fn rows(&self, table: &str) -> u32 {
        self.place.number(&format!("SELECT COUNT(*) FROM {table}"))
    }
}
