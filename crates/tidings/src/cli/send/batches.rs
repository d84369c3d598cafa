//! Reads the input ahead of the server, and groups its events into batches.
//!
//! While one batch is being sent, the next gathers. There is no timer: the slower the server, the
//! larger the batches, and the events of a slow pipe are sent as they come.

use std::{io::BufRead, sync::Arc, thread};

use anyhow::Result;
use tokio::{
    runtime::Handle,
    sync::{OwnedSemaphorePermit, Semaphore, mpsc},
};

use super::{
    ids::Run,
    split::{Event, EventSplitter},
};
use crate::cli::{exit::usage_error, output::pluralize};

const MAX_BATCH_EVENTS: usize = 1000;
/// The size limit of a batch. It is a quarter of what the server accepts, so that even a slow
/// connection can upload it in the minute that the server allows.
const MAX_BATCH_BYTES: usize = 4 << 20;

/// An event that has been read, or the error that ended the input. The permit counts the event's
/// bytes against [`MAX_BATCH_BYTES`] until it is taken into a batch.
type Queued = Result<(Event, OwnedSemaphorePermit)>;

pub struct Batches {
    queue: mpsc::Receiver<Queued>,
    /// The error that ended the input, which is kept until the events before it have been taken.
    input_error: Option<anyhow::Error>,
}

impl Batches {
    /// Starts a thread that reads `events`, leaves out the first `skip`, and gives the others ids.
    pub fn spawn(
        events: EventSplitter<impl BufRead + Send + 'static>,
        skip: u64,
        run: Run,
    ) -> Self {
        let (sender, queue) = mpsc::channel(MAX_BATCH_EVENTS);
        let runtime = Handle::current();

        // One of the runtime's blocking threads would hold up the exit for as long as the input
        // stays open, so this is a plain thread.
        thread::spawn(move || {
            if let Err(error) = fill_queue(events, skip, &run, &sender, &runtime) {
                let _ = sender.blocking_send(Err(error));
            }
        });
        Self {
            queue,
            input_error: None,
        }
    }

    /// Waits for an event, and returns all that are queued. The batch is empty at the end of the
    /// input.
    pub async fn next(&mut self) -> Result<Vec<Event>> {
        let mut queued = Vec::new();
        self.queue.recv_many(&mut queued, MAX_BATCH_EVENTS).await;

        let mut batch = Vec::new();
        for item in queued {
            match item {
                Ok((event, _permit)) => batch.push(event),
                Err(error) => self.input_error = Some(error),
            }
        }

        if batch.is_empty()
            && let Some(error) = self.input_error.take()
        {
            return Err(error);
        }
        Ok(batch)
    }
}

fn fill_queue(
    mut events: EventSplitter<impl BufRead>,
    skip: u64,
    run: &Run,
    queue: &mpsc::Sender<Queued>,
    runtime: &Handle,
) -> Result<()> {
    for skipped in 0..skip {
        if events.next()?.is_none() {
            return Err(usage_error(format!(
                "--skip is {skip}, but the input has only {}",
                pluralize(skipped, "event")
            )));
        }
    }

    let byte_budget = Arc::new(Semaphore::new(MAX_BATCH_BYTES));
    while let Some(mut event) = events.next()? {
        run.assign_id(&mut event);
        let size = event.json.len().try_into()?;
        let permit = runtime.block_on(byte_budget.clone().acquire_many_owned(size))?;

        if queue.blocking_send(Ok((event, permit))).is_err() {
            // The upload has ended.
            break;
        }
    }
    Ok(())
}
