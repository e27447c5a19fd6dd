//! Confluent's Schema Registry: a client, the wire format, and a registry in memory for tests.
//!
//! ```
//! # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! use ottla_codecs::{Schema, registry::{MemoryRegistry, Registry}};
//!
//! let served = MemoryRegistry::new().serve("127.0.0.1:0").await?;
//! let registry = Registry::builder().url(served.url()).build()?;
//! let id = registry.register("names-value", &Schema::avro(r#""string""#)).await?;
//! assert_eq!(registry.latest("names-value").await?.id(), id);
//! # Ok(()) }
//! ```

mod api;
#[cfg(feature = "avro")]
mod avro;
mod builder;
mod cache;
mod client;
mod codec;
mod format;
mod http;
#[cfg(feature = "json-schema")]
pub(crate) mod json_schema;
mod memo;
mod memory;
#[cfg(feature = "protobuf-prost-0-14")]
pub(crate) mod protobuf;
mod tls;
mod transport;

pub use builder::RegistryBuilder;
pub use client::{Registry, Version};
pub use codec::{RegistryCodec, SchemaChoice, SubjectName};
pub use memory::{Compatibility, MemoryRegistry, ServedRegistry};
