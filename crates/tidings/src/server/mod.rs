//! Starting a server. This is the only module that knows all of a node's handles and tasks.

mod file_system;
mod node;
mod services;
mod supervisor;
mod tasks;

use std::{net::SocketAddr, path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use tidings_engine::Partitions;
use tidings_http::{HttpSettings, Services, api, console, listener};
use tidings_operations::outbox;
use tidings_pipeline::{
    clock::Clock, clock_watch::Watcher, commit::CommitQueues, membership::Member,
    settings::CurrentSettings,
};
use tidings_store::{Outbox, Reader};
use tidings_transport::{Resolve, SystemResolver, Transport};
use tokio::net::{TcpListener, TcpSocket};

use self::{
    node::{Foundation, Node},
    supervisor::Supervisor,
};
use crate::{
    config::{self, Config, Secrets},
    data_dir::DataDir,
    input::file,
    keys::{self, ServerKeys},
    startup,
};

/// How long a start waits for the count of what a shortened retention puts at stake. If that takes
/// longer, it is logged when it is ready.
const MAX_COUNTING_WAIT: Duration = Duration::from_secs(2);
const MAX_ATTEMPTS_IN_FLIGHT: usize = 4096;
const WANTED_DESCRIPTORS: u64 = 32_768;
/// The default of 128 overflows when a pool of publishers connects at once.
const LISTEN_BACKLOG: u32 = 4096;

/// What the server takes from the machine, and tests replace.
#[derive(Clone)]
pub struct Surroundings {
    pub clock: Clock,
    pub resolver: Arc<dyn Resolve>,
}

impl Surroundings {
    pub fn system() -> Result<Self> {
        Ok(Self {
            clock: Clock::system(),
            resolver: Arc::new(SystemResolver::new()?),
        })
    }
}

/// How the process's file descriptors are shared out.
struct SocketLimits {
    /// A quarter of them for attempts, and as many again for idle connections to endpoints.
    attempts: usize,
    /// Most of the rest for callers' connections.
    connections: usize,
}

impl SocketLimits {
    fn of_this_process() -> Result<Self> {
        let granted = rlimit::increase_nofile_limit(WANTED_DESCRIPTORS)?;
        let descriptors = granted.min(WANTED_DESCRIPTORS) as usize;
        Ok(Self {
            attempts: (descriptors / 4).min(MAX_ATTEMPTS_IN_FLIGHT),
            connections: descriptors * 2 / 5,
        })
    }
}

pub struct Server {
    pub address: SocketAddr,
    /// Where each key that did not come from the environment is kept.
    pub operator_key_file: Option<PathBuf>,
    pub master_key_file: Option<PathBuf>,
    /// Whether this start made the store.
    pub is_new_store: bool,
    config: Config,
    node: Node,
    services: Arc<Services>,
    supervisor: Supervisor,
    /// Holds the directory's lock.
    _data_dir: Option<DataDir>,
}

impl Server {
    pub async fn start(
        config: Config,
        secrets: Secrets,
        surroundings: Surroundings,
    ) -> Result<Self> {
        let Surroundings { clock, resolver } = surroundings;

        // Whatever can be refused without the store is, since opening it may migrate it.
        config.check_dev()?;
        let limits = SocketLimits::of_this_process()?;
        let transport = Transport::new(config.transport.clone(), resolver, limits.attempts)?;
        let read_logo = |path: &PathBuf| {
            file::read_logo(path).with_context(|| format!("--logo {}", path.display()))
        };
        let logo = config.logo.as_ref().map(read_logo).transpose()?;
        if config.database_url.is_some() {
            keys::require_both(&secrets)?;
        } else {
            file_system::require_local_disk(&config.data_dir)?;
        }
        startup::check_before_opening(&config, &clock).await?;

        let (store, data_dir) = startup::open_store(&config).await?;
        let socket =
            bind(config.listen).with_context(|| format!("cannot listen on {}", config.listen))?;
        let address = socket.local_addr()?;
        let keys = ServerKeys::open(&store, data_dir.as_ref(), secrets).await?;
        let watcher = Watcher::start(&clock, &store).await?;

        let mut supervisor = Supervisor::default();
        let settings = CurrentSettings::new(config.shared.clone(), config::resolve, &store);
        let foundation = Foundation {
            store,
            clock,
            vault: keys.vault,
            settings,
            transport: transport.into(),
        };
        let (node, receivers) = Node::new(foundation, limits.connections, &supervisor.stop_work)?;

        // The dispatcher answers changes, so it must run while the configuration is applied. It has
        // no lanes yet.
        let driver = node.driver(receivers.dispatcher, limits.attempts);
        supervisor.spawn(
            "dispatcher",
            driver.run(supervisor.in_flight.clone(), supervisor.stop_work.clone()),
        );
        supervisor.spawn_until_stop(
            "clock",
            watcher.run(node.rescheduler(), node.metrics.clone()),
        );

        let is_new_store = apply_config(&node, &config, &supervisor).await?;
        take_partitions(&node, &mut supervisor).await?;
        // The first request is not to wait for the catalogue to be read.
        node.catalog.get().await?;

        let public_url = config
            .public_url
            .clone()
            .unwrap_or_else(|| format!("http://{address}"));
        let http = HttpSettings {
            public_url: public_url.into(),
            embed_origins: config.embed_origins.clone(),
            logo: logo.clone(),
        };
        let services = services::build(
            &node,
            http,
            config.outbox_url.clone(),
            &keys.operator_key,
            limits.connections,
        );
        let services = Arc::new(services);

        let router = api::router(services.clone()).merge(console::router(services.clone())?);
        let listen = listener::run(
            node.metrics.clone(),
            socket,
            router,
            limits.connections,
            supervisor.in_flight.clone(),
            supervisor.stop_work.clone(),
        );
        supervisor.spawn("listener", listen);
        spawn_writers(&node, receivers.commits, &mut supervisor);
        if let Some(url) = &config.outbox_url {
            let drain = node.outbox_drain(services.publishing.clone());
            supervisor.spawn_until_stop("outbox", drain.run(Outbox::new(url)));
        }
        if let Some(mail) = &config.mail {
            supervisor.spawn_until_stop("mail", node.mailer(mail.clone(), logo).run());
        }
        spawn_background_tasks(&node, &mut supervisor);
        if let Some(keeper) = startup::RosterKeeper::new(&config, &node.startup())? {
            supervisor.spawn("roster", keeper.run(supervisor.stop_work.clone()));
        }

        Ok(Self {
            address,
            operator_key_file: keys.operator_key_file,
            master_key_file: keys.master_key_file,
            is_new_store,
            config,
            node,
            services,
            supervisor,
            _data_dir: data_dir,
        })
    }

    /// A link that signs one browser in to the console as the operator.
    pub async fn sign_in_link(&self) -> Result<String> {
        Ok(self.services.passes.operator_link().await?)
    }

    /// This node's configuration, with the installation's settings as they are in force.
    pub fn config(&self) -> Config {
        let mut config = self.config.clone();
        config.shared = Arc::unwrap_or_clone(self.node.settings.get());
        config
    }

    pub fn is_held(&self) -> bool {
        self.node.hold.is_held()
    }

    pub fn console_url(&self) -> String {
        format!("{}/console", self.services.http.public_url)
    }

    /// Serves until `stop`. Fails if one of the server's tasks ends first.
    pub async fn run_until(self, stop: impl Future<Output = ()>) -> Result<()> {
        let close_store = self.node.store.close();
        self.supervisor.run_until(stop, close_store).await
    }
}

fn bind(address: SocketAddr) -> std::io::Result<TcpListener> {
    let socket = if address.is_ipv4() {
        TcpSocket::new_v4()?
    } else {
        TcpSocket::new_v6()?
    };
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(LISTEN_BACKLOG)
}

/// Brings the store in line with this start's configuration. Returns whether the store is a new
/// one.
async fn apply_config(node: &Node, config: &Config, supervisor: &Supervisor) -> Result<bool> {
    let is_new_store = node.startup().configure(config).await?;
    if config.outbox_url.is_some() {
        outbox::record_outbox_in_use(&node.store).await?;
    }

    let stored = node.settings.get().stored.clone();
    let warn = startup::warn_of_graces(node.store.clone(), stored, node.clock.last_trusted());
    let warning = tokio::spawn(supervisor.stop_work.clone().run_until_cancelled_owned(warn));
    let _ = tokio::time::timeout(MAX_COUNTING_WAIT, warning).await;
    Ok(is_new_store)
}

/// Begins sending: on PostgreSQL for this node's share of the partitions, and on SQLite for all.
async fn take_partitions(node: &Node, supervisor: &mut Supervisor) -> Result<()> {
    if node.store.is_shared() {
        let member = Member::join(&node.membership()).await?;
        supervisor.spawn("membership", member.run(supervisor.commits_ended.clone()));
    } else {
        let inventory = node
            .store
            .read(async |tx| tx.inventory(Partitions::ALL).await)
            .await?;
        node.after_commit
            .partitions_changed(Partitions::ALL, inventory)
            .await;
    }
    Ok(())
}

/// Starts the tasks that go on writing after work has stopped.
fn spawn_writers(node: &Node, queues: CommitQueues, supervisor: &mut Supervisor) {
    let commits_ended = supervisor.commits_ended.clone();
    let count = node
        .activity
        .clone()
        .run(node.store.clone(), commits_ended.clone());
    supervisor.spawn("counter", count);

    let commit = node
        .commit_task()
        .run(queues, supervisor.stop_commits.clone());
    supervisor.spawn("committer", async move {
        commit.await;
        commits_ended.cancel();
    });
}

fn spawn_background_tasks(node: &Node, supervisor: &mut Supervisor) {
    supervisor.spawn_until_stop("expansion", node.expander().run());
    if !node.store.is_shared() {
        supervisor.spawn_until_stop("filing", node.filer().run());
    }
    supervisor.spawn_until_stop("leases", node.lease_reaper().run());
    supervisor.spawn_until_stop("recovery", node.recovery().run());
    supervisor.spawn_until_stop("endpoint watch", node.endpoint_watch().run());
    for &reader in Reader::ALL {
        supervisor.spawn_until_stop("reader", node.readers.clone().run(reader));
    }
    supervisor.spawn_until_stop("settings", node.installation.clone().run());
    supervisor.spawn_until_stop("sweep", node.sweeper().run());
    supervisor.spawn_until_stop("erasure", node.eraser().run());
    supervisor.spawn_until_stop("reaper", node.idle_reaper().run());
}
