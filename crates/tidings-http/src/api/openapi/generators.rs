//! Rewording schemas that are right, but that the generators of clients would misread.

use utoipa::openapi::{
    Object, RefOr, Schema, Type,
    schema::{AdditionalProperties, ArrayItems, SchemaType},
};

/// Rewords a schema and all that are nested in it.
pub(super) fn reword(schema: &mut RefOr<Schema>) {
    let RefOr::T(schema) = schema else { return };
    match schema {
        Schema::Object(object) => reword_object(object),
        Schema::Array(array) => {
            array.default = None;
            if let ArrayItems::RefOrSchema(item) = &mut array.items {
                reword(item);
            }
        }
        Schema::OneOf(one_of) => one_of.items.iter_mut().for_each(reword),
        Schema::AllOf(all_of) => all_of.items.iter_mut().for_each(reword),
        Schema::AnyOf(any_of) => any_of.items.iter_mut().for_each(reword),
        _ => {}
    }
}

fn reword_object(object: &mut Object) {
    // openapi-typescript makes a field that has a default a required one.
    object.default = None;

    // openapi-typescript takes an object that lists no fields for one that can have none.
    let is_object = match &object.schema_type {
        SchemaType::Type(only) => *only == Type::Object,
        SchemaType::Array(types) => types.contains(&Type::Object),
        SchemaType::AnyValue => false,
    };
    if is_object && object.properties.is_empty() && object.additional_properties.is_none() {
        object.additional_properties = Some(Box::new(AdditionalProperties::FreeForm(true)));
    }
    object.properties.values_mut().for_each(reword);
}

/// Takes null out of an optional parameter's types. A header has no way to be null, and a generated
/// client would try to send it.
pub(super) fn remove_null(schema: &mut RefOr<Schema>) {
    if let RefOr::T(Schema::Object(value)) = schema
        && let SchemaType::Array(types) = &value.schema_type
        && let [only, Type::Null] = &types[..]
    {
        value.schema_type = SchemaType::Type(only.clone());
    }
}
