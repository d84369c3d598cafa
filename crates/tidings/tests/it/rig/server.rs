//! The whole server in this process, on a clock that moves only when it is told to.

use std::{sync::Arc, time::Duration};

use serde_json::{Value, json};
use tempfile::TempDir;
use tidings::{
    Resolve,
    clock::Clock,
    config::{Config, Layer, Secrets},
    server::{Server, Surroundings},
};
use tidings_engine::Time;
use tokio::{
    sync::{oneshot, watch},
    task::JoinHandle,
};

use super::{Api, Names, OPERATOR_KEY, Receiver, Reply, text};

const START: &str = "2026-07-18T10:00:00Z";

pub struct Rig {
    pub operator: Api,
    /// The operator, acting in the organization `acme`.
    pub acme: Api,
    pub names: Arc<Names>,
    time: watch::Sender<Time>,
    directory: TempDir,
    stop: oneshot::Sender<()>,
    running: JoinHandle<anyhow::Result<()>>,
}

impl Rig {
    /// `settings` is a configuration file. Unless it says otherwise, endpoints may use `http://` and 127.0.0.0/8.
    pub async fn start(settings: &str) -> Self {
        Self::resolving(settings, None).await
    }

    /// With a resolver in place of [`Rig::names`].
    pub async fn resolving(settings: &str, resolver: Option<Arc<dyn Resolve>>) -> Self {
        let time = watch::Sender::new(START.parse::<jiff::Timestamp>().unwrap().into());
        let rig = Self::open(settings, tempfile::tempdir().unwrap(), time, Arc::default(), resolver).await;
        rig.operator.organization("acme").await;
        rig
    }

    pub async fn restart(self, settings: &str) -> Self {
        self.stop.send(()).unwrap();
        self.running.await.unwrap().unwrap();
        Self::open(settings, self.directory, self.time, self.names, None).await
    }

    async fn open(
        settings: &str,
        directory: TempDir,
        time: watch::Sender<Time>,
        names: Arc<Names>,
        resolver: Option<Arc<dyn Resolve>>,
    ) -> Self {
        let below =
            toml::from_str("listen = '127.0.0.1:0'\nallow_http = true\nallow_network = ['127.0.0.0/8']").unwrap();
        let layer = Layer { data_dir: Some(directory.path().into()), ..toml::from_str(settings).unwrap() }.over(below);
        let secrets = Secrets { operator_key: Some(OPERATOR_KEY.into()), master_key: None };
        let surroundings =
            Surroundings { clock: Clock::Manual(time.clone()), resolver: resolver.unwrap_or(names.clone()) };
        let server = Server::start(Config::load(layer, None).unwrap(), secrets, surroundings).await.unwrap();

        let (operator, (stop, stopped)) = (Api::operator(server.address), oneshot::channel());
        let running = tokio::spawn(server.run_until(async { stopped.await.unwrap_or(()) }));
        Self { acme: operator.with("x-organization-id", "acme"), operator, names, time, directory, stop, running }
    }

    /// A receiver with an endpoint of `acme` that takes every type.
    pub async fn receiver(&self, endpoint: &str, reply: Reply) -> Receiver {
        let receiver = Receiver::start(reply).await;
        self.acme.subscribe(endpoint, &receiver.url("/"), json!({})).await;
        receiver
    }

    pub fn now(&self) -> Time {
        *self.time.borrow()
    }

    pub fn move_to(&self, time: Time) {
        self.time.send_replace(time);
    }

    pub fn advance(&self, seconds: u64) {
        self.move_to(self.now() + Duration::from_secs(seconds));
    }

    /// Of a delivery's `nextRetryAt`.
    pub fn retry_time(delivery: &Value) -> Time {
        text(&delivery["nextRetryAt"]).parse::<jiff::Timestamp>().unwrap().into()
    }

    /// Takes another organization's event the whole way, so that whatever was due before has had its turn. A test
    /// that something is not sent looks after this.
    pub async fn settle(&self) {
        let receiver = Receiver::start(Reply::Status(204)).await;
        let other = self.operator.organization("settling").await;
        other.subscribe("marker", &receiver.url("/"), json!({})).await;
        self.operator.put("/api/event-types/marker", json!({})).await;
        other.publish("marker").await;
        other.delivery("marker", "success", 1).await;
        self.operator.delete("/api/organizations/settling").await.is(204);
    }

    /// A connection of the test's own, to see what the API does not show or to break things.
    pub fn database(&self) -> rusqlite::Connection {
        rusqlite::Connection::open(self.directory.path().join("tidings.db")).unwrap()
    }

    pub fn rows(&self, table: &str) -> u32 {
        self.database().query_one(&format!("SELECT COUNT(*) FROM {table}"), [], |row| row.get(0)).unwrap()
    }

    /// Whether the text is anywhere in the database's files.
    pub fn has_on_disk(&self, text: &str) -> bool {
        let read =
            |name| String::from_utf8_lossy(&std::fs::read(self.directory.path().join(name)).unwrap()).into_owned();
        read("tidings.db").contains(text) || read("tidings.db-wal").contains(text)
    }
}
