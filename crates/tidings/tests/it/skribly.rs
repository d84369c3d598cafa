//! The `skribly` preset, and that its schemas and the library's types say the same.

use serde_json::{Value, json};
use tidings_core::{JsonText, events::EventData, webhooks};

use crate::rig::{Reply, Rig, SECRET, text};

const PRESET: &str = "preset = 'skribly'";

/// Each type's data with every field there is.
fn full_data(event_type: &str) -> Value {
    let (named, person) = (
        json!({"id": "a", "name": "A"}),
        json!({"id": 1, "name": "A", "email": "a@acme.example"}),
    );
    let time = "2026-10-29T20:10:36+01:00";
    let issue = json!({
        "id": 1, "key": "A-1", "number": 1, "title": "T", "description": "D", "type": named, "priority": named,
        "status": {"id": 1, "name": "Open", "category": "todo"}, "labels": ["bug"], "assignee": person, "reporter": person,
        "project": {"id": 1, "key": "A", "name": "A"}, "parent": "A-0", "subtasks": 0, "estimate_hours": 1.5,
        "spent_hours": 0.5, "due_date": "2026-11-01", "url": "https://tracker.example/A-1", "created_at": time,
        "updated_at": time, "closed_at": time,
    });
    match event_type {
        "tracker.issue.created" | "tracker.issue.updated" => json!({"issue": issue}),
        "tracker.issue.deleted" => json!({"issue": {"key": "A-1", "title": "T"}, "actor": "a"}),
        "tracker.comment.created" => {
            json!({"issue": issue, "comment": {"id": 1, "author": "a", "body": "B"}})
        }
        "agent.session.started" => {
            json!({"sessionId": "s", "startedAt": time, "projectId": 1, "issueKey": "A-1", "model": "m", "userId": "u"})
        }
        "agent.session.finished" => {
            json!({"sessionId": "s", "outcome": "failed", "durationSeconds": 1, "finishedAt": time, "summary": "S"})
        }
        "skills.task.completed" => {
            json!({"taskId": "t", "skill": "s", "outcome": "failure", "summary": "S", "durationSeconds": 1})
        }
        "time.entry.created" => {
            json!({"entry": {"minutes": 5, "activity": "other", "date": "2026-10-29", "issueKey": "A-1", "issue_key": "A-1"}})
        }
        other => panic!("no data for {other}"),
    }
}

/// The JSON pointer of every part of a value.
fn pointers(value: &Value) -> Vec<String> {
    let parts: Vec<(String, &Value)> = match value {
        Value::Object(members) => members
            .iter()
            .map(|(name, part)| (name.clone(), part))
            .collect(),
        Value::Array(items) => items
            .iter()
            .enumerate()
            .map(|(index, part)| (index.to_string(), part))
            .collect(),
        _ => Vec::new(),
    };
    let below = parts.into_iter().flat_map(|(name, part)| {
        pointers(part)
            .into_iter()
            .map(move |rest| format!("/{name}{rest}"))
    });
    std::iter::once(String::new()).chain(below).collect()
}

/// `data` with one part left out, or replaced by each kind of value.
fn mutations(data: &Value) -> Vec<Value> {
    let words = "completed failed cancelled success failure skipped development review testing design meeting other \
                 2026-02-30 20261029 2026-10-29 2026-10-29T20:10:36 2026-10-29T20:10Z 2026-10-29t20:10:36.5z";
    let kinds = json!([null, true, 7, -7, 7.0, 1.5, 5_000_000_000u64, "", [], ["a"], [7], {}, {"new": 1}, {"other": null}]);
    let mut all = Vec::new();
    for pointer in pointers(data) {
        let is_worded = ["outcome", "activity", "date", "At"]
            .iter()
            .any(|end| pointer.ends_with(end));
        let words = words
            .split_whitespace()
            .filter(|_| is_worded)
            .map(Value::from);
        for replacement in kinds.as_array().unwrap().iter().cloned().chain(words) {
            all.push(data.clone());
            *all.last_mut().unwrap().pointer_mut(&pointer).unwrap() = replacement;
        }
        if let Some((parent, name)) = pointer.rsplit_once('/') {
            all.push(data.clone());
            all.last_mut()
                .unwrap()
                .pointer_mut(parent)
                .unwrap()
                .as_object_mut()
                .map(|members| members.remove(name));
        }
    }
    all
}

fn typed(event_type: &str, data: &Value) -> Option<EventData> {
    EventData::parse(event_type, &JsonText::new(&data.to_string()).unwrap()).ok()
}

#[tokio::test]
async fn the_presets_schemas_and_the_librarys_types_take_and_refuse_the_same_data() {
    let rig = Rig::start(PRESET).await;
    for &event_type in EventData::TYPES {
        // A field added to either side is not tried below until the full data has it.
        let full = full_data(event_type);
        let shown = format!("{:?}", typed(event_type, &full).unwrap());
        assert!(
            !shown.contains("None") && !shown.contains("other: {\""),
            "{shown}"
        );
        let schema = rig
            .acme
            .get(&format!("/api/event-types/{event_type}"))
            .await
            .is(200)["schema"]
            .take();
        for (_, name) in pointers(&schema)
            .iter()
            .filter_map(|pointer| pointer.rsplit_once("/properties/"))
        {
            assert!(
                name.contains('/')
                    || pointers(&full)
                        .iter()
                        .any(|pointer| pointer.ends_with(&format!("/{name}"))),
                "{name}"
            );
        }

        let mut samples = mutations(&full);
        for key in ["issueKey", "issue_key"]
            .into_iter()
            .filter(|_| full.get("entry").is_some())
        {
            let mut with_one_key = full.clone();
            with_one_key["entry"].as_object_mut().unwrap().remove(key);
            samples.extend(mutations(&with_one_key));
        }
        for data in samples {
            // The second event is always refused, so nothing is stored, and the error says how far
            // the batch got.
            let answer = rig
                .acme
                .post(
                    "/api/events",
                    json!([{"type": event_type, "data": data}, {}]),
                )
                .await;
            assert_eq!(
                answer["errors"].get("[1].type").is_some(),
                typed(event_type, &data).is_some(),
                "{event_type} {data}"
            );
        }
    }
}

#[tokio::test]
async fn the_preset_has_ten_types_whose_examples_go_out_as_signed_envelopes() {
    let rig = Rig::start(PRESET).await;
    let receiver = rig.receiver("a", Reply::Status(204)).await;
    let types = rig.acme.list("/api/event-types").await;
    assert_eq!(types.len(), EventData::TYPES.len() + 2);
    for (number, entry) in (1..).zip(&types) {
        assert!(
            entry["description"].is_string()
                && (entry["schema"].is_object() || entry["organizationOnly"] == true)
        );
        rig.acme
            .post(
                "/api/events",
                json!({"type": entry["name"], "data": entry["example"]}),
            )
            .await
            .is(202);

        let request = receiver.request(number).await;
        assert!(request.is_signed_with(SECRET));
        assert_eq!(
            webhooks::verify_webhook_request(&request.body, &request.headers, SECRET),
            Ok(())
        );
        assert_eq!(
            webhooks::webhook_event_of(&request.headers),
            Some(text(&entry["name"]))
        );
        assert_eq!(
            webhooks::parse_any_webhook_body(&request.body, "/unused")
                .unwrap()
                .source,
            "urn:tidings"
        );
        assert_eq!(request.header("user-agent"), "Skribly-Webhooks/1.0");
    }
    rig.acme
        .post("/api/events", json!({"type": "issue.created"}))
        .await
        .is_invalid("type");
    rig.acme
        .subscribe(
            "b",
            &receiver.url("/"),
            json!({"format": "tracker", "eventTypes": ["issue.*", "comment.created"]}),
        )
        .await;
}
