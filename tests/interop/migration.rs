//! Apache Kafka migrating a live group from the classic protocol to KIP-848, and back.

use std::{collections::BTreeSet, time::Duration};

use ottla::{Consumer, Event, GroupProtocol, TopicPartition};
use ottla_protocol::messages::consumer_group_describe::{ConsumerGroupDescribeRequest, DescribedGroup};
use ottla_tests::{Inspector, Tap, Target};
use tokio::{sync::watch, task::JoinHandle};

use crate::outside::kafka_address;

const PARTITIONS: usize = 12;

/// What the members have been told.
#[derive(Debug, Default)]
struct Seen {
    holdings: [BTreeSet<TopicPartition>; 4],
    revoked: [usize; 4],
    lost: usize,
    records: usize,
}

/// Polls as the member with this index, until it is aborted.
fn spawn_member(index: usize, mut consumer: Consumer, seen: watch::Sender<Seen>) -> JoinHandle<()> {
    tokio::spawn(async move {
        loop {
            let event = consumer.next_event().await.unwrap();
            seen.send_modify(|seen| match &event {
                Event::Assigned(assigned) => seen.holdings[index].extend(assigned.partitions().iter().cloned()),
                Event::Revoking(revoking) => {
                    seen.holdings[index].retain(|partition| !revoking.partitions().contains(partition));
                    seen.revoked[index] += revoking.partitions().len();
                }
                Event::Lost(lost) => seen.lost += lost.partitions().len(),
                Event::Records(records) => seen.records += records.len(),
                _ => {}
            });
        }
    })
}

async fn describe(target: &Target) -> DescribedGroup {
    let request = ConsumerGroupDescribeRequest { group_ids: vec![target.group.clone()], ..Default::default() };
    Inspector::connect(&target.endpoint).await.call(&request, 0).await.groups.remove(0)
}

async fn uses_consumer_protocol(target: &Target) -> bool {
    describe(target).await.error_code.is_ok()
}

/// Whether every member is in the group's latest epoch.
async fn have_caught_up(target: &Target) -> bool {
    let group = describe(target).await;
    group.members.iter().all(|member| member.member_epoch == group.group_epoch)
}

#[tokio::test]
async fn classic_members_keep_their_partitions_while_their_group_migrates() {
    let target = Target::at(kafka_address()).await;
    target.create(PARTITIONS as i32, &[]).await;
    let other = target.create_other(1).await;
    let tap = Tap::new(&target.endpoint);
    let tapped = tap.client().build().await.unwrap();
    let (seen, mut watcher) = watch::channel(Seen::default());
    let mut rounds = 0;
    // Waits until so many members have equal shares, and then reads a new record from each partition.
    let mut settle = async |members: usize| {
        let is_even = |seen: &Seen| seen.holdings[..members].iter().all(|held| held.len() == PARTITIONS / members);
        watcher.wait_for(|seen| seen.lost > 0 || is_even(seen)).await.unwrap();
        rounds += 1;
        for partition in 0..PARTITIONS as i32 {
            target.fill(partition, 0..1).await;
        }
        let seen = watcher.wait_for(|seen| seen.lost > 0 || seen.records >= rounds * PARTITIONS).await.unwrap();
        assert_eq!((seen.lost, seen.records), (0, rounds * PARTITIONS), "with {members} members: {:?}", *seen);
    };
    Target::run(async {
        let mut members = Vec::new();
        for index in 0..2 {
            let consumer = target.grouped_on(&tapped).subscribe([&target.topic]).build().await.unwrap();
            members.push(spawn_member(index, consumer, seen.clone()));
            settle(index + 1).await;
        }
        seen.send_modify(|seen| seen.revoked = [0; 4]);
        for index in 2..4 {
            let builder = target.client.consumer().group(&target.group).group_protocol(GroupProtocol::Consumer);
            let consumer = builder.subscribe([&target.topic]).build().await.unwrap();
            members.push(spawn_member(index, consumer, seen.clone()));
            settle(index + 1).await;
            assert!(uses_consumer_protocol(&target).await);
        }
        // A member comes and goes while the classic ones are not heard, so their next generation is two or more later.
        tap.set_reading(false);
        let builder = target.client.consumer().group(&target.group).group_protocol(GroupProtocol::Consumer);
        let visitor = builder.subscribe([&other]).build().await.unwrap();
        visitor.wait_until_assigned().await.unwrap();
        visitor.close().await.unwrap();
        tap.set_reading(true);
        while !have_caught_up(&target).await {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        settle(4).await;
        assert_eq!(seen.borrow().revoked[..2], [3, 3], "only the partitions that moved were revoked");

        for index in [3, 2] {
            members.remove(index).abort();
            settle(index).await;
        }
        assert!(!uses_consumer_protocol(&target).await);
    })
    .await;
}
