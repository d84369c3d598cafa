//! Checks authentication, scopes and the isolation of organizations on every route of the OpenAPI
//! document, so that a new route is covered without being listed here. A new kind of id needs a
//! line in [`Ids::create`].

mod document;

use std::collections::HashMap;

use http::Method;
use serde_json::json;
use tidings_store::Scope;

use crate::{
    harness::{ApiClient, Receiver, Reply, TestServer, as_str},
    walk::{Ids, OPEN_PATHS, Route, guarded_routes},
};

/// An event is named by its sequence, and every organization has an event with the same one.
const EVENT_PATH: &str = "/api/events/{sequence}";

/// Returns an operator key with these scopes. If an organization's credentials can have any of
/// them, a key and a session of the organization follow, with those that they can have.
async fn callers_with_scopes(
    operator: &ApiClient,
    organization: &str,
    scopes: &[Scope],
) -> Vec<ApiClient> {
    let key = operator
        .post("/api/operator-keys", json!({"scopes": scopes}))
        .await
        .expect_status(201);
    let operator_key = operator
        .with_bearer(as_str(&key["key"]))
        .with_header("x-organization-id", organization);

    let scopes: Vec<_> = scopes
        .iter()
        .filter(|scope| !scope.is_for_operators())
        .map(|scope| scope.as_str())
        .collect();
    if scopes.is_empty() {
        return vec![operator_key];
    }

    let path = format!("/api/organizations/{organization}/sessions");
    let session = operator
        .post(&path, json!({"userId": "caller", "scopes": scopes}))
        .await
        .expect_status(201);
    vec![
        operator_key,
        operator.client_with_new_key(organization, &scopes).await,
        operator.with_bearer(as_str(&session["token"])),
    ]
}

/// Calls the route at `path` with a minimal body, and returns the status of the answer.
async fn status_of(caller: &ApiClient, route: &Route, path: &str) -> u16 {
    let body = if route.path.ends_with("/replays") {
        r#"{"since": "2100-01-01T00:00:00Z"}"#
    } else if route.path.ends_with("/subscriptions") {
        r#"{"state": "mute", "subject": "s"}"#
    } else if route.takes_receipts() {
        r#"{"receipts": []}"#
    } else {
        "{}"
    };
    caller.send(route.method.clone(), path, body).await.status
}

#[tokio::test]
async fn only_three_routes_answer_without_a_credential() {
    let server = TestServer::start("").await;
    let receiver = Receiver::start(Reply::Status(204)).await;
    let ours = Ids::create(&server.operator, "own", &receiver).await;
    let nobody = server
        .operator
        .anonymous()
        .with_header("x-organization-id", "own");

    for route in guarded_routes(&nobody).await {
        for caller in [
            &nobody,
            &nobody.with_header("authorization", "Bearer wrong"),
            &nobody.with_header("x-organization-key", ""),
        ] {
            caller
                .send(route.method.clone(), &ours.path(&route), "{}")
                .await
                .expect_problem(401, "unauthorized");
        }
    }

    for path in OPEN_PATHS {
        nobody.get(path).await.expect_status(200);
    }
}

#[tokio::test]
async fn each_wrong_scope_is_refused_and_so_are_all_of_them_together() {
    let server = TestServer::start("").await;
    let receiver = Receiver::start(Reply::Status(204)).await;
    let ours = Ids::create(&server.operator, "own", &receiver).await;

    let mut callers_by_scope = HashMap::new();
    for &scope in Scope::ALL {
        callers_by_scope.insert(
            scope,
            callers_with_scopes(&server.operator, "own", &[scope]).await,
        );
    }

    let routes = guarded_routes(&server.operator).await;
    for route in routes.iter().filter(|route| !route.scopes.is_empty()) {
        let wrong_scopes: Vec<_> = Scope::ALL
            .iter()
            .copied()
            .filter(|scope| !route.scopes.contains(&scope.to_string()))
            .collect();
        let with_one = wrong_scopes
            .iter()
            .flat_map(|scope| &callers_by_scope[scope]);
        let with_all = callers_with_scopes(&server.operator, "own", &wrong_scopes).await;
        let path = ours.path(route).replace("userId=caller", "userId=another");

        for caller in with_one.chain(&with_all) {
            let status = status_of(caller, route, &path).await;
            assert_eq!(status, 403, "{} {}", route.method, route.path);
        }
    }
}

#[tokio::test]
async fn each_scope_that_a_route_declares_is_enough_for_it() {
    let server = TestServer::start("").await;
    let receiver = Receiver::start(Reply::Status(204)).await;

    for (number, route) in guarded_routes(&server.operator).await.iter().enumerate() {
        let scopes = if route.scopes.is_empty() {
            // Any credential will do, so the choice of its scope is arbitrary.
            vec![Scope::InboxManage]
        } else {
            route
                .scopes
                .iter()
                .map(|scope| scope.parse().unwrap())
                .collect()
        };

        for scope in scopes {
            let name = format!("own-{number}-{scope}");
            let ours = Ids::create(&server.operator, &name, &receiver).await;
            let further = route
                .further_scope
                .iter()
                .map(|scope| scope.parse().unwrap());
            let scopes: Vec<_> = further.chain([scope]).collect();
            let mut callers = callers_with_scopes(&server.operator, &name, &scopes).await;
            if scope.is_for_operators() {
                callers.truncate(1);
            }
            let caller = callers.pop().unwrap();

            let status = status_of(&caller, route, &ours.path(route)).await;
            assert!(
                matches!(status, 200..300 | 409 | 422),
                "{} {} with {scope}: {status}",
                route.method,
                route.path
            );
        }
    }
}

/// Returns the answer to every `GET` of one organization's objects, to show whether any of them has
/// changed.
async fn read_everything(api: &ApiClient, ids: &Ids, routes: &[Route]) -> Vec<String> {
    // These routes count other organizations' objects too.
    const INSTALLATION_WIDE: [&str; 3] =
        ["/api/operator/usage", "/api/operator/webhooks", "/metrics"];

    let mut answers = Vec::new();
    for route in routes {
        if route.method == Method::GET && !INSTALLATION_WIDE.contains(&route.path.as_str()) {
            answers.push(api.get(&ids.path(route)).await.text);
        }
    }
    answers
}

/// Asserts that `path` names nothing that the caller can reach: it is not found, or a `PUT` creates
/// a new object, which is then deleted.
async fn assert_names_nothing(caller: &ApiClient, route: &Route, path: &str) {
    let label = format!("{} {}", route.method, route.path);
    let status = status_of(caller, route, path).await;

    if route.method == Method::PUT {
        assert_eq!(status, 201, "{label} makes the caller's own");
        caller
            .delete(&format!("{path}?publish=false"))
            .await
            .expect_status(204);
    } else {
        assert_eq!(status, 404, "{label}");
    }
}

#[tokio::test]
async fn another_organizations_ids_name_nothing() {
    let server = TestServer::start("").await;
    let receiver = Receiver::start(Reply::Status(204)).await;
    let ours = Ids::create(&server.operator, "own", &receiver).await;
    let theirs = Ids::create(&server.operator, "theirs", &receiver).await;
    let callers = callers_with_scopes(&server.operator, "own", Scope::ALL).await;
    let (operator_callers, organization_callers) = callers.split_at(1);
    let routes = guarded_routes(&server.operator).await;

    let them = server.operator.with_header("x-organization-id", "theirs");
    them.wait_for_delivery("theirs", "success", 1).await;

    server.wait_for_readers().await;
    let before = read_everything(&them, &theirs, &routes).await;
    server.advance_secs(1);

    for route in routes.iter().filter(|route| !route.scopes.is_empty()) {
        // An operator reaches every organization, but not the objects of one under the path of
        // another. So on an operator's route, the first id is always ours.
        let (min_leading_count, admitted_callers) = if route.is_for_organizations {
            (0, &callers[..])
        } else {
            (1, operator_callers)
        };
        if route.path != EVENT_PATH {
            let parameter_count = route.path.matches('{').count();
            for leading_count in min_leading_count..parameter_count {
                let path = theirs.mixed_path(route, &ours, leading_count);
                for caller in admitted_callers {
                    assert_names_nothing(caller, route, &path).await;
                }
            }
        }

        // It does not help our credentials to name the other organization in a header.
        let expected = if route.is_for_organizations { 404 } else { 403 };
        for caller in organization_callers {
            let caller = caller.with_header("x-organization-id", "theirs");
            let status = status_of(&caller, route, &theirs.path(route)).await;
            assert_eq!(status, expected, "{} {}", route.method, route.path);
        }
    }

    assert_eq!(read_everything(&them, &theirs, &routes).await, before);
}

#[tokio::test]
async fn no_list_of_an_organization_shows_anothers_objects() {
    let server = TestServer::start("").await;
    let receiver = Receiver::start(Reply::Status(204)).await;
    let ours = Ids::create(&server.operator, "own", &receiver).await;
    let theirs = Ids::create(&server.operator, "theirs", &receiver).await;
    let caller = server.operator.with_header("x-organization-id", "own");

    for route in guarded_routes(&server.operator).await {
        let is_about_one_organization = (route.is_for_organizations && !route.scopes.is_empty())
            || route.path.starts_with("/api/organizations/");
        if route.method != Method::GET || !is_about_one_organization {
            continue;
        }

        let answer = caller.get(&ours.path(&route)).await;

        assert_eq!(answer.status, 200, "{}", answer.text);
        for (kind, id) in &theirs.0 {
            // Both organizations have an event with the same sequence.
            if *kind != "events" {
                assert!(!answer.text.contains(id), "{}", answer.text);
            }
        }
    }
}

#[tokio::test]
async fn unknown_routes_methods_and_parameters_are_problems() {
    let server = TestServer::start("").await;
    let receiver = Receiver::start(Reply::Status(204)).await;

    server
        .acme
        .get("/api/webhook")
        .await
        .expect_problem(404, "not_found");
    server
        .acme
        .delete("/api/webhooks")
        .await
        .expect_problem(405, "method_not_allowed");

    let ours = Ids::create(&server.operator, "own", &receiver).await;
    let caller = server.operator.with_header("x-organization-id", "own");

    let routes = guarded_routes(&caller).await;
    for route in routes
        .iter()
        .filter(|route| route.path.starts_with("/api/"))
    {
        let send =
            async |path: &str, body: &str| caller.send(route.method.clone(), path, body).await;
        let path = ours.path(route);

        let without_query = path.split('?').next().unwrap();
        let with_unknown_parameter = format!("{without_query}?misspelt=1");
        send(&with_unknown_parameter, "{}")
            .await
            .expect_invalid("misspelt");

        if [Method::POST, Method::PUT, Method::PATCH].contains(&route.method) {
            send(&path, r#"{"misspelt": 1}"#)
                .await
                .expect_invalid("misspelt");
            send(&path, "{")
                .await
                .expect_problem(400, "unreadable_body");
        }
    }
}
