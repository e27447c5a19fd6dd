//! Where messages go: to Ottla's producer, or to its open transaction.
//!
//! A transactional producer moves through the phases below. A call that waits leaves its future in the phase, so that the
//! same call can take it up again after a timeout.

use std::sync::Arc;

use futures::{
    FutureExt,
    future::{BoxFuture, Shared},
};
use ottla::{
    Delivery, ErrorKind, GroupMetadata, Offsets, Record, Transaction, TransactionalProducer, telemetry::ProducerStats,
};

use super::outbox::delivery_code_of;
use crate::{
    backend::{Backend, creation_error},
    error::{KafkaResult, RDKafkaError, Remedy, code_of},
    message::{Headers, Sent},
    statistics::ExactlyOnceSemantics,
    types::RDKafkaErrorCode,
    waiting::block_on,
};

pub(super) type Outcome = Shared<BoxFuture<'static, ottla::Result<()>>>;
pub(super) type Beginning = BoxFuture<'static, ottla::Result<Transaction<'static>>>;

/// A call that waits for the coordinator.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Call {
    Init,
    Commit,
    Abort,
}

enum Phase {
    NotTransactional(ottla::Producer),
    New,
    Waiting(Call, Outcome),
    Ready,
    Beginning,
    Open(Transaction<'static>),
    /// A commit has failed. Ottla has aborted, and the program has yet to.
    Failed(RDKafkaError),
    Dead(RDKafkaError),
}

pub(super) struct Outlet {
    phase: Phase,
    /// It is locked on the client's thread, while a transaction begins.
    transactional: Arc<tokio::sync::Mutex<Option<TransactionalProducer>>>,
}

impl Outlet {
    pub(super) fn start(backend: &Backend) -> KafkaResult<Self> {
        // For a transactional producer this one only checks the properties, since building the real one waits for a broker.
        let producer = block_on(backend.runtime.run(backend.client.producer().build())).map_err(creation_error)?;
        let phase = match backend.config.transactional_id() {
            Some(_) if backend.config.given("enable.idempotence") == Some("false") => {
                return Err(creation_error("transactional.id needs enable.idempotence=true"));
            }
            Some(_) => Phase::New,
            None => Phase::NotTransactional(producer),
        };
        Ok(Self { phase, transactional: Arc::default() })
    }

    /// Fails as `send` must while there is no open transaction.
    pub(super) fn check_open(&self) -> Result<(), RDKafkaErrorCode> {
        match &self.phase {
            Phase::NotTransactional(_) | Phase::Open(_) => Ok(()),
            Phase::Dead(_) => Err(RDKafkaErrorCode::Fatal),
            _ => Err(RDKafkaErrorCode::State),
        }
    }

    pub(super) fn enqueue(&self, message: &Sent<'_>) -> Result<Delivery, RDKafkaErrorCode> {
        let mut record = Record::to(message.topic).key(message.key).value(message.payload);
        if let Some(timestamp_ms) = message.timestamp.to_millis() {
            record = record.timestamp_ms(timestamp_ms);
        }
        if message.partition >= 0 {
            record = record.partition(message.partition);
        }
        for header in message.headers.into_iter().flat_map(Headers::iter) {
            record = record.header(header.key, header.value);
        }
        let enqueued = match &self.phase {
            Phase::NotTransactional(producer) => producer.try_enqueue(record),
            Phase::Open(transaction) => transaction.try_enqueue(record),
            _ => return Err(self.check_open().err().unwrap_or(RDKafkaErrorCode::State)),
        };
        enqueued.map_err(|error| delivery_code_of(&error))
    }

    /// Ends the linger of what is queued. A transaction's ends when it is committed.
    pub(super) fn hurry(&self, backend: &Backend) {
        if let Phase::NotTransactional(producer) = &self.phase {
            // The delivery hook tells of failures, so Ottla need not keep them for a flush.
            drop(producer.take_failures());
            let _runtime = backend.runtime.handle().enter();
            let _ = producer.flush().now_or_never();
        }
    }

    pub(super) fn discard_unsent(&self) {
        match &self.phase {
            Phase::NotTransactional(producer) => producer.discard_unsent(),
            _ => self.fail_transaction(RDKafkaErrorCode::PurgeQueue),
        }
    }

    /// A message that `send` accepted will not be stored, so an open transaction must not commit.
    pub(super) fn fail_transaction(&self, code: RDKafkaErrorCode) {
        if let Phase::Open(transaction) = &self.phase {
            transaction.fail(code);
        }
    }

    pub(super) fn stats(&self) -> Option<ProducerStats> {
        match &self.phase {
            Phase::NotTransactional(producer) => Some(producer.stats()),
            _ => self.transactional.try_lock().ok()?.as_ref().map(TransactionalProducer::stats),
        }
    }

    pub(super) fn transaction_statistics(&self) -> Option<ExactlyOnceSemantics> {
        let state = match &self.phase {
            Phase::NotTransactional(_) => return None,
            Phase::New => "Init",
            Phase::Waiting(Call::Init, _) => "WaitPID",
            Phase::Ready | Phase::Beginning => "Ready",
            Phase::Open(_) => "InTransaction",
            Phase::Waiting(Call::Commit, _) => "CommittingTransaction",
            Phase::Waiting(Call::Abort, _) => "AbortingTransaction",
            Phase::Failed(_) => "AbortableError",
            Phase::Dead(_) => "FatalError",
        };
        let txn_may_enq = self.check_open().is_ok();
        Some(ExactlyOnceSemantics { txn_state: state.to_owned(), txn_may_enq, ..ExactlyOnceSemantics::default() })
    }

    /// The error for a call that does not fit the phase.
    fn misuse(&self, call: &str) -> RDKafkaError {
        let (code, situation) = match &self.phase {
            Phase::Failed(error) | Phase::Dead(error) => return error.clone(),
            Phase::NotTransactional(_) => (RDKafkaErrorCode::NotConfigured, "transactional.id is not set"),
            Phase::New => (RDKafkaErrorCode::State, "init_transactions has not been called"),
            Phase::Waiting(..) | Phase::Beginning => (RDKafkaErrorCode::Conflict, "another call has not finished"),
            Phase::Ready => (RDKafkaErrorCode::State, "no transaction is open"),
            Phase::Open(_) => (RDKafkaErrorCode::State, "a transaction is open"),
        };
        RDKafkaError::new(code, format!("cannot {call}: {situation}"), Remedy::None)
    }

    /// Begins `call` unless it has begun, and returns what to wait for. Pass that to [`finish`](Self::finish).
    pub(super) fn start_call(&mut self, call: Call, backend: &Backend) -> Result<Outcome, RDKafkaError> {
        let _runtime = backend.runtime.handle().enter();
        let outcome = match (call, std::mem::replace(&mut self.phase, Phase::Ready)) {
            (_, Phase::Waiting(begun, outcome)) if begun == call => outcome,
            (Call::Init, Phase::New) => {
                let id = backend.config.transactional_id().unwrap_or_default();
                let building = backend.client.producer().transactional_id(id).build_transactional();
                let slot = self.transactional.clone();
                let init = async move {
                    let producer = building.await?;
                    *slot.lock().await = Some(producer);
                    Ok(())
                };
                backend.runtime.run(init).shared()
            }
            (Call::Commit, Phase::Open(transaction)) => backend.runtime.run(transaction.commit()).shared(),
            (Call::Abort, Phase::Open(transaction)) => backend.runtime.run(transaction.abort()).shared(),
            (Call::Init, Phase::Ready) | (Call::Abort, Phase::Failed(_)) => std::future::ready(Ok(())).boxed().shared(),
            (_, phase) => {
                self.phase = phase;
                return Err(self.misuse(&format!("{call:?}").to_lowercase()));
            }
        };
        self.phase = Phase::Waiting(call, outcome.clone());
        Ok(outcome)
    }

    pub(super) fn finish(&mut self, call: Call, outcome: ottla::Result<()>) -> Result<(), RDKafkaError> {
        let outcome = outcome.map_err(|error| {
            let is_aborted = call == Call::Commit && error.kind() == ErrorKind::TransactionAborted;
            explained(&error, if is_aborted { Remedy::Abort } else { Remedy::NewProducer })
        });
        // Two threads may have waited for the same call.
        if matches!(self.phase, Phase::Waiting(begun, _) if begun == call) {
            self.phase = match outcome.clone() {
                Ok(()) => Phase::Ready,
                Err(error) if error.is_fatal() => Phase::Dead(error),
                Err(error) => Phase::Failed(error),
            };
        }
        outcome
    }

    /// Pass the outcome to [`finish_beginning`](Self::finish_beginning).
    pub(super) fn start_beginning(&mut self, backend: &Backend) -> Result<Beginning, RDKafkaError> {
        if !matches!(self.phase, Phase::Ready) {
            return Err(self.misuse("begin a transaction"));
        }
        self.phase = Phase::Beginning;
        let slot = self.transactional.clone();
        Ok(backend
            .runtime
            .run(async move { slot.lock().await.as_mut().expect("it is initialized").begin_owned().await }))
    }

    pub(super) fn finish_beginning(&mut self, begun: ottla::Result<Transaction<'static>>) -> Result<(), RDKafkaError> {
        self.phase = begun.map_or_else(|error| Phase::Dead(explained(&error, Remedy::NewProducer)), Phase::Open);
        self.check_open().map_err(|_| self.misuse("begin a transaction"))
    }

    pub(super) fn add_offsets(&self, member: &GroupMetadata, offsets: Offsets) -> Result<(), RDKafkaError> {
        let Phase::Open(transaction) = &self.phase else { return Err(self.misuse("send offsets")) };
        transaction.add_offsets_as(member, offsets).map_err(|error| explained(&error, Remedy::Abort))
    }
}

fn explained(error: &ottla::Error, remedy: Remedy) -> RDKafkaError {
    if error.is_fenced() {
        RDKafkaError::new(RDKafkaErrorCode::Fenced, error, Remedy::NewProducer)
    } else {
        RDKafkaError::new(code_of(error), error, remedy)
    }
}
