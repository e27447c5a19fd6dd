//! Faults that a test injects: into requests, at one step of their path, and into the network.

mod fault;
mod history;
mod injector;
mod network;
mod overrides;

pub use fault::Fault;
pub(crate) use fault::FaultAction;
pub use history::SeenRequest;
pub use injector::FaultHandle;
pub(crate) use injector::FaultInjector;
pub use network::Link;
pub(crate) use network::{Network, Party};
