//! Messages and their headers.

mod sent;

use std::{fmt, sync::OnceLock, time::SystemTime};

use ottla::{OwnedRecord, RecordRef, TimestampType, TopicPartition};
pub(crate) use sent::Sent;

use crate::{error::KafkaError, util::millis_to_epoch};

/// A message's time, in milliseconds since the Unix epoch.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Timestamp {
    /// It has none.
    NotAvailable,
    /// The producer set it.
    CreateTime(i64),
    /// The broker set it.
    LogAppendTime(i64),
}

impl Timestamp {
    /// The time, whoever set it.
    pub fn to_millis(self) -> Option<i64> {
        let (Self::CreateTime(millis) | Self::LogAppendTime(millis)) = self else { return None };
        (millis != -1).then_some(millis)
    }

    /// The time now, as a producer sets it.
    pub fn now() -> Self {
        SystemTime::now().into()
    }
}

impl From<i64> for Timestamp {
    fn from(millis: i64) -> Self {
        Self::CreateTime(millis)
    }
}

impl From<SystemTime> for Timestamp {
    fn from(time: SystemTime) -> Self {
        millis_to_epoch(time).into()
    }
}

/// One header.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Header<'a, V> {
    /// Its name, which need not be unique.
    pub key: &'a str,
    /// Its value. `None` is null.
    pub value: Option<V>,
}

/// A message's headers, in order.
pub trait Headers {
    /// How many there are.
    fn count(&self) -> usize;

    /// The one at this index, if there is one.
    fn try_get(&self, idx: usize) -> Option<Header<'_, &[u8]>>;

    /// The one at this index. It panics if there is none.
    fn get(&self, idx: usize) -> Header<'_, &[u8]> {
        let Some(header) = self.try_get(idx) else { panic!("there is no header {idx} among {}", self.count()) };
        header
    }

    /// Like [`try_get`](Self::try_get), with the value as a `V`.
    fn try_get_as<V: FromBytes + ?Sized>(&self, idx: usize) -> Option<Result<Header<'_, &V>, V::Error>> {
        self.try_get(idx).map(view)
    }

    /// Like [`get`](Self::get), with the value as a `V`.
    fn get_as<V: FromBytes + ?Sized>(&self, idx: usize) -> Result<Header<'_, &V>, V::Error> {
        view(self.get(idx))
    }

    /// All of them.
    fn iter(&self) -> HeadersIter<'_, Self>
    where
        Self: Sized,
    {
        HeadersIter { headers: self, indexes: 0..self.count() }
    }
}

fn view<'a, V: FromBytes + ?Sized>(Header { key, value }: Header<'a, &'a [u8]>) -> Result<Header<'a, &'a V>, V::Error> {
    value.map(V::from_bytes).transpose().map(|value| Header { key, value })
}

/// What [`Headers::iter`] returns.
#[derive(Debug)]
pub struct HeadersIter<'a, H> {
    headers: &'a H,
    indexes: std::ops::Range<usize>,
}

impl<'a, H: Headers> Iterator for HeadersIter<'a, H> {
    type Item = Header<'a, &'a [u8]>;

    fn next(&mut self) -> Option<Self::Item> {
        self.headers.try_get(self.indexes.next()?)
    }
}

/// The headers of a [`BorrowedMessage`].
#[derive(Debug, Default)]
pub struct BorrowedHeaders(Vec<(String, Option<Vec<u8>>)>);

impl BorrowedHeaders {
    /// A copy to keep.
    pub fn detach(&self) -> OwnedHeaders {
        OwnedHeaders(Self(self.0.clone()))
    }
}

impl Headers for BorrowedHeaders {
    fn count(&self) -> usize {
        self.0.len()
    }

    fn try_get(&self, idx: usize) -> Option<Header<'_, &[u8]>> {
        self.0.get(idx).map(|(key, value)| Header { key, value: value.as_deref() })
    }
}

/// Headers to send, or to keep.
#[derive(Debug, Default)]
pub struct OwnedHeaders(BorrowedHeaders);

impl OwnedHeaders {
    /// No headers.
    pub fn new() -> Self {
        Self::default()
    }

    /// No headers, and room for this many.
    pub fn new_with_capacity(initial_capacity: usize) -> Self {
        Self(BorrowedHeaders(Vec::with_capacity(initial_capacity)))
    }

    /// Adds a header after the others.
    pub fn insert<V: ToBytes + ?Sized>(mut self, header: Header<'_, &V>) -> Self {
        self.0.0.push((header.key.to_owned(), header.value.map(|value| value.to_bytes().to_vec())));
        self
    }

    /// The same headers, as a consumed message has them.
    pub fn as_borrowed(&self) -> &BorrowedHeaders {
        &self.0
    }
}

impl Clone for OwnedHeaders {
    fn clone(&self) -> Self {
        self.0.detach()
    }
}

impl Headers for OwnedHeaders {
    fn count(&self) -> usize {
        self.0.count()
    }

    fn try_get(&self, idx: usize) -> Option<Header<'_, &[u8]>> {
        self.0.try_get(idx)
    }
}

/// What borrowed and owned messages have in common.
pub trait Message {
    /// The type of its headers.
    type Headers: Headers;

    /// Its key. `None` is null.
    fn key(&self) -> Option<&[u8]>;

    /// Its value. `None` is null.
    fn payload(&self) -> Option<&[u8]>;

    /// Its topic's name.
    fn topic(&self) -> &str;

    /// Its partition's number.
    fn partition(&self) -> i32;

    /// Its place in its partition.
    fn offset(&self) -> i64;

    /// Its time.
    fn timestamp(&self) -> Timestamp;

    /// Its headers, if it has any.
    fn headers(&self) -> Option<&Self::Headers>;

    /// Its value as a `P`, such as `str`.
    fn payload_view<P: ?Sized + FromBytes>(&self) -> Option<Result<&P, P::Error>> {
        Some(P::from_bytes(self.payload()?))
    }

    /// Its key as a `K`, such as `str`.
    fn key_view<K: ?Sized + FromBytes>(&self) -> Option<Result<&K, K::Error>> {
        Some(K::from_bytes(self.key()?))
    }
}

enum Source<'a> {
    /// The headers are read when they are first asked for.
    Consumed(OwnedRecord, OnceLock<BorrowedHeaders>),
    Sent(Sent<'a>),
}

/// A message from a consumer, or in a delivery hook. A consumed one keeps its batch in memory.
pub struct BorrowedMessage<'a> {
    source: Source<'a>,
}

impl<'a> BorrowedMessage<'a> {
    pub(crate) fn consumed(record: OwnedRecord) -> Self {
        Self { source: Source::Consumed(record, OnceLock::new()) }
    }

    pub(crate) fn sent(sent: Sent<'a>) -> Self {
        Self { source: Source::Sent(sent) }
    }

    /// Its partition, and where reading resumes after it.
    pub(crate) fn next_place(&self) -> (TopicPartition, ottla::Offset) {
        match &self.source {
            Source::Consumed(record, _) => {
                let record = record.view();
                (record.topic_partition().clone(), offset_after(&record))
            }
            Source::Sent(sent) => {
                (TopicPartition::new(sent.topic, sent.partition), ottla::Offset::new(sent.offset + 1))
            }
        }
    }

    /// The length of its key.
    pub fn key_len(&self) -> usize {
        self.key().map_or(0, <[u8]>::len)
    }

    /// The length of its value.
    pub fn payload_len(&self) -> usize {
        self.payload().map_or(0, <[u8]>::len)
    }

    /// A copy to keep.
    pub fn detach(&self) -> OwnedMessage {
        let [payload, key] = [self.payload(), self.key()].map(|bytes| bytes.map(<[u8]>::to_vec));
        let headers = self.headers().map(BorrowedHeaders::detach);
        OwnedMessage::new(
            payload,
            key,
            self.topic().to_owned(),
            self.timestamp(),
            self.partition(),
            self.offset(),
            headers,
        )
    }
}

pub(crate) fn offset_after(record: &RecordRef<'_>) -> ottla::Offset {
    ottla::Offset::new(record.next_offset()).with_leader_epoch(record.leader_epoch())
}

impl Message for BorrowedMessage<'_> {
    type Headers = BorrowedHeaders;

    fn key(&self) -> Option<&[u8]> {
        match &self.source {
            Source::Consumed(record, _) => record.key(),
            Source::Sent(sent) => sent.key,
        }
    }

    fn payload(&self) -> Option<&[u8]> {
        match &self.source {
            Source::Consumed(record, _) => record.value(),
            Source::Sent(sent) => sent.payload,
        }
    }

    fn topic(&self) -> &str {
        match &self.source {
            Source::Consumed(record, _) => record.topic(),
            Source::Sent(sent) => sent.topic,
        }
    }

    fn partition(&self) -> i32 {
        match &self.source {
            Source::Consumed(record, _) => record.partition(),
            Source::Sent(sent) => sent.partition,
        }
    }

    fn offset(&self) -> i64 {
        match &self.source {
            Source::Consumed(record, _) => record.offset(),
            Source::Sent(sent) => sent.offset,
        }
    }

    fn timestamp(&self) -> Timestamp {
        match &self.source {
            Source::Consumed(record, _) => match (record.timestamp_ms(), record.timestamp_type()) {
                (-1, _) => Timestamp::NotAvailable,
                (millis, TimestampType::LogAppendTime) => Timestamp::LogAppendTime(millis),
                (millis, _) => Timestamp::CreateTime(millis),
            },
            Source::Sent(sent) => sent.timestamp,
        }
    }

    fn headers(&self) -> Option<&BorrowedHeaders> {
        let headers = match &self.source {
            Source::Consumed(record, headers) => headers.get_or_init(|| {
                let copy = |it: ottla::Header<'_>| {
                    (String::from_utf8_lossy(it.key_bytes()).into_owned(), it.value().map(<[u8]>::to_vec))
                };
                BorrowedHeaders(record.headers().map(copy).collect())
            }),
            Source::Sent(sent) => sent.headers?.as_borrowed(),
        };
        (headers.count() > 0).then_some(headers)
    }
}

impl fmt::Debug for BorrowedMessage<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Message");
        fields.field("topic", &self.topic()).field("partition", &self.partition()).field("offset", &self.offset());
        fields.finish_non_exhaustive()
    }
}

/// A message that owns its bytes.
#[derive(Debug, Clone)]
pub struct OwnedMessage {
    payload: Option<Vec<u8>>,
    key: Option<Vec<u8>>,
    topic: String,
    timestamp: Timestamp,
    partition: i32,
    offset: i64,
    headers: Option<OwnedHeaders>,
}

macro_rules! setters {
    ($($method:ident($field:ident: $type:ty);)*) => {$(
        #[doc = concat!("Replaces its ", stringify!($field), ".")]
        pub fn $method(self, $field: $type) -> Self {
            Self { $field, ..self }
        }
    )*};
}

impl OwnedMessage {
    /// Makes one by hand, as for a test.
    pub fn new(
        payload: Option<Vec<u8>>,
        key: Option<Vec<u8>>,
        topic: String,
        timestamp: Timestamp,
        partition: i32,
        offset: i64,
        headers: Option<OwnedHeaders>,
    ) -> Self {
        Self { payload, key, topic, timestamp, partition, offset, headers }
    }

    /// Takes its headers out.
    pub fn detach_headers(&mut self) -> Option<OwnedHeaders> {
        self.headers.take()
    }

    setters! {
        replace_headers(headers: Option<OwnedHeaders>);
        set_payload(payload: Option<Vec<u8>>);
        set_key(key: Option<Vec<u8>>);
        set_topic(topic: String);
        set_timestamp(timestamp: Timestamp);
        set_partition(partition: i32);
        set_offset(offset: i64);
    }
}

impl Message for OwnedMessage {
    type Headers = OwnedHeaders;

    fn key(&self) -> Option<&[u8]> {
        self.key.as_deref()
    }

    fn payload(&self) -> Option<&[u8]> {
        self.payload.as_deref()
    }

    fn topic(&self) -> &str {
        &self.topic
    }

    fn partition(&self) -> i32 {
        self.partition
    }

    fn offset(&self) -> i64 {
        self.offset
    }

    fn timestamp(&self) -> Timestamp {
        self.timestamp
    }

    fn headers(&self) -> Option<&OwnedHeaders> {
        self.headers.as_ref()
    }
}

/// What a delivery hook is given: the message as it was stored, or why it was not.
pub type DeliveryResult<'a> = Result<BorrowedMessage<'a>, (KafkaError, BorrowedMessage<'a>)>;

/// A type that bytes can be seen as, with no copy.
pub trait FromBytes {
    /// Why they cannot.
    type Error;

    /// The view.
    fn from_bytes(bytes: &[u8]) -> Result<&Self, Self::Error>;
}

impl FromBytes for [u8] {
    type Error = ();

    fn from_bytes(bytes: &[u8]) -> Result<&Self, ()> {
        Ok(bytes)
    }
}

impl FromBytes for str {
    type Error = std::str::Utf8Error;

    fn from_bytes(bytes: &[u8]) -> Result<&Self, Self::Error> {
        Self::from_utf8(bytes)
    }
}

/// A type that can be sent as it is.
pub trait ToBytes {
    /// Its bytes.
    fn to_bytes(&self) -> &[u8];
}

macro_rules! sent_as_they_are {
    ($($type:ty),*) => {$(
        impl ToBytes for $type {
            fn to_bytes(&self) -> &[u8] {
                self.as_ref()
            }
        }
    )*};
}

sent_as_they_are!([u8], str, Vec<u8>, String);

impl<const N: usize> ToBytes for [u8; N] {
    fn to_bytes(&self) -> &[u8] {
        self.as_slice()
    }
}

impl<T: ToBytes> ToBytes for &T {
    fn to_bytes(&self) -> &[u8] {
        T::to_bytes(self)
    }
}

impl ToBytes for () {
    fn to_bytes(&self) -> &[u8] {
        b""
    }
}
