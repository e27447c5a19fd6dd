//! What the `it` and `interop` tests share: the client scenarios that run on every broker, and tools to look with.

mod certificates;
pub mod failovers;
mod inspector;
mod log;
pub mod outside;
pub mod scenarios;
mod tap;
mod target;
mod tls_files;

pub use certificates::{Authority, Identity};
pub use inspector::Inspector;
pub use log::Log;
pub use tap::Tap;
pub use target::{SHORT_GROUP_TIMES, Target, events_until_assigned, idle, number, read, take, text, values};
pub use tls_files::{CertificateCase, broker_showing, tls_file};

/// The manual's examples, which run as tests.
#[cfg(doctest)]
#[doc = include_str!("../../README.md")]
#[doc = include_str!("../../docs/producing.md")]
#[doc = include_str!("../../docs/consuming.md")]
#[doc = include_str!("../../docs/groups.md")]
#[doc = include_str!("../../docs/streams.md")]
#[doc = include_str!("../../docs/share-groups.md")]
#[doc = include_str!("../../docs/tables.md")]
#[doc = include_str!("../../docs/admin.md")]
#[doc = include_str!("../../docs/settings.md")]
#[doc = include_str!("../../docs/security.md")]
#[doc = include_str!("../../docs/observability.md")]
#[doc = include_str!("../../docs/testing.md")]
#[doc = include_str!("../../docs/broker.md")]
#[doc = include_str!("../../docs/from-rdkafka.md")]
#[doc = include_str!("../../docs/transactions.md")]
struct Manual;
