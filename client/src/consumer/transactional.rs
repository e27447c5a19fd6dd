//! What a transaction and a processor need of a consumer.

use std::sync::{Arc, Weak};

use futures::{FutureExt, future::BoxFuture};
use ottla_protocol::{
    ErrorCode, Uuid,
    messages::txn_offset_commit::{TxnOffsetCommitRequestPartition, TxnOffsetCommitRequestTopic},
};
use tokio::time::Instant;

use super::{
    Consumer, ConsumerHandle, Event, HookCall, Offsets, Records, WaitingCall,
    ids::PositionToken,
    offsets::CommitOffset,
    shared::SharedConsumer,
    state::{ConsumerState, Generation},
};
use crate::{
    Error, ErrorKind, Result,
    metadata::Coordinator,
    net,
    settings::ConsumerConfig,
    time::Backoff,
    transaction_offsets::{GroupOffsets, OffsetSource, TransactionOutcome},
};

/// What a processor must do next.
pub(crate) enum ProcessorInput {
    /// Store these as the group's offsets. Otherwise a rewind, or the next owner, would ask `auto.offset.reset`
    /// again, and at `latest` skip everything since.
    Starts(Offsets),
    Hook(HookCall),
    Records(Records),
}

/// A consumer's offsets in a transaction.
#[derive(Debug)]
struct ConsumerOffsets {
    consumer: Weak<SharedConsumer>,
    offsets: Offsets,
    /// The id of each offset's topic.
    topic_ids: Vec<Uuid>,
}

impl ConsumerOffsets {
    async fn confirm_topics(&self) -> Result<()> {
        let Some(consumer) = self.consumer.upgrade() else { return Ok(()) };
        let mut unconfirmed = consumer
            .until(|state| {
                (!state.is_committing()).then(|| state.assignment().unconfirmed_topics(&self.offsets, Instant::now()))
            })
            .await;
        let mut snapshot = consumer.context.metadata.snapshot();
        // The list of all topics that a pattern follows leaves a deleted topic out, so it must be asked for by name.
        let topics = self.offsets.iter().map(|(partition, _)| partition.topic());
        unconfirmed.extend(topics.filter(|topic| !snapshot.topics.contains_key(*topic)).map(Arc::from));
        if !unconfirmed.is_empty() {
            let described = consumer.describe(unconfirmed).await;
            consumer.lock().assignment_mut().confirm_topics(described.as_deref(), Instant::now());
            snapshot = described.unwrap_or_else(|| consumer.context.metadata.snapshot());
        }
        for ((partition, _), topic_id) in self.offsets.iter().zip(&self.topic_ids) {
            let is_deleted = match snapshot.topics.get(partition.topic()) {
                Some(Ok(topic)) => topic.replaces(*topic_id),
                Some(Err(code)) => *code == ErrorCode::UNKNOWN_TOPIC_OR_PARTITION,
                None => false,
            };
            if is_deleted {
                let message = format!("cannot commit {partition}: its topic was deleted after these records were read");
                return Err(Error::new(ErrorKind::StaleOffsets, message).in_partition(partition));
            }
        }
        Ok(())
    }
}

impl OffsetSource for ConsumerOffsets {
    fn confirm(&self) -> BoxFuture<'_, Result<()>> {
        self.confirm_topics().boxed()
    }

    fn on_stored(&self, coordinator: Coordinator) {
        if let Some(consumer) = self.consumer.upgrade() {
            consumer.lock().on_stored_in_transaction(&self.offsets, coordinator);
        }
    }

    fn on_ended(&self, outcome: TransactionOutcome) {
        if let Some(consumer) = self.consumer.upgrade() {
            consumer.lock().assignment_mut().on_transaction_ended(&self.offsets, outcome);
        }
    }
}

/// The next input, or `Ok(None)` after an event that a processor has no use for.
fn take_input(state: &mut ConsumerState) -> Option<Result<Option<ProcessorInput>>> {
    // Between steps no record is in use.
    if let Some(call) = state.assignment_mut().next_hook_call(|_| true, false) {
        return Some(Ok(Some(ProcessorInput::Hook(call))));
    }
    let starts = state.assignment().offsets(|partition| {
        let group_offset = partition.group_offset();
        Some(partition.offset_at(group_offset.unsaved_start().filter(|_| !group_offset.awaits_start_commit())?))
    });
    if !starts.is_empty() {
        return Some(Ok(Some(ProcessorInput::Starts(starts))));
    }
    Some(state.take_event(Instant::now())?.map(|event| match event {
        Event::Records(records) => Some(ProcessorInput::Records(records)),
        _ => None,
    }))
}

/// Offsets that no consumer follows.
#[derive(Debug)]
struct UntrackedOffsets;

impl OffsetSource for UntrackedOffsets {
    fn confirm(&self) -> BoxFuture<'_, Result<()>> {
        std::future::ready(Ok(())).boxed()
    }

    fn on_stored(&self, _: Coordinator) {}

    fn on_ended(&self, _: TransactionOutcome) {}
}

/// A consumer's place in its group at one moment, for [`Transaction::add_offsets_as`](crate::Transaction::add_offsets_as).
#[derive(Debug, Clone)]
pub struct GroupMetadata {
    group: String,
    instance_id: Option<String>,
    generation: Generation,
}

impl GroupMetadata {
    fn of(group: String, config: &ConsumerConfig, state: &ConsumerState) -> Self {
        let generation = state.generation().clone();
        Self { group, instance_id: config.instance_id.clone().filter(|_| !generation.member_id.is_empty()), generation }
    }

    pub(crate) fn vouch_for_untracked(&self, offsets: Offsets) -> Result<GroupOffsets> {
        Ok(self.vouch_for(&offsets.bind(|_| Ok(PositionToken::NONE))?, &[], Arc::new(UntrackedOffsets)))
    }

    /// `topic_ids` has the id of each offset's topic, or is empty.
    fn vouch_for(&self, offsets: &Offsets, topic_ids: &[Uuid], source: Arc<dyn OffsetSource>) -> GroupOffsets {
        let partition = |offset: &CommitOffset| TxnOffsetCommitRequestPartition {
            partition_index: offset.partition().partition(),
            committed_offset: offset.position().offset,
            committed_leader_epoch: offset.position().leader_epoch,
            committed_metadata: Some(offset.metadata().to_owned()),
        };
        let names = offsets.commits().iter().map(|offset| offset.partition().topic());
        let id_by_name = std::collections::BTreeMap::from_iter(names.zip(topic_ids.iter().copied()));
        let topic = |first: &CommitOffset, partitions| TxnOffsetCommitRequestTopic {
            name: first.partition().topic().to_owned(),
            topic_id: id_by_name.get(first.partition().topic()).copied().unwrap_or_default(),
            partitions,
        };
        GroupOffsets {
            group: self.group.clone(),
            instance_id: self.instance_id.clone(),
            member_id: self.generation.member_id.clone(),
            generation: self.generation.id,
            topics: net::by_topic(offsets.commits(), |offset| offset.partition().topic(), partition, topic),
            source,
        }
    }
}

impl ConsumerHandle {
    /// The consumer's place in its group now, or `None` if it has no group.
    pub fn group_metadata(&self) -> Option<GroupMetadata> {
        let shared = self.shared();
        Some(GroupMetadata::of(shared.config.group.clone()?, &shared.config, &shared.lock()))
    }
}

impl Consumer {
    /// Checks that `offsets` are still this consumer's to commit, and pairs them with its membership.
    pub(crate) fn offsets_for_transaction(&self, offsets: Offsets) -> Result<GroupOffsets> {
        let shared = self.shared();
        let config = &shared.config;
        let group = config.group.clone().filter(|_| !config.auto_commits()).ok_or_else(|| {
            let message = "a transaction takes offsets only from a consumer with a group and enable.auto.commit=false";
            Error::new(ErrorKind::InvalidInput, message)
        })?;
        let mut state = shared.lock();
        let offsets = state.assignment_mut().adopt(offsets)?;
        let topic_ids = state.assignment_mut().add_to_transaction(&offsets)?;
        let membership = GroupMetadata::of(group, config, &state);
        let source = Arc::new(ConsumerOffsets { consumer: Arc::downgrade(shared), offsets, topic_ids });
        Ok(membership.vouch_for(&source.offsets, &source.topic_ids, source.clone()))
    }

    /// Waits for records as `poll` does, but returns none while the group does not know where a partition starts.
    pub(crate) async fn next_input(&mut self) -> Result<ProcessorInput> {
        let shared = self.shared();
        shared.lock().on_polled_again(Instant::now());
        loop {
            tokio::task::coop::consume_budget().await;
            let _call = WaitingCall::begin(shared);
            if let Some(input) = shared.until(take_input).await? {
                return Ok(input);
            }
        }
    }

    pub(crate) fn on_starts_saved(&self, starts: &Offsets) {
        let mut state = self.shared().lock();
        for start in starts.commits() {
            if let Some(mut partition) = state.assignment_mut().owner_of(start) {
                partition.group_offset_mut().on_start_saved();
            }
        }
    }

    pub(crate) fn begin_with_small_polls(&self) {
        self.shared().lock().begin_with_small_polls();
    }

    pub(crate) fn retry_backoff(&self) -> Backoff {
        self.shared().network.retry_backoff()
    }

    /// Goes back to the group's offsets. Whatever was fetched or looked up before is void.
    pub(crate) fn rewind(&self) {
        self.shared().lock().assignment_mut().rewind_to_group();
    }
}
