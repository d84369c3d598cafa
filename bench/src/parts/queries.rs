use std::{
    io::{BufRead, BufReader, Write},
    net::TcpStream,
    ops::Range,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use http::Method;
use serde_json::json;

use crate::{
    OPERATOR_KEY, Options, prose,
    site::{ORGANIZATION, On, Site},
    table::{Samples, Table},
};

const SHORT: usize = 10_000;
const STREAMS: usize = 2000;
const REPEATS: usize = 15;
/// Of a time in the long stream: it is within this multiple of that in the short one, or under so
/// many milliseconds.
const MULTIPLE: f64 = 3.0;
const QUICK: f64 = 20.0;

/// Each is for the user `u` and for the admins, and audited. Only the first is `rare`.
fn fill(site: &mut Site, numbers: Range<usize>) -> Result<()> {
    let mut random = fastrand::Rng::with_seed(numbers.start as u64);
    for first in numbers.clone().step_by(500) {
        let event = |number: usize| {
            let kind = if number == 0 {
                "rare"
            } else {
                ["opened", "closed"][number % 2]
            };
            json!({
                "type": format!("issue.{kind}"), "subject": format!("SKR-{}", number / 10), "recipients": ["u", "role:admin"],
                "actor": {"id": format!("user{}", number % 100), "email": format!("user{}@example.com", number % 100)},
                "data": {"title": prose::passage(&mut random, 60), "state": kind},
            })
        };
        site.call(
            Method::POST,
            "/api/events",
            (first..numbers.end.min(first + 500)).map(event).collect(),
        )?;
    }
    site.pass_marker().map(drop)
}

fn times(site: &mut Site, path: &str) -> Result<Samples> {
    let mut once = || {
        let start = Instant::now();
        ensure!(
            site.get(&format!("/api/{path}"))?["data"][0].is_object(),
            "{path} found nothing"
        );
        Ok(start.elapsed().as_secs_f64() * 1000.0)
    };
    (0..REPEATS).map(|_| once()).collect()
}

pub fn run(options: &Options, on: On, table: &mut Table) -> Result<()> {
    let paths = [
        "events?type=issue.opened",
        "events?type=issue.rare",
        "feed?actorId=user7&type=issue.*",
        "search?q=opened",
        "search?q=rare",
        "search?q=SKR-42",
        "search?q=user7@example.com",
        &format!("search?q={}*", &prose::word(30)[..2]),
        "audit?action=issue.rare",
        "inbox?userId=u&role=admin&unread=true",
        "inbox?userId=u&subject=SKR-42",
    ];
    let mut site = Site::start(options, on)?;
    ["issue.opened", "issue.closed", "issue.rare"]
        .into_iter()
        .try_for_each(|name| site.audit(name))?;
    fill(&mut site, 0..SHORT)?;
    let short = paths
        .iter()
        .map(|path| times(&mut site, path))
        .collect::<Result<Vec<_>>>()?;
    eprintln!("Filling one stream with {} events", options.events);
    fill(&mut site, SHORT..options.events)?;
    ensure!(
        site.get("/api/inbox?userId=u&role=admin")?["unreadCount"] == options.events.max(SHORT)
    );

    for (path, short) in paths.into_iter().zip(short) {
        let (long, short) = (times(&mut site, path)?.median(), short.median());
        let measured = format!(
            "{long:.1} ms with {} events, {short:.1} ms with {SHORT}",
            options.events
        );
        table.judged(
            &format!("{on}, `{path}`"),
            measured,
            "3 ×, or 20 ms",
            long < QUICK || long <= MULTIPLE * short,
        );
    }
    drop(site);
    streams(Site::start(options, on)?, on, table)
}

fn streams(mut site: Site, on: On, table: &mut Table) -> Result<()> {
    let until = |stream: &mut BufReader<TcpStream>, field: &str| -> Result<()> {
        let mut lines = stream.lines();
        while !lines
            .next()
            .context("a stream has ended")??
            .starts_with(field)
        {}
        Ok(())
    };
    site.pass_marker()?;
    let (before, mut streams) = (site.server().peak_memory()?, Vec::new());
    let request = format!(
        "GET /api/events/stream HTTP/1.1\r\nhost: tidings\r\nauthorization: Bearer {OPERATOR_KEY}\r\nx-organization-id: {ORGANIZATION}\r\n\r\n"
    );
    for _ in 0..STREAMS {
        let mut stream = BufReader::new(TcpStream::connect(site.server().address)?);
        stream
            .get_ref()
            .set_read_timeout(Some(Duration::from_secs(30)))?;
        stream.get_mut().write_all(request.as_bytes())?;
        until(&mut stream, "retry:")?;
        streams.push(stream);
    }
    let mut times = Samples::default();
    for _ in 0..REPEATS {
        let start = Instant::now();
        site.call(
            Method::POST,
            "/api/events",
            json!({"type": "t", "data": "a".repeat(1024)}),
        )?;
        streams
            .iter_mut()
            .try_for_each(|stream| until(stream, "data:"))?;
        times.push(start.elapsed().as_secs_f64() * 1000.0);
    }
    let memory = Samples::from_iter([site.server().peak_memory()? - before]);
    table.at_most(
        &format!("{on}, memory that 2,000 open streams add"),
        &memory,
        "MiB",
        100.0,
    );
    table.reported(
        "From publishing until all of them have the event",
        format!("{times} ms"),
    );
    Ok(())
}
