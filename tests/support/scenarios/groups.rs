use ottla::{
    BoxError, Consumer, ErrorCode, ErrorKind, Event, OffsetReset, Record, TopicPartition,
    assignor::{Assignor, Group, Plan},
};

use crate::{Target, events_until_assigned, read, take};

pub async fn a_loop_that_breaks_in_a_poll_and_closes_loses_nothing(target: &Target) {
    target.create(1, &[]).await;
    target.fill(0, 0..20).await;
    let mut consumer = target.member().max_poll_records(5).build().await.unwrap();
    let mut poll_began_at;
    'running: loop {
        for (index, record) in consumer.poll().await.unwrap().iter().enumerate() {
            poll_began_at = record.offset() - index as i64;
            if record.offset() == 12 {
                break 'running;
            }
        }
    }
    consumer.close().await.unwrap();
    assert!((8..=12).contains(&poll_began_at));
    let mut next = target.member().build().await.unwrap();
    assert_eq!(read(&mut next, 20 - poll_began_at as usize).await, Vec::from_iter(poll_began_at..20));
}

pub async fn breaking_in_the_first_poll_after_starting_at_the_end_loses_nothing(target: &Target) {
    target.create(1, &[]).await;
    target.fill(0, 0..3).await;
    let latest = || target.member().auto_offset_reset(OffsetReset::Latest);
    let mut consumer = latest().build().await.unwrap();
    events_until_assigned(&mut consumer, 1).await;
    assert_eq!(consumer.position((&*target.topic, 0)).await.unwrap(), 3);
    target.fill(0, 3..6).await;
    drop(consumer.poll().await.unwrap());
    consumer.close().await.unwrap();
    assert_eq!(read(&mut latest().build().await.unwrap(), 3).await, [3, 4, 5]);
}

pub async fn members_share_partitions_and_hand_them_over_with_no_loss_or_repeat(target: &Target) {
    target.create(4, &[]).await;
    let fill = async |round: i64| {
        for partition in 0..4 {
            let first = round * 100 + i64::from(partition) * 10;
            target.fill(partition, first..first + 10).await;
        }
    };
    let sorted = |mut numbers: Vec<i64>| {
        numbers.sort_unstable();
        numbers
    };
    fill(0).await;
    let mut first = target.member().build().await.unwrap();
    assert_eq!(sorted(read(&mut first, 40).await), Vec::from_iter(0..40));

    let mut second = target.member().build().await.unwrap();
    tokio::join!(events_until_assigned(&mut first, 2), events_until_assigned(&mut second, 2));
    fill(1).await;
    let (some, others) = tokio::join!(read(&mut first, 20), take(&mut second, 20));
    assert_eq!(sorted([some, crate::values(&others)].concat()), Vec::from_iter(100..140));

    for record in &others {
        second.commit(record).await.unwrap();
    }
    second.close().await.unwrap();
    fill(2).await;
    assert_eq!(sorted(read(&mut first, 40).await), Vec::from_iter(200..240));
}

pub async fn a_commit_made_while_revoking_reaches_the_next_owner_and_a_later_one_is_refused(target: &Target) {
    target.create(2, &[]).await;
    target.fill(0, 0..10).await;
    target.fill(1, 0..10).await;
    let mut first = target.member().auto_commit(false).build().await.unwrap();
    let mut records = take(&mut first, 20).await;
    let mut second = target.member().auto_commit(false).build().await.unwrap();
    let revoking = loop {
        if let Event::Revoking(revoking) = first.next_event().await.unwrap() {
            break revoking;
        }
    };
    let [moving] = revoking.partitions().to_vec().try_into().expect("only the partition that moves is revoked");
    records.retain(|record| *record.topic_partition() == moving);
    first.commit(&records[5]).await.unwrap();
    drop(revoking);

    tokio::select! {
        records = first.poll() => panic!("the partition that stayed gave {records:?} again"),
        numbers = read(&mut second, 4) => assert_eq!(numbers, [6, 7, 8, 9]),
    }
    assert_eq!(first.commit(&records[9]).await.unwrap_err().kind(), ErrorKind::StaleOffsets);
    first.close().await.unwrap();
    second.close().await.unwrap();
    let committed = (target.committed(moving.partition()).await, target.committed(1 - moving.partition()).await);
    assert_eq!(committed, (Some(6), None), "nothing is committed implicitly");
}

pub async fn a_partition_added_to_a_followers_topic_is_read_from_its_start(target: &Target) {
    target.create(1, &[]).await;
    let other = target.create_other(1).await;
    let member = async |topic: &str| -> Consumer {
        // Each has a client of its own, so that only the leader's own watch can notice the change.
        let builder = target.grouped_on(&target.watchful_client().await).auto_offset_reset(OffsetReset::Latest);
        builder.subscribe([topic]).build().await.unwrap()
    };
    let mut leader = member(&target.topic).await;
    events_until_assigned(&mut leader, 1).await;
    let mut follower = member(&other).await;
    follower.wait_until_assigned().await.unwrap();

    // Neither polls until the record is stored, so it is there before anyone is assigned its partition.
    target.client.admin().create_partitions(&other, 2).await.unwrap();
    target.producer(&[]).await.send(Record::to(&other).partition(1).value("7")).await.unwrap();
    tokio::select! {
        records = leader.poll() => panic!("the leader got {records:?}"),
        numbers = read(&mut follower, 1) => assert_eq!(numbers, [7]),
    }
}

pub async fn a_session_timeout_that_the_broker_refuses_is_reported(target: &Target) {
    target.create(1, &[]).await;
    let error = target.member().set("session.timeout.ms", 500).build().await.unwrap().poll().await.unwrap_err();
    assert_eq!(error.code(), Some(ErrorCode::INVALID_SESSION_TIMEOUT));
    assert!(error.to_string().contains("group.min.session.timeout.ms"), "{error}");
}

/// Gives everything to the member with the highest rank, which each sends as its user data.
struct Seniority(u8);

impl Assignor for Seniority {
    fn name(&self) -> &str {
        "seniority"
    }

    fn user_data(&self, _: &ottla::assignor::LastAssignment) -> Option<bytes::Bytes> {
        Some(vec![self.0].into())
    }

    async fn assign(&self, group: &Group) -> Result<Plan, BoxError> {
        let senior = group.members().iter().max_by_key(|member| member.user_data()).ok_or("no members")?;
        let mut plan = Plan::new();
        group.topics().for_each(|(topic, count)| plan.give(senior.id(), (0..count).map(|index| (topic, index))));
        Ok(plan)
    }
}

pub async fn every_assignor_shares_out_two_topics_in_its_own_way(target: &Target) {
    target.create(3, &[]).await;
    let other = target.create_other(3).await;
    // Static members are ordered by their names, so the first is the same in every run.
    for (assignor, shares) in [("range", [4, 2]), ("roundrobin", [3, 3]), ("sticky", [3, 3]), ("own", [0, 6])] {
        let member = async |rank: u8| {
            let builder = target.member().subscribe([&other]).group(format!("{}-{assignor}", target.group));
            let builder = match assignor {
                "own" => builder.assignor(Seniority(rank)),
                name => builder.set("partition.assignment.strategy", name),
            };
            builder.instance_id(&format!("member-{rank}")).build().await.unwrap()
        };
        let mut first = member(1).await;
        events_until_assigned(&mut first, 6).await;
        let mut second = member(2).await;
        tokio::join!(events_until_assigned(&mut first, shares[0]), events_until_assigned(&mut second, shares[1]));
        assert!(first.assignment().iter().all(|partition| !second.assignment().contains(partition)), "{assignor}");
    }
}

pub async fn a_static_member_that_restarts_gets_its_partitions_back_and_nobody_notices(target: &Target) {
    target.create(4, &[]).await;
    let member = async |name| target.member().instance_id(name).build().await.unwrap();
    // The leader is the one that restarts.
    let mut restarting = member("restarting").await;
    events_until_assigned(&mut restarting, 4).await;
    let mut steady = member("steady").await;
    tokio::join!(events_until_assigned(&mut restarting, 2), events_until_assigned(&mut steady, 2));
    let (held, kept) = (restarting.wait_until_assigned().await.unwrap(), steady.wait_until_assigned().await.unwrap());

    restarting.close().await.unwrap();
    let mut restarted = member("restarting").await;
    assert_eq!(restarted.wait_until_assigned().await.unwrap(), held);
    target.fill(kept[0].partition(), 0..1).await;
    let event = steady.next_event().await.unwrap();
    assert!(matches!(event, Event::Records(_)), "{event:?}");

    let twin = target.member().instance_id("restarting");
    if target.protocol == ottla::GroupProtocol::Classic {
        let twin = twin.build().await.unwrap();
        let error = restarted.poll().await.unwrap_err();
        assert_eq!((error.kind(), error.code()), (ErrorKind::Fenced, Some(ErrorCode::FENCED_INSTANCE_ID)));
        assert_eq!(twin.wait_until_assigned().await.unwrap(), held);
    } else {
        // It first waits for a session, in case the other has crashed.
        let mut twin = twin.set("session.timeout.ms", 600).build().await.unwrap();
        assert_eq!(twin.poll().await.unwrap_err().code(), Some(ErrorCode::UNRELEASED_INSTANCE_ID));
    }
}

pub async fn a_static_member_that_restarts_with_one_more_topic_reads_it(target: &Target) {
    target.create(2, &[]).await;
    let other = target.create_other(1).await;
    target.producer(&[]).await.send(Record::to(&other).value("7")).await.unwrap();
    for restarting_leads in [true, false] {
        let member = |name| target.member().group(format!("{}-{restarting_leads}", target.group)).instance_id(name);
        let mut leader = member("leader").build().await.unwrap();
        events_until_assigned(&mut leader, 2).await;
        let mut follower = member("follower").build().await.unwrap();
        tokio::join!(events_until_assigned(&mut leader, 1), events_until_assigned(&mut follower, 1));

        let (name, restarting, mut steady) =
            if restarting_leads { ("leader", leader, follower) } else { ("follower", follower, leader) };
        restarting.close().await.unwrap();
        let mut restarted = member(name).subscribe([&other]).build().await.unwrap();
        tokio::select! {
            records = steady.poll() => panic!("the steady member got {records:?}"),
            numbers = read(&mut restarted, 1) => assert_eq!(numbers, [7]),
        }
    }
}

pub async fn a_static_member_that_stops_while_revoking_leaves_no_partition_unowned(target: &Target) {
    target.create(2, &[]).await;
    let mut stopping = target.member().instance_id("stopping").build().await.unwrap();
    events_until_assigned(&mut stopping, 2).await;
    let mut newcomer = target.member().build().await.unwrap();
    let revoking = loop {
        if let Event::Revoking(revoking) = stopping.next_event().await.unwrap() {
            break revoking;
        }
    };
    stopping.close().await.unwrap();
    drop(revoking);

    let mut restarted = target.member().instance_id("stopping").build().await.unwrap();
    tokio::join!(events_until_assigned(&mut restarted, 1), events_until_assigned(&mut newcomer, 1));
    assert_ne!(restarted.assignment(), newcomer.assignment());
}

pub async fn a_static_leader_that_restarts_finds_the_partitions_that_were_added_meanwhile(target: &Target) {
    target.create(1, &[]).await;
    let member = async || {
        let builder = target.grouped_on(&target.watchful_client().await).subscribe([&target.topic]);
        builder.instance_id("leader").build().await.unwrap()
    };
    let mut leader = member().await;
    events_until_assigned(&mut leader, 1).await;
    leader.close().await.unwrap();
    target.client.admin().create_partitions(&target.topic, 2).await.unwrap();
    events_until_assigned(&mut member().await, 2).await;
}

pub async fn a_pattern_takes_in_new_topics_from_their_start_and_lets_deleted_ones_go(target: &Target) {
    target.create(1, &[]).await;
    let longer = format!("{}-other-too", target.topic);
    target.client.admin().create_topic(ottla::NewTopic::new(longer)).await.unwrap();
    let builder = target.grouped_on(&target.watchful_client().await).auto_offset_reset(OffsetReset::Latest);
    let mut consumer = builder.subscribe_matching(format!("{}(-other)?|__.*", target.topic)).build().await.unwrap();
    assert_eq!(consumer.wait_until_assigned().await.unwrap(), [TopicPartition::new(&*target.topic, 0)]);

    let other = target.create_other(1).await;
    target.producer(&[]).await.send(Record::to(&other).value("7")).await.unwrap();
    assert_eq!(read(&mut consumer, 1).await, [7]);
    target.client.admin().delete_topic(&target.topic).await.unwrap();
    events_until_assigned(&mut consumer, 1).await;
    assert_eq!(consumer.assignment(), [TopicPartition::new(other, 0)]);
}

pub async fn an_evicted_member_reports_the_loss_and_starts_afresh_from_the_groups_offset(target: &Target) {
    target.create(1, &[]).await;
    target.fill(0, 0..6).await;
    let mut consumer = target.member().auto_commit(false).build().await.unwrap();
    let records = take(&mut consumer, 6).await;
    consumer.commit(&records[1]).await.unwrap();
    consumer.pause((&*target.topic, 0)).await.unwrap();
    target.evict_members().await;
    assert_eq!(consumer.commit(&records[3]).await.unwrap_err().kind(), ErrorKind::StaleOffsets);
    while !matches!(consumer.next_event().await.unwrap(), Event::Lost(_)) {}

    assert_eq!(read(&mut consumer, 4).await, [2, 3, 4, 5], "the pause ended with the assignment");
    assert_eq!(consumer.commit(&records[5]).await.unwrap_err().kind(), ErrorKind::StaleOffsets);
    assert_eq!(target.committed(0).await, Some(2));
}

pub async fn a_seek_on_assignment_comes_before_any_record(target: &Target) {
    target.create(1, &[]).await;
    target.fill(0, 0..6).await;
    let saved = target.contents(0).await.remove(3);
    let mut consumer = target.member().auto_offset_reset(OffsetReset::None).build().await.unwrap();
    events_until_assigned(&mut consumer, 1).await;
    let offset = ottla::Offset::new(saved.next_offset()).with_leader_epoch(saved.leader_epoch());
    consumer.seek(saved.topic_partition(), offset).await.unwrap();
    assert_eq!(read(&mut consumer, 2).await, [4, 5]);
}
