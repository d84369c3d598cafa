//! Adding events to streams, within a transaction that the caller has opened.
//!
//! A *draft* is an event that has been checked and has no sequence yet. Appending locks the row of
//! the organization's stream, so sequences commit in order, and each event is routed by the
//! settings that are current at its commit. A publisher's drafts come as a [`Batch`], which has been
//! routed before the transaction, so that only the settings' version is checked inside.

mod appender;
mod batch;
mod exhaustion;
mod fan_out;
mod ids;
mod locked_stream;
mod resources;
mod routing;

use std::{collections::BTreeMap, sync::Arc};

use tidings_engine::OrganizationSerial;
use tidings_events::draft::Draft;
use tidings_store::{Outcome, Result, Tx};

pub(crate) use appender::{Addition, Appender};
pub(crate) use batch::{Batch, Postponement};
pub(crate) use exhaustion::Exhaustion;
pub(crate) use locked_stream::Handover;
pub use resources::envelope_resource;

use crate::{clock::Clock, directory::Directory, settings::CurrentSettings};

/// The handles that are needed to turn drafts into stored events.
#[derive(Clone)]
pub struct EventWriter {
    pub clock: Clock,
    pub settings: CurrentSettings,
    pub directory: Arc<Directory>,
}

impl EventWriter {
    /// Appends events that Tidings itself has made. Those of an organization that is deleted are
    /// dropped.
    pub(crate) async fn append_system_events(
        &self,
        tx: &Tx,
        drafts: Vec<(OrganizationSerial, Draft)>,
    ) -> Result<Vec<Handover>> {
        // Each stream's events are added together, so that a large fan-out of them shares its tiles.
        let mut by_stream = BTreeMap::<OrganizationSerial, Vec<Draft>>::new();
        for (organization, draft) in drafts {
            by_stream.entry(organization).or_default().push(draft);
        }
        let batches: Vec<_> = by_stream
            .iter()
            .map(|(&organization, drafts)| (organization, &drafts[..]))
            .collect();
        let settings = self.settings.get();
        let now = self.clock.now();

        let mut appender =
            Appender::open(&self.directory, &settings.event_defaults, tx, &batches, now).await?;
        for (organization, drafts) in batches {
            appender.add_system_events(organization, drafts).await?;
        }
        appender.finish().await
    }

    /// Counts the deliveries that these outcomes have exhausted, and reports those that are to be reported now.
    pub(crate) async fn report_exhausted(
        &self,
        tx: &Tx,
        exhausted: &[&Outcome],
    ) -> Result<Vec<Handover>> {
        if exhausted.is_empty() {
            return Ok(Vec::new());
        }
        let exhaustions = Exhaustion::tally_outcomes(tx, exhausted, self.clock.now()).await?;
        self.report_exhaustions(tx, &exhaustions).await
    }

    /// Appends the events that report deliveries which were given up.
    pub(crate) async fn report_exhaustions(
        &self,
        tx: &Tx,
        exhaustions: &[Exhaustion<'_>],
    ) -> Result<Vec<Handover>> {
        let drafts = Exhaustion::drafts(&self.directory, tx, exhaustions).await?;
        self.append_system_events(tx, drafts).await
    }
}
