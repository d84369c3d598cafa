//! Completes the OpenAPI document with what is the same for every route, so that the handlers need
//! not declare it.
//!
//! A handler's `security` names the scheme `bearer` with its scope. If it also names
//! `organizationKey`, it is an organization's route, which an operator key reaches with
//! `x-organization-id`.

use axum::http::Method;
use utoipa::{
    PartialSchema,
    openapi::{
        Components, ContentBuilder, HeaderBuilder, InfoBuilder, OpenApi, Ref, Required, Response,
        ResponseBuilder, Server,
        path::{Operation, ParameterBuilder, ParameterIn},
        security::{ApiKey, ApiKeyValue, HttpAuthScheme, HttpBuilder, SecurityScheme},
    },
};

use crate::problem::Problem;

/// Lists the document's operations, each with its path and method.
pub fn operations(document: &mut OpenApi) -> impl Iterator<Item = (&str, Method, &mut Operation)> {
    document.paths.paths.iter_mut().flat_map(|(path, item)| {
        let by_method = [
            (Method::GET, &mut item.get),
            (Method::PUT, &mut item.put),
            (Method::POST, &mut item.post),
            (Method::PATCH, &mut item.patch),
            (Method::DELETE, &mut item.delete),
        ];
        by_method
            .into_iter()
            .filter_map(|(method, operation)| Some((path.as_str(), method, operation.as_mut()?)))
    })
}

/// Adds the title, the server's URL, the security schemes, the common parameters and the error
/// response to what the handlers have declared.
pub fn complete(mut document: OpenApi, public_url: String) -> OpenApi {
    let description =
        "Publish each event once; Tidings stores it and delivers it as signed webhooks.";
    document.info = InfoBuilder::new()
        .title("Tidings")
        .version(env!("CARGO_PKG_VERSION"))
        .description(Some(description))
        .build();
    document.servers = Some(vec![Server::new(public_url)]);

    let components = document.components.get_or_insert_default();
    add_security_schemes(components);
    components
        .schemas
        .insert("Problem".into(), Problem::schema());

    for (path, _, operation) in operations(&mut document) {
        add_parameters(path, operation);
        let responses = &mut operation.responses.responses;
        responses.insert("default".into(), error_response().into());
    }
    document
}

fn add_security_schemes(components: &mut Components) {
    let description = "An operator key, an organization key or a session token";
    let bearer = HttpBuilder::new()
        .scheme(HttpAuthScheme::Bearer)
        .description(Some(description))
        .build();
    components.add_security_scheme("bearer", SecurityScheme::Http(bearer));

    let header = ApiKeyValue::with_description("x-organization-key", "An organization key");
    let organization_key = SecurityScheme::ApiKey(ApiKey::Header(header));
    components.add_security_scheme("organizationKey", organization_key);
}

/// Adds a parameter for each `{name}` in the path and, on an organization's route, the header
/// `x-organization-id`.
fn add_parameters(path: &str, operation: &mut Operation) {
    let takes_organization_id = is_organization_route(operation);
    let parameters = operation.parameters.get_or_insert_default();

    let names_in_path = path
        .split('/')
        .filter_map(|segment| segment.strip_prefix('{')?.strip_suffix('}'));
    for name in names_in_path {
        let parameter = string_parameter(name, ParameterIn::Path).required(Required::True);
        parameters.push(parameter.build().into());
    }

    if takes_organization_id {
        let parameter = string_parameter("x-organization-id", ParameterIn::Header)
            .description(Some("With an operator key: the organization to act in"));
        parameters.push(parameter.build().into());
    }
}

fn string_parameter(name: &str, location: ParameterIn) -> ParameterBuilder {
    ParameterBuilder::new()
        .name(name)
        .parameter_in(location)
        .schema(Some(String::schema()))
}

/// Whether the operation's `security` names a scope for the scheme `organizationKey`.
fn is_organization_route(operation: &Operation) -> bool {
    // utoipa keeps a requirement's contents private, so they are read from its JSON.
    let security = serde_json::to_value(&operation.security).unwrap_or_default();
    let Some(requirements) = security.as_array() else {
        return false;
    };
    requirements
        .iter()
        .any(|requirement| requirement["organizationKey"].get(0).is_some())
}

fn error_response() -> Response {
    let problem = ContentBuilder::new()
        .schema(Some(Ref::from_schema_name("Problem")))
        .build();
    let retry_after = HeaderBuilder::new()
        .schema(Some(u32::schema()))
        .description(Some("With 429 and 503: seconds"))
        .build();
    ResponseBuilder::new()
        .description("An error")
        .header("Retry-After", retry_after)
        .content("application/problem+json", problem)
        .build()
}
