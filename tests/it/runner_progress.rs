//! A runner goes on past stuck keys and failing jobs, in bounded memory, and hands over in time.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use ottla::{GroupProtocol, HandlerError, OwnedRecord, Record, Runner, Seek};
use ottla_broker::Broker;
use ottla_tests::{Target, text};
use tokio::{
    task::JoinHandle,
    time::{Instant, sleep},
};

const SECOND: Duration = Duration::from_secs(1);
const PROTOCOLS: [GroupProtocol; 2] = [GroupProtocol::Classic, GroupProtocol::Consumer];

async fn target(protocol: GroupProtocol, partitions: i32) -> Target {
    let mut target = Target::in_memory().await;
    target.protocol = protocol;
    target.create(partitions, &[]).await;
    target
}

async fn fill(target: &Target, partition: i32, count: i64, value_bytes: usize, key: impl Fn(i64) -> String) {
    let producer = target.producer(&[]).await;
    let value = vec![0; value_bytes];
    for offset in 0..count {
        producer.enqueue(target.record().partition(partition).key(key(offset)).value(&value)).await.unwrap();
    }
    producer.close().await.unwrap();
}

fn unique(offset: i64) -> String {
    offset.to_string()
}

/// Every other record has one of five keys, which fall ever further behind the rest.
fn five_busy_keys(offset: i64) -> String {
    if offset % 2 == 0 { format!("busy-{}", offset % 10) } else { unique(offset) }
}

async fn runner(target: &Target) -> Runner {
    target.member().build().await.unwrap().into_runner()
}

#[derive(Debug, Clone)]
struct Finished {
    partition: i32,
    offset: i64,
    key: String,
}

/// The jobs that some runners have finished, in order.
#[derive(Debug, Clone, Default)]
struct Journal(Arc<Mutex<Vec<Finished>>>);

impl Journal {
    /// Runs jobs that each take `duration`, and then fail with a transient error if `fails` says so.
    fn run(
        &self,
        runner: Runner,
        duration: Duration,
        fails: impl Fn(&OwnedRecord) -> bool + Send + Sync + 'static,
    ) -> JoinHandle<ottla::Result<()>> {
        let journal = self.clone();
        tokio::spawn(runner.run(move |record| {
            let (journal, fails) = (journal.clone(), fails(&record));
            async move {
                if !duration.is_zero() {
                    sleep(duration).await;
                }
                if fails {
                    return Err(HandlerError::transient("it is locked"));
                }
                let key = text(record.key()).to_owned();
                journal.0.lock().unwrap().push(Finished {
                    partition: record.partition(),
                    offset: record.offset(),
                    key,
                });
                Ok(())
            }
        }))
    }

    fn count(&self, test: impl Fn(&Finished) -> bool) -> usize {
        self.0.lock().unwrap().iter().filter(|job| test(job)).count()
    }

    fn total(&self) -> usize {
        self.count(|_| true)
    }

    /// Asserts that there are `count` jobs, and that each key's offsets ascend, so that none ran twice.
    fn assert_each_once_and_in_order(&self, count: usize) {
        let mut latest = BTreeMap::new();
        for job in self.0.lock().unwrap().iter() {
            let before = latest.insert((job.partition, job.key.clone()), job.offset);
            assert!(before < Some(job.offset), "{job:?} came after offset {before:?}");
        }
        assert_eq!(self.total(), count);
    }
}

/// Fails the records with the key `stuck` for the next minute.
fn stuck_for_a_minute() -> impl Fn(&OwnedRecord) -> bool + use<> {
    let end = Instant::now() + 60 * SECOND;
    move |record| record.key() == Some(b"stuck") && Instant::now() < end
}

#[tokio::test(start_paused = true)]
async fn a_stuck_key_with_3000_records_behind_it_holds_up_no_other_key_partition_or_topic() {
    for (protocol, concurrency) in PROTOCOLS.into_iter().zip([1, 8]) {
        let target = target(protocol, 2).await;
        let other = target.create_other(1).await;
        fill(&target, 0, 3100, 10, |offset| if offset < 3000 { "stuck".into() } else { unique(offset) }).await;
        let consumer = target.member().subscribe([&other]).build().await.unwrap();
        let journal = Journal::default();
        journal.run(consumer.into_runner().concurrency(concurrency), Duration::ZERO, stuck_for_a_minute());
        sleep(SECOND).await;
        assert_eq!(journal.total(), 100);

        fill(&target, 1, 100, 10, unique).await;
        target.producer(&[]).await.send(Record::to(&other).key("other")).await.unwrap();
        sleep(10 * SECOND).await;
        assert_eq!(journal.total(), 201);
        assert_eq!((target.committed(0).await, target.committed(1).await), (Some(0), Some(100)));
        sleep(100 * SECOND).await;
        journal.assert_each_once_and_in_order(3201);
        assert_eq!(target.committed(0).await, Some(3100));
    }
}

#[tokio::test(start_paused = true)]
async fn a_stuck_partition_is_read_only_up_to_its_window_or_its_bytes_and_the_others_go_on() {
    // Each limit comes long before the partition's end, and leaves more behind it than can be prefetched.
    for (value_bytes, records, limit) in [(500, 2000, 200..=200), (50_000, 40, 7..=12)] {
        for protocol in PROTOCOLS {
            let target = target(protocol, 3).await;
            for partition in 0..2 {
                fill(&target, partition, records, value_bytes, |_| "stuck".into()).await;
            }
            let consumer = target.member().max_unacknowledged(100).prefetch_kib(512).build().await.unwrap();
            let (handle, journal) = (consumer.handle(), Journal::default());
            journal.run(consumer.into_runner().concurrency(4), Duration::ZERO, stuck_for_a_minute());
            sleep(5 * SECOND).await;
            fill(&target, 2, 100, 50_000, unique).await;
            sleep(5 * SECOND).await;
            assert_eq!(journal.total(), 100, "{protocol:?} with values of {value_bytes} bytes");

            let mut read = 0;
            for partition in 0..2 {
                read += handle.position((&*target.topic, partition)).await.unwrap();
            }
            assert!(limit.contains(&read), "{read} records of {value_bytes} bytes were read");
            sleep(100 * SECOND).await;
            journal.assert_each_once_and_in_order(2 * records as usize + 100);
        }
    }
}

#[test]
fn small_records_that_wait_do_not_keep_the_responses_that_they_came_in() {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    let target = runtime.block_on(async {
        let target = target(GroupProtocol::Classic, 1).await;
        let (producer, large) = (target.producer(&[]).await, vec![0; 200_000]);
        for number in 0..100 {
            producer.send(target.record().key("stuck")).await.unwrap();
            producer.send(target.record().key(unique(number)).value(&large)).await.unwrap();
        }
        target
    });
    let journal = Journal::default();
    let held = allocation_counter::measure(|| {
        runtime.block_on(async {
            journal.run(runner(&target).await, Duration::ZERO, stuck_for_a_minute());
            sleep(10 * SECOND).await;
        });
    });
    assert_eq!(journal.total(), 100);
    assert!(held.bytes_current < 5 << 20, "{} bytes are held", held.bytes_current);
}

#[tokio::test(start_paused = true)]
async fn good_jobs_run_while_a_fifth_are_in_a_long_backoff() {
    for protocol in PROTOCOLS {
        let target = target(protocol, 1).await;
        fill(&target, 0, 1000, 10, unique).await;
        let runner = runner(&target).await.concurrency(10).retry_backoff(600 * SECOND, 600 * SECOND);
        let journal = Journal::default();
        journal.run(runner, SECOND, |record| record.offset() % 5 == 0);
        sleep(101 * SECOND).await;
        journal.assert_each_once_and_in_order(800);
    }
}

#[tokio::test(start_paused = true)]
async fn retries_that_could_fill_every_slot_take_turns_with_new_jobs() {
    for concurrency in [1, 4] {
        let target = target(GroupProtocol::Classic, 1).await;
        fill(&target, 0, 100, 10, unique).await;
        let runner = runner(&target).await.concurrency(concurrency).retry_backoff(SECOND / 100, SECOND / 100);
        let journal = Journal::default();
        journal.run(runner, SECOND, |record| record.offset() < 20);
        sleep(210 * SECOND / concurrency as u32).await;
        journal.assert_each_once_and_in_order(80);
    }
}

#[tokio::test(start_paused = true)]
async fn shutdown_with_five_busy_keys_ends_in_time_and_the_next_runner_repeats_nothing() {
    for protocol in PROTOCOLS {
        let target = target(protocol, 1).await;
        fill(&target, 0, 1200, 10, five_busy_keys).await;
        let journal = Journal::default();
        // Each runner but the last stops with hundreds of jobs finished beyond its commit.
        for seconds in [30, 1, 30, 150] {
            let runner = runner(&target).await.concurrency(32).shutdown_on(sleep(seconds * SECOND));
            let start = Instant::now();
            journal.run(runner, 2 * SECOND, |_| false).await.unwrap().unwrap();
            assert!(start.elapsed() < (seconds + 20) * SECOND);
            let committed = target.committed(0).await.unwrap();
            assert_eq!(journal.count(|job| job.offset < committed), committed as usize);
            assert!(committed == 1200 || journal.count(|job| job.offset >= committed) > 200);
        }
        journal.assert_each_once_and_in_order(1200);
    }
}

#[tokio::test(start_paused = true)]
async fn a_partition_with_five_busy_keys_moves_in_time_and_its_next_runner_repeats_nothing() {
    for (protocol, assignor) in [(PROTOCOLS[0], Some("range")), (PROTOCOLS[0], None), (PROTOCOLS[1], None)] {
        let target = target(protocol, 2).await;
        for partition in 0..2 {
            fill(&target, partition, 600, 10, five_busy_keys).await;
        }
        let runner = async || {
            let mut builder = target.member();
            if let Some(assignor) = assignor {
                builder = builder.set("partition.assignment.strategy", assignor);
            }
            builder.build().await.unwrap().into_runner().concurrency(32)
        };
        let journal = Journal::default();
        journal.run(runner().await, 2 * SECOND, |_| false);
        sleep(30 * SECOND).await;

        let (second, start) = (runner().await, Instant::now());
        let handle = second.handle();
        journal.run(second, 2 * SECOND, |_| false);
        assert_eq!(handle.wait_until_assigned().await.unwrap().len(), 1);
        assert!(start.elapsed() < 21 * SECOND, "{protocol:?} {assignor:?}: {:?}", start.elapsed());
        sleep(120 * SECOND).await;
        journal.assert_each_once_and_in_order(1200);
    }
}

#[tokio::test(start_paused = true)]
async fn a_job_that_hangs_in_the_drain_of_a_revoked_partition_is_cancelled() {
    let target = target(GroupProtocol::Classic, 1).await;
    fill(&target, 0, 3, 10, |offset| unique(offset / 2)).await;
    let eager = |name| target.member().set("partition.assignment.strategy", "range").instance_id(name).build();
    let runner = eager("b").await.unwrap().into_runner().concurrency(2);
    tokio::spawn(runner.run(|record| async move {
        sleep(if record.offset() == 1 { 1000 * SECOND } else { 2 * SECOND }).await;
        Ok::<_, HandlerError>(())
    }));
    sleep(SECOND).await;
    let (mut next, start) = (eager("a").await.unwrap(), Instant::now());
    assert_eq!(next.poll().await.unwrap().iter().next().unwrap().offset(), 1);
    assert_eq!(start.elapsed().as_secs(), 20);
}

/// Stops a runner that has finished all of eleven records but the second.
async fn stop_behind_a_stuck_record(target: &Target) {
    fill(target, 0, 11, 10, |offset| if offset == 1 { "stuck".into() } else { unique(offset) }).await;
    let (journal, runner) = (Journal::default(), runner(target).await.shutdown_on(sleep(SECOND)));
    journal.run(runner, Duration::ZERO, stuck_for_a_minute()).await.unwrap().unwrap();
    assert_eq!((journal.total(), target.committed(0).await), (10, Some(1)));
}

#[tokio::test(start_paused = true)]
async fn finished_records_run_again_after_a_seek_a_reset_or_a_broker_that_refuses_their_list() {
    for cause in ["seek", "reset", "refusal"] {
        let limit = if cause == "refusal" { 0 } else { 4096 };
        let target = Target::on(Broker::builder().set("offset.metadata.max.bytes", limit).start().await.unwrap()).await;
        stop_behind_a_stuck_record(&target).await;
        let partition = (&*target.topic, 0);
        if cause == "reset" {
            target.client.admin().set_group_offsets(&target.group, [(partition, 1)]).await.all().unwrap();
        }
        let consumer = target.member().build().await.unwrap();
        if cause == "seek" {
            consumer.wait_until_assigned().await.unwrap();
            consumer.seek(partition, Seek::Offset(1)).await.unwrap();
        }
        let journal = Journal::default();
        journal.run(consumer.into_runner(), Duration::ZERO, |_| false);
        sleep(SECOND).await;
        assert_eq!(journal.total(), 10, "after a {cause}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_pause_stops_the_jobs_that_wait_and_a_seek_drops_them() {
    let target = target(GroupProtocol::Classic, 1).await;
    fill(&target, 0, 100, 10, |_| "busy".into()).await;
    let (journal, runner) = (Journal::default(), runner(&target).await.concurrency(4));
    let (handle, partition) = (runner.handle(), (&*target.topic, 0));
    journal.run(runner, SECOND, |_| false);
    sleep(SECOND * 5 / 2).await;
    handle.pause(partition).await.unwrap();
    sleep(10 * SECOND).await;
    assert_eq!(journal.total(), 3);

    handle.resume(partition).await.unwrap();
    sleep(SECOND * 3 / 2).await;
    handle.seek(partition, 90).await.unwrap();
    sleep(100 * SECOND).await;
    journal.assert_each_once_and_in_order(15);
}
