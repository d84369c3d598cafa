//! No cache may keep an answer that depends on who asked.

use std::net::Ipv4Addr;

use http::Method;
use serde_json::{Value, json};
use tidings_testbed::Varnish;

use crate::harness::{ApiClient, Installation};

#[tokio::test]
#[ignore = "needs Varnish"]
async fn varnish_as_installed_serves_no_organizations_events_to_another_caller() {
    let installation = Installation::new();
    let server = installation.start(&[]).await;
    let varnish = Varnish::start(server.operator.base_url.trim_start_matches("http://")).unwrap();
    let operator = ApiClient::operator((Ipv4Addr::LOCALHOST, varnish.port).into());
    let paths = ["/api/events?after=0", "/api/events?type=t", "/api/feed"];

    for name in ["acme", "globex"] {
        let secret = format!("secret-of-{name}");
        let organization = operator.create_organization(name).await;
        organization
            .publish_event(json!({"type": "t", "id": secret}))
            .await;
        let read_key = operator.client_with_new_key(name, &["event:read"]).await;

        for path in paths {
            let events = read_key.list(path).await;
            let has_own_event = events
                .iter()
                .any(|event| event.to_string().contains(&secret));
            assert!(has_own_event, "{name} got {events:?}");
        }
    }

    for path in paths {
        operator.anonymous().get(path).await.expect_status(401);
    }
}

/// Lists a request for each operation in the OpenAPI document, with `HEAD` and `OPTIONS` for each
/// path.
fn documented_requests(document: &Value) -> Vec<(Method, String)> {
    let mut requests = Vec::new();
    for (route, operations) in document["paths"].as_object().unwrap() {
        let path = route.replace(['{', '}'], "");
        for method in operations.as_object().unwrap().keys() {
            requests.push((method.to_uppercase().parse().unwrap(), path.clone()));
        }
        requests.push((Method::HEAD, path.clone()));
        requests.push((Method::OPTIONS, path));
    }
    requests
}

#[tokio::test]
async fn every_answer_but_a_static_file_forbids_caching() {
    let installation = Installation::new();
    let server = installation.start(&["--dev"]).await;
    let anonymous = server.operator.anonymous();
    let document = server
        .operator
        .get("/openapi.json")
        .await
        .expect_status(200);
    let mut requests = vec![
        (Method::GET, "/absent".to_owned()),
        (Method::GET, "/console".to_owned()),
    ];
    requests.extend(documented_requests(&document));

    for caller in [&server.demo(), &server.operator, &anonymous] {
        for (method, path) in &requests {
            let answer = caller.send(method.clone(), path, "").await;

            let rules: Vec<_> = answer.headers.get_all("cache-control").iter().collect();
            let status = answer.status;
            assert_eq!(rules, ["no-store"], "{method} {path} answered {status}");
        }
    }

    let stylesheet = anonymous.get("/console/assets/console.css").await;
    let rule = stylesheet.headers["cache-control"].to_str().unwrap();
    assert!(rule.starts_with("max-age="));
}
