//! Typed records for [`ottla`], in formats that Java and Python services read.
//!
//! [`Codecs`] pairs a codec for keys with one for values, and wraps a plain producer, consumer or transaction.
//!
//! ```
//! # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let broker = ottla_broker::Broker::start().await?;
//! # let client = ottla::Client::connect(broker.endpoint()).await?;
//! use ottla::OffsetReset;
//! use ottla_codecs::{Codecs, Long, TypedRecord, Utf8};
//!
//! let codecs = Codecs::new(Utf8, Long);
//! let producer = codecs.producer(client.producer().build().await?);
//! producer.send(TypedRecord::to("stock").key("teapot").value(&12)).await?;
//!
//! let plain = client.consumer().assign([("stock", 0)]).auto_offset_reset(OffsetReset::Earliest).build().await?;
//! for record in codecs.consumer(plain).poll().await? {
//!     assert_eq!(record?.value(), Some(&12));
//! }
//! # Ok(()) }
//! ```
//!
//! # Features
//!
//! Kafka's own serializers need none.
//!
//! | Feature | Gives |
//! |---|---|
//! | `json` (default) | `Json`, through serde |
//! | `avro` | `Avro`, through serde |
//! | `protobuf-prost-0-14` | `Protobuf`, through prost 0.14 |
//! | `registry` | The `registry` module: a Schema Registry client, its codecs, and a registry in memory. It implies `avro` |
//! | `json-schema` | `JsonSchema`, which can validate. It implies `json` and `registry` |
//! | `dynamic` | `Dynamic`, which reads any schema's records as JSON. It implies `registry` and `protobuf-prost-0-14` |

#[cfg(feature = "avro")]
mod avro;
mod codec;
mod error;
#[cfg(feature = "registry")]
mod guid;
#[cfg(feature = "json")]
mod json;
#[cfg(feature = "avro")]
mod json_text;
mod primitives;
#[cfg(feature = "protobuf-prost-0-14")]
mod protobuf;
#[cfg(feature = "registry")]
pub mod registry;
#[cfg(feature = "avro")]
mod schema;
mod typed;

#[cfg(feature = "avro")]
pub use avro::Avro;
pub use codec::{Context, Decode, Encode, Part};
pub use error::{Error, ErrorKind, Result};
#[cfg(feature = "json")]
pub use json::Json;
pub use primitives::{Binary, Boolean, Double, Float, Integer, Long, Short, Utf8, Uuid};
#[cfg(feature = "protobuf-prost-0-14")]
pub use protobuf::Protobuf;
#[cfg(feature = "dynamic")]
pub use registry::dynamic::{Dynamic, DynamicValue};
#[cfg(feature = "json-schema")]
pub use registry::json_schema::JsonSchema;
#[cfg(all(feature = "protobuf-prost-0-14", feature = "registry"))]
pub use registry::protobuf::ProtobufSchema;
#[cfg(feature = "avro")]
pub use schema::{Reference, Schema, SchemaType};
pub use typed::{
    BadRecord, Codecs, Decoded, DecodedRecords, IntoIter, Iter, Received, ReceivedMessage, TypedConsumer, TypedEvent,
    TypedPartitionStream, TypedProducer, TypedRecord, TypedRecords, TypedShareConsumer, TypedStream,
};
