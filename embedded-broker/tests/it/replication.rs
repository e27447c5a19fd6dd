//! What three nodes do with records: copy them, wait for each other, elect, and cut what the leader never had.

use ottla_broker::{Broker, BrokerBuilder, ErrorCode, ErrorKind, Topic};
use ottla_protocol::messages::{
    delete_records::DeleteRecordsRequest,
    fetch::FetchRequest,
    metadata::MetadataRequest,
    produce::{PartitionProduceResponse, ProduceRequest},
};
use tokio::time::Instant;

use crate::{MINUTE, SECOND, T0, cluster, node, pass, raw::*, texts};

async fn plain(settings: &[(&str, &str)]) -> (Broker, Raw) {
    cluster(Broker::builder(), settings).await
}

/// Stores a record with `acks=1`.
async fn store_on_leader(raw: &mut Raw, value: &str) {
    let request = ProduceRequest { acks: 1, ..produce_request("t", batch(raw.now_ms(), &[value])) };
    assert_eq!(raw.call(&request).await.responses[0].partition_responses[0].error_code, ErrorCode::NONE);
}

async fn produced(raw: &mut Raw) -> PartitionProduceResponse {
    raw.receive::<ProduceRequest>().await.responses.remove(0).partition_responses.remove(0)
}

async fn log(broker: &Broker, node_id: i32) -> Vec<String> {
    texts(broker.replica_records(T0, node_id).await.unwrap())
}

async fn expel(broker: &Broker, followers: &[i32], raw: &mut Raw, value: &str) {
    followers.iter().for_each(|&id| broker.hold_follower(id).unwrap());
    store_on_leader(raw, value).await;
    broker.advance_clock(30 * SECOND).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn an_acknowledged_record_is_on_every_replica_and_takes_no_time() {
    let ((broker, mut raw), began) = (plain(&[]).await, Instant::now());
    raw.store("t", &["a", "b"]).await;
    for node_id in 1..=3 {
        assert_eq!(log(&broker, node_id).await, ["a", "b"]);
    }
    assert!(began.elapsed().is_zero());
}

#[tokio::test(start_paused = true)]
async fn leaders_are_spread_and_a_factor_above_the_node_count_is_refused() {
    let (_broker, mut raw) = cluster(Broker::builder().topic("narrow", 1).topic("wide", 6), &[]).await;
    let leaders = Vec::from_iter(raw.topic("wide").await.partitions.iter().map(|partition| partition.leader_id));
    assert_eq!(leaders, [2, 3, 1, 2, 3, 1]);
    assert_eq!(raw.topic("t").await.partitions[0].replica_nodes, [2, 3, 1]);

    let mut request = create_request("four", 1, &[]);
    request.topics[0].replication_factor = 4;
    let refused = raw.call(&request).await.topics.remove(0);
    assert_eq!(refused.error_code, ErrorCode::INVALID_REPLICATION_FACTOR);
    assert!(refused.error_message.unwrap().contains("only 3 broker(s)"));
}

#[tokio::test(start_paused = true)]
async fn replicas_go_to_different_racks() {
    let topic = Topic::new("t").partitions(4).replication_factor(2);
    let broker = Broker::builder().nodes(4).racks(["a", "a", "b", "b"]).declare(topic).start().await.unwrap();
    for index in 0..4 {
        let state = broker.partition(("t", index)).unwrap();
        assert_eq!(state.replicas().iter().filter(|&&id| id <= 2).count(), 1, "{state:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_lagging_follower_holds_back_the_ack_and_the_consumer_until_it_is_out_of_sync() {
    let (broker, mut raw) = plain(&[]).await;
    broker.hold_follower(3).unwrap();
    let (mut writer, began) = (node(&broker, 1).await, Instant::now());
    writer.send(&ProduceRequest { timeout_ms: 100_000, ..produce_request("t", batch(raw.now_ms(), &["a"])) }).await;
    pass(29 * SECOND).await;
    assert_eq!((raw.records("t").await.len(), log(&broker, 2).await.len()), (0, 1));

    assert_eq!(produced(&mut writer).await.error_code, ErrorCode::NONE);
    assert!((30 * SECOND..=45 * SECOND).contains(&began.elapsed()));
    assert_eq!((raw.topic("t").await.partitions[0].isr_nodes.clone(), raw.records("t").await.len()), (vec![1, 2], 1));

    broker.release_follower(3).unwrap();
    broker.wait_for_in_sync(T0, [1, 2, 3]).await.unwrap();
    assert_eq!(log(&broker, 3).await, ["a"]);
}

#[tokio::test(start_paused = true)]
async fn an_idle_follower_stays_in_sync_and_a_write_that_waits_too_long_times_out() {
    let (broker, mut raw) = plain(&[]).await;
    raw.store("t", &["a"]).await;
    broker.hold_follower(3).unwrap();
    pass(10 * MINUTE).await;
    assert_eq!(broker.partition(T0).unwrap().in_sync_replicas(), [1, 2, 3]);
    raw.send(&ProduceRequest { timeout_ms: 1000, ..produce_request("t", batch(raw.now_ms(), &["b"])) }).await;
    assert_eq!(produced(&mut raw).await.error_code, ErrorCode::REQUEST_TIMED_OUT);
}

#[tokio::test(start_paused = true)]
async fn below_min_insync_replicas_acks_all_is_refused_and_nothing_new_is_readable() {
    let (broker, mut raw) = plain(&[("min.insync.replicas", "2")]).await;
    broker.stop_node(3).await.unwrap();
    raw.store("t", &["a"]).await;
    broker.stop_node(2).await.unwrap();
    assert_eq!(raw.produce("t", batch(raw.now_ms(), &["x"])).await.error_code, ErrorCode::NOT_ENOUGH_REPLICAS);
    store_on_leader(&mut raw, "b").await;
    assert_eq!(raw.records("t").await, ["0:a"]);
    let described = raw.call(&page_request(&["t"], 10, None)).await.topics.remove(0).partitions.remove(0);
    assert_eq!((described.eligible_leader_replicas, described.offline_replicas), (Some(vec![2]), vec![2, 3]));

    raw.alter(TOPIC, "t", &["min.insync.replicas=1"]).await;
    assert_eq!(raw.records("t").await, ["0:a", "1:b"]);
}

#[tokio::test(start_paused = true)]
async fn a_follower_takes_over_and_the_old_leader_cuts_what_only_it_had() {
    for on_disk in [false, true] {
        let builder = if on_disk { Broker::builder().temporary_data_dir() } else { Broker::builder() };
        let (broker, mut raw) = cluster(builder, &[]).await;
        raw.store("t", &["a"]).await;
        [2, 3].into_iter().for_each(|id| broker.hold_follower(id).unwrap());
        store_on_leader(&mut raw, "lost").await;
        broker.stop_node(1).await.unwrap();
        [2, 3].into_iter().for_each(|id| broker.release_follower(id).unwrap());
        assert_eq!(raw.next_frame().await, None);

        let mut raw = node(&broker, 2).await;
        let partition = raw.topic("t").await.partitions.remove(0);
        assert_eq!((partition.leader_id, partition.leader_epoch, partition.isr_nodes), (2, 1, vec![2, 3]));
        assert_eq!(raw.call(&MetadataRequest::default()).await.brokers.len(), 2);
        assert_eq!(raw.store("t", &["b", "c"]).await, 1);

        broker.start_node(1).await.unwrap();
        broker.wait_for_replication().await.unwrap();
        assert_eq!(log(&broker, 1).await, ["a", "b", "c"]);
        if let Some(directory) = broker.data_dir() {
            let epochs = std::fs::read_to_string(directory.join("node-1/t-0/leader-epoch-checkpoint")).unwrap();
            assert_eq!(epochs, "0\n2\n0 0\n1 1\n");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn logs_that_two_unclean_elections_interleaved_are_cut_to_where_they_agree() {
    let topic = Topic::new("t").set("unclean.leader.election.enable", true);
    let broker = Broker::builder().nodes(2).declare(topic).start().await.unwrap();
    node(&broker, 1).await.store("t", &["both"]).await;
    broker.stop_node(2).await.unwrap();
    for (leader, value) in [(1, "1a"), (2, "2a"), (1, "1b")] {
        node(&broker, leader).await.store("t", &[value]).await;
        broker.stop_node(leader).await.unwrap();
        broker.start_node(3 - leader).await.unwrap();
    }
    node(&broker, 2).await.store("t", &["2b"]).await;
    broker.start_node(1).await.unwrap();
    broker.wait_for_replication().await.unwrap();
    assert_eq!(log(&broker, 1).await, ["both", "2a", "2b"]);
}

#[tokio::test(start_paused = true)]
async fn a_write_that_waits_when_its_leader_moves_is_not_acknowledged_and_names_the_new_leader() {
    let (broker, mut raw) = plain(&[]).await;
    broker.hold_follower(2).unwrap();
    raw.send(&produce_request("t", batch(raw.now_ms(), &["a"]))).await;
    pass(SECOND).await;
    broker.move_leader(T0, 2).await.unwrap();
    let response = raw.receive::<ProduceRequest>().await;
    let entry = &response.responses[0].partition_responses[0];
    assert_eq!(entry.error_code, ErrorCode::NOT_LEADER_OR_FOLLOWER);
    assert_eq!((entry.current_leader.leader_id, entry.current_leader.leader_epoch), (2, 1));
    assert_eq!((response.node_endpoints[0].node_id, response.node_endpoints[0].port), (2, 9093));
    broker.wait_for_replication().await.unwrap();
    assert!(log(&broker, 3).await.is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_parked_fetch_is_told_of_the_new_leader_at_once() {
    let (broker, mut raw) = plain(&[]).await;
    let mut request = FetchRequest { max_wait_ms: 60_000, ..fetch_request("t", 0) };
    (request.topics[0].topic_id, request.topics[0].partitions[0].current_leader_epoch) =
        (raw.topic("t").await.topic_id, 0);
    raw.send_at(&request, 16).await;
    pass(SECOND).await;
    let moved = Instant::now();
    broker.move_leader(T0, 3).await.unwrap();
    let response = raw.try_receive_at::<FetchRequest>(16).await.unwrap();
    let data = &response.responses[0].partitions[0];
    assert_eq!((data.error_code, data.current_leader.leader_id), (ErrorCode::FENCED_LEADER_EPOCH, 3));
    assert_eq!((response.node_endpoints[0].port, moved.elapsed().is_zero()), (9094, true));
}

#[tokio::test(start_paused = true)]
async fn a_partition_without_a_safe_replica_waits_unless_an_unclean_election_is_allowed() {
    let (broker, mut raw) = plain(&[]).await;
    raw.store("t", &["a"]).await;
    expel(&broker, &[2, 3], &mut raw, "lost").await;
    assert_eq!(raw.records("t").await, ["0:a", "1:lost"]);
    broker.stop_node(1).await.unwrap();
    broker.release_follower(3).unwrap();

    let mut raw = node(&broker, 2).await;
    let partition = raw.topic("t").await.partitions.remove(0);
    assert_eq!((partition.error_code, partition.leader_id), (ErrorCode::LEADER_NOT_AVAILABLE, -1));
    raw.alter(TOPIC, "t", &["unclean.leader.election.enable=true"]).await;
    raw.store("t", &["b", "c"]).await;
    assert_eq!(raw.records("t").await, ["0:a", "1:b", "2:c"]);

    // A consumer that had read the lost record can tell by either request.
    assert_eq!(raw.call(&epoch_end_request("t", 0)).await.topics[0].partitions[0].end_offset, 1);
    let mut request = fetch_request("t", 2);
    request.topics[0].partitions[0].last_fetched_epoch = 0;
    let diverging = raw.call(&request).await.responses.remove(0).partitions.remove(0).diverging_epoch;
    assert_eq!((diverging.epoch, diverging.end_offset), (0, 1));
}

#[tokio::test(start_paused = true)]
async fn a_new_leader_gives_no_end_offset_until_it_knows_what_was_replicated() {
    let (broker, mut raw) = plain(&[]).await;
    broker.hold_follower(3).unwrap();
    store_on_leader(&mut raw, "a").await;
    pass(SECOND).await;
    broker.move_leader(T0, 2).await.unwrap();
    let mut raw = node(&broker, 2).await;
    assert_eq!(raw.list_offset("t", LATEST).await.error_code, ErrorCode::OFFSET_NOT_AVAILABLE);
    broker.release_follower(3).unwrap();
    broker.wait_for_replication().await.unwrap();
    assert_eq!(raw.list_offset("t", LATEST).await.offset, 1);
}

#[tokio::test(start_paused = true)]
async fn a_retry_after_a_failover_is_recognised_by_the_new_leader() {
    let (broker, mut raw) = plain(&[]).await;
    let first = sequenced(batch(raw.now_ms(), &["a"]), raw.new_producer_id().await, 0, 0);
    raw.produce("t", first.clone()).await;
    broker.crash_node(1).await.unwrap();
    let mut raw = node(&broker, 2).await;
    assert_eq!((raw.produce("t", first).await.base_offset, raw.records("t").await.len()), (0, 1));
}

#[tokio::test(start_paused = true)]
async fn a_crash_loses_exactly_what_was_not_synced() {
    for builder in [Broker::builder(), Broker::builder().temporary_data_dir()] {
        let broker = builder.declare(Topic::new("t").set("flush.messages", 2)).start().await.unwrap();
        let mut raw = node(&broker, 1).await;
        for value in ["a", "b", "c"] {
            raw.store("t", &[value]).await;
        }
        for _ in 0..2 {
            broker.crash_node(1).await.unwrap();
            broker.start_node(1).await.unwrap();
            assert_eq!(log(&broker, 1).await, ["a", "b"]);
        }
        node(&broker, 1).await.store("t", &["d"]).await;
        broker.restart_node(1).await.unwrap();
        broker.crash_node(1).await.unwrap();
        broker.start_node(1).await.unwrap();
        assert_eq!(log(&broker, 1).await, ["a", "b", "d"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_leader_that_crashed_waits_for_the_replica_that_still_has_its_records() {
    let (broker, mut raw) = plain(&[("min.insync.replicas", "2")]).await;
    broker.stop_node(3).await.unwrap();
    raw.store("t", &["a"]).await;
    broker.stop_node(2).await.unwrap();
    broker.crash_node(1).await.unwrap();
    for (node_id, leader) in [(1, None), (3, None), (2, Some(2))] {
        broker.start_node(node_id).await.unwrap();
        assert_eq!(broker.partition(T0).unwrap().leader(), leader);
    }
    assert_eq!(texts(broker.wait_for_records("t", 1).await.unwrap()), ["a"]);
}

#[tokio::test(start_paused = true)]
async fn deleted_records_leave_every_replica_and_one_that_was_down_starts_over() {
    let (broker, mut raw) = plain(&[]).await;
    raw.store("t", &["a"]).await;
    broker.stop_node(3).await.unwrap();
    raw.store("t", &["b", "c"]).await;
    broker.hold_follower(2).unwrap();
    let hasty = DeleteRecordsRequest { timeout_ms: 10, ..delete_records_request("t", 2) };
    assert_eq!(raw.call(&hasty).await.topics[0].partitions[0].error_code, ErrorCode::REQUEST_TIMED_OUT);
    broker.release_follower(2).unwrap();
    assert_eq!(raw.call(&delete_records_request("t", 2)).await.topics[0].partitions[0].low_watermark, 2);
    assert_eq!(log(&broker, 2).await, ["c"]);

    broker.start_node(3).await.unwrap();
    broker.wait_for_replication().await.unwrap();
    assert_eq!(log(&broker, 3).await, ["c"]);
}

#[tokio::test(start_paused = true)]
async fn retention_of_zero_leaves_an_empty_segment_on_every_replica() {
    let (broker, mut raw) = cluster(Broker::builder().temporary_data_dir(), &[]).await;
    raw.store("t", &["a", "b", "c"]).await;
    raw.alter(TOPIC, "t", &["retention.ms=0"]).await;
    pass(MINUTE).await;
    for node_id in 1..=3 {
        let files = std::fs::read_dir(broker.data_dir().unwrap().join(format!("node-{node_id}/t-0"))).unwrap();
        let logs = files.map(Result::unwrap).filter(|file| file.path().extension().is_some_and(|it| it == "log"));
        let logs = Vec::from_iter(logs.map(|file| (file.file_name(), file.metadata().unwrap().len())));
        assert_eq!(logs, [("00000000000000000003.log".into(), 0)]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_follower_copies_a_compacted_log_with_its_gaps() {
    let (broker, mut raw) = plain(&[("cleanup.policy", "compact")]).await;
    broker.stop_node(3).await.unwrap();
    for record in ["k=1", "j=2", "k=3", "k=4"] {
        raw.store("t", &[record]).await;
    }
    broker.run_compaction().await.unwrap();
    broker.start_node(3).await.unwrap();
    broker.wait_for_replication().await.unwrap();
    broker.move_leader(T0, 3).await.unwrap();
    assert_eq!(node(&broker, 3).await.records("t").await, ["1:j=2", "3:k=4"]);
}

#[tokio::test(start_paused = true)]
async fn a_consumer_is_sent_to_the_in_sync_follower_in_its_rack_and_reads_there() {
    let selector = "org.apache.kafka.common.replica.RackAwareReplicaSelector";
    let builder = Broker::builder().racks(["a", "b", "c"]).set("replica.selector.class", selector);
    let (broker, mut raw) = cluster(builder, &[]).await;
    raw.store("t", &["x"]).await;
    let from =
        |rack: &str, offset| FetchRequest { rack_id: rack.into(), max_wait_ms: 9000, ..fetch_request("t", offset) };
    for (rack, preferred, records) in [("a", -1, 1), ("c", 3, 0), ("elsewhere", -1, 1)] {
        let data = raw.call(&from(rack, 0)).await.responses.remove(0).partitions.remove(0);
        assert_eq!((data.preferred_read_replica, records_of(&data).len()), (preferred, records), "{rack}");
    }
    let mut follower = node(&broker, 3).await;
    follower.send(&from("c", 1)).await;
    raw.store("t", &["y"]).await;
    assert_eq!(records_of(&follower.receive::<FetchRequest>().await.responses[0].partitions[0]), ["1:y"]);
    let old = follower.call_at(&fetch_request("t", 0), 10).await;
    assert_eq!(old.responses[0].partitions[0].error_code, ErrorCode::NOT_LEADER_OR_FOLLOWER);

    expel(&broker, &[3], &mut raw, "z").await;
    assert_eq!(raw.call(&from("c", 0)).await.responses[0].partitions[0].preferred_read_replica, -1);
}

#[tokio::test(start_paused = true)]
async fn a_cluster_on_disk_resumes_from_its_longest_log_and_needs_all_its_nodes() {
    let directory = tempfile::tempdir().unwrap();
    let builder = || -> BrokerBuilder { Broker::builder().data_dir(directory.path()) };
    let (broker, mut raw) = cluster(builder(), &[]).await;
    raw.store("t", &["a"]).await;
    broker.shutdown().await.unwrap();
    // The leader's disk is replaced.
    std::fs::remove_dir_all(directory.path().join("node-1")).unwrap();

    let error = builder().start().await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Settings);
    assert!(error.to_string().contains("belongs to the nodes [1, 2, 3]"), "{error}");
    let broker = builder().nodes(4).start().await.unwrap();
    assert_eq!(broker.partition(T0).unwrap().leader(), Some(2));
    broker.wait_for_replication().await.unwrap();
    assert_eq!(log(&broker, 1).await, ["a"]);
}

#[tokio::test(start_paused = true)]
async fn a_node_that_was_down_learns_of_topics_made_and_deleted_meanwhile() {
    let (broker, mut raw) = cluster(Broker::builder().set("default.replication.factor", 3), &[]).await;
    raw.store("t", &["old"]).await;
    broker.stop_node(3).await.unwrap();
    raw.delete("t").await;
    raw.create("t", 1, &[]).await;
    assert_eq!(broker.partition(T0).unwrap().in_sync_replicas(), [1, 2]);
    raw.store("t", &["new"]).await;
    broker.start_node(3).await.unwrap();
    broker.wait_for_in_sync(T0, [1, 2, 3]).await.unwrap();
    assert_eq!(log(&broker, 3).await, ["new"]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_follower_that_hears_of_a_new_leader_before_that_leader_does_is_not_refused() {
    // A follower that was refused once would copy nothing for the rest of the test.
    let (broker, _) = cluster(Broker::builder().set("replica.fetch.backoff.ms", i32::MAX), &[]).await;
    let mut connections = [node(&broker, 1).await, node(&broker, 2).await, node(&broker, 3).await];
    for offset in 0..150 {
        let leader = offset % 3;
        broker.move_leader(T0, leader as i32 + 1).await.unwrap();
        assert_eq!(connections[leader].store("t", &["a"]).await, offset as i64);
    }
    assert_eq!(broker.partition(T0).unwrap().in_sync_replicas(), [1, 2, 3]);
}
