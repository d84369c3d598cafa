//! Bringing a PostgreSQL database to the present [format](crate::format).

use super::{Lock, restored};
use crate::{
    Result, StoreError, Tx, format,
    sql::{Connection, params},
};

const ALL: &[&str] = &[
    include_str!("../../migrations/postgres/003.sql"),
    include_str!("../../migrations/postgres/004.sql"),
];

const FIRST_WITH_ORIGIN: usize = 4;

/// All in one transaction and under a lock, so nodes that start together migrate once.
pub(super) async fn apply(tx: &Tx) -> Result<()> {
    check_server(tx).await?;
    tx.execute(
        "SELECT pg_advisory_xact_lock(?1)",
        params![Lock::Migrations as i64],
    )
    .await?;
    // Not `IF NOT EXISTS`, which needs the right to create even when there is nothing to.
    let sql = "SELECT EXISTS (SELECT FROM pg_namespace WHERE nspname = 'tidings'),
                      EXISTS (SELECT FROM pg_tables WHERE schemaname = 'tidings' AND tablename = 'format')";
    let (has_schema, has_format): (bool, bool) = tx.one(sql, &[]).await?.unwrap_or_default();
    if !has_schema {
        let hint = |error| {
            StoreError::Unfit(format!(
                "{error}. Its role needs GRANT CREATE ON DATABASE, or to own the schema"
            ))
        };
        script(tx, "CREATE SCHEMA tidings").await.map_err(hint)?;
    }
    if !has_format {
        script(
            tx,
            "CREATE TABLE tidings.format (version BIGINT NOT NULL); INSERT INTO format VALUES (0)",
        )
        .await?;
    }
    let found: usize = tx
        .one("SELECT version FROM tidings.format", &[])
        .await?
        .ok_or(StoreError::Unreadable("a version"))?;
    for (version, migration) in format::missing(ALL, found)? {
        script(tx, migration).await?;
        tx.execute("UPDATE format SET version = ?1", params![version])
            .await?;
        tracing::info!(version, "migrated the database");
    }
    // An earlier version did not record where it was made, so it is taken for an original.
    if found < FIRST_WITH_ORIGIN {
        restored::adopt(tx).await?;
    }
    Ok(())
}

async fn check_server(tx: &Tx) -> Result<()> {
    let sql = "SELECT current_setting('server_version_num')::integer / 10000, current_setting('server_encoding')";
    match tx.one::<(i64, String)>(sql, &[]).await?.unwrap_or_default() {
        (version @ ..15, _) => Err(StoreError::Unfit(format!(
            "it is PostgreSQL {version}, and Tidings needs 15 or later"
        ))),
        (_, encoding) if encoding != "UTF8" => Err(StoreError::Unfit(format!(
            "its encoding is {encoding}; create the database with ENCODING 'UTF8'"
        ))),
        _ => Ok(()),
    }
}

async fn script(tx: &Tx, sql: &str) -> Result<()> {
    match &tx.0 {
        Connection::Postgres(connection) => connection.batch(sql).await,
        Connection::Sqlite(_) => Err(StoreError::Foreign),
    }
}
