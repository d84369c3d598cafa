//! Publishes real JSON to three endpoints. It measures the delivery rate, whether search keeps up,
//! and how large the store is beside the payloads. A payload that does not arrive byte for byte is
//! an error.

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::{
    api::{Api, Call},
    cluster::Cluster,
    harness::Harness,
    installation::Installation,
    load::{Load, Organizations},
    options::{Backend, Options},
    payloads::Payloads,
    process::Process,
    receiver::Behavior,
    samples::Samples,
    table::Table,
    throughput::Throughput,
};

const ORGANIZATION: Organizations = Organizations::single("real", 3);
const MAX_PERCENT_OF_PAYLOADS: f64 = 40.0;
/// The size of all of the server's tables, with their indexes and their out-of-line values.
const RELATION_BYTES_SQL: &str = "SELECT SUM(pg_total_relation_size(oid)) FROM pg_class \
                                  WHERE relnamespace = 'tidings'::regnamespace AND relkind = 'r'";

pub fn run(options: &Options, backend: Backend, table: &mut Table) -> Result<()> {
    let path = options.payloads.as_ref().context("give --payloads")?;
    // A load is copied freely, so what it refers to has to last until the program ends.
    let payloads = &*Box::leak(Box::new(Payloads::read(path)?));
    let load = Load {
        payloads: Some(payloads),
        ..Load::lasting(options.run_length(), ORGANIZATION)
    };

    let mut throughput = Throughput::default();
    let mut memory = Samples::default();
    let mut percent_of_payloads = Samples::default();
    let mut published_mb = Samples::default();
    for _ in 0..options.runs {
        let cluster = match backend {
            Backend::Sqlite => None,
            Backend::Postgres => Some(Cluster::without_nodes()?),
        };
        let database = cluster.as_ref().map(|cluster| &cluster.database);
        let mut installation = Installation::new(options, database)?;
        let server = installation.start(&[])?;
        let harness = Harness::new()?;
        harness.subscribe(&server, ORGANIZATION, Behavior::Ok)?;

        let events = throughput.add_server_run(&harness, &server, load)?;
        check_search(&server, payloads, events - 1)?;
        memory.push(server.peak_memory_mib()?);
        server.terminate()?;

        let stored_bytes: u64 = match database {
            Some(database) => database.query(RELATION_BYTES_SQL)?.parse()?,
            None => installation.disk_bytes()?,
        };
        let published_bytes = payloads.bytes_of_events(events) as f64;
        percent_of_payloads.push(100.0 * stored_bytes as f64 / published_bytes);
        published_mb.push(published_bytes / 1e6);
    }

    let count = payloads.count();
    let mean_kb = payloads.bytes_of_events(count) as f64 / count as f64 / 1000.0;
    let title =
        format!("{backend}, {count} real payloads of {mean_kb:.1} KB on average, fan-out 3");
    let measured = format!("{}/s, all byte for byte; {memory} MiB", throughput.rates);
    table.add(&title, measured);
    throughput.add_readers_row(table);

    let title = format!("The store after a clean stop, beside {published_mb} MB of payloads");
    table.add_at_most(&title, &percent_of_payloads, "%", MAX_PERCENT_OF_PAYLOADS);
    Ok(())
}

/// Checks that a search finds a word of the given event's payload. If that has no plain word, the
/// event's type is searched for.
fn check_search(server: &Process, payloads: &Payloads, event_number: usize) -> Result<()> {
    let payload = serde_json::from_str(payloads.of_event(event_number))?;
    let word = first_word(&payload).unwrap_or("all");

    let search = Call::get(&ORGANIZATION.id(0), format!("/api/search?limit=1&q={word}"));
    let page = Api::of(server).call(search)?;
    ensure!(page["data"][0].is_object(), "a search did not find {word}");
    Ok(())
}

/// Returns the first string in `value` that has nothing but ASCII letters.
fn first_word(value: &Value) -> Option<&str> {
    match value {
        Value::String(text) => {
            let is_word = !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_alphabetic());
            is_word.then_some(text)
        }
        Value::Array(elements) => elements.iter().find_map(first_word),
        Value::Object(members) => members.values().find_map(first_word),
        _ => None,
    }
}
