//! Posting batches, and narrowing one that is refused down to the event at fault.

use anyhow::Result;
use http::Method;
use indicatif::ProgressBar;
use serde::Deserialize;

use super::{
    PATIENCE,
    batches::Batches,
    report::{Accepted, Report},
    split::{Event, Fault},
};
use crate::cli::{
    client::{Client, Failure, Problem},
    output::{count, note},
};

pub struct Upload<'a> {
    pub client: &'a Client,
    pub report: &'a mut Report,
    pub bar: &'a ProgressBar,
}

impl Upload<'_> {
    pub async fn all(&mut self, batches: &mut Batches) -> Result<()> {
        let mut batch = batches.next().await?;
        if !batch.is_empty() {
            self.bar.suspend(|| self.report.announce_run());
        }
        while !batch.is_empty() {
            self.batch(&batch).await?;
            batch = batches.next().await?;
        }
        Ok(())
    }

    /// A batch is stored whole or not at all. So after a refusal the events before the one that it
    /// names go again, or half of them if it names none, as when a proxy takes only small bodies.
    /// Only an event that is refused alone is at fault.
    async fn batch(&mut self, mut rest: &[Event]) -> Result<()> {
        let mut size = rest.len();
        while let [first, ..] = rest {
            let (part, after) = rest.split_at(size.min(rest.len()));
            let Err(failure) = self.post(part).await else {
                rest = after;
                continue;
            };
            match &failure {
                Failure::Refused {
                    status, problem, ..
                } if matches!(status.as_u16(), 400 | 409 | 413 | 422) => {
                    if part.len() == 1 {
                        return Err(Fault {
                            place: first.place,
                            why: failure.to_string(),
                        }
                        .into());
                    }
                    size = index_in(problem)
                        .unwrap_or(part.len() / 2)
                        .clamp(1, part.len() - 1);
                }
                _ => return Err(failure.into()),
            }
        }
        Ok(())
    }

    async fn post(&mut self, events: &[Event]) -> Result<(), Failure> {
        let (client, report, bar) = (self.client, &mut *self.report, self.bar);
        let attempt = async || {
            // Set first, since Ctrl-C may end the wait.
            let before = report.in_doubt;
            report.in_doubt = before.max(events.len() as u64);
            let result = publish(client, events).await;
            if result
                .as_ref()
                .is_err_and(|failure| !failure.leaves_doubt())
            {
                report.in_doubt = before;
            }
            result
        };
        let accepted = client
            .insist(PATIENCE, |line| bar.suspend(|| note(line)), attempt)
            .await?;
        self.report.add(&accepted);
        bar.set_message(count(self.report.sent, "event"));
        bar.set_position(events.last().map_or(0, |event| event.end));
        Ok(())
    }
}

async fn publish(client: &Client, events: &[Event]) -> Result<Vec<Accepted>, Failure> {
    #[derive(Deserialize)]
    struct Batch {
        data: Vec<Accepted>,
    }
    // Alone it goes bare, so that a refusal has no index in it.
    if let [event] = events {
        return Ok(vec![
            client
                .write(Method::POST, "events", event.json.clone())
                .await?,
        ]);
    }
    let json = format!(
        "[{}]",
        Vec::from_iter(events.iter().map(|event| &*event.json)).join(",")
    );
    client
        .write(Method::POST, "events", json)
        .await
        .map(|Batch { data }| data)
}

/// From a field such as `[17].type`.
fn index_in(problem: &Problem) -> Option<usize> {
    problem
        .errors
        .keys()
        .filter_map(|field| field.strip_prefix('[')?.split_once(']')?.0.parse().ok())
        .min()
}
