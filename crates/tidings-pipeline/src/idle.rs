//! Freeing what has fallen idle in memory: connections to endpoints, the channels of organizations
//! whose streams nobody follows any more, the scheduler's organizations, and cached settings and
//! other values.

use std::{sync::Arc, time::Duration};

use tidings_transport::Transport;

use crate::{
    cache::Caches,
    clock::Clock,
    directory::Directory,
    dispatch_handle::{Dispatcher, Message},
    live::LiveChannels,
};

const INTERVAL: Duration = Duration::from_secs(1);
/// A cached value is freed once it has not been used for between one and two times this many
/// rounds.
const ROUNDS_PER_CACHE_SWEEP: usize = 15;

pub struct IdleReaper {
    pub clock: Clock,
    pub transport: Arc<Transport>,
    pub live: Arc<LiveChannels>,
    pub directory: Arc<Directory>,
    pub dispatcher: Dispatcher,
    pub caches: Caches,
}

impl IdleReaper {
    pub async fn run(self) {
        loop {
            for _ in 0..ROUNDS_PER_CACHE_SWEEP {
                let interval = self.clock.sleep(INTERVAL);
                self.transport.close_idle_connections();
                self.live.remove_idle_channels();
                self.directory.evict_idle();
                self.dispatcher.send(Message::EvictIdle).await;
                interval.await;
            }
            self.caches.evict_idle();
        }
    }
}
