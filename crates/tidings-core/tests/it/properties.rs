//! Properties that hold for generated input: what is built is read back, and no damage causes a
//! panic.

use http::HeaderMap;
use jiff::{Timestamp, tz};
use proptest::{prelude::*, sample::Index};
use tidings_core::{
    Data, JsonText,
    envelope::{Actor, Envelope, Organization},
    events::{self, CloudEvent, data},
    webhooks::{self, Encoding, NewDelivery, Request, TrackerEvent, WebhookDelivery},
};

/// Generates JSON in forms that a parser would not write back the same.
fn unusual_json() -> impl Strategy<Value = String> {
    let leaf = prop_oneof![
        r"null|true|-?[1-9][0-9]{0,40}(\.[0-9]{1,3}0)?([eE][+-]?[0-9]{1,3})?",
        r#""([a-zżó🎉/ ]|\\[/nt"\\]|\\u00[0-9a-fA-F]{2}){0,8}""#,
    ];
    leaf.prop_recursive(3, 16, 4, |inner| {
        let items = prop::collection::vec(inner, 0..4);
        (items, "[ \n\t]{0,2}", any::<bool>()).prop_map(|(items, space, is_array)| {
            if is_array {
                json_array(&items, &space)
            } else {
                json_object(&items, &space)
            }
        })
    })
}

fn json_array(items: &[String], space: &str) -> String {
    let separator = format!("{space},");
    format!("[{space}{}]", items.join(&separator))
}

/// Writes an object whose keys are out of order, and may repeat.
fn json_object(values: &[String], space: &str) -> String {
    let members: Vec<_> = values
        .iter()
        .zip(["z", "a", "z", "m"])
        .map(|(value, name)| format!("\"{name}\":{space}{value}"))
        .collect();
    format!("{{{}{space}}}", members.join(","))
}

fn comment() -> impl Strategy<Value = data::CommentCreated> {
    let text = "(?s).{0,20}";
    let quarter_hours = -1_000_000..1_000_000;
    (text, text, any::<i64>(), quarter_hours).prop_map(|(title, body, id, quarter_hours)| {
        let mut issue = data::Issue::new("A-1", title);
        issue.spent_hours = Some(f64::from(quarter_hours) / 4.0);
        data::CommentCreated::new(issue, data::Comment::new(id, body))
    })
}

/// Which of the library's ways of reading a request accept it.
#[derive(Debug, Default, PartialEq)]
struct Accepted {
    as_delivery: bool,
    as_any_format: bool,
    as_event: bool,
    in_binary_mode: bool,
    signature: bool,
}

fn read_every_way(body: &[u8], headers: &HeaderMap) -> Accepted {
    Accepted {
        as_delivery: webhooks::parse_webhook_body(body).is_ok(),
        as_any_format: webhooks::parse_any_webhook_request(body, headers, "/s").is_ok(),
        as_event: events::parse_event(body).is_ok(),
        in_binary_mode: CloudEvent::from_binary_mode(headers, body).is_ok(),
        signature: webhooks::verify_webhook_request(body, headers, "secret").is_ok(),
    }
}

/// Builds a request about a comment, either as a CloudEvent or as a Tracker's delivery.
fn comment_request(data: data::CommentCreated, as_event: bool) -> Request {
    if as_event {
        let event = events::create_event("/s", events::EventData::CommentCreated(data)).unwrap();
        webhooks::build_event_request(&event, "secret").unwrap()
    } else {
        let delivery = NewDelivery::new(TrackerEvent::CommentCreated, data);
        webhooks::build_webhook_request(&delivery, "secret", &tz::TimeZone::UTC).unwrap()
    }
}

proptest! {
    #![proptest_config(crate::seeded_config())]

    #[test]
    fn a_built_delivery_verifies_and_parses_back_and_a_changed_byte_does_not_verify(
        data in comment(),
        secret in ".{1,80}",
        second in 0..4_000_000_000i64,
        offset_hours in -12..14i8,
        is_escaped: bool,
        position: Index,
        flip in 1..=255u8,
    ) {
        let mut delivery = NewDelivery::new(TrackerEvent::CommentCreated, &data);
        delivery.sent_at = Timestamp::from_second(second).unwrap();
        delivery.encoding = if is_escaped { Encoding::Escaped } else { Encoding::Unescaped };
        let time_zone = tz::offset(offset_hours).to_time_zone();
        let request = webhooks::build_webhook_request(&delivery, &secret, &time_zone).unwrap();
        let Request { headers, mut body, .. } = request;
        prop_assert_eq!(webhooks::verify_webhook_request(&body, &headers, &secret), Ok(()));

        let parsed = webhooks::parse_webhook_body(&body).unwrap();
        let WebhookDelivery::CommentCreated(parsed) = parsed else {
            panic!("the delivery is of another event")
        };
        prop_assert_eq!(&parsed.id, &delivery.id);
        prop_assert_eq!(parsed.sent_at.timestamp(), delivery.sent_at);
        prop_assert_eq!(&parsed.data, &data);

        let mut signature = headers["x-skribly-signature"].as_bytes().to_vec();
        *position.get_mut(&mut signature) ^= flip;
        let signature = String::from_utf8_lossy(&signature);
        prop_assert!(webhooks::verify_webhook_signature(&body, &signature, &secret).is_err());

        *position.get_mut(&mut body) ^= flip;
        prop_assert!(webhooks::verify_webhook_request(&body, &headers, &secret).is_err());
    }

    #[test]
    fn a_built_event_verifies_and_parses_back(
        data in comment(),
        subject in r"[\p{L}\p{So} ]{1,9}",
        number: i32,
    ) {
        let data = events::EventData::CommentCreated(data);
        let mut event = events::create_event("https://tracker.example", data.clone()).unwrap();
        event.subject = Some(subject);
        event.set_extension("number", number).unwrap();

        let request = webhooks::build_event_request(&event, "secret").unwrap();
        let verified = webhooks::verify_webhook_request(&request.body, &request.headers, "secret");
        prop_assert_eq!(verified, Ok(()));

        let parsed = events::parse_event(&request.body).unwrap();
        prop_assert_eq!(parsed.typed_data().unwrap(), data);
        prop_assert_eq!(parsed, event);
    }

    #[test]
    fn data_is_unchanged_in_every_format(
        json in unusual_json(),
        bytes in prop::collection::vec(any::<u8>(), 0..40),
    ) {
        let organization = Organization { id: "o".into(), name: "O".into(), slug: "o".into() };
        let actor = Actor::default();
        let text = JsonText::new(&json).unwrap();

        for data in [Data::Json(text.clone()), Data::Binary(bytes.into())] {
            let mut event = CloudEvent::new("1", "/s", "t");
            event.data = Some(data.clone());
            let envelope = Envelope {
                id: "1",
                event_type: "t",
                occurred_at: Timestamp::UNIX_EPOCH,
                organization: &organization,
                resource_name: "resource",
                resource: None,
                actor: &actor,
                data: Some(&data),
            };
            for body in [event.to_json(), envelope.to_json()] {
                let parsed = webhooks::parse_any_webhook_body(&body, "/s").unwrap();
                prop_assert_eq!(&parsed.data, &event.data);
            }
        }

        let delivery = NewDelivery::new(TrackerEvent::IssueCreated, text);
        let tracker_body = delivery.to_json(&tz::TimeZone::UTC).unwrap();
        let ending = format!("\"data\":{json}}}");
        prop_assert!(tracker_body.ends_with(ending.as_bytes()));
    }

    #[test]
    fn a_damaged_body_or_header_gives_an_error_and_no_panic(
        data in comment(),
        as_event: bool,
        junk in unusual_json(),
        noise in prop::collection::vec(any::<u8>(), 0..3),
        start: Index,
        length in 0..12usize,
        header in "[ -~]{0,12}",
    ) {
        let mut request = comment_request(data, as_event);
        let expected = Accepted {
            as_delivery: !as_event,
            as_any_format: true,
            as_event,
            in_binary_mode: false,
            signature: true,
        };
        prop_assert_eq!(read_every_way(&request.body, &request.headers), expected);

        request.headers.insert("ce-specversion", "1.0".parse().unwrap());
        for name in ["ce-id", "ce-source", "ce-type", "ce-subject", "content-type"] {
            request.headers.insert(name, header.parse().unwrap());
        }

        let start = start.index(request.body.len());
        let end = (start + length).min(request.body.len());
        for replacement in [junk.as_bytes(), &noise] {
            let mut body = request.body.clone();
            body.splice(start..end, replacement.iter().copied());
            let accepted = read_every_way(&body, &request.headers);
            prop_assert_eq!(accepted.signature, body == request.body);
        }
    }
}

#[test]
fn extreme_nesting_and_times_give_errors() {
    let deep = format!("{}{}", "[".repeat(200_000), "]".repeat(200_000));
    let body = format!(
        r#"{{"id":"1","event":"issue.created","sent_at":"2026-10-29T20:10:36Z","data":{{"other":{deep}}}}}"#
    );
    assert_eq!(
        read_every_way(body.as_bytes(), &HeaderMap::new()),
        Accepted::default()
    );

    let mut delivery = NewDelivery::new(TrackerEvent::IssueCreated, ());
    delivery.sent_at = Timestamp::MIN;
    assert!(delivery.to_json(&tz::offset(-12).to_time_zone()).is_err());
}
