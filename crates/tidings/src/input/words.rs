//! Stand-ins by which the OpenAPI document lists the words of types that know nothing of it.

use tidings_engine as engine;
use utoipa::{
    PartialSchema, ToSchema,
    openapi::{ObjectBuilder, RefOr, Schema, Type},
};

macro_rules! words {
    ($($name:ident),+) => {$(
        pub enum $name {}

        impl ToSchema for $name {}

        impl PartialSchema for $name {
            fn schema() -> RefOr<Schema> {
                let words = engine::$name::ALL.iter().map(|word| word.as_str());
                ObjectBuilder::new().schema_type(Type::String).enum_values(Some(words)).into()
            }
        }
    )+};
}

words!(DeliveryStatus, Format, Include, Signature);
