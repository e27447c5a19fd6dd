//! What the consumer makes of the bytes that it is sent.

use std::{io::Write, time::Duration};

use bytes::Bytes;
use ottla::{Compression, ConsumerBuilder, ErrorCode, ErrorKind, OffsetReset};
use ottla_broker::{ApiKey, Fault};
use ottla_protocol::{
    batch::{BatchBuilder, HEADER_BYTES, NewRecord},
    messages::{
        fetch::{FetchRequest, FetchResponse},
        list_offsets::ListOffsetsRequest,
    },
};
use ottla_tests::{Inspector, Tap, Target, idle, read};

async fn tapped(target: &Target, partitions: i32) -> (Tap, ConsumerBuilder) {
    let tap = Tap::new(&target.endpoint);
    let builder = tap.client().build().await.unwrap().consumer().auto_offset_reset(OffsetReset::Earliest);
    (tap, builder.assign((0..partitions).map(|partition| (&*target.topic, partition))))
}

fn records_of(response: &mut FetchResponse, partition: i32) -> Option<&mut Bytes> {
    let mut partitions = response.responses.iter_mut().flat_map(|topic| &mut topic.partitions);
    partitions.find(|data| data.partition_index == partition)?.records.as_mut().filter(|records| !records.is_empty())
}

/// A batch of the numbers 0 to 2,999 whose payload is compressed by `compress`, as another client might.
fn foreign_batch(codec: Compression, compress: impl FnOnce(&[u8]) -> Vec<u8>) -> Vec<u8> {
    let mut builder = BatchBuilder::default();
    (0..3000).for_each(|number| builder.push(&NewRecord::new(1, None, Some(format!("{number:40}").as_bytes()), ())));
    let mut batch = [vec![0; HEADER_BYTES], compress(builder.payload())].concat();
    let mut header = builder.header();
    header.attributes = header.attributes.with_compression(codec);
    header.write(&mut batch);
    batch
}

#[tokio::test(start_paused = true)]
async fn batches_as_other_clients_compress_them_are_stored_and_read() {
    let raw = |bytes: &[u8]| snap::raw::Encoder::new().compress_vec(bytes).unwrap();
    // Chunks of this size cut records in two.
    let xerial = |versions: [u8; 8], payload: &[u8]| {
        let chunks = payload
            .chunks(1001)
            .map(raw)
            .flat_map(|chunk| [(chunk.len() as u32).to_be_bytes().to_vec(), chunk].concat());
        b"\x82SNAPPY\0".iter().copied().chain(versions).chain(chunks).collect()
    };
    let streamed =
        |payload: &[u8]| payload.chunks(50_000).flat_map(|part| zstd::stream::encode_all(part, 1).unwrap()).collect();
    for batch in [
        foreign_batch(Compression::Snappy, raw),
        foreign_batch(Compression::Snappy, |payload| xerial([0, 0, 0, 1, 0, 0, 0, 1], payload)),
        foreign_batch(Compression::Snappy, |payload| xerial([1, 0, 0, 0, 1, 0, 0, 0], payload)),
        foreign_batch(Compression::Zstd, streamed),
    ] {
        let target = Target::in_memory().await;
        target.create(1, &[("retention.ms", "-1")]).await;
        assert_eq!(Inspector::connect(&target.endpoint).await.produce(&target.topic, 0, batch).await, ErrorCode::NONE);
        assert_eq!(read(&mut target.reader([0]).build().await.unwrap(), 3000).await, Vec::from_iter(0..3000));
    }
}

#[tokio::test(start_paused = true)]
async fn the_broker_refuses_linked_lz4_blocks_as_kafka_does() {
    use lz4_flex::frame::{BlockMode, BlockSize, FrameEncoder, FrameInfo};
    let target = Target::in_memory().await;
    target.create(1, &[]).await;
    for mode in [BlockMode::Independent, BlockMode::Linked] {
        let batch = foreign_batch(Compression::Lz4, |payload| {
            let mut encoder = FrameEncoder::with_frame_info(
                FrameInfo::new().block_size(BlockSize::Max64KB).block_mode(mode),
                Vec::new(),
            );
            encoder.write_all(payload).unwrap();
            encoder.finish().unwrap()
        });
        assert_eq!(
            Inspector::connect(&target.endpoint).await.produce(&target.topic, 0, batch).await.is_ok(),
            mode == BlockMode::Independent
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_last_batch_that_is_cut_at_any_byte_is_fetched_again_and_spares_the_next_partition() {
    let target = Target::in_memory().await;
    target.create(2, &[]).await;
    target.fill(0, 0..2).await;
    target.fill(0, 2..4).await;
    target.producer(&[("compression.type", "gzip")]).await.send(target.record().partition(1).value("9")).await.unwrap();
    let last_batch_bytes = Inspector::connect(&target.endpoint).await.batches(&target.topic, 0).await[1].size();
    for cut in 1..last_batch_bytes {
        let (tap, builder) = tapped(&target, 2).await;
        let mut cut = Some(cut);
        tap.rewrite::<FetchRequest>(move |response| {
            records_of(response, 0)
                .into_iter()
                .for_each(|records| records.truncate(records.len() - cut.take().unwrap_or(0)));
        });
        let mut numbers = read(&mut builder.build().await.unwrap(), 5).await;
        numbers.sort_by_key(|number| *number == 9);
        assert_eq!(numbers, [0, 1, 2, 3, 9]);
        assert_eq!(tap.requests::<FetchRequest>()[1].1.topics[0].partitions[0].fetch_offset, 2);
    }
}

#[tokio::test(start_paused = true)]
async fn a_corrupt_batch_fails_after_the_good_records_and_pauses_its_partition_alone() {
    let target = Target::in_memory().await;
    target.create(2, &[]).await;
    target.fill(0, 0..2).await;
    target.fill(0, 2..3).await;
    let damage = |response: &mut FetchResponse| {
        if let Some(records) = records_of(response, 0) {
            *records = [&records[..records.len() - 2], b"7\0"].concat().into();
        }
    };
    let (tap, builder) = tapped(&target, 2).await;
    tap.rewrite::<FetchRequest>(damage);
    assert_eq!(read(&mut builder.clone().check_crcs(false).build().await.unwrap(), 3).await, [0, 1, 7]);

    let mut consumer = builder.build().await.unwrap();
    assert_eq!(read(&mut consumer, 2).await, [0, 1]);
    let error = consumer.poll().await.unwrap_err();
    assert_eq!((error.kind(), error.partition().unwrap().partition()), (ErrorKind::CorruptBatch, 0));
    target.fill(1, 10..11).await;
    assert_eq!(read(&mut consumer, 1).await, [10]);
    tap.rewrite::<FetchRequest>(|_| {});
    idle(&mut consumer, 2).await;
    consumer.resume(error.partition().unwrap()).await.unwrap();
    assert_eq!(read(&mut consumer, 1).await, [2]);
}

#[tokio::test(start_paused = true)]
async fn a_batch_that_decompresses_past_the_limit_is_an_error_that_names_the_setting() {
    let target = Target::in_memory().await;
    target.producer(&[("compression.type", "zstd")]).await.send(target.record().value(vec![0; 100_000])).await.unwrap();
    let error = target
        .reader([0])
        .set("max.decompressed.message.bytes", 50_000)
        .build()
        .await
        .unwrap()
        .poll()
        .await
        .unwrap_err();
    assert!(error.to_string().contains("max.decompressed.message.bytes"), "{error}");
}

#[tokio::test(start_paused = true)]
async fn outages_are_waited_out_with_no_error_loss_or_repeat() {
    let target = Target::in_memory().await;
    let mut consumer = target.reader([0]).build().await.unwrap();
    let faults = [
        Fault::on(ApiKey::FETCH).error(ErrorCode::NOT_LEADER_OR_FOLLOWER),
        Fault::on(ApiKey::FETCH).error(ErrorCode::FENCED_LEADER_EPOCH),
        Fault::on(ApiKey::FETCH).lose_reply(),
        Fault::on(ApiKey::FETCH).delay(Duration::from_secs(40)),
        Fault::on_any().disconnect(),
    ];
    for (round, fault) in (0..).zip(faults) {
        target.broker().inject(fault.times(3)).wait_for_hits(2).await;
        target.fill(0, round..round + 1).await;
        assert_eq!(read(&mut consumer, 1).await, [round]);
    }
    target.broker().restart().await.unwrap();
    target.fill(0, 5..6).await;
    assert_eq!(read(&mut consumer, 1).await, [5]);
}

#[tokio::test(start_paused = true)]
async fn prefetch_stays_within_its_budget_of_decompressed_bytes_and_evicts_what_is_paused() {
    let target = Target::in_memory().await;
    target.create(2, &[]).await;
    let producer = target.producer(&[("compression.type", "lz4"), ("batch.size", "0")]).await;
    for number in 0..100 {
        producer.enqueue(target.record().partition(0).value(format!("{number:10000}"))).await.unwrap();
    }
    producer.flush().await.unwrap();
    let mut consumer = target.reader([0, 1]).prefetch_kib(100).build().await.unwrap();
    let let_it_fill = || tokio::time::sleep(Duration::from_secs(5));
    let_it_fill().await;
    // 100 KiB hold ten of these, and the batch that crosses the line is admitted too.
    assert_eq!(read(&mut consumer, 1).await, Vec::from_iter(0..11));

    let_it_fill().await;
    consumer.pause((&*target.topic, 0)).await.unwrap();
    target.fill(1, 500..501).await;
    assert_eq!(read(&mut consumer, 1).await, [500]);
    consumer.resume((&*target.topic, 0)).await.unwrap();
    assert_eq!(read(&mut consumer, 89).await, Vec::from_iter(11..100));
}

#[tokio::test(start_paused = true)]
async fn a_seek_does_not_wait_for_a_parked_fetch_and_a_paused_consumer_fetches_nothing() {
    let target = Target::in_memory().await;
    target.fill(0, 0..1).await;
    let mut consumer = target.reader([0]).fetch_max_wait(Duration::from_secs(20)).build().await.unwrap();
    read(&mut consumer, 1).await;
    idle(&mut consumer, 2).await;
    consumer.seek((&*target.topic, 0), 0).await.unwrap();
    assert_eq!(consumer.poll_timeout(Duration::from_millis(1)).await.unwrap().len(), 1);

    idle(&mut consumer, 2).await;
    consumer.pause((&*target.topic, 0)).await.unwrap();
    let fetches = target.broker().inject(Fault::on(ApiKey::FETCH).until_released());
    assert!(consumer.poll_timeout(Duration::from_secs(100)).await.unwrap().is_empty());
    assert_eq!(fetches.hits(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_log_that_shrinks_under_the_prefetch_costs_no_record_that_still_exists() {
    let target = Target::in_memory().await;
    target.fill(0, 0..9).await;
    let (tap, builder) = tapped(&target, 1).await;
    tap.rewrite::<ListOffsetsRequest>(|response| response.topics[0].partitions[0].offset = 7);
    let out_of_range = target.broker().inject(Fault::on(ApiKey::FETCH).after(1).error(ErrorCode::OFFSET_OUT_OF_RANGE));
    let mut consumer = builder.auto_offset_reset(OffsetReset::Latest).max_poll_records(2).build().await.unwrap();
    consumer.seek((&*target.topic, 0), 0).await.unwrap();
    assert_eq!(read(&mut consumer, 2).await, [0, 1]);
    out_of_range.wait_for_hits(1).await;
    tokio::time::sleep(Duration::from_secs(2)).await;
    assert_eq!(read(&mut consumer, 7).await, Vec::from_iter(2..9));
}

#[tokio::test(start_paused = true)]
async fn answers_that_never_advance_cause_no_spin() {
    let target = Target::in_memory().await;
    target.fill(0, 0..1).await;
    let (tap, builder) = tapped(&target, 1).await;
    tap.rewrite::<FetchRequest>(|response| {
        if let Some(records) = records_of(response, 0) {
            records.truncate(65);
        }
    });
    assert_eq!(builder.build().await.unwrap().poll().await.unwrap_err().kind(), ErrorKind::CorruptBatch);

    let refusals =
        target.broker().inject(Fault::on(ApiKey::FETCH).error(ErrorCode::OFFSET_OUT_OF_RANGE).until_released());
    idle(&mut target.reader([0]).build().await.unwrap(), 2).await;
    assert!(refusals.hits() < 10);
}
