//! No cache may keep an answer that depends on who asked.

use std::net::Ipv4Addr;

use http::Method;
use serde_json::json;
use tidings_testbed::Varnish;

use crate::rig::{Api, Installation};

#[tokio::test]
#[ignore = "needs Varnish"]
async fn varnish_as_installed_serves_no_organization_s_events_to_another_caller() {
    let installation = Installation::new();
    let server = installation.start(&[]).await;
    let varnish = Varnish::start(server.operator.base.trim_start_matches("http://")).unwrap();
    let operator = Api::operator((Ipv4Addr::LOCALHOST, varnish.port).into());
    let paths = ["/api/events?after=0", "/api/events?type=t", "/api/feed"];

    for name in ["acme", "globex"] {
        let secret = format!("secret-of-{name}");
        operator
            .organization(name)
            .await
            .emit(json!({"type": "t", "id": secret}))
            .await;
        let reader = operator.key(name, &["event:read"]).await;
        for path in paths {
            let events = reader.list(path).await;
            assert!(
                events
                    .iter()
                    .any(|event| event.to_string().contains(&secret)),
                "{name} got {events:?}"
            );
        }
    }
    for path in paths {
        operator.anonymous().get(path).await.is(401);
    }
}

#[tokio::test]
async fn every_answer_but_a_static_file_forbids_caching() {
    let installation = Installation::new();
    let server = installation.start(&["--dev"]).await;
    let document = server.operator.get("/openapi.json").await.is(200);

    let mut requests = vec![
        (Method::GET, "/absent".to_owned()),
        (Method::GET, "/console".to_owned()),
    ];
    for (route, operations) in document["paths"].as_object().unwrap() {
        let path = route.replace(['{', '}'], "");
        let methods = operations
            .as_object()
            .unwrap()
            .keys()
            .map(|method| method.to_uppercase().parse().unwrap());
        requests.extend(
            methods
                .chain([Method::HEAD, Method::OPTIONS])
                .map(|method| (method, path.clone())),
        );
    }
    for caller in [
        server.demo(),
        server.operator.clone(),
        server.operator.anonymous(),
    ] {
        for (method, path) in &requests {
            let answer = caller.send(method.clone(), path, "").await;
            let rules: Vec<_> = answer.headers.get_all("cache-control").iter().collect();
            assert_eq!(
                rules,
                ["no-store"],
                "{method} {path} answered {}",
                answer.status
            );
        }
    }

    let style = server
        .operator
        .anonymous()
        .get("/console/assets/console.css")
        .await;
    assert!(
        style.headers["cache-control"]
            .to_str()
            .unwrap()
            .starts_with("max-age=")
    );
}
