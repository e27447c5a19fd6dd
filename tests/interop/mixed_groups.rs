//! Groups that mix Ottla with Java and librdkafka, on Apache Kafka and on our broker.

use std::{collections::BTreeSet, time::Duration};

use ottla_protocol::messages::describe_groups::{DescribeGroupsRequest, DescribedGroup};
use ottla_tests::{Inspector, Target};

use crate::{
    members::{Kind, Members},
    outside::kafka_address,
};

const PARTITIONS: usize = 6;
const CLASSIC: &str = "heartbeat.interval.ms=100";

/// Runs a test on each broker.
macro_rules! on_both_brokers {
    ($($name:ident,)*) => {$(
        mod $name {
            #[tokio::test]
            async fn on_kafka() {
                let address = super::kafka_address();
                super::$name(&super::Target::at(&*address).await, super::Members::of(&address)).await;
            }

            #[tokio::test]
            async fn on_our_broker() {
                let target = super::Target::over_tcp().await;
                super::$name(&target, super::Members::of(&target.broker().bootstrap_servers())).await;
            }
        }
    )*};
}

on_both_brokers! {
    each_client_leads_the_others_under_each_assignor,
    the_clients_share_a_group_under_the_consumer_protocol,
    a_group_rolls_from_librdkafka_to_ottla_and_back_under_load,
}

pub(crate) fn strategy(kind: Kind, assignor: &str) -> String {
    let class = match assignor {
        "range" => "Range",
        "roundrobin" => "RoundRobin",
        "sticky" => "Sticky",
        _ => "CooperativeSticky",
    };
    let java = format!("org.apache.kafka.clients.consumer.{class}Assignor");
    format!("{CLASSIC} partition.assignment.strategy={}", if kind == Kind::Java { &java } else { assignor })
}

async fn describe(target: &Target, group: &str) -> DescribedGroup {
    let request = DescribeGroupsRequest { groups: vec![group.to_owned()], ..Default::default() };
    Inspector::connect(&target.endpoint).await.call(&request, 4).await.groups.remove(0)
}

/// Sends a new number to each partition, and waits until each has been read. None may be read twice.
async fn round_trip(target: &Target, members: &mut Members, first: i64) {
    for partition in 0..PARTITIONS as i64 {
        target.fill(partition as i32, first + partition..first + partition + 1).await;
    }
    let new = |read: &[i64]| Vec::from_iter(read.iter().copied().filter(|number| *number >= first));
    members.until(|seen| new(&seen.read).len() >= PARTITIONS).await;
    assert_eq!(BTreeSet::from_iter(new(&members.seen.read)).len(), PARTITIONS, "{:#?}", members.seen.lines);
}

/// Commits offset 0 everywhere, so that no member has to look up where to start. If librdkafka 2.16 loses a partition
/// during that lookup and soon gets it back, it repeats the lookup, rewinds past the commit and reads records twice.
async fn commit_the_start(target: &Target, group: &str) {
    let starts = (0..PARTITIONS as i32).map(|partition| ((target.topic.as_str(), partition), 0));
    target.client.admin().set_group_offsets(group, starts).await.all().unwrap();
}

async fn each_client_leads_the_others_under_each_assignor(target: &Target, mut members: Members) {
    target.create(PARTITIONS as i32, &[]).await;
    let (mut kinds, mut first) = ([Kind::Ottla, Kind::Java, Kind::Librdkafka], 0);
    for assignor in ["range", "roundrobin", "cooperative-sticky"] {
        for _ in 0..kinds.len() {
            let (group, mut held) = (format!("{}-{assignor}-{:?}", target.group, kinds[0]), Vec::new());
            commit_the_start(target, &group).await;
            // The first to join leads for as long as it stays.
            for kind in kinds {
                members.join(kind, &target.topic, &format!("group.id={group} {}", strategy(kind, assignor))).await;
                members.until_balanced(PARTITIONS).await;
                held.push(members.seen.holdings.clone());
            }
            assert_eq!(describe(target, &group).await.protocol_data, assignor);
            if assignor == "cooperative-sticky" {
                assert!(held[1].iter().all(|(name, before)| held[2][name].is_subset(before)), "{held:?}");
            }
            round_trip(target, &mut members, first).await;
            members.leave_all().await;
            kinds.rotate_left(1);
            first += PARTITIONS as i64;
        }
    }
}

async fn the_clients_share_a_group_under_the_consumer_protocol(target: &Target, mut members: Members) {
    target.create(PARTITIONS as i32, &[]).await;
    // Java leaves its pattern to the broker.
    let (pattern, mut names) = (format!("^{}.?", target.topic), Vec::new());
    for (kind, topic) in [(Kind::Java, &pattern), (Kind::Ottla, &target.topic), (Kind::Librdkafka, &target.topic)] {
        names.push(members.join(kind, topic, &format!("group.id={} group.protocol=consumer", target.group)).await);
        members.until_balanced(PARTITIONS).await;
    }
    for (round, name) in (0..).zip(names) {
        members.until_balanced(PARTITIONS).await;
        round_trip(target, &mut members, round * PARTITIONS as i64).await;
        members.leave(&name).await;
    }
    for partition in 0..PARTITIONS as i32 {
        assert_eq!(target.committed(partition).await, Some(3));
    }
}

async fn a_group_rolls_from_librdkafka_to_ottla_and_back_under_load(target: &Target, mut members: Members) {
    target.create(PARTITIONS as i32, &[]).await;
    let (producer, mut sent) = (target.producer(&[]).await, 0);
    let load = async {
        let mut pace = tokio::time::interval(Duration::from_millis(2));
        loop {
            pace.tick().await;
            producer.enqueue(target.record().key(sent.to_string()).value(sent.to_string())).await.unwrap();
            sent += 1;
        }
    };
    let rolling = async {
        let (settings, mut running, mut protocols) =
            (format!("group.id={} {CLASSIC}", target.group), Vec::new(), Vec::new());
        for kind in [Kind::Librdkafka, Kind::Ottla, Kind::Librdkafka].into_iter().flat_map(|kind| [kind; 2]) {
            running.push(members.join(kind, &target.topic, &settings).await);
            members.until_balanced(PARTITIONS).await;
            if running.len() == 3 {
                members.leave(&running.remove(0)).await;
                members.until_balanced(PARTITIONS).await;
            }
            let goal = members.seen.read.len() + 100;
            members.until(|seen| seen.read.len() >= goal).await;
            protocols.push(describe(target, &target.group).await.protocol_data);
        }
        protocols.retain(|protocol| !protocol.is_empty());
        protocols.dedup();
        assert_eq!(protocols, ["range", "cooperative-sticky", "range"]);
    };
    tokio::select! {
        () = load => {}
        () = rolling => {}
    }
    producer.close().await.unwrap();
    members.until(|seen| seen.read.len() >= sent && BTreeSet::from_iter(&seen.read).len() == sent).await;
}

#[tokio::test]
async fn subscriptions_and_assignments_have_the_same_bytes_as_javas() {
    let target = Target::over_tcp().await;
    target.create(PARTITIONS as i32, &[]).await;
    let mut members = Members::of(&target.broker().bootstrap_servers());
    let other = target.create_other(1).await;
    for assignor in ["range", "roundrobin", "sticky", "cooperative-sticky"] {
        let mut bytes = Vec::new();
        for kind in [Kind::Java, Kind::Ottla] {
            let group = format!("{assignor}-{kind:?}");
            let settings = |kind| format!("group.id={group} client.rack=r1 {}", strategy(kind, assignor));
            let name = members.join(kind, &target.topic, &settings(kind)).await;
            members.until_balanced(PARTITIONS).await;
            let own_bytes = async || {
                let member = describe(&target, &group).await.members.into_iter().find(|one| one.client_id == name);
                member.map(|member| (member.member_metadata, member.member_assignment)).unwrap()
            };
            let first = own_bytes().await;
            // A second generation, in which the member has something to say of the first.
            let second = members.join(Kind::Ottla, &other, &settings(Kind::Ottla)).await;
            members.until(|seen| !seen.holdings[&second].is_empty()).await;
            bytes.push([first, own_bytes().await]);
            members.leave_all().await;
        }
        assert!(bytes[0].iter().all(|(subscription, assignment)| !subscription.is_empty() && !assignment.is_empty()));
        assert_eq!(bytes[0], bytes[1], "{assignor}");
    }
}
