//! The console, tested over plain HTTP on both databases. `interop/` tests it in a real browser.

mod access;
mod charts;
mod embedding;
mod forms;
mod history;
mod lists;
mod masking;
mod operator;
mod order_and_batches;
mod pasting;
mod pulling;
mod readers;
mod recovery;
mod settings_form;
mod states;
mod support;

use http::Method;
use serde_json::json;

use crate::harness::{ApiClient, ApiResponse, OPERATOR_KEY, TestServer, as_str, eventually};

/// A stand-in for a browser. It follows no redirect, and its paths are below `/console`.
struct Browser {
    client: ApiClient,
}

impl Browser {
    /// Returns a browser that has not signed in.
    fn anonymous(server: &TestServer) -> Self {
        let client = server
            .operator
            .anonymous()
            .with_header("content-type", "application/x-www-form-urlencoded")
            .with_header("sec-fetch-site", "same-origin");
        Self { client }
    }

    /// Returns a browser that is signed in as a user of `acme`.
    async fn for_user(server: &TestServer, role: &str) -> Self {
        let browser = Self::anonymous(server);
        let link = create_sign_in_link(server, role).await;
        let response = browser.submit(&link, &[]).await;
        browser.with_cookie_from(&response)
    }

    async fn for_operator(server: &TestServer) -> Self {
        Self::for_key(server, OPERATOR_KEY).await
    }

    /// Returns a browser that is signed in with an operator key.
    async fn for_key(server: &TestServer, key: &str) -> Self {
        let browser = Self::anonymous(server);
        let response = browser.submit("/sign-in", &[("key", key)]).await;
        browser.with_cookie_from(&response)
    }

    fn with_header(&self, name: &str, value: &str) -> Self {
        Self {
            client: self.client.with_header(name, value),
        }
    }

    /// Asserts that `response` is the redirect that follows signing in, and returns a browser that
    /// has its cookie.
    #[track_caller]
    fn with_cookie_from(&self, response: &ApiResponse) -> Self {
        assert_eq!(response.status, 303, "{}", response.text);
        self.with_header("cookie", response.cookie())
    }

    async fn get(&self, path: &str) -> ApiResponse {
        self.client.get(&format!("/console{path}")).await
    }

    /// Returns the HTML of a page that must load.
    async fn page(&self, path: &str) -> String {
        let response = self.get(path).await;
        assert_eq!(response.status, 200, "{path}: {}", response.text);
        response.text
    }

    /// Waits until a page's text, without its markup, has `expected`. Returns that text.
    async fn wait_for_text(&self, path: &str, expected: &str) -> String {
        eventually(&format!("`{expected}` on {path}"), async || {
            let text = text_of(&self.page(path).await);
            text.contains(expected).then_some(text)
        })
        .await
    }

    /// Sends the form of the endpoint `e`'s replays twice, as a visitor does: to count, and to start.
    async fn count_and_replay(&self, fields: &[(&str, &str)]) -> ApiResponse {
        let path = "/o/acme/endpoints/e/replays";
        let count_page = self.submit(path, fields).await;
        let counted = hidden_field(&count_page.text, "counted");
        self.submit(path, &[fields, &[("counted", &counted)]].concat())
            .await
    }

    async fn submit(&self, path: &str, fields: &[(&str, &str)]) -> ApiResponse {
        let path = format!("/console{path}");
        let body = serde_urlencoded::to_string(fields).unwrap();
        self.client.send(Method::POST, &path, body).await
    }
}

/// Creates a session for a user of `acme`, and returns the path of its sign-in link.
async fn create_sign_in_link(server: &TestServer, role: &str) -> String {
    let user = json!({"userId": "u", "role": role});
    let session = server
        .operator
        .post("/api/organizations/acme/sessions", user)
        .await;
    path_below_console(as_str(&session["consoleUrl"])).into()
}

fn path_below_console(url: &str) -> &str {
    let (_, path) = url.split_once("/console").unwrap();
    path
}

/// Returns the value of a hidden field of a page.
fn hidden_field(page: &str, name: &str) -> String {
    let (_, rest) = page
        .split_once(&format!(r#"name="{name}" value=""#))
        .unwrap();
    let (value, _) = rest.split_once('"').unwrap();
    value.replace("&#38;", "&")
}

/// Returns the value of the hidden field `shown` of a settings page, which the form must send back.
fn shown_field(page: &str) -> &str {
    let (_, rest) = page.split_once(r#"name="shown" value=""#).unwrap();
    let (value, _) = rest.split_once('"').unwrap();
    value
}

/// Asserts that the badge in the heading of an endpoint's page has this label.
#[track_caller]
fn assert_badge(page: &str, label: &str) {
    let (_, heading) = page.split_once("<h1>").unwrap();
    let (heading, _) = heading.split_once("</h1>").unwrap();
    assert_contains(heading, &format!(">{label}<"));
}

#[track_caller]
fn assert_contains(text: &str, expected: &str) {
    assert!(text.contains(expected), "`{expected}` is not in {text}");
}

/// Returns a page's words, with one space for each tag or run of white space.
fn text_of(html: &str) -> String {
    let outside_tags = html
        .split('<')
        .map(|piece| piece.split_once('>').map_or(piece, |(_, text)| text));
    let words: Vec<_> = outside_tags.flat_map(str::split_whitespace).collect();
    words.join(" ")
}
