//! Watching the server's tasks, and stopping them in order.

use std::time::Duration;

use anyhow::{Result, bail};
use tokio::task::JoinSet;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

/// How long requests and attempts in flight have to end at a stop. An attempt that takes longer is
/// made again after the next start, or by another node.
const IN_FLIGHT_TIMEOUT: Duration = Duration::from_secs(5);
/// How long a whole stop may take, even if the database hangs. Docker kills a process ten seconds
/// after it has told it to stop.
const STOP_TIMEOUT: Duration = Duration::from_secs(8);

/// A stop has three steps, each with its token: no new work begins, the last outcomes are
/// committed, and then what depends on those ends.
#[derive(Default)]
pub(super) struct Supervisor {
    /// Each returns its name when it ends.
    tasks: JoinSet<&'static str>,
    /// Requests and attempts.
    pub in_flight: TaskTracker,
    pub stop_work: CancellationToken,
    pub stop_commits: CancellationToken,
    /// To be cancelled by the task that commits, when it has ended.
    pub commits_ended: CancellationToken,
}

impl Supervisor {
    /// Runs a task that watches for one of the stop's steps by itself.
    pub fn spawn(&mut self, name: &'static str, task: impl Future + Send + 'static) {
        self.tasks.spawn(async move {
            task.await;
            name
        });
    }

    /// Runs a task that can be dropped at any moment, as it is at the stop's first step.
    pub fn spawn_until_stop(&mut self, name: &'static str, task: impl Future + Send + 'static) {
        let task = self.stop_work.clone().run_until_cancelled_owned(task);
        self.spawn(name, task);
    }

    /// Waits for `stop`, then stops every task, and then runs `close_store`. If a task ends first,
    /// this fails, so that the process ends rather than accept events that nobody sends.
    pub async fn run_until(
        mut self,
        stop: impl Future<Output = ()>,
        close_store: impl Future<Output = ()>,
    ) -> Result<()> {
        tokio::select! {
            Some(name) = self.tasks.join_next() => bail!("the {} stopped unexpectedly", name?),
            () = stop => {}
        }

        let stop_all = async {
            self.stop_tasks().await;
            close_store.await;
        };
        if tokio::time::timeout(STOP_TIMEOUT, stop_all).await.is_err() {
            tracing::warn!(
                "stopping without the database, which does not finish in time; nothing that was \
                 acknowledged is lost, and attempts that were not recorded will be made again"
            );
        }
        Ok(())
    }

    async fn stop_tasks(self) {
        self.stop_work.cancel();
        self.in_flight.close();
        if tokio::time::timeout(IN_FLIGHT_TIMEOUT, self.in_flight.wait())
            .await
            .is_err()
        {
            tracing::warn!(
                "stopping with requests or attempts in flight; the attempts will be made again"
            );
        }

        self.stop_commits.cancel();
        self.tasks.join_all().await;
    }
}
