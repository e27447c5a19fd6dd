//! The window of a stream, messages that are dropped, and streams that are slow.

use std::time::Duration;

use futures::{StreamExt, TryStreamExt};
use ottla::{ErrorKind, Message, RecordStream};
use ottla_broker::{ApiKey, Fault};
use ottla_tests::{Target, read};
use tokio::time::{Instant, sleep, timeout};

const A_WHILE: Duration = Duration::from_secs(6);

async fn filled(partitions: i32, records: i64) -> Target {
    let target = Target::in_memory().await;
    target.create(partitions, &[]).await;
    for partition in 0..partitions {
        target.fill(partition, 0..records).await;
    }
    target
}

/// Every message that comes without an acknowledgement.
async fn available(stream: &mut RecordStream) -> Vec<Message> {
    stream.take_until(sleep(A_WHILE)).try_collect().await.unwrap()
}

#[tokio::test(start_paused = true)]
async fn one_stuck_message_stops_its_partition_at_the_window_and_no_other() {
    let target = filled(2, 100).await;
    let mut stream = target.member().max_unacknowledged(10).build().await.unwrap().into_stream();
    let mut messages = available(&mut stream).await;
    assert_eq!(messages.len(), 10);
    let stuck = messages.remove(0);
    while !messages.is_empty() {
        messages.drain(..).for_each(Message::ack);
        messages = available(&mut stream).await;
    }
    let (blocked, free) = (stuck.topic_partition().clone(), 1 - stuck.partition());
    assert_eq!(stream.handle().position(&blocked).await.unwrap(), 10);
    assert_eq!((target.committed(blocked.partition()).await, target.committed(free).await), (Some(0), Some(100)));

    let (next, start) = (tokio::spawn(async move { stream.recv().await.unwrap().offset() }), Instant::now());
    tokio::task::yield_now().await;
    stuck.ack();
    assert_eq!((next.await.unwrap(), start.elapsed()), (10, Duration::ZERO));
}

#[tokio::test(start_paused = true)]
async fn a_dropped_message_is_reported_and_read_again_with_all_that_was_not_acknowledged() {
    let target = filled(1, 5).await;
    let mut stream = target.member().build().await.unwrap().into_stream();
    let [first, second, third, fourth, fifth] = available(&mut stream).await.try_into().unwrap();
    first.ack();
    fourth.ack();
    drop(third);
    let error = stream.recv().await.unwrap_err();
    assert!(error.kind() == ErrorKind::Unacknowledged && error.to_string().contains("offset 2"), "{error}");
    second.ack();
    drop(fifth);
    assert!(available(&mut stream).await.is_empty(), "the partition is paused, and one report is enough");
    assert_eq!(target.committed(0).await, Some(1));

    stream.handle().resume(error.partition().unwrap()).await.unwrap();
    assert_eq!(available(&mut stream).await.iter().map(|message| message.offset()).collect::<Vec<_>>(), [1, 2, 3, 4]);
}

#[tokio::test(start_paused = true)]
async fn without_auto_commit_acknowledgements_commit_only_when_asked() {
    let target = filled(1, 5).await;
    let mut stream = target.member().auto_commit(false).build().await.unwrap().into_stream();
    available(&mut stream).await.into_iter().for_each(Message::ack);
    sleep(A_WHILE).await;
    assert_eq!(target.committed(0).await, None);
    stream.handle().commit(stream.acknowledged()).await.unwrap();
    assert_eq!(target.committed(0).await, Some(5));
}

#[tokio::test(start_paused = true)]
async fn a_stream_keeps_its_partitions_while_it_waits_and_not_when_it_is_abandoned_or_stuck() {
    for is_stuck in [false, true] {
        let target = filled(1, 0).await;
        let builder = target.member().max_poll_interval(Duration::from_secs(10)).max_unacknowledged(1);
        let mut stream = builder.build().await.unwrap().into_stream();
        let left = target.broker().inject(Fault::on(ApiKey::LEAVE_GROUP));
        timeout(Duration::from_secs(100), stream.recv()).await.unwrap_err();
        assert_eq!(left.hits(), 0);
        let mut held = None;
        if is_stuck {
            target.fill(0, 0..2).await;
            held = Some(stream.recv().await.unwrap());
            timeout(Duration::from_secs(11), stream.recv()).await.unwrap_err();
        } else {
            sleep(Duration::from_secs(11)).await;
        }
        assert_eq!(left.hits(), 1);

        // The late acknowledgement counts for nothing, and the stream joins again.
        held.into_iter().for_each(Message::ack);
        target.fill(0, 0..1).await;
        assert_eq!(stream.recv().await.unwrap().offset(), 0);
    }
}

#[tokio::test(start_paused = true)]
async fn a_partition_moves_only_when_its_stream_is_dropped() {
    let target = filled(1, 1).await;
    let eager = || target.member().set("partition.assignment.strategy", "range");
    let mut partitions = eager().instance_id("b").build().await.unwrap().into_partition_streams();
    let mut stream = partitions.recv().await.unwrap();
    stream.recv().await.unwrap().unwrap().ack();
    let mut next = eager().instance_id("a").build().await.unwrap();
    assert!(stream.recv().await.unwrap().is_none());
    target.fill(0, 1..2).await;
    assert!(next.poll_timeout(A_WHILE).await.unwrap().is_empty());
    drop(stream);
    assert_eq!(read(&mut next, 1).await, [1]);
}

#[tokio::test(start_paused = true)]
async fn a_partitions_stream_that_dies_is_reported_and_replaced_after_a_resume() {
    let target = filled(1, 3).await;
    let mut partitions = target.member().build().await.unwrap().into_partition_streams();
    for (acknowledges, cause) in [(true, "its stream was dropped"), (false, "offset 1 was dropped")] {
        let mut stream = partitions.recv().await.unwrap();
        let message = stream.recv().await.unwrap().unwrap();
        if acknowledges {
            message.ack();
        } else {
            drop(message);
        }
        drop(stream);
        let error = partitions.recv().await.unwrap_err();
        assert!(error.kind() == ErrorKind::Unacknowledged && error.to_string().contains(cause), "{error}");
        timeout(A_WHILE, partitions.recv()).await.unwrap_err();
        partitions.handle().resume(error.partition().unwrap()).await.unwrap();
    }
    assert_eq!(partitions.recv().await.unwrap().recv().await.unwrap().unwrap().offset(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_partition_that_is_not_read_does_not_starve_the_others_of_the_budget() {
    let target = filled(2, 0).await;
    let producer = target.producer(&[("batch.size", "1000")]).await;
    for number in 0..2000 {
        producer.enqueue(target.record().partition(number % 2).value([0; 400])).await.unwrap();
    }
    producer.close().await.unwrap();
    let mut partitions = target.member().prefetch_kib(32).build().await.unwrap().into_partition_streams();
    let mut streams = [partitions.recv().await.unwrap(), partitions.recv().await.unwrap()];
    for stream in &mut streams {
        let start = Instant::now();
        for offset in 0..1000 {
            let message = timeout(A_WHILE, stream.recv()).await.unwrap().unwrap().unwrap();
            assert_eq!(message.offset(), offset);
            message.ack();
        }
        assert!(start.elapsed() <= Duration::from_secs(1), "{:?}", start.elapsed());
    }
}
