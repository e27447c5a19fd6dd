//! What the comparison's driver and its workers agree on.
//!
//! A worker runs one client on one [`Job`], which it finds in its environment. For each topic named on its standard
//! input it does the job once: it connects, prints `start`, works until the time or the records run out, and prints
//! `done RECORDS P99_MICROSECONDS`. It then closes its client and prints `closed`. The driver measures it from outside.

use std::{
    error::Error,
    time::{Duration, Instant},
};

use serde::{Deserialize, Serialize};

pub type Failure = Box<dyn Error + Send + Sync>;

pub const KEY_BYTES: usize = 16;
pub const HEADERS: [(&str, &str); 3] =
    [("traceparent", "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01"), ("type", "order"), ("version", "2")];
pub const TRANSACTION_RECORDS: usize = 1000;
pub const SPREAD_RECORDS: usize = 100_000;
/// The latency job sends this many records each millisecond.
const RECORDS_PER_TICK: usize = 50;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Work {
    /// Without waiting for each record, and checking every delivery.
    #[default]
    Produce,
    /// In `tasks` loops that each wait for one record at a time.
    Send,
    Transact,
    Consume,
    /// As owned records that are acknowledged one by one.
    Stream,
    /// As the one member of a share group, which has the topic's name, accepting every record.
    Share,
    /// At a steady rate, to a consumer in the same process. A value begins with the time at which it was sent.
    Latency,
    /// Waiting for records that do not come.
    Idle,
    /// [`SPREAD_RECORDS`] records, in turn to `topics` topics that the producer has not seen.
    Spread,
    /// One send at a time, each followed by the poll that returns it.
    Echo,
}

impl Work {
    pub fn reads_a_full_topic(self) -> bool {
        matches!(self, Self::Consume | Self::Stream | Self::Share)
    }
}

/// Each field is the variable `BENCH_<FIELD>`.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Job {
    pub work: Work,
    pub brokers: String,
    /// Whether the topic is replicated on three brokers.
    pub replicated: bool,
    /// A file of records, each a key and then a value.
    pub data: String,
    pub value_bytes: usize,
    pub partitions: i32,
    pub keyless: bool,
    pub headers: bool,
    pub codec: String,
    /// A PEM file, or empty for no TLS.
    pub ca: String,
    pub tasks: usize,
    /// How many producers share the work. Only Ottla's worker is asked for more than one.
    pub producers: usize,
    /// Whether to produce from `tasks` spawned tasks instead of from `main`. Only Ottla's worker is asked to.
    pub spawned: bool,
    /// How many [other topics](Job::other_topics) there are for the producer to know.
    pub topics: usize,
    pub single_thread: bool,
    /// Whether to use the client's best settings instead of its defaults.
    pub tuned: bool,
    /// Whether to use the client's blocking API, if it has two.
    pub blocking: bool,
    /// Negative for the client's default.
    pub linger_ms: i64,
    pub millis: u64,
    pub max_records: usize,
}

impl Job {
    /// The topics that exist beside `topic`, with one partition each.
    pub fn other_topics(&self, topic: &str) -> Vec<String> {
        (0..self.topics).map(|number| format!("{topic}-{number}")).collect()
    }
}

/// A job, and its records.
pub struct Worker {
    pub job: Job,
    data: &'static [u8],
    origin: Instant,
}

impl Worker {
    /// Runs `once` for each topic on standard input, with the job's kind of runtime.
    pub fn serve(once: impl AsyncFn(&'static Worker, &'static str) -> Result<(), Failure>) -> Result<(), Failure> {
        let job: Job = envy::prefixed("BENCH_").from_env()?;
        let runtime = match job.single_thread {
            true => tokio::runtime::Builder::new_current_thread().enable_all().build()?,
            false => tokio::runtime::Runtime::new()?,
        };
        let worker = Box::leak(Box::new(Self { data: std::fs::read(&job.data)?.leak(), job, origin: Instant::now() }));
        for topic in std::io::stdin().lines() {
            runtime.block_on(once(worker, topic?.leak()))?;
            println!("closed");
        }
        Ok(())
    }

    /// Keys and values, round and round from the `first`th.
    pub fn records(&self, first: usize) -> impl Iterator<Item = (Option<&'static [u8]>, &'static [u8])> + use<> {
        let (records, is_keyed) = (self.data.chunks_exact(KEY_BYTES + self.job.value_bytes), !self.job.keyless);
        records.cycle().skip(first).map(move |record| (is_keyed.then(|| &record[..KEY_BYTES]), &record[KEY_BYTES..]))
    }

    pub fn headers(&self) -> &'static [(&'static str, &'static str)] {
        if self.job.headers { &HEADERS } else { &[] }
    }

    /// How many records to send between two looks at the clock.
    pub fn chunk(&self) -> usize {
        if self.job.work == Work::Transact { TRANSACTION_RECORDS } else { (100_000 / self.job.value_bytes).max(1) }
    }

    /// `value`, beginning with the time.
    fn stamped(&self, value: &[u8]) -> Vec<u8> {
        [&(self.origin.elapsed().as_micros() as u64).to_be_bytes(), &value[8..]].concat()
    }

    /// The microseconds since `value` was stamped.
    pub fn age(&self, value: &[u8]) -> u64 {
        self.origin.elapsed().as_micros() as u64 - value.first_chunk().map_or(0, |stamp| u64::from_be_bytes(*stamp))
    }

    /// How many records the latency job sends.
    pub fn paced_records(&self) -> usize {
        self.job.millis as usize * RECORDS_PER_TICK
    }

    /// Starts the latency job's run, and calls `send` with each key and stamped value at its pace.
    pub async fn send_paced(
        &self,
        mut send: impl AsyncFnMut(Option<&'static [u8]>, Vec<u8>) -> Result<(), Failure>,
    ) -> Result<Run, Failure> {
        let run = self.start();
        let mut ticks = tokio::time::interval(Duration::from_millis(1));
        let mut records = self.records(0);
        for _ in 0..self.job.millis {
            ticks.tick().await;
            for (key, value) in records.by_ref().take(RECORDS_PER_TICK) {
                send(key, self.stamped(value)).await?;
            }
        }
        Ok(run)
    }

    /// Fails unless a consumed record is whole.
    #[inline]
    pub fn check(&self, key: Option<&[u8]>, value: Option<&[u8]>) -> Result<(), Failure> {
        let is_whole = key.is_none_or(|key| key.len() == KEY_BYTES)
            && value.is_some_and(|value| value.len() == self.job.value_bytes && value.last() == Some(&b'}'));
        if is_whole { Ok(()) } else { Err("a record came back damaged".into()) }
    }

    pub fn start(&self) -> Run {
        println!("start");
        Run { ends: Instant::now() + Duration::from_millis(self.job.millis), max_records: self.job.max_records }
    }
}

/// The timed part of a job.
#[derive(Clone, Copy)]
pub struct Run {
    ends: Instant,
    max_records: usize,
}

impl Run {
    pub fn goes_on(&self, records: usize) -> bool {
        records < self.max_records && Instant::now() < self.ends
    }

    /// Whether to go on, for a loop that asks after every record.
    #[inline]
    pub fn goes_on_after_one(&self, records: usize) -> bool {
        records < self.max_records && (!records.is_multiple_of(256) || Instant::now() < self.ends)
    }

    pub fn done(self, records: usize) {
        println!("done {records} 0");
    }

    pub fn done_with_latencies(self, mut micros: Vec<u64>) {
        micros.sort_unstable();
        println!("done {} {}", micros.len(), micros[micros.len() * 99 / 100]);
    }
}
