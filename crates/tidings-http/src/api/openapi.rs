//! What the OpenAPI document says alike of every route, added once to what the handlers declare.
//!
//! A handler's `security` names the scheme `bearer` with its scope. If it also names
//! `organizationKey`, it is an organization's route, which an operator key reaches with
//! `x-organization-id`.

use axum::http::Method;
use utoipa::{
    PartialSchema,
    openapi::{
        ContentBuilder, HeaderBuilder, InfoBuilder, OpenApi, Ref, Required, ResponseBuilder,
        Server,
        path::{Operation, ParameterBuilder, ParameterIn},
        security::{ApiKey, ApiKeyValue, HttpAuthScheme, HttpBuilder, SecurityScheme},
    },
};

use crate::problem::Problem;

pub fn operations(document: &mut OpenApi) -> impl Iterator<Item = (&str, Method, &mut Operation)> {
    document.paths.paths.iter_mut().flat_map(|(path, item)| {
        let all = [
            (Method::GET, &mut item.get),
            (Method::PUT, &mut item.put),
            (Method::POST, &mut item.post),
            (Method::PATCH, &mut item.patch),
            (Method::DELETE, &mut item.delete),
        ];
        all.into_iter()
            .filter_map(|(method, operation)| Some((path.as_str(), method, operation.as_mut()?)))
    })
}

pub fn complete(mut document: OpenApi, public_url: String) -> OpenApi {
    let description =
        "Publish each event once; Tidings stores it and delivers it as signed webhooks.";
    document.info = InfoBuilder::new()
        .title("Tidings")
        .version(env!("CARGO_PKG_VERSION"))
        .description(Some(description))
        .build();
    document.servers = Some(vec![Server::new(public_url)]);

    let bearer = HttpBuilder::new()
        .scheme(HttpAuthScheme::Bearer)
        .description(Some(
            "An operator key, an organization key or a session token",
        ));
    let components = document.components.get_or_insert_default();
    components.add_security_scheme("bearer", SecurityScheme::Http(bearer.build()));
    let header = ApiKey::Header(ApiKeyValue::with_description(
        "x-organization-key",
        "An organization key",
    ));
    components.add_security_scheme("organizationKey", SecurityScheme::ApiKey(header));
    components
        .schemas
        .insert("Problem".into(), Problem::schema());

    operations(&mut document).for_each(|(path, _, operation)| complete_operation(path, operation));
    document
}

fn complete_operation(path: &str, operation: &mut Operation) {
    let text = |name: &str, place| {
        ParameterBuilder::new()
            .name(name)
            .parameter_in(place)
            .schema(Some(String::schema()))
    };
    let parameters = operation.parameters.get_or_insert_default();
    for name in path
        .split('/')
        .filter_map(|segment| segment.strip_prefix('{')?.strip_suffix('}'))
    {
        parameters.push(
            text(name, ParameterIn::Path)
                .required(Required::True)
                .build()
                .into(),
        );
    }
    let security = serde_json::to_value(&operation.security).unwrap_or_default();
    let names_scope =
        |requirement: &serde_json::Value| requirement["organizationKey"].get(0).is_some();
    if security
        .as_array()
        .is_some_and(|requirements| requirements.iter().any(names_scope))
    {
        let description = Some("With an operator key: the organization to act in");
        parameters.push(
            text("x-organization-id", ParameterIn::Header)
                .description(description)
                .build()
                .into(),
        );
    }
    let problem = ContentBuilder::new()
        .schema(Some(Ref::from_schema_name("Problem")))
        .build();
    let wait = HeaderBuilder::new()
        .schema(Some(u32::schema()))
        .description(Some("With 429 and 503: seconds"))
        .build();
    let response = ResponseBuilder::new()
        .description("An error")
        .header("Retry-After", wait)
        .content("application/problem+json", problem);
    operation
        .responses
        .responses
        .insert("default".into(), response.build().into());
}
