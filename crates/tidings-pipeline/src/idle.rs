//! Freeing what has fallen idle in memory: connections to endpoints, and the channels of
//! organizations whose streams nobody follows any more.

use std::{sync::Arc, time::Duration};

use tidings_transport::Transport;

use crate::{clock::Clock, live::LiveChannels};

const INTERVAL: Duration = Duration::from_secs(1);

pub struct IdleReaper {
    pub clock: Clock,
    pub transport: Arc<Transport>,
    pub live: Arc<LiveChannels>,
}

impl IdleReaper {
    pub async fn run(self) {
        loop {
            let interval = self.clock.sleep(INTERVAL);
            self.transport.close_idle_connections();
            self.live.remove_idle_channels();
            interval.await;
        }
    }
}
