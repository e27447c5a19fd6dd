//! Seeing inside a client: snapshots of its counters, and trace context in records' headers.
//!
//! [`Producer::stats`](crate::Producer::stats), [`Consumer::stats`](crate::Consumer::stats) and
//! [`Client::stats`](crate::Client::stats) give the snapshots. Counters start at zero and only grow, so a rate is the
//! difference between two snapshots. They are kept by the batch or the request, and cost a record nothing.

mod broker_meter;
#[cfg(feature = "metrics")]
mod export;
mod latency;
mod meter;
mod otlp;
mod points;
mod spans;
mod stall;
mod stats;
mod trace_context;

pub(crate) use broker_meter::{BrokerMeter, InFlightRequest, OpenConnection};
pub use latency::Latency;
pub(crate) use meter::{Count, Meter};
pub(crate) use points::{Report, RoleStats};
pub(crate) use spans::{messaging_span, record_failure};
pub(crate) use stall::Stall;
pub use stats::{BrokerStats, ConsumerStats, PartitionStats, ProducerStats, RequestStats};
pub(crate) use stats::{ConsumerGauges, LastFetch, ProducerGauges};
pub use trace_context::TraceContext;
