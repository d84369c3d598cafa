//! A credential with `resourceIds` meets every route of the API, and every page and form of the console.

use http::Method;
use serde_json::{Value, json};
use std::cmp::Reverse;

use super::{HIDDEN, Scene};
use crate::{
    harness::{ApiClient, ApiResponse},
    walk::{
        Ids, Route, assert_nowhere, console_routes, count_answers_with, crawl_console,
        guarded_routes, read_api,
    },
};

/// The first segments of the routes that cover the whole organization.
const WHOLE_ORGANIZATION: [&str; 3] = ["audit", "sources", "erasures"];
/// The first segments of the routes that are the same for every resource.
const SHARED: [&str; 2] = ["event-types", "organizations"];

fn has_segment(route: &Route, segments: &[&str]) -> bool {
    let path = route
        .path
        .trim_start_matches("/console/o/acme")
        .trim_start_matches("/api");
    path.split('/')
        .nth(1)
        .is_some_and(|first| segments.contains(&first))
}

/// Returns a valid body for a route that has no id in its path, and that creates something for `resource`.
/// Returns `None` if the route creates nothing.
fn creation(scene: &Scene, route: &Route, resource: Option<&str>) -> Option<Value> {
    match route.path.as_str() {
        "/api/events" => Some(json!({"type": "t", "resourceId": resource})),
        "/api/webhooks" => Some(
            json!({"url": scene.receiver.url("/"), "eventTypes": ["none"], "resourceId": resource}),
        ),
        "/api/inbox/subscriptions" => Some(
            json!({"state": "watch", "resourceId": resource, "type": resource.is_none().then_some("t")}),
        ),
        "/api/inbox/read-all" => None,
        path => {
            panic!("say here what {path} does for a credential that is narrowed to some resources")
        }
    }
}

async fn call(caller: &ApiClient, route: &Route, ids: &Ids) -> ApiResponse {
    let mut path = ids.path(route);
    if route.path == "/api/inbox/{id}" {
        path.push_str("&role=admin");
    }
    let body = if route.path.ends_with("/replays") {
        r#"{"since": "2100-01-01T00:00:00Z"}"#
    } else if route.takes_receipts() {
        r#"{"receipts": []}"#
    } else {
        "{}"
    };
    caller.send(route.method.clone(), &path, body).await
}

/// Returns what the operator reads of all that is hidden, to show that none of it has changed.
async fn hidden_state(scene: &Scene) -> Vec<Value> {
    let mut state = Vec::new();
    let replays = format!("webhooks/{HIDDEN}/replays?");
    for list in [
        "webhooks?",
        "resources?",
        "inbox?userId=caller&role=admin&",
        "inbox/subscriptions?userId=caller&",
        &replays,
    ] {
        state.extend(
            scene
                .server
                .acme
                .list(&format!("/api/{list}limit=200"))
                .await,
        );
    }
    state.retain(|item| item.to_string().contains(HIDDEN));
    // The endpoint of the whole organization goes on getting the caller's events.
    for item in &mut state {
        item.as_object_mut().unwrap().shift_remove("health");
    }
    state
}

#[tokio::test]
async fn no_route_shows_or_changes_what_is_not_the_credentials() {
    let scene = Scene::start().await;
    let [key, session, _] = scene.callers(json!({"resourceIds": ["mine"]})).await;
    let before = hidden_state(&scene).await;
    assert!(count_answers_with(HIDDEN, &read_api(&scene.server.acme, &scene.mine).await) > 15);

    let routes = guarded_routes(&key).await;
    for caller in [&key, &session] {
        let answers = read_api(caller, &scene.mine).await;
        assert_nowhere(HIDDEN, &answers);
        assert!(count_answers_with("common mine", &answers) >= 8);

        for route in routes.iter().filter(|route| !has_segment(route, &SHARED)) {
            assert_keeps_to_its_resources(&scene, caller, route).await;
        }
    }
    assert_eq!(hidden_state(&scene).await, before);

    // What is the credential's own can be used. Deletions come last, and the resource's own last of all.
    let mut own: Vec<_> = routes
        .iter()
        .filter(|route| route.is_for_organizations && route.path.contains('{'))
        .collect();
    own.retain(|route| !has_segment(route, &WHOLE_ORGANIZATION) && !has_segment(route, &SHARED));
    own.sort_by_key(|route| {
        (
            route.method == Method::DELETE,
            has_segment(route, &["resources"]),
            Reverse(route.path.len()),
        )
    });
    for route in own {
        let answer = call(&session, route, &scene.mine).await;
        assert!(
            matches!(answer.status, 200..300 | 409 | 422),
            "{} {}: {}",
            route.method,
            route.path,
            answer.text
        );
    }
}

async fn assert_keeps_to_its_resources(scene: &Scene, caller: &ApiClient, route: &Route) {
    let label = format!("{} {}", route.method, route.path);
    if !route.is_for_organizations || has_segment(route, &WHOLE_ORGANIZATION) {
        assert_eq!(
            call(caller, route, &scene.mine).await.status,
            403,
            "{label}"
        );
    } else if route.path.contains('{') {
        let expected = if route.method == Method::PUT {
            403
        } else {
            404
        };
        for ids in [&scene.other, &scene.common] {
            assert_eq!(call(caller, route, ids).await.status, expected, "{label}");
        }
    } else if route.method != Method::GET {
        let path = scene.mine.path(route);
        let Some(own) = creation(scene, route, Some("mine")) else {
            caller
                .post(&format!("{path}&role=admin"), json!({}))
                .await
                .expect_status(200);
            return;
        };
        assert!(caller.post(&path, own).await.status < 300, "{label}");
        for resource in [Some(scene.other.0["resources"].as_str()), None] {
            let answer = caller
                .post(&path, creation(scene, route, resource).unwrap())
                .await;
            assert_eq!(answer.status, 403, "{label}: {}", answer.text);
        }
    }
}

#[tokio::test]
async fn no_page_or_form_shows_or_changes_what_is_not_the_credentials() {
    let scene = Scene::start().await;
    let [.., whole] = scene.callers(json!({})).await;
    assert!(count_answers_with(HIDDEN, &crawl_console(&whole).await) > 15);
    let before = hidden_state(&scene).await;

    let [.., browser] = scene.callers(json!({"resourceIds": ["mine"]})).await;
    let pages = crawl_console(&browser).await;
    assert_nowhere(HIDDEN, &pages);
    assert!(count_answers_with("common mine", &pages) >= 4);
    for (path, page) in &pages {
        assert!(
            page.status < 400,
            "a link leads to {path}, which is {}",
            page.status
        );
    }

    // These fields make each form valid, so that it is not refused for another reason.
    let form = format!(
        "read=true&upTo=1000&paused=true&eventTypes=t&url={}",
        scene.receiver.url("/")
    );
    for route in console_routes() {
        let label = format!("{} {}", route.method, route.path);
        let send = async |ids: &Ids| {
            browser
                .send(route.method.clone(), &ids.path(&route), form.clone())
                .await
        };
        if has_segment(&route, &WHOLE_ORGANIZATION) {
            assert_eq!(send(&scene.mine).await.status, 403, "{label}");
        } else if route.path.contains('{') {
            for ids in [&scene.other, &scene.common] {
                assert_eq!(send(ids).await.status, 404, "{label}");
            }
        } else {
            assert_nowhere(HIDDEN, &[(label, send(&scene.mine).await)]);
        }
    }
    assert_eq!(hidden_state(&scene).await, before);
}
