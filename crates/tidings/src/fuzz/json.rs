//! Checks of the code that scans JSON as text. Its results must agree with the tree that serde_json
//! makes of the same text.

use std::io::BufReader;

use serde_json::Value;
use tidings_engine::filter::{Document, check_pointer};
use tidings_events::{
    error::FieldErrors,
    input::json,
    schema::{Schema, SchemaBudget},
};

use super::{parse_tree, split_at_tab};
use crate::cli::{
    send::{ids::Run, split::EventSplitter},
    verify::bodies,
};

fn depth(value: &Value) -> usize {
    match value {
        Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
        Value::Object(members) => 1 + members.values().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}

/// Checks the measuring of depth and the lookup of a JSON pointer. The input is a pointer, a tab,
/// and a document.
pub fn pointers(input: &[u8]) {
    let Some((pointer, text)) = split_at_tab(input) else {
        return;
    };
    let text = text.trim_ascii();
    let Some(tree) = parse_tree(text) else {
        return;
    };

    // A tree drops the first of two members with one name, which may be the deeper.
    assert!(json::depth(text) >= depth(&tree));
    let rewritten = tree.to_string();
    assert_eq!(json::depth(&rewritten), depth(&tree));
    assert!(!rewritten.contains(r#"{"$serde_json::private::RawValue":"#));

    if check_pointer(pointer, "").is_ok() {
        let found = Document::new(text)
            .find(pointer)
            .map(|found| parse_tree(found).unwrap());
        assert_eq!(found.as_ref(), tree.pointer(pointer));
    }
}

/// Checks that validation gives the same verdict twice. The input is a schema, a tab, and the data.
///
/// Most of this check is that validation stays within the fuzzer's limits on time, memory and
/// stack.
pub fn schemas(input: &[u8]) {
    let Some((schema, data)) = split_at_tab(input) else {
        return;
    };
    let (Some(_), Some(_)) = (parse_tree(schema), parse_tree(data)) else {
        return;
    };
    let Ok(schema) = Schema::compile(schema) else {
        return;
    };

    let is_valid = || {
        let mut errors = FieldErrors::default();
        schema.check("data", data, &SchemaBudget::for_inline_check(), &mut errors);
        errors.into_result().is_ok()
    };
    assert_eq!(is_valid(), is_valid());
}

/// Checks how `tidings send` splits a file into events and gives them ids. The input is the file.
pub fn files(input: &[u8]) {
    let split_with_buffer = |capacity| {
        let mut reader = EventSplitter::new(BufReader::with_capacity(capacity, input));
        let mut events = Vec::new();
        while let Ok(Some(event)) = reader.next() {
            events.push(event);
        }
        events
    };

    // The size of the buffer makes no difference to where the events end.
    let events = split_with_buffer(8192);
    let bytewise_events = split_with_buffer(1);
    let ends = events.iter().map(|event| event.end_offset);
    let bytewise_ends = bytewise_events.iter().map(|event| event.end_offset);
    assert!(ends.eq(bytewise_ends));

    let run: Run = "run".parse().unwrap();
    for mut event in events {
        // The event is in the file just where it says that it is.
        let through_event = &input[..event.end_offset as usize];
        let before_event = through_event.strip_suffix(event.json.as_bytes()).unwrap();
        let line = before_event.split(|&byte| byte == b'\n').count();
        assert_eq!(event.position.line as usize, line);

        let Some(mut expected) = parse_tree(&event.json) else {
            continue;
        };
        check_rewritten_bodies(&event.json, &expected);

        // Giving an id to an event that has none changes nothing else.
        run.assign_id(&mut event);
        let identified = parse_tree(&event.json).unwrap();
        if expected["id"].is_null()
            && let Some(id) = identified.get("id")
        {
            expected["id"] = id.clone();
        }
        assert_eq!(identified, expected);
    }
}

/// `tidings verify` guesses what a body was before its JSON was rewritten. Each such guess must
/// have the same value as the body.
fn check_rewritten_bodies(body: &str, expected: &Value) {
    for (explanation, guess) in bodies::possible_originals(body.as_bytes()) {
        if explanation == bodies::JSON_REWRITTEN {
            assert_eq!(&serde_json::from_slice::<Value>(&guess).unwrap(), expected);
        }
    }
}
