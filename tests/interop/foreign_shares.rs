//! Other people's share consumers: on our broker, and in one group with ours.

use ottla_broker::{Broker, DeliveryState};
use ottla_tests::{Target, number};
use tokio::process::Command;

use crate::{
    clients::{command, java},
    outside::{kafka_address, kafka_tool, output_of},
};

/// The program gets an address, a group and a topic of 30 numbers. It accepts the multiples of three, releases each next
/// number once before it accepts it, and rejects the rest. It prints each delivery's number and count.
async fn works_a_queue(mut program: Command) {
    let target = Target::listening(Broker::builder().nodes(3)).await;
    target.create(3, &[]).await;
    for partition in 0..3 {
        target.fill(partition, i64::from(partition) * 10..i64::from(partition + 1) * 10).await;
    }
    target.start_share_group_at_the_beginning(&[]).await;
    program.arg(target.broker().bootstrap_servers()).args([&target.group, &target.topic]);
    let output = output_of(program, b"").await;

    let mut printed = Vec::from_iter(output.lines());
    let again = (0..30).filter(|number| number % 3 == 1).map(|number| format!("{number} 2"));
    let mut expected = Vec::from_iter((0..30).map(|number| format!("{number} 1")).chain(again));
    printed.sort_unstable();
    expected.sort_unstable();
    assert_eq!(printed, expected);
    let records = target.broker().share_records(&target.group, &target.topic).await.unwrap();
    let fates = [(DeliveryState::Acknowledged, 1), (DeliveryState::Acknowledged, 2), (DeliveryState::Archived, 1)];
    assert_eq!(Vec::from_iter(records.iter().map(|it| (it.state(), it.delivery_count()))), fates.repeat(10));
    target.broker().wait_for_stable_group(&target.group, 0).await.unwrap();
}

#[tokio::test]
async fn javas_share_consumer_works_on_our_broker() {
    works_a_queue(java("WorkQueue.java").await).await;
}

#[tokio::test]
async fn franz_gos_share_consumer_works_on_our_broker() {
    works_a_queue(command("go", "go", &["run", "./queue"])).await;
}

async fn share_a_partition_with_java(target: Target, address: &str) {
    target.create(1, &[]).await;
    target.fill(0, 0..100).await;
    target.start_share_group_at_the_beginning(&[]).await;
    let mut ours = target.share_member().max_poll_records(1).build().await.unwrap();
    let mut held = Vec::new();
    for _ in 0..10 {
        held.push(ours.recv().await.unwrap());
    }
    let mut theirs = kafka_tool(["console-share-consumer", "--bootstrap-server", address, "--max-messages", "50"]);
    theirs.args(["--group", &target.group, "--topic", &target.topic]);
    let mut seen: Vec<i64> = output_of(theirs, b"").await.lines().map(|line| line.parse().unwrap()).collect();
    while held.len() < 50 {
        held.push(ours.recv().await.unwrap());
    }
    for message in held {
        seen.push(number(message.view()));
        message.ack().await.unwrap();
    }
    seen.sort_unstable();
    assert_eq!(seen, Vec::from_iter(0..100));
    target.until_share_lag_is(0).await;
}

#[tokio::test]
async fn we_share_a_partition_with_java_on_kafka() {
    Target::run(share_a_partition_with_java(Target::at(kafka_address()).await, &kafka_address())).await;
}

#[tokio::test]
async fn we_share_a_partition_with_java_on_our_broker() {
    let target = Target::over_tcp().await;
    let address = target.broker().bootstrap_servers();
    Target::run(share_a_partition_with_java(target, &address)).await;
}
