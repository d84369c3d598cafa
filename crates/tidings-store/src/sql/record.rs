//! Records, which are structs that mirror a table's row, and the generic statements that insert,
//! update, delete and find them.

use std::ops::{Deref, DerefMut};

use super::{FromRow, Page, PageRequest, Param, ParamSets, Row, ToParam, Tx, placeholders};
use crate::{Result, StoreError};

/// A struct whose fields are its table's columns. Declare one with `record!`.
pub trait Record: FromRow + Sync {
    const TABLE: &str;
    const COLUMNS: &[&str];

    /// Returns the fields as parameters, in the order of [`Record::COLUMNS`].
    fn values(&self) -> Vec<Param<'_>>;

    /// Returns [`Record::values`] followed by `more`.
    fn values_and<'a>(&'a self, more: &[Param<'a>]) -> Vec<Param<'a>> {
        let mut values = self.values();
        values.extend_from_slice(more);
        values
    }

    /// Returns the columns for a `SELECT`, each qualified by the table's name.
    fn select_list() -> String {
        Self::COLUMNS
            .iter()
            .map(|column| format!("{}.{column}", Self::TABLE))
            .collect::<Vec<_>>()
            .join(", ")
    }

    /// Returns an `INSERT` whose parameters are [`Record::values`], followed by one for each of
    /// `more_columns`.
    fn insert_into(table: &str, more_columns: &[&str]) -> String {
        let columns = [Self::COLUMNS, more_columns].concat();
        let values = placeholders(columns.len());
        let columns = columns.join(", ");
        format!("INSERT INTO {table} ({columns}) VALUES ({values})")
    }
}

/// Declares a struct and implements [`Record`] for it: `pub struct Name in "table" { .. }`. A field
/// is stored in the column of its name, unless it says otherwise: `pub field as "column": Type`.
macro_rules! record {
    (@column $field:ident) => { stringify!($field) };
    (@column $field:ident $column:literal) => { $column };
    (
        $(#[$meta:meta])*
        pub struct $name:ident in $table:literal {
            $($(#[$doc:meta])* pub $field:ident $(as $column:literal)?: $type:ty,)+
        }
    ) => {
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
            const COLUMNS: &[&str] = &[$($crate::sql::record!(@column $field $($column)?)),+];

            fn values(&self) -> Vec<$crate::sql::Param<'_>> {
                vec![$($crate::sql::ToParam::to_param(&self.$field)),+]
            }
        }
    };
}
pub(crate) use record;

/// A record that is in the database, with its row's *serial*: the integer key that the database
/// generated for it.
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

/// Returns the `SELECT` of a [`Stored`] record. `condition` may end with `ORDER BY` and `LIMIT`.
fn select_where<R: Record>(condition: &str) -> String {
    let columns = R::COLUMNS.join(", ");
    format!(
        "SELECT serial, {columns} FROM {} WHERE {condition}",
        R::TABLE
    )
}

impl Tx {
    pub async fn insert<R: Record>(&self, record: R) -> Result<Stored<R>> {
        let sql = R::insert_into(R::TABLE, &[]) + " RETURNING serial";
        let serial = self.query_optional(&sql, &record.values()).await?;
        let serial = serial.ok_or(StoreError::Unreadable("a serial"))?;
        Ok(Stored { serial, record })
    }

    /// Writes all the fields of a record to its row.
    pub async fn update<R: Record>(&self, stored: &Stored<R>) -> Result<()> {
        let assignments: Vec<_> = R::COLUMNS
            .iter()
            .zip(1..)
            .map(|(column, number)| format!("{column} = ?{number}"))
            .collect();
        let serial_number = assignments.len() + 1;
        let sql = format!(
            "UPDATE {} SET {} WHERE serial = ?{serial_number}",
            R::TABLE,
            assignments.join(", "),
        );

        let mut values = stored.values();
        values.push(stored.serial.to_param());
        self.execute(&sql, &values).await?;
        Ok(())
    }

    /// Writes `record` over the `existing` row, or inserts it if there is none.
    pub async fn update_or_insert<R: Record>(
        &self,
        existing: Option<Stored<R>>,
        record: R,
    ) -> Result<Stored<R>> {
        let Some(Stored { serial, .. }) = existing else {
            return self.insert(record).await;
        };

        let stored = Stored { serial, record };
        self.update(&stored).await?;
        Ok(stored)
    }

    pub async fn delete<R: Record>(&self, stored: &Stored<R>) -> Result<()> {
        let sql = format!("DELETE FROM {} WHERE serial = ?1", R::TABLE);
        self.execute(&sql, &[stored.serial.to_param()]).await?;
        Ok(())
    }

    /// Finds a record by a condition that at most one row meets.
    pub(crate) async fn find<R: Record>(
        &self,
        condition: &str,
        params: &[Param<'_>],
    ) -> Result<Option<Stored<R>>> {
        self.query_optional(&select_where::<R>(condition), params)
            .await
    }

    pub(crate) async fn find_all<R: Record>(
        &self,
        condition: &str,
        params: &[Param<'_>],
    ) -> Result<Vec<Stored<R>>> {
        self.query_all(&select_where::<R>(condition), params).await
    }

    /// Like [`Tx::find`], once for each set of parameters.
    pub(crate) async fn find_each<R: Record>(
        &self,
        condition: &str,
        sets: ParamSets<'_>,
    ) -> Result<Vec<Option<Stored<R>>>> {
        self.query_optional_each(&select_where::<R>(condition), sets)
            .await
    }

    /// Like [`Tx::find_all`], once for each set of parameters.
    pub(crate) async fn find_all_each<R: Record>(
        &self,
        condition: &str,
        sets: ParamSets<'_>,
    ) -> Result<Vec<Vec<Stored<R>>>> {
        self.query_all_each(&select_where::<R>(condition), sets)
            .await
    }

    /// Returns a page of the records that meet a condition, newest first.
    pub(crate) async fn find_page<R: Record>(
        &self,
        condition: &str,
        params: &[Param<'_>],
        page: PageRequest,
    ) -> Result<Page<Stored<R>>> {
        // The parameters of the page are numbered after those of the condition.
        let before = params.len() + 1;
        let limit = params.len() + 2;
        let offset = params.len() + 3;
        let sql = select_where::<R>(&format!(
            "{condition} AND serial < ?{before} \
             ORDER BY serial DESC LIMIT ?{limit} OFFSET ?{offset}"
        ));

        let page_params = [page.before, page.limit as i64 + 1, page.offset].map(Param::Integer);
        let all_params = [params, &page_params].concat();
        let key_of = |stored: &Stored<R>| stored.serial;
        self.query_page(&sql, &all_params, page, key_of).await
    }
}
