//! The messages whose delivery has not been reported yet.
//!
//! A partition's outcomes come in order, so each partition has a line, and only its first delivery is polled. A stuck
//! partition thus delays no other one's reports.

use std::{
    collections::{BTreeMap, HashMap, VecDeque},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    task::{Context, Poll, Wake, Waker},
};

use futures::FutureExt;
use ottla::{Delivery, ErrorKind};

use super::parcel::{Contents, Label, Outcome, Parcel, Reports};
use crate::{
    error::partition_code_of,
    statistics::{self, Partition, Topic},
    types::RDKafkaErrorCode,
    waiting::Waiters,
};

/// How many reports are taken under one lock, during which no message can be sent, and about how many bytes.
const REPORTS_AT_ONCE: usize = 1024;
const BYTES_AT_ONCE: usize = 256 << 10;

/// What a delivery wakes.
struct News {
    is_there: AtomicBool,
    waiters: Arc<Waiters>,
}

impl Wake for News {
    fn wake(self: Arc<Self>) {
        self.is_there.store(true, SeqCst);
        self.waiters.wake();
    }
}

struct Line<D> {
    messages: VecDeque<(Delivery, Label<D>)>,
    /// Their keys and values.
    bytes: VecDeque<u8>,
}

impl<D> Default for Line<D> {
    fn default() -> Self {
        Self { messages: VecDeque::new(), bytes: VecDeque::new() }
    }
}

/// What has been reported of one partition.
#[derive(Default)]
struct Tally {
    reported: u64,
    delivered: u64,
    delivered_bytes: u64,
}

pub(super) struct Outbox<D> {
    /// By topic and partition. The line `None` has the messages that came before their topic was known.
    lines: BTreeMap<Arc<str>, BTreeMap<Option<i32>, Line<D>>>,
    /// Those that failed without an outcome from Ottla.
    failed: Reports<D>,
    news: Arc<News>,
    /// By topic and partition, if the program has asked for statistics.
    tallies: Option<BTreeMap<(Arc<str>, i32), Tally>>,
}

impl<D> Outbox<D> {
    pub(super) fn new(waiters: Arc<Waiters>, keeps_statistics: bool) -> Self {
        let news = Arc::new(News { is_there: false.into(), waiters });
        Self { lines: BTreeMap::new(), failed: Reports::default(), news, tallies: keeps_statistics.then(BTreeMap::new) }
    }

    pub(super) fn push(&mut self, mut delivery: Delivery, topic: &str, contents: Contents<'_>, mut label: Label<D>) {
        let partition = delivery.partition();
        if let Some(partition) = partition {
            label = label.placed_in(partition);
        }
        let lines = match self.lines.get_mut(topic) {
            Some(lines) => lines,
            None => self.lines.entry(topic.into()).or_default(),
        };
        let line = lines.entry(partition).or_default();
        // A delivery gives its outcome again when it is polled again.
        if line.messages.is_empty()
            && delivery.poll_unpin(&mut Context::from_waker(&self.news.clone().into())).is_ready()
        {
            self.news.wake_by_ref();
        }
        line.bytes.reserve(label.size());
        for bytes in contents.into_iter().flatten() {
            line.bytes.extend(bytes);
        }
        line.messages.push_back((delivery, label));
    }

    pub(super) fn fail(&mut self, parcel: Parcel<D>, error: RDKafkaErrorCode) {
        self.failed.push(parcel, error);
        self.news.wake_by_ref();
    }

    /// Reports every message now. Those that have no outcome get `error`.
    pub(super) fn abandon(&mut self, error: RDKafkaErrorCode) {
        for (topic, lines) in std::mem::take(&mut self.lines) {
            for Line { messages, mut bytes } in lines.into_values() {
                let give_up =
                    |(delivery, label): (Delivery, _)| (label, delivery.now_or_never().map_or(Err(error), with_code));
                self.failed.extend(&topic, messages.into_iter().map(give_up), &mut bytes);
            }
        }
        self.news.wake_by_ref();
    }

    /// Some of the messages that have their outcome, or none if there is none.
    pub(super) fn take_reports(&mut self) -> Reports<D> {
        if !self.news.is_there.swap(false, SeqCst) {
            return Reports::default();
        }
        let mut reports = std::mem::take(&mut self.failed);
        let mut count = reports.len();
        let mut size = reports.size();
        let is_full = |count, size| count >= REPORTS_AT_ONCE || size >= BYTES_AT_ONCE;
        let waker = Waker::from(self.news.clone());
        let cx = &mut Context::from_waker(&waker);
        self.lines.retain(|topic, lines| {
            let mut is_held_up = false;
            lines.retain(|partition, Line { messages, bytes }| {
                let resolved = std::iter::from_fn(|| {
                    let (delivery, _) = messages.front_mut().filter(|_| !is_held_up && !is_full(count, size))?;
                    let Poll::Ready(outcome) = delivery.poll_unpin(cx) else { return None };
                    let (_, label) = messages.pop_front()?;
                    count += 1;
                    size += label.size();
                    Some((label, with_code(outcome)))
                });
                reports.extend(topic, resolved, bytes);
                // A message that has no partition yet may precede those of any.
                is_held_up |= partition.is_none() && !messages.is_empty();
                !messages.is_empty()
            });
            !lines.is_empty()
        });
        if is_full(count, size) {
            self.news.wake_by_ref();
        }
        self.count(&reports);
        reports
    }

    fn count(&mut self, reports: &Reports<D>) {
        let Some(tallies) = &mut self.tallies else { return };
        for (topic, partition, delivered_bytes) in reports.outcomes() {
            let tally = tallies.entry((topic.clone(), partition)).or_default();
            tally.reported += 1;
            if let Some(bytes) = delivered_bytes {
                tally.delivered += 1;
                tally.delivered_bytes += bytes as u64;
            }
        }
    }

    pub(super) fn statistics(&self) -> HashMap<String, Topic> {
        let mut partitions = BTreeMap::new();
        for ((topic, number), tally) in self.tallies.iter().flatten() {
            let figures = Partition {
                txmsgs: tally.delivered,
                txbytes: tally.delivered_bytes,
                msgs: tally.reported,
                ..Partition::blank(*number)
            };
            partitions.insert((&**topic, *number), figures);
        }
        for (topic, lines) in &self.lines {
            for (number, line) in lines {
                let key = (&**topic, number.unwrap_or(-1));
                let reported = partitions.remove(&key).unwrap_or_else(|| Partition::blank(key.1));
                let figures = Partition {
                    msgq_cnt: line.messages.len() as i64,
                    msgq_bytes: line.bytes.len() as u64,
                    msgs: reported.msgs + line.messages.len() as u64,
                    ..reported
                };
                partitions.insert(key, figures);
            }
        }
        statistics::by_topic(partitions.into_iter().map(|((topic, _), figures)| (topic, figures)))
    }
}

#[inline]
fn with_code(outcome: ottla::Result<ottla::Stored>) -> Outcome {
    outcome.map_err(|error| delivery_code_of(&error))
}

pub(super) fn delivery_code_of(error: &ottla::Error) -> RDKafkaErrorCode {
    match error.kind() {
        ErrorKind::Timeout => RDKafkaErrorCode::MessageTimedOut,
        ErrorKind::UnknownTopicOrPartition if error.partition().is_none() => RDKafkaErrorCode::UnknownTopicOrPartition,
        _ => partition_code_of(error),
    }
}
