//! `share-groups` and `console-share-consumer`.

use ottla_broker::DeliveryState::{Acknowledged, Archived, Available};
use serde_json::json;

use crate::Cluster;

/// Five numbers, and the share group `g` before the first.
async fn queue() -> Cluster {
    let cluster = Cluster::start().await;
    cluster.fill(0..5).await;
    cluster.run("share-groups --reset-offsets --group g --topic t --to-earliest --execute").await.text();
    cluster
}

#[tokio::test]
async fn the_console_acknowledges_only_what_it_has_printed() {
    let cluster = queue().await;
    let consume = async |flags| cluster.run(&format!("console-share-consumer --topic t --group g {flags}")).await;
    assert_eq!(consume("--max-messages 1").await.text(), "0\n");
    assert_eq!(consume("--max-messages 1 --release").await.text(), "1\n");
    assert_eq!(consume("--max-messages 1 --reject --json").await.json()["delivery_count"], 2);
    let unreadable = consume("--max-messages 1 --value-deserializer LongDeserializer").await;
    unreadable.assert_failed(1, "offset 2 of t-0: LongDeserializer cannot read 1 bytes");
    let skipping = consume("--max-messages 1 --value-deserializer LongDeserializer --reject-message-on-error");
    assert_eq!(skipping.await.text(), "");

    let records = cluster.broker.share_records("g", "t").await.unwrap();
    let states = Vec::from_iter(records.iter().map(|it| (it.state(), it.delivery_count())));
    assert_eq!(states, [(Acknowledged, 1), (Archived, 2), (Archived, 2), (Available, 0), (Available, 0)]);
}

#[tokio::test]
async fn a_share_group_is_shown_shifted_and_deleted() {
    let cluster = queue().await;
    let groups = async |flags| cluster.run(&format!("share-groups {flags}")).await;
    groups("--reset-offsets --group g --all-topics --shift-by 2 --execute").await.text();
    assert_eq!(groups("--reset-offsets --group g --all-topics --to-current --export").await.text(), "t,0,2\n\n");
    let offsets = json!([{ "topic": "t", "partition": 0, "start_offset": 2, "lag": 3 }]);
    assert_eq!(groups("--describe --all-groups --json").await.json()[0]["offsets"], offsets);
    groups("--delete-offsets --group g --topic t:0").await.assert_failed(2, "deleted by topic");
    assert_eq!(groups("--delete-offsets --group g --topic t --json").await.json()["deleted"], json!(["t"]));
    assert_eq!(groups("--delete --group g").await.text(), "Deletion of requested share groups ('g') was successful.\n");
    groups("--describe --group g").await.assert_failed(1, "GROUP_ID_NOT_FOUND");
}

#[tokio::test]
async fn each_command_leaves_the_other_kind_of_group_alone() {
    let cluster = queue().await;
    cluster.run("consumer-groups --reset-offsets --group c --topic t --to-earliest --execute").await.text();
    for (command, own, other, advice) in
        [("share-groups", "g", "c", "ottla consumer-groups"), ("consumer-groups", "c", "g", "ottla share-groups")]
    {
        for action in ["--describe", "--delete", "--reset-offsets --topic t --to-latest --execute"] {
            cluster.run(&format!("{command} {action} --group {other}")).await.assert_failed(1, advice);
        }
        assert_eq!(cluster.run(&format!("{command} --list")).await.text(), format!("{own}\n"));
    }
}
