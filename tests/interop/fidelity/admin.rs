//! Describing the cluster, paging through partitions, replacing settings, and deleting groups and offsets.

use ottla_protocol::messages::{
    describe_cluster::DescribeClusterRequest, list_config_resources::ListConfigResourcesRequest,
};

use super::{Script, agree, eventually, raw::*};

#[tokio::test]
async fn the_cluster_is_described_alike() {
    agree("cluster", async |script| {
        for endpoint_type in 0..=3 {
            let request = DescribeClusterRequest {
                include_cluster_authorized_operations: endpoint_type == 1,
                endpoint_type,
                include_fenced_brokers: true,
            };
            script.ask_at_every_version(&format!("endpoint type {endpoint_type}"), &request).await;
        }
    })
    .await;
}

#[tokio::test]
async fn directories_and_resources_are_described_alike() {
    agree("directories", async |script| {
        let ((topic, _), none) = (script.topic("t", 2, &[]).await, script.name("none"));
        script.raw.call(&produce_request(&topic, batch(script.now_ms, &["k=v"]))).await;
        let log_dir = script.raw.call(&log_dirs_request(&topic, &[])).await.results.remove(0).log_dir;
        script.alias(&log_dir, "directory");
        // Version 4 adds the size of the disk.
        for version in 1..=3 {
            script.ask_at("a partition and a missing one", &log_dirs_request(&topic, &[0, 7]), version).await;
            script.ask_at("an unknown topic", &log_dirs_request(&none, &[0]), version).await;
        }
        for (name, index, path) in
            [(&topic, 0, &*log_dir), (&topic, 0, "/none"), (&topic, 7, &log_dir), (&none, 0, &log_dir)]
        {
            script.ask(format!("moving partition {index}"), &move_request(name, &[index], path)).await;
        }
        script.ask_at_every_version("the quorum of a topic", &quorum_request(&topic)).await;
        for resource_types in [vec![BROKER], vec![LOGGERS], vec![1]] {
            script.ask_at_every_version("resources", &ListConfigResourcesRequest { resource_types }).await;
        }
    })
    .await;
}

#[tokio::test]
async fn loggers_and_an_unknown_node_are_answered_alike() {
    agree("loggers", async |script| {
        for change in ["none=INFO", "none", "root=LOUD", "root=info", "root", "root+=INFO", "root-=INFO", "root=WARN"] {
            script.ask(change, &alter_request(LOGGERS, "1", &[change])).await;
        }
        let root = script.raw.setting(LOGGERS, "1", "root").await;
        script.note("the root", root);
        for node in ["", "7", "x"] {
            script.ask(format!("describing {node:?}"), &describe_request(LOGGERS, node)).await;
            script.ask(format!("altering {node:?}"), &alter_request(LOGGERS, node, &["root=WARN"])).await;
        }
        script.ask("replacing", &replace_request(LOGGERS, "1", &["root=WARN"])).await;
        script.ask("unregistering", &unregister_request(99)).await;
    })
    .await;
}

#[tokio::test]
async fn each_api_that_we_serve_has_kafkas_versions() {
    let ours = ottla_broker::Broker::start().await.unwrap();
    let served = Raw::connect(ours.endpoint()).await.call(&hello()).await.api_keys;
    agree("apis", async |script| {
        let apis = script.raw.call(&hello()).await.api_keys;
        for ours in &served {
            script.note(ours.api_key, apis.iter().find(|api| api.api_key == ours.api_key));
        }
    })
    .await;
}

#[tokio::test]
async fn partitions_are_paged_alike() {
    agree("pages", async |script| {
        let ((a, _), (c, _)) = (script.topic("a", 3, &[]).await, script.topic("c", 2, &[]).await);
        let (a, b, c) = (a.as_str(), &*script.name("b"), c.as_str());
        let cursors = [None, Some((a, 1)), Some((a, 3)), Some((a, 9)), Some((a, -1)), Some((c, 1)), Some(("x", 0))];
        for cursor in cursors {
            for limit in [-1, 0, 2, 3, 5, 2000] {
                let request = page_request(&[c, a, b, a, "not valid"], limit, cursor);
                script.ask(format!("{limit} from {cursor:?}"), &request).await;
            }
        }
        script.ask("every topic", &page_request(&[], 4, Some((a, 0)))).await;
    })
    .await;
}

#[tokio::test]
async fn settings_are_replaced_alike() {
    agree("replace", async |script| {
        let (topic, _) = script.topic("t", 1, &[("retention.ms", "5000")]).await;
        for bad in [&["colour=red"][..], &["segment.ms=soon"], &["segment.ms"], &["flush.ms=1", "flush.ms=2"]] {
            script.ask(format!("{bad:?}"), &replace_request(TOPIC, &topic, bad)).await;
        }
        script.ask("an unknown topic", &replace_request(TOPIC, &script.name("none"), &[])).await;
        script.ask("another node", &replace_request(BROKER, "7", &[])).await;
        script.ask_at_every_version("replacing", &replace_request(TOPIC, &topic, &["segment.ms=9000"])).await;
        eventually(async || script.raw.setting(TOPIC, &topic, "segment.ms").await.value.unwrap() == "9000").await;
        let forgotten = script.raw.setting(TOPIC, &topic, "retention.ms").await;
        script.note("what was left out", forgotten);
    })
    .await;
}

impl Script {
    async fn delete_offset(&mut self, label: &str, group: &str, topic: &str, partition: i32) {
        self.ask(label, &delete_offset_request(group, topic, partition)).await;
        let left = self.raw.committed(group, topic).await;
        self.note(format!("after {label}"), left);
    }
}

#[tokio::test]
async fn groups_and_offsets_are_deleted_alike() {
    agree("deletion", async |script| {
        let ((read, _), (other, _)) = (script.topic("read", 1, &[]).await, script.topic("other", 1, &[]).await);
        let (group, connect) = (script.group("g").await, script.group("connect").await);
        for unknown in [&*group, ""] {
            script.ask_at_every_version("an unknown group", &delete_group_request(unknown)).await;
            script.delete_offset("its offsets", unknown, &read, 0).await;
        }

        let mut member = script.member(&group, "a").await;
        member.join.protocols = protocols(&["range"], &read);
        member.settle_alone().await;
        let committed = (member.commit(&read, 1).await, member.commit(&other, 2).await);
        script.note("committing", committed);
        script.ask("a group with a member", &delete_group_request(&group)).await;
        script.delete_offset("a topic that it reads", &group, &read, 0).await;
        script.delete_offset("an unknown partition", &group, &other, 1).await;
        script.delete_offset("an unknown topic", &group, &script.name("none"), 0).await;
        script.delete_offset("a topic that it does not read", &group, &other, 0).await;
        script.delete_offset("the same again", &group, &other, 0).await;

        let mut worker = script.member(&connect, "b").await;
        worker.join.protocol_type = "connect".into();
        worker.settle_alone().await;
        script.delete_offset("a group of another kind", &connect, &other, 0).await;

        script.note("leaving", member.leave().await.members[0].error_code);
        script.ask("an empty group", &delete_group_request(&group)).await;
        script.ask("the same again", &delete_group_request(&group)).await;
        script.ask("what is left", &offset_fetch_request(&group, None)).await;
    })
    .await;
}
