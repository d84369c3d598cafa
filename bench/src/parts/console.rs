//! Measures whether the console's pages slow down as the history and the backlog grow. Every event
//! is delivered to the endpoint `0`, which makes the history, and waits for the paused endpoint
//! `held`, which makes the backlog.

use anyhow::{Context, Result};
use http::Method;
use serde_json::json;

use crate::{
    deployment::{Deployment, ORGANIZATION, ORGANIZATION_ID},
    harness::Harness,
    load::Load,
    options::{Backend, Options},
    receiver::Behavior,
    samples::Samples,
    table::Table,
};

/// The number of events in the short history. The long one has `--events`.
const SHORT_HISTORY: usize = 10_000;
/// How many times each page is timed.
const REPEATS: usize = 15;
/// A page meets its target if the long history makes it at most this many times slower.
const MAX_SLOWDOWN: f64 = 3.0;
/// A page that takes less than this meets its target, whatever its slowdown.
const FAST_ENOUGH_MS: f64 = 50.0;

/// The pages to time. Those that start with `/` are the operator's, and the others are the
/// organization's. `@` stands for a delivery's id.
const PAGES: &[&str] = &[
    "endpoints",
    "endpoints/0",
    "endpoints/0?reach=month",
    "endpoints/0/deliveries",
    "endpoints/0/deliveries?status=exhausted",
    "endpoints/0/deliveries?eventType=rare",
    "endpoints/0/deliveries/@",
    "endpoints/0/replays",
    "endpoints/0/settings",
    "endpoints/held",
    "endpoints/held/deliveries?status=failed",
    "events",
    "events?q=all",
    "events/100",
    "activity",
    "inbox",
    "audit",
    "catalog",
    "/operator/overview",
    "/operator/endpoints?which=all",
    "/operator/organizations",
];

pub fn run(options: &Options, backend: Backend, table: &mut Table) -> Result<()> {
    let harness = Harness::new()?;
    let mut deployment = Deployment::start(options, backend)?;
    harness.subscribe(deployment.server(), ORGANIZATION, Behavior::Ok)?;
    let paused_endpoint = json!({
        "id": "held",
        "url": harness.endpoint_url(Behavior::Hang, 0),
        "eventTypes": ["all"],
        "paused": true,
    });
    deployment.call(Method::POST, "/api/webhooks", paused_endpoint)?;
    deployment.enable_audit("all")?;

    deliver_events(&harness, &mut deployment, SHORT_HISTORY)?;
    let short_times = median_page_times_ms(&mut deployment)?;

    let remaining_events = options.events.saturating_sub(SHORT_HISTORY);
    deliver_events(&harness, &mut deployment, remaining_events)?;
    let long_times = median_page_times_ms(&mut deployment)?;

    for (index, page) in PAGES.iter().enumerate() {
        let short_ms = short_times[index];
        let long_ms = long_times[index];

        let title = format!("{backend}, `{page}`");
        let measured = format!(
            "{long_ms:.1} ms with {} deliveries, {short_ms:.1} ms with {SHORT_HISTORY}",
            options.events
        );
        let is_met = long_ms < FAST_ENOUGH_MS || long_ms <= MAX_SLOWDOWN * short_ms;
        table.add_with_target(&title, measured, "3 ×, or 50 ms", is_met);
    }
    Ok(())
}

/// Publishes events, and waits until they are delivered and in search, the inbox and the audit log.
fn deliver_events(harness: &Harness, deployment: &mut Deployment, count: usize) -> Result<()> {
    eprintln!("Delivering {count} events");
    let load = Load {
        batch_size: 100,
        extra_members: r#""recipients":["role:admin"],"#,
        ..Load::of_events(count, ORGANIZATION)
    };
    harness.measure(deployment.server(), load, |_| ())?;
    deployment.wait_for_readers()?;
    Ok(())
}

/// Returns the median time to fetch each of [`PAGES`], in the same order.
fn median_page_times_ms(deployment: &mut Deployment) -> Result<Vec<f64>> {
    let deliveries = deployment.get("/api/webhooks/0/deliveries")?;
    let delivery_id = deliveries["data"][0]["id"]
        .as_str()
        .context("no delivery")?;
    let cookies = deployment.sign_in()?;

    let mut medians = Vec::new();
    for page in PAGES {
        let is_operator_page = page.starts_with('/');
        let (path, cookie) = if is_operator_page {
            (format!("/console{page}"), &cookies.operator)
        } else {
            let page = page.replace('@', delivery_id);
            (
                format!("/console/o/{ORGANIZATION_ID}/{page}"),
                &cookies.admin,
            )
        };

        let times = Samples::time_ms(REPEATS, || deployment.fetch_page(&path, cookie))?;
        medians.push(times.median());
    }
    Ok(medians)
}
