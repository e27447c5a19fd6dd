//! The transactional ids of one partition of `__transaction_state`, and their deadlines.
//!
//! What a client is promised changes only in [`Table::replay`], so a table that is loaded knows all of it.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use ottla_protocol::{ErrorCode, TopicPartition};

use super::{Transaction, TransactionStatus, VerificationGuard, markers::Openness, records};
use crate::{coordination, error::Refusal, keyed_records::Entry, node::Replica};

#[derive(Debug)]
pub(super) struct Table {
    rows: BTreeMap<String, Row>,
    /// One for each row, earliest first.
    deadlines: BTreeSet<(i64, String)>,
    id_expiration_ms: i64,
}

#[derive(Debug)]
struct Row {
    state: Transaction,
    deadline_ms: i64,
    /// Only while the transaction is ongoing.
    openness: Option<Openness>,
}

impl Table {
    pub(super) fn new(id_expiration_ms: i64) -> Self {
        Self { rows: BTreeMap::new(), deadlines: BTreeSet::new(), id_expiration_ms }
    }

    pub(super) async fn load(replica: &Arc<Replica>, id_expiration_ms: i64) -> Result<Self, Refusal> {
        let mut table = Self::new(id_expiration_ms);
        let visit = |entry: Entry<'_>| {
            let Entry::Record { key, value, .. } = entry else { return Ok(()) };
            if let Some((id, state)) = records::decode(key, value).map_err(|error| error.to_string())? {
                table.replay(id, state);
            }
            Ok(())
        };
        coordination::replay(replica, visit).await?;
        Ok(table)
    }

    pub(super) fn replay(&mut self, id: String, state: Option<Transaction>) {
        let old = self.rows.remove(&id);
        if let Some(old) = &old {
            self.deadlines.remove(&(old.deadline_ms, id.clone()));
        }
        if let Some(state) = state {
            let openness = (state.status == TransactionStatus::Ongoing)
                .then(|| old.and_then(|old| old.openness).unwrap_or_default());
            let deadline_ms = state.deadline_ms(self.id_expiration_ms);
            self.deadlines.insert((deadline_ms, id.clone()));
            self.rows.insert(id, Row { state, deadline_ms, openness });
        }
    }

    /// The error is what a producer is told of an id that was never initialized, or has expired.
    pub(super) fn get(&self, id: &str) -> Result<&Transaction, ErrorCode> {
        self.rows.get(id).map(|row| &row.state).ok_or(ErrorCode::INVALID_PRODUCER_ID_MAPPING)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (&str, &Transaction)> {
        self.rows.iter().map(|(id, row)| (id.as_str(), &row.state))
    }

    /// Leave to write, if the id's transaction is ongoing.
    pub(super) fn verification(&self, id: &str) -> Option<VerificationGuard> {
        let row = self.rows.get(id)?;
        Some(row.openness.as_ref()?.verify_transaction(row.state.producer))
    }

    pub(super) fn next_deadline_ms(&self) -> i64 {
        self.deadlines.first().map_or(i64::MAX, |(deadline_ms, _)| *deadline_ms)
    }

    /// An id whose deadline has come.
    pub(super) fn due(&self, now_ms: i64) -> Option<String> {
        self.deadlines.first().filter(|(deadline_ms, _)| *deadline_ms <= now_ms).map(|(_, id)| id.clone())
    }

    /// Spares a partition a second marker when those of others are tried again. A restart forgets this.
    pub(super) fn note_marker(&mut self, id: &str, partition: &TopicPartition) {
        if let Some(row) = self.rows.get_mut(id) {
            row.state.partitions.remove(partition);
        }
    }

    /// Sets the time of the next attempt at what could not be stored.
    pub(super) fn postpone(&mut self, id: &str, until_ms: i64) {
        if let Some(row) = self.rows.get_mut(id) {
            self.deadlines.remove(&(row.deadline_ms, id.to_owned()));
            self.deadlines.insert((until_ms, id.to_owned()));
            row.deadline_ms = until_ms;
        }
    }
}
