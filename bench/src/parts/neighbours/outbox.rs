//! Cases in which the neighbour's events come through the outbox. The application's table is on
//! PostgreSQL, whichever database the server's own store is on.

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tidings_testbed::Database;

use super::{
    case::{Case, Run},
    report::Report,
    routing,
    stage::{NEIGHBOUR, Stage},
    tagged::TaggedEvents,
};
use crate::{api::wait_until, load::Organizations, receiver::Behavior};

pub const CASES: &[Case] = &[
    Case {
        name: "outbox-filters",
        title: "1,000 outbox rows past 300 filters with 10 pointers of 256 values",
        run: Run::OnEmptyStore(rows_past_filters),
    },
    Case {
        name: "outbox-backlog",
        title: "one outbox row behind another organization's 300,000",
        run: Run::OnEmptyStore(row_behind_backlog),
    },
];

/// The organization whose one row comes after the neighbour's.
const LATECOMER: Organizations = Organizations::single("latecomer", 1);

fn rows_past_filters(stage: &mut Stage, report: &mut Report) -> Result<()> {
    let rows = stage.size(1000);
    routing::subscribe_with_filters(stage, stage.size(300))?;
    let marker = stage.publish_marker()?;
    let outbox = Outbox::create(stage)?;
    stage.restart(&[&outbox.flag()])?;

    stage.measure(report, || {
        outbox.insert(NEIGHBOUR, &routing::nearly_matching_event(), rows)?;
        outbox.wait_until_empty()
    })?;
    check_published(stage, marker, rows)
}

fn row_behind_backlog(stage: &mut Stage, report: &mut Report) -> Result<()> {
    stage
        .harness
        .subscribe(&stage.server, LATECOMER, Behavior::Ok)?;
    let late_row = TaggedEvents::expect(&stage.harness, 1, 1);
    let marker = stage.publish_marker()?;

    // The backlog is there before the server reads the outbox, because inserting it would take the
    // processor from the bystander.
    let rows = stage.size(300_000);
    let outbox = Outbox::create(stage)?;
    outbox.insert(NEIGHBOUR, &json!({"type": "all", "data": {}}), rows)?;
    stage.restart(&[&outbox.flag()])?;

    let late_wait = stage.measure_at_once(report, || {
        outbox.insert(&LATECOMER.id(0), &late_row.event(0), 1)?;
        let inserted_at = Instant::now();
        outbox.wait_until_empty()?;
        late_row.wait_for_all()?;

        let arrived_at = late_row.ledger(|ledger| ledger.first_arrival);
        Ok(arrived_at
            .context("no arrival")?
            .saturating_duration_since(inserted_at))
    })?;
    report.note_wait("the one row arrived after", late_wait);
    check_published(stage, marker, rows)
}

fn check_published(stage: &Stage, marker: u64, rows: usize) -> Result<()> {
    let events = stage.events_since(marker)?;
    ensure!(events == rows, "{rows} rows became {events} events");
    Ok(())
}

/// An application's database with an outbox table.
struct Outbox(Database);

impl Outbox {
    fn create(stage: &Stage) -> Result<Self> {
        let database = stage.postgres.create_database()?;
        database.query(&stage.installation.outbox_schema()?)?;
        Ok(Self(database))
    }

    /// Returns the flag that makes a server read this outbox.
    fn flag(&self) -> String {
        format!("--outbox-url={}", self.0.url())
    }

    /// Inserts `rows` copies of an event, whose JSON must have no apostrophe.
    fn insert(&self, organization: &str, event: &Value, rows: usize) -> Result<()> {
        self.0.query(&format!(
            "INSERT INTO tidings_outbox (organization_id, event)
             SELECT '{organization}', '{event}' FROM generate_series(1, {rows})"
        ))?;
        Ok(())
    }

    fn wait_until_empty(&self) -> Result<()> {
        // Rows leave from the front, so the last one is found without passing over dead ones.
        let pending_sql = "SELECT MAX(position) FROM tidings_outbox WHERE error IS NULL";
        wait_until("every outbox row had been tried", || {
            Ok(self.0.query(pending_sql)?.is_empty())
        })?;

        let error = self.0.query("SELECT error FROM tidings_outbox LIMIT 1")?;
        ensure!(error.is_empty(), "an outbox row was refused: {error}");
        Ok(())
    }
}
