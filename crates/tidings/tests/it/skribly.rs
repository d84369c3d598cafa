//! The `skribly` preset, whose schemas must accept the same data as the types in `tidings_core`.

use serde_json::{Value, json};
use tidings_core::{JsonText, events::EventData, webhooks};

use crate::harness::{Reply, SECRET, TestServer, as_str};

const PRESET: &str = "preset = 'skribly'";

/// Returns data of the event type in which every field is present.
fn full_data(event_type: &str) -> Value {
    let named = json!({"id": "a", "name": "A"});
    let person = json!({"id": 1, "name": "A", "email": "a@acme.example"});
    let time = "2026-10-29T20:10:36+01:00";
    let issue = json!({
        "id": 1,
        "key": "A-1",
        "number": 1,
        "title": "T",
        "description": "D",
        "type": named,
        "priority": named,
        "status": {"id": 1, "name": "Open", "category": "todo"},
        "labels": ["bug"],
        "assignee": person,
        "reporter": person,
        "project": {"id": 1, "key": "A", "name": "A"},
        "parent": "A-0",
        "subtasks": 0,
        "estimate_hours": 1.5,
        "spent_hours": 0.5,
        "due_date": "2026-11-01",
        "url": "https://tracker.example/A-1",
        "created_at": time,
        "updated_at": time,
        "closed_at": time,
    });

    match event_type {
        "tracker.issue.created" | "tracker.issue.updated" => json!({"issue": issue}),
        "tracker.issue.deleted" => json!({"issue": {"key": "A-1", "title": "T"}, "actor": "a"}),
        "tracker.comment.created" => {
            json!({"issue": issue, "comment": {"id": 1, "author": "a", "body": "B"}})
        }
        "agent.session.started" => json!({
            "sessionId": "s",
            "startedAt": time,
            "projectId": 1,
            "issueKey": "A-1",
            "model": "m",
            "userId": "u",
        }),
        "agent.session.finished" => json!({
            "sessionId": "s",
            "outcome": "failed",
            "durationSeconds": 1,
            "finishedAt": time,
            "summary": "S",
        }),
        "skills.task.completed" => json!({
            "taskId": "t",
            "skill": "s",
            "outcome": "failure",
            "summary": "S",
            "durationSeconds": 1,
        }),
        "time.entry.created" => json!({
            "entry": {
                "minutes": 5,
                "activity": "other",
                "date": "2026-10-29",
                "issueKey": "A-1",
                "issue_key": "A-1",
            },
        }),
        other => panic!("no data for {other}"),
    }
}

/// Returns the JSON pointer of a value and of everything inside it.
fn pointers(value: &Value) -> Vec<String> {
    let children: Vec<(String, &Value)> = match value {
        Value::Object(members) => members
            .iter()
            .map(|(name, child)| (name.clone(), child))
            .collect(),
        Value::Array(items) => items
            .iter()
            .enumerate()
            .map(|(index, child)| (index.to_string(), child))
            .collect(),
        _ => Vec::new(),
    };

    let mut all = vec![String::new()];
    for (name, child) in children {
        for rest in pointers(child) {
            all.push(format!("/{name}{rest}"));
        }
    }
    all
}

/// Returns copies of `data`, each with one value left out or replaced by another kind of value.
fn mutations(data: &Value) -> Vec<Value> {
    // Fields that hold an enumeration, a date or a time also get strings that are valid or nearly
    // so.
    let constrained_suffixes = ["outcome", "activity", "date", "At"];
    let constrained_strings = "completed failed cancelled success failure skipped \
        development review testing design meeting other \
        2026-02-30 20261029 2026-10-29 \
        2026-10-29T20:10:36 2026-10-29T20:10 2026-10-29t20:10:36.5z";
    let every_kind = json!([
        null, true, 7, -7, 7.0, 1.5, 5_000_000_000u64, "",
        [], ["a"], [7], {}, {"new": 1}, {"other": null},
    ]);

    let mut all = Vec::new();
    for pointer in pointers(data) {
        let mut replacements = every_kind.as_array().unwrap().clone();
        if constrained_suffixes
            .iter()
            .any(|suffix| pointer.ends_with(suffix))
        {
            replacements.extend(constrained_strings.split_whitespace().map(Value::from));
        }
        for replacement in replacements {
            let mut mutation = data.clone();
            *mutation.pointer_mut(&pointer).unwrap() = replacement;
            all.push(mutation);
        }

        if let Some((parent, name)) = pointer.rsplit_once('/') {
            let mut mutation = data.clone();
            if let Value::Object(members) = mutation.pointer_mut(parent).unwrap() {
                members.remove(name);
            }
            all.push(mutation);
        }
    }
    all
}

/// Returns the data on which the schema and the library's type are compared.
fn samples(full: &Value) -> Vec<Value> {
    let mut samples = mutations(full);

    // A time entry has two spellings of its issue key, so each is also tried alone.
    if full.get("entry").is_some() {
        for key in ["issueKey", "issue_key"] {
            let mut with_one_key = full.clone();
            with_one_key["entry"].as_object_mut().unwrap().remove(key);
            samples.extend(mutations(&with_one_key));
        }
    }
    samples
}

/// Parses data into the library's type, or returns `None` if the library rejects it.
fn parse_with_library(event_type: &str, data: &Value) -> Option<EventData> {
    let json = JsonText::new(&data.to_string()).unwrap();
    EventData::parse(event_type, &json).ok()
}

/// Asserts that `full` has every field of the library's type and of the schema. A field that is
/// added to either is not tested until [`full_data`] has it.
async fn assert_has_every_field(server: &TestServer, event_type: &str, full: &Value) {
    let parsed = format!("{:?}", parse_with_library(event_type, full).unwrap());
    assert!(!parsed.contains("None"), "{parsed}");
    assert!(!parsed.contains("other: {\""), "{parsed}");

    let path = format!("/api/event-types/{event_type}");
    let entry = server.acme.get(&path).await.expect_status(200);
    let data_pointers = pointers(full);
    for schema_pointer in pointers(&entry["schema"]) {
        if let Some((_, name)) = schema_pointer.rsplit_once("/properties/")
            && !name.contains('/')
        {
            let suffix = format!("/{name}");
            let is_present = data_pointers
                .iter()
                .any(|pointer| pointer.ends_with(&suffix));
            assert!(is_present, "{name}");
        }
    }
}

#[tokio::test]
async fn the_presets_schemas_and_the_librarys_types_take_and_refuse_the_same_data() {
    let server = TestServer::start(PRESET).await;

    for &event_type in EventData::TYPES {
        let full = full_data(event_type);
        assert_has_every_field(&server, event_type, &full).await;

        for data in samples(&full) {
            // The second event is always rejected, so nothing is stored, and the error says how far
            // the batch got.
            let batch = json!([{"type": event_type, "data": data}, {}]);
            let answer = server.acme.post("/api/events", batch).await;

            let schema_accepts = answer["errors"].get("[1].type").is_some();
            let library_accepts = parse_with_library(event_type, &data).is_some();
            assert_eq!(schema_accepts, library_accepts, "{event_type} {data}");
        }
    }
}

#[tokio::test]
async fn the_preset_has_ten_types_whose_examples_go_out_as_signed_envelopes() {
    let server = TestServer::start(PRESET).await;
    let receiver = server.add_receiver("a", Reply::Status(204)).await;

    let types = server.acme.list("/api/event-types").await;
    assert_eq!(types.len(), EventData::TYPES.len() + 2);

    for (number, entry) in (1..).zip(&types) {
        assert!(entry["description"].is_string());
        assert!(entry["schema"].is_object() || entry["organizationOnly"] == true);

        let event = json!({"type": entry["name"], "data": entry["example"]});
        server
            .acme
            .post("/api/events", event)
            .await
            .expect_status(202);

        let request = receiver.nth_request(number).await;
        assert!(request.is_signed_with(SECRET));
        assert_eq!(
            webhooks::verify_webhook_request(&request.body, &request.headers, SECRET),
            Ok(())
        );
        assert_eq!(
            webhooks::webhook_event_of(&request.headers),
            Some(as_str(&entry["name"]))
        );
        let envelope = webhooks::parse_any_webhook_body(&request.body, "/unused").unwrap();
        assert_eq!(envelope.source, "urn:tidings");
        assert_eq!(request.header("user-agent"), "Skribly-Webhooks/1.0");
    }

    // The short name of a type cannot be published, but an endpoint in the `tracker` format may
    // subscribe to it.
    server
        .acme
        .post("/api/events", json!({"type": "issue.created"}))
        .await
        .expect_invalid("type");
    let fields = json!({"format": "tracker", "eventTypes": ["issue.*", "comment.created"]});
    server
        .acme
        .create_endpoint("b", &receiver.url("/"), fields)
        .await;
}
