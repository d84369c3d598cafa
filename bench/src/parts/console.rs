use std::time::Instant;

use anyhow::{Context, Result};
use http::Method;
use serde_json::json;

use crate::{
    Options,
    load::{Customers, Load},
    site::{CUSTOMER, ORGANIZATION, On, Site},
    station::Station,
    table::{Samples, Table},
};

const SHORT: usize = 10_000;
const REPEATS: usize = 15;
/// Of a time with the long history: it is within this multiple of that with the short one, or under
/// so many milliseconds.
const MULTIPLE: f64 = 3.0;
const QUICK: f64 = 50.0;

/// Each event is delivered to the endpoint `0`, and waits for `held`. `@` stands for a delivery's
/// id.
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

fn medians(site: &mut Site) -> Result<Vec<f64>> {
    let delivery = site.get("/api/webhooks/0/deliveries")?["data"][0]["id"]
        .as_str()
        .context("no delivery")?
        .to_owned();
    let [user, operator] = site.sign_in()?;
    let time = |page: &&str| {
        let (path, cookie) = match page.starts_with('/') {
            true => (format!("/console{page}"), &operator),
            false => (
                format!("/console/o/{ORGANIZATION}/{}", page.replace('@', &delivery)),
                &user,
            ),
        };
        let mut once = || {
            let start = Instant::now();
            site.page(&path, cookie)
                .map(|()| start.elapsed().as_secs_f64() * 1000.0)
        };
        Ok((0..REPEATS)
            .map(|_| once())
            .collect::<Result<Samples>>()?
            .median())
    };
    PAGES.iter().map(time).collect()
}

pub fn run(options: &Options, on: On, table: &mut Table) -> Result<()> {
    let (station, mut site, customers) = (
        Station::new(None)?,
        Site::start(options, on)?,
        Customers::one(CUSTOMER, 1),
    );
    station.subscribe(site.server(), customers, "ok", None)?;
    let held =
        json!({"id": "held", "url": station.url("hang", 0), "eventTypes": ["all"], "paused": true});
    site.call(Method::POST, "/api/webhooks", held)?;
    site.audit("all")?;
    let mut grow = |events| {
        eprintln!("Delivering {events} events");
        let load = Load {
            batch: 100,
            members: r#""recipients":["role:admin"],"#,
            ..Load::of(events, customers)
        };
        station.measure(site.server(), load, |_| ())?;
        site.pass_marker()?;
        medians(&mut site)
    };
    let (short, long) = (grow(SHORT)?, grow(options.events.saturating_sub(SHORT))?);
    for (page, (short, long)) in PAGES.iter().zip(short.into_iter().zip(long)) {
        let measured = format!(
            "{long:.1} ms with {} deliveries, {short:.1} ms with {SHORT}",
            options.events
        );
        table.judged(
            &format!("{on}, `{page}`"),
            measured,
            "3 ×, or 50 ms",
            long < QUICK || long <= MULTIPLE * short,
        );
    }
    Ok(())
}
