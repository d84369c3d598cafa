//! Building each of a node's tasks from the handles that it uses.

use std::sync::Arc;

use tidings_operations::{
    alerts::{MailSettings, Mailer},
    endpoint_watch::EndpointWatch,
    events::Publishing,
    outbox::OutboxDrain,
};
use tidings_pipeline::{
    clock_watch::Rescheduler,
    commit::CommitTask,
    dispatch::{Attempts, Driver, LaneReader, Sorter},
    dispatch_handle::DispatchReceiver,
    erasure::Eraser,
    expansion::Expander,
    filing::Filer,
    idle::IdleReaper,
    look::Logo,
    membership::Membership,
    pull::LeaseReaper,
    recovery::Recovery,
    sweep::Sweeper,
};

use super::node::Node;
use crate::startup::Startup;

impl Node {
    pub fn driver(&self, receiver: DispatchReceiver, max_attempts_in_flight: usize) -> Driver {
        let attempts = Attempts {
            sender: self.sender.clone(),
            committer: self.committer.clone(),
            dispatcher: self.dispatcher.clone(),
            cluster: self.cluster.clone(),
            clock: self.clock.clone(),
            settings: self.settings.clone(),
            metrics: self.metrics.clone(),
        };
        let lane_reader = LaneReader {
            store: self.store.clone(),
            directory: self.directory.clone(),
            dispatcher: self.dispatcher.clone(),
        };
        let sorter = Sorter {
            cluster: self.cluster.clone(),
            directory: self.directory.clone(),
            dispatcher: self.dispatcher.clone(),
        };
        Driver {
            receiver,
            clock: self.clock.clone(),
            settings: self.settings.clone(),
            hold: self.hold.clone(),
            attempts: attempts.into(),
            lane_reader: lane_reader.into(),
            sorter: sorter.into(),
            max_attempts_in_flight,
        }
    }

    pub fn commit_task(&self) -> CommitTask {
        CommitTask {
            store: self.store.clone(),
            writer: self.writer.clone(),
            cluster: self.cluster.clone(),
            dispatcher: self.dispatcher.clone(),
            metrics: self.metrics.clone(),
            after_commit: self.after_commit.clone(),
        }
    }

    pub fn expander(&self) -> Expander {
        Expander {
            store: self.store.clone(),
            clock: self.clock.clone(),
            cluster: self.cluster.clone(),
            after_commit: self.after_commit.clone(),
            wake: self.wake_expansion.clone(),
        }
    }

    pub fn filer(&self) -> Filer {
        Filer {
            store: self.store.clone(),
            clock: self.clock.clone(),
        }
    }

    pub fn rescheduler(&self) -> Rescheduler {
        Rescheduler {
            store: self.store.clone(),
            clock: self.clock.clone(),
            cluster: self.cluster.clone(),
            after_commit: self.after_commit.clone(),
        }
    }

    pub fn startup(&self) -> Startup {
        Startup {
            store: self.store.clone(),
            clock: self.clock.clone(),
            settings: self.settings.clone(),
            catalog: self.catalog.clone(),
            changes: self.changes.clone(),
            installation: self.installation.clone(),
        }
    }

    pub fn membership(&self) -> Arc<Membership> {
        Arc::new(Membership {
            store: self.store.clone(),
            clock: self.clock.clone(),
            vault: self.vault.clone(),
            cluster: self.cluster.clone(),
            directory: self.directory.clone(),
            dispatcher: self.dispatcher.clone(),
            installation: self.installation.clone(),
            after_commit: self.after_commit.clone(),
        })
    }

    pub fn recovery(&self) -> Arc<Recovery> {
        Arc::new(Recovery {
            store: self.store.clone(),
            long_reads: self.long_reads.clone(),
            clock: self.clock.clone(),
            settings: self.settings.clone(),
            catalog: self.catalog.clone(),
            cluster: self.cluster.clone(),
            directory: self.directory.clone(),
            dispatcher: self.dispatcher.clone(),
            after_commit: self.after_commit.clone(),
            wake: self.wake_recovery.clone(),
            slices: Default::default(),
        })
    }

    pub fn lease_reaper(&self) -> LeaseReaper {
        LeaseReaper(self.leasing.clone())
    }

    pub fn sweeper(&self) -> Sweeper {
        Sweeper {
            store: self.store.clone(),
            clock: self.clock.clone(),
            settings: self.settings.clone(),
            hold: self.hold.clone(),
            cluster: self.cluster.clone(),
            vault: self.vault.clone(),
            writer: self.writer.clone(),
            after_commit: self.after_commit.clone(),
        }
    }

    pub fn eraser(&self) -> Arc<Eraser> {
        Arc::new(Eraser {
            store: self.store.clone(),
            long_reads: self.long_reads.clone(),
            vault: self.vault.clone(),
            catalog: self.catalog.clone(),
            cluster: self.cluster.clone(),
            dispatcher: self.dispatcher.clone(),
            changes: self.changes.clone(),
            after_commit: self.after_commit.clone(),
            metrics: self.metrics.clone(),
            disk: Default::default(),
            wake: self.wake_erasure.clone(),
        })
    }

    pub fn idle_reaper(&self) -> IdleReaper {
        IdleReaper {
            clock: self.clock.clone(),
            transport: self.transport.clone(),
            live: self.live.clone(),
            directory: self.directory.clone(),
            dispatcher: self.dispatcher.clone(),
            caches: self.caches.clone(),
        }
    }

    pub fn endpoint_watch(&self) -> EndpointWatch {
        EndpointWatch {
            store: self.store.clone(),
            changes: self.changes.clone(),
            clock: self.clock.clone(),
            settings: self.settings.clone(),
            cluster: self.cluster.clone(),
            hold: self.hold.clone(),
            wake: self.wake_endpoint_watch.clone(),
        }
    }

    pub fn mailer(&self, mail: MailSettings, logo: Option<Logo>) -> Mailer {
        Mailer {
            store: self.store.clone(),
            clock: self.clock.clone(),
            settings: self.settings.clone(),
            hold: self.hold.clone(),
            mail,
            logo,
        }
    }

    pub fn outbox_drain(&self, publishing: Arc<Publishing>) -> OutboxDrain {
        OutboxDrain {
            store: self.store.clone(),
            cluster: self.cluster.clone(),
            hold: self.hold.clone(),
            catalog: self.catalog.clone(),
            metrics: self.metrics.clone(),
            publishing,
        }
    }
}
