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
            let interval = self.clock.sleep(INTERVAL);
            self.transport.close_idle_connections();
            self.live.remove_idle_channels();
            self.directory.evict_idle();
            self.dispatcher.send(Message::EvictIdle).await;
            self.caches.access.evict_idle();
            interval.await;
        }
    }
}
