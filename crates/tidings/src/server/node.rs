//! Building the handles that a node's tasks and operations share.

use std::sync::Arc;

use anyhow::Result;
use tidings_pipeline::{
    activity::Activity,
    append::EventWriter,
    cache::Caches,
    catalog::CurrentCatalog,
    change::Changes,
    clock::Clock,
    cluster::Cluster,
    commit::{CommitQueues, Committer},
    directory::Directory,
    dispatch_handle::{DispatchReceiver, Dispatcher},
    effects::AfterCommit,
    hold::StoreHold,
    installation::InstallationFollower,
    live::LiveChannels,
    long_reads::LongReads,
    metrics::Metrics,
    pull::Leasing,
    pull_signals::PullSignals,
    readers::Readers,
    sender::Sender,
    settings::CurrentSettings,
    unread::UnreadStreams,
    vault::Vault,
};
use tidings_store::Store;
use tidings_transport::Transport;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

/// Every handle of a node. Nothing outside [`server`](super) sees this: a task or an operation is
/// given only the handles that it names.
pub(super) struct Node {
    pub store: Store,
    pub clock: Clock,
    pub vault: Vault,
    pub settings: CurrentSettings,
    pub transport: Arc<Transport>,
    pub hold: StoreHold,
    pub cluster: Cluster,
    pub caches: Caches,
    pub catalog: CurrentCatalog,
    pub directory: Arc<Directory>,
    pub long_reads: LongReads,
    pub writer: EventWriter,
    pub dispatcher: Dispatcher,
    pub committer: Arc<Committer>,
    pub sender: Arc<Sender>,
    pub after_commit: Arc<AfterCommit>,
    pub changes: Arc<Changes>,
    pub installation: Arc<InstallationFollower>,
    pub readers: Arc<Readers>,
    pub live: Arc<LiveChannels>,
    pub pull_signals: Arc<PullSignals>,
    pub leasing: Arc<Leasing>,
    pub activity: Arc<Activity>,
    pub metrics: Arc<Metrics>,
    pub wake_recovery: Arc<Notify>,
    pub wake_endpoint_watch: Arc<Notify>,
    pub wake_expansion: Arc<Notify>,
    pub wake_erasure: Arc<Notify>,
}

/// What a start has opened, from which all other handles are made.
pub(super) struct Foundation {
    pub store: Store,
    pub clock: Clock,
    pub vault: Vault,
    pub settings: CurrentSettings,
    pub transport: Arc<Transport>,
}

/// The receiving ends of a node's handles, which go to its tasks.
pub(super) struct Receivers {
    pub dispatcher: DispatchReceiver,
    pub commits: CommitQueues,
}

impl Node {
    /// `stop` ends open streams, and attempts that wait to close.
    pub fn new(
        foundation: Foundation,
        max_connections: usize,
        stop: &CancellationToken,
    ) -> Result<(Self, Receivers)> {
        let Foundation {
            store,
            clock,
            vault,
            settings,
            transport,
        } = foundation;

        let hold = StoreHold::default();
        let cluster = Cluster::new(store.clone());
        let caches = Caches::new(cluster.clone());
        let catalog = CurrentCatalog::new(store.clone(), settings.clone(), &caches.catalog);
        let directory = Directory::new(store.clone(), settings.clone());
        let long_reads = LongReads::new(store.clone());
        let live = Arc::new(LiveChannels::new(max_connections, stop.clone()));
        let pull_signals = Arc::new(PullSignals::default());
        let unread = Arc::new(UnreadStreams::default());
        let activity = Arc::new(Activity::default());
        let metrics = Arc::new(Metrics::new()?);
        let wake_recovery = Arc::new(Notify::new());
        let wake_endpoint_watch = Arc::new(Notify::new());
        let wake_expansion = Arc::new(Notify::new());
        let wake_erasure = Arc::new(Notify::new());
        let (dispatcher, dispatcher_receiver) = Dispatcher::new();
        let (committer, commit_queues) =
            Committer::new(directory.clone(), settings.clone(), &store);

        let writer = EventWriter {
            clock: clock.clone(),
            settings: settings.clone(),
            directory: directory.clone(),
        };
        let sender = Sender::new(
            transport.clone(),
            long_reads.clone(),
            vault.clone(),
            settings.clone(),
            clock.clone(),
            stop.clone(),
        );
        let after_commit = Arc::new(AfterCommit {
            directory: directory.clone(),
            dispatcher: dispatcher.clone(),
            cluster: cluster.clone(),
            caches: caches.clone(),
            live: live.clone(),
            pull_signals: pull_signals.clone(),
            unread: unread.clone(),
            activity: activity.clone(),
            metrics: metrics.clone(),
            wake_recovery: wake_recovery.clone(),
            wake_endpoint_watch: wake_endpoint_watch.clone(),
            wake_expansion: wake_expansion.clone(),
            wake_erasure: wake_erasure.clone(),
        });
        let changes = Changes {
            store: store.clone(),
            clock: clock.clone(),
            vault: vault.clone(),
            settings: settings.clone(),
            cluster: cluster.clone(),
            directory: directory.clone(),
            writer: writer.clone(),
            after_commit: after_commit.clone(),
            queue: Default::default(),
        };
        let installation = InstallationFollower::new(
            store.clone(),
            clock.clone(),
            settings.clone(),
            hold.clone(),
            after_commit.clone(),
        );
        let leasing = Leasing::new(
            store.clone(),
            writer.clone(),
            cluster.clone(),
            hold.clone(),
            after_commit.clone(),
        );
        let readers = Readers {
            store: store.clone(),
            long_reads: long_reads.clone(),
            clock: clock.clone(),
            vault: vault.clone(),
            cluster: cluster.clone(),
            catalog: catalog.clone(),
            unread,
            metrics: metrics.clone(),
            catch_ups: Default::default(),
        };

        let node = Self {
            store,
            clock,
            vault,
            settings,
            transport,
            hold,
            cluster,
            caches,
            catalog,
            directory,
            long_reads,
            writer,
            dispatcher,
            committer: committer.into(),
            sender: sender.into(),
            after_commit,
            changes: changes.into(),
            installation: installation.into(),
            readers: readers.into(),
            live,
            pull_signals,
            leasing: leasing.into(),
            activity,
            metrics,
            wake_recovery,
            wake_endpoint_watch,
            wake_expansion,
            wake_erasure,
        };
        let receivers = Receivers {
            dispatcher: dispatcher_receiver,
            commits: commit_queues,
        };
        Ok((node, receivers))
    }
}
