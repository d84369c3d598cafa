use http::HeaderMap;
use serde_json::{Value, json};
use tidings_core::{
    Data, Error, JsonText,
    events::{self, CloudEvent, EventData, Extension, data},
};

fn read(mut changes: Value) -> Result<CloudEvent, Error> {
    let mut event = json!({"specversion": "1.0", "id": "1", "source": "/s", "type": "t"});
    event
        .as_object_mut()
        .unwrap()
        .append(changes.as_object_mut().unwrap());
    CloudEvent::from_json(event.to_string().as_bytes())
}

fn binary(more: &[(&'static str, &str)], body: &[u8]) -> Result<CloudEvent, Error> {
    let required = [
        ("ce-specversion", "1.0"),
        ("ce-id", "1"),
        ("ce-source", "/s"),
        ("ce-type", "t"),
    ];
    let headers = required
        .iter()
        .chain(more)
        .map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()));
    CloudEvent::from_binary_mode(&headers.collect::<HeaderMap>(), body)
}

#[track_caller]
pub fn field_of<T: std::fmt::Debug>(result: Result<T, Error>) -> String {
    match result {
        Err(Error::Invalid { field, .. }) => field,
        other => panic!("{other:?}"),
    }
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
        ("time", json!("2026-10-29T20:10Z")),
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
        assert_eq!(field_of(read(json!({name: value}))), name);
    }
    assert_eq!(
        field_of(read(json!({"data": 1, "data_base64": ""}))),
        "data_base64"
    );
    assert_eq!(
        field_of(CloudEvent::from_json(br#"{"id": "1", "id": "2"}"#)),
        "id"
    );
    assert_eq!(field_of(CloudEvent::from_json(b"[]")), "body");
    assert!(matches!(
        CloudEvent::from_json(b"{"),
        Err(Error::NotJson(_))
    ));
}

#[test]
fn a_null_attribute_is_absent_but_null_data_is_data() {
    assert_eq!(
        read(json!({"time": null, "subject": null, "region": null, "data_base64": null})),
        Ok(CloudEvent::new("1", "/s", "t"))
    );
    assert_eq!(read(json!({"data": null})).unwrap().data, json_data("null"));
}

#[test]
fn extensions_keep_their_types_and_a_batch_is_a_vec() {
    let event =
        read(json!({"flag": true, "count": -7, "7": "seven", "data_base64": "AP8="})).unwrap();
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
    assert_eq!(field_of(event.check()), "subject");
    assert_eq!(
        CloudEvent::from_json(&event.to_json())
            .unwrap()
            .subject
            .unwrap(),
        "two\u{fffd}lines"
    );
    assert_eq!(field_of(event.set_extension("data", 1)), "data");
}

#[test]
fn header_values_are_unquoted_and_then_percent_decoded_once() {
    for (sent, meant) in [
        ("Euro%20%e2%82%AC", "Euro €"),
        (r#""a \"b\" %41""#, r#"a "b" A"#),
        ("%2541", "%41"),
        ("100%", "100%"),
    ] {
        assert_eq!(
            binary(&[("ce-subject", sent)], b"")
                .unwrap()
                .subject
                .unwrap(),
            meant
        );
    }
    for (header, value, field) in [
        ("ce-subject", "%C0%A0", "subject"),
        ("ce-id", "again", "id"),
        ("ce-time", "now", "time"),
        ("ce-datacontenttype", "text/plain", "datacontenttype"),
        ("ce-data", "1", "data"),
        ("ce-two-words", "a", "two-words"),
    ] {
        assert_eq!(field_of(binary(&[(header, value)], b"")), field);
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
        let event = binary(
            content_type.map(|value| ("content-type", value)).as_slice(),
            body,
        )
        .unwrap();
        assert_eq!(event.data, expected);
        assert_eq!(event.data.unwrap().to_bytes(content_type), body);
    }
    assert_eq!(
        binary(&[("content-type", "application/json")], b"")
            .unwrap()
            .data,
        None
    );
    assert!(matches!(
        binary(&[("content-type", "application/json")], b"{"),
        Err(Error::NotJson(_))
    ));
}

#[test]
fn a_created_event_has_an_id_and_a_time_and_is_held_to_the_catalogue() {
    let mut task = data::TaskCompleted::new(7, "summarize", data::TaskOutcome::Skipped);
    task.duration_seconds = Some(310.0);
    let create = |source| events::create_event(source, EventData::TaskCompleted(task.clone()));
    let event = create("https://skills.example").unwrap();
    assert!(event.time.is_some() && event.id != create("/s").unwrap().id);
    assert_eq!(
        event.data,
        json_data(r#"{"taskId":7,"skill":"summarize","outcome":"skipped","durationSeconds":310}"#)
    );
    assert_eq!(field_of(create("two words")), "source");

    let entry = data::TimeEntry::new(
        f64::NAN,
        data::Activity::Review,
        jiff::civil::date(2026, 10, 29),
        "ACME-7",
    );
    let unwritable = EventData::TimeEntryCreated(data::TimeEntryCreated::new(entry));
    assert_eq!(
        field_of(events::create_event("/s", unwritable)),
        "data.entry.minutes"
    );
}

#[test]
fn parsing_checks_the_catalogue_and_says_where_and_why() {
    let parse = |event_type, data| {
        events::parse_event(
            &read(json!({"type": event_type, "data": data}))
                .unwrap()
                .to_json(),
        )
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
        assert_eq!(
            parse("tracker.issue.created", data)
                .unwrap_err()
                .to_string(),
            message
        );
    }
    let entry = json!({"minutes": 5, "activity": "other", "date": "2026-10-29", "issue_key": "A-1", "billable": true});
    let EventData::TimeEntryCreated(created) = parse("time.entry.created", json!({"entry": entry}))
        .unwrap()
        .typed_data()
        .unwrap()
    else {
        panic!()
    };
    assert_eq!(
        (&*created.entry.issue_key, &created.entry.other["billable"]),
        ("A-1", &json!(true))
    );
}
