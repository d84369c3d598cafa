//! Measures whether the API's queries slow down as one organization's history grows, and what many
//! open event streams cost.

use std::{
    io::{BufRead, BufReader, Write},
    net::{SocketAddr, TcpStream},
    ops::Range,
    time::Duration,
};

use anyhow::{Result, bail, ensure};
use http::Method;
use serde_json::{Value, json};

use crate::{
    credentials::OPERATOR_KEY,
    deployment::{Deployment, ORGANIZATION_ID},
    options::{Backend, Options},
    prose,
    samples::Samples,
    table::Table,
};

/// The number of events in the short history. The long one has `--events`.
const SHORT_HISTORY: usize = 10_000;
const BATCH_SIZE: usize = 500;
const OPEN_STREAMS: usize = 2000;
/// How many times each request is timed.
const REPEATS: usize = 15;
/// A query meets its target if the long history makes it at most this many times slower.
const MAX_SLOWDOWN: f64 = 3.0;
/// A query that takes less than this meets its target, whatever its slowdown.
const FAST_ENOUGH_MS: f64 = 20.0;

pub fn run(options: &Options, backend: Backend, table: &mut Table) -> Result<()> {
    measure_queries(options, backend, table)?;
    measure_streams(options, backend, table)
}

fn measure_queries(options: &Options, backend: Backend, table: &mut Table) -> Result<()> {
    let common_word = prose::word(30);
    let prefix_search = format!("search?q={}*", &common_word[..2]);
    let queries = [
        "events?type=issue.opened",
        "events?type=issue.rare",
        "feed?actorId=user7&type=issue.*",
        "search?q=opened",
        "search?q=rare",
        "search?q=SKR-42",
        "search?q=user7@example.com",
        &prefix_search,
        "audit?action=issue.rare",
        "inbox?userId=u&role=admin&unread=true",
        "inbox?userId=u&subject=SKR-42",
    ];

    let mut deployment = Deployment::start(options, backend)?;
    for event_type in ["issue.opened", "issue.closed", "issue.rare"] {
        deployment.enable_audit(event_type)?;
    }

    publish_events(&mut deployment, 0..SHORT_HISTORY)?;
    let mut short_times = Vec::new();
    for query in queries {
        short_times.push(median_time_ms(&mut deployment, query)?);
    }

    eprintln!("Filling one stream with {} events", options.events);
    publish_events(&mut deployment, SHORT_HISTORY..options.events)?;
    let inbox = deployment.get("/api/inbox?userId=u&role=admin")?;
    ensure!(inbox["unreadCount"] == options.events.max(SHORT_HISTORY));

    for (query, short_ms) in queries.into_iter().zip(short_times) {
        let long_ms = median_time_ms(&mut deployment, query)?;

        let title = format!("{backend}, `{query}`");
        let measured = format!(
            "{long_ms:.1} ms with {} events, {short_ms:.1} ms with {SHORT_HISTORY}",
            options.events
        );
        let is_met = long_ms < FAST_ENOUGH_MS || long_ms <= MAX_SLOWDOWN * short_ms;
        table.add_with_target(&title, measured, "3 ×, or 20 ms", is_met);
    }
    Ok(())
}

/// Publishes the events with the given numbers, and waits until queries can find them.
fn publish_events(deployment: &mut Deployment, numbers: Range<usize>) -> Result<()> {
    let mut random = fastrand::Rng::with_seed(numbers.start as u64);
    for first in numbers.clone().step_by(BATCH_SIZE) {
        let end = numbers.end.min(first + BATCH_SIZE);
        let batch = (first..end)
            .map(|number| issue_event(number, &mut random))
            .collect();
        deployment.call(Method::POST, "/api/events", batch)?;
    }

    deployment.wait_for_readers()?;
    Ok(())
}

/// Returns an event of an audited type, for the inboxes of the user `u` and of the admins. Only the
/// very first event has the type `issue.rare`.
fn issue_event(number: usize, random: &mut fastrand::Rng) -> Value {
    let state = if number == 0 {
        "rare"
    } else if number.is_multiple_of(2) {
        "opened"
    } else {
        "closed"
    };
    let actor = format!("user{}", number % 100);
    let title = prose::passage(random, 60);

    json!({
        "type": format!("issue.{state}"),
        "subject": format!("SKR-{}", number / 10),
        "recipients": ["u", "role:admin"],
        "actor": {"id": actor, "email": format!("{actor}@example.com")},
        "data": {"title": title, "state": state},
    })
}

/// Times a query, which must find something.
fn median_time_ms(deployment: &mut Deployment, query: &str) -> Result<f64> {
    let times = Samples::time_ms(REPEATS, || {
        let page = deployment.get(&format!("/api/{query}"))?;
        ensure!(page["data"][0].is_object(), "{query} found nothing");
        Ok(())
    })?;
    Ok(times.median())
}

/// Opens many event streams, and measures their memory and the time for an event to reach them all.
fn measure_streams(options: &Options, backend: Backend, table: &mut Table) -> Result<()> {
    let mut deployment = Deployment::start(options, backend)?;
    deployment.wait_for_readers()?;
    let memory_before = deployment.server().peak_memory_mib()?;

    let mut streams = Vec::new();
    for _ in 0..OPEN_STREAMS {
        streams.push(EventStream::open(deployment.server().address)?);
    }

    let times = Samples::time_ms(REPEATS, || {
        let event = json!({"type": "t", "data": "a".repeat(1024)});
        deployment.call(Method::POST, "/api/events", event)?;
        for stream in &mut streams {
            stream.read_until_field("data:")?;
        }
        Ok(())
    })?;

    let memory_after = deployment.server().peak_memory_mib()?;
    let added_memory = Samples::single(memory_after - memory_before);
    let title = format!("{backend}, memory that 2,000 open streams add");
    table.add_at_most(&title, &added_memory, "MiB", 100.0);
    table.add(
        "From publishing until all of them have the event",
        format!("{times} ms"),
    );
    Ok(())
}

/// A connection on which the server sends the organization's events as server-sent events.
struct EventStream(BufReader<TcpStream>);

impl EventStream {
    /// Connects, and returns when the server has begun the stream.
    fn open(server: SocketAddr) -> Result<Self> {
        let request = format!(
            "GET /api/events/stream HTTP/1.1\r\n\
             host: tidings\r\n\
             authorization: Bearer {OPERATOR_KEY}\r\n\
             x-organization-id: {ORGANIZATION_ID}\r\n\
             \r\n"
        );
        let mut socket = TcpStream::connect(server)?;
        socket.set_read_timeout(Some(Duration::from_secs(30)))?;
        socket.write_all(request.as_bytes())?;

        let mut stream = Self(BufReader::new(socket));
        stream.read_until_field("retry:")?;
        Ok(stream)
    }

    /// Reads up to and including the next line that starts with `field`.
    fn read_until_field(&mut self, field: &str) -> Result<()> {
        let reader = &mut self.0;
        for line in reader.lines() {
            if line?.starts_with(field) {
                return Ok(());
            }
        }
        bail!("a stream has ended")
    }
}
