//! What the fetcher tells of itself: its counters, its lag, and that it is stuck.

use std::{collections::BTreeMap, time::Duration};

use ottla_protocol::{TopicPartition, messages::fetch::FetchResponse};
use tokio::time::Instant;

use crate::{
    Error, ErrorKind, Result,
    consumer::{
        cursor::{Cursor, Source},
        progress::Wait,
        state::{Shared, State},
    },
    metadata::{Snapshot, Watch},
    telemetry::{ConsumerStats, Count, Meter, Stall},
    time::Alarm,
};

/// Lag is exported no more often than this, since that walks every partition.
const EXPORT_EVERY: Duration = Duration::from_millis(250);

/// A poll counts as read for this long. After that, those of its records that are not done count as lag again.
const POLL_IS_READ_FOR: Duration = Duration::from_secs(10);
/// How long an open transaction may hold a partition's end before that is logged.
const LONG_TRANSACTION: Duration = Duration::from_secs(20);

/// How many offsets lie between the first record that the application has not finished with and the end.
fn lag(cursor: &Cursor, auto_commits: bool, now: Instant) -> Option<i64> {
    let unfinished = match cursor.progress.first_wait() {
        Some(Wait::Poll(polled)) if auto_commits && polled.tracker().given_at() + POLL_IS_READ_FOR <= now => {
            polled.done_count().map(|count| polled.position_after(count))
        }
        Some(Wait::Ack(_) | Wait::Never) => cursor.progress.processed,
        _ => None,
    };
    Some(cursor.end?.saturating_sub(unfinished.or(cursor.position)?.offset).max(0))
}

impl State {
    fn lags(&self, shared: &Shared) -> BTreeMap<TopicPartition, i64> {
        let (auto_commits, now) = (shared.config.auto_commits(), Instant::now());
        let cursors = self.assignment.cursors.iter();
        cursors.filter_map(|(partition, cursor)| Some((partition.clone(), lag(cursor, auto_commits, now)?))).collect()
    }

    fn update(&self, meter: &Meter) {
        meter.raise_to(Count::ConsumedRecords, self.assignment.given_records);
        meter.raise_to(Count::Rebalances, self.rebalances);
    }

    pub(in crate::consumer) fn stats(&self, shared: &Shared) -> ConsumerStats {
        let meter = &shared.network.meter;
        self.update(meter);
        ConsumerStats::new(meter, self.assignment.buffered_bytes, self.lags(shared))
    }
}

#[derive(Debug, Default)]
pub(super) struct Report {
    stall: Stall,
    open_transaction: Stall,
    leaderless_since: Option<Instant>,
    exported_at: Option<Instant>,
}

impl Report {
    pub(super) fn count(meter: &Meter, response: &Result<FetchResponse>) {
        let partitions =
            || response.iter().flat_map(|response| &response.responses).flat_map(|topic| &topic.partitions);
        let errors = partitions().filter(|data| !data.error_code.is_ok()).count() + usize::from(response.is_err());
        meter.add(Count::FetchErrors, errors as u64);
        meter.add(
            Count::FetchedBytes,
            partitions().flat_map(|data| &data.records).map(|bytes| bytes.len() as u64).sum(),
        );
    }

    pub(super) fn export(&mut self, state: &State, shared: &Shared, now: Instant) {
        let meter = &shared.network.meter;
        state.update(meter);
        meter.buffer_holds(state.assignment.buffered_bytes);
        // Once the buffer is full or nothing is assigned, there may be no next time.
        let may_rest = state.fetcher_awaits_bytes.is_some() || state.assignment.cursors.is_empty();
        if may_rest || self.exported_at.is_none_or(|at| at + EXPORT_EVERY <= now) {
            self.exported_at = Some(now);
            meter.lags_are(|| state.lags(shared));
        }
    }

    pub(super) fn close(state: &State, meter: &Meter) {
        state.update(meter);
        meter.buffer_holds(0);
        meter.lags_are(BTreeMap::new);
    }

    /// Warns once for all the partitions that have been read up to a transaction that stays open.
    fn review_transactions(&mut self, state: &State, now: Instant, alarm: &mut Alarm) {
        let blocked = || {
            state.assignment.cursors.iter().filter_map(|(partition, cursor)| {
                let end = cursor.end.filter(|end| cursor.source == Source::Offset(*end) && cursor.wants_records())?;
                Some((cursor.blocked_since?, partition, end))
            })
        };
        if let Some((since, partition, offset)) = blocked().min()
            && self.open_transaction.is_due(since + LONG_TRANSACTION, now, alarm)
        {
            tracing::warn!(
                messaging.destination.name = partition.topic(),
                messaging.destination.partition.id = partition.partition(),
                offset,
                partitions = blocked().count(),
                waited = ?(now - since),
                "the consumer waits behind an open transaction"
            );
        }
    }

    /// Warns once for all the partitions that the application waits for and that cannot be fetched.
    pub(super) fn review(
        &mut self,
        state: &State,
        snapshot: &Snapshot,
        metadata: &Watch,
        now: Instant,
        alarm: &mut Alarm,
    ) {
        self.review_transactions(state, now, alarm);
        let is_fetching = state.fetcher_awaits_bytes.is_none();
        let cursors =
            || state.assignment.cursors.iter().filter(|(_, it)| is_fetching && it.is_active() && it.wants_records());
        let is_leaderless = |partition: &TopicPartition| match snapshot.topics.get(partition.topic()) {
            Some(Ok(topic)) => topic.leader(partition.partition()).is_none_or(|leader| leader.node.is_none()),
            Some(Err(_)) | None => true,
        };
        let has_leaderless = cursors().any(|(partition, _)| is_leaderless(partition));
        self.leaderless_since = has_leaderless.then(|| self.leaderless_since.unwrap_or(now));
        let stuck = || {
            cursors().filter_map(|(partition, cursor)| match self.leaderless_since {
                Some(since) if is_leaderless(partition) => Some((since, partition, None)),
                _ => cursor.outage.as_ref().map(|(since, error)| (*since, partition, Some(error))),
            })
        };
        if let Some((since, partition, error)) = stuck().min_by_key(|(since, ..)| *since)
            && self.stall.is_due(since, now, alarm)
        {
            let error = error.cloned().or_else(|| metadata.last_error());
            let error = error.unwrap_or_else(|| match snapshot.topics.get(partition.topic()) {
                Some(Err(code)) => Error::refused("its topic", *code, None),
                _ => Error::new(ErrorKind::Connection, "it has no leader"),
            });
            tracing::warn!(
                messaging.destination.name = partition.topic(),
                messaging.destination.partition.id = partition.partition(),
                partitions = stuck().count(),
                waited = ?(now - since),
                %error,
                "the consumer makes no progress"
            );
        }
    }
}
