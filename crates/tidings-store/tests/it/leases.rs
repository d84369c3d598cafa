use tidings_engine::Partitions;
use tidings_store::{NodeId, Result, Store, Tx};
use tidings_testbed::Database;
use tokio::sync::oneshot;

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_write_under_a_lease_ends_before_the_takeover_and_none_begins_after_the_lease() {
    let (database, node) = (Database::required().unwrap(), NodeId(1));
    let connect = async || {
        Store::connect(&database.url().parse().unwrap())
            .await
            .unwrap()
    };
    let (own, other) = (connect().await, connect().await);
    own.lease(async move |tx| tx.join(node).await)
        .await
        .unwrap();

    let ((fenced, is_fenced), (end, ended)) = (oneshot::channel(), oneshot::channel());
    let write = own.write(async move |tx: Tx| -> Result<()> {
        fenced.send(tx.fence(node).await?).unwrap();
        ended.await.unwrap();
        Ok(())
    });
    let meanwhile = async {
        assert!(is_fenced.await.unwrap());
        database
            .query("UPDATE nodes SET expires_at = now()")
            .unwrap();
        assert!(
            !other
                .lease(async |tx| tx.remove_expired_nodes().await)
                .await
                .unwrap()
        );
        end.send(()).unwrap();
    };
    tokio::join!(write, meanwhile).0.unwrap();

    assert!(
        !own.write(async move |tx| tx.fence(node).await)
            .await
            .unwrap()
    );
    assert!(
        !own.lease(async move |tx| tx.renew(node, Partitions::ALL).await)
            .await
            .unwrap()
    );
    assert!(
        other
            .lease(async |tx| tx.remove_expired_nodes().await)
            .await
            .unwrap()
    );
}
