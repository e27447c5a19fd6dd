//! How a client and a broker reach each other: addresses, byte streams over TCP or in memory, frames, the clock, the
//! backoff between attempts, and the order of concurrent sends.
//!
//! This crate is internal to Ottla: depend on `ottla` or `ottla-broker`, which re-export what is public.

mod address;
mod backoff;
mod clock;
mod connector;
mod endpoint;
mod framing;
mod memory;
mod turns;

pub use address::{Address, InvalidAddress};
pub use backoff::ExponentialBackoff;
pub use clock::WallClock;
pub use connector::{ByteStream, Connector, TcpConnector};
pub use endpoint::{Endpoint, EndpointParts};
pub use framing::{FrameError, FrameReader, poll_write_some, write_all};
pub use memory::MemoryNetwork;
pub use turns::{Turn, Turns};
