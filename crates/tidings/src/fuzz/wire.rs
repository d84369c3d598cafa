//! Requests: lines of headers, parted by `|`, then a tab, then the body.

use std::{
    sync::LazyLock,
    time::{Duration, UNIX_EPOCH},
};

use futures_util::FutureExt;
use http::{HeaderMap, HeaderName, HeaderValue};
use tidings_core::{Data, EventTime, events::CloudEvent, standard, webhooks};
use tidings_events::{
    catalog::Catalog,
    publication::{self, Form},
    schema::{Budget, Schemas},
};

use crate::config::{Config, Layer};

const SECRET: &str = "a secret that no seed is signed with";

fn cut(bytes: &[u8], at: u8) -> Option<(&[u8], &[u8])> {
    bytes
        .iter()
        .position(|&byte| byte == at)
        .map(|index| (&bytes[..index], &bytes[index + 1..]))
}

fn request(input: &[u8]) -> (HeaderMap, &[u8]) {
    let (head, body) = cut(input, b'\t').unwrap_or((&[], input));
    let header = |(name, value)| {
        Some((
            HeaderName::from_bytes(name).ok()?,
            HeaderValue::from_bytes(value).ok()?,
        ))
    };
    (
        head.split(|&byte| byte == b'|')
            .filter_map(|line| header(cut(line, b':')?))
            .collect(),
        body,
    )
}

/// Writing may mend an event, such as by replacing a control character. What was written reads back
/// as it is.
fn check_written(event: &CloudEvent) {
    let written = event.to_json();
    let again = CloudEvent::from_json(&written).unwrap();
    assert_eq!((&again.id, &again.time), (&event.id, &event.time));
    let trimmed = |event: &CloudEvent| {
        event
            .data
            .as_ref()
            .map(|data| data.to_bytes(None).trim_ascii().to_vec())
    };
    assert_eq!(trimmed(&again), trimmed(event));
}

pub fn events(input: &[u8]) {
    static CATALOG: LazyLock<Catalog> = LazyLock::new(|| {
        let config = Config::load(Layer::default(), None).unwrap();
        Catalog::new(Vec::new(), &config.catalog, &Schemas::default())
            .now_or_never()
            .unwrap()
    });
    let (headers, body) = request(input);
    CloudEvent::from_json(body)
        .iter()
        .chain(&CloudEvent::from_binary_mode(&headers, body))
        .for_each(check_written);

    for form in [
        Form::Json,
        Form::CloudEvent,
        Form::CloudEventBatch,
        Form::BinaryMode(headers),
    ] {
        let Ok(posted) = publication::events(body, &form, &CATALOG, &Budget::for_request()) else {
            continue;
        };
        for draft in posted.drafts {
            // These go into headers, and PostgreSQL cannot store U+0000.
            HeaderValue::from_str(draft.event_type.as_str()).unwrap();
            draft
                .cloud
                .iter()
                .flat_map(|cloud| &cloud.data_content_type)
                .for_each(|it| drop(HeaderValue::from_str(it).unwrap()));
            assert!(
                [&draft.id, &draft.source, &draft.subject]
                    .into_iter()
                    .flatten()
                    .all(|text| !text.contains('\0'))
            );
            if let (Some(Data::Json(data)), false) =
                (&draft.data, matches!(form, Form::BinaryMode(_)))
            {
                assert!(
                    str::from_utf8(body).unwrap().contains(data.as_str()),
                    "the data's bytes were changed"
                );
            }
        }
    }
}

pub fn webhooks(input: &[u8]) {
    let (mut headers, body) = request(input);
    if let Ok(received) = webhooks::parse_any_webhook_request(body, &headers, "urn:sender") {
        check_written(&received.event);
    }
    if let Ok(delivery) = webhooks::parse_webhook_body(body) {
        assert_eq!(
            delivery.sent_at().as_str().parse::<EventTime>().unwrap(),
            *delivery.sent_at()
        );
    }
    if let Ok(time) = String::from_utf8_lossy(body).parse::<EventTime>() {
        assert_eq!(time.as_str().as_bytes(), body);
        assert!(
            time.as_str()
                .parse::<jiff::Timestamp>()
                .ok()
                .is_none_or(|instant| instant == time.timestamp())
        );
    }

    let (keys, now) = (
        [standard::VerifyingKey::from_secret(SECRET).unwrap()],
        UNIX_EPOCH + Duration::from_secs(1000),
    );
    assert!(standard::verify(&keys, &headers, body, now).is_err());
    assert!(webhooks::verify_webhook_request(body, &headers, SECRET).is_err());
    // Whatever else the header lists, a right entry among them is found.
    let others = headers
        .get(standard::SIGNATURE)
        .and_then(|value| value.to_str().ok())
        .unwrap_or_default();
    let signature = standard::sign(
        &[standard::SigningKey::from_secret(SECRET).unwrap()],
        "id",
        1000,
        body,
    );
    if others.matches(' ').count() < 4 {
        headers.insert(
            standard::SIGNATURE,
            format!("{others} {signature}").parse().unwrap(),
        );
        headers.insert(standard::ID, HeaderValue::from_static("id"));
        headers.insert(standard::TIMESTAMP, 1000.into());
        standard::verify(&keys, &headers, body, now).unwrap();
    }
}
