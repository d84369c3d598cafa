//! A node's life: joining, keeping in step, joining again after its lease has run out, and leaving.

use std::time::Duration;

use futures_util::future::OptionFuture;
use tidings_engine::{Partitions, scheduler::Inventory};
use tidings_store::{Bell, Result, StoreError, Tx};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::{Standing, follow::Follower, lease::Lease};
use crate::{app::App, installation, keys};

const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// However often the bell rings.
const POLL_SPACING: Duration = Duration::from_millis(4);
const LEAVING_TIME: Duration = Duration::from_secs(2);

pub struct Member {
    app: App,
    follower: Follower,
    lease: Lease,
}

impl Member {
    /// Returns when it sends for as much of its share as is free.
    pub async fn join(app: &App) -> Result<Self> {
        let mut member = Self::enter(app).await?;
        member.take_share().await.map(|()| member)
    }

    async fn enter(app: &App) -> Result<Self> {
        let (old, standing) = (app.cluster.standing().node, Standing::new());
        let node = standing.node;
        app.cluster.update(|own| *own = standing);
        let (vault, now) = (app.vault.clone(), app.clock.now());
        let join = async move |tx: Tx| {
            keys::lock_settings(&tx, &vault).await?;
            tx.notice_restore(now).await?;
            tx.leave(old).await.and(tx.join(node).await)
        };
        app.store.lease(join).await?;

        // Whatever commits after the cursor is heard of, and whatever committed before is read
        // anew.
        let follower = Follower::start(app, node).await?;
        installation::refresh(app).await?;
        app.forget_all();
        app.live.end_all();
        Ok(Self {
            app: app.clone(),
            follower,
            lease: Lease::new(node),
        })
    }

    async fn take_share(&mut self) -> Result<()> {
        self.lease.keep(&self.app, true).await?;
        self.step().await?;
        self.app.cluster.ring();
        Ok(())
    }

    /// `stop` must come after the last outcome is recorded.
    pub async fn run(mut self, stop: CancellationToken) {
        let app = self.app.clone();
        tokio::select! {
            () = self.keep_in_step() => {}
            Some(never) = OptionFuture::from(app.store.bell().map(Bell::keep_connected)) => match never {},
            () = stop.cancelled() => {}
        }
        let node = app.cluster.standing().node;
        app.cluster.standing().ended.cancel();
        if !matches!(
            timeout(
                LEAVING_TIME,
                app.store.lease(async move |tx| tx.leave(node).await)
            )
            .await,
            Ok(Ok(()))
        ) {
            tracing::warn!(
                "the lease could not be given back, so other nodes take over when it runs out"
            );
        }
    }

    async fn keep_in_step(&mut self) {
        let mut was_failing = false;
        loop {
            let is_leased = self.app.cluster.standing().is_leased();
            let result = if is_leased {
                self.step().await
            } else {
                self.rejoin().await
            };
            match (&result, was_failing) {
                (Err(error @ StoreError::OtherKey), _) => {
                    return tracing::error!(%error, "this node cannot go on");
                }
                (Err(error), false) => {
                    tracing::error!(%error, "this node is out of touch, and sends nothing for now")
                }
                (Ok(()), true) => tracing::info!("this node is in touch again"),
                _ => {}
            }
            was_failing = result.is_err();
            self.app
                .cluster
                .update(|standing| standing.is_failing = was_failing);

            sleep(POLL_SPACING).await;
            tokio::select! {
                () = sleep(POLL_INTERVAL) => {}
                Some(()) = OptionFuture::from(self.app.store.bell().map(Bell::rung)) => {}
            }
        }
    }

    /// The lease is renewed only after a poll, so a node that has one has missed no notice.
    async fn step(&mut self) -> Result<()> {
        let nodes_changed = self.follower.poll(&self.app).await?;
        self.lease.keep(&self.app, nodes_changed).await
    }

    /// Nothing in memory is kept: after a failover, even what was committed may be gone.
    async fn rejoin(&mut self) -> Result<()> {
        let app = &self.app;
        app.cluster.standing().ended.cancel();
        if !app.cluster.held().is_empty() {
            tracing::warn!(
                "this node's lease has run out; attempts that it has not recorded will be made again"
            );
        }
        app.cluster
            .update(|standing| standing.held = Partitions::NONE);
        app.dispatcher
            .hold(Partitions::NONE, Inventory::default())
            .await;
        while app
            .dispatcher
            .occupancy()
            .await
            .is_none_or(|occupancy| !occupancy.busy.is_empty())
        {
            sleep(POLL_INTERVAL).await;
        }
        app.dispatcher.reset().await;
        app.directory.forget();
        *self = Self::enter(app).await?;
        self.take_share().await
    }
}
