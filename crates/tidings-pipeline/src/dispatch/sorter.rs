//! Sorting a lane's deliveries into their [key queues](tidings_engine::key_order), a slice at a time.

use std::{sync::Arc, time::Duration};

use tidings_engine::scheduler::Sort;
use tidings_store::Tx;

use crate::{
    cluster::Cluster,
    directory::Directory,
    dispatch_handle::{Dispatcher, Message},
};

const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(500);

pub struct Sorter {
    pub cluster: Cluster,
    pub directory: Arc<Directory>,
    pub dispatcher: Dispatcher,
}

impl Sorter {
    pub(super) async fn sort(self: Arc<Self>, sort: Sort) {
        let directory = self.directory.clone();
        let write = async move |tx: Tx, _held| {
            let settings = directory.current(&tx, sort.organization).await?;
            match settings.endpoints.get(&sort.endpoint) {
                Some(target) => tx.sort_slice(sort, target.endpoint.order_by).await,
                None => Ok(()),
            }
        };

        let written = self.cluster.write_for(sort.organization, write).await;
        if let Err(error) = &written {
            tracing::error!(%error, "deliveries could not be sorted by key");
        }
        if !matches!(written, Ok(Some(()))) {
            tokio::time::sleep(PAUSE_AFTER_FAILURE).await;
        }
        self.dispatcher.send(Message::Sorted(sort)).await;
    }
}
