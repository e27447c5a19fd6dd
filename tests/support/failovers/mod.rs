//! What the client and a three-node cluster do when nodes stop and partitions move. Each scenario is written once, and
//! [`every_failover!`](crate::every_failover) makes a test of each, for our cluster and for Apache Kafka.

#![allow(missing_docs, reason = "a scenario's name says what it shows")]

pub mod fetching;
pub mod racks;
pub mod replication;
pub mod traffic;

use std::path::PathBuf;

use ottla::{ErrorCode, NewTopic};
use ottla_broker::Broker;
use ottla_protocol::messages::{
    alter_partition_reassignments::{AlterPartitionReassignmentsRequest, ReassignablePartition, ReassignableTopic},
    metadata::{MetadataRequest, MetadataRequestTopic, MetadataResponse},
};

use crate::{Inspector, Target};

/// The power over the nodes 1 to 3, whose racks are `rack-1` to `rack-3`. Each call returns once it has taken effect.
#[allow(async_fn_in_trait, reason = "no scenario is spawned")]
pub trait Nodes {
    async fn stop(&self, node: i32);
    async fn kill(&self, node: i32);
    async fn start(&self, node: i32);
    async fn start_on_new_port(&self, node: i32);
    /// Where its partitions are.
    fn log_dir(&self, node: i32) -> PathBuf;
}

impl Nodes for Broker {
    async fn stop(&self, node: i32) {
        self.stop_node(node).await.unwrap();
    }

    async fn kill(&self, node: i32) {
        self.crash_node(node).await.unwrap();
    }

    async fn start(&self, node: i32) {
        self.start_node(node).await.unwrap();
    }

    async fn start_on_new_port(&self, node: i32) {
        self.start_node_on_new_port(node).await.unwrap();
    }

    fn log_dir(&self, node: i32) -> PathBuf {
        self.data_dir().unwrap().join(format!("node-{node}"))
    }
}

/// Declares a test with the attribute `$test` for every scenario. `$nodes` gives the [`Nodes`] of the awaited `$target`.
#[macro_export]
macro_rules! every_failover {
    (#[$test:meta] $target:expr, $nodes:expr) => {
        $crate::every_failover!(@each #[$test] $target, $nodes;
            traffic::leaders_that_stop_and_crash_with_requests_in_flight_cost_nothing,
            traffic::partitions_that_are_reassigned_away_from_their_broker_are_followed,
            traffic::a_broker_that_comes_back_on_another_port_is_found_there,
            traffic::a_topic_made_again_after_its_leader_epoch_rose_is_not_taken_for_stale,
            fetching::a_log_that_lost_its_end_and_grew_again_is_read_from_where_it_differs,
            fetching::hints_alone_take_a_producer_and_a_consumer_to_a_new_leader,
            fetching::a_consumer_reads_from_the_follower_in_its_rack_and_from_the_leader_when_that_stops,
            fetching::a_client_that_can_reach_no_broker_it_knows_goes_back_to_its_bootstrap_list,
            replication::below_the_minimum_nothing_is_acknowledged_or_shown_and_the_replica_that_left_stays_eligible,
            replication::a_follower_serves_new_consumers_and_names_its_leader_to_everyone_else,
            replication::retention_of_zero_leaves_an_empty_segment_on_every_replica,
            replication::a_fetch_session_gives_only_news_and_keeps_count,
        );
    };
    (@each #[$test:meta] $target:expr, $nodes:expr; $($module:ident::$name:ident,)*) => {$(
        #[$test]
        async fn $name() {
            let target = $target.await;
            $crate::Target::run($crate::failovers::$module::$name(&target, $nodes(&target))).await;
        }
    )*};
}

/// The first node is never stopped, so its address always answers.
async fn metadata(target: &Target) -> MetadataResponse {
    let topics = Some(vec![MetadataRequestTopic { name: Some(target.topic.clone()), ..Default::default() }]);
    Inspector::connect(&target.endpoint).await.call(&MetadataRequest { topics, ..Default::default() }, 12).await
}

/// By partition.
async fn leaders(target: &Target) -> Vec<i32> {
    let mut partitions = metadata(target).await.topics.remove(0).partitions;
    partitions.sort_by_key(|partition| partition.partition_index);
    partitions.iter().map(|partition| partition.leader_id).collect()
}

/// Moves a topic's three partitions to one node, and waits until it leads them.
async fn reassign(target: &Target, node: i32) {
    let moves = (0..3).map(|partition_index| ReassignablePartition { partition_index, replicas: Some(vec![node]) });
    let topics = vec![ReassignableTopic { name: target.topic.clone(), partitions: moves.collect() }];
    let request = AlterPartitionReassignmentsRequest { topics, ..Default::default() };
    let response = Inspector::connect(&target.endpoint).await.call(&request, 0).await;
    assert!(response.responses[0].partitions.iter().all(|partition| partition.error_code == ErrorCode::NONE));
    while leaders(target).await != [node; 3] {}
}

async fn create(target: &Target, partitions: i32, replicas: i16) {
    let topic = NewTopic::new(&target.topic).partitions(partitions).replication_factor(replicas);
    target.client.admin().create_topic(topic.set("min.insync.replicas", replicas.min(2))).await.unwrap();
}
