//! The order of records whose calls run concurrently.

use std::time::Duration;

use futures::{
    FutureExt,
    future::{join_all, try_join_all},
};
use ottla::{Client, ErrorKind, Producer, Record};
use ottla_broker::{ApiKey, Broker, Fault};
use ottla_tests::{Target, read, values};
use tokio::time::{Instant, sleep};

/// Many times what tokio lets a task do before it must yield.
const COUNT: i64 = 1000;

#[derive(Debug, Clone, Copy)]
enum Call {
    Send,
    Enqueue,
}

async fn join_numbers(target: &Target, producer: &Producer, call: Call, first: i64) {
    let records = (first..first + COUNT).map(|number| target.record().value(number.to_string()));
    match call {
        Call::Send => drop(try_join_all(records.map(|record| producer.send(record))).await.unwrap()),
        Call::Enqueue => drop(try_join_all(records.map(|record| producer.enqueue(record))).await.unwrap()),
    }
}

/// The first round waits for the topic's metadata, and the second does not.
async fn joined_calls_keep_their_order() {
    for (call, memory) in [Call::Send, Call::Enqueue].into_iter().flat_map(|call| [(call, "2000"), (call, "2000000")]) {
        let target = Target::in_memory().await;
        target.create(1, &[]).await;
        let producer = target.producer(&[("buffer.memory", memory)]).await;
        join_numbers(&target, &producer, call, 0).await;
        join_numbers(&target, &producer, call, COUNT).await;
        producer.flush().await.unwrap();
        assert_eq!(values(&target.contents(0).await), Vec::from_iter(0..2 * COUNT), "{call:?}, {memory} bytes");
    }
}

#[tokio::test(start_paused = true)]
async fn joined_calls_keep_their_order_in_main() {
    joined_calls_keep_their_order().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn joined_calls_keep_their_order_in_a_spawned_task() {
    tokio::spawn(joined_calls_keep_their_order()).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn joined_sends_of_a_transaction_keep_their_order() {
    let target = Target::in_memory().await;
    target.create(1, &[]).await;
    let mut producer = target.transactional().build_transactional().await.unwrap();
    let transaction = producer.begin().await.unwrap();
    try_join_all((0..COUNT).map(|number| transaction.send(target.record().value(number.to_string())))).await.unwrap();
    transaction.commit().await.unwrap();
    let mut consumer = target.reader([0]).build().await.unwrap();
    assert_eq!(read(&mut consumer, COUNT as usize).await, Vec::from_iter(0..COUNT));
}

#[tokio::test(start_paused = true)]
async fn calls_for_a_missing_topic_hold_up_no_other_topic_and_each_names_the_cause() {
    let broker = Broker::builder().topic("there", 1).start().await.unwrap();
    let client = Client::connect(broker.endpoint()).await.unwrap();
    let producer = client.producer().set("allow.auto.create.topics", false).build().await.unwrap();
    let start = Instant::now();
    let send = async |topic| {
        let outcome = producer.send(Record::to(topic)).await;
        (outcome.map(drop).map_err(|error| error.kind()), start.elapsed().as_secs())
    };
    let missing = (Err(ErrorKind::UnknownTopicOrPartition), 60);
    assert_eq!(join_all(["gone", "gone", "there", "gone"].map(send)).await, [missing, missing, (Ok(()), 0), missing]);
}

#[tokio::test(start_paused = true)]
async fn a_call_that_nobody_polls_holds_up_only_its_own_task_and_only_for_max_block() {
    let target = Target::in_memory().await;
    target.create(1, &[]).await;
    let producer = target.producer(&[("max.block.ms", "5000")]).await;
    let mut forgotten = Box::pin(producer.send(target.record().value("0")));
    assert!((&mut forgotten).now_or_never().is_none());
    let start = Instant::now();

    let (other, record) = (producer.clone(), Record::to(target.topic.clone()).value("1"));
    tokio::spawn(async move { other.send(record).await }).await.unwrap().unwrap();
    assert_eq!(start.elapsed().as_secs(), 0);
    producer.send(target.record().value("2")).await.unwrap();
    assert_eq!(start.elapsed().as_secs(), 5);
}

#[tokio::test(start_paused = true)]
async fn tasks_get_memory_in_the_order_in_which_they_asked() {
    let target = Target::in_memory().await;
    target.create(1, &[]).await;
    let producer = target.producer(&[("buffer.memory", "1000")]).await;
    target.broker().inject(Fault::on(ApiKey::PRODUCE).delay(Duration::from_millis(100)));
    // The last would fit at once.
    let tasks = [(0, 500), (1, 800), (2, 800), (3, 1)].map(|(number, width)| {
        let (producer, record) = (producer.clone(), Record::to(target.topic.clone()).value(format!("{number:width$}")));
        tokio::spawn(async move {
            sleep(Duration::from_millis(10 * number)).await;
            producer.send(record).await.unwrap();
        })
    });
    try_join_all(tasks).await.unwrap();
    assert_eq!(values(&target.contents(0).await), [0, 1, 2, 3]);
}

#[tokio::test(start_paused = true)]
async fn large_records_get_memory_although_other_tasks_keep_the_buffer_full() {
    let target = Target::in_memory().await;
    target.create(1, &[]).await;
    let producer = target.producer(&[("buffer.memory", "1000"), ("max.block.ms", "2000")]).await;
    target.broker().inject(Fault::on(ApiKey::PRODUCE).delay(Duration::from_millis(100)).until_released());
    let busy = [(); 4].map(|()| {
        let (producer, topic) = (producer.clone(), target.topic.clone());
        tokio::spawn(async move { while producer.enqueue(Record::to(&topic).value("small")).await.is_ok() {} })
    });
    sleep(Duration::from_secs(1)).await;
    let large = [(); 3].map(|()| {
        let (producer, record) = (producer.clone(), Record::to(target.topic.clone()).value(vec![0; 800]));
        tokio::spawn(async move { producer.send(record).await.unwrap() })
    });
    try_join_all(large).await.unwrap();
    assert!(busy.iter().all(|task| !task.is_finished()));
}

#[tokio::test]
async fn a_loop_of_sends_that_fail_at_once_lets_other_tasks_run() {
    let target = Target::in_memory().await;
    let producer = target.producer(&[]).await;
    producer.close().await.unwrap();
    let other = tokio::spawn(async {});
    for _ in 0..COUNT {
        assert_eq!(producer.send(target.record()).await.unwrap_err().kind(), ErrorKind::Closed);
    }
    assert!(other.is_finished());
}
