//! Leaders, replicas and coordinators that move.

use ottla_broker::{Broker, ErrorCode, Topic, TopicPartition};
use ottla_protocol::messages::{
    consumer_group_heartbeat::ConsumerGroupHeartbeatRequest, join_group::JoinGroupRequest,
    list_partition_reassignments::*, offset_commit::OffsetCommitRequest, sync_group::SyncGroupRequest,
};
use tokio::time::{Instant, timeout};

use crate::{MINUTE, SECOND, T0, cluster, endpoint_of, node, pass, raw::*, texts};

/// One partition in each internal topic. Node 2 coordinates the groups, and node 3 the transactions.
async fn coordinated(transaction_version: i16) -> (Broker, Raw) {
    let builder = Broker::builder().transaction_version(transaction_version).set("min.insync.replicas", 2);
    let builder = builder.set("offsets.topic.num.partitions", 1).set("transaction.state.log.num.partitions", 1);
    let (broker, mut raw) = cluster(builder.set("transaction.state.log.min.isr", 2), &[]).await;
    assert_eq!(raw.call(&find_request("g")).await.coordinators[0].node_id, 2);
    Transactor::new(broker.endpoint(), "tx", transaction_version).await;
    assert_eq!(broker.partition(transactions(&broker)).unwrap().leader(), Some(3));
    (broker, raw)
}

fn transactions(broker: &Broker) -> TopicPartition {
    broker.transaction_partition("tx").unwrap()
}

/// Writes a record on node 1 and an offset on node 2, in a transaction of node 3.
async fn open_transaction(broker: &Broker, version: i16) -> Transactor {
    let mut producer = Transactor::ready(endpoint_of(broker, 3), "tx", version).await;
    if version == 1 {
        assert_eq!(producer.add("t").await, ErrorCode::NONE);
        producer.raw.call(&producer.add_offsets_request("g")).await;
    }
    producer.raw = node(broker, 1).await;
    assert_eq!(producer.produce("t", "a").await, ErrorCode::NONE);
    let sent = node(broker, 2).await.call_at(&producer.offsets_request("g", "t", 7), 3 + version).await;
    assert_eq!(sent.topics[0].partitions[0].error_code, ErrorCode::NONE);
    producer.raw = node(broker, 3).await;
    producer
}

#[tokio::test(start_paused = true)]
async fn a_leader_goes_back_to_its_preferred_replica_when_asked_and_in_time() {
    let (broker, _) = cluster(Broker::builder(), &[]).await;
    let mut raw = node(&broker, 2).await;
    let mut elect =
        async || raw.call(&elect_request("t", 0)).await.replica_election_results[0].partition_result[0].error_code;
    broker.stop_node(1).await.unwrap();
    assert_eq!(elect().await, ErrorCode::PREFERRED_LEADER_NOT_AVAILABLE);
    broker.start_node(1).await.unwrap();
    broker.wait_for_replication().await.unwrap();
    assert_eq!([elect().await, elect().await], [ErrorCode::NONE, ErrorCode::ELECTION_NOT_NEEDED]);

    for is_asked in [true, false] {
        broker.move_leader(T0, 3).await.unwrap();
        if is_asked {
            broker.elect_preferred_leaders().await.unwrap()
        } else {
            pass(6 * MINUTE).await
        }
        assert_eq!(broker.partition(T0).unwrap().leader(), Some(1));
    }
}

#[tokio::test(start_paused = true)]
async fn an_unclean_election_can_be_asked_for() {
    let (broker, mut raw) = cluster(Broker::builder(), &[]).await;
    broker.stop_node(2).await.unwrap();
    broker.stop_node(3).await.unwrap();
    raw.store("t", &["lost"]).await;
    broker.stop_node(1).await.unwrap();
    broker.start_node(3).await.unwrap();
    let mut raw = node(&broker, 3).await;
    assert_eq!(broker.partition(T0).unwrap().leader(), None);
    raw.call(&elect_request("t", 1)).await;
    assert_eq!(raw.store("t", &["first"]).await, 0);
}

#[tokio::test(start_paused = true)]
async fn a_partition_moves_once_its_new_replicas_have_caught_up_and_a_move_can_be_cancelled() {
    let (broker, mut raw) = cluster(Broker::builder().temporary_data_dir(), &[]).await;
    let has_files = |id: i32| broker.data_dir().unwrap().join(format!("node-{id}/t-0")).exists();
    raw.store("t", &["a"]).await;
    broker.reassign(T0, [1]).await.unwrap();
    assert_eq!([1, 2, 3].map(has_files), [true, false, false]);

    broker.hold_follower(3).unwrap();
    for (replicas, moving, code) in [
        (Some(vec![3]), 1, ErrorCode::NONE),
        (None, 0, ErrorCode::NONE),
        (None, 0, ErrorCode::NO_REASSIGNMENT_IN_PROGRESS),
        (Some(vec![9]), 0, ErrorCode::INVALID_REPLICA_ASSIGNMENT),
        (Some(vec![]), 0, ErrorCode::INVALID_REPLICA_ASSIGNMENT),
        (Some(vec![3]), 1, ErrorCode::NONE),
    ] {
        assert_eq!(raw.call(&reassign_request("t", replicas)).await.responses[0].partitions[0].error_code, code);
        assert_eq!(raw.call(&ListPartitionReassignmentsRequest::default()).await.topics.len(), moving);
    }
    raw.store("t", &["b"]).await;
    broker.release_follower(3).unwrap();
    broker.wait_for_in_sync(T0, [3]).await.unwrap();
    assert_eq!(raw.fetch("t", 0).await.error_code, ErrorCode::NOT_LEADER_OR_FOLLOWER);
    assert_eq!(node(&broker, 3).await.records("t").await, ["0:a", "1:b"]);
}

#[tokio::test(start_paused = true)]
async fn a_group_and_its_offsets_move_with_their_partition() {
    let (broker, mut raw) = coordinated(2).await;
    let mut member = Member::new(endpoint_of(&broker, 2), "g", "m").await;
    member.settle_alone().await;
    assert_eq!(member.commit("t", 5).await, ErrorCode::NONE);

    broker.crash_node(2).await.unwrap();
    assert_eq!(raw.call(&find_request("g")).await.coordinators[0].node_id, 3);
    assert_eq!(raw.commit("g", "t", 9).await, ErrorCode::NOT_COORDINATOR);
    member.raw = node(&broker, 3).await;
    assert_eq!((member.heartbeat().await, member.raw.committed("g", "t").await), (ErrorCode::NONE, 5));

    // The next coordinator times the member out although nobody asks it anything.
    broker.move_leader(broker.group_partition("g").unwrap(), 1).await.unwrap();
    pass(MINUTE).await;
    assert_eq!(raw.describe_group("g").await.group_state, "Empty");
}

#[tokio::test(start_paused = true)]
async fn a_join_that_waits_at_the_old_coordinator_is_sent_on_and_a_coordinator_that_returns_reloads() {
    let (broker, mut raw) = coordinated(2).await;
    let home = broker.group_partition("g").unwrap();
    Member::new(endpoint_of(&broker, 2), "g", "first").await.settle_alone().await;
    let mut second = Member::new(endpoint_of(&broker, 2), "g", "second").await;
    second.begin_join().await;
    pass(SECOND).await;
    broker.move_leader(&home, 1).await.unwrap();
    assert_eq!(second.raw.receive::<JoinGroupRequest>().await.error_code, ErrorCode::NOT_COORDINATOR);

    assert_eq!(raw.commit("other", "t", 3).await, ErrorCode::NONE);
    broker.move_leader(&home, 2).await.unwrap();
    assert_eq!(second.raw.committed("other", "t").await, 3);
}

#[tokio::test(start_paused = true)]
async fn an_offset_that_is_not_replicated_is_neither_acknowledged_nor_shown() {
    let (broker, _) = coordinated(2).await;
    let mut raw = node(&broker, 2).await;
    raw.commit("g", "t", 1).await;
    broker.hold_follower(3).unwrap();
    assert_eq!(raw.commit("g", "t", 2).await, ErrorCode::COORDINATOR_NOT_AVAILABLE);
    let fetched = raw.call(&offset_fetch_request("g", Some("t"))).await;
    assert_eq!(fetched.groups[0].error_code, ErrorCode::COORDINATOR_NOT_AVAILABLE);
    broker.crash_node(2).await.unwrap();
    assert_eq!(node(&broker, 3).await.committed("g", "t").await, 1);
}

#[tokio::test(start_paused = true)]
async fn a_transaction_across_three_nodes_is_committed_by_the_coordinators_successor() {
    for version in [1, 2] {
        let (broker, _) = coordinated(version).await;
        let mut producer = open_transaction(&broker, version).await;
        broker.crash_node(3).await.unwrap();
        producer.raw = node(&broker, 2).await;
        assert_eq!(producer.try_end(COMMIT).await, ErrorCode::NOT_COORDINATOR);
        assert!(broker.records("t").await.unwrap().is_empty());
        producer.raw = node(&broker, 1).await;
        producer.end(COMMIT).await;
        assert_eq!(texts(broker.records("t").await.unwrap()), ["a"]);
        assert_eq!(node(&broker, 2).await.committed("g", "t").await, 7);
    }
}

#[tokio::test(start_paused = true)]
async fn a_decision_that_is_not_replicated_gets_no_markers_and_may_be_undone() {
    let (broker, _) = coordinated(2).await;
    let mut producer = open_transaction(&broker, 2).await;
    broker.hold_follower(1).unwrap();
    assert_eq!(producer.try_end(COMMIT).await, ErrorCode::COORDINATOR_NOT_AVAILABLE);
    pass(10 * SECOND).await;
    assert_eq!(broker.partition(T0).unwrap().log_end(1), Some(1));

    broker.crash_node(3).await.unwrap();
    broker.release_follower(1).unwrap();
    pass(MINUTE).await;
    producer.raw = node(&broker, 1).await;
    assert_eq!(producer.state().await, "CompleteAbort");
    assert!(broker.records("t").await.unwrap().is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_marker_waits_for_its_partition_to_have_a_leader_again() {
    let (broker, _) = coordinated(2).await;
    broker.reassign(T0, [1]).await.unwrap();
    let mut producer = open_transaction(&broker, 2).await;
    broker.stop_node(1).await.unwrap();
    producer.end(COMMIT).await;
    broker.move_leader(transactions(&broker), 2).await.unwrap();
    pass(MINUTE).await;
    broker.start_node(1).await.unwrap();
    assert_eq!(texts(broker.wait_for_records("t", 1).await.unwrap()), ["a"]);
}

#[tokio::test(start_paused = true)]
async fn a_sole_replica_that_was_never_used_is_listed_and_leaves_nothing_behind_when_it_moves() {
    let topic = Topic::new("t").partitions(4).replication_factor(1);
    let listed = async |raw: &mut Raw| {
        let topics = raw.call(&log_dirs_request("t", &[0, 1, 2, 3])).await.results.remove(0).topics;
        Vec::from_iter(topics.iter().flat_map(|topic| &topic.partitions).map(|it| it.partition_index))
    };
    for is_moved in [false, true] {
        let broker = Broker::builder().nodes(2).declare(topic.clone()).start().await.unwrap();
        let [mut first, mut second] = [node(&broker, 1).await, node(&broker, 2).await];
        if is_moved {
            broker.reassign(T0, [2]).await.unwrap();
            pass(SECOND).await;
        }
        let [refusing, leading] = if is_moved { [&mut first, &mut second] } else { [&mut second, &mut first] };
        assert_eq!(refusing.fetch("t", 0).await.error_code, ErrorCode::NOT_LEADER_OR_FOLLOWER);
        assert_eq!(leading.store("t", &["a"]).await, 0);
        let expected = if is_moved { [vec![2], vec![0, 1, 3]] } else { [vec![0, 2], vec![1, 3]] };
        assert_eq!([listed(&mut first).await, listed(&mut second).await], expected);
    }
}

#[tokio::test(start_paused = true)]
async fn commits_that_wait_for_a_held_follower_expel_no_member() {
    let (broker, _) = coordinated(2).await;
    let mut member = Member::new(endpoint_of(&broker, 2), "g", "alive").await;
    member.join.session_timeout_ms = 10_000;
    member.settle_alone().await;
    broker.hold_follower(3).unwrap();
    let began = Instant::now();
    let mut committers = Vec::new();
    for index in 0..12 {
        let mut raw = node(&broker, 2).await;
        raw.send(&commit_request(&format!("other-{index}"), "t", 1)).await;
        committers.push(raw);
    }

    for second in 1..=20 {
        pass(SECOND).await;
        assert_eq!(member.heartbeat().await, ErrorCode::NONE, "after {:?}", began.elapsed());
        assert_eq!(began.elapsed().as_secs(), second, "a heartbeat waited behind the commits");
    }
    for mut raw in committers {
        let response = raw.receive::<OffsetCommitRequest>().await;
        assert_eq!(response.topics[0].partitions[0].error_code, ErrorCode::COORDINATOR_NOT_AVAILABLE);
    }
    assert_eq!(began.elapsed().as_secs(), 20, "the commits timed out one after another");
}

#[tokio::test(start_paused = true)]
async fn an_assignment_is_given_to_no_member_until_it_is_replicated() {
    let (broker, _) = coordinated(2).await;
    let mut leader = Member::new(endpoint_of(&broker, 2), "g", "leader").await;
    leader.settle_alone().await;
    let mut other = Member::new(endpoint_of(&broker, 2), "g", "other").await;
    other.begin_join().await;
    leader.await_rebalance().await;
    leader.join().await;
    other.end_join().await;

    broker.hold_follower(3).unwrap();
    leader.raw.send(&leader.sync_request(&[(other.id(), "all")])).await;
    pass(SECOND).await;
    other.raw.send(&other.sync_request(&[])).await;
    assert!(timeout(SECOND, other.raw.next_frame()).await.is_err());
    broker.release_follower(3).unwrap();
    assert_eq!(other.raw.receive::<SyncGroupRequest>().await.assignment, "all");
    assert_eq!(leader.raw.receive::<SyncGroupRequest>().await.error_code, ErrorCode::NONE);
}

#[tokio::test(start_paused = true)]
async fn a_repeated_heartbeat_gets_no_assignment_until_it_is_replicated() {
    let (broker, _) = coordinated(2).await;
    let join = ConsumerGroupHeartbeatRequest {
        group_id: "g".into(),
        member_id: "m".into(),
        rebalance_timeout_ms: 60_000,
        subscribed_topic_names: Some(vec!["t".into()]),
        topic_partitions: Some(Vec::new()),
        ..Default::default()
    };
    broker.hold_follower(3).unwrap();
    let mut first = node(&broker, 2).await;
    first.send(&join).await;
    pass(SECOND).await;

    let mut second = node(&broker, 2).await;
    second.send(&join).await;
    assert!(timeout(SECOND, second.next_frame()).await.is_err());
    broker.release_follower(3).unwrap();
    let assignment = second.receive::<ConsumerGroupHeartbeatRequest>().await.assignment;
    assert_eq!(assignment.unwrap().topic_partitions.len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_marker_that_waits_for_a_held_follower_delays_no_other_transactional_id() {
    // Only "t" has followers, so the coordinator's own records need none.
    let builder = Broker::builder().set("transaction.state.log.num.partitions", 1);
    let (broker, _) = cluster(builder.set("transaction.state.log.replication.factor", 1), &[]).await;
    Transactor::new(broker.endpoint(), "tx", 2).await;
    let coordinator = broker.partition(transactions(&broker)).unwrap().leader().unwrap();
    let mut slow = Transactor::ready(endpoint_of(&broker, coordinator), "tx", 2).await;
    assert_eq!(slow.add("t").await, ErrorCode::NONE);
    broker.hold_follower(3).unwrap();
    slow.raw.send(&slow.end_request(COMMIT)).await;
    pass(SECOND).await;

    let began = Instant::now();
    let mut other = Transactor::new(endpoint_of(&broker, coordinator), "other", 2).await;
    assert_eq!(other.init().await, ErrorCode::NONE);
    assert_eq!(began.elapsed().as_secs(), 0);
    assert_eq!(other.raw.transaction("tx").await.transaction_state, "PrepareCommit");
}

#[tokio::test(start_paused = true)]
async fn an_assignment_that_is_replicated_after_the_next_rebalance_began_does_not_end_it() {
    let (broker, _) = coordinated(2).await;
    let mut leader = Member::new(endpoint_of(&broker, 2), "g", "leader").await;
    leader.join().await;
    broker.hold_follower(3).unwrap();
    leader.raw.send(&leader.sync_request(&[(leader.id(), "all")])).await;
    pass(SECOND).await;
    let mut newcomer = Member::new(endpoint_of(&broker, 2), "g", "newcomer").await;
    newcomer.begin_join().await;
    assert_eq!(leader.raw.receive::<SyncGroupRequest>().await.error_code, ErrorCode::REBALANCE_IN_PROGRESS);

    broker.release_follower(3).unwrap();
    pass(SECOND).await;
    assert_eq!(leader.raw.describe_group("g").await.group_state, "PreparingRebalance");
    assert_eq!(leader.join().await.members.len(), 2);
    assert_eq!(newcomer.end_join().await.generation_id, 2);
}
