//! The transactional ids of one partition of `__transaction_state`, as a state machine.
//!
//! Inputs: operations, deadlines, and the outcomes of its own writes and calls. Outputs: records, markers and replies.
//!
//! - Each id runs one operation at a time, and different ids never wait for each other.
//! - An operation acts only on a state that is replicated. A decision that a failover could undo must get no markers.
//! - An operation that decides also writes the markers. So the producer's next request finds the transaction complete,
//!   where Kafka would answer `CONCURRENT_TRANSACTIONS`.

use std::collections::{BTreeMap, VecDeque};

use bytes::Bytes;
use ottla_protocol::{
    ErrorCode, TopicPartition,
    batch::Marker,
    wire::{DecodeError, EncodeError},
};

use super::{
    Operation, Transaction, TransactionStatus,
    markers::MarkerRequests,
    operation::{Inputs, Step},
    records,
    table::TransactionTable,
};
use crate::{
    coordinator::{Context, Reply, ShardHandle, StateMachine},
    producers::{ProducerIdAndEpoch, TransactionMarker},
    settings::{NodeSettings, TRANSACTIONS_TOPIC},
};

/// How long a record or a marker may take to be replicated, and how long an operation may wait to begin.
const WRITE_TIMEOUT_MS: i64 = 5000;
/// The wait before another attempt at a deadline's work, after a log has refused it.
const RETRY_MS: i64 = 1000;

#[derive(Debug)]
pub(crate) struct TransactionShard {
    table: TransactionTable,
    /// The operations of each id that has any. The first is in progress.
    queues: BTreeMap<String, VecDeque<Queued>>,
}

#[derive(Debug)]
struct Queued {
    operation: Operation,
    begin_by_ms: i64,
    /// It is sent who the producer is once the operation is done.
    reply: Option<Reply<Result<ProducerIdAndEpoch, ErrorCode>>>,
}

impl StateMachine for TransactionShard {
    /// An id and its whole state. `None` forgets the id.
    type Record = (String, Option<Transaction>);

    const TOPIC: &str = TRANSACTIONS_TOPIC;

    fn new(settings: &NodeSettings, _: i64) -> Self {
        Self { table: TransactionTable::new(settings.transactions.id_expiration_ms), queues: BTreeMap::new() }
    }

    fn write_timeout_ms(_: &NodeSettings) -> i64 {
        WRITE_TIMEOUT_MS
    }

    fn encode((id, state): &Self::Record) -> Result<(Bytes, Option<Bytes>), EncodeError> {
        records::encode(id, state.as_ref())
    }

    fn decode(key: &[u8], value: Option<&[u8]>) -> Result<Option<Self::Record>, DecodeError> {
        records::decode(key, value)
    }

    fn replay(&mut self, (id, state): Self::Record, _: Option<i64>, _: i64) {
        let is_decided = state.as_ref().is_some_and(|state| state.status.is_decided());
        self.table.set(&id, state);
        if is_decided && self.queues.contains_key(&id) {
            // The operation that decided writes the markers itself.
            self.table.suspend_deadline(&id);
        }
    }

    fn next_deadline_ms(&self) -> i64 {
        self.table.next_deadline_ms()
    }

    fn on_deadline(&mut self, context: &mut Context<Self>) {
        while let Some(id) = self.table.take_due(context.now_ms) {
            if self.get(&id).is_some_and(|state| state.status == TransactionStatus::Ongoing) {
                tracing::info!(transactional_id = id, "aborting a transaction at its transaction.timeout.ms");
            }
            self.enqueue(context, id, Operation::MeetDeadline, None);
        }
    }
}

impl ShardHandle<TransactionShard> {
    /// Runs an operation to its end, and returns who the producer is from then on.
    pub(crate) async fn run(&self, id: &str, operation: Operation) -> Result<ProducerIdAndEpoch, ErrorCode> {
        let id = id.to_owned();
        self.submit(|shard, context, reply| shard.enqueue(context, id, operation, Some(reply))).await?
    }

    /// Waits for the operations in progress, which include those of every deadline that has come.
    pub(crate) async fn finish_operations(&self) {
        let busy_ids = self.ask(|shard, _| Vec::from_iter(shard.queues.keys().cloned())).await.unwrap_or_default();
        futures::future::join_all(busy_ids.iter().map(|id| self.run(id, Operation::Wait))).await;
    }
}

impl TransactionShard {
    pub(crate) fn get(&self, id: &str) -> Option<&Transaction> {
        self.table.get(id)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&str, &Transaction)> {
        self.table.iter()
    }

    fn enqueue(
        &mut self,
        context: &mut Context<Self>,
        id: String,
        operation: Operation,
        reply: Option<Reply<Result<ProducerIdAndEpoch, ErrorCode>>>,
    ) {
        let queue = self.queues.entry(id.clone()).or_default();
        queue.push_back(Queued { operation, begin_by_ms: context.now_ms.saturating_add(WRITE_TIMEOUT_MS), reply });
        if queue.len() == 1 {
            Self::begin(context, id);
        }
    }

    fn current(&self, id: &str) -> Option<&Queued> {
        self.queues.get(id)?.front()
    }

    /// Begins the id's first operation, once the state that it will act on is replicated.
    fn begin(context: &mut Context<Self>, id: String) {
        context.after_replication(|shard, context, outcome| match outcome {
            Ok(()) => shard.step(context, id, None),
            Err(error) => shard.finish(context, id, Err(error)),
        });
    }

    fn step(&mut self, context: &mut Context<Self>, id: String, new_producer_id: Option<i64>) {
        let Some(queued) = self.current(&id) else { return };
        let inputs = Inputs {
            state: self.table.get(&id),
            new_producer_id,
            now_ms: context.now_ms,
            id_expiration_ms: self.table.id_expiration_ms(),
            broker_version: context.transaction_version(),
        };
        match queued.operation.next_step(&inputs) {
            Err(error) => self.finish(context, id, Err(error)),
            Ok(Step::Done) => self.finish(context, id, Ok(())),
            Ok(Step::NeedProducerId) => context.call(
                |interconnect| async move { interconnect.call_controller(|it| it.new_producer_id()).await },
                |shard, context, new_id| match new_id {
                    Ok(new_id) => shard.step(context, id, Some(new_id)),
                    Err(_) => shard.finish(context, id, Err(ErrorCode::COORDINATOR_NOT_AVAILABLE)),
                },
            ),
            Ok(Step::Store(state)) => {
                context.append_then(vec![(id.clone(), state)], |shard, context, outcome| {
                    shard.finish(context, id, outcome)
                });
            }
            Ok(Step::Decide(decision)) => {
                context.append_then(vec![(id.clone(), Some(decision))], |shard, context, outcome| match outcome {
                    Ok(()) => shard.write_markers(context, id),
                    Err(error) => shard.finish(context, id, Err(error)),
                });
            }
            Ok(Step::WriteMarkers) => self.write_markers(context, id),
        }
    }

    fn write_markers(&mut self, context: &mut Context<Self>, id: String) {
        let Some(state) = self.table.get(&id) else { return self.after_decision(context, id) };
        let commit = state.status == TransactionStatus::PrepareCommit;
        let marker = Marker { commit, coordinator_epoch: context.coordinator_epoch };
        let marker = TransactionMarker { producer: state.producer, marker };
        let deadline_ms = context.now_ms.saturating_add(WRITE_TIMEOUT_MS);
        let requests = MarkerRequests::new(marker, &state.partitions, context.image, deadline_ms);
        context.call(
            |interconnect| requests.send(interconnect),
            |shard, context, outcomes| shard.on_markers_written(context, id, outcomes),
        );
    }

    /// Stores that the transaction is complete, unless a marker is missing.
    fn on_markers_written(
        &mut self,
        context: &mut Context<Self>,
        id: String,
        outcomes: Vec<(TopicPartition, Result<(), ErrorCode>)>,
    ) {
        for (partition, outcome) in outcomes {
            match outcome {
                Ok(()) => self.table.note_marker(&id, &partition),
                Err(error) => tracing::info!(transactional_id = id, "{partition} has no marker yet: {error}"),
            }
        }
        match self.table.get(&id).filter(|state| state.partitions.is_empty()) {
            Some(state) => {
                let completed = vec![(id.clone(), Some(state.completed(context.now_ms)))];
                context.append_then(completed, |shard, context, _| shard.after_decision(context, id));
            }
            None => self.after_decision(context, id),
        }
    }

    /// Goes on once a stored decision's markers have been tried. Nothing can undo the decision, so it has succeeded
    /// even if they must be tried again.
    fn after_decision(&mut self, context: &mut Context<Self>, id: String) {
        match self.current(&id) {
            // Its decision only cleared the way for the new producer.
            Some(Queued { operation: Operation::Init { .. }, .. }) => self.step(context, id, None),
            _ => self.finish(context, id, Ok(())),
        }
    }

    /// Answers the id's first operation, and begins the next.
    fn finish(&mut self, context: &mut Context<Self>, id: String, outcome: Result<(), ErrorCode>) {
        self.table.retry_at(&id, context.now_ms.saturating_add(RETRY_MS));
        let producer = self.table.get(&id).map_or(ProducerIdAndEpoch::NONE, Transaction::next_producer);
        let Some(queue) = self.queues.get_mut(&id) else { return };
        if let Some(finished) = queue.pop_front() {
            finished.answer(outcome.map(|()| producer));
        }
        while let Some(next) = queue.pop_front() {
            if context.now_ms < next.begin_by_ms {
                queue.push_front(next);
                return Self::begin(context, id);
            }
            next.answer(Err(ErrorCode::COORDINATOR_LOAD_IN_PROGRESS));
        }
        self.queues.remove(&id);
    }
}

impl Queued {
    fn answer(self, outcome: Result<ProducerIdAndEpoch, ErrorCode>) {
        if let Some(reply) = self.reply {
            reply.send(outcome);
        }
    }
}
