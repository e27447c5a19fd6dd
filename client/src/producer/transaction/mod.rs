//! Transactions: records for several partitions, and a group's offsets, that take effect together or not at all.
//!
//! The handles here only move the [`machine`], which the producer's sender drives through [`calls`]. So what a handle
//! has begun is finished even if the handle, or a future of it, is dropped.

mod calls;
mod machine;
mod pacing;

use std::{borrow::Cow, fmt, sync::Arc};

pub(super) use calls::{CoordinatorReply, start};
pub(super) use machine::TransactionMachine;
use tokio::{sync::oneshot, time::Instant};

use super::{Delivery, Producer, ProducerState, Stored, incomplete::IncompleteBatches};
use crate::{BoxError, Error, ErrorKind, Record, Result, task::until, transaction_offsets::GroupOffsets};

/// Sends records in transactions, one at a time. [`ProducerBuilder::build_transactional`] makes one.
///
/// Starting it fences any earlier producer with the same `transactional.id`, and aborts what that one left open.
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let broker = ottla_broker::Broker::start().await?;
/// # let client = ottla::Client::connect(broker.endpoint()).await?;
/// use ottla::Record;
///
/// let mut producer = client.producer().transactional_id("transfers-1").build_transactional().await?;
/// let transaction = producer.begin().await?;
/// transaction.enqueue(Record::to("debits").key("ada").value("10")).await?;
/// transaction.enqueue(Record::to("credits").key("bob").value("10")).await?;
/// transaction.commit().await?;
/// # Ok(()) }
/// ```
///
/// [`ProducerBuilder::build_transactional`]: crate::ProducerBuilder::build_transactional
#[derive(Debug)]
pub struct TransactionalProducer {
    producer: Producer,
    /// A transaction that does not borrow the producer holds a clone of this.
    lease: Arc<()>,
}

impl ProducerState {
    /// Changes the transaction's state, and has the sender act on it.
    fn with_machine<T>(&self, change: impl FnOnce(&mut TransactionMachine, &mut IncompleteBatches) -> T) -> T {
        let mut accumulator = self.accumulator.lock();
        accumulator.incomplete().wake_sender();
        accumulator.with_transactions(change).expect("this producer is transactional")
    }
}

impl TransactionalProducer {
    /// Waits until `producer` has its id and epoch.
    pub(super) async fn start(producer: Producer) -> Result<Self> {
        let started = Self { producer, lease: Arc::default() };
        started.settle(|_, _| ()).await.map(|()| started)
    }

    /// Waits until the last transaction has ended and the next could begin, and then calls `then` under the lock.
    async fn settle(&self, then: impl Fn(&mut TransactionMachine, &mut IncompleteBatches)) -> Result<()> {
        let shared = self.producer.shared();
        if Arc::strong_count(&self.lease) > 1 {
            return Err(Error::new(
                ErrorKind::InvalidInput,
                "the last transaction is still open: commit or abort it first",
            ));
        }
        // A transaction that was forgotten instead of dropped is still open.
        shared.with_machine(|machine, incomplete| machine.abort(incomplete, None));
        let settled = || {
            let mut accumulator = shared.accumulator.lock();
            if let Some(error) = accumulator.closed() {
                return Some(Err(error.clone()));
            }
            if let Err(error) = accumulator.transactions()?.readiness()? {
                return Some(Err(error));
            }
            accumulator.with_transactions(&then).map(Ok)
        };
        let max_block = shared.config.max_block;
        tokio::time::timeout(max_block, until(&shared.changed, settled)).await.unwrap_or_else(|_| {
            let message = format!("the transaction coordinator is not ready after {max_block:?} (max.block.ms)");
            Err(Error::new(ErrorKind::Timeout, message).after(shared.with_machine(|machine, _| machine.last_error())))
        })
    }

    /// Opens a transaction, once the last one has ended. That can take up to `max.block.ms`. It is cancel-safe.
    ///
    /// The transaction's time limit, `transaction.timeout.ms`, runs from its first record.
    pub async fn begin(&mut self) -> Result<Transaction<'_>> {
        self.settle(TransactionMachine::begin).await?;
        Ok(Transaction { producer: Cow::Borrowed(&self.producer), _lease: None })
    }

    /// Like [`begin`](Self::begin), but the transaction does not borrow the producer, so both can be kept in one struct.
    /// Until it has ended, beginning another or closing the producer fails.
    pub async fn begin_owned(&mut self) -> Result<Transaction<'static>> {
        self.settle(TransactionMachine::begin).await?;
        Ok(Transaction { producer: Cow::Owned(self.producer.clone()), _lease: Some(self.lease.clone()) })
    }

    /// Waits, up to `max.block.ms`, until the last transaction has ended. Dropping does the same in the background.
    ///
    /// It fails if a commit did whose future had been dropped.
    pub async fn close(self) -> Result<()> {
        self.wait_until_settled().await?;
        self.producer.shared().with_machine(|machine, _| machine.take_unreported_failure(|_| true)).map_or(Ok(()), Err)
    }

    /// A snapshot of its counters. Records count once they are stored, whether or not their transaction commits.
    pub fn stats(&self) -> crate::telemetry::ProducerStats {
        self.producer.stats()
    }

    pub(crate) fn transaction_timeout(&self) -> std::time::Duration {
        self.producer.shared().config.transaction_timeout
    }

    /// Whether a transaction that outlasts its timeout ends this producer, as under the first version of the protocol.
    pub(crate) fn is_fenced_by_timeout(&self) -> bool {
        self.producer.shared().with_machine(|machine, _| !machine.is_second_version())
    }

    pub(crate) async fn wait_until_settled(&self) -> Result<()> {
        self.settle(|_, _| ()).await
    }

    /// Keeps `close` from reporting a commit that failed with nobody awaiting it, if the caller makes up for it.
    pub(crate) fn forget_failure_if(&self, is_made_good: impl FnOnce(&Error) -> bool) {
        self.producer.shared().with_machine(|machine, _| machine.take_unreported_failure(is_made_good));
    }
}

/// An open transaction. Dropping it aborts it.
///
/// Once any of its records has failed, its further calls fail with [`Error::must_abort`], and it cannot commit.
#[must_use = "a transaction that is dropped is aborted"]
pub struct Transaction<'a> {
    producer: Cow<'a, Producer>,
    _lease: Option<Arc<()>>,
}

impl Transaction<'_> {
    /// Sends a record and waits until it is stored. Readers at `read_committed` see it only after the commit.
    pub async fn send(&self, record: Record<'_>) -> Result<Stored> {
        self.producer.enqueue_to_await(record).await.map_err(|error| self.require_abort(error))?.await
    }

    /// Buffers a record, as [`Producer::enqueue`] does. There is no need to await the delivery: the commit does.
    pub async fn enqueue(&self, record: Record<'_>) -> Result<Delivery> {
        self.producer.enqueue(record).await.map_err(|error| self.require_abort(error))
    }

    /// Buffers a record with no wait, as [`Producer::try_enqueue`] does. If the buffer is full, the transaction goes on
    /// without the record, so try it again or abort.
    pub fn try_enqueue(&self, record: Record<'_>) -> Result<Delivery> {
        let refused =
            |error: Error| if error.kind() == ErrorKind::BufferFull { error } else { self.require_abort(error) };
        self.producer.try_enqueue(record).map_err(refused)
    }

    /// Commits `offsets` with this transaction. It fails if the transaction can no longer commit.
    pub(crate) fn add_group_offsets(&self, offsets: GroupOffsets) -> Result<()> {
        self.producer.shared().with_machine(|machine, incomplete| {
            machine.add_offsets(offsets);
            incomplete.abort_reason().cloned().map_or(Ok(()), Err)
        })
    }

    /// Makes sure that this transaction cannot commit, as a failed send does. The commit will give `cause`, and is
    /// retriable only if that is a [`HandlerError::transient`](crate::HandlerError::transient).
    pub fn fail(&self, cause: impl Into<BoxError>) {
        self.require_abort(Error::application("the application failed the transaction", cause.into()));
    }

    pub(crate) fn require_abort(&self, error: Error) -> Error {
        self.producer.shared().with_machine(|_, incomplete| incomplete.require_abort(error))
    }

    /// Sends what is buffered, and commits. It is `Ok` only if the transaction is committed.
    ///
    /// The error's kind is [`ErrorKind::TransactionAborted`] if none of it will ever be seen, and otherwise
    /// [`ErrorKind::TransactionUnknown`]. It answers within `max.block.ms`. The commit begins with this call, and
    /// goes on if the future is dropped.
    pub fn commit(self) -> impl Future<Output = Result<()>> + Send + use<> {
        let (waiter, result) = self.waiter();
        self.producer.shared().with_machine(|machine, incomplete| machine.commit(incomplete, waiter));
        async {
            let ended = Error::new(ErrorKind::TransactionUnknown, "the transaction may or may not have committed");
            result.await.unwrap_or_else(|_| Err(ended.caused_by(Error::task_ended("producer")).possibly_written(true)))
        }
    }

    /// Drops what is buffered, and aborts. Even if this fails or is dropped, the transaction will never commit.
    pub fn abort(self) -> impl Future<Output = Result<()>> + Send + use<> {
        let (waiter, result) = self.waiter();
        self.producer.shared().with_machine(|machine, incomplete| machine.abort(incomplete, Some(waiter)));
        async { result.await.unwrap_or_else(|_| Err(Error::task_ended("producer"))) }
    }

    fn waiter(&self) -> (machine::EndWaiter, oneshot::Receiver<Result<()>>) {
        let (reply, result) = oneshot::channel();
        (machine::EndWaiter { reply, deadline: Instant::now() + self.producer.shared().config.max_block }, result)
    }
}

impl Drop for Transaction<'_> {
    fn drop(&mut self) {
        self.producer.shared().with_machine(|machine, incomplete| machine.abort(incomplete, None));
    }
}

impl fmt::Debug for Transaction<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Transaction").finish_non_exhaustive()
    }
}
