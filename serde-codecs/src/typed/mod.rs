//! The plain producer, consumer and streams, with a codec on each side of the record.
//!
//! A record that was taken from the plain consumer stays in its wrapper until it is decoded or condemned. So neither a
//! cancelled call nor an outage loses it.

mod consumer;
mod decoded;
mod decoding;
mod message_decoder;
mod producer;
mod record;
mod records;
mod share;
mod sink;
mod streams;
mod table;

use std::{fmt, sync::Arc};

pub use consumer::{TypedConsumer, TypedEvent};
pub use decoded::{BadRecord, Decoded, Received, ReceivedMessage};
use ottla_transport::Turns;
pub use producer::TypedProducer;
pub use record::TypedRecord;
pub use records::{DecodedRecords, IntoIter, Iter, TypedRecords};
pub use share::TypedShareConsumer;
pub use streams::{TypedPartitionStream, TypedStream};

/// How often one record's codecs may prepare. Each needs once, and again only if its cache lost the result meanwhile.
const MAX_PREPARATIONS: usize = 8;

/// A codec for keys and one for values. It is cheap to clone, and clones share the codecs and their caches.
///
/// | To | Call |
/// |---|---|
/// | Send, alone or in a transaction | [`producer`](Self::producer) |
/// | Poll | [`consumer`](Self::consumer) |
/// | Read a stream | [`stream`](Self::stream), [`partition_stream`](Self::partition_stream) |
/// | Take jobs from a share group | [`share_consumer`](Self::share_consumer) |
/// | Use a runner | [`handler`](Self::handler) |
/// | Use a batching sink | [`batch_handler`](Self::batch_handler) |
/// | Keep a table | [`table`](Self::table) |
/// | Convert records yourself | [`encode`](Self::encode), [`decode`](Self::decode), [`decode_all`](Self::decode_all) |
pub struct Codecs<K, V>(Arc<Pair<K, V>>);

struct Pair<K, V> {
    key: K,
    value: V,
    /// The order of the records that wait for a codec to prepare.
    turns: Turns,
}

impl<K, V> Codecs<K, V> {
    /// Pairs two codecs.
    pub fn new(key: K, value: V) -> Self {
        Self(Arc::new(Pair { key, value, turns: Turns::default() }))
    }
}

impl<K, V> Clone for Codecs<K, V> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<K, V> fmt::Debug for Codecs<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Codecs").field(&std::any::type_name::<K>()).field(&std::any::type_name::<V>()).finish()
    }
}
