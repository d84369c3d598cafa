//! Puts an operation's errors into the words of a form. The operations write for callers of the
//! API, so they speak of routes, JSON and fields' names, none of which a form shows.

/// The API's phrases, each with what a form says instead.
const REPLACEMENTS: &[(&str, &str)] = &[
    (", or null", ", or empty"),
    (" with authHeader", " in a header, under Advanced"),
    (
        "the types in eventTypes; add its types there",
        "the chosen event types; choose its types too",
    ),
    ("later than since", "later than From"),
    (
        "must be an HTTP token of at most 255 characters",
        "must be one word of at most 255 characters",
    ),
    (
        "the endpoint has batch; set that to null",
        "the endpoint sends batches; empty the batch size",
    ),
    (r#", with {"active": true}"#, ""),
];

/// The beginnings of the API's messages that a form replaces whole.
const WHOLE_MESSAGES: &[(&str, &str)] = &[
    (
        "must have at least one of actorId",
        "must have at least one field filled in",
    ),
    (
        "or resourceId or type is required",
        "or one of the other two is required, and only one of the three",
    ),
    ("must name at least one", "must have at least one chosen"),
    (
        "must be an RFC 3339 time",
        "must be a date and a time, before the year 9999",
    ),
    (
        "is taken",
        "is taken. If you have sent this form before, what it added is in the list",
    ),
];

/// Each of these begins advice that names a route, which is left out.
const ROUTE_ADVICE: &[&str] = &["; create it with PUT /api/", "; see GET /api/"];

/// Rewrites an error's message. What it has in backticks is the visitor's own text, which only gets
/// quotation marks instead.
pub fn rephrase(message: &str) -> String {
    let mut parts = Vec::new();
    for (index, part) in message.split('`').enumerate() {
        let is_quoted = index % 2 == 1;
        if is_quoted {
            parts.push(part.to_owned());
        } else {
            parts.push(rephrase_unquoted(part));
        }
    }
    parts.join("\"")
}

fn rephrase_unquoted(text: &str) -> String {
    let advice_start = ROUTE_ADVICE.iter().find_map(|advice| text.find(advice));
    let mut text = text[..advice_start.unwrap_or(text.len())].to_owned();
    for (phrase, replacement) in REPLACEMENTS {
        text = text.replace(phrase, replacement);
    }
    text
}

/// Makes a sentence about the field that has this `label`. `inner_path` leads to the faulty part of
/// a field that holds JSON, and is otherwise empty.
pub fn sentence(label: &str, inner_path: &str, message: &str) -> String {
    if !inner_path.is_empty() {
        let inner_path = inner_path.trim_start_matches('.');
        return format!("{label}: {inner_path} {}", rephrase(message));
    }

    let whole = WHOLE_MESSAGES
        .iter()
        .find(|(beginning, _)| message.starts_with(beginning));
    match whole {
        Some((_, replacement)) => format!("{label} {replacement}"),
        None if message.starts_with('`') => format!("{label}: {}", rephrase(message)),
        // A field that is empty reaches the operation as null.
        None if message == "must be a string" => format!("{label} is required"),
        None => format!("{label} {}", rephrase(message)),
    }
}
