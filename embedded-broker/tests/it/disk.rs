//! A broker with a data directory.

use std::{fs, path::Path};

use ottla_broker::{Acl, AclOperation, AclResource, Broker, BrokerBuilder, ErrorCode, ErrorKind};
use ottla_protocol::batch::{Batch, Batches};
use tempfile::TempDir;

use crate::{MINUTE, SECOND, pass, raw::*, start};

pub(crate) const FIRST_SEGMENT: &str = "node-1/t-0/00000000000000000000.log";

pub(crate) fn on(directory: &TempDir) -> BrokerBuilder {
    Broker::builder().data_dir(directory.path()).set("offsets.topic.num.partitions", 2)
}

pub(crate) fn names_in(directory: &Path, part: &str) -> Vec<String> {
    let names = fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let mut names: Vec<_> = names.filter(|name| name.contains(part)).collect();
    names.sort();
    names
}

fn recovery_points(directory: &TempDir) -> String {
    fs::read_to_string(directory.path().join("node-1/recovery-point-offset-checkpoint")).unwrap()
}

#[tokio::test(start_paused = true)]
async fn everything_outlasts_a_clean_stop_and_a_crash() {
    let directory = TempDir::new().unwrap();
    let (mut broker, mut raw) = start(on(&directory)).await;
    let id = raw.topic("t").await.topic_id;
    raw.alter(TOPIC, "t", &["retention.ms=-1"]).await;
    raw.alter(BROKER, "1", &["message.max.bytes=5000"]).await;
    for (round, clean) in (0..).zip([true, false, false, true]) {
        let producer_id = raw.new_producer_id().await;
        let sent = sequenced(batch(raw.now_ms(), &["a"]), producer_id, 0, 0);
        assert_eq!(raw.produce("t", sent.clone()).await.base_offset, round);
        assert_eq!(raw.commit("g", "t", round).await, ErrorCode::NONE);
        if clean {
            broker.shutdown().await.unwrap()
        } else {
            drop(broker)
        }

        (broker, raw) = start(on(&directory)).await;
        let topic = raw.topic("t").await;
        assert_eq!((topic.topic_id, i64::from(topic.partitions[0].leader_epoch)), (id, round + 1));
        assert_eq!((raw.produce("t", sent).await.base_offset, raw.committed("g", "t").await), (round, round));
        assert!(raw.new_producer_id().await > producer_id);
    }
    assert_eq!(raw.records("t").await.len(), 4);
    assert_eq!(raw.setting(TOPIC, "t", "retention.ms").await.value.unwrap(), "-1");
    assert_eq!(raw.setting(TOPIC, "t", "max.message.bytes").await.value.unwrap(), "5000");
}

#[tokio::test(start_paused = true)]
async fn a_declared_topic_grows_and_never_shrinks() {
    let directory = TempDir::new().unwrap();
    for (declared, expected) in [(2, 2), (3, 3), (1, 3)] {
        let (broker, mut raw) = start(on(&directory).topic("orders", declared)).await;
        assert_eq!(raw.topic("orders").await.partitions.len(), expected);
        assert_eq!(names_in(&directory.path().join("node-1"), "orders").len(), expected);
        broker.shutdown().await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn a_directory_that_cannot_be_used_is_refused_with_the_reason() {
    let directory = TempDir::new().unwrap();
    let refusal = async |builder: BrokerBuilder| builder.start().await.unwrap_err();
    let (broker, mut raw) = start(on(&directory)).await;
    raw.store("t", &["a"]).await;
    let locked = refusal(on(&directory)).await;
    assert!(locked.kind() == ErrorKind::Storage && locked.to_string().contains("in use by another broker"), "{locked}");
    broker.shutdown().await.unwrap();

    assert!(refusal(on(&directory).set("node.id", 2)).await.to_string().contains("belongs to node 1"));
    let file = directory.path().join("ottla.format");
    assert!(refusal(Broker::builder().data_dir(&file)).await.to_string().contains("ottla.format"));
    fs::write(file, "version=3\n").unwrap();
    assert!(refusal(on(&directory)).await.to_string().contains("format 3"));
}

#[tokio::test(start_paused = true)]
async fn losing_the_controllers_log_does_not_cost_the_topics_theirs() {
    let directory = TempDir::new().unwrap();
    let (broker, mut raw) = start(on(&directory)).await;
    raw.store("t", &["a"]).await;
    broker.shutdown().await.unwrap();
    fs::remove_dir_all(directory.path().join("metadata")).unwrap();
    assert!(on(&directory).start().await.unwrap_err().to_string().contains("cluster.id"));
    assert!(fs::metadata(directory.path().join(FIRST_SEGMENT)).unwrap().len() > 0);
}

#[tokio::test(start_paused = true)]
async fn a_deleted_topics_files_go_and_unknown_files_stay() {
    let directory = TempDir::new().unwrap();
    let (node, (_broker, mut raw)) = (directory.path().join("node-1"), start(on(&directory)).await);
    fs::write(node.join("t-notes.txt"), "mine").unwrap();
    raw.store("t", &["a"]).await;
    raw.delete("t").await;
    pass(SECOND).await;
    assert_eq!(
        names_in(&node, "t-").into_iter().filter(|name| name.starts_with("t-")).collect::<Vec<_>>(),
        ["t-notes.txt"]
    );
}

#[tokio::test(start_paused = true)]
async fn a_deletion_that_a_crash_interrupted_is_finished_at_the_next_start() {
    let directory = TempDir::new().unwrap();
    let (partition, (broker, mut raw)) =
        (directory.path().join("node-1/gone-0"), start(on(&directory).topic("gone", 1)).await);
    let identity = fs::read(partition.join("partition.metadata")).unwrap();
    raw.delete("gone").await;
    broker.shutdown().await.unwrap();
    fs::create_dir(&partition).unwrap();
    fs::write(partition.join("partition.metadata"), identity).unwrap();
    let _running = start(on(&directory)).await;
    pass(SECOND).await;
    assert_eq!(names_in(&directory.path().join("node-1"), "gone"), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_retention_of_zero_leaves_one_empty_segment_named_after_the_next_offset() {
    let directory = TempDir::new().unwrap();
    let (_broker, mut raw) = start(on(&directory).set("log.retention.ms", 0).set("log.segment.bytes", 100)).await;
    for value in ["a", "b", "c"] {
        raw.store("t", &[value]).await;
    }
    let partition = directory.path().join("node-1/t-0");
    assert_eq!(names_in(&partition, ".log").len(), 3);
    pass(MINUTE).await;
    assert_eq!(names_in(&partition, ".log"), ["00000000000000000003.log"]);
    assert_eq!(fs::read(partition.join("00000000000000000003.log")).unwrap(), b"");
}

#[tokio::test(start_paused = true)]
async fn logs_are_synced_as_their_settings_say_and_when_a_segment_is_full() {
    let directory = TempDir::new().unwrap();
    let (_broker, mut raw) = start(on(&directory).set("log.flush.offset.checkpoint.interval.ms", 1000)).await;
    raw.create("timed", 1, &[("flush.ms", "10000")]).await;
    raw.create("counted", 1, &[("flush.messages", "2")]).await;
    raw.create("rolled", 1, &[("segment.bytes", "100")]).await;
    for topic in ["t", "timed", "counted", "rolled"].repeat(3) {
        raw.store(topic, &["a"]).await;
    }
    pass(9 * SECOND).await;
    let points = recovery_points(&directory);
    assert!(["\nt 0 0\n", "\ntimed 0 0\n", "\ncounted 0 2\n"].iter().all(|line| points.contains(line)), "{points}");
    assert!(points.contains("\nrolled 0 2\n") || points.contains("\nrolled 0 3\n"), "{points}");
    pass(3 * SECOND).await;
    let points = recovery_points(&directory);
    assert!(points.contains("\nt 0 0\n") && points.contains("\ntimed 0 3\n"), "{points}");
}

#[tokio::test(start_paused = true)]
async fn a_lowered_flush_ms_covers_the_records_that_are_already_waiting() {
    let directory = TempDir::new().unwrap();
    let (_broker, mut raw) = start(on(&directory).set("log.flush.offset.checkpoint.interval.ms", 1000)).await;
    raw.create("timed", 1, &[("flush.ms", "3600000")]).await;
    raw.store("timed", &["a"]).await;
    raw.alter(TOPIC, "timed", &["flush.ms=1000"]).await;
    for synced in ["\ntimed 0 1\n", "\ntimed 0 2\n"] {
        pass(3 * SECOND).await;
        assert!(recovery_points(&directory).contains(synced), "{}", recovery_points(&directory));
        raw.store("timed", &["b"]).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_log_that_could_not_recover_is_read_again_once_the_cause_is_gone() {
    let directory = TempDir::new().unwrap();
    let builder = on(&directory).set("log.segment.bytes", 100).set("log.flush.interval.messages", 1);
    let (_broker, mut raw) = start(builder).await;
    for value in ["a", "b", "c"] {
        raw.store("t", &[value]).await;
    }
    let (partition, away) = (directory.path().join("node-1/t-0"), directory.path().join("away"));
    fs::rename(&partition, &away).unwrap();
    fs::write(&partition, "in the way").unwrap();
    let deleted = raw.call(&delete_records_request("t", 1)).await;
    assert_eq!(deleted.topics[0].partitions[0].error_code, ErrorCode::KAFKA_STORAGE_ERROR);
    assert_eq!(raw.fetch("t", 0).await.error_code, ErrorCode::KAFKA_STORAGE_ERROR);

    fs::remove_file(&partition).unwrap();
    fs::rename(&away, &partition).unwrap();
    assert_eq!(records_of(&raw.fetch("t", 0).await), ["0:a", "1:b", "2:c"]);
}

/// Linux's /dev/full answers every write as a full disk does.
#[cfg(target_os = "linux")]
#[tokio::test(start_paused = true)]
async fn a_full_disk_fails_the_write_and_the_broker_goes_on_once_there_is_room() {
    let directory = TempDir::new().unwrap();
    let (_broker, mut raw) = start(on(&directory).set("log.segment.bytes", 100)).await;
    raw.store("t", &["a"]).await;
    let next_snapshot = directory.path().join("node-1/t-0/00000000000000000001.snapshot");
    std::os::unix::fs::symlink("/dev/full", &next_snapshot).unwrap();

    let refused = raw.produce("t", batch(raw.now_ms(), &["b"])).await;
    assert_eq!(refused.error_code, ErrorCode::KAFKA_STORAGE_ERROR);
    assert!(refused.error_message.as_ref().unwrap().contains("No space left"), "{refused:?}");
    assert_eq!(raw.records("t").await, ["0:a"]);

    fs::remove_file(next_snapshot).unwrap();
    raw.store("t", &["c"]).await;
    assert_eq!(raw.records("t").await, ["0:a", "1:c"]);
}

#[cfg(target_os = "linux")]
#[tokio::test(start_paused = true)]
async fn what_a_group_could_not_store_is_not_served() {
    let directory = TempDir::new().unwrap();
    let builder = on(&directory).set("offsets.topic.num.partitions", 1).set("offsets.topic.segment.bytes", 100);
    let (broker, mut raw) = start(builder).await;
    raw.commit("g", "t", 1).await;
    let next_snapshot = directory.path().join("node-1/__consumer_offsets-0/00000000000000000001.snapshot");
    std::os::unix::fs::symlink("/dev/full", &next_snapshot).unwrap();

    assert_eq!((raw.commit("g", "t", 2).await, raw.committed("g", "t").await), (ErrorCode::NOT_COORDINATOR, 1));
    let mut member = Member::new(broker.endpoint(), "g", "m").await;
    member.join().await;
    assert_eq!(member.sync(&[(member.id(), "all")]).await.error_code, ErrorCode::NOT_COORDINATOR);
    assert_eq!(member.heartbeat().await, ErrorCode::REBALANCE_IN_PROGRESS);

    fs::remove_file(next_snapshot).unwrap();
    member.settle_alone().await;
    assert_eq!((member.commit("t", 3).await, raw.committed("g", "t").await), (ErrorCode::NONE, 3));
}

#[tokio::test(start_paused = true)]
async fn the_controllers_log_stays_small_and_loses_nothing_by_that() {
    let directory = TempDir::new().unwrap();
    let (broker, mut raw) = start(on(&directory)).await;
    let topic_id = raw.topic("t").await.topic_id;
    let producer_id = raw.new_producer_id().await;
    raw.alter(BROKER, "1", &["message.max.bytes=5000"]).await;
    raw.call(&quota_request(&["user=alice"], "producer_byte_rate", Some(1000.0))).await;
    let throttled = |round: usize| format!("{}{round}:1", "0:1,".repeat(7000));
    for round in 0..100 {
        let change = format!("leader.replication.throttled.replicas={}", throttled(round));
        assert_eq!(raw.alter(TOPIC, "t", &[&change]).await.error_code, ErrorCode::NONE);
    }
    let log = directory.path().join("metadata/controller-0");
    let bytes: u64 = names_in(&log, ".log").iter().map(|name| fs::metadata(log.join(name)).unwrap().len()).sum();
    assert!(bytes < 1_200_000, "{bytes}");
    drop(broker);

    let (_broker, mut raw) = start(on(&directory)).await;
    assert_eq!(raw.topic("t").await.topic_id, topic_id);
    assert!(raw.new_producer_id().await > producer_id);
    assert_eq!(raw.setting(TOPIC, "t", "max.message.bytes").await.value.unwrap(), "5000");
    assert_eq!(raw.setting(TOPIC, "t", "leader.replication.throttled.replicas").await.value.unwrap(), throttled(99));
    assert_eq!(raw.call(&quotas_of("user", 0, Some("alice"), true)).await.entries.unwrap().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_run_that_does_not_touch_a_partition_changes_none_of_its_files() {
    let directory = TempDir::new().unwrap();
    let (broker, mut raw) = start(on(&directory)).await;
    raw.store("t", &["a"]).await;
    broker.shutdown().await.unwrap();
    let partition = directory.path().join("node-1/t-0");
    let stamp = |name: String| (fs::metadata(partition.join(&name)).unwrap().modified().unwrap(), name);
    let before = Vec::from_iter(names_in(&partition, "").into_iter().map(stamp));
    start(on(&directory)).await.0.shutdown().await.unwrap();
    assert_eq!(Vec::from_iter(names_in(&partition, "").into_iter().map(stamp)), before);
}

#[tokio::test(start_paused = true)]
async fn an_earlier_releases_acl_for_a_certificate_is_given_to_the_principal_that_it_has_now() {
    for is_old in [true, false] {
        let directory = TempDir::new().unwrap();
        let builder = || on(&directory).enforce_acls().super_user("User:ANONYMOUS");
        let denial = Acl::deny("User:EMAIL=b@x,CN=bob", AclOperation::Read, AclResource::topic("t"));
        builder().acl(denial).start().await.unwrap().shutdown().await.unwrap();
        if is_old {
            // Earlier releases wrote the same record with the type 7 as its key.
            let path = directory.path().join("metadata/controller-0/00000000000000000000.log");
            let retyped = |batch: Batch<'_>| {
                let mut bytes = batch.bytes().to_vec();
                if let Some(key) = batch.payload().windows(3).take(8).position(|it| it == [4, 0, 14]) {
                    bytes[batch.bytes().len() - batch.payload().len() + key + 2] = 7;
                }
                edited(bytes, |_| {})
            };
            let log = fs::read(&path).unwrap();
            fs::write(&path, Vec::from_iter(Batches::new(&log).map(Result::unwrap).flat_map(retyped))).unwrap();
        }
        for _ in 0..2 {
            let (broker, mut raw) = start(builder()).await;
            let found = raw.call(&acls_of("User:1.2.840.113549.1.9.1=#1603624078,CN=bob")).await;
            assert_eq!(found.resources.len(), usize::from(is_old));
            broker.shutdown().await.unwrap();
        }
    }
}
