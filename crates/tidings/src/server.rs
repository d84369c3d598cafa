//! Starting the parts, watching them, and stopping them in order.

use std::{net::SocketAddr, path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Context, Result, bail};
use tidings_engine::Partitions;
use tidings_store::{Outbox, Reader, Store};
use tokio::{net::TcpSocket, task::JoinSet};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use crate::{
    activity, api,
    app::{App, Parts, Quotas},
    clock::{Clock, Watcher},
    cluster::{Cluster, Member},
    config::{Config, CurrentConfig, Secrets},
    console,
    data_dir::{DataDir, refuse_moved},
    deactivation,
    directory::Directory,
    dispatch::Dispatcher,
    egress::{Egress, Resolve, SystemResolver},
    installation::{self, warn_of_graces},
    keys::{self, Keys},
    listener,
    live::Live,
    metrics::Metrics,
    operations::credentials::passes,
    outbox,
    publish::Committer,
    readers, recovery, sweep,
};

/// How long requests and attempts in flight have to end at a stop. An attempt that takes longer is
/// made again after the next start, or by another node.
const GRACE: Duration = Duration::from_secs(5);
/// How long a start waits for the count of what a shortened retention puts at stake. It is logged
/// later otherwise.
const COUNTING_TIME: Duration = Duration::from_secs(2);
const MAX_ATTEMPTS_IN_FLIGHT: usize = 4096;
const WANTED_DESCRIPTORS: u64 = 32_768;

/// What the server takes from the world, and tests replace.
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

pub struct Server {
    pub address: SocketAddr,
    /// Where each key that did not come from the environment is kept.
    pub operator_key_file: Option<PathBuf>,
    pub master_key_file: Option<PathBuf>,
    /// This start made the store.
    pub is_new_store: bool,
    app: App,
    /// Each runs until it is told to stop.
    parts: JoinSet<&'static str>,
    /// Requests and attempts.
    in_flight: TaskTracker,
    stop_work: CancellationToken,
    stop_committer: CancellationToken,
    _data_dir: Option<DataDir>,
}

impl Server {
    pub async fn start(
        config: Config,
        secrets: Secrets,
        surroundings: Surroundings,
    ) -> Result<Self> {
        let Surroundings { clock, resolver } = surroundings;
        config.check_dev()?;
        let settings = CurrentConfig::new(config);
        let config = settings.get();
        // A quarter each for attempts and idle connections, and most of the rest for requests.
        let descriptors =
            rlimit::increase_nofile_limit(WANTED_DESCRIPTORS)?.min(WANTED_DESCRIPTORS) as usize;
        let slots = (descriptors / 4).min(MAX_ATTEMPTS_IN_FLIGHT);
        let (connections, stop_work) = (descriptors * 2 / 5, CancellationToken::new());
        let egress = Egress::new(
            settings.clone(),
            clock.clone(),
            resolver,
            slots,
            stop_work.clone(),
        )?;

        if config.database_url.is_some() {
            keys::require_both(&secrets)?;
        }
        installation::check_before_opening(&config, &clock).await?;
        let (store, data_dir) = open_store(&config).await?;
        let socket =
            bind(config.listen).with_context(|| format!("cannot listen on {}", config.listen))?;
        let address = socket.local_addr()?;
        let Keys {
            vault,
            access,
            operator_key_file,
            master_key_file,
        } = Keys::open(&store, data_dir.as_ref(), secrets).await?;
        let watcher = Watcher::start(&clock, &store).await?;

        let ((committer, queues), (dispatcher, driver)) =
            (Committer::new(), Dispatcher::new(slots, store.is_shared()));
        let (catalog, directory) = (Default::default(), Directory::new(settings.clone()));
        let public_url = config
            .public_url
            .clone()
            .unwrap_or(format!("http://{address}"));
        let app = Arc::new(Parts {
            settings,
            installation: Default::default(),
            clock,
            cluster: Cluster::new(store.clone()),
            store,
            vault,
            access,
            catalog,
            directory,
            egress,
            committer,
            dispatcher,
            activity: Default::default(),
            metrics: Metrics::new()?,
            arrears: Default::default(),
            live: Live::new(connections, stop_work.clone()),
            quotas: Quotas::new(connections),
            wakers: Default::default(),
            schemas: Default::default(),
            public_url,
        });

        // The dispatcher answers changes, so it must run while the configuration is applied. It has
        // no lanes yet.
        let (in_flight, stop_committer) = (TaskTracker::new(), CancellationToken::new());
        let mut parts = JoinSet::new();
        parts.spawn(named(
            "dispatcher",
            driver.run(app.clone(), in_flight.clone(), stop_work.clone()),
        ));
        parts.spawn(named(
            "clock",
            stop_work
                .clone()
                .run_until_cancelled_owned(watcher.run(app.clone())),
        ));
        let is_new_store = installation::configure(&app).await?;
        if config.outbox_url.is_some() {
            outbox::note_outbox(&app).await?;
        }
        let warning = tokio::spawn(
            stop_work
                .clone()
                .run_until_cancelled_owned(warn_of_graces(app.clone())),
        );
        let _ = tokio::time::timeout(COUNTING_TIME, warning).await;
        let recorded = CancellationToken::new();
        if app.store.is_shared() {
            parts.spawn(named(
                "membership",
                Member::join(&app).await?.run(recorded.clone()),
            ));
        } else {
            let inventory = app
                .store
                .read(async |tx| tx.inventory(Partitions::ALL).await)
                .await?;
            app.dispatcher.hold(Partitions::ALL, inventory).await;
        }
        app.catalog().await?;

        let router = api::router(app.clone()).merge(console::router(app.clone())?);
        let listen = listener::run(
            app.clone(),
            socket,
            router,
            connections,
            in_flight.clone(),
            stop_work.clone(),
        );
        parts.spawn(named("listener", listen));
        parts.spawn(named(
            "counter",
            activity::run(app.clone(), recorded.clone()),
        ));
        let commit = queues.run(app.clone(), stop_committer.clone());
        parts.spawn(named("committer", async move {
            (commit.await, recorded.cancel())
        }));
        if let Some(url) = &app.config().outbox_url {
            let drain = outbox::run(app.clone(), Outbox::new(url));
            parts.spawn(named(
                "outbox",
                stop_work.clone().run_until_cancelled_owned(drain),
            ));
        }
        parts.spawn(named(
            "recovery",
            stop_work
                .clone()
                .run_until_cancelled_owned(recovery::run(app.clone())),
        ));
        parts.spawn(named(
            "deactivation",
            stop_work
                .clone()
                .run_until_cancelled_owned(deactivation::run(app.clone())),
        ));
        for &reader in Reader::ALL {
            parts.spawn(named(
                "reader",
                stop_work
                    .clone()
                    .run_until_cancelled_owned(readers::run(app.clone(), reader)),
            ));
        }
        parts.spawn(named(
            "settings",
            stop_work
                .clone()
                .run_until_cancelled_owned(installation::run(app.clone())),
        ));
        parts.spawn(named(
            "sweep",
            stop_work
                .clone()
                .run_until_cancelled_owned(sweep::run(app.clone())),
        ));
        Ok(Self {
            address,
            operator_key_file,
            master_key_file,
            is_new_store,
            app,
            parts,
            in_flight,
            stop_work,
            stop_committer,
            _data_dir: data_dir,
        })
    }

    /// Signs one browser in to the console as the operator.
    pub async fn sign_in_link(&self) -> Result<String> {
        Ok(passes::operator_link(&self.app).await?)
    }

    /// With what the installation has stored.
    pub fn config(&self) -> Arc<Config> {
        self.app.config()
    }

    pub fn is_held(&self) -> bool {
        self.app.installation.is_held()
    }

    pub fn console_url(&self) -> String {
        format!("{}/console", self.app.public_url)
    }

    /// Serves until `stop`. If a part dies first, this fails, so that the process ends rather than
    /// accept events that nobody sends.
    pub async fn run_until(mut self, stop: impl Future<Output = ()>) -> Result<()> {
        tokio::select! {
            Some(part) = self.parts.join_next() => bail!("the {} stopped unexpectedly", part?),
            () = stop => {}
        }
        self.stop_work.cancel();
        self.in_flight.close();
        if tokio::time::timeout(GRACE, self.in_flight.wait())
            .await
            .is_err()
        {
            tracing::warn!(
                "stopping with requests or attempts in flight; the attempts will be made again"
            );
        }
        self.stop_committer.cancel();
        self.parts.join_all().await;
        self.app.store.close().await;
        Ok(())
    }
}

async fn named(name: &'static str, part: impl Future) -> &'static str {
    part.await;
    name
}

fn bind(address: SocketAddr) -> std::io::Result<tokio::net::TcpListener> {
    let socket = if address.is_ipv4() {
        TcpSocket::new_v4()
    } else {
        TcpSocket::new_v6()
    }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    // The default queue of 128 overflows when a pool of publishers connects at once.
    socket.listen(4096)
}

/// With the data directory, unless it is on PostgreSQL.
pub(crate) async fn open_store(config: &Config) -> Result<(Store, Option<DataDir>)> {
    if let Some(url) = &config.database_url {
        return Ok((
            Store::connect(url)
                .await
                .with_context(|| format!("cannot use {url}"))?,
            None,
        ));
    }
    let data_dir = DataDir::open(&config.data_dir)?;
    refuse_moved(&config.data_dir)?;
    Ok((data_dir.open_store()?, Some(data_dir)))
}
