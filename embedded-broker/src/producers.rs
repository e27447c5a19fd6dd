//! A producer's identity and the marker that ends its transaction, which logs and both coordinators deal in.

use bytes::Bytes;
use ottla_protocol::batch::Marker;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct ProducerIdAndEpoch {
    pub(crate) id: i64,
    pub(crate) epoch: i16,
}

impl ProducerIdAndEpoch {
    pub(crate) const NONE: Self = Self { id: -1, epoch: -1 };
}

/// The two transaction protocols. The second bumps the epoch whenever a transaction ends (KIP-890).
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum TransactionVersion {
    V1 = 1,
    V2 = 2,
}

/// The commit or abort of one producer's transaction.
#[derive(Debug, Clone, Copy)]
pub(crate) struct TransactionMarker {
    pub(crate) producer: ProducerIdAndEpoch,
    pub(crate) marker: Marker,
}

impl TransactionMarker {
    pub(crate) fn to_batch(self, now_ms: i64) -> Bytes {
        self.marker.to_batch(self.producer.id, self.producer.epoch, now_ms).into()
    }
}

/// What a write to a partition needs of its transaction, which depends on the version of the request.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum PartitionCheck {
    /// The partition must have been added. The client is too old to know `TRANSACTION_ABORTABLE`.
    VerifyForOldClient,
    /// The partition must have been added.
    Verify,
    /// The write itself adds the partition.
    Add,
}

impl PartitionCheck {
    /// For an API that learned `TRANSACTION_ABORTABLE` in one version, and adds partitions from the next.
    pub(crate) fn at(version: i16, abortable_from: i16) -> Self {
        match version.cmp(&abortable_from) {
            std::cmp::Ordering::Less => Self::VerifyForOldClient,
            std::cmp::Ordering::Equal => Self::Verify,
            std::cmp::Ordering::Greater => Self::Add,
        }
    }
}
