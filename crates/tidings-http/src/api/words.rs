//! Schemas for types whose values are a fixed list of words.
//!
//! Those types belong to crates that know nothing of OpenAPI. Each has a stand-in here, which a
//! request body names as a field's `value_type` so that the document lists the words.

use utoipa::{
    PartialSchema, ToSchema,
    openapi::{ObjectBuilder, RefOr, Schema, Type},
};

/// Declares the schema `$name`: a string that is one of the words in `$source::ALL`.
macro_rules! word_schema {
    ($name:ident, $source:ty) => {
        pub enum $name {}

        impl ToSchema for $name {}

        impl PartialSchema for $name {
            fn schema() -> RefOr<Schema> {
                let words = <$source>::ALL.iter().map(|word| word.as_str());
                ObjectBuilder::new()
                    .schema_type(Type::String)
                    .enum_values(Some(words))
                    .into()
            }
        }
    };
}

word_schema!(Format, tidings_events::formats::Format);
word_schema!(Include, tidings_engine::Include);
word_schema!(Signature, tidings_transport::schemes::Scheme);
word_schema!(EndpointType, tidings_engine::EndpointType);
word_schema!(OrderBy, tidings_engine::key_order::OrderBy);
