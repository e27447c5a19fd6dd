use std::time::Duration;

use ottla::{ErrorKind, Event, OffsetReset, Seek, SkipReason, TopicPartition};

use crate::{Inspector, Target, read, take, values};

pub async fn seek_goes_to_an_offset_either_end_or_a_time(target: &Target) {
    target.create(1, &[("retention.ms", "-1")]).await;
    let producer = target.producer(&[]).await;
    for number in 0..10 {
        producer.enqueue(target.record().value(number.to_string()).timestamp_ms(1000 + 10 * number)).await.unwrap();
    }
    producer.flush().await.unwrap();
    let (mut consumer, partition) =
        (target.reader([0]).max_poll_records(1).build().await.unwrap(), TopicPartition::new(&*target.topic, 0));
    for (seek, expected) in [(7.into(), 7), (Seek::Beginning, 0), (Seek::TimestampMs(1035), 4)] {
        consumer.seek(&partition, seek).await.unwrap();
        assert_eq!(read(&mut consumer, 1).await, [expected]);
        assert_eq!(consumer.position(&partition).await.unwrap(), expected + 1);
    }
    for (seek, expected) in [(Seek::End, 10), (Seek::TimestampMs(i64::MAX), 11)] {
        consumer.seek(&partition, seek).await.unwrap();
        target.fill(0, expected..expected + 1).await;
        assert_eq!(read(&mut consumer, 1).await, [expected]);
    }
    assert_eq!(consumer.seek((&*target.topic, 1), 0).await.unwrap_err().kind(), ErrorKind::InvalidInput);
    assert_eq!(consumer.seek(&partition, -2).await.unwrap_err().kind(), ErrorKind::InvalidInput);
}

pub async fn latest_gives_only_what_comes_later(target: &Target) {
    target.create(1, &[]).await;
    target.fill(0, 0..5).await;
    let mut consumer = target.reader([0]).auto_offset_reset(OffsetReset::Latest).build().await.unwrap();
    assert_eq!(consumer.position((&*target.topic, 0)).await.unwrap(), 5);
    assert!(consumer.poll_timeout(Duration::from_millis(20)).await.unwrap().is_empty());
    target.fill(0, 5..7).await;
    assert_eq!(read(&mut consumer, 2).await, [5, 6]);
}

pub async fn with_no_reset_policy_one_partition_fails_alone_until_it_is_sought(target: &Target) {
    target.create(2, &[]).await;
    target.fill(0, 0..2).await;
    target.fill(1, 10..12).await;
    let mut consumer = target.reader([0, 1]).auto_offset_reset(OffsetReset::None).build().await.unwrap();
    consumer.seek((&*target.topic, 1), 0).await.unwrap();
    let (mut errors, mut offsets) = (Vec::new(), Vec::new());
    while errors.is_empty() || offsets.len() < 2 {
        match consumer.poll().await {
            Ok(records) => offsets.extend(records.iter().map(|record| (record.partition(), record.offset()))),
            Err(error) => errors.push((error.kind(), error.partition().map(TopicPartition::partition))),
        }
    }
    assert_eq!((errors, offsets), (vec![(ErrorKind::NoOffset, Some(0))], vec![(1, 0), (1, 1)]));
    consumer.seek((&*target.topic, 0), Seek::Beginning).await.unwrap();
    assert_eq!(read(&mut consumer, 2).await, [0, 1]);
}

pub async fn an_offset_that_retention_passed_follows_the_policy_and_says_what_was_skipped(target: &Target) {
    target.create(1, &[]).await;
    target.fill(0, 0..20).await;
    let by_hand = || target.grouped().assign([(&*target.topic, 0)]).auto_commit(false);
    let mut first = by_hand().build().await.unwrap();
    let records = take(&mut first, 20).await;
    first.commit(&records[9]).await.unwrap();
    Inspector::connect(&target.endpoint).await.delete_records(&target.topic, 0, 15).await;

    for (policy, to) in [(OffsetReset::Earliest, 15), (OffsetReset::Latest, 20)] {
        let mut consumer = by_hand().auto_offset_reset(policy).build().await.unwrap();
        let Event::Skipped(skipped) = consumer.next_event().await.unwrap() else { panic!("expected a skip") };
        assert_eq!((skipped.from_offset(), skipped.to_offset(), skipped.reason()), (10, to, SkipReason::OutOfRange));
        assert_eq!(read(&mut consumer, 20 - to as usize).await, Vec::from_iter(to..20));
    }
    let error = by_hand().auto_offset_reset(OffsetReset::None).build().await.unwrap().poll().await.unwrap_err();
    assert!(error.kind() == ErrorKind::NoOffset && error.to_string().contains("offset 10"), "{error}");
}

pub async fn partitions_assigned_by_hand_resume_from_the_groups_offsets(target: &Target) {
    target.create(1, &[]).await;
    target.fill(0, 0..10).await;
    let by_hand = || target.grouped().assign([(&*target.topic, 0)]).max_poll_records(4);
    let mut consumer = by_hand().build().await.unwrap();
    let records = take(&mut consumer, 4).await;
    consumer.commit(&records[2]).await.unwrap();
    consumer.commit(&records[0]).await.unwrap();
    consumer.close().await.unwrap();
    assert_eq!(target.committed(0).await, Some(3), "a commit never goes back");
    assert_eq!(read(&mut by_hand().build().await.unwrap(), 7).await, Vec::from_iter(3..10));
}

pub async fn a_paused_partition_keeps_its_place_while_others_go_on(target: &Target) {
    target.create(2, &[]).await;
    target.fill(0, 0..4).await;
    let mut consumer = target.reader([0, 1]).max_poll_records(1).build().await.unwrap();
    assert_eq!(read(&mut consumer, 1).await, [0]);
    consumer.pause((&*target.topic, 0)).await.unwrap();
    consumer.resume((&*target.topic, 1)).await.unwrap();
    target.fill(1, 10..12).await;
    assert_eq!(read(&mut consumer, 2).await, [10, 11]);
    consumer.resume((&*target.topic, 0)).await.unwrap();
    assert_eq!(read(&mut consumer, 3).await, [1, 2, 3]);
}

pub async fn batches_larger_than_every_fetch_limit_still_arrive(target: &Target) {
    target.create(3, &[]).await;
    let producer = target.producer(&[("batch.size", "0")]).await;
    for number in 0..12 {
        producer.enqueue(target.record().partition(number % 3).value(format!("{number:5000}"))).await.unwrap();
    }
    producer.flush().await.unwrap();
    let builder = target.reader(0..3).fetch_max_bytes(100).max_partition_fetch_bytes(100).prefetch_kib(1);
    let mut numbers = values(&take(&mut builder.build().await.unwrap(), 12).await);
    numbers.sort_by_key(|number| number % 3);
    assert_eq!(numbers, [0, 3, 6, 9, 1, 4, 7, 10, 2, 5, 8, 11]);
}

pub async fn a_fetch_session_lists_only_what_changed_and_is_made_again_when_lost(target: &Target) {
    use ottla_protocol::messages::fetch::FetchRequest;

    target.create(10, &[]).await;
    let tap = crate::Tap::new(&target.endpoint);
    let builder = tap.client().build().await.unwrap().consumer().assign((0..10).map(|index| (&*target.topic, index)));
    let mut consumer = builder.build().await.unwrap();
    consumer.wait_until_assigned().await.unwrap();
    let mut round_trips = async |numbers: std::ops::Range<i64>| {
        for number in numbers {
            target.fill(4, number..number + 1).await;
            assert_eq!(read(&mut consumer, 1).await, [number]);
        }
        let (_, last) = tap.requests::<FetchRequest>().pop().unwrap();
        assert!(last.session_epoch > 0 && last.topics.iter().map(|topic| topic.partitions.len()).sum::<usize>() <= 1);
        last.session_id
    };
    let first_session = round_trips(0..3).await;
    let mut is_lost = true;
    tap.rewrite::<FetchRequest>(move |response| {
        if std::mem::take(&mut is_lost) {
            (response.error_code, response.responses) = (ottla::ErrorCode::FETCH_SESSION_ID_NOT_FOUND, Vec::new());
        }
    });
    assert_ne!(round_trips(3..7).await, first_session);
}
