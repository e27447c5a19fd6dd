//! Each call does what the broker's method of that name does, and the description lists exactly those calls.

use std::{collections::BTreeSet, path::Path};

use ottla::{Client, OffsetReset, Record};
use serde_json::{Value, json};

use crate::{Served, http};

#[tokio::test]
async fn the_committed_description_is_the_servers() {
    let served = Served::start(&[]).await.send("GET /openapi.json", "").await.body;
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../docs/control.openapi.json");
    if std::env::var_os("OTTLA_UPDATE").is_some() {
        std::fs::write(&path, format!("{served:#}\n")).unwrap();
    }
    let committed: Value = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
    assert!(committed == served, "run this test with OTTLA_UPDATE=1, and review the change");
}

#[tokio::test]
async fn every_described_call_works() {
    let kafka = Served::start(&["--nodes=3", "--registry=127.0.0.1:0"]).await;
    topics(&kafka).await;
    let client = Client::connect(kafka.text("bootstrap_servers")).await.unwrap();
    faults(&kafka, &client).await;
    transactions(&kafka, &client).await;
    groups(&kafka, &client).await;
    share_groups(&kafka, &client).await;
    nodes(&kafka).await;
    network(&kafka).await;
    time(&kafka).await;
    registry(&kafka).await;

    let description = kafka.send("GET /openapi.json", "").await.body;
    let described = BTreeSet::from_iter(description["paths"].as_object().unwrap().keys().cloned());
    assert_eq!(*kafka.called.lock().unwrap(), described);
}

async fn topics(kafka: &Served) {
    let headers = json!([{ "key": "from", "value": "till" }]);
    let record = json!({ "key": "k", "value": { "base64": "/w==" }, "headers": headers, "timestamp_ms": 7 });
    let settings = json!({ "retention.ms": -1 });
    kafka.call("create_topic", json!({ "name": "orders", "settings": settings, "records": [record] })).await;
    let mut stored = record;
    stored["partition"] = 0.into();
    stored["offset"] = 0.into();
    assert_eq!(kafka.call("records", json!({ "topic": "orders" })).await, json!({ "records": [stored] }));

    let waited = kafka.values("wait_for_records", json!({ "topic": "orders", "count": 2 }));
    let seeded = kafka.call("seed", json!({ "topic": "orders", "records": [{ "value": { "json": [1] } }] }));
    assert_eq!(tokio::join!(waited, seeded).0[1], "[1]");
}

async fn faults(kafka: &Served, client: &Client) {
    let producer = client.producer().build().await.unwrap();
    let mut ids = Vec::new();
    for fault in [
        json!({ "api": "Produce", "until_released": true }),
        json!({ "api": "Produce", "client_id": "another", "disconnect": true }),
        json!({ "api": "Produce", "topic": "orders", "error": "NOT_ENOUGH_REPLICAS", "times": 2 }),
        json!({ "api": "PRODUCE", "node": 1, "lose_reply": true }),
        json!({ "api": "Produce", "hold": true }),
    ] {
        ids.push(kafka.call("inject", fault).await);
    }
    let release = async {
        kafka.call("wait_for_hits", json!({ "fault": ids[4]["fault"], "count": 1 })).await;
        // The request whose reply was lost is stored, and its repeat is being held.
        assert_eq!(kafka.values("wait_for_records", json!({ "topic": "orders", "count": 3 })).await[2], "cup");
        kafka.call("release", ids[4].clone()).await;
    };
    assert_eq!(tokio::join!(producer.send(Record::to("orders").value("cup")), release).0.unwrap().offset(), 2);
    for (id, hits) in ids.into_iter().zip([4, 0, 2, 1, 1]) {
        assert_eq!(kafka.call("hits", id).await, json!({ "hits": hits }));
    }
    let report = kafka.call("report", json!({})).await["text"].to_string();
    assert!(report.contains(" 4 x Produce v") && report.contains("to node 1: orders"), "{report}");

    kafka.call("cap_version", json!({ "api": "Produce", "max_version": 8 })).await;
    kafka.call("clear_requests", json!({})).await;
    let producer = client.producer().build().await.unwrap();
    producer.send(Record::to("orders").value("jug")).await.unwrap();
    let seen = kafka.call("requests", json!({})).await;
    let produced = seen["requests"].as_array().unwrap().iter().filter(|request| request["api"] == "Produce");
    assert_eq!(Vec::from_iter(produced.map(|request| &request["version"])), [8]);
    kafka.call("cap_version", json!({ "api": "Produce", "max_version": i16::MAX })).await;
}

async fn transactions(kafka: &Served, client: &Client) {
    let mut producer = client.producer().transactional_id("till").build_transactional().await.unwrap();
    let transaction = producer.begin().await.unwrap();
    transaction.send(Record::to("orders").value("aborted")).await.unwrap();
    transaction.abort().await.unwrap();
    assert_eq!(kafka.values("all_records", json!({ "topic": "orders" })).await[4], "aborted");
    assert_eq!(kafka.values("records", json!({ "topic": "orders" })).await[4], Value::Null);
    let home = kafka.call("transaction_partition", json!({ "transactional_id": "till" })).await;
    assert_eq!(home["topic"], "__transaction_state");
}

async fn groups(kafka: &Served, client: &Client) {
    let builder = client.consumer().group("billing").subscribe(["orders"]);
    let mut consumer = builder.auto_offset_reset(OffsetReset::Earliest).build().await.unwrap();
    let mut count = 0;
    while count < 4 {
        let records = consumer.poll().await.unwrap();
        count += records.iter().count();
        consumer.commit(&records).await.unwrap();
    }
    kafka.call("wait_for_stable_group", json!({ "group": "billing", "members": 1 })).await;
    kafka.call("wait_for_commit", json!({ "group": "billing", "topic": "orders", "partition": 0, "offset": 3 })).await;
    kafka.call("wait_for_zero_lag", json!({ "group": "billing", "topic": "orders" })).await;
    let offsets = kafka.call("group_offsets", json!({ "group": "billing" })).await;
    assert!(offsets["offsets"][0]["offset"].as_i64() >= Some(4), "{offsets}");
    assert_eq!(kafka.call("group_partition", json!({ "group": "billing" })).await["topic"], "__consumer_offsets");
    consumer.close().await.unwrap();
}

async fn share_groups(kafka: &Served, client: &Client) {
    client.admin().set_share_group_offsets("workers", [(("orders", 0), 3)]).await.all().unwrap();
    let mut consumer = client.share_consumer().group("workers").subscribe(["orders"]).build().await.unwrap();
    consumer.recv().await.unwrap().ack();
    consumer.recv().await.unwrap().reject();
    let asked = json!({ "group": "workers", "topic": "orders" });
    let drained = kafka.call("wait_for_drained", asked.clone());
    // The consumer passes over the transaction's marker while it waits for more.
    tokio::select! {
        _ = drained => {}
        message = consumer.recv() => panic!("{message:?}"),
    }
    let shown = kafka.call("share_records", asked).await;
    let states = shown["records"].as_array().unwrap().iter().map(|it| it["state"].as_str().unwrap());
    assert_eq!(Vec::from_iter(states), ["passed", "passed", "passed", "acknowledged", "archived"]);
    assert_eq!(shown["records"][3]["record"]["value"], "jug");
}

async fn nodes(kafka: &Served) {
    let state = async || kafka.call("partition", json!({ "topic": "orders", "partition": 0 })).await;
    let on_node = |node| json!({ "topic": "orders", "partition": 0, "node": node });
    let on_nodes = |nodes| json!({ "topic": "orders", "partition": 0, "nodes": nodes });
    kafka.call("move_leader", on_node(2)).await;
    assert_eq!(state().await["leader"], 2);
    kafka.call("elect_preferred_leaders", json!({})).await;
    assert_eq!(state().await["leader"], 1);

    kafka.call("hold_follower", json!({ "node": 3 })).await;
    let seeded = kafka.call("seed", json!({ "topic": "orders", "records": [{ "value": "late" }] }));
    let look = async {
        while kafka.values("replica_records", on_node(1)).await[5] != "late" {}
        assert_eq!(kafka.values("replica_records", on_node(3)).await[5], Value::Null);
        kafka.call("release_follower", json!({ "node": 3 })).await;
    };
    tokio::join!(seeded, look);

    kafka.call("crash_node", json!({ "node": 1 })).await;
    kafka.call("stop_node", json!({ "node": 2 })).await;
    assert_eq!(state().await["logs"], json!([{ "node": 3, "start": 0, "end": 7 }]));
    kafka.call("start_node", json!({ "node": 1 })).await;
    let moved = kafka.call("start_node_on_new_port", json!({ "node": 2 })).await;
    assert_ne!(moved["bootstrap_servers"], kafka.text("bootstrap_servers"));
    assert_eq!(kafka.call("cluster", json!({})).await, moved);
    let settings = kafka.call("client_settings", json!({})).await;
    assert_eq!(settings["settings"]["bootstrap.servers"], moved["bootstrap_servers"]);

    kafka.call("wait_for_replication", json!({})).await;
    kafka.call("restart_node", json!({ "node": 3 })).await;
    let before = state().await;
    assert_ne!(before["leader"], 3);
    kafka.call("restart", json!({})).await;
    assert!(state().await["leader_epoch"].as_i64() > before["leader_epoch"].as_i64());
    kafka.call("reassign", on_nodes([2, 3])).await;
    kafka.call("wait_for_in_sync", on_nodes([2, 3])).await;
}

async fn network(kafka: &Served) {
    kafka.call("create_topic", json!({ "name": "split" })).await;
    let partition = json!({ "topic": "split", "partition": 0 });
    for (split, heal) in [("cut", "heal"), ("isolate", "heal"), ("freeze", "heal_all")] {
        let leader = kafka.call("partition", partition.clone()).await["leader"].clone();
        let node = json!({ "node": leader });
        kafka
            .call(split, if split == "cut" { json!({ "node": leader, "link": "controller" }) } else { node.clone() })
            .await;
        kafka.call("advance_clock", json!({ "by_ms": 10_000 })).await;
        assert_ne!(kafka.call("partition", partition.clone()).await["leader"], leader, "{split}");
        kafka.call(heal, if heal == "heal" { node } else { json!({}) }).await;
        kafka.call("wait_for_in_sync", json!({ "topic": "split", "partition": 0, "nodes": [1, 2, 3] })).await;
    }
}

async fn time(kafka: &Served) {
    let records = json!([{ "key": "tea", "value": "1" }, { "key": "tea", "value": "2" }]);
    for policy in ["compact", "delete"] {
        let settings = json!({ "cleanup.policy": policy, "retention.ms": 3_600_000 });
        let topic = json!({ "name": policy, "replication_factor": 1, "settings": settings, "records": records });
        kafka.call("create_topic", topic).await;
    }
    kafka.call("advance_clock", json!({ "by_ms": 3_700_000 })).await;
    kafka.call("run_retention", json!({})).await;
    kafka.call("run_compaction", json!({})).await;
    assert_eq!(kafka.values("records", json!({ "topic": "compact" })).await, json!(["2"]));
    assert_eq!(kafka.values("records", json!({ "topic": "delete" })).await, json!([]));
}

async fn registry(kafka: &Served) {
    let schema = json!({ "schema": r#""string""# }).to_string();
    let json = "Content-Type: application/json\r\n";
    let register = async || http(kafka.text("registry_url"), "POST /subjects/s/versions", json, &schema).await;
    assert_eq!(register().await.body["id"], 1);
    kafka.call("set_registry_available", json!({ "available": false })).await;
    assert_eq!(register().await.status, 503);
}
