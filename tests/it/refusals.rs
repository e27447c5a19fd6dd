//! A broker's refusal is reported once, and tried again.

use std::time::Duration;

use ottla::{ApiKey, ErrorCode, OffsetReset, Record};
use ottla_broker::{Acl, AclOperation, AclResource, Broker, Fault};
use ottla_protocol::messages::offset_fetch::OffsetFetchRequest;
use ottla_tests::{Log, Tap, Target, idle, read};

const REFUSALS: [(ApiKey, ErrorCode); 4] = [
    (ApiKey::OFFSET_FETCH, ErrorCode::UNKNOWN_SERVER_ERROR),
    (ApiKey::LIST_OFFSETS, ErrorCode::TOPIC_AUTHORIZATION_FAILED),
    (ApiKey::FETCH, ErrorCode::TOPIC_AUTHORIZATION_FAILED),
    (ApiKey::METADATA, ErrorCode::TOPIC_AUTHORIZATION_FAILED),
];

#[tokio::test(start_paused = true)]
async fn a_refusal_is_given_once_for_a_topic_and_reading_resumes_by_itself() {
    for (api, code) in REFUSALS {
        for target in Target::for_each_protocol(Broker::builder).await {
            target.create(3, &[]).await;
            target.fill(1, 0..3).await;
            let fault = target.broker().inject(Fault::on(api).error(code).until_released());
            let mut consumer = target.member().build().await.unwrap();
            assert_eq!(consumer.poll().await.unwrap_err().code(), Some(code), "{api}");
            idle(&mut consumer, 30).await;
            assert!((5..200).contains(&fault.hits()), "{api}: {}", fault.hits());
            fault.release();
            assert_eq!(read(&mut consumer, 3).await, [0, 1, 2]);

            let (api, code) = REFUSALS[2];
            target.broker().inject(Fault::on(api).error(code));
            assert_eq!(consumer.poll().await.unwrap_err().code(), Some(code), "a new refusal is news again");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_runner_outlasts_refusals() {
    let of_the_group =
        [ApiKey::JOIN_GROUP, ApiKey::CONSUMER_GROUP_HEARTBEAT].map(|api| (api, ErrorCode::UNKNOWN_SERVER_ERROR));
    for target in Target::for_each_protocol(Broker::builder).await {
        target.create(1, &[]).await;
        target.client.admin().set_group_offsets(&target.group, [((&*target.topic, 0), 0)]).await.all().unwrap();
        target.create_other(1).await;
        target.producer(&[]).await.send(Record::to(&target.topic).value("1")).await.unwrap();
        for (api, code) in REFUSALS.into_iter().chain(of_the_group) {
            target.broker().inject(Fault::on(api).error(code).times(2));
        }
        let builder = target.at_defaults_on(&target.client).subscribe_matching("topic-.*");
        let runner =
            builder.build().await.unwrap().into_runner().shutdown_on(tokio::time::sleep(Duration::from_secs(30)));
        runner.run(|_| async { Ok::<_, ottla::Error>(()) }).await.unwrap();
        assert_eq!(target.committed(0).await, Some(1));
    }
}

#[tokio::test(start_paused = true)]
async fn an_answer_that_leaves_a_partition_out_is_logged() {
    let (log, target) = (Log::start(), Target::in_memory().await);
    target.create(1, &[]).await;
    let tap = Tap::new(&target.endpoint);
    tap.rewrite::<OffsetFetchRequest>(|response| response.groups.iter_mut().for_each(|group| group.topics.clear()));
    let builder = target.at_defaults_on(&tap.client().build().await.unwrap()).auto_offset_reset(OffsetReset::Earliest);
    idle(&mut builder.subscribe([&target.topic]).build().await.unwrap(), 15).await;
    assert_eq!(log.lines_with(&["WARN", "makes no progress", "OffsetFetch leaves"]).len(), 1);
}

#[tokio::test(start_paused = true)]
async fn no_record_is_given_while_an_acl_keeps_the_start_from_being_committed() {
    let target = Target::in_memory().await;
    target.create(1, &[]).await;
    let denial = Fault::on(ApiKey::OFFSET_COMMIT).error(ErrorCode::GROUP_AUTHORIZATION_FAILED).until_released();
    let denial = target.broker().inject(denial);
    let mut consumer = target.at_defaults_on(&target.client).assign([(&*target.topic, 0)]).build().await.unwrap();
    assert_eq!(consumer.wait_until_assigned().await.unwrap_err().code(), Some(ErrorCode::GROUP_AUTHORIZATION_FAILED));
    assert_eq!(consumer.poll().await.unwrap_err().code(), Some(ErrorCode::GROUP_AUTHORIZATION_FAILED));
    target.fill(0, 0..3).await;
    idle(&mut consumer, 100).await;
    denial.release();
    assert_eq!(read(&mut consumer, 3).await, [0, 1, 2]);
    assert_eq!(target.committed(0).await, Some(0));
}

#[tokio::test(start_paused = true)]
async fn a_topic_that_an_acl_hides_at_the_start_is_not_taken_for_one_that_the_group_has_never_read() {
    let open = || Broker::builder().enforce_acls().set("allow.everyone.if.no.acl.found", true);
    for has_read in [true, false] {
        for target in Target::for_each_protocol(open).await {
            let admin = target.client.admin();
            target.create(2, &[]).await;
            target.fill(1, 0..3).await;
            if has_read {
                admin.set_group_offsets(&target.group, [((&*target.topic, 0), 0)]).await.all().unwrap();
            }
            let denial = Acl::deny("User:*", AclOperation::All, AclResource::topic(&target.topic));
            admin.create_acl(denial.clone()).await.unwrap();
            let mut consumer = target.member_at_defaults().await.build().await.unwrap();
            while consumer.poll_timeout(Duration::from_secs(10)).await.is_err() {}
            admin.delete_acls(denial).await.unwrap();
            consumer.wait_until_assigned().await.unwrap();
            target.fill(1, 3..4).await;
            assert_eq!(read(&mut consumer, 1).await[0], if has_read { 0 } else { 3 });
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_heartbeat_that_is_answered_as_a_join_would_be_waits_for_a_backoff() {
    let target = Target::with_consumer_protocol(Target::in_memory()).await;
    target.create(1, &[]).await;
    let mut consumer = target.member().build().await.unwrap();
    consumer.wait_until_assigned().await.unwrap();
    let fault = Fault::on(ApiKey::CONSUMER_GROUP_HEARTBEAT).error(ErrorCode::REBALANCE_IN_PROGRESS).times(1000);
    let fault = target.broker().inject(fault);
    idle(&mut consumer, 10).await;
    assert!((5..30).contains(&fault.hits()), "{}", fault.hits());
}

#[tokio::test(start_paused = true)]
async fn a_member_rejoins_when_its_groups_acl_is_back_even_if_the_application_is_busy() {
    let target = Target::in_memory().await;
    target.create(1, &[]).await;
    let mut consumer = target.member().build().await.unwrap();
    consumer.wait_until_assigned().await.unwrap();
    target.broker().inject(Fault::on(ApiKey::HEARTBEAT).error(ErrorCode::GROUP_AUTHORIZATION_FAILED));
    tokio::time::sleep(Duration::from_secs(100)).await;
    assert_eq!((consumer.assignment().len(), target.member_ids().await.len()), (1, 1));
    assert_eq!(consumer.poll().await.unwrap_err().code(), Some(ErrorCode::GROUP_AUTHORIZATION_FAILED));
}
