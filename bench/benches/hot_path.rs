//! The functions that run for every record or every batch.
//!
//! `cargo bench --manifest-path bench/Cargo.toml`

use std::hint::black_box;

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use ottla::{Client, Compression, Record, TopicPartition};
use ottla_protocol::{
    batch::{Batch, BatchBuilder, HEADER_BYTES, NewRecord},
    compression::{Compressor, Decompressor},
    consumed::Run,
};

const RECORDS: usize = 1000;

fn pairs(data: &[u8]) -> impl Iterator<Item = (&[u8], &[u8])> {
    data.chunks_exact(116).take(RECORDS).map(|record| record.split_at(16))
}

fn encode(data: &[u8]) -> BatchBuilder {
    let mut builder = BatchBuilder::with_capacity(RECORDS * 130);
    pairs(data).for_each(|(key, value)| builder.push(&NewRecord::new(1, Some(key), Some(value), ())));
    builder
}

fn batches(criterion: &mut Criterion) {
    let (data, mut group) = (ottla_bench::records(100), criterion.benchmark_group("batch"));
    let builder = encode(&data);
    let sealed = bytes::Bytes::from(builder.clone().finish(builder.header()));
    let (batch, partition) = (Batch::parse(&sealed).unwrap(), TopicPartition::new("t", 0));
    let validate = || Run::new(partition.clone(), batch.header, sealed.slice(HEADER_BYTES..), 0, 0).unwrap();
    group.throughput(Throughput::Elements(RECORDS as u64));
    group.bench_function("encode", |bencher| bencher.iter(|| encode(black_box(&data))));
    group.bench_function("crc", |bencher| bencher.iter(|| black_box(&batch).verify_crc().unwrap()));
    group.bench_function("validate", |bencher| bencher.iter(validate));
    let run = validate();
    group.bench_function("iterate", |bencher| {
        bencher.iter(|| run.iter().for_each(|record| _ = black_box(record.value())))
    });
    for codec in [Compression::Gzip, Compression::Snappy, Compression::Lz4, Compression::Zstd] {
        let (mut compressor, mut decompressor) = (Compressor::new(codec, None).unwrap(), Decompressor::new(1 << 20));
        let compressed = compressor.compress(builder.payload()).unwrap().to_vec();
        group.bench_function(format!("compress {codec}"), |bencher| {
            bencher.iter(|| compressor.compress(builder.payload()).unwrap().len())
        });
        group.bench_function(format!("decompress {codec}"), |bencher| {
            bencher.iter(|| decompressor.decompress(codec, &compressed).unwrap().len())
        });
    }
}

/// A thousand records from `enqueue` to `poll`, through a broker in memory on the same thread.
fn round_trip(criterion: &mut Criterion) {
    let (data, runtime) =
        (ottla_bench::records(100), tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap());
    let (_broker, producer, mut consumer) = runtime.block_on(async {
        let builder = ottla_broker::Broker::builder().topic("t", 6).set("log.retention.check.interval.ms", 100);
        let broker =
            builder.set("log.segment.bytes", 1 << 20).set("log.retention.bytes", 8 << 20).start().await.unwrap();
        let client = Client::connect(broker.endpoint()).await.unwrap();
        let consumer = client.consumer().group("g").subscribe(["t"]).build().await.unwrap();
        consumer.wait_until_assigned().await.unwrap();
        (broker, client.producer().build().await.unwrap(), consumer)
    });
    let mut once = async || {
        for (key, value) in pairs(&data) {
            producer.enqueue(Record::to("t").key(key).value(value)).await.unwrap();
        }
        producer.flush().await.unwrap();
        let mut missing = RECORDS;
        while missing > 0 {
            missing -= consumer.poll().await.unwrap().len();
        }
    };
    let mut group = criterion.benchmark_group("client");
    group.throughput(Throughput::Elements(RECORDS as u64));
    group.bench_function("round trip", |bencher| bencher.iter(|| runtime.block_on(once())));
}

criterion_group!(benches, batches, round_trip);
criterion_main!(benches);
