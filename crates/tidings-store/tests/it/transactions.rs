use tidings_store::{Result, Store, StoreError};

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
    assert!(scene.write(async |tx| tx.organization(&"new".parse().unwrap()).await).await.is_none());
}

#[tokio::test]
async fn a_read_cannot_write() {
    let scene = Scene::new().await;
    assert!(scene.store.read(async |tx| tx.create_organization(organization("new")).await).await.is_err());
}

#[test]
fn another_programs_database_is_refused_untouched() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("theirs.db");
    rusqlite::Connection::open(&path).unwrap().execute_batch("CREATE TABLE notes (text)").unwrap();
    let before = std::fs::read(&path).unwrap();
    assert!(matches!(Store::open(&path), Err(StoreError::Foreign)));
    assert!(std::fs::read(&path).unwrap() == before);
}
