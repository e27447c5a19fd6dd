//! An async client for Apache Kafka.
//!
//! A [`Client`] builds [`Producer`]s and [`Consumer`]s. The same code runs against a cluster and against
//! `ottla-broker`, which starts inside a test.
//!
//! ```
//! # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! use ottla::{Client, OffsetReset, Record};
//! use ottla_broker::Broker;
//!
//! let broker = Broker::start().await?;
//! let client = Client::connect(broker.endpoint()).await?; // or "host:9092,host2:9092"
//!
//! let producer = client.producer().build().await?;
//! producer.send(Record::to("orders").key("k").value("v")).await?;
//!
//! let mut consumer = client.consumer().group("billing").subscribe(["orders"])
//!     .auto_offset_reset(OffsetReset::Earliest).build().await?;
//! let records = consumer.poll().await?;
//! for record in &records {
//!     assert_eq!(record.value(), Some(&b"v"[..]));
//! }
//! consumer.commit(&records).await?;
//! consumer.close().await?;
//! # Ok(()) }
//! ```
//!
//! Everything runs on the tokio runtime that builds it, which needs its time and IO drivers. Logs go to `tracing`.
//!
//! # Features
//!
//! The first three are on by default, and build C. Without them the crate is pure Rust.
//!
//! - `zstd`: reading and writing zstd batches.
//! - `lz4-hc`: writing lz4 at another level than the default, and reading it faster.
//! - `tls`: TLS, through rustls. SASL needs no feature.
//! - `oidc`: tokens from an OpenID Connect endpoint, for OAUTHBEARER.
//! - `kerberos`: the GSSAPI mechanism, through the system's library, on Unix.
//! - `metrics`: exporting the counters of [`telemetry`] through the `metrics` facade.

pub mod admin;
pub mod assignor;
mod client;
mod consumer;
mod context;
mod error;
mod handler_error;
mod hooks;
mod known_cluster;
mod metadata;
mod metrics_push;
mod net;
mod processor;
mod producer;
mod record;
mod runner;
mod security;
mod settings;
mod share;
mod table;
mod task;
pub mod telemetry;
mod time;
mod transaction_offsets;

pub use admin::{Admin, NewTopic};
pub use client::{Client, ClientBuilder};
pub use consumer::{
    Assigned, Consumer, ConsumerBuilder, ConsumerHandle, Event, GroupMetadata, Lost, Message, Offset, Offsets,
    PartitionEnd, PartitionStream, PartitionStreams, RecordRun, RecordStream, Records, RecordsIter, Revoking, Seek,
    SkipReason, Skipped, Topics, Watermarks,
};
pub use error::{Error, ErrorKind, Result};
pub use handler_error::{BoxError, HandlerError};
pub use hooks::Revoked;
pub use ottla_protocol::{
    ApiKey, ErrorCode, TopicPartition,
    batch::{Header, Headers},
    compression::{Compression, ParseCompressionError},
    consumed::{OwnedRecord, RecordRef, TimestampType},
};
pub use ottla_security::SaslMechanism;
pub use ottla_transport::{ByteStream, Connector, Endpoint};
pub use processor::{Processor, Step, StepOutcome};
pub use producer::{
    Delivery, Failure, Partitioner, Placement, Producer, ProducerBuilder, Stored, Transaction, TransactionalProducer,
};
pub use record::{Payload, Record};
pub use runner::{Batch, DeadLetters, Runner, ShareRunner, Sink};
#[cfg(all(feature = "kerberos", unix))]
pub use security::Kerberos;
#[cfg(feature = "oidc")]
pub use security::OidcClientCredentials;
pub use security::{
    Login, LoginProvider, Sasl, SaslAuthenticator, SaslExchange, SaslPlugin, SaslSettings, Tls, Token, TokenProvider,
};
pub use settings::{Acks, GroupProtocol, IsolationLevel, KeyHash, Keyless, OffsetReset};
pub use share::{Acknowledgement, ShareConsumer, ShareConsumerBuilder, ShareMessage};
pub use table::{Change, Changes, Table, Update};
