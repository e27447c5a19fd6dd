//! The decoded records of one poll, and iterators that tell the consumer how far the application has got.

use std::ops::{Deref, DerefMut};

use ottla::{Consumer, Offsets, OwnedRecord, Records};

use super::Received;

fn raw_of<K, V>(record: &Received<K, V>) -> &OwnedRecord {
    record.as_ref().map_or_else(|bad| bad.raw(), |decoded| decoded.raw())
}

/// The records of one poll, in order, each decoded or bad. They are committed as [`Records`] are.
#[derive(Debug)]
#[must_use = "records that are dropped count as processed once the consumer is polled again"]
pub struct TypedRecords<K, V> {
    pub(super) received: Vec<Received<K, V>>,
    pub(super) raw: Records,
}

impl<K, V> TypedRecords<K, V> {
    /// How many records there are, bad ones included.
    pub fn len(&self) -> usize {
        self.received.len()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.received.is_empty()
    }

    /// The records.
    pub fn iter(&self) -> Iter<'_, K, V> {
        Iter(self.received.iter())
    }

    /// Takes the records out. What is left still commits, acknowledges or retries the whole poll.
    pub fn drain(&mut self) -> IntoIter<K, V> {
        IntoIter { received: std::mem::take(&mut self.received).into_iter(), _poll: None }
    }

    /// See [`Records::ack`].
    pub fn ack(&self) {
        self.raw.ack();
    }

    /// See [`Records::retry`].
    pub fn retry(&self) {
        self.raw.retry();
    }

    /// The poll as it was stored.
    pub fn raw(&self) -> &Records {
        &self.raw
    }

    /// The offsets after the first `count` records, to commit the part of a poll that is done.
    pub fn offsets_after(&self, count: usize) -> Offsets {
        self.raw.offsets_after(count)
    }

    pub(super) fn remove_superseded(&mut self, consumer: &Consumer) {
        let before = self.raw.len();
        consumer.remove_superseded(&mut self.raw);
        if self.raw.len() < before {
            let remaining = Offsets::from(&self.raw);
            self.received
                .retain(|record| remaining.iter().any(|(partition, _)| partition == raw_of(record).topic_partition()));
        }
    }
}

impl<K, V> Default for TypedRecords<K, V> {
    fn default() -> Self {
        Self { raw: Records::default(), received: Vec::new() }
    }
}

impl<K, V> IntoIterator for TypedRecords<K, V> {
    type Item = Received<K, V>;
    type IntoIter = IntoIter<K, V>;

    fn into_iter(self) -> Self::IntoIter {
        IntoIter { received: self.received.into_iter(), _poll: Some(self.raw) }
    }
}

impl<'a, K, V> IntoIterator for &'a TypedRecords<K, V> {
    type Item = &'a Received<K, V>;
    type IntoIter = Iter<'a, K, V>;

    fn into_iter(self) -> Self::IntoIter {
        self.iter()
    }
}

/// Everything up to and including these records.
impl<K, V> From<&TypedRecords<K, V>> for Offsets {
    fn from(records: &TypedRecords<K, V>) -> Self {
        Self::from(&records.raw)
    }
}

/// What [`Codecs::decode_all`](crate::Codecs::decode_all) gives. It dereferences to a `Vec`.
///
/// Its own iterators count as iterating the plain poll, so that a loop which breaks leaves the rest to come again.
#[derive(Debug, Clone)]
pub struct DecodedRecords<K, V>(pub(super) Vec<Received<K, V>>);

impl<K, V> DecodedRecords<K, V> {
    /// The records.
    pub fn iter(&self) -> Iter<'_, K, V> {
        Iter(self.0.iter())
    }
}

impl<K, V> Deref for DecodedRecords<K, V> {
    type Target = Vec<Received<K, V>>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl<K, V> DerefMut for DecodedRecords<K, V> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.0
    }
}

impl<K, V> IntoIterator for DecodedRecords<K, V> {
    type Item = Received<K, V>;
    type IntoIter = IntoIter<K, V>;

    fn into_iter(self) -> Self::IntoIter {
        IntoIter { received: self.0.into_iter(), _poll: None }
    }
}

impl<'a, K, V> IntoIterator for &'a DecodedRecords<K, V> {
    type Item = &'a Received<K, V>;
    type IntoIter = Iter<'a, K, V>;

    fn into_iter(self) -> Self::IntoIter {
        self.iter()
    }
}

/// An iterator over a poll's decoded records, by reference.
#[derive(Debug)]
pub struct Iter<'a, K, V>(std::slice::Iter<'a, Received<K, V>>);

impl<K, V> Clone for Iter<'_, K, V> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<'a, K, V> Iterator for Iter<'a, K, V> {
    type Item = &'a Received<K, V>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        self.0.next().inspect(|record| raw_of(record).mark_reached())
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        self.0.size_hint()
    }
}

impl<K, V> ExactSizeIterator for Iter<'_, K, V> {}

/// An iterator over a poll's decoded records, by value.
#[derive(Debug)]
pub struct IntoIter<K, V> {
    received: std::vec::IntoIter<Received<K, V>>,
    /// The plain poll must not be dropped before the iterator has ended.
    _poll: Option<Records>,
}

impl<K, V> Iterator for IntoIter<K, V> {
    type Item = Received<K, V>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        self.received.next().inspect(|record| raw_of(record).mark_reached())
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        self.received.size_hint()
    }
}

impl<K, V> ExactSizeIterator for IntoIter<K, V> {}
