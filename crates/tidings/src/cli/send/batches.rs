//! Reading ahead of the server. While one batch is on its way the next gathers, with no timer:
//! batches are as large as the server is slow, and a slow pipe's events leave as they come.

use std::{io::BufRead, sync::Arc, thread};

use anyhow::Result;
use tokio::{
    runtime::Handle,
    sync::{OwnedSemaphorePermit, Semaphore, mpsc},
};

use super::{
    ids::Run,
    split::{Event, Events},
};
use crate::cli::{exit::usage, output::count};

const MAX_EVENTS: usize = 1000;
/// A quarter of what the server takes, so that a slow line brings it there within the server's
/// minute.
const MAX_BYTES: usize = 4 << 20;

/// An event holds its room until it is part of a batch.
type Queued = Result<(Event, OwnedSemaphorePermit)>;

pub struct Batches {
    queue: mpsc::Receiver<Queued>,
    /// What ended the input, kept until the events before it have been taken.
    fault: Option<anyhow::Error>,
}

impl Batches {
    pub fn read(events: Events<impl BufRead + Send + 'static>, skip: u64, run: Run) -> Self {
        let ((sender, queue), runtime) = (mpsc::channel(MAX_EVENTS), Handle::current());
        // Not one of the runtime's threads, which would hold up the exit for as long as the input
        // stays open.
        thread::spawn(move || {
            if let Err(error) = fill(events, skip, &run, &sender, &runtime) {
                let _ = sender.blocking_send(Err(error));
            }
        });
        Self { queue, fault: None }
    }

    /// Empty at the end of the input.
    pub async fn next(&mut self) -> Result<Vec<Event>> {
        let (mut queued, mut batch) = (Vec::new(), Vec::new());
        self.queue.recv_many(&mut queued, MAX_EVENTS).await;
        for item in queued {
            match item {
                Ok((event, _room)) => batch.push(event),
                Err(error) => self.fault = Some(error),
            }
        }
        self.fault
            .take_if(|_| batch.is_empty())
            .map_or(Ok(batch), Err)
    }
}

fn fill(
    mut events: Events<impl BufRead>,
    skip: u64,
    run: &Run,
    queue: &mpsc::Sender<Queued>,
    runtime: &Handle,
) -> Result<()> {
    for found in 0..skip {
        if events.next()?.is_none() {
            return Err(usage(format!(
                "--skip is {skip}, but the input has only {}",
                count(found, "event")
            )));
        }
    }
    let room = Arc::new(Semaphore::new(MAX_BYTES));
    while let Some(mut event) = events.next()? {
        run.identify(&mut event);
        let taken = runtime.block_on(
            room.clone()
                .acquire_many_owned(event.json.len().try_into()?),
        )?;
        if queue.blocking_send(Ok((event, taken))).is_err() {
            break;
        }
    }
    Ok(())
}
