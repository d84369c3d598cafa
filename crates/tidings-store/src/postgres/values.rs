//! Converts the store's parameters and values to and from PostgreSQL's types.

use std::error::Error;

use bytes::BytesMut;
use tokio_postgres::types::{FromSql, IsNull, ToSql, Type, to_sql_checked};

use crate::column::{Param, Value};

type ConversionResult<T> = Result<T, Box<dyn Error + Sync + Send>>;

/// Returns the type of an array of `element`.
pub(super) fn array_of(element: &Type) -> Type {
    match *element {
        Type::BOOL => Type::BOOL_ARRAY,
        Type::INT8 => Type::INT8_ARRAY,
        Type::BYTEA => Type::BYTEA_ARRAY,
        _ => Type::TEXT_ARRAY,
    }
}

impl ToSql for Param<'_> {
    fn to_sql(&self, sql_type: &Type, out: &mut BytesMut) -> ConversionResult<IsNull> {
        match self {
            Self::Null => Ok(IsNull::Yes),
            Self::Bool(flag) => flag.to_sql_checked(sql_type, out),
            // A boolean that is being copied from SQLite was read from there as an integer.
            Self::Integer(number) if *sql_type == Type::BOOL => {
                (*number != 0).to_sql(sql_type, out)
            }
            Self::Integer(number) => number.to_sql_checked(sql_type, out),
            Self::Text(text) => text.to_sql_checked(sql_type, out),
            Self::Blob(bytes) => bytes.to_sql_checked(sql_type, out),
        }
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    to_sql_checked!();
}

impl FromSql<'_> for Value {
    fn from_sql(sql_type: &Type, raw: &[u8]) -> ConversionResult<Self> {
        Ok(match *sql_type {
            Type::BOOL => Self::Integer(bool::from_sql(sql_type, raw)?.into()),
            Type::INT4 => Self::Integer(i32::from_sql(sql_type, raw)?.into()),
            Type::INT8 => Self::Integer(i64::from_sql(sql_type, raw)?),
            Type::BYTEA => Self::Blob(raw.into()),
            _ => Self::Text(String::from_sql(sql_type, raw)?),
        })
    }

    fn from_sql_null(_: &Type) -> ConversionResult<Self> {
        Ok(Self::Null)
    }

    fn accepts(sql_type: &Type) -> bool {
        matches!(
            *sql_type,
            Type::BOOL | Type::INT4 | Type::INT8 | Type::BYTEA | Type::TEXT | Type::VOID
        )
    }
}
