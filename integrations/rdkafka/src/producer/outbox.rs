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

use crate::{
    error::partition_code_of,
    message::Sent,
    statistics::{self, Partition, Topic},
    types::RDKafkaErrorCode,
    waiting::Waiters,
};

/// How many reports are taken under one lock, during which no message can be sent.
const REPORTS_AT_ONCE: usize = 1024;

/// A message with the value that travels with it.
pub(super) struct Parcel<D> {
    pub(super) message: Sent,
    pub(super) opaque: D,
}

/// A message that is ready for the delivery hook.
pub(super) struct Report<D> {
    pub(super) parcel: Parcel<D>,
    pub(super) error: Option<RDKafkaErrorCode>,
}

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

type Line<D> = VecDeque<(Delivery, Parcel<D>)>;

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
    failed: Vec<Report<D>>,
    news: Arc<News>,
    /// By topic and partition, if the program has asked for statistics.
    tallies: Option<BTreeMap<(Arc<str>, i32), Tally>>,
}

impl<D> Outbox<D> {
    pub(super) fn new(waiters: Arc<Waiters>, keeps_statistics: bool) -> Self {
        let news = Arc::new(News { is_there: false.into(), waiters });
        Self { lines: BTreeMap::new(), failed: Vec::new(), news, tallies: keeps_statistics.then(BTreeMap::new) }
    }

    /// The topic's name, with no allocation if another message has it.
    pub(super) fn name(&self, topic: &str) -> Arc<str> {
        self.lines.get_key_value(topic).map_or_else(|| topic.into(), |(name, _)| name.clone())
    }

    pub(super) fn push(&mut self, mut delivery: Delivery, mut parcel: Parcel<D>) {
        if let Some(partition) = delivery.partition() {
            parcel.message.place_in(partition);
        }
        let line =
            self.lines.entry(parcel.message.topic().clone()).or_default().entry(delivery.partition()).or_default();
        // A delivery gives its outcome again when it is polled again.
        if line.is_empty() && delivery.poll_unpin(&mut Context::from_waker(&self.news.clone().into())).is_ready() {
            self.news.wake_by_ref();
        }
        line.push_back((delivery, parcel));
    }

    pub(super) fn fail(&mut self, parcel: Parcel<D>, error: RDKafkaErrorCode) {
        self.failed.push(Report { parcel, error: Some(error) });
        self.news.wake_by_ref();
    }

    /// Reports every message now. Those that have no outcome get `error`.
    pub(super) fn abandon(&mut self, error: RDKafkaErrorCode) {
        let lines = std::mem::take(&mut self.lines).into_values().flat_map(BTreeMap::into_values);
        for (delivery, parcel) in lines.flatten() {
            self.failed.push(match delivery.now_or_never() {
                Some(outcome) => report(parcel, outcome),
                None => Report { parcel, error: Some(error) },
            });
        }
        self.news.wake_by_ref();
    }

    /// Some of the messages that have their outcome, or none if there is none.
    pub(super) fn take_reports(&mut self) -> Vec<Report<D>> {
        if !self.news.is_there.swap(false, SeqCst) {
            return Vec::new();
        }
        let mut reports = std::mem::take(&mut self.failed);
        let waker = Waker::from(self.news.clone());
        let cx = &mut Context::from_waker(&waker);
        self.lines.retain(|_, lines| {
            let mut is_held_up = false;
            lines.retain(|partition, line| {
                while !is_held_up
                    && reports.len() < REPORTS_AT_ONCE
                    && let Some(Poll::Ready(outcome)) = line.front_mut().map(|(delivery, _)| delivery.poll_unpin(cx))
                {
                    reports.extend(line.pop_front().map(|(_, parcel)| report(parcel, outcome)));
                }
                // A message that has no partition yet may precede those of any.
                is_held_up |= partition.is_none() && !line.is_empty();
                !line.is_empty()
            });
            !lines.is_empty()
        });
        if reports.len() >= REPORTS_AT_ONCE {
            self.news.wake_by_ref();
        }
        self.count(&reports);
        reports
    }

    fn count(&mut self, reports: &[Report<D>]) {
        let Some(tallies) = &mut self.tallies else { return };
        for Report { parcel: Parcel { message, .. }, error } in reports {
            let tally = tallies.entry((message.topic().clone(), message.partition())).or_default();
            tally.reported += 1;
            if error.is_none() {
                tally.delivered += 1;
                tally.delivered_bytes += message.size() as u64;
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
                    msgq_cnt: line.len() as i64,
                    msgq_bytes: line.iter().map(|(_, parcel)| parcel.message.size() as u64).sum(),
                    msgs: reported.msgs + line.len() as u64,
                    ..reported
                };
                partitions.insert(key, figures);
            }
        }
        statistics::by_topic(partitions.into_iter().map(|((topic, _), figures)| (topic, figures)))
    }
}

fn report<D>(mut parcel: Parcel<D>, outcome: ottla::Result<ottla::Stored>) -> Report<D> {
    let error = outcome.map(|stored| parcel.message.on_stored(&stored)).err().map(|error| delivery_code_of(&error));
    Report { parcel, error }
}

pub(super) fn delivery_code_of(error: &ottla::Error) -> RDKafkaErrorCode {
    match error.kind() {
        ErrorKind::Timeout => RDKafkaErrorCode::MessageTimedOut,
        ErrorKind::UnknownTopicOrPartition if error.partition().is_none() => RDKafkaErrorCode::UnknownTopicOrPartition,
        _ => partition_code_of(error),
    }
}
