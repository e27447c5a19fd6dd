//! The calls for tests: those on [`Broker`](crate::Broker) that break it, move it, wait for it and look inside it.

mod inspection;
mod network;
mod nodes;
mod shares;
mod thread;
mod time;
mod topics;
mod wait;

pub use inspection::PartitionState;
pub use shares::ShareRecord;
pub use thread::BrokerThread;
pub use wait::Wait;
