//! Structs that are a table's row, and the statements that are the same for all of them.

use std::ops::{Deref, DerefMut};

use super::{Each, FromRow, Page, PageRequest, Param, Row, ToParam, Tx};
use crate::{Result, StoreError};

/// A struct whose fields are named as its table's columns are. Declared with `record!`.
pub trait Record: FromRow + Sync {
    const TABLE: &str;
    const COLUMNS: &[&str];

    fn values(&self) -> Vec<Param<'_>>;

    fn values_and<'a>(&'a self, more: &[Param<'a>]) -> Vec<Param<'a>> {
        let mut values = self.values();
        values.extend_from_slice(more);
        values
    }

    /// The columns for a `SELECT`, each qualified by the table's name.
    fn select_list() -> String {
        Self::COLUMNS
            .iter()
            .map(|column| format!("{}.{column}", Self::TABLE))
            .collect::<Vec<_>>()
            .join(", ")
    }

    /// An `INSERT` of [`Record::values`] and then `more` columns.
    fn insert_into(table: &str, more: &[&str]) -> String {
        let columns = [Self::COLUMNS, more].concat();
        let places: Vec<_> = (1..=columns.len())
            .map(|number| format!("?{number}"))
            .collect();
        format!(
            "INSERT INTO {table} ({}) VALUES ({})",
            columns.join(", "),
            places.join(", ")
        )
    }
}

macro_rules! record {
    ($(#[$meta:meta])* pub struct $name:ident in $table:literal { $($(#[$doc:meta])* pub $field:ident: $type:ty,)+ }) => {
        $(#[$meta])*
        #[derive(Clone, Debug)]
        pub struct $name { $($(#[$doc])* pub $field: $type,)+ }

        impl $crate::sql::FromRow for $name {
            fn from_row(row: &mut $crate::sql::Row) -> $crate::Result<Self> {
                Ok(Self { $($field: row.take()?,)+ })
            }
        }

        impl $crate::sql::Record for $name {
            const TABLE: &str = $table;
            const COLUMNS: &[&str] = &[$(stringify!($field)),+];

            fn values(&self) -> Vec<$crate::sql::Param<'_>> {
                vec![$($crate::sql::ToParam::to_param(&self.$field)),+]
            }
        }
    };
}
pub(crate) use record;

/// A record with the serial of its row.
#[derive(Clone, Debug)]
pub struct Stored<R> {
    pub(crate) serial: i64,
    pub record: R,
}

impl<R> Deref for Stored<R> {
    type Target = R;

    fn deref(&self) -> &R {
        &self.record
    }
}

impl<R> DerefMut for Stored<R> {
    fn deref_mut(&mut self) -> &mut R {
        &mut self.record
    }
}

impl<R: Record> FromRow for Stored<R> {
    fn from_row(row: &mut Row) -> Result<Self> {
        Ok(Self {
            serial: row.take()?,
            record: row.take()?,
        })
    }
}

fn select<R: Record>(condition: &str) -> String {
    format!(
        "SELECT serial, {} FROM {} WHERE {condition}",
        R::COLUMNS.join(", "),
        R::TABLE
    )
}

impl Tx {
    pub async fn insert<R: Record>(&self, record: R) -> Result<Stored<R>> {
        let sql = R::insert_into(R::TABLE, &[]) + " RETURNING serial";
        let serial = self
            .one(&sql, &record.values())
            .await?
            .ok_or(StoreError::Unreadable("a serial"))?;
        Ok(Stored { serial, record })
    }

    pub async fn update<R: Record>(&self, stored: &Stored<R>) -> Result<()> {
        let set: Vec<_> = R::COLUMNS
            .iter()
            .zip(1..)
            .map(|(column, number)| format!("{column} = ?{number}"))
            .collect();
        let sql = format!(
            "UPDATE {} SET {} WHERE serial = ?{}",
            R::TABLE,
            set.join(", "),
            set.len() + 1
        );
        let mut values = stored.values();
        values.push(stored.serial.to_param());
        self.execute(&sql, &values).await.map(drop)
    }

    /// Updates what was `found`, or else inserts.
    pub async fn replace<R: Record>(
        &self,
        found: Option<Stored<R>>,
        record: R,
    ) -> Result<Stored<R>> {
        let Some(Stored { serial, .. }) = found else {
            return self.insert(record).await;
        };
        let stored = Stored { serial, record };
        self.update(&stored).await.map(|()| stored)
    }

    pub async fn delete<R: Record>(&self, stored: &Stored<R>) -> Result<()> {
        let sql = format!("DELETE FROM {} WHERE serial = ?1", R::TABLE);
        self.execute(&sql, &[stored.serial.to_param()])
            .await
            .map(drop)
    }

    pub(crate) async fn find<R: Record>(
        &self,
        condition: &str,
        params: &[Param<'_>],
    ) -> Result<Option<Stored<R>>> {
        self.one(&select::<R>(condition), params).await
    }

    pub(crate) async fn find_all<R: Record>(
        &self,
        condition: &str,
        params: &[Param<'_>],
    ) -> Result<Vec<Stored<R>>> {
        self.all(&select::<R>(condition), params).await
    }

    pub(crate) async fn find_each<R: Record>(
        &self,
        condition: &str,
        sets: Each<'_>,
    ) -> Result<Vec<Option<Stored<R>>>> {
        self.one_each(&select::<R>(condition), sets).await
    }

    /// Newest first.
    pub(crate) async fn find_page<R: Record>(
        &self,
        condition: &str,
        params: &[Param<'_>],
        page: PageRequest,
    ) -> Result<Page<Stored<R>>> {
        let (before, limit, offset) = (params.len() + 1, params.len() + 2, params.len() + 3);
        let sql = select::<R>(&format!(
            "{condition} AND serial < ?{before} ORDER BY serial DESC LIMIT ?{limit} OFFSET ?{offset}"
        ));
        let bounds = [page.before, page.limit as i64 + 1, page.offset].map(Param::Integer);
        self.page(
            &sql,
            &[params, &bounds].concat(),
            page,
            |stored: &Stored<R>| stored.serial,
        )
        .await
    }
}
