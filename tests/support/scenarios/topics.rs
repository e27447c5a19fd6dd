use std::time::Duration;

use ottla::{Client, ErrorCode, ErrorKind, Event, NewTopic, OffsetReset, Record, SkipReason};

use crate::{Target, events_until_assigned, read};

async fn client_that_creates_nothing(target: &Target) -> Client {
    Client::builder().endpoint(&target.endpoint).allow_auto_create_topics(false).connect().await.unwrap()
}

pub async fn topics_are_created_grown_and_deleted_and_refusals_name_their_cause(target: &Target) {
    let (admin, producer) = (target.client.admin(), target.producer(&[]).await);
    target.create(2, &[]).await;
    let error = producer.send(target.record().partition(2)).await.unwrap_err();
    assert!(error.kind() == ErrorKind::UnknownTopicOrPartition && error.to_string().contains("0 to 1"), "{error}");
    admin.create_partitions(&target.topic, 3).await.unwrap();
    assert_eq!(producer.send(target.record().partition(2)).await.unwrap().partition(), 2);
    assert_eq!(producer.partition_count(&target.topic).await.unwrap(), 3);
    producer.close().await.unwrap();

    let another = || NewTopic::new(format!("{}-refused", target.topic));
    for (refusal, code) in [
        (admin.create_topic(NewTopic::new(&target.topic)).await, ErrorCode::TOPIC_ALREADY_EXISTS),
        (admin.create_topic(another().replication_factor(9)).await, ErrorCode::INVALID_REPLICATION_FACTOR),
        (admin.create_topic(another().set("colour", "red")).await, ErrorCode::INVALID_CONFIG),
        (admin.create_partitions(&target.topic, 1).await, ErrorCode::INVALID_PARTITIONS),
        (admin.delete_topic("never-created").await, ErrorCode::UNKNOWN_TOPIC_OR_PARTITION),
    ] {
        assert_eq!(refusal.unwrap_err().code(), Some(code));
    }
    admin.delete_topic(&target.topic).await.unwrap();
}

pub async fn a_send_to_a_topic_that_cannot_be_created_says_so(target: &Target) {
    let client = client_that_creates_nothing(target).await;
    let producer = client.producer().max_block(Duration::from_secs(2)).build().await.unwrap();
    let error = producer.send(target.record()).await.unwrap_err();
    assert_eq!((error.kind(), error.may_have_been_written()), (ErrorKind::UnknownTopicOrPartition, false), "{error}");
    assert!(
        [&target.topic, "does not exist", "max.block.ms"].iter().all(|part| error.to_string().contains(part)),
        "{error}"
    );
    assert_eq!(producer.send(Record::to("no spaces")).await.unwrap_err().kind(), ErrorKind::InvalidInput);
}

pub async fn a_deleted_topic_comes_back_only_for_a_send_to_it(target: &Target) {
    target.create(3, &[]).await;
    let admin = target.client.admin();
    let client = target.watchful_client().await;
    let producer = client.producer().build().await.unwrap();
    let mut member = target.grouped_on(&client).subscribe([&target.topic]).build().await.unwrap();
    producer.send(target.record().value("0")).await.unwrap();
    assert_eq!(read(&mut member, 1).await, [0]);

    admin.delete_topic(&target.topic).await.unwrap();
    let mut latecomer = client.consumer().assign([(&*target.topic, 0)]).build().await.unwrap();
    producer.send(Record::to(format!("{}-new", target.topic))).await.unwrap();
    let (from_member, from_latecomer) =
        tokio::join!(member.poll_timeout(Duration::from_secs(2)), latecomer.poll_timeout(Duration::from_secs(2)));
    assert!(from_member.unwrap().is_empty() && from_latecomer.unwrap().is_empty());
    let error = admin.describe_topic(&target.topic).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::UnknownTopicOrPartition);

    assert_eq!(producer.send(target.record()).await.unwrap().offset(), 0);

    // This producer's metadata still lists the topic, so the record is already in a batch when the broker refuses it.
    drop((member, latecomer, producer));
    let unaware = Client::connect(&target.endpoint).await.unwrap().producer().build().await.unwrap();
    assert_eq!(unaware.send(target.record()).await.unwrap().offset(), 1);
    admin.delete_topic(&target.topic).await.unwrap();
    assert_eq!(unaware.send(target.record()).await.unwrap().offset(), 0);
}

pub async fn a_consumer_waits_for_its_topic_and_misses_none_of_it(target: &Target) {
    let client = client_that_creates_nothing(target).await;
    let builder = client.consumer().group(&target.group).subscribe([&target.topic]);
    let mut consumer = builder.auto_offset_reset(OffsetReset::Latest).build().await.unwrap();
    events_until_assigned(&mut consumer, 0).await;
    target.create(1, &[]).await;
    target.fill(0, 0..3).await;
    assert_eq!(read(&mut consumer, 3).await, [0, 1, 2]);
}

pub async fn live_clients_carry_on_when_their_topic_is_deleted_and_made_again(target: &Target) {
    target.create(1, &[]).await;
    let client = client_that_creates_nothing(target).await;
    let producer = client.producer().build().await.unwrap();
    let mut consumer =
        client.consumer().assign([(&*target.topic, 0)]).auto_offset_reset(OffsetReset::Earliest).build().await.unwrap();
    for number in 0..5 {
        producer.send(target.record().value(number.to_string())).await.unwrap();
    }
    assert_eq!(read(&mut consumer, 5).await, [0, 1, 2, 3, 4]);

    target.client.admin().delete_topic(&target.topic).await.unwrap();
    // With ZooKeeper, a name stays taken for a moment after its topic has gone from the metadata.
    while let Err(error) = target.client.admin().create_topic(NewTopic::new(&target.topic)).await {
        assert_eq!(error.code(), Some(ErrorCode::TOPIC_ALREADY_EXISTS));
    }
    assert_eq!(producer.send(target.record().value("10")).await.unwrap().offset(), 0);
    let Event::Skipped(skipped) = consumer.next_event().await.unwrap() else { panic!("expected a skip") };
    assert_eq!((skipped.from_offset(), skipped.to_offset(), skipped.reason()), (5, 0, SkipReason::TopicRecreated));
    assert_eq!(read(&mut consumer, 1).await, [10]);
}
