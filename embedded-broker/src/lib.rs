//! A Kafka broker that runs inside your process.
//!
//! It speaks Kafka's wire protocol, through an in-memory pipe to Ottla's client and over TCP to any other. It keeps
//! its logs in memory, or on disk in Kafka's format. It runs as one node or as a cluster that replicates, and the calls
//! on [`Broker`] let a test crash its nodes, fail its requests, move its clock, and wait for what should follow.
//!
//! ```
//! use ottla_broker::Broker;
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), ottla_broker::Error> {
//! let broker = Broker::start().await?; // no port, no files
//! let endpoint = broker.endpoint(); // for `ottla::Client::connect`
//!
//! let served = Broker::builder().listen("127.0.0.1:0").topic("orders", 3).start().await?;
//! assert!(served.bootstrap_servers().starts_with("127.0.0.1:")); // for any Kafka client
//! served.shutdown().await?;
//! # Ok(())
//! # }
//! ```

mod broker;
mod clock;
mod cluster;
mod controller;
mod coordinator;
mod declared;
mod environment;
mod error;
mod faults;
mod groups;
mod hanging;
mod interconnect;
mod keyed_records;
mod listeners;
mod memory;
mod metadata;
mod node;
mod node_context;
mod patterns;
mod producers;
mod replication;
mod requests;
mod security;
mod server;
mod settings;
mod share_state;
mod shares;
mod subjects;
mod tasks;
mod testing;
mod throttle;
mod transactions;

pub use broker::{Broker, BrokerBuilder};
pub use declared::{Seed, Topic};
pub use error::{Error, ErrorKind, Result};
pub use faults::{Fault, FaultHandle, Link, SeenRequest};
pub use ottla_protocol::{
    ApiKey, ErrorCode, TopicPartition,
    batch::{Header, Headers},
    consumed::{OwnedRecord, RecordRef, TimestampType},
};
pub use ottla_security::{
    SaslMechanism,
    acl::{Acl, AclOperation, AclPermission, AclResource, AclResourceType},
};
pub use ottla_transport::Endpoint;
pub use security::{ClientSettings, TokenOwner, TokenValidator};
pub use share_state::DeliveryState;
pub use testing::{BrokerThread, PartitionState, ShareRecord, Wait};
