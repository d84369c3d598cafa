//! Short texts: URLs, headers' values, types, and what is searched for.

use std::time::Duration;

use serde_json::Value;
use tidings_engine::{
    Time,
    address::AddressPolicy,
    destination::Destination,
    health::{HealthRules, ReceiverSignal},
    routing::TypePattern,
    search::{self, Words},
};
use tidings_events::{notify, trace};
use tidings_operations::audit::export;
use tidings_pipeline::audit_chain;
use tidings_store::PostgresUrl;
use url::Url;

use super::tree;

pub fn addresses(input: &[u8]) {
    let Ok(text) = str::from_utf8(input) else {
        return;
    };
    if let Ok(destination) = Destination::parse(
        text,
        &AddressPolicy {
            allow_http: true,
            allowed: Vec::new(),
        },
    ) {
        // What a browser would show the customer is where it goes, and it can be sent.
        let url = Url::parse(text).unwrap();
        assert_eq!(
            (url.authority(), url.port_or_known_default()),
            (&*destination.authority, Some(destination.origin.port))
        );
        http::HeaderValue::from_str(&destination.authority).unwrap();
        assert_eq!(
            destination.target.parse::<http::Uri>().unwrap().to_string(),
            destination.target
        );
    }
    let (rules, now) = (
        HealthRules {
            honor_retry_after: true,
            auto_disable: true,
        },
        Time(1_700_000_000_000),
    );
    if let Some(ReceiverSignal::WaitUntil(until)) = rules.signal(Some(429), Some(text), now) {
        assert!(now < until && until <= now + Duration::from_hours(1));
    }
    if let Ok(pattern) = TypePattern::try_from(text.to_owned()) {
        assert_eq!(pattern.to_string(), text);
    }
    if let Some(parent) = trace::checked(text) {
        assert_eq!(http::HeaderValue::from_str(&parent).unwrap().len(), 55);
    }
    let base = Url::parse("https://app.example/").unwrap();
    if notify::is_link(text) {
        let link = base.join(text).unwrap();
        assert!(
            link.scheme().starts_with("http")
                && (!text.starts_with('/') || link.origin() == base.origin())
        );
    }
    assert!(audit_chain::sequence_of(text).is_none_or(|sequence| sequence >= 0));
    // With those keys, it would read the files that they name.
    if let Some(rest) = text
        .strip_prefix("postgres://")
        .filter(|rest| !rest.contains("ssl") && !rest.contains("hunter"))
    {
        let url = format!("postgres://user:hunter2@{rest}").parse::<PostgresUrl>();
        assert!(
            !url.map_or_else(|error| error.to_string(), |url| url.to_string())
                .contains("hunter2")
        );
    }
}

fn strings(value: &Value) -> Vec<&str> {
    match value {
        Value::String(text) => vec![text],
        Value::Array(items) => items.iter().flat_map(strings).collect(),
        Value::Object(members) => members.values().flat_map(strings).collect(),
        _ => Vec::new(),
    }
}

pub fn search(input: &[u8]) {
    let Ok(text) = str::from_utf8(input) else {
        return;
    };
    // The store puts these into a query of the database's own, with no escapes.
    let words = Vec::from_iter(
        search::parse(text)
            .into_iter()
            .flat_map(|phrase| phrase.words),
    );
    let is_plain = |letter: char| !letter.is_ascii() || letter.is_ascii_alphanumeric();
    assert!(
        words
            .iter()
            .all(|word| !word.is_empty() && word.chars().all(is_plain))
    );

    let mut found = Words::default();
    found.add_json(text);
    for string in tree(text).iter().flat_map(strings) {
        let mut own = Words::default();
        own.add(string);
        assert!(
            own.iter().all(|word| found.iter().any(|it| it == word)),
            "{string} cannot be found"
        );
    }

    let cell = export::cell(Some(&text.into()));
    assert!(
        cell.split([';', '\t', '\r', '\n'])
            .all(|part| !part.trim_start().starts_with(['=', '+', '-', '@']))
    );
}
