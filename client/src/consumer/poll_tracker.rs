//! What the application has done with one poll's records, as far as iterating, dropping and acknowledging them shows.
//!
//! A drop alone shows nothing, since `?`, cancellation and a closed channel all drop. So a record is done only if
//!
//! - it or its poll was acknowledged, or
//! - an iterator reached it, the polling task dropped it and its poll, and the consumer was polled after that.
//!
//! Records are numbered from 0 across the poll. The application's side only sets atomic flags, and queues the poll in
//! [`ChangedPolls`]. The consumer draws the conclusions under its own lock, so a record may be dropped anywhere.

use std::{
    ops::Range,
    panic::RefUnwindSafe,
    sync::{
        Arc, OnceLock, Weak,
        atomic::{AtomicBool, AtomicU32, AtomicUsize, Ordering::*},
    },
    thread::ThreadId,
};

use ottla_protocol::{TopicPartition, consumed::Tracker};
use parking_lot::Mutex;
use smallvec::SmallVec;
use tokio::{sync::Notify, time::Instant};

use super::ids::CallId;

/// In a record's or a poll's flags: it was acknowledged.
const ACKED: u32 = 1 << 31;
/// In a record's or a poll's flags: it was dropped by another task or by a panic.
const ABANDONED: u32 = 1 << 30;
/// In a record's flags: the consumer was polled after the polling task had dropped it.
const POLLED_PAST: u32 = 1 << 29;
const DONE: u32 = ACKED | POLLED_PAST;
/// In a record's flags: how many owned copies of it are alive.
const COPIES: u32 = POLLED_PAST - 1;
/// In a poll's flags: its `Records` was dropped.
const DROPPED: u32 = 1;
/// In a poll's flags: it was given back with `retry`.
const RETRIED: u32 = 1 << 1;
/// In a poll's flags: another task has iterated it, and may yet acknowledge it as a whole.
const AWAY: u32 = 1 << 2;
/// In a poll's flags: it is in the queue of changed polls.
const QUEUED: u32 = 1 << 3;

/// A task, or a thread where tokio has no task id.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum TaskOrThread {
    Task(tokio::task::Id),
    Thread(ThreadId),
}

impl TaskOrThread {
    pub(super) fn current() -> Self {
        thread_local!(static THREAD: ThreadId = std::thread::current().id());
        tokio::task::try_id().map_or_else(|| Self::Thread(THREAD.with(|id| *id)), Self::Task)
    }
}

/// Who, apart from the task that took the poll, has dropped parts of it unacknowledged.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Droppers {
    Nobody,
    /// If this task polls next, the consumer has moved there with the records, and the drops are its own.
    One(TaskOrThread),
    /// Several tasks, or a panic.
    Others,
}

/// Why records must be given again.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum ReturnReason {
    /// The application retried their poll, or dropped it before an iterator reached them.
    Unprocessed,
    /// They were dropped by another task or by a panic, which the application must be told.
    Unacknowledged,
}

/// The polls that the consumer should look at again.
#[derive(Debug)]
pub(super) struct ChangedPolls {
    queue: Mutex<Vec<Arc<PollTracker>>>,
    /// Spares a stream the lock for each record.
    has_any: AtomicBool,
    /// Some change should not wait for the next poll, since the one that is waiting may never end.
    is_urgent: AtomicBool,
    application: Arc<Notify>,
}

impl ChangedPolls {
    pub(super) fn new(application: Arc<Notify>) -> Arc<Self> {
        Arc::new(Self { queue: Mutex::default(), has_any: false.into(), is_urgent: false.into(), application })
    }

    /// Empties the queue, as a new poll does.
    pub(super) fn take_all(&self) -> Vec<Arc<PollTracker>> {
        if !self.has_any.load(SeqCst) {
            return Vec::new();
        }
        self.has_any.store(false, SeqCst);
        let polls = std::mem::take(&mut *self.queue.lock());
        for poll in &polls {
            poll.flags.fetch_and(!QUEUED, SeqCst);
        }
        polls
    }

    /// What a poll that is already waiting must look at. It stays in the queue for the next one.
    pub(super) fn urgent(&self) -> Vec<Arc<PollTracker>> {
        if self.is_urgent.swap(false, SeqCst) { self.queue.lock().clone() } else { Vec::new() }
    }
}

#[derive(Debug)]
pub(super) struct PollTracker {
    /// The number of the call that gave the poll.
    call: CallId,
    given_at: Instant,
    poller: TaskOrThread,
    partitions: SmallVec<[TopicPartition; 2]>,
    len: usize,
    /// Without auto-commit, the application says what is done by committing, so no acknowledgement is missed.
    expects_acks: bool,
    flags: AtomicU32,
    /// How many records iterators have yielded.
    reached: AtomicUsize,
    /// The records below this number are done, whatever their own flags say.
    done_below: AtomicUsize,
    /// Each record's flags. Most polls have no owned record, and never need them.
    records: OnceLock<Box<[AtomicU32]>>,
    droppers: Mutex<Droppers>,
    this: Weak<Self>,
    changed: Weak<ChangedPolls>,
}

/// Every change is one atomic step, so a panic cannot leave it half made.
impl RefUnwindSafe for PollTracker {}

impl PollTracker {
    /// Follows a poll that the current task is taking.
    pub(super) fn new(
        call: CallId,
        given_at: Instant,
        partitions: SmallVec<[TopicPartition; 2]>,
        len: usize,
        expects_acks: bool,
        changed: &Arc<ChangedPolls>,
    ) -> Arc<Self> {
        Arc::new_cyclic(|this| Self {
            call,
            given_at,
            poller: TaskOrThread::current(),
            partitions,
            len,
            expects_acks,
            flags: 0.into(),
            reached: 0.into(),
            done_below: 0.into(),
            records: OnceLock::new(),
            droppers: Mutex::new(Droppers::Nobody),
            this: this.clone(),
            changed: Arc::downgrade(changed),
        })
    }

    pub(super) fn call(&self) -> CallId {
        self.call
    }

    pub(super) fn given_at(&self) -> Instant {
        self.given_at
    }

    pub(super) fn partitions(&self) -> &[TopicPartition] {
        &self.partitions
    }

    /// How many records the application has seen. A poll that was never iterated counts whole.
    pub(super) fn seen(&self) -> usize {
        match self.reached.load(Relaxed) {
            0 => self.len,
            reached => reached,
        }
    }

    /// Whether an iterator has begun and has not reached the end.
    pub(super) fn is_partly_iterated(&self) -> bool {
        self.seen() < self.len
    }

    pub(super) fn is_acked(&self) -> bool {
        self.flags.load(SeqCst) & ACKED != 0
    }

    pub(super) fn is_retried(&self) -> bool {
        self.flags.load(SeqCst) & RETRIED != 0
    }

    /// An iterator has yielded the record `number`.
    #[inline(always)]
    pub(super) fn reach(&self, number: usize) {
        // Iterators on two threads can race here and leave the lower count, which only repeats records.
        if self.reached.load(Relaxed) <= number {
            self.reached.store(number + 1, Relaxed);
        }
    }

    /// The poll is being looked at by the current task.
    pub(super) fn on_visited(&self) {
        if self.flags.load(Relaxed) & AWAY == 0 && TaskOrThread::current() != self.poller {
            self.flags.fetch_or(AWAY, SeqCst);
        }
    }

    pub(super) fn ack(&self) {
        self.flags.fetch_or(ACKED, SeqCst);
    }

    pub(super) fn retry(&self) {
        self.flags.fetch_or(RETRIED, SeqCst);
        self.queue(true);
    }

    /// The `Records` was dropped.
    pub(super) fn on_poll_dropped(&self) {
        let is_abandoned = !self.is_acked() && self.note_foreign_drop();
        let flags = self.flags.fetch_or(if is_abandoned { DROPPED | ABANDONED } else { DROPPED }, SeqCst);
        self.queue(is_abandoned || flags & AWAY != 0);
    }

    /// Gives whether the current drop is by another task than the one that took the poll, or by a panic.
    fn note_foreign_drop(&self) -> bool {
        let dropper = TaskOrThread::current();
        let is_panicking = std::thread::panicking();
        if dropper == self.poller && !is_panicking {
            return false;
        }
        let mut droppers = self.droppers.lock();
        let is_alone = *droppers == Droppers::Nobody || *droppers == Droppers::One(dropper);
        *droppers = if is_alone && !is_panicking { Droppers::One(dropper) } else { Droppers::Others };
        true
    }

    fn queue(&self, is_urgent: bool) {
        if !is_urgent && self.flags.load(SeqCst) & QUEUED != 0 {
            return;
        }
        let Some(changed) = self.changed.upgrade() else { return };
        // The flag is set under the lock, so that an urgent change never finds it set before the poll is in the queue.
        let mut queue = changed.queue.lock();
        if self.flags.fetch_or(QUEUED, SeqCst) & QUEUED == 0 {
            queue.extend(self.this.upgrade());
            changed.has_any.store(true, SeqCst);
        }
        drop(queue);
        if is_urgent {
            changed.is_urgent.store(true, SeqCst);
            changed.application.notify_waiters();
        }
    }

    fn record(&self, number: usize) -> &AtomicU32 {
        &self.records.get_or_init(|| (0..self.len).map(|_| AtomicU32::new(0)).collect())[number]
    }

    fn record_flags(&self, number: usize) -> u32 {
        self.records.get().map_or(0, |records| records[number].load(SeqCst))
    }

    /// The flag that marks a drop as one that `poller` cannot vouch for, or 0 if all drops were its own.
    fn abandoned_flag(&self, poller: TaskOrThread) -> u32 {
        if self.expects_acks && *self.droppers.lock() != Droppers::One(poller) { ABANDONED } else { 0 }
    }

    /// `poller` has begun another poll, which is its word that it has finished with what it saw and dropped.
    pub(super) fn on_polled_again(&self, poller: TaskOrThread) {
        let flags = self.flags.load(SeqCst);
        let abandoned = self.abandoned_flag(poller);
        if flags & DROPPED == 0 || flags & (RETRIED | abandoned) != 0 {
            return;
        }
        let Some(records) = self.records.get().filter(|_| self.expects_acks) else {
            self.done_below.fetch_max(self.seen(), SeqCst);
            return;
        };
        for record in &records[..self.seen()] {
            // With no copy alive, nothing else can change these flags.
            let flags = record.load(SeqCst);
            if flags & (COPIES | abandoned) == 0 {
                record.store(flags | POLLED_PAST, Relaxed);
            }
        }
    }

    /// The first of `numbers` that is not done.
    pub(super) fn first_undone(&self, numbers: Range<usize>) -> Option<usize> {
        if self.is_acked() {
            return None;
        }
        let from = numbers.start.max(self.done_below.load(SeqCst));
        (from..numbers.end).find(|number| self.record_flags(*number) & DONE == 0)
    }

    /// How many of `numbers`, from the first on, have been acknowledged one by one.
    pub(super) fn acked_count(&self, numbers: Range<usize>) -> usize {
        numbers.take_while(|number| self.record_flags(*number) & ACKED != 0).count()
    }

    /// The first of `numbers` that will never be done unless it is given again, as `poller` sees it.
    pub(super) fn first_returned(&self, numbers: Range<usize>, poller: TaskOrThread) -> Option<(usize, ReturnReason)> {
        let first_undone = self.first_undone(numbers.clone())?;
        let poll = self.flags.load(SeqCst);
        if poll & RETRIED != 0 {
            return Some((first_undone, ReturnReason::Unprocessed));
        }
        let is_dropped = poll & DROPPED != 0;
        if !is_dropped && poll & AWAY != 0 {
            return None;
        }
        let abandoned = self.abandoned_flag(poller);
        let seen = self.seen();
        (first_undone..numbers.end).find_map(|number| match self.record_flags(number) {
            record if record & (DONE | COPIES) != 0 => None,
            record if (record | poll) & abandoned != 0 => Some((number, ReturnReason::Unacknowledged)),
            _ if is_dropped && number >= seen => Some((number, ReturnReason::Unprocessed)),
            _ => None,
        })
    }
}

impl Tracker for PollTracker {
    fn on_owned(&self, number: usize) {
        self.record(number).fetch_add(1, SeqCst);
    }

    fn on_dropped(&self, number: usize) {
        let record = self.record(number);
        let is_done = (record.load(SeqCst) | self.flags.load(SeqCst)) & DONE != 0;
        if !is_done && self.expects_acks && self.note_foreign_drop() {
            record.fetch_or(ABANDONED, SeqCst);
        }
        let flags = record.fetch_sub(1, SeqCst);
        if !is_done && flags & COPIES == 1 {
            self.queue(flags & ABANDONED != 0);
        }
    }

    fn on_acked(&self, number: usize) {
        if self.expects_acks {
            self.record(number).fetch_or(ACKED, SeqCst);
        }
    }

    fn on_reached(&self, number: usize) {
        self.on_visited();
        self.reach(number);
    }
}
