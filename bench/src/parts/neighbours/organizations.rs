//! Cases in which many organizations that the server has not seen since its start publish one event
//! each.

use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::json;

use super::{
    case::{Case, Run},
    report::Report,
    stage::Stage,
    tagged::TaggedEvents,
};
use crate::{api::Call, delay::DelayProxy, load::Organizations, metrics, receiver::Behavior};

pub const CASES: &[Case] = &[
    Case {
        name: "cold-start",
        title: "one event for each of 500 organizations after a restart, 20 ms from the database",
        run: Run::OnEmptyPostgres(cold_start),
    },
    Case {
        name: "organizations",
        title: "49,000 organizations, each used once",
        run: Run::OnEmptyStore(each_used_once),
    },
];

const CONNECTIONS: usize = 64;
const DATABASE_ROUND_TRIP: Duration = Duration::from_millis(20);

/// No commit can meet the usual targets at this distance. So the bystander's waits are judged by
/// those under the same load a second time, when the server has every organization's settings.
fn cold_start(stage: &mut Stage, report: &mut Report) -> Result<()> {
    let organizations = Organizations {
        id_prefix: "cold",
        count: stage.size(500),
        endpoints_each: 1,
    };
    stage
        .harness
        .subscribe(&stage.server, organizations, Behavior::Ok)?;
    metrics::wait_for_search(&stage.server)?;

    let database = stage.database.as_ref().context("no database")?;
    let proxy = DelayProxy::start(database.port, DATABASE_ROUND_TRIP)?;
    let url = format!(
        "postgres://postgres@127.0.0.1:{}/{}",
        proxy.port, database.name
    );
    stage.installation.set_database_url(url);
    stage.restart(&[])?;
    // The bystander goes first, so that its own cold start is not held against the neighbours.
    stage.measure(&mut Report::default(), || Ok(()))?;

    let publish_one_each = || {
        let events = TaggedEvents::expect(&stage.harness, organizations.count, 1);
        stage
            .api
            .call_each(CONNECTIONS, organizations.count, |number| {
                Call::publish(&organizations.id(number), &events.event(number))
            })?;
        events.wait_for_all()
    };
    stage.measure(report, publish_one_each)?;

    let mut warm = Report::default();
    stage.measure(&mut warm, publish_one_each)?;
    report.compare_with("when warm", warm)
}

fn each_used_once(stage: &mut Stage, report: &mut Report) -> Result<()> {
    let organizations = Organizations {
        id_prefix: "once",
        count: stage.size(49_000),
        endpoints_each: 0,
    };
    stage.stop()?;
    stage.change_store(&creation_sql(organizations))?;
    stage.resume(&[])?;

    let event = json!({"type": "all", "data": {}});
    stage.measure_with_memory_kept(report, || {
        stage
            .api
            .call_each(CONNECTIONS, organizations.count, |number| {
                Call::publish(&organizations.id(number), &event)
            })?;
        metrics::wait_for_search(&stage.server)
    })
}

/// Returns the statements that add empty organizations to a store. The API creates one in each
/// commit, which for so many would take longer than all other cases together. Their audit logs lack
/// a seal and would not verify, which this case does not ask of them.
fn creation_sql(organizations: Organizations) -> String {
    let Organizations {
        id_prefix, count, ..
    } = organizations;
    format!(
        "WITH RECURSIVE numbers (n) AS (
             SELECT 0 UNION ALL SELECT n + 1 FROM numbers WHERE n + 1 < {count})
         INSERT INTO organizations (id, name, slug, suspended, created_at, updated_at)
         SELECT '{id_prefix}' || n, '{id_prefix}' || n, '{id_prefix}' || n, FALSE, 0, 0
         FROM numbers;

         INSERT INTO streams (organization, sequence, accepted_at, version)
         SELECT serial, 0, 0, 0 FROM organizations WHERE id LIKE '{id_prefix}%';

         INSERT INTO positions (organization, reader, sequence)
         SELECT serial, reader, 0
         FROM organizations, (SELECT 'inbox' AS reader UNION ALL SELECT 'audit') AS readers
         WHERE id LIKE '{id_prefix}%'"
    )
}
