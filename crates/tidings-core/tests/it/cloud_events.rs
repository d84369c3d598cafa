//! CloudEvents in the JSON format and in binary mode, and Skribly's catalogue.

use http::HeaderMap;
use serde_json::{Value, json};
use tidings_core::{
    Data, Error, JsonText,
    events::{self, CloudEvent, EventData, Extension, data},
};

use crate::invalid_field;

/// Parses a minimal event, after adding or replacing the members in `changes`.
fn parse_with(mut changes: Value) -> Result<CloudEvent, Error> {
    let mut event = json!({"specversion": "1.0", "id": "1", "source": "/s", "type": "t"});
    event
        .as_object_mut()
        .unwrap()
        .append(changes.as_object_mut().unwrap());
    CloudEvent::from_json(event.to_string().as_bytes())
}

/// Parses a request in binary mode that has the required headers and `more_headers`.
fn parse_binary_mode(
    more_headers: &[(&'static str, &str)],
    body: &[u8],
) -> Result<CloudEvent, Error> {
    let required = [
        ("ce-specversion", "1.0"),
        ("ce-id", "1"),
        ("ce-source", "/s"),
        ("ce-type", "t"),
    ];
    let headers = required
        .iter()
        .chain(more_headers)
        .map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()));
    CloudEvent::from_binary_mode(&headers.collect::<HeaderMap>(), body)
}

fn json_data(text: &str) -> Option<Data> {
    Some(Data::Json(JsonText::new(text).unwrap()))
}

#[test]
fn an_attribute_that_breaks_the_specification_is_named() {
    for (name, value) in [
        ("specversion", json!(null)),
        ("specversion", json!("0.3")),
        ("specversion", json!(1.0)),
        ("id", json!(null)),
        ("id", json!("")),
        ("id", json!(7)),
        ("source", json!("two words")),
        ("type", json!("")),
        ("time", json!("2026-10-29T20:10:36")),
        ("subject", json!("")),
        ("subject", json!("two\nlines")),
        ("subject", json!("\u{fffe}")),
        ("datacontenttype", json!("json")),
        ("datacontenttype", json!("text/plain\r\nx: y")),
        ("dataschema", json!("/relative")),
        ("data_base64", json!("not base64")),
        ("camelCase", json!("a")),
        ("", json!("a")),
        ("fraction", json!(1.5)),
        ("large", json!(1u64 << 31)),
        ("nested", json!({})),
        ("control", json!("\u{85}")),
    ] {
        assert_eq!(invalid_field(parse_with(json!({name: value}))), name);
    }
    assert_eq!(
        invalid_field(parse_with(json!({"data": 1, "data_base64": ""}))),
        "data_base64"
    );
    assert_eq!(
        invalid_field(CloudEvent::from_json(br#"{"id": "1", "id": "2"}"#)),
        "id"
    );
    assert_eq!(invalid_field(CloudEvent::from_json(b"[]")), "body");
    assert!(matches!(
        CloudEvent::from_json(b"{"),
        Err(Error::NotJson(_))
    ));
}

#[test]
fn a_null_attribute_is_absent_but_null_data_is_data() {
    assert_eq!(
        parse_with(json!({"time": null, "subject": null, "region": null, "data_base64": null})),
        Ok(CloudEvent::new("1", "/s", "t"))
    );
    assert_eq!(
        parse_with(json!({"data": null})).unwrap().data,
        json_data("null")
    );
}

#[test]
fn extensions_keep_their_types_and_a_batch_is_a_vec() {
    let event = parse_with(json!({"flag": true, "count": -7, "7": "seven", "data_base64": "AP8="}))
        .unwrap();
    let expected = [
        ("7", &Extension::from("seven")),
        ("count", &Extension::Integer(-7)),
        ("flag", &true.into()),
    ];
    assert!(event.extensions().eq(expected));
    assert_eq!(event.data, Some(Data::Binary([0, 255].into())));

    let batch = serde_json::to_string(&[&event, &event]).unwrap();
    assert_eq!(
        serde_json::from_str::<Vec<CloudEvent>>(&batch).unwrap(),
        [event.clone(), event]
    );
}

#[test]
fn what_is_written_is_valid_whatever_text_it_was_given() {
    let mut event = CloudEvent::new("1", "/s", "t");
    event.subject = Some("two\nlines".into());
    assert_eq!(invalid_field(event.check()), "subject");

    let written = CloudEvent::from_json(&event.to_json()).unwrap();
    assert_eq!(written.subject.unwrap(), "two\u{fffd}lines");
    assert_eq!(invalid_field(event.set_extension("data", 1)), "data");
}

#[test]
fn header_values_are_unquoted_and_then_percent_decoded_once() {
    for (sent, meant) in [
        ("Euro%20%e2%82%AC", "Euro €"),
        (r#""a \"b\" %41""#, r#"a "b" A"#),
        ("%2541", "%41"),
        ("100%", "100%"),
    ] {
        let event = parse_binary_mode(&[("ce-subject", sent)], b"").unwrap();
        assert_eq!(event.subject.unwrap(), meant);
    }
    for (header, value, field) in [
        ("ce-subject", "%C0%A0", "subject"),
        ("ce-id", "again", "id"),
        ("ce-time", "now", "time"),
        ("ce-datacontenttype", "text/plain", "datacontenttype"),
        ("ce-data", "1", "data"),
        ("ce-two-words", "a", "two-words"),
    ] {
        assert_eq!(
            invalid_field(parse_binary_mode(&[(header, value)], b"")),
            field
        );
    }
}

#[test]
fn the_content_type_says_whether_a_body_is_json_text_or_binary() {
    let bytes = |bytes: &[u8]| Some(Data::Binary(bytes.into()));
    for (content_type, body, expected) in [
        (
            Some("application/vnd.a+JSON; charset=utf-8"),
            &b" {\"a\": 1.10}\n"[..],
            json_data(" {\"a\": 1.10}\n"),
        ),
        (Some("text/plain"), b"{}\n", json_data(r#""{}\n""#)),
        (Some("application/xml"), b"<a/>", json_data(r#""<a/>""#)),
        (Some("text/plain"), b"\xff", bytes(b"\xff")),
        (Some("text/plain; charset=utf-16le"), b"a\0", bytes(b"a\0")),
        (Some("image/png"), b"{}", bytes(b"{}")),
        (None, b"{}", json_data("{}")),
        (None, b"{", bytes(b"{")),
    ] {
        let header = content_type.map(|value| ("content-type", value));
        let event = parse_binary_mode(header.as_slice(), body).unwrap();
        assert_eq!(event.data, expected);
        assert_eq!(event.data.unwrap().to_bytes(content_type), body);
    }

    let json_type = [("content-type", "application/json")];
    assert_eq!(parse_binary_mode(&json_type, b"").unwrap().data, None);
    assert!(matches!(
        parse_binary_mode(&json_type, b"{"),
        Err(Error::NotJson(_))
    ));
}

#[test]
fn a_created_event_has_an_id_and_a_time_and_is_checked_against_the_catalogue() {
    let mut task = data::TaskCompleted::new(7, "summarize", data::TaskOutcome::Skipped);
    task.duration_seconds = Some(310.0);
    let create = |source| events::create_event(source, EventData::TaskCompleted(task.clone()));
    let event = create("https://skills.example").unwrap();
    assert!(event.time.is_some());
    assert_ne!(event.id, create("/s").unwrap().id);
    assert_eq!(
        event.data,
        json_data(r#"{"taskId":7,"skill":"summarize","outcome":"skipped","durationSeconds":310}"#)
    );
    assert_eq!(invalid_field(create("two words")), "source");

    let entry = data::TimeEntry::new(
        f64::NAN,
        data::Activity::Review,
        jiff::civil::date(2026, 10, 29),
        "ACME-7",
    );
    let unwritable = EventData::TimeEntryCreated(data::TimeEntryCreated::new(entry));
    assert_eq!(
        invalid_field(events::create_event("/s", unwritable)),
        "data.entry.minutes"
    );
}

#[test]
fn parsing_checks_the_catalogue_and_says_where_and_why() {
    let parse = |event_type, data| {
        let event = parse_with(json!({"type": event_type, "data": data})).unwrap();
        events::parse_event(&event.to_json())
    };
    assert_eq!(
        parse("other", json!({})),
        Err(Error::UnknownType("other".into()))
    );
    for (data, message) in [
        (json!([]), "data must be an object"),
        (
            json!({"issue": {"key": "A-1"}}),
            "data.issue.title is required",
        ),
        (
            json!({"issue": {"key": "A-1", "title": "", "labels": ["a", 1]}}),
            "data.issue.labels[1] must be a string",
        ),
        (
            json!({"issue": {"key": "A-1", "title": "", "id": true}}),
            "data.issue.id must be a number or a string",
        ),
    ] {
        let error = parse("tracker.issue.created", data).unwrap_err();
        assert_eq!(error.to_string(), message);
    }

    let entry = json!({
        "minutes": 5,
        "activity": "other",
        "date": "2026-10-29",
        "issue_key": "A-1",
        "billable": true,
    });
    let event = parse("time.entry.created", json!({"entry": entry})).unwrap();
    let EventData::TimeEntryCreated(created) = event.typed_data().unwrap() else {
        panic!("the data is of another type")
    };
    assert_eq!(created.entry.issue_key, "A-1");
    assert_eq!(created.entry.other["billable"], json!(true));
}
