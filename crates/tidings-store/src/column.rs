//! Converts Rust values into the parameters of statements, and the columns of rows back into Rust
//! values.

use std::{borrow::Cow, ops::Deref, sync::Arc};

use serde::{Serialize, de::DeserializeOwned};
use tidings_core::{EventTime, JsonText};
use tidings_engine::{
    Day, DeliveryId, EndpointId, EndpointSerial, EndpointType, ErrorCode, ItemId, OrganizationId,
    OrganizationSerial, Partitions, PlanId, ReplayStatus, ResourceId, Time,
    batch::BatchKey,
    health::DisabledReason,
    key_order::{KeyQueue, OrderBy},
    routing::EventType,
};

use crate::{Result, StoreError};

/// The bytes that [`Row::estimated_bytes`] counts for each value, on top of any text or blob.
const VALUE_OVERHEAD_BYTES: usize = 24;

/// A value that is bound to a statement's parameter.
#[derive(Clone, Debug)]
pub enum Param<'a> {
    Null,
    Bool(bool),
    Integer(i64),
    Text(Cow<'a, str>),
    Blob(&'a [u8]),
}

/// A value that was read from a column. Booleans are read as integers.
pub enum Value {
    Null,
    Integer(i64),
    Text(String),
    Blob(Vec<u8>),
}

/// A type that can be bound to a parameter.
pub trait ToParam {
    fn to_param(&self) -> Param<'_>;
}

/// A type that can be read from one column.
pub trait Column: Sized + Send {
    /// Returns `None` if the value is of the wrong kind, or is not valid for this type.
    fn from_value(value: Value) -> Option<Self>;
}

/// Makes the parameter list of a statement from values that implement [`ToParam`].
macro_rules! params {
    ($($value:expr),* $(,)?) => { &[$($crate::column::ToParam::to_param(&$value)),*] };
}
pub(crate) use params;

/// A row of a result, whose columns are consumed from left to right.
pub struct Row {
    values: std::vec::IntoIter<Value>,
    decompressed_bytes: usize,
}

impl Row {
    pub fn new(values: Vec<Value>) -> Self {
        Self {
            values: values.into_iter(),
            decompressed_bytes: 0,
        }
    }

    /// The size of what the columns that were read have been decompressed to. No estimate of the
    /// row's size has this.
    pub fn decompressed_bytes(&self) -> usize {
        self.decompressed_bytes
    }

    pub fn note_decompressed(&mut self, bytes: usize) {
        self.decompressed_bytes += bytes;
    }

    /// Reads a `T` from the next column, or the next several.
    pub fn take<T: FromRow>(&mut self) -> Result<T> {
        T::from_row(self)
    }

    /// Returns the remaining columns as parameters, for inserting the row elsewhere.
    pub fn params(&self) -> Vec<Param<'_>> {
        self.values.as_slice().iter().map(Value::to_param).collect()
    }

    /// Estimates the size of the remaining columns, in memory or written out.
    pub fn estimated_bytes(&self) -> usize {
        let value_bytes = |value: &Value| match value {
            Value::Text(text) => VALUE_OVERHEAD_BYTES + text.len(),
            Value::Blob(bytes) => VALUE_OVERHEAD_BYTES + bytes.len(),
            Value::Null | Value::Integer(_) => VALUE_OVERHEAD_BYTES,
        };
        self.values.as_slice().iter().map(value_bytes).sum()
    }

    /// Like [`Row::estimated_bytes`], with each text as long as it is once JSON has escaped it.
    pub fn escaped_bytes(&self) -> usize {
        let escape_bytes = |byte: u8| match byte {
            b'"' | b'\\' | b'\n' | b'\r' | b'\t' => 1,
            // These become six bytes, such as `\u0001`.
            ..0x20 => 5,
            _ => 0,
        };
        let added_bytes = |value: &Value| match value {
            Value::Text(text) => text.bytes().map(escape_bytes).sum(),
            Value::Null | Value::Integer(_) | Value::Blob(_) => 0,
        };
        let added: usize = self.values.as_slice().iter().map(added_bytes).sum();
        self.estimated_bytes() + added
    }

    /// Whether the next column is null, as when an outer join found nothing.
    pub fn next_is_null(&self) -> bool {
        matches!(self.values.as_slice().first(), Some(Value::Null))
    }
}

/// A type that can be read from one or more columns.
pub trait FromRow: Sized + Send {
    fn from_row(row: &mut Row) -> Result<Self>;
}

impl<T: Column> FromRow for T {
    fn from_row(row: &mut Row) -> Result<Self> {
        row.values
            .next()
            .and_then(T::from_value)
            .ok_or(StoreError::Unreadable(std::any::type_name::<T>()))
    }
}

macro_rules! tuple_from_row {
    ($($name:ident),+) => {
        impl<$($name: FromRow),+> FromRow for ($($name,)+) {
            fn from_row(row: &mut Row) -> Result<Self> {
                Ok(($(row.take::<$name>()?,)+))
            }
        }
    };
}
tuple_from_row!(A, B);
tuple_from_row!(A, B, C);
tuple_from_row!(A, B, C, D);

/// Implements [`ToParam`] and [`Column`] for a type that is stored in one column.
///
/// The arguments are the type, a closure that makes its [`Param`], and a match arm that takes one
/// variant of [`Value`] and returns an `Option` of the type.
macro_rules! define_column {
    ($type:ty, |$this:ident| $write:expr, $kind:ident($value:ident) => $read:expr) => {
        impl $crate::column::ToParam for $type {
            fn to_param(&self) -> $crate::column::Param<'_> {
                let $this = self;
                $write
            }
        }

        impl $crate::column::Column for $type {
            fn from_value(value: $crate::column::Value) -> Option<Self> {
                if let $crate::column::Value::$kind($value) = value {
                    $read
                } else {
                    None
                }
            }
        }
    };
}
pub(crate) use define_column;

/// Like [`define_column`], for types that are stored as text and have `as_str` and `FromStr`.
macro_rules! text_column {
    ($($type:ty),+) => {$(
        $crate::column::define_column!(
            $type,
            |this| $crate::column::Param::Text(this.as_str().into()),
            Text(text) => text.parse().ok()
        );
    )+};
}
pub(crate) use text_column;

define_column!(bool, |this| Param::Bool(*this), Integer(number) => Some(number != 0));
define_column!(i64, |this| Param::Integer(*this), Integer(number) => Some(number));
define_column!(
    u32,
    |this| Param::Integer((*this).into()),
    Integer(number) => number.try_into().ok()
);
define_column!(
    u16,
    |this| Param::Integer((*this).into()),
    Integer(number) => number.try_into().ok()
);
define_column!(
    usize,
    |this| Param::Integer(*this as i64),
    Integer(number) => number.try_into().ok()
);
define_column!(Day, |this| Param::Integer(this.0), Integer(number) => Some(Self(number)));
define_column!(BatchKey, |this| Param::Integer(this.0), Integer(number) => Some(Self(number)));
define_column!(KeyQueue, |this| Param::Integer(this.0), Integer(number) => Some(Self(number)));
define_column!(Time, |this| Param::Integer(this.0), Integer(number) => Some(Self(number)));
define_column!(
    OrganizationSerial,
    |this| Param::Integer(this.0),
    Integer(number) => Some(Self(number))
);
define_column!(
    EndpointSerial,
    |this| Param::Integer(this.0),
    Integer(number) => Some(Self(number))
);
define_column!(
    Partitions,
    |this| Param::Integer(this.0.cast_signed()),
    Integer(bits) => Some(Self(bits.cast_unsigned()))
);
define_column!(String, |this| Param::Text(this.into()), Text(text) => Some(text));
define_column!(Arc<str>, |this| Param::Text((&**this).into()), Text(text) => Some(text.into()));
define_column!(Vec<u8>, |this| Param::Blob(this), Blob(bytes) => Some(bytes));
define_column!(
    DeliveryId,
    |this| Param::Blob(this.0.as_bytes()),
    Blob(bytes) => bytes.try_into().ok().map(Self)
);
define_column!(
    ItemId,
    |this| Param::Blob(this.0.as_bytes()),
    Blob(bytes) => bytes.try_into().ok().map(Self)
);
define_column!(Arc<[u8]>, |this| Param::Blob(this), Blob(bytes) => Some(bytes.into()));
define_column!(
    JsonText,
    |this| Param::Blob(this.as_str().as_bytes()),
    Blob(bytes) => Self::new(str::from_utf8(&bytes).ok()?).ok()
);
text_column!(
    OrganizationId,
    PlanId,
    ResourceId,
    EndpointId,
    EventType,
    EventTime,
    ErrorCode
);
text_column!(DisabledReason, EndpointType, OrderBy, ReplayStatus);

impl ToParam for Value {
    fn to_param(&self) -> Param<'_> {
        match self {
            Self::Null => Param::Null,
            Self::Integer(number) => Param::Integer(*number),
            Self::Text(text) => Param::Text(text.into()),
            Self::Blob(bytes) => Param::Blob(bytes),
        }
    }
}

impl ToParam for str {
    fn to_param(&self) -> Param<'_> {
        Param::Text(self.into())
    }
}

impl ToParam for [u8] {
    fn to_param(&self) -> Param<'_> {
        Param::Blob(self)
    }
}

impl<T: ToParam + ?Sized> ToParam for &T {
    fn to_param(&self) -> Param<'_> {
        (**self).to_param()
    }
}

impl<T: ToParam> ToParam for Option<T> {
    fn to_param(&self) -> Param<'_> {
        self.as_ref().map_or(Param::Null, T::to_param)
    }
}

impl<T: Column> Column for Option<T> {
    fn from_value(value: Value) -> Option<Self> {
        match value {
            Value::Null => Some(None),
            value => T::from_value(value).map(Some),
        }
    }
}

/// A value that is stored as JSON text.
#[derive(Clone, Debug, PartialEq)]
pub struct Json<T>(pub T);

impl<T> Deref for Json<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T: Serialize> ToParam for Json<T> {
    fn to_param(&self) -> Param<'_> {
        let json = serde_json::to_string(&self.0).expect("stored types have only string keys");
        Param::Text(json.into())
    }
}

impl<T: DeserializeOwned + Send> Column for Json<T> {
    fn from_value(value: Value) -> Option<Self> {
        if let Value::Text(text) = value {
            serde_json::from_str(&text).ok().map(Self)
        } else {
            None
        }
    }
}
