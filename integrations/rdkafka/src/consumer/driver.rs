//! The task that owns Ottla's consumer, and keeps it in step with what the program has subscribed to and assigned.
//!
//! The program's calls come here as commands. Each runs to its end with no await, so no record can get between a change to
//! Ottla's consumer and the same change to the inbox.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use futures::{FutureExt, future::BoxFuture};
use ottla::{Consumer, ConsumerHandle, ErrorKind, Records, Seek, TopicPartition, Topics, telemetry::ConsumerStats};
use tokio::{
    sync::mpsc,
    time::{Instant, MissedTickBehavior, interval_at},
};

use super::{
    RebalanceProtocol,
    commits::{Commit, Commits},
    extras::Extras,
    inbox::{Content, Event, Hold, SharedInbox},
};
use crate::{
    Offset, TopicPartitionList, config::NativeClientConfig, error::code_of, runtime::begin, types::RDKafkaErrorCode,
};

/// How often the driver looks whether the program still polls, and which partitions are stalled.
const TICK: Duration = Duration::from_millis(500);

pub(super) type Command = Box<dyn FnOnce(&mut Driver) + Send>;

/// Where the consumer is in its life.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Phase {
    Running,
    /// It has left its group, since the program did not poll. It joins again at the next poll.
    Resting,
    /// The program's last hooks have yet to run.
    Closing,
    Ending,
}

#[derive(Clone, Copy)]
pub(super) struct LastRebalance {
    pub(super) at: Instant,
    pub(super) reason: &'static str,
}

/// What the driver has for the statistics.
pub(super) struct Snapshot {
    /// Those of the group's member, and then of the consumer of any extras.
    pub(super) readers: Vec<ConsumerStats>,
    pub(super) last_rebalance: Option<LastRebalance>,
}

pub(super) struct Driver {
    consumer: ConsumerHandle,
    extras: Extras,
    inbox: Arc<SharedInbox>,
    commits: Commits,
    phase: Phase,
    /// As the program gave them.
    subscription: Vec<String>,
    topics: Topics,
    is_cooperative: bool,
    has_joined: bool,
    /// The group's partitions that the program has been offered, and not been asked to hand back.
    offered: BTreeSet<TopicPartition>,
    /// Those of them that it has not assigned yet, and that are therefore still at the group's offset.
    untouched: BTreeSet<TopicPartition>,
    /// What it has assigned while it was not subscribed.
    by_hand: BTreeSet<TopicPartition>,
    /// Paused in Ottla's consumer, so that they leave its buffer to the others.
    stalled: BTreeSet<TopicPartition>,
    is_lost: bool,
    last_rebalance: Option<LastRebalance>,
    auto_commits: bool,
    auto_commit_interval: Duration,
    max_poll_interval: Duration,
    poll_count: u64,
    polled_at: Instant,
}

/// The outcome of one of Ottla's calls that never wait.
fn at_once(call: impl Future<Output = ottla::Result<()>>) -> ottla::Result<()> {
    call.now_or_never().expect("this call only changes the consumer's state")
}

/// The loop.
impl Driver {
    pub(super) fn new(
        consumer: ConsumerHandle,
        extras: Extras,
        inbox: Arc<SharedInbox>,
        config: &NativeClientConfig,
    ) -> Self {
        Self {
            commits: Commits::new(consumer.clone()),
            consumer,
            extras,
            inbox,
            phase: Phase::Running,
            subscription: Vec::new(),
            topics: Topics::default(),
            is_cooperative: config.text("group.protocol") == "consumer"
                || config.text("partition.assignment.strategy").contains("cooperative"),
            has_joined: false,
            offered: BTreeSet::new(),
            untouched: BTreeSet::new(),
            by_hand: BTreeSet::new(),
            stalled: BTreeSet::new(),
            is_lost: false,
            last_rebalance: None,
            auto_commits: config.value("enable.auto.commit"),
            auto_commit_interval: Duration::from_millis(config.value("auto.commit.interval.ms")),
            max_poll_interval: Duration::from_millis(config.value("max.poll.interval.ms")),
            poll_count: 0,
            polled_at: Instant::now(),
        }
    }

    pub(super) async fn run(mut self, mut consumer: Consumer, mut commands: mpsc::UnboundedReceiver<Command>) {
        let every = |period: Duration| {
            let mut ticks = interval_at(Instant::now() + period, period);
            ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
            ticks
        };
        let mut ticks = every(TICK.min(self.max_poll_interval.div_f32(4.0)));
        let has_commit_timer = self.auto_commits && !self.auto_commit_interval.is_zero();
        let mut commit_ticks = every(if has_commit_timer { self.auto_commit_interval } else { TICK });
        let inbox = self.inbox.clone();
        let has_room = |id: &TopicPartition| inbox.with(|inbox| inbox.wants(id));
        let mut is_usable = true;
        while self.phase != Phase::Ending {
            self.resume_stalled();
            tokio::select! {
                biased;
                Some(answered) = self.commits.next() => inbox.with(|inbox| answered.report(inbox)),
                _ = ticks.tick() => self.on_tick(),
                _ = commit_ticks.tick(), if has_commit_timer && self.commits.is_idle() => self.commit_stored(),
                command = commands.recv() => match command {
                    Some(command) => command(&mut self),
                    None => return,
                },
                event = self.extras.next_event_beside(&mut consumer, has_room), if is_usable => is_usable = self.on_event(event),
                () = inbox.room() => {}
            }
        }
        drop(commands);
        let _ = consumer.close().await;
        while let Some(answered) = self.commits.next().await {
            inbox.with(|inbox| answered.report(inbox));
        }
    }

    /// Returns whether Ottla's consumer is still of use.
    fn on_event(&mut self, event: ottla::Result<ottla::Event>) -> bool {
        match event {
            Ok(ottla::Event::Records(records)) => self.on_records(records),
            Ok(ottla::Event::PartitionEnd(end)) => {
                self.inbox.with(|inbox| inbox.push(end.partition(), Content::End(end.offset())))
            }
            Ok(ottla::Event::Assigned(assigned)) => self.offer(assigned.partitions()),
            Ok(ottla::Event::Revoking(revoking)) => {
                let hold = Arc::new(revoking);
                self.take_back(hold.partitions(), Some(&hold));
            }
            Ok(ottla::Event::Lost(lost)) => self.lose(lost.partitions()),
            Ok(_) => {}
            Err(error) => {
                let is_fatal = matches!(error.kind(), ErrorKind::Fenced | ErrorKind::Closed);
                self.inbox.with(|inbox| match error.partition().filter(|id| inbox.wants(id)) {
                    _ if is_fatal => inbox.push_event(Event::Fatal(code_of(&error), error.to_string())),
                    Some(id) => inbox.push(id, Content::Error(code_of(&error), error.to_string())),
                    None => inbox.push_event(Event::Error(code_of(&error), error.to_string())),
                });
                return !is_fatal;
            }
        }
        true
    }

    fn on_records(&self, records: Records) {
        // Offsets are stored here, by librdkafka's rules. Ottla need not follow what becomes of these.
        let runs = Vec::from_iter(records.into_acked_runs());
        self.inbox.with(|inbox| {
            for run in runs {
                inbox.push(&run.topic_partition().clone(), Content::Records(run));
            }
        });
    }

    fn on_tick(&mut self) {
        let poll_count = self.inbox.with(|inbox| inbox.poll_count());
        if std::mem::replace(&mut self.poll_count, poll_count) != poll_count {
            self.polled_at = Instant::now();
            if self.phase == Phase::Resting {
                self.phase = Phase::Running;
                let _ = at_once(self.consumer.subscribe(self.topics.clone()));
            }
        } else if self.phase == Phase::Running
            && self.is_subscribed()
            && self.polled_at.elapsed() > self.max_poll_interval
        {
            self.phase = Phase::Resting;
            let reason = format!("the program did not poll within {:?} (max.poll.interval.ms)", self.max_poll_interval);
            self.inbox.with(|inbox| inbox.push_event(Event::Error(RDKafkaErrorCode::PollExceeded, reason)));
            self.lose(&Vec::from_iter(self.offered.iter().cloned()));
            let _ = at_once(self.consumer.unsubscribe());
        }

        let mut stalled = self.consumer.assignment();
        stalled.extend(self.extras.partitions().iter().cloned());
        self.inbox.with(|inbox| stalled.retain(|id| inbox.is_stalled(id)));
        for id in stalled {
            self.stall(id);
        }
    }

    fn stall(&mut self, id: TopicPartition) {
        if at_once(self.reader_of(&id).pause(&id)).is_ok() {
            self.stalled.insert(id);
        }
    }

    fn resume_stalled(&mut self) {
        let mut stalled = std::mem::take(&mut self.stalled);
        stalled.retain(|id| {
            let is_stalled = self.inbox.with(|inbox| inbox.is_stalled(id));
            if !is_stalled {
                let _ = at_once(self.reader_of(id).resume(id));
            }
            is_stalled
        });
        self.stalled = stalled;
    }

    fn reader_of(&self, id: &TopicPartition) -> ConsumerHandle {
        self.extras.handle().filter(|_| self.extras.partitions().contains(id)).unwrap_or_else(|| self.consumer.clone())
    }

    pub(super) fn snapshot(&self) -> Snapshot {
        let readers = [self.consumer.clone()].into_iter().chain(self.extras.handle());
        Snapshot { readers: readers.map(|reader| reader.stats()).collect(), last_rebalance: self.last_rebalance }
    }
}

/// The group.
impl Driver {
    fn is_subscribed(&self) -> bool {
        !self.subscription.is_empty()
    }

    pub(super) fn subscription(&self) -> Vec<String> {
        self.subscription.clone()
    }

    pub(super) fn protocol(&self) -> RebalanceProtocol {
        match (self.has_joined, self.is_cooperative) {
            (false, _) => RebalanceProtocol::None,
            (true, false) => RebalanceProtocol::Eager,
            (true, true) => RebalanceProtocol::Cooperative,
        }
    }

    pub(super) fn is_lost(&self) -> bool {
        self.is_lost
    }

    pub(super) fn subscribe(&mut self, subscription: Vec<String>, topics: Topics) -> ottla::Result<()> {
        self.unassign(&Vec::from_iter(self.by_hand.iter().cloned()));
        at_once(self.consumer.subscribe(topics.clone()))?;
        self.subscription = subscription;
        self.topics = topics;
        self.polled_at = Instant::now();
        Ok(())
    }

    pub(super) fn unsubscribe(&mut self) {
        self.subscription.clear();
        self.topics = Topics::default();
        // It fails only if there is no subscription.
        let _ = at_once(self.consumer.unsubscribe());
    }

    fn offer(&mut self, partitions: &[TopicPartition]) {
        if self.is_subscribed() && self.phase == Phase::Running {
            self.has_joined = true;
            self.offered.extend(partitions.iter().cloned());
            self.last_rebalance = Some(LastRebalance { at: Instant::now(), reason: "assign" });
            for id in partitions {
                if self.extras.partitions().contains(id) {
                    // The member must not fill its buffer with what the other consumer reads.
                    let _ = at_once(self.consumer.pause(id));
                } else {
                    self.untouched.insert(id.clone());
                }
            }
            self.inbox.with(|inbox| inbox.push_event(Event::Assign(unplaced(partitions))));
        }
    }

    /// Asks the program to hand back those of `partitions` that it was offered. Under an eager protocol that is all of them.
    fn take_back(&mut self, partitions: &[TopicPartition], hold: Option<&Hold>) {
        let mut revoked = Vec::from_iter(partitions.iter().filter(|id| self.offered.remove(id)).cloned());
        if revoked.is_empty() {
            return;
        }
        self.last_rebalance =
            Some(LastRebalance { at: Instant::now(), reason: if self.is_lost { "lost" } else { "revoke" } });
        if !self.is_cooperative {
            revoked.extend(std::mem::take(&mut self.offered));
        }
        self.untouched.retain(|id| self.offered.contains(id));
        self.inbox.with(|inbox| {
            for id in &revoked {
                inbox.revoke(id, hold.cloned());
            }
            inbox.push_event(Event::Revoke(unplaced(&revoked), hold.cloned()));
        });
    }

    fn lose(&mut self, partitions: &[TopicPartition]) {
        self.is_lost |= partitions.iter().any(|id| self.offered.contains(id));
        self.take_back(partitions, None);
    }

    /// The program's hook for a revocation has returned. The commits that it made go before the hand-over.
    pub(super) fn on_revoked(&mut self, hold: Option<Hold>) {
        self.commits.flush();
        self.is_lost = false;
        drop(hold);
    }

    pub(super) fn begin_closing(&mut self) {
        if matches!(self.phase, Phase::Running | Phase::Resting) {
            self.phase = Phase::Closing;
            self.take_back(&Vec::from_iter(self.offered.iter().cloned()), None);
            self.inbox.with(|inbox| inbox.push_event(Event::ReadyToClose));
        }
    }

    pub(super) fn finish_closing(&mut self) {
        self.unassign_all();
        self.phase = Phase::Ending;
    }
}

/// Even after a panic, a program that waits for the close is told of it.
impl Drop for Driver {
    fn drop(&mut self) {
        self.inbox.with(|inbox| inbox.push_event(Event::Closed));
    }
}

fn unplaced(partitions: &[TopicPartition]) -> TopicPartitionList {
    TopicPartitionList::of(partitions.iter().map(|id| (id, Offset::Invalid)))
}

/// What the program reads.
impl Driver {
    /// Adds partitions, none of which is assigned.
    pub(super) fn assign(&mut self, list: &TopicPartitionList) -> ottla::Result<()> {
        if !self.is_subscribed() && list.count() > 0 {
            self.consumer.add_partitions_unchecked(list.iter().map(|it| (it.id(), it.offset().as_seek())))?;
            self.by_hand.extend(list.ids());
        }
        for element in list.iter() {
            let id = element.id();
            if self.is_subscribed() && !self.offered.contains(id) {
                self.extras.add(id, element.offset().as_seek())?;
            }
            self.inbox.with(|inbox| inbox.assign(id.clone(), element.offset()));
            if self.is_subscribed() && self.offered.contains(id) {
                let is_at_groups_offset = self.untouched.remove(id);
                if let Some(start) = element.offset().as_seek().or((!is_at_groups_offset).then_some(Seek::Committed)) {
                    drop(self.seek(id.clone(), start));
                }
            }
        }
        Ok(())
    }

    /// Removes partitions, and commits what is stored for them.
    pub(super) fn unassign(&mut self, partitions: &[TopicPartition]) {
        let removed =
            self.inbox.with(|inbox| Vec::from_iter(partitions.iter().filter_map(|id| Some((id, inbox.unassign(id)?)))));
        let offsets = Vec::from_iter(
            removed.iter().filter_map(|(id, partition)| Some(((*id).clone(), partition.uncommitted()?))),
        );
        if self.auto_commits && !offsets.is_empty() {
            self.commit(Commit { offsets, reply: None });
        }
        self.commits.flush();
        for id in partitions {
            // If the group has given it meanwhile, the member has paused it.
            if self.extras.remove(id) && self.offered.contains(id) {
                self.stalled.insert(id.clone());
            }
        }
        let by_hand = Vec::from_iter(partitions.iter().filter(|id| self.by_hand.remove(id)));
        if !by_hand.is_empty() {
            // It fails only if the consumer is of no more use.
            let _ = at_once(self.consumer.remove_partitions(by_hand));
        }
    }

    pub(super) fn unassign_all(&mut self) {
        self.unassign(&self.inbox.with(|inbox| inbox.assignment()).ids());
    }

    /// The seek takes effect now. The future tells when the place has been found.
    pub(super) fn seek(&mut self, id: TopicPartition, to: Seek) -> BoxFuture<'static, ottla::Result<()>> {
        self.inbox.with(|inbox| inbox.on_sought(&id));
        let consumer = self.reader_of(&id);
        begin(async move { consumer.seek(id, to).await })
    }

    pub(super) fn pause(&mut self, partitions: Vec<TopicPartition>) {
        for id in partitions {
            self.inbox.with(|inbox| inbox.pause(&id));
            self.stall(id);
        }
    }

    pub(super) fn resume(&mut self, partitions: &[TopicPartition]) {
        for id in partitions {
            self.inbox.with(|inbox| inbox.resume(id));
        }
    }

    pub(super) fn commit(&mut self, commit: Commit) {
        let refusal = if commit.offsets.is_empty() {
            RDKafkaErrorCode::NoOffset
        } else if self.is_lost {
            RDKafkaErrorCode::AssignmentLost
        } else {
            return self.commits.push(commit);
        };
        self.inbox.with(|inbox| commit.answer(Err(refusal), inbox));
    }

    fn commit_stored(&mut self) {
        let offsets = self.inbox.with(|inbox| inbox.uncommitted());
        if !offsets.is_empty() && !self.is_lost {
            self.commits.push(Commit { offsets, reply: None });
        }
    }
}
