//! The console over plain HTTP, on both databases. `interop/` walks it in a browser.

mod access;
mod charts;
mod embedding;
mod forms;
mod masking;

use http::Method;
use serde_json::json;

use crate::rig::{Answer, Api, OPERATOR_KEY, Rig, text};

/// Has a cookie, and follows no redirect.
struct Browser(Api);

impl Browser {
    fn new(rig: &Rig) -> Self {
        let api = rig
            .operator
            .anonymous()
            .with("content-type", "application/x-www-form-urlencoded");
        Self(api.with("sec-fetch-site", "same-origin"))
    }

    #[track_caller]
    fn keeping(self, answer: &Answer) -> Self {
        assert_eq!(answer.status, 303, "{}", answer.text);
        Self(
            self.0.with(
                "cookie",
                answer.headers["set-cookie"]
                    .to_str()
                    .unwrap()
                    .split(';')
                    .next()
                    .unwrap(),
            ),
        )
    }

    /// A user of `acme`.
    async fn user(rig: &Rig, role: &str) -> Self {
        let browser = Self::new(rig);
        let answer = browser.submit(&link(rig, role).await, &[]).await;
        browser.keeping(&answer)
    }

    async fn with_key(rig: &Rig, key: &str) -> Self {
        let browser = Self::new(rig);
        let answer = browser.submit("/sign-in", &[("key", key)]).await;
        browser.keeping(&answer)
    }

    async fn operator(rig: &Rig) -> Self {
        Self::with_key(rig, OPERATOR_KEY).await
    }

    async fn get(&self, path: &str) -> Answer {
        self.0.get(&format!("/console{path}")).await
    }

    /// One that must be there.
    async fn page(&self, path: &str) -> String {
        let answer = self.get(path).await;
        assert_eq!(answer.status, 200, "{path}: {}", answer.text);
        answer.text
    }

    async fn submit(&self, path: &str, fields: &[(&str, &str)]) -> Answer {
        self.0
            .send(
                Method::POST,
                &format!("/console{path}"),
                serde_urlencoded::to_string(fields).unwrap(),
            )
            .await
    }
}

/// A new session's `consoleUrl`, below the console's root.
async fn link(rig: &Rig, role: &str) -> String {
    let session = rig
        .operator
        .post(
            "/api/organizations/acme/sessions",
            json!({"userId": "u", "role": role}),
        )
        .await;
    text(&session["consoleUrl"])
        .split_once("/console")
        .unwrap()
        .1
        .into()
}

#[track_caller]
fn says(page: &str, words: &str) {
    assert!(page.contains(words), "`{words}` is not in {page}");
}
