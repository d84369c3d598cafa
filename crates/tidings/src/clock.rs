//! The one source of time for the rules, so that tests can move it.

use std::time::Duration;

use jiff::Timestamp;
use tidings_engine::Time;
use tokio::sync::watch;

#[derive(Clone)]
pub enum Clock {
    System,
    /// Stands still until a new time is sent.
    Manual(watch::Sender<Time>),
}

impl Clock {
    pub fn now(&self) -> Time {
        match self {
            Self::System => Timestamp::now().into(),
            Self::Manual(time) => *time.borrow(),
        }
    }

    /// On the system's clock, this waits as long as `deadline` is away now, whatever the wall clock does meanwhile.
    pub async fn sleep_until(&self, deadline: Time) {
        match self {
            Self::System => tokio::time::sleep(deadline.since(self.now())).await,
            Self::Manual(time) => drop(time.subscribe().wait_for(|now| *now >= deadline).await),
        }
    }

    pub async fn sleep(&self, duration: Duration) {
        self.sleep_until(self.now() + duration).await;
    }
}
