//! The numbers by which a consumer tells what is current from what is left over.

use ottla_protocol::consumed::{RecordRef, token_of};

/// Names one stretch of reading a partition. An assignment, a seek and a change in the log each begin a new one, and a
/// fetch response or an offset that carries an older token is void.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct PositionToken(u64);

impl PositionToken {
    /// The token of no partition.
    pub(super) const NONE: Self = Self(0);

    /// Where a consumer's tokens begin. A random start keeps them from being valid for another consumer.
    pub(super) fn random() -> Self {
        Self(fastrand::u64(..1 << 62))
    }

    /// The token that `record` was fetched under.
    pub(super) fn of(record: &RecordRef<'_>) -> Self {
        Self(token_of(record))
    }

    /// Moves on to the next token, and returns it.
    pub(super) fn advance(&mut self) -> Self {
        self.0 += 1;
        *self
    }

    /// The number that a fetched batch carries.
    pub(super) fn number(self) -> u64 {
        self.0
    }
}

/// Names one of the application's calls for an event or a message, and so the poll, message or stream that it returned.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct CallId(u64);

impl CallId {
    /// Moves on to the next call, and returns it.
    pub(super) fn advance(&mut self) -> Self {
        self.0 += 1;
        *self
    }

    pub(super) fn previous(self) -> Self {
        Self(self.0.saturating_sub(1))
    }

    pub(super) fn number(self) -> u64 {
        self.0
    }
}
