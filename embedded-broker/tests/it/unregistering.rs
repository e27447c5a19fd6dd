//! UnregisterBroker.

use ottla_broker::{Broker, ErrorCode};
use ottla_protocol::messages::describe_cluster::DescribeClusterRequest;

use crate::{MINUTE, T0, cluster, node, pass, raw::*};

async fn registered(raw: &mut Raw) -> Vec<i32> {
    let cluster = raw.call(&DescribeClusterRequest { include_fenced_brokers: true, ..Default::default() }).await;
    cluster.brokers.iter().map(|broker| broker.broker_id).collect()
}

#[tokio::test]
async fn a_node_that_is_unregistered_gets_no_replicas_and_need_not_start_again() {
    let directory = tempfile::tempdir().unwrap();
    let builder = Broker::builder().data_dir(directory.path());
    let (broker, mut raw) = cluster(builder.clone(), &[]).await;
    raw.store("t", &["a"]).await;
    broker.stop_node(3).await.unwrap();
    assert_eq!(registered(&mut raw).await, [1, 2, 3]);
    for expected in [ErrorCode::NONE, ErrorCode::BROKER_ID_NOT_REGISTERED] {
        assert_eq!(raw.call(&unregister_request(3)).await.error_code, expected);
    }
    assert_eq!(registered(&mut raw).await, [1, 2]);
    let mut everywhere = create_request("new", 1, &[]);
    everywhere.topics[0].replication_factor = 3;
    assert_eq!(raw.call(&everywhere).await.topics[0].error_code, ErrorCode::INVALID_REPLICATION_FACTOR);
    broker.shutdown().await.unwrap();

    let broker = builder.nodes(2).start().await.unwrap();
    assert_eq!(broker.partition(T0).unwrap().replicas(), [1, 2, 3]);
    let leader = broker.partition(T0).unwrap().leader().unwrap();
    assert_eq!(node(&broker, leader).await.store("t", &["b"]).await, 1);
    broker.reassign(T0, [1, 2]).await.unwrap();
    broker.wait_for_replication().await.unwrap();
    assert_eq!(broker.partition(T0).unwrap().replicas(), [1, 2]);
}

#[tokio::test(start_paused = true)]
async fn a_running_node_that_is_unregistered_takes_no_part_until_it_starts_again() {
    let (broker, mut first) = cluster(Broker::builder(), &[]).await;
    let mut second = node(&broker, 2).await;
    assert_eq!(second.call(&unregister_request(1)).await.error_code, ErrorCode::NONE);
    pass(MINUTE).await;
    assert_eq!(registered(&mut second).await, [2, 3]);
    assert_eq!(first.produce("t", batch(0, &["a"])).await.error_code, ErrorCode::NOT_LEADER_OR_FOLLOWER);
    assert_eq!(second.store("t", &["b"]).await, 0);

    broker.restart_node(1).await.unwrap();
    broker.wait_for_replication().await.unwrap();
    assert_eq!(registered(&mut second).await, [1, 2, 3]);
    assert_eq!(broker.replica_records(T0, 1).await.unwrap().len(), 1);
}
