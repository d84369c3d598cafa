//! Checks random filters over random events against a model, for each list and each way to page it.

use fastrand::Rng;
use serde_json::{Value, json};

use crate::harness::{ApiClient, TestServer, as_str, sequences};

const SETTINGS: &str = "[event_types.'a.b']\naudit = true\n[event_types.'a.b.c']\naudit = true";

/// The stream starts here, so that its events fall in two blocks of the search index.
const START_SEQUENCE: i64 = 32730;
/// Each of eight rounds adds ten published events and one system event.
const LAST_SEQUENCE: i64 = START_SEQUENCE + 8 * 11;

const TYPES: &[&str] = &["a.b", "a.b.c", "ab", "System.x", "a.*", "a.b.*", "*"];
const RESOURCES: &[&str] = &["r", "R"];
const SUBJECTS: &[&str] = &["s", "s 1", "'%"];
const ACTORS: &[&str] = &["u", "ż"];
const TIMES: &[&str] = &["2026-07-18T10:00:02.000Z", "2026-07-18T10:00:05.000Z"];

/// The query parameters that filter events, each with the values to try.
const PARAMETERS: [(&str, &[&str]); 7] = [
    ("type", TYPES),
    ("resourceId", RESOURCES),
    ("subject", SUBJECTS),
    ("actorId", ACTORS),
    ("id", &["0", "7"]),
    ("since", TIMES),
    ("until", TIMES),
];

/// Query parameters and their values, all of which an event must match.
type Filter = Vec<(&'static str, &'static str)>;

/// Models one parameter of a filter.
fn matches_parameter(event: &Value, name: &str, value: &str) -> bool {
    match name {
        "type" => match value.strip_suffix('*') {
            Some(prefix) => as_str(&event["type"]).starts_with(prefix),
            None => event["type"] == value,
        },
        "resourceId" => event["resource"]["id"] == value,
        "actorId" => event["actor"]["id"] == value,
        "since" => as_str(&event["receivedAt"]) >= value,
        "until" => as_str(&event["receivedAt"]) < value,
        field => event[field] == value,
    }
}

fn matches_filter(event: &Value, filter: &Filter) -> bool {
    filter
        .iter()
        .all(|(name, value)| matches_parameter(event, name, value))
}

fn pick_or_none(random: &mut Rng, values: &[&'static str]) -> Option<&'static str> {
    values.get(random.usize(..=values.len())).copied()
}

fn random_event(random: &mut Rng, round: usize, id: usize) -> Value {
    let event_type = match pick_or_none(random, TYPES) {
        Some(name) if !name.contains('*') => name,
        _ => "a.b",
    };
    json!({
        "type": event_type,
        "resourceId": pick_or_none(random, RESOURCES),
        "subject": pick_or_none(random, SUBJECTS),
        "actor": {"id": pick_or_none(random, ACTORS)},
        "id": id.to_string(),
        "source": round.to_string(),
        "recipients": ["reader"],
    })
}

fn random_filter(random: &mut Rng) -> Filter {
    let mut filter = Filter::new();
    for (name, values) in PARAMETERS {
        if random.usize(..4) == 0 {
            filter.push((name, values[random.usize(..values.len())]));
        }
    }
    filter
}

async fn publish_random_events(server: &TestServer, random: &mut Rng) {
    let sql = format!("UPDATE streams SET sequence = {START_SEQUENCE} WHERE organization = 1");
    server.store.execute_sql(&sql);
    for id in RESOURCES {
        let path = format!("/api/resources/{id}?publish=false");
        server.acme.put(&path, json!({})).await.expect_status(201);
    }

    for round in 0..8 {
        let batch = (0..10).map(|id| random_event(random, round, id)).collect();
        server
            .acme
            .post("/api/events", batch)
            .await
            .expect_status(202);
        // Creating a key publishes a system event, which a viewer may not see.
        server
            .operator
            .client_with_new_key("acme", &["event:read"])
            .await;
        server.advance_secs(1);
    }
    server.wait_for_readers().await;
}

/// Reads a list oldest first, and begins each page after the `lastSequence` of the one before.
async fn read_by_position(api: &ApiClient, path: &str) -> Vec<i64> {
    let mut seen = Vec::new();
    let mut after = 0;
    while after != LAST_SEQUENCE {
        let page = api
            .get(&format!("{path}&after={after}"))
            .await
            .expect_status(200);
        seen.extend(sequences(page["data"].as_array().unwrap()));
        after = page["lastSequence"].as_i64().unwrap();
    }
    seen
}

/// Checks that each way to page `/api/events` gives the events `expected`, which are newest first.
async fn assert_events_match(viewer: &ApiClient, query: &str, expected: &[Value]) {
    let path = format!("/api/events?{query}");

    let newest_first = sequences(expected);
    let by_cursor = viewer.list_all(&path).await;
    assert_eq!(sequences(&by_cursor), newest_first, "{path}");

    let page_at_offset: Vec<_> = newest_first.iter().copied().skip(9).take(7).collect();
    let by_offset = viewer.list(&format!("{path}&offset=9")).await;
    assert_eq!(sequences(&by_offset), page_at_offset, "{path}");

    let oldest_first: Vec<_> = newest_first.into_iter().rev().collect();
    let by_cursor = viewer.list_all(&format!("{path}&after=0")).await;
    assert_eq!(sequences(&by_cursor), oldest_first, "{path}");

    let by_position = read_by_position(viewer, &path).await;
    assert_eq!(by_position, oldest_first, "{path}");
}

/// Checks that the audit log has an entry for each of `events` whose type is audited.
async fn assert_audit_log_matches(server: &TestServer, query: &str, mut events: Vec<Value>) {
    events.retain(|event| matches_parameter(event, "type", "a.*"));

    let mut entries = server.acme.list_all(&format!("/api/audit?{query}")).await;
    entries.retain(|entry| entry["action"] != "system.key.created");
    assert_eq!(sequences(&entries), sequences(&events), "{query}");
}

#[tokio::test]
async fn any_filter_gives_the_same_events_by_cursor_offset_and_position() {
    let server = TestServer::start(SETTINGS).await;
    let mut random = Rng::with_seed(7);
    publish_random_events(&server, &mut random).await;
    let viewer = server.operator.client_for_user("reader", "viewer").await;
    let all_events = viewer.list_all("/api/events?limit=200").await;
    assert_eq!(all_events.len(), 80);

    for round in 0..120 {
        if round == 60 {
            // From here on, the newest part of the stream counts as not yet in the search index.
            let sql = "UPDATE search_positions SET sequence = sequence - 30 WHERE organization = 1";
            server.store.execute_sql(sql);
        }

        let filter = random_filter(&mut random);
        let mut expected = all_events.clone();
        expected.retain(|event| matches_filter(event, &filter));
        let mut parameters = filter;
        parameters.push(("limit", "7"));
        let query = serde_urlencoded::to_string(parameters).unwrap();

        assert_events_match(&viewer, &query, &expected).await;

        // The inbox and the audit log have no `id` parameter.
        if !query.contains("id=") {
            let items = viewer.list_all(&format!("/api/inbox?{query}")).await;
            assert_eq!(sequences(&items), sequences(&expected), "{query}");
            assert_audit_log_matches(&server, &query, expected).await;
        }
    }
}
