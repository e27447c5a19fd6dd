//! Static members that crash or restart, with faults and exact times.

use std::time::Duration;

use ottla::{ErrorCode, Event, GroupProtocol, NewTopic, Record};
use ottla_broker::{ApiKey, Fault};
use ottla_tests::{Tap, Target, events_until_assigned, idle, read};
use tokio::time::{Instant, sleep};

const SESSION: Duration = Duration::from_secs(45);

#[tokio::test(start_paused = true)]
async fn the_partitions_of_a_static_member_that_crashes_while_revoking_get_owners() {
    for protocol in [GroupProtocol::Classic, GroupProtocol::Consumer] {
        let mut target = Target::in_memory().await;
        target.protocol = protocol;
        target.create(2, &[]).await;
        let tap = Tap::new(&target.endpoint);
        let builder = target.grouped_on(&tap.client().build().await.unwrap()).subscribe([&target.topic]);
        let mut crashing = builder.instance_id("static").build().await.unwrap();
        events_until_assigned(&mut crashing, 2).await;
        let mut newcomer = target.member().build().await.unwrap();
        while !matches!(crashing.next_event().await.unwrap(), Event::Revoking(_)) {}
        tap.sever();

        let start = Instant::now();
        let mut restarted = target.member().instance_id("static").build().await.unwrap();
        let both = async {
            tokio::join!(events_until_assigned(&mut restarted, 1), events_until_assigned(&mut newcomer, 1));
        };
        Target::run(both).await;
        assert_ne!(restarted.assignment(), newcomer.assignment());
        // Under KIP-848 the instance id stays taken until the session of the one that crashed ends.
        let wait = if protocol == GroupProtocol::Classic { Duration::ZERO } else { SESSION };
        assert!(start.elapsed() <= wait + Duration::from_secs(2), "{protocol:?}: {:?}", start.elapsed());
    }
}

#[tokio::test(start_paused = true)]
async fn a_static_follower_that_restarts_with_a_topic_that_is_made_later_reads_it() {
    let target = Target::in_memory().await;
    target.create(2, &[]).await;
    let mut leader = target.member().build().await.unwrap();
    events_until_assigned(&mut leader, 2).await;
    let mut follower = target.member().instance_id("static").build().await.unwrap();
    tokio::join!(events_until_assigned(&mut leader, 1), events_until_assigned(&mut follower, 1));
    follower.close().await.unwrap();

    let builder = target.grouped_on(&target.watchful_client().await).set("allow.auto.create.topics", false);
    let mut restarted = builder.subscribe([&*target.topic, "later"]).instance_id("static").build().await.unwrap();
    idle(&mut restarted, 10).await;
    target.client.admin().create_topic(NewTopic::new("later")).await.unwrap();
    target.producer(&[]).await.send(Record::to("later").value("7")).await.unwrap();
    tokio::select! {
        records = leader.poll() => panic!("the leader got {records:?}"),
        numbers = read(&mut restarted, 1) => assert_eq!(numbers, [7]),
    }
}

#[tokio::test(start_paused = true)]
async fn a_restart_causes_one_rebalance_only_if_the_owners_cannot_be_checked() {
    for (is_refused, expected_joins) in [(false, 1), (true, 2)] {
        let target = Target::in_memory().await;
        target.create(2, &[]).await;
        let mut first = target.member().instance_id("static").build().await.unwrap();
        events_until_assigned(&mut first, 2).await;
        first.close().await.unwrap();

        if is_refused {
            let refusal = Fault::on(ApiKey::DESCRIBE_GROUPS).error(ErrorCode::GROUP_AUTHORIZATION_FAILED);
            target.broker().inject(refusal.until_released());
        }
        let joins = target.broker().inject(Fault::on(ApiKey::JOIN_GROUP).until_released());
        let restarted = target.member().instance_id("static").build().await.unwrap();
        sleep(2 * SESSION).await;
        assert_eq!((joins.hits(), restarted.assignment().len()), (expected_joins, 2));
    }
}
