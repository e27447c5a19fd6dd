//! The data directory and a node's directory.

use std::{fs, path::Path};

use ottla_protocol::{TopicPartition, Uuid};
use ottla_storage::{
    DataDirectory, Error, LogConfig,
    fs::{PowerLoss, SimulatedFileSystem},
};

use crate::fixture::*;

fn text(site: &Site, name: &str) -> String {
    String::from_utf8(site.fs.read(&site.root.join(name)).unwrap()).unwrap()
}

fn node_files(site: &Site) -> Vec<String> {
    site.fs.list(&site.root.join("node-1")).unwrap()
}

#[test]
fn a_stopped_node_has_kafkas_files() {
    let site = Site::in_memory();
    let (node, mut log) = site.open(&LogConfig::default()).unwrap();
    append_all(&mut log, (0..3).map(|_| at(NOW)));
    log.delete_records(1, NOW).unwrap();
    log.set_high_watermark(2);
    stop(node, log);
    for (name, content) in [
        ("ottla.format", "version=2\n"),
        ("node-1/meta.properties", "version=1\ncluster.id=cluster\nnode.id=1\n"),
        ("node-1/recovery-point-offset-checkpoint", "0\n1\norders 0 3\n"),
        ("node-1/log-start-offset-checkpoint", "0\n1\norders 0 1\n"),
        ("node-1/replication-offset-checkpoint", "0\n1\norders 0 2\n"),
        ("node-1/cleaner-offset-checkpoint", "0\n1\norders 0 0\n"),
        ("node-1/.kafka_cleanshutdown", r#"{"version":0,"brokerEpoch":-1}"#),
        ("node-1/orders-0/partition.metadata", "version: 0\ntopic_id: AAAAAAAAAAAAAAAAEjRWeA"),
    ] {
        assert_eq!(text(&site, name), content);
    }
    let (node, log) = site.open(&LogConfig::default()).unwrap();
    assert_eq!((log.start_offset(), log.high_watermark(), log.end_offset()), (1, 2, 3));
    node.close().unwrap();
    assert!(!node_files(&site).contains(&".kafka_cleanshutdown".into()), "a log is still open");
}

#[test]
fn a_second_broker_is_refused_until_the_first_has_let_go_of_everything() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("new/data");
    let log = DataDirectory::on_disk(&path).unwrap().open_metadata_log(LogConfig::default(), NOW).unwrap();
    assert!(matches!(DataDirectory::on_disk(&path), Err(Error::Locked(locked)) if locked == path));
    drop(log);
    DataDirectory::on_disk(&path).unwrap();
}

#[test]
fn a_directory_of_a_newer_release_or_of_apache_kafka_is_refused_untouched() {
    for (name, content, expected) in [
        ("ottla.format", "version=3", "has format 3, and this release reads up to format 2"),
        ("ottla.format", "", "does not give a format version"),
        ("meta.properties", "version=1", "log directory of one Kafka node"),
    ] {
        let directory = tempfile::tempdir().unwrap();
        fs::write(directory.path().join(name), content).unwrap();
        let error = DataDirectory::on_disk(directory.path()).unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
        assert_eq!(fs::read_dir(directory.path()).unwrap().count(), 1);
    }
}

#[test]
fn a_directory_in_an_older_format_is_marked_with_the_present_one() {
    let directory = tempfile::tempdir().unwrap();
    let format = directory.path().join("ottla.format");
    fs::write(&format, "version=1\n").unwrap();
    DataDirectory::on_disk(directory.path()).unwrap();
    assert_eq!(fs::read_to_string(format).unwrap(), "version=2\n");
}

#[test]
fn a_node_of_another_cluster_is_refused() {
    let data = DataDirectory::in_memory();
    data.open_node(10, "first").unwrap();
    data.open_node(2, "first").unwrap();
    let error = data.open_node(2, "second").unwrap_err().to_string();
    assert!(error.contains("its cluster.id is first, and ours is second"), "{error}");
    assert_eq!(data.node_ids().unwrap(), [2, 10]);
}

#[test]
fn a_damaged_checkpoint_is_reported_with_what_to_do() {
    let site = Site::in_memory();
    site.node().unwrap();
    site.fs.write(&site.root.join("node-1/cleaner-offset-checkpoint"), b"").unwrap();
    site.node().expect("Kafka's checkpoints start out empty");
    site.fs.write(&site.root.join("node-1/log-start-offset-checkpoint"), b"0\n1\norders 0 x\n").unwrap();
    let error = site.node().unwrap_err().to_string();
    assert!(error.contains("checkpoint is damaged at byte 4: line 3 is malformed; remove the file"), "{error}");
}

#[test]
fn the_metadata_log_survives_a_power_loss_when_each_append_is_flushed() {
    let fs = SimulatedFileSystem::default();
    let (site, config) = (Site::on(fs.clone()), LogConfig { flush_messages: Some(1), ..LogConfig::default() });
    let open = || DataDirectory::open(site.fs.clone(), "a/b").unwrap().open_metadata_log(config.clone(), NOW).unwrap();
    for offset in 0..3 {
        assert_eq!(at(NOW).append(&mut open()), offset);
        fs.lose_power(Path::new(""), PowerLoss::Total);
    }
}

#[test]
fn the_metadata_log_is_refused_while_it_ends_below_what_was_synced() {
    let spoilers: [fn(&mut Vec<u8>); 3] =
        [|content| content[137] ^= 1, |content| content.truncate(130), |content| content.truncate(70)];
    for spoiler in spoilers {
        let (site, config) = (Site::in_memory(), LogConfig { flush_messages: Some(1), ..LogConfig::default() });
        let open = || DataDirectory::open(site.fs.clone(), &site.root).unwrap().open_metadata_log(config.clone(), NOW);
        append_all(&mut open().unwrap(), [at(NOW), at(NOW)]);
        let file = site.root.join("metadata/controller-0/00000000000000000000.log");
        site.edit(&file, |content| content.extend([7; 30]));
        assert_eq!(open().unwrap().end_offset(), 2, "a torn write is still cut");

        site.edit(&file, spoiler);
        let spoiled = site.fs.read(&file).unwrap();
        for _ in 0..2 {
            let error = open().unwrap_err();
            assert!(matches!(&error, Error::Damaged { path, position: 70, .. } if *path == file), "{error}");
        }
        assert_eq!(site.fs.read(&file).unwrap(), spoiled);
        site.fs.remove(&site.root.join("metadata/recovery-point-offset-checkpoint")).unwrap();
        assert_eq!(open().unwrap().end_offset(), 1);
    }
}

#[test]
fn a_topic_name_cannot_leave_the_directory() {
    let site = Site::in_memory();
    let node = site.node().unwrap();
    for (topic, partition) in
        [("../x", 0), ("/x", 0), ("a/b", 0), ("a\\b", 0), ("..", 0), ("", 0), ("a\0", 0), ("a", -1)]
    {
        let partition = TopicPartition::new(topic, partition);
        assert!(node.open_log(&partition, TOPIC_ID, LogConfig::default(), NOW).is_err());
        assert!(node.delete_log(&partition).is_err());
    }
    assert_eq!(node_files(&site), ["meta.properties"]);
}

#[test]
fn a_deleted_log_is_marked_and_then_removed_even_with_the_longest_name() {
    let directory = tempfile::tempdir().unwrap();
    let node = DataDirectory::on_disk(directory.path()).unwrap().open_node(1, "cluster").unwrap();
    let partition = TopicPartition::new("x".repeat(249), 99_999);
    for _ in 0..2 {
        let mut log = node.open_log(&partition, TOPIC_ID, LogConfig::default(), NOW).unwrap();
        assert_eq!(at(NOW).append(&mut log), 0);
        node.delete_log(&partition).unwrap();
        assert!(at(NOW).try_append(&mut log).unwrap_err().to_string().ends_with("is deleted"));
    }
    let marked = || fs::read_dir(node.path()).unwrap().filter(|entry| entry.as_ref().unwrap().path().is_dir()).count();
    assert_eq!((marked(), node.partitions().unwrap()), (2, vec![]));
    assert_eq!((node.remove_deleted().unwrap(), marked()), (2, 0));
}

#[test]
fn a_topic_made_again_inherits_nothing_even_after_a_crash() {
    let site = Site::in_memory();
    let (node, mut log) = site.open(&LogConfig::default()).unwrap();
    append_all(&mut log, (0..3).map(|_| at(NOW)));
    log.delete_records(2, NOW).unwrap();
    node.delete_log(&orders()).unwrap();
    drop((node, log));
    at(NOW).append(&mut site.log(&LogConfig::default()));
    assert_eq!(offsets(&site.log(&LogConfig::default())), [0]);
}

#[test]
fn the_log_of_an_earlier_topic_with_the_same_name_is_set_aside() {
    let site = Site::in_memory();
    at(NOW).append(&mut site.log(&LogConfig::default()));
    let node = site.node().unwrap();
    assert_eq!(node.open_log(&orders(), Uuid(9), LogConfig::default(), NOW).unwrap().end_offset(), 0);
    assert_eq!((node.partitions().unwrap(), node.remove_deleted().unwrap()), (vec![(orders(), Uuid(9))], 0));
    assert!(node_files(&site).contains(&"orders-0.00000000000000000000000012345678-stray".into()));
}

#[test]
fn unknown_files_are_left_alone() {
    let site = Site::in_memory();
    at(NOW).append(&mut site.log(&LogConfig::default()));
    site.fs.create_directory(&site.root.join("node-1/backup-1")).unwrap();
    let names = [
        "notes",
        "node-1/notes-2",
        "node-1/backup-1/a",
        "node-1/old-delete",
        "node-1/orders-0/7.log",
        "node-1/orders-0/a.swap",
    ];
    names.iter().for_each(|name| site.fs.write(&site.root.join(name), b"mine").unwrap());
    let (node, mut log) = site.open(&LogConfig::default()).unwrap();
    log.set_high_watermark(1);
    log.delete_records(1, NOW).unwrap();
    assert_eq!((node.partitions().unwrap(), node.remove_deleted().unwrap()), (vec![(orders(), TOPIC_ID)], 0));
    stop(node, log);
    names.iter().for_each(|name| assert_eq!(text(&site, name), "mine"));
    assert!(node_files(&site).contains(&".kafka_cleanshutdown".into()));
}
