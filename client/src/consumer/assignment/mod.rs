//! The partitions that a consumer reads, and where each of them is.
//!
//! What was fetched for them is handed out by [`polls`] or as [`messages`].

mod messages;
mod polls;
mod topics;

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
    time::Duration,
};

pub(super) use messages::{Given, PartitionStatus};
use ottla_protocol::TopicPartition;
use tokio::{sync::Notify, time::Instant};

use self::topics::TopicHistory;
use super::{
    Offsets, Seek, SkipReason, Skipped,
    cursor::{Cursor, Item, Pause, Prefetched, Source},
    epochs::Epochs,
    offsets::{Mark, Position},
    poll_tracker::{ChangedPolls, PollTracker},
    progress::Wait,
};
use crate::{Error, ErrorKind, OffsetReset, Result, settings::ConsumerConfig, time::Backoff};

/// How long a hand-over waits for the start of a partition whose leader or coordinator does not answer.
const LONGEST_WAIT_FOR_START: Duration = Duration::from_secs(10);

#[derive(Debug)]
pub(super) struct Assignment {
    pub(super) cursors: BTreeMap<TopicPartition, Cursor>,
    /// The partitions that may have items, in the order of their turns.
    line: VecDeque<TopicPartition>,
    pub(super) buffered_bytes: usize,
    pub(super) given_records: u64,
    last_token: u64,
    backoff: Backoff,
    config: Arc<ConsumerConfig>,
    changed_polls: Arc<ChangedPolls>,
    /// The poll that the application is busy with.
    pub(super) last_poll: Option<Arc<PollTracker>>,
    pub(super) topics: TopicHistory,
    /// How many calls for events have begun.
    pub(super) calls: u64,
    /// A partition has a new start that the group should know before anything else happens to this member.
    pub(super) has_new_start: bool,
    /// The partitions whose offsets are in open transactions, even if they have been lost and given back since. No
    /// automatic commit may overwrite those.
    pub(super) in_open_transactions: BTreeSet<TopicPartition>,
    /// A transaction with offsets of this consumer's did not commit.
    pub(super) has_failed_transaction: bool,
    /// A partition must ask for the group's offset again.
    pub(super) needs_offsets: bool,
    /// A partition that was lagging wants records again.
    pub(super) has_hungry_stream: bool,
}

impl Assignment {
    pub(super) fn new(backoff: Backoff, config: Arc<ConsumerConfig>, application: Arc<Notify>) -> Self {
        Self {
            cursors: BTreeMap::new(),
            line: VecDeque::new(),
            buffered_bytes: 0,
            given_records: 0,
            // A random start keeps one consumer's tokens from being valid for another.
            last_token: fastrand::u64(..1 << 62),
            backoff,
            config,
            changed_polls: ChangedPolls::new(application),
            last_poll: None,
            topics: TopicHistory::default(),
            calls: 0,
            has_new_start: false,
            in_open_transactions: BTreeSet::new(),
            has_failed_transaction: false,
            needs_offsets: false,
            has_hungry_stream: false,
        }
    }

    pub(super) fn partitions(&self) -> Vec<TopicPartition> {
        self.cursors.keys().cloned().collect()
    }

    pub(super) fn partitions_where(&self, test: impl Fn(&Cursor) -> bool) -> Vec<TopicPartition> {
        self.cursors.iter().filter(|(_, cursor)| test(cursor)).map(|(partition, _)| partition.clone()).collect()
    }

    /// Adds those of `partitions` that are new.
    pub(super) fn add(&mut self, partitions: impl IntoIterator<Item = TopicPartition>, source: Source) {
        for partition in partitions {
            self.last_token += 1;
            self.cursors.entry(partition).or_insert_with_key(|partition| {
                let mut cursor = Cursor::new(self.last_token, source, self.backoff.clone());
                cursor.tenure.topic_was_read = self.topics.was_read(partition.topic());
                cursor
            });
        }
    }

    pub(super) fn remove_where(&mut self, test: impl Fn(&Cursor) -> bool) {
        for (partition, cursor) in self.cursors.iter().filter(|(_, cursor)| test(cursor)) {
            self.topics.remember_position(partition, cursor);
        }
        self.cursors.retain(|_, cursor| !test(cursor));
        self.line.retain(|partition| self.cursors.contains_key(partition));
        self.buffered_bytes = self.cursors.values().map(Cursor::buffered_bytes).sum();
    }

    /// Stops giving and fetching all but the partitions to keep. What a commit needs stays.
    pub(super) fn begin_revoking(&mut self, keep: impl Fn(&TopicPartition) -> bool) {
        let starts_at_the_end = match self.config.offset_reset {
            None => true,
            Some(reset) => reset == OffsetReset::Latest && self.config.auto_commits(),
        };
        for (_, cursor) in self.cursors.iter_mut().filter(|(partition, _)| !keep(partition)) {
            let is_ours = !cursor.tenure.is_revoking && !cursor.tenure.is_for_another_topic();
            if starts_at_the_end && is_ours && cursor.is_active() {
                cursor.tenure.awaits_start_until = Some(Instant::now() + LONGEST_WAIT_FOR_START);
            }
            self.buffered_bytes -= cursor.buffered_bytes();
            cursor.items.clear();
            cursor.tenure.is_revoking = true;
            cursor.tenure.waiter.wake();
        }
    }

    pub(super) fn cursor(&mut self, partition: &TopicPartition) -> Result<&mut Cursor> {
        self.cursors.get_mut(partition).ok_or_else(|| {
            Error::new(ErrorKind::InvalidInput, format!("{partition} is not assigned to this consumer"))
                .in_partition(partition)
        })
    }

    /// The partition's cursor, unless it has been reassigned or sought since `token` was taken.
    pub(super) fn current(&mut self, partition: &TopicPartition, token: u64) -> Option<&mut Cursor> {
        self.cursors.get_mut(partition).filter(|cursor| cursor.token == token)
    }

    /// Takes offsets that the application is committing. The polled records before them now count as done, and those
    /// offsets that it named are tied to the assignment as it is now.
    pub(super) fn adopt(&mut self, offsets: &mut Offsets) -> Result<()> {
        for mark in offsets.0.iter_mut().filter(|mark| mark.is_explicit) {
            if mark.offset.next_offset() < 0 {
                let message = format!("cannot commit the negative offset {}", mark.offset.next_offset());
                return Err(Error::new(ErrorKind::InvalidInput, message).in_partition(&mark.partition));
            }
            mark.token = self.cursor(&mark.partition)?.token;
        }
        offsets.0.sort_by(|a, b| a.partition.cmp(&b.partition));
        for mark in &offsets.0 {
            if let Some(cursor) = self.current(&mark.partition, mark.token) {
                cursor.progress.cover(mark.offset.next_offset());
            }
        }
        Ok(())
    }

    /// Like [`restart`](Self::restart), for when the log has changed and the application has asked for nothing.
    pub(super) fn follow_log(&mut self, partition: &TopicPartition, source: Source) -> Result<&mut Cursor> {
        let chosen_token = self.cursor(partition)?.chosen_token;
        let cursor = self.restart(partition, source)?;
        cursor.chosen_token = chosen_token;
        Ok(cursor)
    }

    /// Forgets everything about where a partition was, under a new token.
    pub(super) fn restart(&mut self, partition: &TopicPartition, source: Source) -> Result<&mut Cursor> {
        self.last_token += 1;
        let fresh = Cursor::new(self.last_token, source, self.backoff.clone());
        self.buffered_bytes -= self.cursor(partition)?.buffered_bytes();
        let cursor = self.cursor(partition)?;
        let pause = cursor.pause.filter(|pause| *pause == Pause::Asked);
        *cursor = Cursor { tenure: std::mem::take(&mut cursor.tenure), pause, ..fresh };
        Ok(cursor)
    }

    pub(super) fn seek(&mut self, partition: &TopicPartition, to: Seek) -> Result<()> {
        if let Seek::Offset(..0) | Seek::OffsetWithEpoch(..0, _) | Seek::TimestampMs(..0) = to {
            return Err(Error::new(ErrorKind::InvalidInput, format!("cannot seek {partition} to the negative {to:?}")));
        }
        self.restart(partition, Source::Lookup(to))?.was_sought = true;
        to.position().into_iter().for_each(|position| self.start_at(partition, position));
        Ok(())
    }

    /// Sends partitions back to the group's offsets, with nothing prefetched. One that was just sought stays put.
    pub(super) fn rewind(&mut self) {
        for partition in self.partitions_where(|cursor| cursor.position.is_some() && cursor.unsaved_start.is_none()) {
            let _ = self.restart(&partition, Source::Committed);
        }
    }

    pub(super) fn resume(&mut self, partition: &TopicPartition) -> Result<()> {
        self.cursor(partition)?.pause = None;
        self.join_line(partition);
        Ok(())
    }

    /// Turns a source that had to be looked up into an offset.
    pub(super) fn start_at(&mut self, partition: &TopicPartition, start: Position) {
        let Some(cursor) = self.cursors.get_mut(partition) else { return };
        let source = std::mem::replace(&mut cursor.source, Source::Offset(start.offset));
        cursor.tenure.topic_was_read = true;
        self.topics.on_read(partition.topic());
        if self.config.commits_starts() && matches!(source, Source::Reset(None | Some((_, SkipReason::TopicRecreated))))
        {
            cursor.start_to_commit = Some(start);
            cursor.awaits_start_commit = true;
            self.has_new_start = true;
        }
        if let Source::Reset(Some((from, reason))) = source {
            return self.skip(Skipped { partition: partition.clone(), from, to: start.offset, reason });
        }
        cursor.epochs = Epochs::starting_at(start);
        cursor.start = Some(start);
        if source == Source::Committed {
            cursor.position = Some(start);
            cursor.progress.set_committed(start);
        } else {
            // Were a start at `latest` not committed, the next owner would start later and miss records.
            cursor.unsaved_start = Some(start);
            self.has_new_start |= source == Source::Reset(None);
            self.pass(partition, start);
        }
    }

    /// Queues the news of a jump, after which the cursor already fetches.
    fn skip(&mut self, skipped: Skipped) {
        let Skipped { partition, from, to, reason } = skipped.clone();
        let Some(cursor) = self.cursors.get_mut(&partition) else { return };
        if to == from && reason == SkipReason::OutOfRange {
            return;
        }
        if to < from && reason != SkipReason::TopicRecreated {
            // The log has shrunk. What is prefetched may be partly gone and partly not, so it is fetched again, and
            // only if the reader's own position is gone too is there a jump.
            if let freed @ 1.. = cursor.evict(0) {
                self.buffered_bytes -= freed;
                return;
            }
            // Offsets above the new position must not be committed, and records still in use must not be passed.
            let progress = std::mem::take(&mut cursor.progress).limited_to(to);
            self.follow_log(&partition, Source::Offset(to)).into_iter().zip([progress]).for_each(
                |(cursor, progress)| {
                    cursor.progress = progress;
                },
            );
        } else {
            cursor.epochs = Epochs::default();
        }
        tracing::warn!(%partition, from, to, ?reason, "the position no longer exists, and was moved");
        self.push(&partition, Item::Skipped(skipped));
    }

    /// Moves a partition to `end` once all that it holds has been given, with no records on the way.
    pub(super) fn pass(&mut self, partition: &TopicPartition, end: Position) {
        let Some(cursor) = self.cursors.get_mut(partition) else { return };
        match cursor.items.back_mut() {
            Some(Item::Records(records)) => records.end = end,
            Some(_) => {}
            None => {
                cursor.position = Some(end);
                cursor.progress.reach(end, Wait::Nothing, self.calls);
            }
        }
    }

    pub(super) fn push(&mut self, partition: &TopicPartition, item: Item) {
        let Some(cursor) = self.cursors.get_mut(partition) else { return };
        if let Item::Records(Prefetched { bytes, .. }) = &item {
            self.buffered_bytes += bytes;
        }
        cursor.items.push_back(item);
        self.join_line(partition);
    }

    /// Stops a partition. The error is given after its good records.
    pub(super) fn fail(&mut self, partition: &TopicPartition, error: Error) {
        let error =
            error.in_partition(partition).context(format_args!("{partition} is paused until it is sought or resumed"));
        self.push(partition, Item::Failed(error));
    }

    pub(super) fn join_line(&mut self, partition: &TopicPartition) {
        let Some(cursor) = self.cursors.get_mut(partition) else { return };
        cursor.tenure.waiter.wake();
        if !std::mem::replace(&mut cursor.tenure.is_in_line, true) {
            self.line.push_back(partition.clone());
        }
    }

    /// Takes the skip or the error at the front of a partition's items.
    fn take_notice(&mut self, partition: &TopicPartition) -> Option<Result<Skipped>> {
        self.join_line(partition);
        let cursor = self.cursors.get_mut(partition)?;
        match cursor.items.pop_front()? {
            Item::Failed(error) => {
                cursor.pause = Some(Pause::Failed);
                Some(Err(error))
            }
            Item::Skipped(skipped) => {
                let position = Position::at(skipped.to);
                (cursor.position, cursor.unsaved_start) = (Some(position), Some(position));
                cursor.start = Some(position);
                cursor.progress.reach(position, Wait::Nothing, self.calls);
                self.has_new_start = true;
                Some(Ok(skipped))
            }
            Item::Records(_) => None,
        }
    }

    pub(super) fn on_committed(&mut self, mark: &Mark) {
        let Some(cursor) = self.current(&mark.partition, mark.token) else { return };
        cursor.start_to_commit = None;
        if std::mem::take(&mut cursor.awaits_start_commit) {
            cursor.backoff.reset();
        }
        cursor.was_committed_lately = true;
        if mark.is_explicit {
            cursor.progress.set_committed(mark.offset.position);
        } else {
            cursor.progress.on_committed(mark.offset.position);
        }
        // A commit past unacknowledged messages opens a stream's window.
        self.join_line(&mark.partition);
    }

    /// The starts that the default reset policy chose, and that the group does not have yet.
    pub(super) fn starts_to_commit(&self) -> Offsets {
        let starts = self
            .cursors
            .iter()
            .filter_map(|(partition, cursor)| Some(Mark::reached(partition, cursor.start_to_commit?, cursor.token)));
        Offsets(starts.collect())
    }

    /// A commit has failed for good. If its partition waits for its start to be committed, this decides what follows.
    pub(super) fn on_commit_refused(&mut self, mark: &Mark, error: &Error) {
        let Some(cursor) = self.current(&mark.partition, mark.token).filter(|cursor| cursor.awaits_start_commit) else {
            return;
        };
        match error.kind() {
            // An ACL can come back, and the start is committed again until it does.
            ErrorKind::Authorization => self.on_refused(&mark.partition, error.clone(), Instant::now()),
            // No commit may ever succeed, as with `assign` beside a group's members, so reading must not wait for one.
            _ => cursor.awaits_start_commit = false,
        }
    }

    /// A broker has refused a request for a partition. That is reported once for its topic, and tried again.
    pub(super) fn on_refused(&mut self, partition: &TopicPartition, error: Error, now: Instant) {
        if let Some(cursor) = self.cursors.get_mut(partition) {
            cursor.note_outage(partition, &error, now);
            self.topics.on_refused(partition.topic(), error);
        }
    }

    /// What has been processed and not committed.
    pub(super) fn uncommitted(&mut self) -> Offsets {
        let marks = self.cursors.iter_mut().filter_map(|(partition, cursor)| {
            Some(Mark::reached(partition, cursor.progress.uncommitted()?, cursor.token))
        });
        Offsets(marks.collect())
    }
}
