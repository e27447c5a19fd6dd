//! The ways in which a run can break a promise.

use std::fmt;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Kind {
    /// An acknowledged value is not in the log, or the group passed one that it had not processed.
    Loss,
    /// One value is at two offsets, or took effect twice.
    Duplicate,
    /// Two values were seen at one offset.
    Conflict,
    /// A producer's values are not in the order in which it sent them.
    Reordering,
    /// A value that failed, was aborted or was never sent can be read.
    AbortedRead,
    /// A transaction is partly visible, or was read before its commit began.
    TornTransaction,
    /// A consumer skipped or went back with no rebalance.
    Jump,
    TwoOwners,
    OffsetWentBack,
    /// A send resolved twice, late or never.
    Resolution,
    /// Nothing is wrong any more, and records are still not processed or not committed.
    Stall,
    /// A new group read what was there before it.
    Replay,
    /// A group's offset expired although a member ran.
    OffsetExpired,
    Unexpected,
}

#[derive(Debug)]
pub(crate) struct Violation {
    pub(crate) kind: Kind,
    pub(crate) detail: String,
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {}", self.kind, self.detail)
    }
}

/// Adds a violation of this kind to a list, unless the condition holds.
macro_rules! require {
    ($violations:expr, $holds:expr, $kind:ident, $($detail:tt)*) => {
        if !$holds {
            let kind = $crate::violation::Kind::$kind;
            $violations.push($crate::violation::Violation { kind, detail: format!($($detail)*) });
        }
    };
}
pub(crate) use require;
