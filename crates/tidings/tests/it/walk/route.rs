//! The API's routes, as the OpenAPI document declares them.

use http::Method;

use crate::harness::ApiClient;

/// The routes that need no credential.
pub const OPEN_PATHS: &[&str] = &["/healthz", "/readyz", "/openapi.json"];
/// The route whose credential is a signature, which `sources.rs` tests.
const INGEST_PATH: &str = "/ingest/{id}";

pub struct Route {
    pub method: Method,
    pub path: String,
    /// The scopes of which any one lets a caller in. If there are none, any credential does.
    pub scopes: Vec<String>,
    /// The scope that a caller needs besides.
    pub further_scope: Option<String>,
    /// Whether an organization's credentials reach the route.
    pub is_for_organizations: bool,
}

impl Route {
    pub fn takes_receipts(&self) -> bool {
        ["/ack", "/nack", "/extend"]
            .iter()
            .any(|end| self.path.ends_with(end))
    }
}

/// Reads the routes that need a credential from the OpenAPI document.
pub async fn guarded_routes(api: &ApiClient) -> Vec<Route> {
    let document = api
        .anonymous()
        .get("/openapi.json")
        .await
        .expect_status(200);

    let mut routes = Vec::new();
    for (path, item) in document["paths"].as_object().unwrap() {
        if OPEN_PATHS.contains(&path.as_str()) || path == INGEST_PATH {
            continue;
        }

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
                further_scope: operation["security"][0]["bearer"][1]
                    .as_str()
                    .map(String::from),
                is_for_organizations: security
                    .iter()
                    .any(|requirement| requirement.get("organizationKey").is_some()),
            });
        }
    }

    assert!(routes.len() >= 36, "{}", routes.len());
    routes
}
