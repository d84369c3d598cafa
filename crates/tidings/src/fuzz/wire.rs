//! Checks of the parsers of HTTP requests.
//!
//! An input is a request: its headers separated by `|`, then a tab, then its body.

use std::{
    sync::LazyLock,
    time::{Duration, UNIX_EPOCH},
};

use http::{HeaderMap, HeaderName, HeaderValue};
use tidings_core::{Data, EventTime, events::CloudEvent, standard, webhooks};
use tidings_events::{
    catalog::Catalog,
    draft::Draft,
    publication::{self, ContentMode},
    schema::SchemaBudget,
};

use crate::config::{Config, Layer};

const SECRET: &str = "a secret that no seed is signed with";

/// The time at which signatures are made and verified, in Unix seconds.
const NOW_SECONDS: u32 = 1000;

/// The catalogue of a new installation with the default settings.
static CATALOG: LazyLock<Catalog> = LazyLock::new(|| {
    let config = Config::load(Layer::default(), None).unwrap();
    Catalog::empty(config.catalog.clone())
});

/// Checks the parsers of published events, in each form that a request may have.
pub fn events(input: &[u8]) {
    let (headers, body) = parse_request(input);
    if let Ok(event) = CloudEvent::from_json(body) {
        check_round_trip(&event);
    }
    if let Ok(event) = CloudEvent::from_binary_mode(&headers, body) {
        check_round_trip(&event);
    }

    let forms = [
        ContentMode::Json,
        ContentMode::CloudEvent,
        ContentMode::CloudEventBatch,
        ContentMode::BinaryMode(headers),
    ];
    for form in forms {
        let Ok(publication) =
            publication::parse(body, &form, &CATALOG, &SchemaBudget::for_request())
        else {
            continue;
        };
        for draft in publication.drafts {
            check_draft(&draft, &form, body);
        }
    }
}

/// Checks that an event that was accepted can be stored and sent, and that its data is unchanged.
fn check_draft(draft: &Draft, form: &ContentMode, body: &[u8]) {
    // The type and the content type go into headers.
    HeaderValue::from_str(draft.event_type.as_str()).unwrap();
    if let Some(cloud) = &draft.cloud
        && let Some(content_type) = &cloud.data_content_type
    {
        HeaderValue::from_str(content_type).unwrap();
    }

    // PostgreSQL cannot store U+0000.
    for text in [&draft.id, &draft.source, &draft.subject]
        .into_iter()
        .flatten()
    {
        assert!(!text.contains('\0'));
    }

    if let Some(Data::Json(data)) = &draft.data
        && !matches!(form, ContentMode::BinaryMode(_))
    {
        let body = str::from_utf8(body).unwrap();
        assert!(
            body.contains(data.as_str()),
            "the data's bytes were changed"
        );
    }
}

/// Checks the parsers and the verification that a receiver of webhooks uses.
pub fn webhooks(input: &[u8]) {
    let (headers, body) = parse_request(input);
    if let Ok(received) = webhooks::parse_any_webhook_request(body, &headers, "urn:sender") {
        check_round_trip(&received.event);
    }
    if let Ok(delivery) = webhooks::parse_webhook_body(body) {
        let reparsed: EventTime = delivery.sent_at().as_str().parse().unwrap();
        assert_eq!(reparsed, *delivery.sent_at());
    }
    check_event_time(body);
    check_signatures(headers, body);
}

/// A time is kept in a spelling that reads back the same, and means the same instant as it does to jiff.
fn check_event_time(text: &[u8]) {
    let Ok(time) = String::from_utf8_lossy(text).parse::<EventTime>() else {
        return;
    };
    assert_eq!(time.as_str().parse().as_ref(), Ok(&time));
    let portable: EventTime = time.to_portable().as_str().parse().unwrap();
    assert_eq!(portable.timestamp(), time.timestamp());
    if let Ok(instant) = time.as_str().parse::<jiff::Timestamp>() {
        assert_eq!(instant, time.timestamp());
    }
}

/// No input verifies as it is, but it does once a correct signature is added.
fn check_signatures(mut headers: HeaderMap, body: &[u8]) {
    let verifying_keys = [standard::VerifyingKey::from_secret(SECRET).unwrap()];
    let now = UNIX_EPOCH + Duration::from_secs(NOW_SECONDS.into());
    assert!(standard::verify(&verifying_keys, &headers, body, now).is_err());
    assert!(webhooks::verify_webhook_request(body, &headers, SECRET).is_err());

    // Whatever else the header lists, a correct signature among them is found.
    let other_signatures = headers
        .get(standard::SIGNATURE)
        .and_then(|value| value.to_str().ok())
        .unwrap_or_default();
    let signing_keys = [standard::SigningKey::from_secret(SECRET).unwrap()];
    let signature = standard::sign(&signing_keys, "id", NOW_SECONDS.into(), body);
    if other_signatures.matches(' ').count() < 4 {
        let signatures = format!("{other_signatures} {signature}");
        headers.insert(standard::SIGNATURE, signatures.parse().unwrap());
        headers.insert(standard::ID, HeaderValue::from_static("id"));
        headers.insert(standard::TIMESTAMP, NOW_SECONDS.into());
        standard::verify(&verifying_keys, &headers, body, now).unwrap();
    }
}

/// Checks that an event can be written and read back with the same id, time and data. Other
/// attributes may differ, since writing may mend them, such as by replacing a control character.
fn check_round_trip(event: &CloudEvent) {
    let written = event.to_json();
    let read_back = CloudEvent::from_json(&written).unwrap();
    assert_eq!(read_back.id, event.id);
    assert_eq!(read_back.time, event.time);
    assert_eq!(trimmed_data(&read_back), trimmed_data(event));
}

fn trimmed_data(event: &CloudEvent) -> Option<Vec<u8>> {
    let data = event.data.as_ref()?;
    Some(data.to_bytes(None).trim_ascii().to_vec())
}

/// Splits an input into its headers and its body. Headers that are not valid are left out.
fn parse_request(input: &[u8]) -> (HeaderMap, &[u8]) {
    let (head, body) = split_once(input, b'\t').unwrap_or((&[], input));
    let headers = head
        .split(|&byte| byte == b'|')
        .filter_map(parse_header)
        .collect();
    (headers, body)
}

fn parse_header(line: &[u8]) -> Option<(HeaderName, HeaderValue)> {
    let (name, value) = split_once(line, b':')?;
    let name = HeaderName::from_bytes(name).ok()?;
    let value = HeaderValue::from_bytes(value).ok()?;
    Some((name, value))
}

fn split_once(bytes: &[u8], separator: u8) -> Option<(&[u8], &[u8])> {
    let index = bytes.iter().position(|&byte| byte == separator)?;
    Some((&bytes[..index], &bytes[index + 1..]))
}
