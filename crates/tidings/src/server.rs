//! Starting the parts, watching them, and stopping them in order.

use std::{net::SocketAddr, path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Context, Result, anyhow, bail, ensure};
use secrecy::{ExposeSecret, SecretString};
use tidings_store::Store;
use tokio::{net::TcpSocket, task::JoinSet};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use crate::{
    api,
    app::{App, Parts},
    change::Change,
    clock::Clock,
    config::{self, Config, Secrets},
    data_dir::DataDir,
    directory::Directory,
    dispatch::Dispatcher,
    egress::{Egress, Resolve, SystemResolver},
    listener,
    operations::{access::Access, organizations},
    publish::Committer,
    sweep,
    vault::{self, Place, Vault},
};

/// How long requests and attempts in flight have to end at a stop. An attempt that takes longer is made again
/// after the next start.
const GRACE: Duration = Duration::from_secs(5);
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
        Ok(Self { clock: Clock::System, resolver: Arc::new(SystemResolver::new()?) })
    }
}

pub struct Server {
    pub address: SocketAddr,
    /// Where each key that did not come from the environment is kept.
    pub operator_key_file: Option<PathBuf>,
    pub master_key_file: Option<PathBuf>,
    app: App,
    /// Each runs until it is told to stop.
    parts: JoinSet<&'static str>,
    /// Requests and attempts.
    in_flight: TaskTracker,
    stop_work: CancellationToken,
    stop_committer: CancellationToken,
    _data_dir: DataDir,
}

impl Server {
    pub async fn start(config: Config, secrets: Secrets, surroundings: Surroundings) -> Result<Self> {
        let (config, Surroundings { clock, resolver }) = (Arc::new(config), surroundings);
        // A quarter each for attempts and idle connections, and most of the rest for requests.
        let descriptors = rlimit::increase_nofile_limit(WANTED_DESCRIPTORS)?.min(WANTED_DESCRIPTORS) as usize;
        let slots = (descriptors / 4).min(MAX_ATTEMPTS_IN_FLIGHT);
        let stop_work = CancellationToken::new();
        let egress = Egress::new(config.clone(), clock.clone(), resolver, slots, stop_work.clone())?;

        let data_dir = DataDir::open(&config.data_dir)?;
        let socket = bind(config.listen).with_context(|| format!("cannot listen on {}", config.listen))?;
        let address = socket.local_addr()?;
        let database = data_dir.database();
        let store = Store::open(&database).with_context(|| format!("cannot open {}", database.display()))?;
        let (vault, master_key_file) = open_vault(&store, &data_dir, secrets.master_key).await?;
        let (access, operator_key_file) = open_access(&data_dir, secrets.operator_key)?;

        let ((committer, queues), (dispatcher, driver)) = (Committer::new(), Dispatcher::new(slots));
        let (catalog, directory) = (Default::default(), Directory::new(config.clone()));
        let public_url = config.public_url.clone().unwrap_or(format!("http://{address}"));
        let app = Arc::new(Parts {
            config,
            clock,
            store,
            vault,
            access,
            catalog,
            directory,
            egress,
            committer,
            dispatcher,
            quotas: Default::default(),
            schemas: Default::default(),
            public_url,
        });

        // The dispatcher answers changes, so it must run while the configuration is applied. It has no lanes yet.
        let (in_flight, stop_committer) = (TaskTracker::new(), CancellationToken::new());
        let mut parts = JoinSet::new();
        parts.spawn(named("dispatcher", driver.run(app.clone(), in_flight.clone(), stop_work.clone())));
        config::tables::check(&app).await?;
        Change::run(&app, async |change| configure(&change).await).await?;
        app.catalog().await?;
        app.dispatcher.resume(app.store.read(async |tx| tx.backlogs().await).await?).await;

        let router = api::router(app.clone());
        let listen = listener::run(socket, router, descriptors * 2 / 5, in_flight.clone(), stop_work.clone());
        parts.spawn(named("listener", listen));
        parts.spawn(named("committer", queues.run(app.clone(), stop_committer.clone())));
        parts.spawn(named("sweep", stop_work.clone().run_until_cancelled_owned(sweep::run(app.clone()))));
        Ok(Self {
            address,
            operator_key_file,
            master_key_file,
            app,
            parts,
            in_flight,
            stop_work,
            stop_committer,
            _data_dir: data_dir,
        })
    }

    /// Serves until `stop`. If a part dies first, this fails, so that the process ends rather than accept events that
    /// nobody sends.
    pub async fn run_until(mut self, stop: impl Future<Output = ()>) -> Result<()> {
        tokio::select! {
            Some(part) = self.parts.join_next() => bail!("the {} stopped unexpectedly", part?),
            () = stop => {}
        }
        self.stop_work.cancel();
        self.in_flight.close();
        if tokio::time::timeout(GRACE, self.in_flight.wait()).await.is_err() {
            tracing::warn!("stopping with requests or attempts in flight; the attempts will be made again");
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
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    // The default queue of 128 overflows when a pool of publishers connects at once.
    socket.listen(4096)
}

async fn configure(change: &Change) -> Result<()> {
    config::tables::apply(change).await?;
    if change.app.config.dev {
        organizations::ensure(change, "demo".parse()?).await?;
    }
    Ok(())
}

async fn open_vault(
    store: &Store,
    data_dir: &DataDir,
    given: Option<SecretString>,
) -> Result<(Vault, Option<PathBuf>)> {
    let check = store.read(async |tx| tx.master_key_check().await).await?;
    let file = data_dir.key_file("master.key");
    let (key, origin, path) = match given {
        Some(key) => (key, "TIDINGS_MASTER_KEY".into(), None),
        None if check.is_some() && !file.path.exists() => bail!(
            "the database was made with a master key, but TIDINGS_MASTER_KEY is not set and {} is missing",
            file.path.display()
        ),
        None => (file.read_or_generate(|| vault::new_key(""))?, file.path.display().to_string(), Some(file.path)),
    };
    let malformed = || anyhow!("{origin} must be base64 of 32 bytes; `openssl rand -base64 32` makes one");
    let vault = Vault::new(&key).ok_or_else(malformed)?;
    match check {
        Some(check) => ensure!(
            vault.open(&check, Place::MasterKeyCheck).is_some(),
            "the master key in {origin} does not fit this database, whose secrets were encrypted with another"
        ),
        None => {
            let check = vault.seal(&"".into(), Place::MasterKeyCheck);
            store.write(async move |tx| tx.set_master_key_check(&check).await).await?;
        }
    }
    Ok((vault, path))
}

fn open_access(data_dir: &DataDir, given: Option<SecretString>) -> Result<(Access, Option<PathBuf>)> {
    let file = data_dir.key_file("operator.key");
    let (key, origin, path) = match given {
        Some(key) => (key, "TIDINGS_OPERATOR_KEY".into(), None),
        None => (file.read_or_generate(|| vault::new_token("tdo_"))?, file.path.display().to_string(), Some(file.path)),
    };
    ensure!(key.expose_secret().chars().count() >= 16, "{origin} must be 16 characters or more");
    Ok((Access::new(&key), path))
}
