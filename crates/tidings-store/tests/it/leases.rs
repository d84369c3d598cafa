//! The fence that keeps a node's writes apart from a takeover of its partitions.

use tidings_engine::Partitions;
use tidings_store::{NodeId, Result, Store, Tx};
use tidings_testbed::Database;
use tokio::sync::oneshot;

use crate::harness::connect;

async fn remove_expired_nodes(store: &Store) -> bool {
    store
        .write_lease(async |tx| tx.remove_expired_nodes().await)
        .await
        .unwrap()
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_write_under_a_lease_ends_before_the_takeover_and_none_begins_after_the_lease() {
    let database = Database::required().unwrap();
    let holder = connect(&database).await;
    let successor = connect(&database).await;
    let node = NodeId(1);
    holder
        .write_lease(async move |tx| tx.join_cluster(node).await)
        .await
        .unwrap();

    // While a fenced write is open, the lease cannot be removed even though it has expired.
    let (fenced_tx, fenced_rx) = oneshot::channel();
    let (finish_tx, finish_rx) = oneshot::channel();
    let write = holder.write(async move |tx: Tx| -> Result<()> {
        let is_fenced = tx.fence(node).await?;
        fenced_tx.send(is_fenced).unwrap();
        finish_rx.await.unwrap();
        Ok(())
    });
    let try_takeover = async {
        assert!(fenced_rx.await.unwrap());
        database
            .query("UPDATE nodes SET expires_at = now()")
            .unwrap();
        assert!(!remove_expired_nodes(&successor).await);
        finish_tx.send(()).unwrap();
    };
    let (write_result, ()) = tokio::join!(write, try_takeover);
    write_result.unwrap();

    // Once that write has ended, the holder can neither write nor renew, and the takeover succeeds.
    let is_fenced = holder
        .write(async move |tx| tx.fence(node).await)
        .await
        .unwrap();
    assert!(!is_fenced);
    let is_renewed = holder
        .write_lease(async move |tx| tx.renew_lease(node, Partitions::ALL).await)
        .await
        .unwrap();
    assert!(!is_renewed);
    assert!(remove_expired_nodes(&successor).await);
}
