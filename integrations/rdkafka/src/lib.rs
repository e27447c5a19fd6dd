//! The safe API of the `rdkafka` crate, versions 0.39 and 0.40, on [Ottla](ottla). It builds no librdkafka.
//!
//! ```toml
//! rdkafka = { package = "ottla-rdkafka", path = "../ottla/integrations/rdkafka" }
//! ```
//!
//! It keeps librdkafka's defaults and its rules for offsets, so a program that switches moves no key and commits what it
//! did before. Each client has one thread of its own, and so needs no async runtime. Hooks run on the thread that polls.
//!
//! ```
//! # use ottla_rdkafka as rdkafka;
//! use std::time::Duration;
//!
//! use rdkafka::{
//!     ClientConfig, Message,
//!     consumer::{BaseConsumer, Consumer},
//!     mocking::MockCluster,
//!     producer::{BaseProducer, BaseRecord, Producer},
//! };
//!
//! let cluster = MockCluster::new(1)?;
//! let mut config = ClientConfig::new();
//! config.set("bootstrap.servers", cluster.bootstrap_servers());
//!
//! let producer: BaseProducer = config.create()?;
//! producer.send(BaseRecord::to("orders").key("ada").payload("teapot")).map_err(|(error, _)| error)?;
//! producer.flush(Duration::from_secs(60))?;
//!
//! let consumer: BaseConsumer = config.set("group.id", "billing").set("auto.offset.reset", "earliest").create()?;
//! consumer.subscribe(&["orders"])?;
//! assert_eq!(consumer.iter().next().unwrap()?.payload(), Some(&b"teapot"[..]));
//! # Ok::<_, rdkafka::error::KafkaError>(())
//! ```

#![allow(clippy::result_large_err, reason = "the signatures are rdkafka's")]

pub mod admin;
mod backend;
pub mod client;
pub mod config;
pub mod consumer;
mod context;
pub mod error;
pub mod groups;
mod logs;
pub mod message;
pub mod metadata;
mod mock_cluster;
pub mod mocking;
mod notices;
pub mod producer;
mod runtime;
pub mod statistics;
pub mod topic_partition_list;
pub mod types;
pub mod util;
mod waiting;

pub use client::ClientContext;
pub use config::ClientConfig;
pub use message::{Message, Timestamp};
pub use statistics::Statistics;
pub use topic_partition_list::{Offset, TopicPartitionList};
pub use util::IntoOpaque;
