//! The producer id and epoch under which batches are numbered (KIP-98, KIP-360).

use ottla_protocol::messages::init_producer_id::{InitProducerIdRequest, InitProducerIdResponse};
use tokio::time::Instant;

use crate::{
    Error, Result,
    time::{Alarm, Backoff},
};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct ProducerIdAndEpoch {
    pub(super) id: i64,
    pub(super) epoch: i16,
    pub(super) protocol: ProducerProtocol,
}

/// The protocol that a producer id was issued under.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum ProducerProtocol {
    Idempotence,
    TransactionsV1,
    /// KIP-890: writing to a partition adds it to the transaction, and every transaction has its own epoch.
    TransactionsV2,
}

impl ProducerIdAndEpoch {
    pub(super) fn is_transactional(self) -> bool {
        self.protocol != ProducerProtocol::Idempotence
    }
}

/// The id and epoch that new sequences start under.
///
/// An idempotent producer asks for an id while it has none, with one request in flight and a backoff after a failure.
/// A transactional producer gets its id from its transaction machine instead.
#[derive(Debug)]
pub(super) struct ProducerIds {
    current: Option<ProducerIdAndEpoch>,
    requested: bool,
    backoff: Backoff,
    last_error: Option<Error>,
}

impl ProducerIds {
    pub(super) fn new(backoff: Backoff) -> Self {
        Self { current: None, requested: false, backoff, last_error: None }
    }

    pub(super) fn current(&self) -> Option<ProducerIdAndEpoch> {
        self.current
    }

    pub(super) fn set_current(&mut self, identity: Option<ProducerIdAndEpoch>) {
        self.current = identity;
    }

    /// Why the last request for an id failed.
    pub(super) fn last_error(&self) -> Option<&Error> {
        self.last_error.as_ref()
    }

    /// Bumps an epoch whose sequences have a gap. However many partitions report the gap, it is bumped once.
    pub(super) fn retire(&mut self, identity: ProducerIdAndEpoch) {
        if self.current == Some(identity) && !identity.is_transactional() {
            // Without a transactional id the epoch is ours to raise. When it runs out, a new id is asked for.
            self.current = identity.epoch.checked_add(1).map(|epoch| ProducerIdAndEpoch { epoch, ..identity });
        }
    }

    pub(super) fn request(&mut self, now: Instant, alarm: &mut Alarm) -> Option<InitProducerIdRequest> {
        let due = self.current.is_none() && !self.requested && self.backoff.is_over(now, alarm);
        self.requested |= due;
        due.then(|| InitProducerIdRequest { transaction_timeout_ms: i32::MAX, ..Default::default() })
    }

    /// Returns an error if trying again would not help.
    pub(super) fn on_response(&mut self, response: Result<InitProducerIdResponse>, now: Instant) -> Result<()> {
        self.requested = false;
        let error = match response {
            Ok(response) if response.error_code.is_ok() => {
                self.current = Some(ProducerIdAndEpoch {
                    id: response.producer_id,
                    epoch: response.producer_epoch,
                    protocol: ProducerProtocol::Idempotence,
                });
                self.last_error = None;
                self.backoff.reset();
                return Ok(());
            }
            Ok(response) => Error::refused("a producer id, which enable.idempotence needs,", response.error_code, None),
            Err(error) => error.possibly_written(false),
        };
        self.backoff.fail(now);
        self.last_error = Some(error.clone());
        // A password that is being changed must not cost the records that are already buffered.
        if error.is_retriable() || error.kind() == crate::ErrorKind::Authentication { Ok(()) } else { Err(error) }
    }
}
