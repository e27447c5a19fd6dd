//! kacrab's worker. It always runs at its best settings.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use bytes::Bytes;
use kacrab::{
    consumer::Consumer,
    producer::{Producer, ProducerRecord},
};
use ottla_bench_job::{Failure, Job, Work, Worker};

const POLL: Duration = Duration::from_millis(500);

fn main() -> Result<(), Failure> {
    Worker::serve(async |worker, topic| {
        let job = &worker.job;
        match job.work {
            Work::Produce => produce(worker, topic, producer(job).await?).await,
            Work::Send => send(worker, topic, Arc::new(producer(job).await?)).await,
            Work::Consume => consume(worker, topic, consumer(job).await?).await,
            Work::Latency => latency(worker, topic, producer(job).await?, consumer(job).await?).await,
            _ => Err("kacrab is not given this work".into()),
        }
    })
}

async fn producer(job: &Job) -> Result<Producer, Failure> {
    // With several requests in flight, deliveries fail with `Backpressure` unless a batch of every partition fits in
    // one request. So the batches are either that small, or sent one request at a time.
    let (batch_bytes, in_flight) = match job.work {
        _ if job.partitions > 50 => (16 << 10, 1),
        // On three brokers, several requests in flight are ten times slower than one.
        _ if job.value_bytes >= 100 << 10 || job.replicated => (1_000_000, 1),
        Work::Send => (16 << 10, 1),
        _ => ((960 << 10) / job.partitions, 5),
    };
    let mut builder = Producer::builder()
        .set("bootstrap.servers", &*job.brokers)
        .set("acks", "all")
        .set("enable.idempotence", "true")
        .set("compression.type", &*job.codec)
        // The default level, 9, would choose liblz4's slow mode. The other clients use a fast one.
        .set("compression.lz4.level", "1")
        .set("batch.size", batch_bytes.to_string())
        .set("max.in.flight.requests.per.connection", in_flight.to_string())
        .set("buffer.memory", (256 << 20).to_string())
        // With -1, the kernel sizes the socket's buffers.
        .set("send.buffer.bytes", "-1")
        .set("receive.buffer.bytes", "-1");
    if job.linger_ms >= 0 {
        builder = builder.set("linger.ms", job.linger_ms.to_string());
    }
    Ok(builder.build().await?)
}

async fn consumer(job: &Job) -> Result<Consumer, Failure> {
    let group = format!("{:x}", fastrand::u64(..));
    let settings = [
        ("bootstrap.servers", &*job.brokers),
        ("group.id", &group),
        ("auto.offset.reset", "earliest"),
        ("check.crcs", "true"),
        ("max.poll.records", "1000"),
        ("max.partition.fetch.bytes", "4194304"),
        ("receive.buffer.bytes", "-1"),
    ];
    Ok(Consumer::from_map(settings).await?)
}

fn record(worker: &Worker, topic: &Arc<str>, key: Option<&'static [u8]>, value: impl Into<Bytes>) -> ProducerRecord {
    let mut record = ProducerRecord::unassigned(topic.clone()).value(value);
    if let Some(key) = key {
        record = record.key(key);
    }
    for &(name, value) in worker.headers() {
        record = record.header(name, value);
    }
    record
}

async fn produce(worker: &Worker, topic: &str, producer: Producer) -> Result<(), Failure> {
    let (topic, mut records, mut pending) = (topic.into(), worker.records(0), VecDeque::new());
    let (key, value) = records.next().ok_or("no data")?;
    producer.send(record(worker, &topic, key, value))?.await?;
    // `send` spins on its thread while the buffer is full, so the window keeps well within the buffer.
    let most_records = if worker.job.partitions > 50 { 100_000 } else { 50_000 };
    let window = most_records.min((32 << 20) / worker.job.value_bytes);
    let (run, mut count) = (worker.start(), 0);
    while run.goes_on(count) {
        for (key, value) in records.by_ref().take(worker.chunk()) {
            pending.push_back(producer.send(record(worker, &topic, key, value))?);
        }
        for delivery in pending.drain(..pending.len().saturating_sub(window)) {
            delivery.await?;
        }
        if worker.job.single_thread {
            // Let the sender run before the window is full.
            tokio::task::yield_now().await;
        }
        count += worker.chunk();
    }
    producer.flush().await?;
    for delivery in pending {
        delivery.await?;
    }
    run.done(count);
    Ok(producer.close().await?)
}

async fn send(worker: &'static Worker, topic: &'static str, producer: Arc<Producer>) -> Result<(), Failure> {
    producer.send(record(worker, &topic.into(), None, ""))?.await?;
    let (run, mut tasks) = (worker.start(), tokio::task::JoinSet::new());
    for task in 0..worker.job.tasks {
        let (producer, topic) = (producer.clone(), topic.into());
        tasks.spawn(async move {
            let mut count = 0;
            for (key, value) in worker.records(task * 400).take_while(|_| run.goes_on(0)) {
                producer.send(record(worker, &topic, key, value))?.await?;
                count += 1;
            }
            Ok(count)
        });
    }
    run.done(tasks.join_all().await.into_iter().sum::<Result<usize, Failure>>()?);
    Ok(Arc::into_inner(producer).ok_or("a task still has the producer")?.close().await?)
}

async fn first_records(consumer: &mut Consumer, topic: &str) -> Result<usize, Failure> {
    consumer.subscribe([topic])?;
    loop {
        if let count @ 1.. = consumer.poll(POLL).await?.count() {
            return Ok(count);
        }
    }
}

async fn consume(worker: &Worker, topic: &str, mut consumer: Consumer) -> Result<(), Failure> {
    let mut count = first_records(&mut consumer, topic).await?;
    let run = worker.start();
    while run.goes_on(count) {
        for record in consumer.poll(POLL).await?.iter() {
            worker.check(record.key.as_deref(), record.value.as_deref())?;
            count += 1;
        }
    }
    run.done(count);
    consumer.close().await;
    Ok(())
}

async fn latency(
    worker: &'static Worker,
    topic: &str,
    producer: Producer,
    mut consumer: Consumer,
) -> Result<(), Failure> {
    let topic = topic.into();
    producer.send(record(worker, &topic, None, ""))?.await?;
    first_records(&mut consumer, &topic).await?;
    let receiving = tokio::spawn(async move {
        let mut ages = Vec::new();
        while ages.len() < worker.paced_records() {
            for record in consumer.poll(POLL).await?.iter() {
                ages.push(worker.age(record.value.as_deref().unwrap_or_default()));
            }
        }
        Ok::<_, Failure>((ages, consumer))
    });
    let send = async |key: Option<&'static [u8]>, value: Vec<u8>| {
        drop(producer.send(record(worker, &topic, key, value))?);
        Ok(())
    };
    let run = worker.send_paced(send).await?;
    let (ages, consumer) = receiving.await??;
    run.done_with_latencies(ages);
    consumer.close().await;
    Ok(producer.close().await?)
}
