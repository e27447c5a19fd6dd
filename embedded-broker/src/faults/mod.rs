//! Faults that a test injects, and the one step of the request path where they act.

mod fault;
mod history;
mod injector;

pub use fault::Fault;
pub(crate) use fault::FaultAction;
pub use history::SeenRequest;
pub use injector::FaultHandle;
pub(crate) use injector::FaultInjector;
