//! The ordinary ways in which people write a consumer, with their error paths.
//!
//! A program that returns drops its tasks, as a process that exits does.

use std::{panic::AssertUnwindSafe, sync::Arc, time::Duration};

use futures::FutureExt;
use ottla::{
    BoxError, Client, Consumer, ConsumerHandle, ErrorKind, HandlerError, OwnedRecord, PartitionStream, Processor,
    Record, Records, Step,
};
use tokio::{sync::mpsc, task::JoinSet, time::timeout};

use super::{instance::Instance, world::RESULTS};
use crate::chance::{millis, one_in, pause, pick};

type Exit = Result<(), BoxError>;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Program {
    PollLoop,
    LogAndGoOn,
    LogAndRetry,
    CatchPanics,
    ManualCommits,
    BatchingSink,
    RecordWorker,
    PollWorker,
    TaskPerRecord,
    Stream,
    PartitionStreams,
    Runner,
    Processor,
}

impl Program {
    pub(super) const ALL: [Self; 13] = [
        Self::PollLoop,
        Self::LogAndGoOn,
        Self::LogAndRetry,
        Self::CatchPanics,
        Self::ManualCommits,
        Self::BatchingSink,
        Self::RecordWorker,
        Self::PollWorker,
        Self::TaskPerRecord,
        Self::Stream,
        Self::PartitionStreams,
        Self::Runner,
        Self::Processor,
    ];

    pub(super) async fn run(self, instance: Arc<Instance>) -> Exit {
        let client = instance.connect().await?;
        if self == Self::Processor {
            return processor(&instance, &client).await;
        }
        let mut builder = instance.consumer(&client);
        if self == Self::ManualCommits && !one_in(3) {
            builder = builder.auto_commit(false);
        }
        let consumer = builder.build().await?;
        let mut watcher = JoinSet::new();
        if one_in(2) {
            watcher.spawn(instance.clone().report_assignment(consumer.handle()));
        }
        match self {
            Self::PollLoop => poll_loop(&instance, consumer).await,
            Self::LogAndGoOn => log_and_go_on(&instance, consumer).await,
            Self::LogAndRetry => log_and_retry(&instance, consumer).await,
            Self::CatchPanics => catch_panics(&instance, consumer).await,
            Self::ManualCommits => manual_commits(&instance, consumer).await,
            Self::BatchingSink => batching_sink(&instance, consumer).await,
            Self::RecordWorker => record_worker(&instance, consumer).await,
            Self::PollWorker => poll_worker(&instance, consumer).await,
            Self::TaskPerRecord => task_per_record(&instance, consumer).await,
            Self::Stream => stream(&instance, consumer).await,
            Self::PartitionStreams => partition_streams(&instance, consumer).await,
            Self::Runner => runner(&instance, consumer).await,
            Self::Processor => unreachable!("a processor builds its own consumer"),
        }
    }
}

async fn process_all(instance: &Instance, records: &Records) -> Exit {
    for record in records {
        instance.process(record.value()).await?;
    }
    Ok(())
}

/// The README's loop. It stops in the middle of a poll, and keeps copies of records for good.
async fn poll_loop(instance: &Instance, mut consumer: Consumer) -> Exit {
    let mut cache = Vec::new();
    while let Some(records) = instance.poll(&mut consumer).await? {
        for record in &records {
            if instance.is_signalled() {
                break;
            }
            instance.process(record.value()).await?;
            cache.push(record.detach());
        }
    }
    Ok(consumer.close().await?)
}

/// A record that fails or takes too long is given up, and the rest of its poll is dropped unseen.
async fn log_and_go_on(instance: &Instance, mut consumer: Consumer) -> Exit {
    while let Some(records) = instance.poll(&mut consumer).await? {
        for record in &records {
            let patience = if instance.misbehaves(4) { millis(0..=1000) } else { Duration::MAX };
            if !matches!(timeout(patience, instance.process(record.value())).await, Ok(Ok(()))) {
                instance.give_up_on(record.value());
                break;
            }
        }
    }
    Ok(consumer.close().await?)
}

async fn log_and_retry(instance: &Instance, mut consumer: Consumer) -> Exit {
    while let Some(records) = instance.poll(&mut consumer).await? {
        if process_all(instance, &records).await.is_err() {
            records.retry();
            pause(0..=3000).await;
        }
    }
    Ok(consumer.close().await?)
}

/// A failure is a panic, which unwinds through the poll and is caught in the polling task.
async fn catch_panics(instance: &Instance, mut consumer: Consumer) -> Exit {
    while let Some(records) = instance.poll(&mut consumer).await? {
        let handler = async move {
            let records = records;
            if let Err(error) = process_all(instance, &records).await {
                // Unlike `panic!`, this prints nothing.
                std::panic::resume_unwind(Box::new(error));
            }
        };
        if AssertUnwindSafe(handler).catch_unwind().await.is_err() {
            pause(0..=3000).await;
        }
    }
    Ok(consumer.close().await?)
}

/// After a failure it commits what is done, and then exits or gives the poll back.
async fn manual_commits(instance: &Instance, mut consumer: Consumer) -> Exit {
    while let Some(records) = instance.poll(&mut consumer).await? {
        let mut done = 0;
        for record in &records {
            if instance.process(record.value()).await.is_err() {
                break;
            }
            done += 1;
        }
        let is_whole = done == records.len();
        let offsets = if is_whole { (&records).into() } else { records.offsets_after(done) };
        if let Err(error) = consumer.commit(offsets).await {
            instance.on_error(error).await?;
        }
        if !is_whole && one_in(2) {
            return Err("a record fails".into());
        } else if !is_whole {
            records.retry();
        }
    }
    Ok(consumer.close().await?)
}

/// One task gathers polls, or their records, and writes them when there are enough or no more come.
async fn batching_sink(instance: &Instance, mut consumer: Consumer) -> Exit {
    let keeps_polls = one_in(2);
    let mut polls: Vec<Records> = Vec::new();
    let mut owned: Vec<OwnedRecord> = Vec::new();
    loop {
        let held = owned.len() + polls.iter().map(Records::len).sum::<usize>();
        let patience = match held {
            0 => Duration::MAX,
            _ => Duration::from_secs(8),
        };
        if held < 20 {
            match timeout(patience, instance.poll(&mut consumer)).await {
                Ok(polled) => {
                    let Some(records) = polled? else { break };
                    if keeps_polls {
                        polls.push(records);
                    } else {
                        owned.extend(records.iter().map(|record| record.to_owned()));
                    }
                    continue;
                }
                Err(_no_more_come) => {}
            }
        }
        for records in polls.drain(..) {
            process_all(instance, &records).await?;
        }
        for record in owned.drain(..) {
            instance.process(record.value()).await?;
        }
    }
    drop((polls, owned));
    Ok(consumer.close().await?)
}

/// Owned records go down a channel. After a failure the worker drops the record, and goes on or dies.
async fn record_worker(instance: &Arc<Instance>, mut consumer: Consumer) -> Exit {
    let (sender, mut receiver) = mpsc::channel::<OwnedRecord>(pick(&[1, 16, 1000]));
    let mut worker = JoinSet::new();
    let own = instance.clone();
    worker.spawn(async move {
        while let Some(record) = receiver.recv().await {
            match own.process(record.value()).await {
                Ok(()) => record.ack(),
                Err(_) if one_in(3) => return,
                Err(_) => {}
            }
        }
    });
    while let Some(records) = instance.poll(&mut consumer).await? {
        for record in &records {
            sender.send(record.to_owned()).await.map_err(|_| "the worker is gone")?;
        }
    }
    drop(sender);
    worker.join_all().await;
    Ok(consumer.close().await?)
}

/// Whole polls go down a channel. The worker acknowledges or commits each, or after a failure drops it or gives it back.
async fn poll_worker(instance: &Arc<Instance>, mut consumer: Consumer) -> Exit {
    let (sender, mut receiver) = mpsc::channel::<Records>(pick(&[1, 4]));
    let mut worker = JoinSet::new();
    let own = instance.clone();
    let handle = consumer.handle();
    // A commit covers all earlier polls too, so a worker that commits must not go on after a failure.
    let commits = one_in(3);
    worker.spawn(async move {
        while let Some(records) = receiver.recv().await {
            match process_all(&own, &records).await {
                Ok(()) if commits => handle.commit(&records).await.unwrap_or_else(|error| own.note_error(&error)),
                Ok(()) => records.ack(),
                Err(_) if commits => return,
                Err(_) if one_in(2) => records.retry(),
                Err(_) => {}
            }
        }
    });
    while let Some(records) = instance.poll(&mut consumer).await? {
        sender.send(records).await.map_err(|_| "the worker is gone")?;
    }
    drop(sender);
    worker.join_all().await;
    Ok(consumer.close().await?)
}

/// Each record gets a task. The tasks are aborted now and then, and before the consumer is closed.
async fn task_per_record(instance: &Arc<Instance>, mut consumer: Consumer) -> Exit {
    let mut tasks = JoinSet::new();
    while let Some(records) = instance.poll(&mut consumer).await? {
        for record in &records {
            let record = record.to_owned();
            let own = instance.clone();
            tasks.spawn(async move {
                if own.process(record.value()).await.is_ok() {
                    record.ack();
                }
            });
        }
        if instance.misbehaves(10) {
            tasks.abort_all();
        }
        while tasks.try_join_next().is_some() {}
    }
    tasks.shutdown().await;
    Ok(consumer.close().await?)
}

/// A message that is dropped pauses its partition, so a program that goes on resumes it.
async fn on_stream_error(instance: &Instance, consumer: &ConsumerHandle, error: ottla::Error) -> Exit {
    let paused = error.partition().filter(|_| error.kind() == ErrorKind::Unacknowledged).cloned();
    instance.on_error(error).await?;
    if let Some(partition) = paused {
        // It fails if the partition has moved meanwhile.
        let _ = consumer.resume(partition).await;
    }
    Ok(())
}

async fn stream(instance: &Arc<Instance>, consumer: Consumer) -> Exit {
    let mut stream = consumer.into_stream();
    let mut tasks = JoinSet::new();
    while let Some(next) = instance.unless_signalled(stream.recv()).await {
        match next {
            Ok(message) => {
                let own = instance.clone();
                tasks.spawn(async move {
                    if own.process(message.value()).await.is_ok() {
                        message.ack();
                    }
                });
            }
            Err(error) => on_stream_error(instance, &stream.handle(), error).await?,
        }
        while tasks.try_join_next().is_some() {}
    }
    if one_in(2) {
        stream.drain().await?;
    }
    Ok(stream.close().await?)
}

async fn partition_streams(instance: &Arc<Instance>, consumer: Consumer) -> Exit {
    async fn read(instance: Arc<Instance>, mut stream: PartitionStream) -> Exit {
        while let Some(message) = stream.recv().await? {
            instance.process(message.value()).await?;
            message.ack();
        }
        Ok(())
    }

    let mut partitions = consumer.into_partition_streams();
    let mut tasks = JoinSet::new();
    while let Some(next) = instance.unless_signalled(partitions.recv()).await {
        match next {
            Ok(stream) => drop(tasks.spawn(read(instance.clone(), stream))),
            Err(error) => on_stream_error(instance, &partitions.handle(), error).await?,
        }
    }
    Ok(partitions.close().await?)
}

async fn runner(instance: &Arc<Instance>, consumer: Consumer) -> Exit {
    let own = instance.clone();
    let signal = async move { own.unless_signalled(std::future::pending::<()>()).await };
    let runner = consumer.into_runner().concurrency(pick(&[1, 8])).retries(pick(&[0, 2])).shutdown_on(signal);
    let own = instance.clone();
    let handler = move |record: OwnedRecord| {
        let own = own.clone();
        async move {
            let outcome = own.process(record.value()).await;
            outcome.map_err(|error| if one_in(2) { HandlerError::transient(error).into() } else { error })
        }
    };
    Ok(runner.run(handler).await.inspect_err(|error| instance.note_error(error))?)
}

/// A record counts as processed when its copy is committed to [`RESULTS`].
async fn processor(instance: &Instance, client: &Client) -> Exit {
    let output = client.producer().transactional_id(&instance.transactional_id()).build_transactional().await?;
    let mut processor = Processor::new(instance.consumer(client), output).await?;
    while let Some(next) = instance.unless_signalled(processor.next_step()).await {
        let outcome = match next {
            Ok(step) => take_step(instance, step).await,
            Err(error) => Err(error),
        };
        if let Err(error) = outcome {
            instance.on_error(error).await?;
        }
    }
    Ok(processor.close().await?)
}

/// It drops the step after a failure, and sometimes commits before it has reached the step's end.
async fn take_step(instance: &Instance, step: Step<'_>) -> ottla::Result<()> {
    for record in step.records() {
        let Ok(value) = instance.work_on(record.value()).await else { return Ok(()) };
        step.enqueue(Record::to(RESULTS).value(value.to_string())).await?;
        if instance.misbehaves(15) {
            break;
        }
    }
    step.commit().await.map(drop)
}
