//! Copies a whole SQLite store into an empty PostgreSQL store, row for row. Serials are kept as
//! they are, because each encrypted secret is bound to its organization's serial.

use std::mem;

use tokio::sync::mpsc;

use crate::{
    Result, Store, StoreError, Tx,
    sql::{Row, params, placeholders},
};

/// Rows are passed from the source to the target in batches of about this size.
const BATCH_BYTES: usize = 2 << 20;
/// The source reads at most this many batches ahead of the target.
const MAX_QUEUED_BATCHES: usize = 2;

/// How far the copy of one table has come.
pub struct CopyProgress<'a> {
    pub table: &'a str,
    /// The number of rows copied so far.
    pub copied: usize,
    /// The number of rows that the table has in all.
    pub rows: usize,
}

/// A table of the source.
struct Table {
    name: String,
    columns: Vec<String>,
    row_count: usize,
    /// The greatest serial that the table has ever given out, even if that row was deleted.
    last_serial: i64,
}

impl Store {
    /// Copies this store into `target` in one transaction, so a copy that fails leaves the target
    /// empty. Nothing else may be writing to this store.
    pub async fn copy_to(
        &self,
        target: &Self,
        mut on_progress: impl FnMut(CopyProgress<'_>) + Send + 'static,
    ) -> Result<()> {
        // PostgreSQL has no tables for unfiled successes.
        while self
            .read(async |tx| tx.has_successes_to_file().await)
            .await?
        {
            self.write(async |tx| tx.file_successes().await).await?;
        }

        let source = self.clone();
        let tables = self.read(async |tx| list_tables(&tx).await).await?;

        let copy = async move |tx: Tx| {
            // This lock keeps any node from starting on the target during the copy.
            tx.lock_settings().await?;

            for table in &tables {
                require_empty(&tx, &table.name).await?;
            }
            for table in &tables {
                copy_table(&source, &tx, table, &mut on_progress).await?;
            }
            Ok(())
        };
        target.write_maintenance(copy).await
    }
}

/// Lists the source's tables in the order of their creation, in which no table comes before one
/// that it references.
async fn list_tables(source: &Tx) -> Result<Vec<Table>> {
    let sql = "SELECT name, COALESCE((SELECT seq FROM sqlite_sequence WHERE name = tables.name), 0)
               FROM sqlite_schema AS tables \
               WHERE type = 'table' AND name NOT LIKE 'sqlite%'
               AND name NOT IN ('success_runs', 'recent_successes') ORDER BY rowid";
    let rows: Vec<(String, i64)> = source.query_all(sql, &[]).await?;

    let mut tables = Vec::new();
    for (name, last_serial) in rows {
        let sql = "SELECT name FROM pragma_table_info(?1)";
        let columns = source.query_all(sql, params![name]).await?;
        let row_count = count_rows(source, &name).await?;
        tables.push(Table {
            name,
            columns,
            row_count,
            last_serial,
        });
    }
    Ok(tables)
}

async fn count_rows(tx: &Tx, table: &str) -> Result<usize> {
    let sql = format!("SELECT COUNT(*) FROM {table}");
    let count = tx.query_optional(&sql, &[]).await?;
    Ok(count.unwrap_or(0))
}

async fn require_empty(target: &Tx, name: &str) -> Result<()> {
    if count_rows(target, name).await? > 0 {
        return Err(StoreError::Unusable(format!(
            "the target is not empty: it has rows in tidings.{name}. Nothing was changed. \
             They may be an earlier copy, or a live installation. \
             To destroy them, DROP SCHEMA tidings CASCADE"
        )));
    }
    Ok(())
}

async fn copy_table(
    source: &Store,
    target: &Tx,
    table: &Table,
    on_progress: &mut (impl FnMut(CopyProgress<'_>) + Send),
) -> Result<()> {
    copy_rows(source, target, table, on_progress).await?;

    let name = &table.name;
    let expected = table.row_count;
    let arrived = count_rows(target, name).await?;
    if arrived != expected {
        return Err(StoreError::Unusable(format!(
            "{name} has {expected} rows, but {arrived} arrived. Nothing was kept"
        )));
    }

    advance_key_sequence(target, table).await?;
    target.execute(&format!("ANALYZE {name}"), &[]).await?;
    Ok(())
}

/// Reads a table's rows from the source while it inserts them into the target.
async fn copy_rows(
    source: &Store,
    target: &Tx,
    table: &Table,
    on_progress: &mut (impl FnMut(CopyProgress<'_>) + Send),
) -> Result<()> {
    let name = &table.name;
    let columns = table.columns.join(", ");
    let values = placeholders(table.columns.len());
    let select = format!("SELECT {columns} FROM {name}");
    let insert = format!("INSERT INTO {name} ({columns}) VALUES ({values})");
    let progress = |copied| CopyProgress {
        table: name,
        copied,
        rows: table.row_count,
    };

    let (batch_tx, mut batch_rx) = mpsc::channel(MAX_QUEUED_BATCHES);
    let read = source.read(async move |tx| read_in_batches(&tx, &select, batch_tx).await);
    let write = async {
        let mut copied = 0;
        on_progress(progress(copied));
        while let Some(batch) = batch_rx.recv().await {
            let sets = batch.iter().map(Row::params).collect();
            target.execute_each(&insert, sets).await?;
            copied += batch.len();
            on_progress(progress(copied));
        }
        Ok(())
    };
    tokio::try_join!(read, write)?;
    Ok(())
}

/// Sends the rows of `select` in batches. This runs on a SQLite reader's own thread, so it may
/// block while the target is behind.
async fn read_in_batches(
    source: &Tx,
    select: &str,
    batch_tx: mpsc::Sender<Vec<Row>>,
) -> Result<()> {
    let mut batch = Vec::new();
    let mut batch_bytes = 0;
    let on_row = |row: Row| {
        batch_bytes += row.estimated_bytes();
        batch.push(row);
        if batch_bytes < BATCH_BYTES {
            return Ok(true);
        }

        batch_bytes = 0;
        let full_batch = mem::take(&mut batch);
        let is_target_receiving = batch_tx.blocking_send(full_batch).is_ok();
        Ok(is_target_receiving)
    };
    source.scan(select, &[], on_row).await?;

    if !batch.is_empty() {
        let _ = batch_tx.blocking_send(batch);
    }
    Ok(())
}

/// If the table has a generated key, makes PostgreSQL continue after every key that the source has
/// given out.
async fn advance_key_sequence(target: &Tx, table: &Table) -> Result<()> {
    let is_key = |column: &&String| matches!(column.as_str(), "serial" | "position");
    let Some(key) = table.columns.iter().find(is_key) else {
        return Ok(());
    };

    let name = &table.name;
    let sql = format!(
        "SELECT setval(pg_get_serial_sequence('{name}', '{key}'), \
                       GREATEST(MAX({key}), ?1) + 1, false) \
         FROM {name}"
    );
    target.execute(&sql, params![table.last_serial]).await?;
    Ok(())
}
