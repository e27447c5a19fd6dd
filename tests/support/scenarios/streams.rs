use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use futures::{StreamExt, TryStreamExt};
use ottla::{DeadLetters, HandlerError, Message, NewTopic, OffsetReset, OwnedRecord};
use tokio::sync::watch;

use crate::{Target, read, take, text};

pub async fn the_commit_stops_at_the_first_message_that_is_not_acknowledged(target: &Target) {
    target.create(1, &[]).await;
    // Each transaction leaves a gap for its marker, and the aborted one a larger gap.
    let mut producer = target.transactional().build_transactional().await.unwrap();
    for number in 0..6 {
        let transaction = producer.begin().await.unwrap();
        transaction.send(target.record().value(number.to_string())).await.unwrap();
        if number == 1 { transaction.abort().await.unwrap() } else { transaction.commit().await.unwrap() }
    }
    let mut stream = target.member().build().await.unwrap().into_stream();
    let mut messages: Vec<Message> = stream.by_ref().take(5).try_collect().await.unwrap();
    let late = messages.remove(3);
    let acks = messages.into_iter().rev().map(|message| tokio::spawn(async move { message.ack() }));
    futures::future::try_join_all(acks).await.unwrap();
    stream.close().await.unwrap();

    let mut next = target.member().auto_commit(false).build().await.unwrap();
    assert_eq!(read(&mut next, 2).await, [4, 5]);
    let committed = target.committed(0).await;
    late.ack();
    assert_eq!(target.committed(0).await, committed);
}

pub async fn a_partitions_stream_ends_on_revocation_and_drains_before_the_hand_over(target: &Target) {
    target.create(2, &[]).await;
    target.fill(0, 0..3).await;
    target.fill(1, 0..3).await;
    let mut partitions = target.member().build().await.unwrap().into_partition_streams();
    let mut streams = vec![partitions.recv().await.unwrap(), partitions.recv().await.unwrap()];
    let mut held = Vec::new();
    for stream in &mut streams {
        let messages: Vec<Message> = stream.by_ref().take(3).try_collect().await.unwrap();
        held.push(messages);
    }

    let mut second = target.member().build().await.unwrap();
    let (end, index, _) = futures::future::select_all(streams.iter_mut().map(StreamExt::next)).await;
    assert!(end.is_none());
    let moving = streams.remove(index).partition().partition();
    target.fill(moving, 3..4).await;
    assert!(second.assignment().is_empty(), "its messages are still out");
    held.remove(index).into_iter().for_each(Message::ack);
    assert_eq!(read(&mut second, 1).await, [3]);

    target.fill(1 - moving, 3..4).await;
    assert_eq!(streams[0].recv().await.unwrap().unwrap().offset(), 3);
    partitions.close().await.unwrap();
    assert!(streams[0].recv().await.unwrap().is_none());
}

pub async fn a_runner_keeps_each_key_in_order_and_sets_aside_what_keeps_failing(target: &Target) {
    target.create(2, &[]).await;
    let (dead, producer) = (target.create_other(1).await, target.producer(&[]).await);
    for number in 0..200 {
        let record = target.record().key(format!("key-{}", number % 7)).value(number.to_string());
        producer.enqueue(record.header("trace", "abc")).await.unwrap();
    }
    producer.flush().await.unwrap();

    let attempts = Arc::new(Mutex::new(BTreeMap::<i64, Vec<i64>>::new()));
    let runner = target.member().build().await.unwrap().into_runner();
    let (handle, seen) = (runner.handle(), attempts.clone());
    let runner = runner.concurrency(5).retries(2).retry_backoff(Duration::from_millis(1), Duration::from_millis(5));
    let runner = runner.dead_letters(DeadLetters::new(producer, &*dead));
    let running = runner.shutdown_on(async move { handle.wait_until_caught_up().await.unwrap() }).run(move |record| {
        let seen = seen.clone();
        async move {
            let number: i64 = text(record.value()).parse().unwrap();
            for _ in 0..number % 5 {
                tokio::task::yield_now().await;
            }
            seen.lock().unwrap().entry(number % 7).or_default().push(number);
            if number == 50 { Err("fifty is bad") } else { Ok(()) }
        }
    });
    running.await.unwrap();

    for (key, numbers) in attempts.lock().unwrap().iter() {
        let expected = (*key..200).step_by(7).flat_map(|number| vec![number; if number == 50 { 3 } else { 1 }]);
        assert_eq!(*numbers, Vec::from_iter(expected));
    }
    assert_eq!(target.committed(0).await.unwrap() + target.committed(1).await.unwrap(), 200);
    let reader = target.client.consumer().assign([(&*dead, 0)]).auto_offset_reset(OffsetReset::Earliest);
    let letter = take(&mut reader.build().await.unwrap(), 1).await.remove(0);
    let headers: BTreeMap<_, _> =
        letter.headers().map(|one| (text(Some(one.key_bytes())), text(one.value()))).collect();
    assert_eq!((text(letter.key()), text(letter.value()), headers["trace"]), ("key-1", "50", "abc"));
    assert_eq!((headers["dead-letter.topic"], headers["dead-letter.cause"]), (&*target.topic, "fifty is bad"));
    let origin = target.contents(headers["dead-letter.partition"].parse().unwrap()).await;
    assert_eq!(text(origin[headers["dead-letter.offset"].parse::<usize>().unwrap()].value()), "50");
}

pub async fn a_runner_does_not_repeat_what_the_last_one_finished_behind_a_stuck_key(target: &Target) {
    target.create(1, &[]).await;
    let producer = target.producer(&[]).await;
    for number in 0..100 {
        let key = if number % 10 == 5 { "stuck".to_owned() } else { number.to_string() };
        producer.enqueue(target.record().key(key)).await.unwrap();
    }
    producer.close().await.unwrap();

    // Gives the offsets that a runner has handled by the time that there are `count`.
    let run = async |is_stuck: bool, count: usize| {
        let (handled, mut watcher) = watch::channel(Vec::new());
        let result = watcher.clone();
        let enough = async move { drop(watcher.wait_for(|offsets| offsets.len() >= count).await) };
        let runner = target.member().build().await.unwrap().into_runner().shutdown_on(enough);
        let running = runner.run(move |record| {
            let fails = is_stuck && record.key() == Some(b"stuck");
            if !fails {
                handled.send_modify(|offsets| offsets.push(record.offset()));
            }
            async move { if fails { Err(HandlerError::transient("it is locked")) } else { Ok(()) } }
        });
        running.await.unwrap();
        result.borrow().clone()
    };
    let (stuck, others): (Vec<i64>, Vec<i64>) = (0..100).partition(|offset| offset % 10 == 5);
    assert_eq!(run(true, 90).await, others);
    assert_eq!(target.committed(0).await, Some(5));
    assert_eq!(run(false, 10).await, stuck);
}

fn header<'a>(letter: &'a OwnedRecord, name: &str) -> Option<&'a str> {
    letter.headers().find(|header| header.key() == name).map(|header| text(header.value()))
}

async fn letters_in(target: &Target, topic: &str, count: usize) -> Vec<OwnedRecord> {
    let reader = target.client.consumer().assign([(topic, 0)]).auto_offset_reset(OffsetReset::Earliest);
    take(&mut reader.build().await.unwrap(), count).await
}

pub async fn a_runner_sets_aside_a_record_that_is_too_large_for_a_whole_dead_letter(target: &Target) {
    target.create(1, &[]).await;
    let dead = target.create_other(1).await;
    let producer = target.producer(&[]).await;
    producer.send(target.record().key("ada").value(vec![7; 1_048_400]).header("trace", "abc")).await.unwrap();

    let runner = target.member().build().await.unwrap().into_runner();
    let handle = runner.handle();
    let runner = runner.dead_letters(DeadLetters::new(producer.clone(), &*dead));
    let runner = runner.shutdown_on(async move { handle.wait_until_caught_up().await.unwrap() });
    runner.run(|_| async { Err("it is bad") }).await.unwrap();

    assert_eq!(target.committed(0).await, Some(1));
    let letter = letters_in(target, &dead, 1).await.remove(0);
    assert_eq!((text(letter.key()), letter.value().unwrap().len()), ("ada", 524_200));
    let headers = ["trace", "dead-letter.cause", "dead-letter.truncated"].map(|name| header(&letter, name));
    assert_eq!(headers, [Some("abc"), Some("it is bad"), Some("value")]);
    producer.close().await.unwrap();
}

pub async fn a_dead_letter_is_cut_to_fit_its_topic_and_says_what_was_cut(target: &Target) {
    target.create(1, &[]).await;
    let dead = format!("{}-dead", target.topic);
    let small = NewTopic::new(&dead).partitions(1).set("max.message.bytes", "2000").set("cleanup.policy", "compact");
    target.client.admin().create_topic(small).await.unwrap();

    let (huge, long_cause) = (vec![7; 100_000], "\u{1f4a5}".repeat(5000));
    let plain = || target.record().key("key").value("value");
    let cases = [
        (plain().header("trace", "abc"), "bad", None),
        (plain().value(&huge).header("trace", "abc"), "bad", Some("value")),
        (plain().key(&huge).header("trace", "abc"), "bad", Some("key")),
        (plain().header("huge", &huge).header("trace", "abc"), "bad", Some("headers")),
        ((0..9000).fold(plain().header("trace", "abc"), |record, _| record.header("", "")), "bad", Some("headers")),
        (plain().header("trace", "abc"), &long_cause, Some("cause")),
        (plain().key(&huge).value(&huge).header("trace", "abc"), &long_cause, Some("key,value,cause")),
    ];
    let producer = target.producer(&[]).await;
    let dead_letters = DeadLetters::new(producer.clone(), &*dead);
    let mut consumer = target.reader([0]).build().await.unwrap();
    for (offset, (record, cause, truncated)) in cases.into_iter().enumerate() {
        producer.send(record).await.unwrap();
        let source = take(&mut consumer, 1).await.remove(0);
        dead_letters.send(&source, cause).await.unwrap();

        let letter = letters_in(target, &dead, offset + 1).await.remove(offset);
        assert_eq!(header(&letter, "dead-letter.truncated"), truncated);
        assert_eq!(header(&letter, "dead-letter.offset"), Some(&*offset.to_string()));
        assert_eq!(header(&letter, "trace"), Some("abc"));
        assert!(source.key().unwrap().starts_with(letter.key().unwrap()));
        assert!(source.value().unwrap().starts_with(letter.value().unwrap()));
        assert!(cause.starts_with(header(&letter, "dead-letter.cause").unwrap()));
    }
    // The attempts that were refused must not count as lost records.
    producer.close().await.unwrap();
}
