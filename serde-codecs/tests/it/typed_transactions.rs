//! Typed records in transactions and in a processor's steps.

use futures::FutureExt;
use ottla::{Processor, Record, StepOutcome, TransactionalProducer};
use ottla_codecs::{Codecs, ErrorKind, Long, TypedRecord, Utf8, Uuid};
use ottla_codecs_tests::{assert_fails, order};

use crate::world::World;

async fn transactional(world: &World) -> TransactionalProducer {
    world.client.producer().transactional_id("t").build_transactional().await.unwrap()
}

#[tokio::test(start_paused = true)]
async fn one_transaction_takes_several_types_and_a_typed_polls_offsets() {
    let world = World::start().await;
    world.send_orders(0, [1, 2]).await;
    let mut consumer =
        world.orders().consumer(world.member().set("enable.auto.commit", "false").build().await.unwrap());
    let (records, mut producer) = (consumer.poll().await.unwrap(), transactional(&world).await);

    let transaction = producer.begin().await.unwrap();
    world.orders().producer(&transaction).enqueue(TypedRecord::to("out").value(&order(3))).await.unwrap();
    Codecs::new(Utf8, Long).producer(&transaction).send(TypedRecord::to("out").value(&4)).await.unwrap();
    transaction.add_offsets(&consumer, &records).await.unwrap();
    transaction.commit().await.unwrap();
    assert_eq!((world.read("out").await.len(), world.committed().await), (2, 2));
}

#[tokio::test(start_paused = true)]
async fn a_record_that_is_not_encoded_dooms_its_transaction() {
    let world = World::start().await;
    let mut producer = transactional(&world).await;
    world.registry.set_available(false);
    for is_outage in [false, true] {
        let transaction = producer.begin().await.unwrap();
        transaction.enqueue(Record::to("out").value("half")).await.unwrap();
        if is_outage {
            world.orders().producer(&transaction).enqueue(TypedRecord::to("out").value(&order(1))).await.unwrap_err();
        } else {
            let ids = Codecs::new(Utf8, Uuid::<u8>::new());
            assert_fails(
                ids.producer(&transaction).send(TypedRecord::to("out").value(&1)).await,
                ErrorKind::Encode,
                "UUID",
            );
        }
        let error = transaction.commit().await.unwrap_err();
        assert_eq!((error.kind(), error.is_retriable()), (ottla::ErrorKind::TransactionAborted, is_outage), "{error}");
    }
    assert!(world.read("out").await.is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_step_whose_output_meets_an_outage_or_is_cancelled_is_made_again() {
    let world = World::start().await;
    world.send_orders(0, [1]).await;
    let (input, output) = (world.orders(), world.orders());
    let mut processor = Processor::new(world.member(), transactional(&world).await).await.unwrap();
    for round in ["outage", "cancelled", "whole"] {
        let step = processor.next_step().await.unwrap();
        let received = input.decode_all(step.records()).await.unwrap().remove(0).unwrap();
        world.registry.set_available(round != "outage");
        let producer = output.producer(&step);
        let enqueue = producer.enqueue(TypedRecord::to("out").optional_value(received.value()));
        match round {
            "cancelled" => assert!(enqueue.now_or_never().is_none()),
            _ => enqueue.await.unwrap(),
        }
        let expected = if round == "whole" { StepOutcome::Committed } else { StepOutcome::Aborted };
        assert_eq!(step.commit().await.unwrap(), expected, "{round}");
    }
    let written = world.read("out").await;
    assert_eq!((written.len(), world.committed().await), (1, 1));
    assert_eq!(input.decode(written[0].clone()).await.unwrap().unwrap().value(), Some(&order(1)));
}

#[tokio::test(start_paused = true)]
async fn a_step_commits_only_the_decoded_records_that_its_loop_reached() {
    let world = World::start().await;
    world.send_orders(0, 1..=3).await;
    let mut processor = Processor::new(world.member(), transactional(&world).await).await.unwrap();
    for offset in 0..3 {
        let step = processor.next_step().await.unwrap();
        let decoded = world.orders().decode_all(step.records()).await.unwrap();
        assert_eq!(decoded.into_iter().next().unwrap().unwrap().offset(), offset);
        assert_eq!((step.commit().await.unwrap(), world.committed().await), (StepOutcome::Committed, offset + 1));
    }
}
