//! Noticing a schema that was made from a dump, and mending what a dump or logical replication
//! leaves behind.
//!
//! The one row of the table `origin` says where it was written: the OIDs of its database and its
//! table, and its own transaction. A standby, `pg_upgrade` and `VACUUM FULL` keep all three. A
//! restore writes the row anew into a new table, after which what it says is no longer true.

use crate::{Result, Tx, sql::params};

/// A condition that holds unless the schema is a copy.
pub(crate) const IS_ORIGINAL: &str = "EXISTS (SELECT FROM origin
    WHERE database_oid = (SELECT oid::bigint FROM pg_database WHERE datname = current_database())
    AND table_oid = tableoid::bigint AND transaction_id = xmin::text::bigint)";

/// Makes this schema the original. A row's `xmin` has only the low 32 bits of its transaction's id.
pub(crate) async fn adopt(tx: &Tx) -> Result<()> {
    tx.execute("DELETE FROM origin", &[]).await?;
    let sql = "INSERT INTO origin (database_oid, table_oid, transaction_id)
               SELECT oid::bigint, 'origin'::regclass::oid::bigint, pg_current_xact_id()::text::bigint % 4294967296
               FROM pg_database WHERE datname = current_database()";
    tx.execute(sql, &[]).await.map(drop)
}

/// A schema of format version 3 has no `origin`, and cannot tell.
pub(crate) async fn is_copy(tx: &Tx) -> Result<bool> {
    let can_tell = tx
        .one("SELECT to_regclass('tidings.origin') IS NOT NULL", &[])
        .await?
        == Some(true);
    Ok(can_tell && tx.one(&format!("SELECT {IS_ORIGINAL}"), &[]).await? == Some(false))
}

/// Advances each sequence that is behind its table. One that is in use is never behind, so other
/// nodes may be running.
pub(crate) async fn repair_sequences(tx: &Tx) -> Result<()> {
    let sql = "SELECT relname::text, attname::text, pg_get_serial_sequence(attrelid::regclass::text, attname)
               FROM pg_class JOIN pg_attribute ON attrelid = pg_class.oid
               WHERE relnamespace = 'tidings'::regnamespace AND relkind = 'r' AND attidentity <> ''";
    for (table, column, sequence) in tx.all::<(String, String, String)>(sql, &[]).await? {
        // What was deleted may still have rows to sweep, which must not come to belong to something
        // new.
        let deleted = match table.as_str() {
            "organizations" => "(SELECT MAX(organization) FROM erasures)",
            "endpoints" => "(SELECT MAX(endpoint) FROM erasures)",
            _ => "NULL",
        };
        let sql = format!("SELECT GREATEST((SELECT MAX({column}) FROM {table}), {deleted}, 0)");
        let greatest: i64 = tx.one(&sql, &[]).await?.unwrap_or(0);
        let sql = format!(
            "SELECT setval('{sequence}', ?1) FROM {sequence} WHERE last_value + is_called::integer <= ?1::bigint"
        );
        if tx.execute(&sql, params![greatest]).await? > 0 {
            tracing::warn!(
                table,
                "a PostgreSQL sequence was behind its table, and has been advanced"
            );
        }
    }
    Ok(())
}
