//! Stand-ins by which the OpenAPI document lists the words of types that know nothing of it.

use utoipa::{
    PartialSchema, ToSchema,
    openapi::{ObjectBuilder, RefOr, Schema, Type},
};

macro_rules! words {
    ($($name:ident: $listed:ty),+) => {$(
        pub enum $name {}

        impl ToSchema for $name {}

        impl PartialSchema for $name {
            fn schema() -> RefOr<Schema> {
                let words = <$listed>::ALL.iter().map(|word| word.as_str());
                ObjectBuilder::new().schema_type(Type::String).enum_values(Some(words)).into()
            }
        }
    )+};
}

words!(DeliveryStatus: tidings_engine::DeliveryStatus, Format: tidings_events::formats::Format, Include: tidings_engine::Include, Signature: tidings_transport::schemes::Scheme);
