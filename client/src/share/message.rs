//! A record that a share consumer holds the lock of, and the outcome of saying what became of it.

use std::{
    fmt,
    ops::Deref,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use ottla_protocol::{
    consumed::{OwnedRecord, RecordRef},
    messages::share_acknowledge::AcknowledgeType,
};
use tokio::time::Instant;

use super::{
    leases::{HeldRecord, LeaseId},
    outcome::Outcome,
    state::SharedShareConsumer,
};
use crate::{Result, telemetry::Meter};

/// A record from a [`ShareConsumer`](crate::ShareConsumer). It dereferences to [`OwnedRecord`], and can go to any task.
///
/// Nothing is accepted unless [`ack`](Self::ack) is called. Dropping it does what [`release`](Self::release) does.
#[must_use = "a message that is dropped is released, which uses up one of its record's deliveries"]
pub struct ShareMessage {
    held: HeldRecord,
    lease: LeaseId,
    shared: Arc<SharedShareConsumer>,
    is_settled: bool,
}

impl ShareMessage {
    pub(super) fn new((lease, held): (LeaseId, HeldRecord), shared: Arc<SharedShareConsumer>) -> Self {
        Self { held, lease, shared, is_settled: false }
    }

    /// The record. A clone of it can be kept after the acknowledgement.
    pub fn record(&self) -> &OwnedRecord {
        &self.held.record
    }

    /// How often the group has acquired the record, counting this time. A broker's failure can leave it too low.
    pub fn delivery_count(&self) -> u32 {
        self.held.record.attempt()
    }

    /// Accepts the record as processed.
    pub fn ack(self) -> Acknowledgement {
        self.settle(AcknowledgeType::Accept)
    }

    /// Gives the record back, to be delivered again at once. After its last delivery, by the group's
    /// `share.delivery.count.limit`, this does what [`reject`](Self::reject) does.
    pub fn release(self) -> Acknowledgement {
        self.settle(AcknowledgeType::Release)
    }

    /// Gives up on the record. The broker writes it to the group's dead-letter topic, if that has one.
    pub fn reject(self) -> Acknowledgement {
        self.settle(AcknowledgeType::Reject)
    }

    /// Whether the lock is known to be lost, so that another member may have the record. Work on it can stop.
    pub fn is_lock_lost(&self) -> bool {
        self.shared.lock().is_lost(self.lease)
    }

    fn settle(mut self, kind: AcknowledgeType) -> Acknowledgement {
        self.is_settled = true;
        let outcome = self.shared.lock().settle(self.lease, self.held.offset, kind);
        Acknowledgement { outcome, to_hurry: Some(self.shared.clone()) }
    }

    /// Has the lock renewed for at least this long from now.
    pub(crate) fn keep_locked_for(&self, time: Duration) {
        self.shared.lock().renew_until(self.lease, Instant::now() + time);
    }

    pub(crate) fn meter(&self) -> &Meter {
        &self.shared.network.meter
    }
}

impl Drop for ShareMessage {
    fn drop(&mut self) {
        if !self.is_settled {
            self.shared.lock().settle(self.lease, self.held.offset, AcknowledgeType::Release);
        }
    }
}

impl Deref for ShareMessage {
    type Target = OwnedRecord;

    fn deref(&self) -> &OwnedRecord {
        &self.held.record
    }
}

impl<'a> From<&'a ShareMessage> for RecordRef<'a> {
    fn from(message: &'a ShareMessage) -> Self {
        message.view()
    }
}

impl fmt::Debug for ShareMessage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.record().fmt(f)
    }
}

/// The outcome of accepting, releasing or rejecting a [`ShareMessage`]. That is sent whether or not this is awaited, and
/// a failure is logged either way. Awaiting it is cancel-safe.
///
/// | Outcome | Means |
/// |---|---|
/// | `Ok` | The broker has stored it, or another member has already finished the record. An accepted record is not delivered again |
/// | [`ErrorKind::LockLost`](crate::ErrorKind::LockLost) | It counts for nothing, since the lock expired or its session ended |
/// | [`ErrorKind::AcknowledgementUnknown`](crate::ErrorKind::AcknowledgementUnknown) | It may or may not be stored |
pub struct Acknowledgement {
    outcome: Arc<Outcome>,
    /// Acknowledgements wait a moment for others, until one is awaited.
    to_hurry: Option<Arc<SharedShareConsumer>>,
}

impl Future for Acknowledgement {
    type Output = Result<()>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<()>> {
        let polled = self.outcome.poll(cx);
        if let Some(shared) = self.to_hurry.take().filter(|_| polled.is_pending()) {
            shared.lock().hurry();
        }
        polled
    }
}

impl fmt::Debug for Acknowledgement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Acknowledgement").field(&self.outcome).finish()
    }
}
