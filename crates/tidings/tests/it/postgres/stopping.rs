//! A node is told to stop while its database is of no use.

use std::time::{Duration, Instant};

use serde_json::json;

use super::proxy::LimitedProxy;
use crate::harness::{Installation, Receiver, Reply};

/// How long Docker waits after SIGTERM before it kills a process.
const DOCKER_GRACE: Duration = Duration::from_secs(10);

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn sigterm_ends_a_node_in_time_although_its_database_hangs() {
    let installation = Installation::new();
    let proxy = LimitedProxy::start(installation.store.expect_postgres(), None).await;
    let flags = ["--dev", "--database-url", &proxy.url];
    let node = installation.start(&flags).await;
    let receiver = Receiver::start(Reply::Hang).await;
    let demo = node.demo();
    demo.create_endpoint("a", &receiver.url("/"), json!({}))
        .await;
    demo.publish("t").await;
    receiver.wait_for_requests(1).await;

    // The attempt succeeds, so the node has an outcome that it cannot record.
    proxy.freeze();
    receiver.set_reply(Reply::Status(204));
    let told_at = Instant::now();
    node.terminate().await;

    assert!(node.exit_status().await.success());
    let elapsed = told_at.elapsed();
    assert!(elapsed < DOCKER_GRACE, "{elapsed:?}");
}
