//! The guarantees of transactions, and of the SQLite file that they are stored in.

use std::{
    fs::{self, File},
    io::Read,
    path::Path,
    thread,
    time::Duration,
};

use tidings_store::{Organization, Result, Store, StoreError, Tx};

use crate::harness::{Harness, organization};

#[tokio::test]
async fn work_that_fails_leaves_nothing_and_the_store_goes_on() {
    let harness = Harness::new().await;

    // The second statement fails, because `acme` already exists.
    let create_both = async |tx: Tx| {
        tx.create_organization(organization("new")).await?;
        tx.create_organization(organization("acme")).await
    };
    let result: Result<_> = harness.store.write(create_both).await;
    assert!(matches!(result, Err(StoreError::Statement(_))));

    let id = "new".parse().unwrap();
    let found = harness
        .write(async move |tx| tx.organization(&id).await)
        .await;
    assert!(found.is_none());
}

#[tokio::test]
async fn a_read_cannot_write() {
    let harness = Harness::new().await;

    let create = async |tx: Tx| tx.create_organization(organization("new")).await;
    let result = harness.store.read(create).await;
    assert!(result.is_err());
}

#[test]
fn another_programs_database_is_rejected_untouched() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("theirs.db");
    let connection = rusqlite::Connection::open(&path).unwrap();
    connection
        .execute_batch("CREATE TABLE notes (text)")
        .unwrap();
    drop(connection);
    let before = fs::read(&path).unwrap();

    assert!(matches!(
        Store::open(&path),
        Err(StoreError::ForeignDatabase)
    ));
    assert!(fs::read(&path).unwrap() == before);
}

#[tokio::test]
async fn reads_that_always_overlap_do_not_let_the_log_grow_for_ever() {
    let directory = tempfile::tempdir().unwrap();
    let store = Store::open(&directory.path().join("test.db")).unwrap();
    for millis in [110, 170, 230] {
        tokio::spawn(keep_reading(store.clone(), Duration::from_millis(millis)));
    }

    let log = directory.path().join("test.db-wal");
    let header_before = log_header(&log);
    for mebibytes in 0.. {
        let large = Organization {
            name: "a".repeat(1 << 20),
            ..organization(&format!("o{mebibytes}"))
        };
        store
            .write(async |tx| tx.create_organization(large).await)
            .await
            .unwrap();
        assert!(mebibytes < 1000);

        let has_log_restarted = log_header(&log) != header_before;
        if has_log_restarted {
            break;
        }
    }
    store.close().await;
}

/// Runs reads that each keep their snapshot for `duration`, one after another, until the store is
/// closed.
async fn keep_reading(store: Store, duration: Duration) {
    let slow_read = async move |tx: Tx| -> Result<()> {
        tx.master_key_check().await?;
        thread::sleep(duration);
        Ok(())
    };
    while store.read(slow_read).await.is_ok() {}
}

/// Reads the start of the write-ahead log's header, which counts how often the log has restarted.
fn log_header(log: &Path) -> [u8; 16] {
    let mut header = [0; 16];
    File::open(log).unwrap().read_exact(&mut header).unwrap();
    header
}
