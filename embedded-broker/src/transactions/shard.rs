//! One partition of `__transaction_state`: it takes one request or deadline at a time through the rules and the log.
//!
//! A turn lasts until the high watermark has passed its records, and a turn that decides also writes the markers.
//! So the next request finds the transaction complete, where Kafka would answer `CONCURRENT_TRANSACTIONS`.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::SeqCst},
};

use ottla_protocol::{ErrorCode, TopicPartition, batch::Marker};
use tokio::sync::{Mutex, MutexGuard, Notify};

use super::{
    ProducerIdAndEpoch, Table, Transaction, TransactionMarker, TransactionStatus, TransactionVersion,
    VerificationGuard, records, transaction::End,
};
use crate::{coordination::CoordinatorLog, keyed_records, node::Node};

/// How long a record or a marker may take to be replicated. The shard's other ids wait meanwhile.
const WRITE_TIMEOUT_MS: i64 = 5000;
/// The wait before another attempt at a deadline's work, after a log has refused it.
const RETRY_MS: i64 = 1000;

#[derive(Debug)]
pub(crate) struct TransactionShard {
    coordinator_log: CoordinatorLog,
    table: Arc<Mutex<Table>>,
    /// The table is what the log adds up to. Until the first load has ended, nobody else can have its lock.
    is_loaded: AtomicBool,
    /// The next deadline has moved forward.
    hastened: Notify,
}

impl TransactionShard {
    pub(super) fn start(node: &Arc<Node>, coordinator_log: CoordinatorLog, loaded: Option<Table>) -> Arc<Self> {
        let id_expiration_ms = node.settings().transactions.id_expiration_ms;
        let is_loaded = AtomicBool::new(loaded.is_some());
        let table = Arc::new(Mutex::new(loaded.unwrap_or_else(|| Table::new(id_expiration_ms))));
        let unloaded = table.clone().try_lock_owned().ok().filter(|_| !is_loaded.load(SeqCst));
        let shard =
            Arc::new(Self { coordinator_log: coordinator_log.clone(), table, is_loaded, hastened: Notify::new() });
        let (this, owner) = (shard.clone(), node.clone());
        node.environment.tasks.spawn(coordinator_log.bound(async move {
            if let Some(mut table) = unloaded {
                let replica = &this.coordinator_log.replica;
                *table = loop {
                    match Table::load(replica, id_expiration_ms).await {
                        Ok(table) => break table,
                        Err(cause) => tracing::error!("cannot load the transactions of {}: {cause}", replica.partition),
                    }
                    owner.environment.clock.sleep(WRITE_TIMEOUT_MS).await;
                };
                this.is_loaded.store(true, SeqCst);
            }
            this.keep_time(owner).await;
        }));
        shard
    }

    pub(super) fn is_active(&self) -> bool {
        self.coordinator_log.is_current()
    }

    async fn keep_time(self: Arc<Self>, node: Arc<Node>) {
        loop {
            let deadline_ms = self.meet_deadlines(&node).await;
            tokio::select! {
                biased;
                () = self.hastened.notified() => {}
                () = node.environment.clock.sleep_until(deadline_ms) => {}
            }
        }
    }

    /// Acts on the deadlines that have come, and gives the next.
    pub(crate) async fn meet_deadlines(&self, node: &Node) -> i64 {
        let clock = &node.environment.clock;
        let now_ms = clock.now_ms();
        loop {
            let Ok(table) = self.replicated_table(node).await else { return clock.after(RETRY_MS) };
            let Some(id) = table.due(now_ms) else { return table.next_deadline_ms() };
            let mut guard = TransactionGuard { node, shard: self, table, id: &id };
            if guard.meet_deadline().await.is_err() {
                guard.table.postpone(&id, clock.after(RETRY_MS));
            }
        }
    }

    /// The table, once all that it says is replicated. A decision that a failover could undo must get no markers.
    async fn replicated_table(&self, node: &Node) -> Result<MutexGuard<'_, Table>, ErrorCode> {
        let clock = &node.environment.clock;
        let deadline_ms = clock.after(WRITE_TIMEOUT_MS);
        let table = tokio::select! {
            biased;
            table = self.table.lock() => table,
            () = clock.sleep_until(deadline_ms) => return Err(ErrorCode::COORDINATOR_LOAD_IN_PROGRESS),
        };
        if !self.is_loaded.load(SeqCst) {
            return Err(ErrorCode::NOT_COORDINATOR);
        }
        self.coordinator_log.replicated_to_end(deadline_ms).await.map(|()| table)
    }

    async fn lock<'a>(&'a self, node: &'a Node, id: &'a str) -> Result<TransactionGuard<'a>, ErrorCode> {
        Ok(TransactionGuard { node, shard: self, table: self.replicated_table(node).await?, id })
    }

    /// Gives the id to a producer, and fences whoever had it. `claimed` is who a running producer says it is.
    pub(crate) async fn init(
        &self,
        node: &Node,
        id: &str,
        timeout_ms: i32,
        claimed: Option<ProducerIdAndEpoch>,
    ) -> Result<ProducerIdAndEpoch, ErrorCode> {
        let mut guard = self.lock(node, id).await?;
        let next = match guard.state() {
            Ok(state) => {
                state.check_init(claimed)?;
                if state.status == TransactionStatus::Ongoing {
                    guard.fence(claimed.is_some()).await?;
                }
                let state = guard.state()?;
                state.check_init(claimed)?;
                let new_id = if state.has_bumped(claimed) { None } else { guard.id_for_bump().await? };
                state.initialized(claimed, new_id, timeout_ms, guard.now_ms())
            }
            Err(_) => {
                Transaction::new(ProducerIdAndEpoch { id: guard.new_id().await?, epoch: 0 }, timeout_ms, guard.now_ms())
            }
        };
        let producer = next.producer;
        guard.store(Some(next)).await.map(|()| producer)
    }

    /// Makes partitions part of the producer's transaction, and begins one if need be.
    pub(crate) async fn add(
        &self,
        node: &Node,
        id: &str,
        producer: ProducerIdAndEpoch,
        partitions: &[TopicPartition],
        protocol: TransactionVersion,
    ) -> Result<VerificationGuard, ErrorCode> {
        let mut guard = self.lock(node, id).await?;
        if !guard.state()?.covers(producer, partitions)? {
            let next = guard.state()?.extended(partitions, protocol, guard.now_ms());
            guard.store(Some(next)).await?;
        }
        self.verification(&guard.table, id).ok_or(ErrorCode::INVALID_TXN_STATE)
    }

    /// Checks that a partition is part of the producer's ongoing transaction.
    pub(crate) async fn verify(
        &self,
        node: &Node,
        id: &str,
        producer: ProducerIdAndEpoch,
        partition: &TopicPartition,
    ) -> Result<VerificationGuard, ErrorCode> {
        let table = self.replicated_table(node).await?;
        let covered = table.get(id)?.covers(producer, std::slice::from_ref(partition))?;
        self.verification(&table, id).filter(|_| covered).ok_or(ErrorCode::TRANSACTION_ABORTABLE)
    }

    fn verification(&self, table: &Table, id: &str) -> Option<VerificationGuard> {
        table.verification(id).map(|verification| verification.during(self.coordinator_log.clone()))
    }

    /// Commits or aborts, and says who the producer is from now on.
    pub(crate) async fn end(
        &self,
        node: &Node,
        id: &str,
        producer: ProducerIdAndEpoch,
        commit: bool,
        protocol: TransactionVersion,
    ) -> Result<ProducerIdAndEpoch, ErrorCode> {
        let mut guard = self.lock(node, id).await?;
        if guard.state()?.check_end(producer, commit, protocol)? == End::Decide {
            let mut decision = guard.state()?.decided(commit, protocol, guard.now_ms());
            if protocol == TransactionVersion::V2 {
                decision = decision.fencing(guard.id_for_bump().await?, true);
            }
            guard.decide(decision).await?;
        }
        Ok(guard.state()?.next_producer())
    }

    pub(crate) async fn describe(&self, id: &str) -> Option<Transaction> {
        self.table.lock().await.get(id).ok().cloned()
    }

    /// What `pick` makes of each id.
    pub(crate) async fn list<T>(&self, pick: impl Fn(&str, &Transaction) -> Option<T>) -> Vec<T> {
        self.table.lock().await.iter().filter_map(|(id, state)| pick(id, state)).collect()
    }
}

/// The sole right to change a shard, used for one id.
struct TransactionGuard<'a> {
    node: &'a Node,
    shard: &'a TransactionShard,
    table: MutexGuard<'a, Table>,
    id: &'a str,
}

impl TransactionGuard<'_> {
    fn now_ms(&self) -> i64 {
        self.node.environment.clock.now_ms()
    }

    fn state(&self) -> Result<&Transaction, ErrorCode> {
        self.table.get(self.id)
    }

    async fn new_id(&self) -> Result<i64, ErrorCode> {
        self.node.controller.new_producer_id().await.map_err(|_| ErrorCode::COORDINATOR_NOT_AVAILABLE)
    }

    /// A new producer id, if the present one has no epoch left.
    async fn id_for_bump(&self) -> Result<Option<i64>, ErrorCode> {
        if self.state()?.is_exhausted() { self.new_id().await.map(Some) } else { Ok(None) }
    }

    /// `None` forgets the id.
    async fn store(&mut self, state: Option<Transaction>) -> Result<(), ErrorCode> {
        let (coordinator_log, clock) = (&self.shard.coordinator_log, &self.node.environment.clock);
        let batch = keyed_records::batch([records::encode(self.id, state.as_ref())], clock.time_of_day_ms())?;
        coordinator_log.append(batch, None).await?;
        let next_deadline_ms = self.table.next_deadline_ms();
        self.table.replay(self.id.to_owned(), state);
        if self.table.next_deadline_ms() < next_deadline_ms {
            self.shard.hastened.notify_one();
        }
        coordinator_log.replicated_to_end(clock.after(WRITE_TIMEOUT_MS)).await
    }

    /// Succeeds once the decision is stored, since nothing can then undo it.
    async fn decide(&mut self, decision: Transaction) -> Result<(), ErrorCode> {
        self.store(Some(decision)).await?;
        if self.complete().await.is_err() {
            let retry_ms = self.node.environment.clock.after(RETRY_MS);
            self.table.postpone(self.id, retry_ms);
        }
        Ok(())
    }

    /// Aborts without the producer's asking. With `may_resume`, it can ask for the new epoch and carry on.
    async fn fence(&mut self, may_resume: bool) -> Result<(), ErrorCode> {
        let decision = self.state()?.decided(false, self.node.transactions.protocol, self.now_ms());
        let decision = decision.fencing(self.id_for_bump().await?, may_resume);
        self.decide(decision).await
    }

    /// Writes the markers of a decided transaction, and then that it is complete.
    async fn complete(&mut self) -> Result<(), ErrorCode> {
        let state = self.state()?;
        let coordinator_epoch = self.shard.coordinator_log.epoch;
        let marker = Marker { commit: state.status == TransactionStatus::PrepareCommit, coordinator_epoch };
        let marker = TransactionMarker { producer: state.producer, marker };
        let deadline_ms = self.node.environment.clock.after(WRITE_TIMEOUT_MS);
        let mut outcome = Ok(());
        for partition in state.partitions.clone() {
            match marker.write(self.node, &partition, deadline_ms).await {
                Ok(()) => self.table.note_marker(self.id, &partition),
                Err(error) => {
                    tracing::info!(transactional_id = self.id, "{partition} has no marker yet: {error}");
                    outcome = Err(error);
                }
            }
        }
        outcome?;
        let completed = self.state()?.completed(self.now_ms());
        self.store(Some(completed)).await
    }

    async fn meet_deadline(&mut self) -> Result<(), ErrorCode> {
        match self.state()?.status {
            TransactionStatus::PrepareCommit | TransactionStatus::PrepareAbort => self.complete().await,
            TransactionStatus::Ongoing => {
                tracing::info!(transactional_id = self.id, "aborting a transaction at its transaction.timeout.ms");
                self.fence(self.node.transactions.protocol == TransactionVersion::V2).await
            }
            TransactionStatus::Empty | TransactionStatus::CompleteCommit | TransactionStatus::CompleteAbort => {
                self.store(None).await
            }
        }
    }
}
