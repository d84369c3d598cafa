//! Callers who wait for an organization's next events. They are woken by commits, so they cost no
//! query meanwhile, and those who keep up share one read and one rendering of each event.

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
};

use bytes::Bytes;
use parking_lot::Mutex;
use tidings_engine::OrganizationSerial;
use tidings_events::error::Result;
use tidings_store::Facets;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::quota::{Quota, QuotaPermit};

/// Kept beside the last read, for those who are a moment behind.
const RECENT_BYTES: usize = 64 << 10;

pub struct Live {
    channels: Mutex<HashMap<OrganizationSerial, Arc<Channel>>>,
    places: Quota,
    stop: CancellationToken,
}

/// Of one organization, for as long as anyone listens.
pub struct Channel {
    head: watch::Sender<i64>,
    pub recent: tokio::sync::Mutex<Recent>,
    /// Its listeners are to leave, and come back with their positions.
    pub ended: CancellationToken,
}

/// An event as a server-sent event.
pub struct Frame {
    pub sequence: i64,
    pub facets: Facets,
    pub text: Bytes,
}

/// Every event after `after`, up to `through`.
#[derive(Default)]
pub struct Recent {
    pub after: i64,
    pub through: i64,
    pub frames: VecDeque<Frame>,
}

impl Recent {
    pub fn clear(&mut self) {
        (self.after, self.frames) = (self.through, VecDeque::new());
    }
    pub fn add(&mut self, next: Self) {
        if next.after != self.through {
            *self = next;
            return;
        }
        let mut bytes: usize = self.frames.iter().map(|frame| frame.text.len()).sum();
        while let Some(oldest) = self.frames.pop_front_if(|_| bytes > RECENT_BYTES) {
            (self.after, bytes) = (oldest.sequence, bytes - oldest.text.len());
        }
        self.through = next.through;
        self.frames.extend(next.frames);
    }
}

pub struct Listener {
    pub channel: Arc<Channel>,
    /// The last sequence that this node has heard of since the channel was opened.
    pub head: watch::Receiver<i64>,
    _place: QuotaPermit,
}

impl Live {
    /// Listeners may take three quarters of the `connections`, and one organization's half.
    pub fn new(connections: usize, stop: CancellationToken) -> Self {
        Self {
            channels: Mutex::default(),
            places: Quota::new(
                "streams and long polls open",
                connections / 2,
                connections * 3 / 4,
            ),
            stop,
        }
    }

    /// Whatever is committed after this is heard of.
    pub fn listen(&self, organization: OrganizationSerial) -> Result<Listener> {
        let _place = self.places.try_acquire(organization, 1)?;
        let new = || Channel {
            head: watch::Sender::new(0),
            recent: Default::default(),
            ended: self.stop.child_token(),
        };
        let mut channels = self.channels.lock();
        let channel = channels
            .entry(organization)
            .or_insert_with(|| new().into())
            .clone();
        Ok(Listener {
            head: channel.head.subscribe(),
            channel,
            _place,
        })
    }

    pub fn advance(&self, organization: OrganizationSerial, head: i64) {
        let channel = self.channels.lock().get(&organization).cloned();
        channel.inspect(|channel| {
            _ = channel
                .head
                .send_if_modified(|known| std::mem::replace(known, head.max(*known)) < head)
        });
    }

    /// Frees the channels that nobody listens to.
    pub fn tidy(&self) {
        self.channels
            .lock()
            .retain(|_, channel| channel.head.receiver_count() > 0);
    }

    /// This node may have missed commits.
    pub fn end_all(&self) {
        self.channels
            .lock()
            .drain()
            .for_each(|(_, channel)| channel.ended.cancel());
    }
}
