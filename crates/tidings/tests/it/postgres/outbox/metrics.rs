//! What the metrics say of the outbox.

use super::{Application, insert_event_sql, insert_sql};
use crate::harness::{Installation, ServerProcess, eventually};

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn rows_that_are_not_published_show_in_the_metrics_for_as_long_as_they_stay() {
    let (application, node) = Application::start(Installation::new()).await;
    let rows = async |node: &ServerProcess, state: &str| {
        let series = format!(r#"outbox_rows{{state="{state}"}}"#);
        node.operator.metric(&series).await
    };

    application.query(&insert_event_sql("good"));
    application.query(&insert_sql("demo", "no JSON").repeat(2));
    application.query(&insert_sql("later", r#"{"type": "t"}"#).repeat(3));

    for (result, count) in [("published", 1.0), ("refused", 2.0), ("waiting", 3.0)] {
        let series = format!(r#"outbox_results_total{{result="{result}"}}"#);
        eventually(&series, async || {
            (node.operator.metric(&series).await == count).then_some(())
        })
        .await;
    }

    // A node that has tried none of the rows knows of them too.
    let peer = application.start_node().await;
    for (state, count) in [("pending", 0.0), ("refused", 2.0), ("waiting", 3.0)] {
        assert_eq!(rows(&peer, state).await, count, "{state}");
    }

    application.query("DELETE FROM tidings_outbox WHERE organization_id = 'demo'");
    assert_eq!(rows(&peer, "refused").await, 0.0);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_node_that_has_lost_its_outbox_says_so_and_counts_no_rows() {
    let (application, node) = Application::start(Installation::new()).await;
    assert_eq!(node.operator.metric("outbox_missing").await, 0.0);
    node.kill().await;

    let node = application.installation.start(&[]).await;

    assert_eq!(node.operator.metric("outbox_missing").await, 1.0);
    let scrape = node.operator.get("/metrics").await.text;
    assert!(!scrape.contains("outbox_rows"), "{scrape}");
}
