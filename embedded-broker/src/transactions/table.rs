//! The transactional ids of one shard, and their deadlines.

use std::collections::{BTreeMap, BTreeSet};

use ottla_protocol::TopicPartition;

use super::Transaction;

#[derive(Debug)]
pub(super) struct TransactionTable {
    rows: BTreeMap<String, Row>,
    /// At most one for each row, earliest first.
    deadlines: BTreeSet<(i64, String)>,
    id_expiration_ms: i64,
}

#[derive(Debug)]
struct Row {
    state: Transaction,
    /// `None` while an operation is on its way to meet it.
    deadline_ms: Option<i64>,
}

impl TransactionTable {
    pub(super) fn new(id_expiration_ms: i64) -> Self {
        Self { rows: BTreeMap::new(), deadlines: BTreeSet::new(), id_expiration_ms }
    }

    pub(super) fn id_expiration_ms(&self) -> i64 {
        self.id_expiration_ms
    }

    pub(super) fn get(&self, id: &str) -> Option<&Transaction> {
        self.rows.get(id).map(|row| &row.state)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (&str, &Transaction)> {
        self.rows.iter().map(|(id, row)| (id.as_str(), &row.state))
    }

    /// Replaces an id's state and deadline. `None` forgets the id.
    pub(super) fn set(&mut self, id: &str, state: Option<Transaction>) {
        self.suspend_deadline(id);
        let Some(state) = state else {
            self.rows.remove(id);
            return;
        };
        let deadline_ms = state.deadline_ms(self.id_expiration_ms);
        self.deadlines.insert((deadline_ms, id.to_owned()));
        self.rows.insert(id.to_owned(), Row { state, deadline_ms: Some(deadline_ms) });
    }

    /// Spares a partition a second marker when those of others are tried again. A restart forgets this.
    pub(super) fn note_marker(&mut self, id: &str, partition: &TopicPartition) {
        if let Some(row) = self.rows.get_mut(id) {
            row.state.remove_partition(partition);
        }
    }

    pub(super) fn next_deadline_ms(&self) -> i64 {
        self.deadlines.first().map_or(i64::MAX, |(deadline_ms, _)| *deadline_ms)
    }

    /// Returns an id whose deadline has come, and suspends that deadline.
    pub(super) fn take_due(&mut self, now_ms: i64) -> Option<String> {
        let (_, id) = self.deadlines.first().filter(|(deadline_ms, _)| *deadline_ms <= now_ms)?.clone();
        self.suspend_deadline(&id);
        Some(id)
    }

    pub(super) fn suspend_deadline(&mut self, id: &str) {
        if let Some(deadline_ms) = self.rows.get_mut(id).and_then(|row| row.deadline_ms.take()) {
            self.deadlines.remove(&(deadline_ms, id.to_owned()));
        }
    }

    /// Gives an id whose deadline is still suspended, and so was not met, the time of the next attempt.
    pub(super) fn retry_at(&mut self, id: &str, retry_ms: i64) {
        if let Some(row) = self.rows.get_mut(id).filter(|row| row.deadline_ms.is_none()) {
            row.deadline_ms = Some(retry_ms);
            self.deadlines.insert((retry_ms, id.to_owned()));
        }
    }
}
