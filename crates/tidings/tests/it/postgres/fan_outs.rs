//! A large fan-out that one node accepts and another expands.

use super::{two_nodes, until_shared_by};
use crate::{
    fan_outs::{EVENTS, all_sequences, publish_and_expand_partly, resume_expansion},
    harness::{Receiver, Reply},
};

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_fan_out_arrives_in_order_whichever_node_accepts_it_and_whichever_finishes_it() {
    let [first_node, second_node] = two_nodes().await;
    let store = second_node.store.clone();

    // The same organization publishes through each node, so one of the two is not its holder.
    let receiver = Receiver::start(Reply::Status(204)).await;
    let first = publish_and_expand_partly(&first_node.acme, &store, &receiver).await;
    second_node.acme.publish_many(EVENTS).await;
    assert_eq!(receiver.count(), 64);

    first_node.stop().await;
    until_shared_by(&store, 1).await;
    resume_expansion(&store);

    receiver.wait_for_requests(2 * EVENTS + 1).await;
    let mut expected = all_sequences(first);
    expected.extend((1..=EVENTS as i64).map(|offset| first + EVENTS as i64 + offset));
    assert_eq!(receiver.sequences(), expected);
}
