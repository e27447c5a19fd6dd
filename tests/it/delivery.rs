//! Deadlines, failures that nobody awaited, and closing.

use std::time::Duration;

use futures::FutureExt;
use ottla::{ErrorCode, ErrorKind, Record, Sasl};
use ottla_broker::{ApiKey, Broker, Fault};
use ottla_protocol::messages::produce::ProduceRequest;
use ottla_tests::{Inspector, Tap, Target, read, values};
use tokio::time::{Instant, timeout};

const DEADLINE: Duration = Duration::from_secs(3);
const SOON: [(&str, &str); 1] = [("delivery.timeout.ms", "3000")];

fn refuse_once(target: &Target) {
    target.broker().inject(Fault::on(ApiKey::PRODUCE).error(ErrorCode::TOPIC_AUTHORIZATION_FAILED));
}

#[tokio::test(start_paused = true)]
async fn a_send_fails_at_its_deadline_wherever_it_is_stuck_and_says_whether_it_may_be_written() {
    let stall = Duration::from_secs(1000);
    for (fault, may_be_written, cause) in [
        (Fault::on(ApiKey::API_VERSIONS).disconnect(), false, "hung up"),
        (Fault::on(ApiKey::INIT_PRODUCER_ID).error(ErrorCode::COORDINATOR_LOAD_IN_PROGRESS), false, "producer id"),
        (Fault::on(ApiKey::PRODUCE).error(ErrorCode::NOT_ENOUGH_REPLICAS), false, "min.insync.replicas"),
        (Fault::on(ApiKey::PRODUCE).error(ErrorCode::NOT_ENOUGH_REPLICAS_AFTER_APPEND), true, "AFTER_APPEND"),
        (Fault::on(ApiKey::PRODUCE).lose_reply(), true, "closed"),
        (Fault::on(ApiKey::PRODUCE).delay(stall), true, "has not answered"),
    ] {
        let target = Target::in_memory().await;
        target.broker().inject(fault.until_released());
        let start = Instant::now();
        let error = target.producer(&SOON).await.send(target.record()).await.unwrap_err();
        assert_eq!(
            (error.kind(), error.may_have_been_written(), start.elapsed()),
            (ErrorKind::Timeout, may_be_written, DEADLINE),
            "{error}"
        );
        assert!(error.to_string().contains(cause), "{error}");
    }
}

#[tokio::test(start_paused = true)]
async fn sends_fail_at_their_deadline_when_the_broker_stops_in_mid_stream() {
    let broker = Broker::start().await.unwrap();
    let target = Target::at(broker.endpoint()).await;
    let producer = target.producer(&SOON).await;
    producer.send(target.record()).await.unwrap();
    broker.shutdown().await.unwrap();
    let start = Instant::now();
    let error = producer.send(target.record()).await.unwrap_err();
    assert_eq!((error.kind(), start.elapsed()), (ErrorKind::Timeout, DEADLINE));
    assert!(error.to_string().contains("not running"), "{error}");

    let parked = producer.try_enqueue(Record::to("unknown")).unwrap().await.unwrap_err();
    assert_eq!((parked.may_have_been_written(), start.elapsed()), (false, 2 * DEADLINE));
}

#[tokio::test(start_paused = true)]
async fn a_send_fails_at_its_deadline_when_the_broker_stops_reading() {
    for (request_timeout_ms, may_be_written) in [(30_000, true), (1000, false)] {
        let target = Target::in_memory().await;
        let tap = Tap::new(&target.endpoint);
        let client = tap.client().set("request.timeout.ms", request_timeout_ms).build().await.unwrap();
        let producer = client.producer().delivery_timeout(DEADLINE).build().await.unwrap();
        producer.send(target.record()).await.unwrap();
        tap.set_reading(false);
        let start = Instant::now();
        let error = producer.send(target.record().value(vec![0; 10_000])).await.unwrap_err();
        // A frame that was cut off with its connection cannot have been stored. One still being written may be yet.
        assert_eq!((error.may_have_been_written(), start.elapsed()), (may_be_written, DEADLINE), "{error}");
    }
}

#[tokio::test(start_paused = true)]
async fn retries_counts_the_attempts_after_the_first_and_backs_off_between_them() {
    let target = Target::in_memory().await;
    let refusals =
        target.broker().inject(Fault::on(ApiKey::PRODUCE).error(ErrorCode::NOT_ENOUGH_REPLICAS).until_released());
    let producer =
        target.producer(&[("retries", "2"), ("retry.backoff.ms", "1000"), ("retry.backoff.max.ms", "60000")]).await;
    let start = Instant::now();
    let error = producer.send(target.record()).await.unwrap_err();
    assert_eq!((error.code(), error.is_retriable(), refusals.hits()), (Some(ErrorCode::NOT_ENOUGH_REPLICAS), true, 3));
    assert!((2400..=3602).contains(&start.elapsed().as_millis()), "{:?}", start.elapsed());
}

#[tokio::test(start_paused = true)]
async fn a_producer_id_that_is_refused_fails_the_send_at_once() {
    let target = Target::in_memory().await;
    target.broker().inject(Fault::on(ApiKey::INIT_PRODUCER_ID).error(ErrorCode::CLUSTER_AUTHORIZATION_FAILED));
    let producer = target.producer(&[]).await;
    assert_eq!(producer.send(target.record()).await.unwrap_err().code(), Some(ErrorCode::CLUSTER_AUTHORIZATION_FAILED));
    assert_eq!(producer.send(target.record()).await.unwrap().offset(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_failure_that_nobody_awaited_fails_every_flush_until_it_is_taken() {
    let target = Target::in_memory().await;
    let producer = target.producer(&[]).await;
    refuse_once(&target);
    let awaited = producer.enqueue(target.record()).await.unwrap();
    producer.enqueue(target.record()).await.unwrap();
    producer.enqueue(target.record()).await.unwrap();
    awaited.await.unwrap_err();
    for _ in 0..2 {
        let error = producer.clone().flush().await.unwrap_err();
        assert!(error.to_string().starts_with("2 records were not delivered"), "{error}");
    }
    let failures = producer.take_failures();
    assert_eq!((failures.len(), failures[0].topic(), failures[0].records()), (1, &*target.topic, 2));
    producer.flush().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_failure_that_its_sender_awaits_is_not_anothers_but_a_cancelled_senders_stands() {
    let target = Target::in_memory().await;
    let producer = target.producer(&[("linger.ms", "1000")]).await;
    refuse_once(&target);
    let delivery = producer.enqueue(target.record()).await.unwrap();
    let (flushed, sent) = tokio::join!(biased; producer.flush(), delivery);
    assert!(flushed.is_ok() && sent.is_err());

    refuse_once(&target);
    assert!(producer.send(target.record()).now_or_never().is_none());
    producer.flush().await.unwrap_err();
}

#[tokio::test(start_paused = true)]
async fn flush_does_not_wait_for_what_comes_after_it() {
    let target = Target::in_memory().await;
    let producer = target.producer(&[("linger.ms", "60000"), ("batch.size", "100")]).await;
    producer.enqueue(target.record()).await.unwrap();
    target.broker().inject(Fault::on(ApiKey::PRODUCE).after(1).delay(Duration::from_secs(20)));
    let later = producer.enqueue(target.record().value([0; 100]));
    let (flushed, _) = tokio::join!(biased; timeout(Duration::from_secs(1), producer.flush()), later);
    flushed.unwrap().unwrap();
}

#[tokio::test(start_paused = true)]
async fn close_keeps_its_deadline_answers_every_send_and_closes_every_clone() {
    let target = Target::in_memory().await;
    let producer = target.producer(&[("batch.size", "0"), ("buffer.memory", "200")]).await;
    target.broker().inject(Fault::on(ApiKey::PRODUCE).delay(Duration::from_secs(1000)).until_released());
    let in_flight = producer.enqueue(target.record()).await.unwrap();
    let queued = producer.enqueue(target.record()).await.unwrap();
    let start = Instant::now();
    let clone = producer.clone();
    let (blocked, closed) = tokio::join!(biased; clone.send(target.record()), producer.close_timeout(DEADLINE));

    assert_eq!(start.elapsed(), DEADLINE);
    assert!(closed.unwrap_err().to_string().starts_with("2 records were not delivered"));
    for (outcome, may_be_written) in
        [(in_flight.await, true), (queued.await, false), (blocked, false), (clone.send(target.record()).await, false)]
    {
        let error = outcome.unwrap_err();
        assert_eq!((error.kind(), error.may_have_been_written()), (ErrorKind::Closed, may_be_written));
    }
}

#[tokio::test(start_paused = true)]
async fn dropping_the_last_clone_delivers_in_the_background() {
    let target = Target::in_memory().await;
    target.producer(&[("linger.ms", "100000")]).await.try_enqueue(target.record().value("7")).unwrap();
    assert_eq!(read(&mut target.reader([0]).build().await.unwrap(), 1).await, [7]);
}

#[tokio::test(start_paused = true)]
async fn a_throttled_producer_holds_back_for_as_long_as_it_was_told() {
    let target = Target::in_memory().await;
    let producer = target.producer(&[]).await;
    target.broker().inject(Fault::on(ApiKey::PRODUCE).throttle(DEADLINE));
    let start = Instant::now();
    producer.send(target.record()).await.unwrap();
    assert_eq!(start.elapsed(), Duration::ZERO);
    producer.send(target.record()).await.unwrap();
    assert_eq!(start.elapsed(), DEADLINE);
}

#[tokio::test(start_paused = true)]
async fn a_topic_that_refused_a_batch_for_its_size_gets_smaller_ones_from_then_on() {
    let target = Target::in_memory().await;
    target.create(1, &[("max.message.bytes", "1000")]).await;
    let producer = target.producer(&[]).await;
    let requests = target.broker().inject(Fault::on(ApiKey::PRODUCE).until_released());
    let mut refused = Vec::new();
    for round in 0..2 {
        for number in round * 100..(round + 1) * 100 {
            producer.enqueue(target.record().value(format!("{number:50}"))).await.unwrap();
        }
        producer.flush().await.unwrap();
        refused
            .push(requests.hits() - Inspector::connect(&target.endpoint).await.batches(&target.topic, 0).await.len());
    }
    assert!(refused[0] > 0 && refused[1] == refused[0], "{refused:?}");
    assert_eq!(values(&target.contents(0).await), Vec::from_iter(0..200));
}

#[tokio::test(start_paused = true)]
async fn close_reports_a_failure_whose_delivery_was_polled_and_then_left_alone() {
    let target = Target::in_memory().await;
    let producer = target.producer(&[]).await;
    refuse_once(&target);
    let mut delivery = producer.enqueue(target.record()).await.unwrap();
    assert!((&mut delivery).now_or_never().is_none());
    producer.close().await.unwrap_err();
}

#[tokio::test(start_paused = true)]
async fn replies_to_acks_0_are_discarded_also_while_a_session_is_renewed() {
    let builder = Broker::builder().topic("t", 1).user("ann", "secret").set("connections.max.reauth.ms", 2000);
    let broker = builder.start().await.unwrap();
    broker.inject(Fault::on(ApiKey::PRODUCE).delay(Duration::from_millis(30)).until_released());
    let tap = Tap::new(&broker.endpoint());
    tap.rewrite_requests::<ProduceRequest>(|request| request.acks = 1);
    let client = tap.client().sasl(Sasl::plain("ann", "secret")).build().await.unwrap();
    let producer = client.producer().set("acks", 0).build().await.unwrap();
    for number in 0..200 {
        producer.send(Record::to("t").value(number.to_string())).await.unwrap();
        tokio::time::sleep(Duration::from_millis(25)).await;
    }
    // The broker is slower than the producer, so it still has requests to read when the producer closes.
    producer.close().await.unwrap();
    assert_eq!(values(&broker.records("t").await.unwrap()), Vec::from_iter(0..200));
    let requests = producer.stats().requests().clone();
    assert_eq!((requests.connections(), requests.reauthentications() > 0), (1, true));
}
