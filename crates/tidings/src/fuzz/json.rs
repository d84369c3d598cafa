//! Whatever walks JSON's text, held to what a parser of trees makes of it.

use std::io::BufReader;

use serde_json::Value;
use tidings_engine::filter::{Document, check_pointer};
use tidings_events::{
    error::Findings,
    input::json,
    schema::{Budget, Schema},
};

use super::{tree, two_texts};
use crate::cli::{
    send::{ids::Run, split::Events},
    verify::bodies,
};

fn depth(value: &Value) -> usize {
    match value {
        Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
        Value::Object(members) => 1 + members.values().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}

pub fn pointers(input: &[u8]) {
    let Some((pointer, text)) =
        two_texts(input).map(|(pointer, text)| (pointer, text.trim_ascii()))
    else {
        return;
    };
    let Some(whole) = tree(text) else { return };
    // A tree drops the first of two members with one name, which may be the deeper.
    assert!(json::depth(text) >= depth(&whole));
    assert_eq!(json::depth(&whole.to_string()), depth(&whole));
    assert!(
        !whole
            .to_string()
            .contains(r#"{"$serde_json::private::RawValue":"#)
    );
    if check_pointer(pointer, "").is_ok() {
        assert_eq!(
            Document::new(text)
                .find(pointer)
                .map(|found| tree(found).unwrap())
                .as_ref(),
            whole.pointer(pointer)
        );
    }
}

/// The fuzzer's limits on time, memory and stack are most of this check.
pub fn schemas(input: &[u8]) {
    let Some((schema, data)) =
        two_texts(input).filter(|(schema, data)| tree(schema).and(tree(data)).is_some())
    else {
        return;
    };
    let Ok(schema) = Schema::compile(schema) else {
        return;
    };
    let verdict = || {
        let mut findings = Findings::default();
        schema.check("data", data, &Budget::for_a_moment(), &mut findings);
        findings.finish().is_ok()
    };
    assert_eq!(verdict(), verdict());
}

pub fn files(input: &[u8]) {
    let read = |capacity| {
        let (mut events, mut all) = (
            Events::new(BufReader::with_capacity(capacity, input)),
            Vec::new(),
        );
        while let Ok(Some(event)) = events.next() {
            all.push(event);
        }
        all
    };
    let (all, bytewise, run) = (read(8192), read(1), "run".parse::<Run>().unwrap());
    assert!(
        all.iter()
            .map(|event| event.end)
            .eq(bytewise.iter().map(|event| event.end))
    );
    for mut event in all {
        let before = input[..event.end as usize]
            .strip_suffix(event.json.as_bytes())
            .unwrap();
        assert_eq!(
            event.place.line as usize,
            before.split(|&byte| byte == b'\n').count()
        );
        let Some(mut expected) = tree(&event.json) else {
            continue;
        };
        for (_, text) in
            bodies::originals(event.json.as_bytes()).filter(|it| it.0 == bodies::REWRITTEN)
        {
            assert_eq!(serde_json::from_slice::<Value>(&text).unwrap(), expected);
        }
        run.identify(&mut event);
        let identified = tree(&event.json).unwrap();
        if let (true, Some(id)) = (expected["id"].is_null(), identified.get("id")) {
            expected["id"] = id.clone();
        }
        assert_eq!(identified, expected);
    }
}
