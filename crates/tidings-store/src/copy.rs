//! Copying a whole SQLite store into an empty PostgreSQL one, row for row. Serials stay as they
//! are, since secrets are sealed to them.

use tokio::sync::mpsc;

use crate::{
    Result, Store, StoreError, Tx,
    sql::{Row, params},
};

const BATCH_BYTES: usize = 2 << 20;

pub struct Progress<'a> {
    pub table: &'a str,
    pub copied: usize,
    pub rows: usize,
}

struct Table {
    name: String,
    columns: Vec<String>,
    rows: usize,
    /// The greatest serial that it has ever given out.
    last_serial: i64,
}

impl Store {
    /// In one transaction, so a copy that fails leaves the target empty. Nothing else may be
    /// writing to this store.
    pub async fn copy_to(
        &self,
        target: &Self,
        mut report: impl FnMut(Progress<'_>) + Send + 'static,
    ) -> Result<()> {
        let (source, tables) = (self.clone(), self.read(async |tx| tables(&tx).await).await?);
        let copy = async move |tx: Tx| {
            // No node can start on it meanwhile.
            tx.lock_settings().await?;
            for table in &tables {
                if count(&tx, &table.name).await? > 0 {
                    let name = &table.name;
                    return Err(StoreError::Unfit(format!(
                        "the target is not empty: it has rows in tidings.{name}. Nothing was changed. \
                         They may be an earlier copy, or a live installation. To destroy them, DROP SCHEMA tidings CASCADE"
                    )));
                }
            }
            for table in &tables {
                copy_table(&source, &tx, table, &mut report).await?;
            }
            Ok(())
        };
        target.upkeep(copy).await
    }
}

/// In the order of their creation, which is one that their references allow.
async fn tables(tx: &Tx) -> Result<Vec<Table>> {
    let sql = "SELECT name, COALESCE((SELECT seq FROM sqlite_sequence WHERE name = tables.name), 0)
               FROM sqlite_schema AS tables WHERE type = 'table' AND name NOT LIKE 'sqlite%' ORDER BY rowid";
    let mut tables = Vec::new();
    for (name, last_serial) in tx.all::<(String, i64)>(sql, &[]).await? {
        let columns = tx
            .all("SELECT name FROM pragma_table_info(?1)", params![name])
            .await?;
        tables.push(Table {
            rows: count(tx, &name).await?,
            name,
            columns,
            last_serial,
        });
    }
    Ok(tables)
}

async fn count(tx: &Tx, table: &str) -> Result<usize> {
    Ok(tx
        .one(&format!("SELECT COUNT(*) FROM {table}"), &[])
        .await?
        .unwrap_or(0))
}

async fn copy_table(
    source: &Store,
    target: &Tx,
    table: &Table,
    report: &mut (impl FnMut(Progress<'_>) + Send),
) -> Result<()> {
    let (Table { name, rows, .. }, columns) = (table, table.columns.join(", "));
    let places: Vec<_> = (1..=table.columns.len())
        .map(|number| format!("?{number}"))
        .collect();
    let insert = format!(
        "INSERT INTO {name} ({columns}) VALUES ({})",
        places.join(", ")
    );

    let ((batches, mut incoming), select) =
        (mpsc::channel(2), format!("SELECT {columns} FROM {name}"));
    let read = source.read(async move |tx| read_in_batches(&tx, &select, batches).await);
    let write = async {
        let mut copied = 0;
        report(Progress {
            table: name,
            copied,
            rows: *rows,
        });
        while let Some(batch) = incoming.recv().await {
            target
                .execute_each(&insert, batch.iter().map(Row::params).collect())
                .await?;
            copied += batch.len();
            report(Progress {
                table: name,
                copied,
                rows: *rows,
            });
        }
        Ok(())
    };
    tokio::try_join!(read, write)?;

    let arrived = count(target, name).await?;
    if arrived != *rows {
        return Err(StoreError::Unfit(format!(
            "{name} has {rows} rows, but {arrived} arrived. Nothing was kept"
        )));
    }
    if let Some(key) = table
        .columns
        .iter()
        .find(|column| ["serial", "position"].contains(&column.as_str()))
    {
        let sql = format!(
            "SELECT setval(pg_get_serial_sequence('{name}', '{key}'), GREATEST(MAX({key}), ?1) + 1, false) FROM {name}"
        );
        target.execute(&sql, params![table.last_serial]).await?;
    }
    target
        .execute(&format!("ANALYZE {name}"), &[])
        .await
        .map(drop)
}

/// On the reader's own thread, which waits while the target is behind.
async fn read_in_batches(tx: &Tx, select: &str, batches: mpsc::Sender<Vec<Row>>) -> Result<()> {
    let (mut batch, mut bytes) = (Vec::new(), 0);
    tx.scan(select, &[], |row| {
        bytes += row.bytes();
        batch.push(row);
        if bytes < BATCH_BYTES {
            return Ok(true);
        }
        bytes = 0;
        Ok(batches.blocking_send(std::mem::take(&mut batch)).is_ok())
    })
    .await?;
    if !batch.is_empty() {
        let _ = batches.blocking_send(batch);
    }
    Ok(())
}
