//! The rules of the transaction coordinator, for one partition of `__transaction_state`. Nothing here does IO itself.
//!
//! [`Transaction`] is the state of one transactional id. An [`Operation`] picks its next step from that state, and
//! [`TransactionShard`] takes those steps, one operation at a time for each id.

mod markers;
mod operation;
mod records;
mod shard;
mod table;
mod transaction;

pub(crate) use operation::Operation;
pub(crate) use shard::TransactionShard;
pub(crate) use transaction::{Transaction, TransactionStatus};
