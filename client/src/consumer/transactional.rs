//! What a transaction needs of a consumer.

use std::sync::{Arc, Weak};

use ottla_protocol::{
    ErrorCode, Uuid,
    messages::txn_offset_commit::{TxnOffsetCommitRequestPartition, TxnOffsetCommitRequestTopic},
};
use tokio::time::Instant;

use super::{
    Call, Consumer, Event, Offsets, Records, Seek,
    assignment::Assignment,
    cursor::{InTransaction, Source, TransactionOutcome},
    offsets::Mark,
    state::Shared,
};
use crate::{Error, ErrorKind, Result, net, producer::GroupOffsets, task::until, time::Backoff};

/// What a processor must do next.
pub(crate) enum Input {
    /// Store these as the group's offsets. Otherwise a rewind, or the next owner, would ask `auto.offset.reset`
    /// again, and at `latest` skip everything since.
    Starts(Offsets),
    Records(Records),
}

/// The consumer that a transaction's offsets came from.
#[derive(Debug, Clone)]
pub(crate) struct Origin {
    consumer: Weak<Shared>,
    offsets: Arc<Offsets>,
    /// The id of each offset's topic.
    topic_ids: Arc<[Uuid]>,
}

impl Origin {
    /// Waits until the offsets may be sent. It fails if their topic has been deleted, since they are sent by its name.
    pub(crate) async fn confirm(&self) -> Result<()> {
        let Some(consumer) = self.consumer.upgrade() else { return Ok(()) };
        let unconfirmed = until(&consumer.application, || {
            let state = consumer.state.lock();
            (!state.is_committing).then(|| state.assignment.unconfirmed_topics(&self.offsets, Instant::now()))
        })
        .await;
        if !unconfirmed.is_empty() {
            let snapshot = consumer.describe(unconfirmed).await;
            consumer.change(|state| state.assignment.on_topics_confirmed(snapshot.as_deref(), Instant::now()));
        }
        let snapshot = consumer.context.metadata.snapshot();
        for (mark, topic_id) in self.offsets.0.iter().zip(&*self.topic_ids) {
            let is_deleted = match snapshot.topics.get(mark.partition.topic()) {
                Some(Ok(topic)) => topic.replaces(*topic_id),
                Some(Err(code)) => *code == ErrorCode::UNKNOWN_TOPIC_OR_PARTITION,
                None => false,
            };
            if is_deleted {
                let message =
                    format!("cannot commit {}: its topic was deleted after these records were read", mark.partition);
                return Err(Error::new(ErrorKind::StaleOffsets, message).in_partition(&mark.partition));
            }
        }
        Ok(())
    }

    /// The transaction has ended, or is sure to abort.
    pub(crate) fn on_ended(&self, outcome: TransactionOutcome) {
        let Some(consumer) = self.consumer.upgrade() else { return };
        let assignment = &mut consumer.state.lock().assignment;
        for mark in &self.offsets.0 {
            assignment.in_open_transactions.remove(&mark.partition);
            let Some(cursor) = assignment.current(&mark.partition, mark.token) else { continue };
            if outcome == TransactionOutcome::Committed {
                cursor.transaction = None;
                assignment.on_committed(mark);
            } else if let Some(transaction) = &mut cursor.transaction {
                transaction.outcome = outcome;
                assignment.has_failed_transaction = true;
            }
        }
    }

    /// The group's coordinator has the offsets now, so it tells nobody where to start until the transaction ends.
    ///
    /// While they were on their way, the consumer may have counted a partition as lost, and been given it back by a
    /// coordinator that noticed nothing. It then started from the offset before these, and must ask again.
    pub(crate) fn on_stored(&self) {
        let Some(consumer) = self.consumer.upgrade() else { return };
        let assignment = &mut consumer.state.lock().assignment;
        for mark in &self.offsets.0 {
            let cursor = assignment.cursors.get(&mark.partition).filter(|cursor| cursor.token != mark.token);
            if cursor.is_some_and(|it| it.chosen_token == it.tenure.first_token && it.chosen_token > mark.token) {
                let _ = assignment.restart(&mark.partition, Source::Committed);
                consumer.member.notify_one();
            }
        }
    }
}

impl Assignment {
    /// Sends partitions back whose offsets were in a transaction that did not commit. Gives whether there may be any.
    pub(super) fn rewind_failed_transactions(&mut self) -> bool {
        if !std::mem::take(&mut self.has_failed_transaction) {
            return false;
        }
        let outcome_of = |cursor: &super::cursor::Cursor| cursor.transaction.map(|transaction| transaction.outcome);
        for partition in
            self.partitions_where(|cursor| outcome_of(cursor).is_some_and(|it| it != TransactionOutcome::Open))
        {
            let cursor = &self.cursors[&partition];
            let resume_at = cursor.progress.committed().or(cursor.start.map(|start| start.offset));
            let _ = match resume_at.filter(|_| outcome_of(cursor) == Some(TransactionOutcome::Aborted)) {
                Some(offset) => self.seek(&partition, Seek::Offset(offset)),
                None => self.restart(&partition, Source::Committed).map(drop),
            };
        }
        true
    }
}

impl Consumer {
    /// Checks that `offsets` are still this consumer's to commit, and pairs them with its membership.
    pub(crate) fn offsets_for_transaction(&self, mut offsets: Offsets) -> Result<GroupOffsets> {
        let config = &self.handle.shared.config;
        let group = config.group.clone().filter(|_| !config.auto_commits()).ok_or_else(|| {
            let message = "a transaction takes offsets only from a consumer with a group and enable.auto.commit=false";
            Error::new(ErrorKind::InvalidInput, message)
        })?;
        let mut state = self.handle.shared.state.lock();
        state.assignment.adopt(&mut offsets)?;
        let marks = &offsets.0;
        let call = state.assignment.calls;
        let mut topic_ids = Vec::new();
        for mark in marks {
            // Records that were polled after an aborted transaction's would commit past those, which are to come again.
            let follows_failure =
                |earlier: InTransaction| earlier.outcome != TransactionOutcome::Open && earlier.call < call;
            match state.assignment.current(&mark.partition, mark.token) {
                Some(cursor) if !cursor.transaction.is_some_and(follows_failure) => {
                    topic_ids.push(cursor.tenure.topic_id)
                }
                _ => return Err(Error::stale_offsets(&mark.partition)),
            }
        }
        for mark in marks {
            state.assignment.in_open_transactions.insert(mark.partition.clone());
            state.assignment.cursor(&mark.partition)?.transaction =
                Some(InTransaction { call, outcome: TransactionOutcome::Open });
        }
        let partition = |Mark { partition, offset, .. }: &Mark| TxnOffsetCommitRequestPartition {
            partition_index: partition.partition(),
            committed_offset: offset.position.offset,
            committed_leader_epoch: offset.position.leader_epoch,
            committed_metadata: Some(offset.metadata().to_owned()),
        };
        let topic = |mark: &Mark, partitions| TxnOffsetCommitRequestTopic {
            name: mark.partition.topic().to_owned(),
            partitions,
        };
        let (member_id, generation) = state.membership.clone();
        Ok(GroupOffsets {
            group,
            instance_id: config.instance_id.clone().filter(|_| !member_id.is_empty()),
            member_id,
            generation,
            topics: net::by_topic(marks, |mark| mark.partition.topic(), partition, topic),
            origin: Origin {
                consumer: Arc::downgrade(&self.handle.shared),
                offsets: offsets.into(),
                topic_ids: topic_ids.into(),
            },
        })
    }

    /// Like `poll`, but it gives no records while the group does not know where a partition starts.
    pub(crate) async fn next_input(&mut self) -> Result<Input> {
        self.poll_on();
        let shared = &*self.handle.shared;
        let next =
            || {
                let mut state = shared.state.lock();
                let starts = state.assignment.cursors.iter().filter_map(|(partition, cursor)| {
                    let start = cursor.unsaved_start.filter(|_| !cursor.awaits_start_commit)?;
                    Some(Mark::reached(partition, start, cursor.token))
                });
                let starts = Offsets(starts.collect());
                if !starts.0.is_empty() {
                    return Some(Ok(Some(Input::Starts(starts))));
                }
                let event = state.take(shared, Instant::now())?;
                Some(event.map(
                    |event| if let Event::Records(records) = event { Some(Input::Records(records)) } else { None },
                ))
            };
        loop {
            tokio::task::coop::consume_budget().await;
            let _call = Call::begin(shared);
            if let Some(input) = until(&shared.application, next).await? {
                return Ok(input);
            }
        }
    }

    pub(crate) fn on_starts_saved(&self, starts: &Offsets) {
        let assignment = &mut self.handle.shared.state.lock().assignment;
        for mark in &starts.0 {
            assignment.current(&mark.partition, mark.token).into_iter().for_each(|cursor| cursor.unsaved_start = None);
        }
    }

    pub(crate) fn begin_with_small_polls(&self) {
        self.handle.shared.state.lock().begin_with_small_polls();
    }

    pub(crate) fn retry_backoff(&self) -> Backoff {
        self.handle.shared.network.retry_backoff()
    }

    /// Goes back to the group's offsets. Whatever was fetched or looked up before is void.
    pub(crate) fn rewind(&self) {
        self.handle.shared.change(|state| state.assignment.rewind());
    }
}
