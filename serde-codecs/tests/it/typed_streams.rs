//! Typed streams, and the runner with a typed handler.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use futures::{FutureExt, StreamExt};
use ottla::{BoxError, DeadLetters, Runner};
use ottla_codecs::{Codecs, ErrorKind, Utf8, registry::Registry};
use ottla_codecs_tests::{Order, assert_fails, avro_schema};
use wiremock::{Mock, MockServer, ResponseTemplate, matchers::any};

use crate::world::{Orders, World};

#[tokio::test(start_paused = true)]
async fn a_stream_keeps_its_message_through_cancellation_and_an_outage() {
    let world = World::start().await;
    world.send_orders(0, [1]).await;
    world.send_raw(b"bad").await;
    world.send_orders(0, [2]).await;
    let mut stream = world.orders().stream(world.member().build().await.unwrap().into_stream());
    world.registry.set_available(false);
    assert_fails(stream.recv().await, ErrorKind::Unavailable, "orders-0 at offset 0");
    assert!(stream.recv().now_or_never().is_none());
    stream.drain().await.unwrap();
    world.registry.set_available(true);

    let first = stream.recv().await.unwrap().unwrap();
    let bad = stream.next().await.unwrap().unwrap().unwrap_err();
    let last = stream.recv().await.unwrap().unwrap();
    assert_eq!((first.value().unwrap().id, bad.offset(), last.value().unwrap().id), (1, 1, 2));
    first.ack();
    last.ack();
    stream.handle().commit(stream.acknowledged()).await.unwrap();
    assert_eq!(world.committed().await, 1, "the bad record holds the commit back until it is acknowledged");
    bad.ack();
    stream.close().await.unwrap();
    assert_eq!(world.committed().await, 3);
}

#[tokio::test(start_paused = true)]
async fn a_seek_voids_the_message_that_waits() {
    let world = World::start().await;
    world.send_orders(0, 0..3).await;
    let mut stream = world.orders().stream(world.member().build().await.unwrap().into_stream());
    world.registry.set_available(false);
    stream.recv().await.unwrap_err();
    stream.handle().seek(("orders", 0), 2).await.unwrap();
    world.registry.set_available(true);
    assert_eq!(stream.recv().await.unwrap().unwrap().offset(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_partition_that_is_revoked_in_an_outage_moves_with_its_message() {
    let world = World::start().await;
    world.send_orders(0, [1]).await;
    let member = || world.member().set("partition.assignment.strategy", "range");
    let mut partitions = member().build().await.unwrap().into_partition_streams();
    let (zero, one) = (partitions.recv().await.unwrap(), partitions.recv().await.unwrap());
    let (codecs, mut ending) = (world.orders(), tokio::task::JoinSet::new());
    world.registry.set_available(false);
    for mut stream in [zero, one].map(|stream| codecs.partition_stream(stream)) {
        ending.spawn(async move { while !matches!(stream.recv().await, Ok(None)) {} });
    }
    tokio::time::sleep(Duration::from_secs(5)).await;
    let mut other = member().build().await.unwrap().into_stream();
    tokio::select! {
        // The next assignment may be ready too, but never alone.
        biased;
        _ = ending.join_all() => {}
        next = partitions.recv() => panic!("{next:?}"),
    }
    partitions.close().await.unwrap();
    assert_eq!(other.recv().await.unwrap().offset(), 0);
}

/// A runner that stops once it has caught up.
async fn runner(world: &World) -> Runner {
    let consumer = world.member().build().await.unwrap();
    let handle = consumer.handle();
    consumer.into_runner().shutdown_on(async move { handle.wait_until_caught_up().await })
}

async fn run(runner: Runner, codecs: Orders) -> (ottla::Result<()>, Vec<i64>) {
    let seen = Arc::new(Mutex::new(Vec::new()));
    let noted = seen.clone();
    let handler = codecs.handler(move |order| {
        noted.lock().unwrap().push(order.value().unwrap().id);
        async { Ok::<_, BoxError>(()) }
    });
    let outcome = runner.run(handler).await;
    (outcome, seen.lock().unwrap().clone())
}

#[tokio::test(start_paused = true)]
async fn a_runner_waits_out_an_outage_and_dead_letters_only_the_bad_record() {
    let world = World::start().await;
    world.send_orders(0, [1]).await;
    world.send_raw(b"bad").await;
    world.send_orders(0, [2]).await;
    world.registry.set_available(false);
    let registry = world.registry.clone();
    tokio::spawn(tokio::time::sleep(Duration::from_secs(900)).map(move |()| registry.set_available(true)));

    // With these retries, a bad record that was retried would keep the runner for ever.
    let runner = runner(&world).await.retries(u32::MAX).dead_letters(DeadLetters::new(world.producer.clone(), "out"));
    let running = run(runner, world.orders());
    let (outcome, mut seen) = tokio::time::timeout(Duration::from_secs(1000), running).await.unwrap();
    outcome.unwrap();
    // The records have no keys, so each comes out of its backoff in its own time.
    seen.sort_unstable();
    let letters = world.read("out").await;
    assert_eq!((seen, letters.len(), letters[0].value()), (vec![1, 2], 1, Some(&b"bad"[..])));
    assert_eq!(world.committed().await, 3);
}

#[tokio::test(start_paused = true)]
async fn an_outage_does_not_use_up_a_runners_retries() {
    let world = World::start().await;
    world.send_orders(0, [1]).await;
    world.registry.set_available(false);
    let registry = world.registry.clone();
    tokio::spawn(tokio::time::sleep(Duration::from_secs(60)).map(move |()| registry.set_available(true)));
    let (outcome, seen) = run(runner(&world).await.retries(0), world.orders()).await;
    assert_eq!((outcome.is_ok(), seen), (true, vec![1]));
}

#[tokio::test(start_paused = true)]
async fn a_runner_with_no_dead_letters_stops_at_a_bad_record() {
    let world = World::start().await;
    world.send_raw(b"bad").await;
    let error = run(runner(&world).await, world.orders()).await.0.unwrap_err();
    assert!(error.to_string().contains("cannot decode the value of orders-0 at offset 0"), "{error}");
    assert_eq!(world.committed().await, 0);
}

#[tokio::test]
async fn refused_credentials_stop_a_runner_and_make_no_dead_letter() {
    let (world, server) = (World::start().await, MockServer::start().await);
    world.send_orders(0, [1]).await;
    Mock::given(any()).respond_with(ResponseTemplate::new(401)).mount(&server).await;
    let codecs = Codecs::new(Utf8, Registry::new(server.uri()).unwrap().avro::<Order>(avro_schema()).unwrap());
    let runner = runner(&world).await.retries(5).dead_letters(DeadLetters::new(world.producer.clone(), "out"));
    let error = run(runner, codecs).await.0.unwrap_err();
    assert!(error.to_string().contains("401 Unauthorized"), "{error}");
    let onlooker = world.client.consumer().assign([("out", 0)]).build().await.unwrap();
    assert_eq!((onlooker.watermarks(("out", 0)).await.unwrap().high(), world.committed().await), (0, 0));
}

#[tokio::test(start_paused = true)]
async fn a_share_consumer_keeps_its_message_locked_through_an_outage() {
    let world = World::start().await;
    let plain = world.client.share_consumer().group("workers").subscribe(["orders"]).build().await.unwrap();
    let mut consumer = world.orders().share_consumer(plain);
    consumer.plain().wait_until_assigned().await.unwrap();
    world.send_orders(0, [1]).await;
    world.send_raw(b"bad").await;
    world.registry.set_available(false);
    assert_fails(consumer.recv().await, ErrorKind::Unavailable, "orders-0 at offset 0");
    consumer.drain().await.unwrap();
    tokio::time::sleep(Duration::from_secs(120)).await;
    world.registry.set_available(true);

    let order = consumer.recv().await.unwrap().unwrap();
    assert_eq!((order.value().unwrap().id, order.delivery_count()), (1, 1));
    order.ack().await.unwrap();
    consumer.next().await.unwrap().unwrap().unwrap_err().reject();
    consumer.close().await.unwrap();
    world.broker.wait_for_drained("workers", "orders").await.unwrap();
}
