//! Migrates a PostgreSQL database to the current [format version](crate::format).

use super::restored;
use crate::{
    Result, StoreError, Tx, format,
    postgres::AdvisoryLock,
    sql::{Connection, params},
};

const SCRIPTS: &[&str] = &[
    include_str!("../../migrations/postgres/003.sql"),
    include_str!("../../migrations/postgres/004.sql"),
];

/// The first format version that has the table `origin`, by which a [restored] schema is detected.
const FIRST_VERSION_WITH_ORIGIN: usize = 4;

const MIN_POSTGRES_VERSION: i64 = 15;

/// Runs all pending migrations in one transaction and under a lock, so nodes that start together
/// migrate only once.
pub(crate) async fn apply(tx: &Tx) -> Result<()> {
    check_server(tx).await?;
    end_with_this_process(tx).await?;
    lock_migrations(tx).await?;

    create_schema_if_missing(tx).await?;
    let found_version: usize = tx
        .query_optional("SELECT version FROM tidings.format", &[])
        .await?
        .ok_or(StoreError::Unreadable("a version"))?;

    for migration in format::pending_migrations(SCRIPTS, found_version)? {
        let version = migration.version;
        for statement in migration.logged_statements() {
            run_script(tx, statement).await?;
        }
        tx.execute("UPDATE format SET version = ?1", params![version])
            .await?;
        tracing::info!(version, "migrated the database");
    }

    // An earlier version did not record where its schema was made, so that schema is assumed to be
    // an original.
    if found_version < FIRST_VERSION_WITH_ORIGIN {
        restored::mark_as_original(tx).await?;
    }
    Ok(())
}

/// Rejects a server that is too old, or a database that is not in UTF-8.
async fn check_server(tx: &Tx) -> Result<()> {
    let sql = "SELECT current_setting('server_version_num')::integer / 10000, \
                      current_setting('server_encoding')";
    let (version, encoding): (i64, String) = tx.query_optional(sql, &[]).await?.unwrap_or_default();

    if version < MIN_POSTGRES_VERSION {
        return Err(StoreError::Unusable(format!(
            "it is PostgreSQL {version}, and Tidings needs {MIN_POSTGRES_VERSION} or later"
        )));
    }
    if encoding != "UTF8" {
        return Err(StoreError::Unusable(format!(
            "its encoding is {encoding}; create the database with ENCODING 'UTF8'"
        )));
    }
    Ok(())
}

/// Has the server notice within a second if this process ends. It would otherwise go on waiting or
/// migrating for a node that has been stopped, and keep the others waiting.
async fn end_with_this_process(tx: &Tx) -> Result<()> {
    let sql = "SAVEPOINT optional; SET LOCAL client_connection_check_interval = '1s'; \
               RELEASE optional";
    match run_script(tx, sql).await {
        // A server on Windows refuses the setting.
        Err(StoreError::Statement(_)) => {
            run_script(tx, "ROLLBACK TO optional; RELEASE optional").await
        }
        result => result,
    }
}

/// Takes the lock that a node holds while it migrates, however long that takes.
async fn lock_migrations(tx: &Tx) -> Result<()> {
    let key = AdvisoryLock::Migrations as i64;

    let sql = "SELECT pg_try_advisory_xact_lock(?1)";
    let is_locked = tx.query_optional(sql, params![key]).await?;
    if is_locked != Some(true) {
        tracing::info!("waiting for another node, which is checking or migrating the database");
        tx.execute("SELECT pg_advisory_xact_lock(?1)", params![key])
            .await?;
    }
    Ok(())
}

/// Creates the schema `tidings`, and the table that has its format version.
async fn create_schema_if_missing(tx: &Tx) -> Result<()> {
    // This avoids `IF NOT EXISTS`, which needs the right to create even when there is nothing to
    // create.
    let sql = "SELECT EXISTS (SELECT FROM pg_namespace WHERE nspname = 'tidings'),
                      EXISTS (SELECT FROM pg_tables \
                              WHERE schemaname = 'tidings' AND tablename = 'format')";
    let (has_schema, has_format_table): (bool, bool) =
        tx.query_optional(sql, &[]).await?.unwrap_or_default();

    if !has_schema {
        run_script(tx, "CREATE SCHEMA tidings")
            .await
            .map_err(with_needed_rights)?;
    }
    if !has_format_table {
        let sql = "CREATE TABLE tidings.format (version BIGINT NOT NULL); \
                   INSERT INTO format VALUES (0)";
        run_script(tx, sql).await.map_err(with_needed_rights)?;
    }
    Ok(())
}

/// Adds the remedy to the server's refusal to create the schema or its first table.
fn with_needed_rights(error: StoreError) -> StoreError {
    match error {
        StoreError::Statement(_) => StoreError::Unusable(format!(
            "{error}. Its role needs to own the schema `tidings`, \
             or GRANT CREATE ON DATABASE if there is no such schema"
        )),
        other => other,
    }
}

async fn run_script(tx: &Tx, sql: &str) -> Result<()> {
    match &tx.0 {
        Connection::Postgres(connection) => connection.execute_batch(sql).await,
        Connection::Sqlite(_) => Err(StoreError::ForeignDatabase),
    }
}
