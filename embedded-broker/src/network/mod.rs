//! How requests reach a node: listeners in memory and on TCP, and the one routine that serves both.

mod connection;
mod listener;

use std::sync::Arc;

use tokio::sync::Semaphore;

pub(crate) use connection::Peer;
#[cfg(feature = "tls")]
pub(crate) use listener::MEMORY_HOST;
pub(crate) use listener::{Listeners, Route};

use crate::{node::Node, security::Security};

/// What a connection is served by.
#[derive(Debug, Clone)]
pub(crate) struct Server {
    pub(crate) node: Arc<Node>,
    pub(crate) security: Arc<Security>,
    /// A permit for each further connection that `max.connections` allows.
    pub(crate) room: Arc<Semaphore>,
}
