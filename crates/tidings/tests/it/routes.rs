//! Every route of the OpenAPI document, so that a new one is covered without being listed here. A
//! new kind of id needs a line in [`Things::create`].

use std::collections::HashMap;

use http::Method;
use serde_json::{Value, json};
use tidings_store::Scope;

use crate::rig::{Api, Receiver, Reply, Rig, eventually, is_updating, text};

const OPEN: &[&str] = &["/healthz", "/readyz", "/openapi.json"];
/// Its credential is a signature, which `sources.rs` tests.
const SIGNED: &str = "/ingest/{id}";

/// Any session reaches its own, which `inbox.rs` tests.
const INBOX: &str = "/api/inbox";
/// Its id is a number that each organization has.
const EVENT: &str = "/api/events/{sequence}";

struct Route {
    method: Method,
    path: String,
    /// Any one of them lets a caller in. With none, any credential does.
    scopes: Vec<String>,
    /// An organization's credentials reach it.
    is_for_organizations: bool,
}

async fn guarded_routes(api: &Api) -> Vec<Route> {
    let document = api.anonymous().get("/openapi.json").await.is(200);
    let mut routes = Vec::new();
    for (path, item) in document["paths"]
        .as_object()
        .unwrap()
        .iter()
        .filter(|(path, _)| !OPEN.contains(&path.as_str()) && *path != SIGNED)
    {
        for (method, operation) in item.as_object().unwrap() {
            let security = operation["security"]
                .as_array()
                .unwrap_or_else(|| panic!("{path} declares no security"));
            let scopes = security
                .iter()
                .filter_map(|requirement| requirement["bearer"][0].as_str());
            routes.push(Route {
                method: method.to_uppercase().parse().unwrap(),
                path: path.clone(),
                scopes: scopes.map(String::from).collect(),
                is_for_organizations: security
                    .iter()
                    .any(|requirement| requirement.get("organizationKey").is_some()),
            });
        }
    }
    assert!(routes.len() >= 36, "{}", routes.len());
    routes
}

/// One of everything that a path can name, by the segment that comes before its id.
struct Things(HashMap<&'static str, String>);

impl Things {
    async fn create(operator: &Api, name: &str, receiver: &Receiver) -> Self {
        let within = operator.organization(name).await;
        within
            .put(&format!("/api/resources/{name}?publish=false"), json!({}))
            .await
            .is(201);
        within.subscribe(name, &receiver.url("/"), json!({})).await;
        within
            .emit(json!({"type": "t", "recipients": ["caller"]}))
            .await;
        operator
            .put(&format!("/api/plans/{name}"), json!({}))
            .await
            .is(201);
        operator
            .put(&format!("/api/event-types/{name}"), json!({}))
            .await
            .is(201);
        let mut ids = HashMap::from(
            [
                "organizations",
                "resources",
                "webhooks",
                "plans",
                "event-types",
            ]
            .map(|kind| (kind, name.into())),
        );
        ids.insert(
            "deliveries",
            text(&within.deliveries(name, "").await[0]["id"]).into(),
        );
        for (kind, path, body) in [
            (
                "keys",
                format!("/api/organizations/{name}/keys"),
                json!({"scopes": ["event:read"]}),
            ),
            (
                "sessions",
                format!("/api/organizations/{name}/sessions"),
                json!({"userId": "u"}),
            ),
            (
                "sources",
                "/api/sources".into(),
                json!({"scheme": "skribly"}),
            ),
            (
                "operator-keys",
                "/api/operator-keys".into(),
                json!({"scopes": ["event:read"]}),
            ),
        ] {
            ids.insert(
                kind,
                text(&within.post(&path, body).await.is(201)["id"]).into(),
            );
        }
        let item = eventually("an inbox item", async || {
            within.list("/api/inbox?userId=caller").await.pop()
        })
        .await;
        ids.extend([
            ("inbox", text(&item["id"]).into()),
            ("events", item["sequence"].to_string()),
        ]);
        let replay = within
            .start_replay(name, json!({"since": "2100-01-01T00:00:00Z"}))
            .await;
        ids.insert("replays", replay.rsplit('/').next().unwrap().into());
        Self(ids)
    }

    /// The route's path with these things' ids, from the parameter numbered `from` on, and
    /// `before`'s up to there.
    fn path_after(&self, route: &Route, before: &Self, from: usize) -> String {
        let mut segments: Vec<&str> = route.path.split('/').collect();
        let places: Vec<_> = (0..segments.len())
            .filter(|&place| segments[place].starts_with('{'))
            .collect();
        for (number, place) in places.into_iter().enumerate() {
            let things = if number < from { before } else { self };
            segments[place] = things
                .0
                .get(segments[place - 1])
                .unwrap_or_else(|| panic!("no id to try in {}", route.path));
        }
        segments.join("/")
            + if route.path.starts_with(INBOX) {
                "?userId=caller"
            } else {
                ""
            }
    }

    fn path(&self, route: &Route) -> String {
        self.path_after(route, self, 0)
    }
}

/// An operator key with these scopes, and a key and a session of the organization with those that
/// they can have.
async fn callers(operator: &Api, organization: &str, scopes: &[Scope]) -> Vec<Api> {
    let key = operator
        .post("/api/operator-keys", json!({"scopes": scopes}))
        .await
        .is(201);
    let mut callers = vec![
        operator
            .bearer(text(&key["key"]))
            .with("x-organization-id", organization),
    ];
    let scopes: Vec<_> = scopes
        .iter()
        .filter(|scope| !scope.is_for_operators())
        .map(|scope| scope.as_str())
        .collect();
    if !scopes.is_empty() {
        let path = format!("/api/organizations/{organization}/sessions");
        let session = operator
            .post(&path, json!({"userId": "caller", "scopes": scopes}))
            .await
            .is(201);
        callers.extend([
            operator.key(organization, &scopes).await,
            operator.bearer(text(&session["token"])),
        ]);
    }
    callers
}

async fn status(caller: &Api, route: &Route, path: &str) -> u16 {
    let is_replay = route.path.ends_with("/replays");
    caller
        .send(
            route.method.clone(),
            path,
            if is_replay {
                r#"{"since": "2100-01-01T00:00:00Z"}"#
            } else {
                "{}"
            },
        )
        .await
        .status
}

#[tokio::test]
async fn only_three_routes_answer_without_a_credential() {
    let (rig, receiver) = (
        Rig::start("").await,
        Receiver::start(Reply::Status(204)).await,
    );
    let own = Things::create(&rig.operator, "own", &receiver).await;
    let nobody = rig.operator.anonymous().with("x-organization-id", "own");
    for route in guarded_routes(&nobody).await {
        for caller in [
            &nobody,
            &nobody.with("authorization", "Bearer wrong"),
            &nobody.with("x-organization-key", ""),
        ] {
            caller
                .send(route.method.clone(), &own.path(&route), "{}")
                .await
                .is_problem(401, "unauthorized");
        }
    }
    for path in OPEN {
        nobody.get(path).await.is(200);
    }
}

#[tokio::test]
async fn each_wrong_scope_is_refused_and_so_are_all_of_them_together() {
    let (rig, receiver) = (
        Rig::start("").await,
        Receiver::start(Reply::Status(204)).await,
    );
    let own = Things::create(&rig.operator, "own", &receiver).await;
    let mut holders = HashMap::new();
    for &scope in Scope::ALL {
        holders.insert(scope, callers(&rig.operator, "own", &[scope]).await);
    }
    for route in guarded_routes(&rig.operator)
        .await
        .iter()
        .filter(|route| !route.scopes.is_empty())
    {
        let wrong: Vec<_> = Scope::ALL
            .iter()
            .copied()
            .filter(|scope| !route.scopes.contains(&scope.to_string()))
            .collect();
        let together = callers(&rig.operator, "own", &wrong).await;
        for caller in wrong
            .iter()
            .flat_map(|scope| &holders[scope])
            .chain(&together)
        {
            let path = own.path(route).replace("userId=caller", "userId=another");
            assert_eq!(
                status(caller, route, &path).await,
                403,
                "{} {}",
                route.method,
                route.path
            );
        }
    }
}

#[tokio::test]
async fn each_scope_that_a_route_declares_is_enough_for_it() {
    let (rig, receiver) = (
        Rig::start("").await,
        Receiver::start(Reply::Status(204)).await,
    );
    for (number, route) in guarded_routes(&rig.operator).await.iter().enumerate() {
        let scopes = route.scopes.iter().map(|scope| scope.parse().unwrap());
        for scope in scopes.chain(route.scopes.is_empty().then_some(Scope::InboxManage)) {
            let name = format!("own-{number}-{scope}");
            let own = Things::create(&rig.operator, &name, &receiver).await;
            let caller = callers(&rig.operator, &name, &[scope]).await.pop().unwrap();
            let status = status(&caller, route, &own.path(route)).await;
            assert!(
                matches!(status, 200..300 | 409 | 422),
                "{} {} with {scope}: {status}",
                route.method,
                route.path
            );
        }
    }
}

#[tokio::test]
async fn another_organizations_ids_name_nothing() {
    let (rig, receiver) = (
        Rig::start("").await,
        Receiver::start(Reply::Status(204)).await,
    );
    let own = Things::create(&rig.operator, "own", &receiver).await;
    let theirs = Things::create(&rig.operator, "theirs", &receiver).await;
    let (callers, routes) = (
        callers(&rig.operator, "own", Scope::ALL).await,
        guarded_routes(&rig.operator).await,
    );
    let them = rig.operator.with("x-organization-id", "theirs");
    them.delivery("theirs", "success", 1).await;
    let view = async || {
        let mut texts = Vec::new();
        // These count the caller's own things too.
        for route in routes.iter().filter(|route| {
            route.method == Method::GET
                && !["/api/operator/webhooks", "/metrics"].contains(&&*route.path)
        }) {
            texts.push(them.get(&theirs.path(route)).await.text);
        }
        texts
    };
    rig.until_read().await;
    let before = view().await;
    rig.advance(1);

    for route in routes.iter().filter(|route| !route.scopes.is_empty()) {
        let what = format!("{} {}", route.method, route.path);
        // An operator reaches every organization, but not one's things under another's path.
        let (first, reaching) = if route.is_for_organizations {
            (0, &callers[..])
        } else {
            (1, &callers[..1])
        };
        for from in (first..route.path.matches('{').count()).filter(|_| route.path != EVENT) {
            for caller in reaching {
                let path = theirs.path_after(route, &own, from);
                if route.method == Method::PUT {
                    assert_eq!(
                        status(caller, route, &path).await,
                        201,
                        "{what} makes the caller's own"
                    );
                    caller
                        .delete(&format!("{path}?publish=false"))
                        .await
                        .is(204);
                } else {
                    assert_eq!(status(caller, route, &path).await, 404, "{what}");
                }
            }
        }
        for caller in &callers[1..] {
            let naming = caller.with("x-organization-id", "theirs");
            assert_eq!(
                status(&naming, route, &theirs.path(route)).await,
                if first == 0 { 404 } else { 403 },
                "{what}"
            );
        }
    }
    assert_eq!(view().await, before);
}

#[tokio::test]
async fn no_list_of_an_organization_shows_anothers_things() {
    let (rig, receiver) = (
        Rig::start("").await,
        Receiver::start(Reply::Status(204)).await,
    );
    let own = Things::create(&rig.operator, "own", &receiver).await;
    let theirs = Things::create(&rig.operator, "theirs", &receiver).await;
    let is_owned = |route: &&Route| {
        route.is_for_organizations && !route.scopes.is_empty()
            || route.path.starts_with("/api/organizations/")
    };
    for route in guarded_routes(&rig.operator)
        .await
        .iter()
        .filter(is_owned)
        .filter(|route| route.method == Method::GET)
    {
        let answer = rig
            .operator
            .with("x-organization-id", "own")
            .get(&own.path(route))
            .await;
        let is_shown = |(kind, id): (&&str, &String)| *kind != "events" && answer.text.contains(id);
        assert!(
            answer.status == 200 && !theirs.0.iter().any(is_shown),
            "{}",
            answer.text
        );
    }
}

#[tokio::test]
async fn unknown_routes_methods_and_parameters_are_problems() {
    let (rig, receiver) = (
        Rig::start("").await,
        Receiver::start(Reply::Status(204)).await,
    );
    rig.acme
        .get("/api/webhook")
        .await
        .is_problem(404, "not_found");
    rig.acme
        .delete("/api/webhooks")
        .await
        .is_problem(405, "method_not_allowed");
    let own = Things::create(&rig.operator, "own", &receiver).await;
    let caller = rig.operator.with("x-organization-id", "own");
    for route in guarded_routes(&caller)
        .await
        .into_iter()
        .filter(|route| route.path.starts_with("/api/"))
    {
        caller
            .send(
                route.method.clone(),
                &format!("{}?misspelt=1", own.path(&route).split('?').next().unwrap()),
                "{}",
            )
            .await
            .is_invalid("misspelt");
        if [Method::POST, Method::PUT, Method::PATCH].contains(&route.method) {
            caller
                .send(
                    route.method.clone(),
                    &own.path(&route),
                    r#"{"misspelt": 1}"#,
                )
                .await
                .is_invalid("misspelt");
            caller
                .send(route.method.clone(), &own.path(&route), "{")
                .await
                .is_problem(400, "unreadable_body");
        }
    }
}

#[tokio::test]
async fn every_reference_in_the_document_resolves() {
    fn references(value: &Value) -> Vec<&str> {
        match value {
            Value::Object(fields) => fields
                .values()
                .flat_map(references)
                .chain(value["$ref"].as_str())
                .collect(),
            Value::Array(items) => items.iter().flat_map(references).collect(),
            _ => Vec::new(),
        }
    }
    let rig = Rig::start("public_url = 'https://hooks.example/'").await;
    let document = rig.operator.get("/openapi.json").await.is(200);
    assert_eq!(document["servers"][0]["url"], "https://hooks.example");
    assert!(references(&document).len() > 50);
    for reference in references(&document) {
        assert!(document.pointer(&reference[1..]).is_some(), "{reference}");
    }
    assert_eq!(
        document["components"]["schemas"]["EndpointFields"]["properties"]["createdAt"]["readOnly"],
        true
    );
}

/// So that a change to the API shows in review.
#[tokio::test]
async fn the_document_is_the_one_in_the_manual() {
    let rig = Rig::start("public_url = 'http://127.0.0.1:8484'").await;
    let served = rig.operator.get("/openapi.json").await.text + "\n";
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/openapi.json");
    if is_updating() {
        std::fs::write(path, &served).unwrap();
    }
    let is_same = std::fs::read_to_string(path).unwrap() == served;
    assert!(
        is_same,
        "the API has changed: run this test with TIDINGS_UPDATE_FILES=1, and review docs/openapi.json"
    );
}
