use http::HeaderMap;
use jiff::{Timestamp, tz};
use proptest::{prelude::*, sample::Index};
use tidings_core::{
    Data, JsonText,
    envelope::{Actor, Envelope, Organization},
    events::{self, CloudEvent, data},
    webhooks::{self, Encoding, NewDelivery, TrackerEvent, WebhookDelivery},
};

/// JSON in forms that a parser would not write back the same.
fn json() -> impl Strategy<Value = String> {
    let leaf = prop_oneof![
        r"null|true|-?[1-9][0-9]{0,40}(\.[0-9]{1,3}0)?([eE][+-]?[0-9]{1,3})?",
        r#""([a-zżó🎉/ ]|\\[/nt"\\]|\\u00[0-9a-fA-F]{2}){0,8}""#,
    ];
    leaf.prop_recursive(3, 16, 4, |inner| {
        (
            prop::collection::vec(inner, 0..4),
            "[ \n\t]{0,2}",
            any::<bool>(),
        )
            .prop_map(|(items, space, is_array)| {
                if is_array {
                    return format!("[{space}{}]", items.join(&format!("{space},")));
                }
                let members: Vec<_> = items
                    .iter()
                    .zip(["z", "a", "z", "m"])
                    .map(|(item, name)| format!("\"{name}\":{space}{item}"))
                    .collect();
                format!("{{{}{space}}}", members.join(","))
            })
    })
}

fn comment() -> impl Strategy<Value = data::CommentCreated> {
    (
        "(?s).{0,20}",
        "(?s).{0,20}",
        any::<i64>(),
        -1_000_000..1_000_000,
    )
        .prop_map(|(title, body, id, quarters)| {
            let mut issue = data::Issue::new("A-1", title);
            issue.spent_hours = Some(f64::from(quarters) / 4.0);
            data::CommentCreated::new(issue, data::Comment::new(id, body))
        })
}

fn read_every_way(body: &[u8], headers: &HeaderMap) -> [bool; 5] {
    [
        webhooks::parse_webhook_body(body).is_ok(),
        webhooks::parse_any_webhook_request(body, headers, "/s").is_ok(),
        events::parse_event(body).is_ok(),
        CloudEvent::from_binary_mode(headers, body).is_ok(),
        webhooks::verify_webhook_request(body, headers, "secret").is_ok(),
    ]
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn a_built_delivery_verifies_and_parses_back_and_a_changed_byte_does_not_verify(
        data in comment(), secret in ".{1,80}", second in 0..4_000_000_000i64, hours in -12..14i8, is_escaped: bool,
        place: Index, flip in 1..=255u8,
    ) {
        let mut delivery = NewDelivery::new(TrackerEvent::CommentCreated, &data);
        delivery.sent_at = Timestamp::from_second(second).unwrap();
        delivery.encoding = if is_escaped { Encoding::Escaped } else { Encoding::Unescaped };
        let mut request = webhooks::build_webhook_request(&delivery, &secret, &tz::offset(hours).to_time_zone()).unwrap();
        prop_assert_eq!(webhooks::verify_webhook_request(&request.body, &request.headers, &secret), Ok(()));

        let WebhookDelivery::CommentCreated(parsed) = webhooks::parse_webhook_body(&request.body).unwrap() else { panic!() };
        prop_assert_eq!((&parsed.id, parsed.sent_at.timestamp(), &parsed.data), (&delivery.id, delivery.sent_at, &data));

        let mut signature = request.headers["x-skribly-signature"].as_bytes().to_vec();
        *place.get_mut(&mut signature) ^= flip;
        prop_assert!(webhooks::verify_webhook_signature(&request.body, &String::from_utf8_lossy(&signature), &secret).is_err());
        *place.get_mut(&mut request.body) ^= flip;
        prop_assert!(webhooks::verify_webhook_request(&request.body, &request.headers, &secret).is_err());
    }

    #[test]
    fn a_built_event_verifies_and_parses_back(data in comment(), subject in r"[\p{L}\p{So} ]{1,9}", number: i32) {
        let data = events::EventData::CommentCreated(data);
        let mut event = events::create_event("https://tracker.example", data.clone()).unwrap();
        event.subject = Some(subject);
        event.set_extension("number", number).unwrap();
        let request = webhooks::build_event_request(&event, "secret").unwrap();
        prop_assert_eq!(webhooks::verify_webhook_request(&request.body, &request.headers, "secret"), Ok(()));
        let parsed = events::parse_event(&request.body).unwrap();
        prop_assert_eq!((parsed.typed_data().unwrap(), parsed), (data, event));
    }

    #[test]
    fn data_is_unchanged_in_every_format(json in json(), bytes in prop::collection::vec(any::<u8>(), 0..40)) {
        let (organization, actor) = (Organization { id: "o".into(), name: "O".into(), slug: "o".into() }, Actor::default());
        let text = JsonText::new(&json).unwrap();
        for data in [Data::Json(text.clone()), Data::Binary(bytes.into())] {
            let mut event = CloudEvent::new("1", "/s", "t");
            event.data = Some(data.clone());
            let envelope = Envelope {
                id: "1", event_type: "t", occurred_at: Timestamp::UNIX_EPOCH, organization: &organization,
                resource_name: "resource", resource: None, actor: &actor, data: Some(&data),
            };
            for body in [event.to_json(), envelope.to_json()] {
                prop_assert_eq!(&webhooks::parse_any_webhook_body(&body, "/s").unwrap().data, &event.data);
            }
        }
        let tracker = NewDelivery::new(TrackerEvent::IssueCreated, text).to_json(&tz::TimeZone::UTC).unwrap();
        let ending = format!("\"data\":{json}}}");
        prop_assert!(tracker.ends_with(ending.as_bytes()));
    }

    #[test]
    fn a_damaged_body_or_header_gives_an_error_and_no_panic(
        data in comment(), as_event: bool, junk in json(), noise in prop::collection::vec(any::<u8>(), 0..3),
        start: Index, length in 0..12usize, header in "[ -~]{0,12}",
    ) {
        let request = match as_event {
            true => webhooks::build_event_request(&events::create_event("/s", events::EventData::CommentCreated(data)).unwrap(), "secret"),
            false => webhooks::build_webhook_request(&NewDelivery::new(TrackerEvent::CommentCreated, data), "secret", &tz::TimeZone::UTC),
        };
        let mut request = request.unwrap();
        prop_assert_eq!(read_every_way(&request.body, &request.headers), [!as_event, true, as_event, false, true]);

        request.headers.insert("ce-specversion", "1.0".parse().unwrap());
        for name in ["ce-id", "ce-source", "ce-type", "ce-subject", "content-type"] {
            request.headers.insert(name, header.parse().unwrap());
        }
        for replacement in [junk.as_bytes(), &noise] {
            let (mut body, start) = (request.body.clone(), start.index(request.body.len()));
            body.splice(start..(start + length).min(body.len()), replacement.iter().copied());
            prop_assert_eq!(read_every_way(&body, &request.headers)[4], body == request.body);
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
        [false; 5]
    );
    let mut delivery = NewDelivery::new(TrackerEvent::IssueCreated, ());
    delivery.sent_at = Timestamp::MIN;
    assert!(delivery.to_json(&tz::offset(-12).to_time_zone()).is_err());
}
