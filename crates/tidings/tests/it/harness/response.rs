//! A response of the API, assertions about it, and functions that pick values out of its JSON.

use std::ops::Index;

use http::HeaderMap;
use serde_json::Value;

/// A response that has been read to its end. Indexing it gives a field of its JSON body.
#[derive(Debug)]
pub struct ApiResponse {
    pub status: u16,
    pub headers: HeaderMap,
    pub text: String,
    /// The parsed body, or `null` if the body is not JSON.
    pub json: Value,
}

impl ApiResponse {
    /// Asserts the status, and returns the body.
    #[track_caller]
    pub fn expect_status(self, status: u16) -> Value {
        assert_eq!(self.status, status, "{}", self.text);
        self.json
    }

    /// Asserts that the response is a problem document with this status and code, and returns its
    /// `detail`.
    #[track_caller]
    pub fn expect_problem(&self, status: u16, code: &str) -> String {
        assert_eq!(self.status, status, "{}", self.text);
        assert_eq!(self["status"], Value::from(status), "{}", self.text);
        assert_eq!(self["code"], code, "{}", self.text);
        assert_eq!(self.headers["content-type"], "application/problem+json");
        assert!(self["title"].is_string());

        as_str(&self["detail"]).into()
    }

    /// Asserts that the request failed validation at `field`, and returns that field's first error.
    #[track_caller]
    pub fn expect_invalid(&self, field: &str) -> String {
        let Some(message) = self["errors"][field][0].as_str() else {
            panic!("no error for {field}: {}", self.text);
        };
        self.expect_problem(422, "invalid");

        message.to_owned()
    }

    /// Returns the `name=value` of the first cookie that the response sets.
    #[track_caller]
    pub fn cookie(&self) -> &str {
        let header = self.headers["set-cookie"].to_str().unwrap();
        header.split(';').next().unwrap()
    }
}

impl Index<&str> for ApiResponse {
    type Output = Value;

    fn index(&self, field: &str) -> &Value {
        &self.json[field]
    }
}

/// Returns the string in a JSON value, and panics if the value is anything else.
#[track_caller]
pub fn as_str(value: &Value) -> &str {
    value
        .as_str()
        .unwrap_or_else(|| panic!("{value} is not a string"))
}

/// Collects one field of every item into a JSON array.
pub fn field_values(items: &[Value], field: &str) -> Value {
    items.iter().map(|item| item[field].clone()).collect()
}

/// Collects the `sequence` of every item.
pub fn sequences(items: &[Value]) -> Vec<i64> {
    items
        .iter()
        .map(|item| item["sequence"].as_i64().unwrap())
        .collect()
}
