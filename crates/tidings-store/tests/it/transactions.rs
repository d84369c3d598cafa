use std::{fs::File, io::Read, thread::sleep, time::Duration};

use tidings_store::{Organization, Result, Store, StoreError, Tx};

use crate::scene::{Scene, organization};

#[tokio::test]
async fn work_that_fails_leaves_nothing_and_the_store_goes_on() {
    let scene = Scene::new().await;
    let failed: Result<_> = scene
        .store
        .write(async |tx| {
            tx.create_organization(organization("new")).await?;
            tx.create_organization(organization("acme")).await
        })
        .await;
    assert!(matches!(failed, Err(StoreError::Statement(_))));
    assert!(
        scene
            .write(async |tx| tx.organization(&"new".parse().unwrap()).await)
            .await
            .is_none()
    );
}

#[tokio::test]
async fn a_read_cannot_write() {
    let scene = Scene::new().await;
    assert!(
        scene
            .store
            .read(async |tx| tx.create_organization(organization("new")).await)
            .await
            .is_err()
    );
}

#[test]
fn another_programs_database_is_refused_untouched() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("theirs.db");
    rusqlite::Connection::open(&path)
        .unwrap()
        .execute_batch("CREATE TABLE notes (text)")
        .unwrap();
    let before = std::fs::read(&path).unwrap();
    assert!(matches!(Store::open(&path), Err(StoreError::Foreign)));
    assert!(std::fs::read(&path).unwrap() == before);
}

#[tokio::test]
async fn reads_that_always_overlap_do_not_let_the_log_grow_for_ever() {
    let directory = tempfile::tempdir().unwrap();
    let store = Store::open(&directory.path().join("test.db")).unwrap();
    let read_on = async |store: Store, millis| {
        let slow = async move |tx: Tx| {
            tx.master_key_check()
                .await
                .inspect(|_| sleep(Duration::from_millis(millis)))
        };
        while store.read(slow).await.is_ok() {}
    };
    for millis in [110, 170, 230] {
        tokio::spawn(read_on(store.clone(), millis));
    }
    // The log's header counts how often it has started again.
    let starts = || {
        let mut header = [0; 16];
        File::open(directory.path().join("test.db-wal"))
            .unwrap()
            .read_exact(&mut header)
            .unwrap();
        header
    };
    let before = starts();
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
        if starts() != before {
            break;
        }
    }
    store.close().await;
}
