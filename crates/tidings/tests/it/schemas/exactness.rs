//! Schemas mean what JSON Schema says, also where a float or Rust's regular expressions would not.

use serde_json::{Value, json};

use super::{event, set_schema};
use crate::harness::{ApiClient, TestServer};

const ID: &str = "123456789012345678901234567890";
const NEXT_ID: &str = "123456789012345678901234567891";

/// Sets a schema, and expects it to accept and to refuse these data. All are JSON texts, which keep
/// their digits.
async fn expect_verdicts(api: &ApiClient, schema: &str, accepted: &[&str], refused: &[&str]) {
    let body = format!(r#"{{"schema": {schema}}}"#);
    let answer = api
        .send(http::Method::PUT, "/api/event-types/t", body)
        .await;
    assert!(answer.status < 300, "{schema}: {}", answer.text);

    for (all_data, status) in [(accepted, 202), (refused, 422)] {
        for data in all_data {
            let answer = api
                .publish_raw(format!(r#"{{"type": "t", "data": {data}}}"#))
                .await;
            assert_eq!(answer.status, status, "{schema} and {data}");
        }
    }
}

#[tokio::test]
async fn numbers_are_compared_by_all_of_their_digits() {
    let server = TestServer::start("").await;
    let respelt_id = "1.2345678901234567890123456789e29";
    let draft_4 = r#""$schema": "http://json-schema.org/draft-04/schema#""#;

    for (schema, accepted, refused) in [
        (format!(r#"{{"const": {ID}}}"#), respelt_id, NEXT_ID),
        (format!(r#"{{"enum": ["a", {NEXT_ID}]}}"#), NEXT_ID, ID),
        (format!(r#"{{"maximum": {ID}}}"#), ID, NEXT_ID),
        (format!(r#"{{"exclusiveMinimum": {ID}}}"#), NEXT_ID, ID),
        (
            format!(r#"{{{draft_4}, "minimum": {ID}, "exclusiveMinimum": true}}"#),
            NEXT_ID,
            ID,
        ),
        (
            format!(r#"{{"const": {{"a": [{ID}], "b": 1}}}}"#),
            &format!(r#"{{"b": 1.0, "a": [{ID}]}}"#),
            &format!(r#"{{"a": [{NEXT_ID}], "b": 1}}"#),
        ),
        (
            r#"{"uniqueItems": true}"#.into(),
            &format!(r#"[{ID}, {NEXT_ID}, "{ID}"]"#),
            &format!("[{ID}, {respelt_id}]"),
        ),
        (r#"{"multipleOf": 2}"#.into(), ID, NEXT_ID),
        (
            r#"{"multipleOf": 1000}"#.into(),
            "25000000000000000000000",
            ID,
        ),
        (r#"{"multipleOf": 1000}"#.into(), "-2.5e100", "2.5e2"),
        (
            r#"{"multipleOf": 3}"#.into(),
            "3e24",
            "1000000000000000000000000",
        ),
        (r#"{"type": "integer"}"#.into(), ID, &format!("{ID}.5")),
        (
            r#"{"minimum": -9223372036854775808}"#.into(),
            "-9223372036854775808",
            "-9223372036854775809",
        ),
        (
            r#"{"const": 1e30}"#.into(),
            "1000000000000000000000000000000",
            "1000000000000000000000000000001",
        ),
        (r#"{"minimum": 0}"#.into(), "1e-400", "-1e-400"),
        // A float that is printed with 17 digits still means the float.
        (
            r#"{"multipleOf": 0.01}"#.into(),
            "19.899999999999999",
            "19.899",
        ),
    ] {
        expect_verdicts(&server.acme, &schema, &[accepted], &[refused]).await;
    }
}

#[tokio::test]
async fn patterns_mean_what_they_do_in_javascript_or_python() {
    let server = TestServer::start("").await;

    for (pattern, accepted, refused) in [
        (r"^(?!^[-+.]*$)[+-]?0*\d*\.?\d*$", "-1.5", "-."),
        (r"^(?=.*\d)(?=.*[a-ż])(?!.*\s).{3,}$", "ż1!", "ż 1"),
        (r"(?<=^|,)a+(?<!aaa)(?=,|$)", "b,aa,c", "ba,aaa"),
        (r"^(?:(?!ab(?!c)).)*$", "xabcx", "xabx"),
        (r"\b(?=a)\w{2}\b", "b ab", "bab"),
        (r"^a\b", "aé", "ab"),
        (r"^a\B", "ab", "aé"),
        (r"^[^\uD800-\uDFFF]$", "😀", "ab"),
        (r"^[b-\uDBFF\-]+[\uDC00-\uFFFF]$", "é-\u{e000}", "a\u{e000}"),
        (r"^(a|\uD800|[\uDC00])$", "a", "😀"),
        ("^a[^]b$", "a\nb", "ab"),
        ("^(a[]|b)$", "b", "a"),
        ("^[^]a]+$", "b", "]"),
        (r"^[\w-.]+$", "a-.", "a,"),
        (r"^{\d{2}}\Z", "{12}", "12"),
        (r"^\<\uD83D\uDE00\>$", "<😀>", "😀"),
    ] {
        let schema = json!({"pattern": pattern}).to_string();
        let [accepted, refused] = [accepted, refused].map(|text| json!(text).to_string());
        expect_verdicts(&server.acme, &schema, &[&accepted], &[&refused]).await;
    }
}

#[tokio::test]
async fn a_look_around_chooses_among_the_names_of_members_too() {
    let server = TestServer::start("").await;
    let by_pattern = json!({
        "properties": {"pattern": {"const": {"pattern": "(?=a)"}}},
        "patternProperties": {"^(?!x-|pattern)": {"type": "integer"}},
        "additionalProperties": {"type": "string"},
    });
    let fitting = r#"{"a": 1, "x-a": "b", "pattern": {"pattern": "(?=a)"}}"#;
    let misfits = [r#"{"a": "b"}"#, r#"{"x-a": 1}"#];
    expect_verdicts(&server.acme, &by_pattern.to_string(), &[fitting], &misfits).await;

    let answer = server.acme.post("/api/events", event(json!({"a": "b"})));
    assert!(answer.await.expect_invalid("data.a").contains("integer"));

    let names = r#"{"propertyNames": {"pattern": "^(?!x-)"}}"#;
    expect_verdicts(&server.acme, names, &[misfits[0]], &[misfits[1]]).await;

    let mut unevaluated = by_pattern;
    unevaluated["unevaluatedProperties"] = Value::Bool(false);
    server
        .acme
        .put("/api/event-types/t", json!({"schema": unevaluated}))
        .await
        .expect_invalid("schema");
}

#[tokio::test]
async fn look_arounds_take_linear_time_and_are_paid_for_from_the_budget() {
    let server = TestServer::start("").await;

    // An engine that backtracks would take exponential or quadratic time for this one.
    set_schema(&server.acme, json!({"pattern": "^((?=.*b)a+)+b$"})).await;
    let long_text = json!("a".repeat(100_000) + "b!");
    let answer = server.acme.post("/api/events", event(long_text)).await;
    assert!(answer.expect_invalid("data").contains("does not match"));

    let names = json!({"propertyNames": {"pattern": "(?=[ab]{2000})c"}});
    set_schema(&server.acme, names).await;
    let long_name = json!({"ab".repeat(100_000): 1});
    let answer = server.acme.post("/api/events", event(long_name)).await;
    assert!(answer.expect_invalid("data").contains("too much work"));
}

#[tokio::test]
async fn openapis_dialect_is_read_as_json_schema_2020_12() {
    let server = TestServer::start("").await;
    let schema = json!({
        "$schema": "https://spec.openapis.org/oas/3.1/dialect/base",
        "prefixItems": [{"type": "integer"}],
        "discriminator": {"propertyName": "kind"},
    });

    expect_verdicts(&server.acme, &schema.to_string(), &["[1]"], &["[1.5]"]).await;
}
