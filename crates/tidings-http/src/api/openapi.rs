//! Completes the OpenAPI document with what is the same for every route, so that the handlers need
//! not declare it.
//!
//! A handler's `security` names the scheme `bearer` with its scope. If it also names
//! `organizationKey`, it is an organization's route, which an operator key reaches with
//! `x-organization-id`.

mod constraints;
mod generators;

use std::collections::HashSet;

use axum::http::Method;
use utoipa::{
    PartialSchema,
    openapi::{
        Components, ContentBuilder, HeaderBuilder, InfoBuilder, OpenApi, Ref, RefOr, Required,
        Response, ResponseBuilder, Schema, Server,
        path::{Operation, ParameterBuilder, ParameterIn},
        schema::AdditionalProperties,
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
/// response to what the handlers have declared, and completes their schemas.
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

    let optional_bodies = complete_schemas(components);

    for (path, _, operation) in operations(&mut document) {
        add_parameters(path, operation);
        complete_parameters(operation);
        complete_body(operation, &optional_bodies);
        let responses = &mut operation.responses.responses;
        responses.insert("default".into(), error_response().into());
    }
    document
}

/// Completes the named schemas. Returns the references to those request bodies that have no required
/// field.
fn complete_schemas(components: &mut Components) -> HashSet<String> {
    let mut optional_bodies = HashSet::new();
    for (name, schema) in &mut components.schemas {
        // Only the types of requests refuse unknown fields.
        if let RefOr::T(Schema::Object(object)) = schema
            && let Some(AdditionalProperties::FreeForm(false)) =
                object.additional_properties.as_deref()
        {
            for (field, schema) in &mut object.properties {
                constraints::add(name, field, schema);
            }
            object.min_properties = constraints::min_fields(name);
            if object.required.is_empty() && object.min_properties.is_none() {
                optional_bodies.insert(Ref::from_schema_name(name).ref_location);
            }
        }
        if let RefOr::T(Schema::OneOf(choice)) = schema {
            for variant in &mut choice.items {
                constraints::add(name, "", variant);
            }
        }
        generators::reword(schema);
    }
    optional_bodies
}

fn complete_parameters(operation: &mut Operation) {
    let operation_id = operation.operation_id.as_deref().unwrap_or_default();
    for parameter in operation.parameters.iter_mut().flatten() {
        if let RefOr::T(parameter) = parameter
            && let Some(schema) = &mut parameter.schema
        {
            generators::remove_null(schema);
            constraints::add(operation_id, &parameter.name, schema);
        }
    }
}

/// Completes the schema of the request's body. A body that needs no field may be left out.
fn complete_body(operation: &mut Operation, optional_bodies: &HashSet<String>) {
    let Some(RefOr::T(body)) = &mut operation.request_body else {
        return;
    };
    for content in body.content.values_mut() {
        let RefOr::T(content) = content else { continue };
        match &mut content.schema {
            Some(RefOr::Ref(schema)) if optional_bodies.contains(&schema.ref_location) => {
                body.required = Some(Required::False);
            }
            Some(schema) => generators::reword(schema),
            None => {}
        }
    }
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

    let pull_token = HttpBuilder::new()
        .scheme(HttpAuthScheme::Bearer)
        .description(Some("The `pullToken` of the endpoint in the path"));
    components.add_security_scheme("pullToken", SecurityScheme::Http(pull_token.build()));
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
