//! What comes of one consumed record: its key and value, or the reason that they cannot be read.

use std::{fmt, ops::Deref};

use ottla::{Message, Offsets, OwnedRecord, RecordRef, ShareMessage};

use crate::{Error, Part};

/// One record of a poll.
pub type Received<K, V> = Result<Decoded<K, V>, BadRecord>;

/// One message of a stream or a share consumer. Either side must be acknowledged.
pub type ReceivedMessage<K, V, M = Message> = Result<Decoded<K, V, M>, BadRecord<M>>;

/// A record with its key and value decoded. It dereferences to the raw one, for its topic, offset and headers.
#[derive(Debug, Clone)]
pub struct Decoded<K, V, R = OwnedRecord> {
    pub(super) key: Option<K>,
    pub(super) value: Option<V>,
    pub(super) raw: R,
}

impl<K, V> Decoded<K, V> {
    /// Makes one by hand, to test a handler. [`Record::into_consumed`](ottla::Record::into_consumed) gives a `raw`.
    pub fn new(key: Option<K>, value: Option<V>, raw: OwnedRecord) -> Self {
        Self { key, value, raw }
    }
}

impl<K, V, R> Decoded<K, V, R> {
    /// The key. `None` is null.
    pub fn key(&self) -> Option<&K> {
        self.key.as_ref()
    }

    /// The value. `None` is null, which makes the record a tombstone.
    pub fn value(&self) -> Option<&V> {
        self.value.as_ref()
    }

    /// The record as it was stored.
    pub fn raw(&self) -> &R {
        &self.raw
    }

    /// The key, the value and the raw record. It is the raw record that holds back auto-commit, or is acknowledged.
    pub fn into_parts(self) -> (Option<K>, Option<V>, R) {
        (self.key, self.value, self.raw)
    }
}

impl<K, V> Decoded<K, V, Message> {
    /// Marks the record as processed. See [`Message::ack`].
    pub fn ack(self) {
        self.raw.ack();
    }
}

/// A record that does not decode, and that trying again would not help.
///
/// It dereferences to the raw record, for its topic, partition, offset and bytes. Skip it, or pass it to
/// [`DeadLetters::send`](ottla::DeadLetters::send).
#[derive(Clone)]
pub struct BadRecord<R = OwnedRecord> {
    pub(super) raw: R,
    pub(super) part: Part,
    pub(super) cause: Error,
}

impl<R> BadRecord<R> {
    /// Whether it is the key or the value that does not decode. The key is tried first.
    pub fn part(&self) -> Part {
        self.part
    }

    /// Why it does not.
    pub fn cause(&self) -> &Error {
        &self.cause
    }

    /// The record as it was stored.
    pub fn raw(&self) -> &R {
        &self.raw
    }

    /// The record as it was stored.
    pub fn into_raw(self) -> R {
        self.raw
    }
}

impl BadRecord<Message> {
    /// Marks the record as dealt with. See [`Message::ack`].
    pub fn ack(self) {
        self.raw.ack();
    }
}

/// The message has the record's place, since the cause was given it.
impl<R> fmt::Display for BadRecord<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.cause.fmt(f)
    }
}

/// It leaves out the bytes, which may be large or private.
impl<R> fmt::Debug for BadRecord<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("BadRecord").field(&self.cause).finish()
    }
}

impl<R> std::error::Error for BadRecord<R> {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.cause.source()
    }
}

macro_rules! stands_for_its_raw_record {
    ($($wrapper:ident<$($parameter:ident),*>;)*) => {$(
        impl<$($parameter),*> Deref for $wrapper<$($parameter),*> {
            type Target = R;

            fn deref(&self) -> &R {
                &self.raw
            }
        }

        impl<'a, $($parameter),*> From<&'a $wrapper<$($parameter),*>> for RecordRef<'a>
        where
            R: Raw,
        {
            fn from(record: &'a $wrapper<$($parameter),*>) -> Self {
                record.raw.view()
            }
        }

        /// Everything in the record's partition up to and including it.
        impl<$($parameter),*> From<&$wrapper<$($parameter),*>> for Offsets
        where
            R: Raw,
        {
            fn from(record: &$wrapper<$($parameter),*>) -> Self {
                Self::from(&record.raw.view())
            }
        }
    )*};
}

stands_for_its_raw_record! {
    Decoded<K, V, R>;
    BadRecord<R>;
}

/// An [`OwnedRecord`], a [`Message`] or a [`ShareMessage`].
pub trait Raw {
    /// The record, borrowed.
    fn view(&self) -> RecordRef<'_>;
}

impl Raw for OwnedRecord {
    fn view(&self) -> RecordRef<'_> {
        OwnedRecord::view(self)
    }
}

impl Raw for Message {
    fn view(&self) -> RecordRef<'_> {
        self.record().view()
    }
}

impl Raw for ShareMessage {
    fn view(&self) -> RecordRef<'_> {
        self.record().view()
    }
}
