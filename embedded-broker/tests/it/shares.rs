//! Share groups: what a connection's end, the clock and a broker's limits do to locks and members.

use ottla_broker::{Broker, DeliveryState, ErrorCode};

use crate::{
    MINUTE, SECOND, pass,
    raw::{AcknowledgeType::*, *},
    start, start_plain,
};

/// A member of the group "g", which starts at the beginning of "t".
async fn member(broker: &Broker, name: &str) -> ShareMember {
    let mut member = ShareMember::new(broker.endpoint(), "g", name, "t").await;
    member.raw.alter(GROUP, "g", &["share.auto.offset.reset=earliest"]).await;
    member.raw.find_coordinator("g").await;
    member.join().await;
    member
}

async fn states(broker: &Broker) -> Vec<(DeliveryState, u32)> {
    broker.share_records("g", "t").await.unwrap().iter().map(|it| (it.state(), it.delivery_count())).collect()
}

#[tokio::test(start_paused = true)]
async fn a_closed_connection_releases_its_records_to_a_fetch_that_waits() {
    let (broker, mut raw) = start_plain().await;
    raw.store("t", &["a", "b"]).await;
    let (mut first, mut second) = (member(&broker, "first").await, member(&broker, "second").await);
    assert_eq!(first.acquire(2).await, [(0, 1), (1, 1)]);
    let mut parked = second.fetch_request(2, &[]);
    parked.max_wait_ms = 20_000;
    let began = tokio::time::Instant::now();
    let hang_up = async {
        pass(SECOND).await;
        drop(first);
    };
    assert_eq!(acquired_in(&tokio::join!(second.raw.call(&parked), hang_up).0), [(0, 2), (1, 2)]);
    assert!(began.elapsed() < 2 * SECOND);
}

#[tokio::test]
async fn advancing_the_clock_expires_locks_and_the_kit_shows_each_state() {
    use DeliveryState::{Acknowledged, Acquired, Archived, Available};
    let (broker, mut raw) = start_plain().await;
    raw.store("t", &["a", "b", "c", "d"]).await;
    let mut member = member(&broker, "m").await;
    member.acquire(3).await;
    assert_eq!(member.acknowledge(&[(0, 0, Accept), (2, 2, Reject)]).await, ErrorCode::NONE);
    assert_eq!(states(&broker).await, [(Acknowledged, 1), (Acquired, 1), (Archived, 1), (Available, 0)]);

    broker.advance_clock(31 * SECOND).await.unwrap();
    assert_eq!(states(&broker).await[1], (Available, 1));
    assert_eq!(member.acknowledge(&[(1, 1, Accept)]).await, ErrorCode::INVALID_RECORD_STATE);
    let undrained = broker.wait_for_drained("g", "t").within(std::time::Duration::ZERO).await.unwrap_err();
    assert!(undrained.to_string().contains("offset 1 of t-0 is not finished"), "{undrained}");
    assert_eq!(member.acquire(5).await, [(1, 2), (3, 1)]);
    assert_eq!(member.acknowledge(&[(1, 1, Accept), (3, 3, Accept)]).await, ErrorCode::NONE);
    broker.wait_for_drained("g", "t").await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn one_unfinished_record_stops_its_partition_at_the_limit_on_locks() {
    let (broker, mut raw) = start(Broker::builder().set("group.share.partition.max.record.locks", 100)).await;
    raw.store("t", &["job"; 150]).await;
    let mut member = member(&broker, "m").await;
    assert_eq!(member.acquire(500).await.len(), 100);
    assert_eq!(member.acknowledge(&[(1, 99, Accept)]).await, ErrorCode::NONE);
    let request = member.fetch_request(500, &[]);
    assert_eq!(acquired_in(&member.raw.call(&request).await), []);
    let request = member.fetch_request(500, &[(0, 0, Accept)]);
    assert_eq!(acquired_in(&member.raw.call(&request).await).len(), 50);
}

#[tokio::test(start_paused = true)]
async fn a_silent_member_is_removed_and_a_full_group_or_broker_refuses() {
    let limits = [("group.share.max.size", 1), ("group.share.max.share.sessions", 1)];
    let (broker, mut raw) = start(Broker::builder().set_all(limits)).await;
    raw.store("t", &["a"]).await;
    let mut first = member(&broker, "first").await;
    first.acquire(1).await;
    let mut second = ShareMember::new(broker.endpoint(), "g", "second", "t").await;
    assert_eq!(second.raw.call(&second.heartbeat).await.error_code, ErrorCode::GROUP_MAX_SIZE_REACHED);
    let request = second.fetch_request(1, &[]);
    assert_eq!(second.raw.call(&request).await.error_code, ErrorCode::SHARE_SESSION_LIMIT_REACHED);

    pass(MINUTE).await;
    assert_eq!(first.raw.call(&first.heartbeat).await.error_code, ErrorCode::UNKNOWN_MEMBER_ID);
    second.join().await;
}

#[tokio::test(start_paused = true)]
async fn a_topic_that_is_made_again_inherits_nothing() {
    let (broker, mut raw) = start_plain().await;
    raw.store("t", &["old", "old"]).await;
    let mut before = member(&broker, "before").await;
    before.acquire(2).await;
    assert_eq!(before.acknowledge(&[(0, 1, Accept)]).await, ErrorCode::NONE);
    raw.delete("t").await;
    raw.create("t", 1, &[]).await;
    raw.store("t", &["new"]).await;
    assert_eq!(member(&broker, "after").await.acquire(2).await, [(0, 1)]);
}

#[tokio::test(start_paused = true)]
async fn records_that_are_deleted_are_passed_over() {
    let (broker, mut raw) = start_plain().await;
    for value in ["a", "b", "c"] {
        raw.store("t", &[value]).await;
    }
    let mut member = member(&broker, "m").await;
    member.acquire(1).await;
    assert_eq!(member.acknowledge(&[(0, 0, Release)]).await, ErrorCode::NONE);
    raw.call(&delete_records_request("t", 2)).await;
    assert_eq!(member.acquire(5).await, [(2, 1)]);
}

#[tokio::test(start_paused = true)]
async fn a_start_that_the_leader_has_chosen_outlasts_the_last_session() {
    for (policy, first) in [("latest", 2), ("by_duration:PT1H", 1)] {
        let (broker, mut raw) = start_plain().await;
        raw.produce("t", batch(raw.now_ms() - 7_200_000, &["old"])).await;
        raw.store("t", &["recent"]).await;
        let mut idle = member(&broker, "idle").await;
        raw.alter(GROUP, "g", &[&format!("share.auto.offset.reset={policy}")]).await;
        let request = idle.fetch_request(0, &[]);
        idle.raw.call(&request).await;
        drop(idle);
        raw.store("t", &["new"]).await;
        assert_eq!(member(&broker, "next").await.acquire(1).await, [(first, 1)]);
    }
}
