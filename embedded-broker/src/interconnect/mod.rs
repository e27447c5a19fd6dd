//! The one way from a node to another node, and between a node and the controller.
//!
//! A call names its target by id, carries only plain data, and can always fail, so whatever cuts or delays traffic
//! between nodes needs to act only here. Two things hold for every call:
//!
//! - It runs as a task of its target. A caller that stops leaves nothing half done, and a target that stops fails it.
//! - A node serves it only once it has metadata at least as new as the caller's. Otherwise a new leader could refuse
//!   its own followers, or take a topic that it has not heard of for a deleted one.

mod controller_api;
mod node_api;

use std::{
    collections::BTreeMap,
    fmt,
    sync::{Arc, Weak},
};

pub(crate) use controller_api::{ControllerApi, Election, IsrChange, Reassignment};
pub(crate) use node_api::{EpochQuery, EpochReply, NodeApi, ReplicaFetch, ReplicaFetchReply, TransactionQuery};
use ottla_protocol::ErrorCode;
use parking_lot::RwLock;

use crate::{
    error::Refusal,
    metadata::MetadataCache,
    tasks::{BoxFuture, Tasks},
};

/// One party's access to all the others.
#[derive(Clone)]
pub(crate) struct Interconnect {
    caller: Party,
    /// The caller's.
    metadata: MetadataCache,
    targets: Arc<RwLock<Targets>>,
}

#[derive(Debug, Clone, Copy)]
enum Party {
    Controller,
    Node(i32),
}

#[derive(Default)]
struct Targets {
    controller: Option<Target<dyn ControllerApi>>,
    nodes: BTreeMap<i32, Target<dyn NodeApi>>,
}

struct Target<A: ?Sized> {
    api: Weak<A>,
    tasks: Tasks,
    metadata: MetadataCache,
}

type CallFuture<T> = BoxFuture<'static, Result<T, Refusal>>;

impl Interconnect {
    /// The controller's access to a cluster that has no nodes yet.
    pub(crate) fn new(metadata: MetadataCache) -> Self {
        Self { caller: Party::Controller, metadata, targets: Arc::default() }
    }

    /// A node's access to the same cluster.
    pub(crate) fn for_node(&self, node_id: i32, metadata: MetadataCache) -> Self {
        Self { caller: Party::Node(node_id), metadata, targets: self.targets.clone() }
    }

    /// Has `api` serve the calls to the controller, as `tasks`.
    pub(crate) fn serve_controller(&self, api: Weak<dyn ControllerApi>, tasks: Tasks) {
        self.targets.write().controller = Some(Target { api, tasks, metadata: self.metadata.clone() });
    }

    /// Has `api` serve the calls to a node, in place of any earlier run of that node.
    pub(crate) fn serve_node(&self, node_id: i32, api: Weak<dyn NodeApi>, tasks: Tasks) {
        self.targets.write().nodes.insert(node_id, Target { api, tasks, metadata: self.metadata.clone() });
    }

    /// Fails with `NOT_CONTROLLER` if the controller has stopped.
    pub(crate) async fn call_controller<T: Send + 'static>(
        &self,
        call: impl FnOnce(Arc<dyn ControllerApi>) -> CallFuture<T>,
    ) -> Result<T, Refusal> {
        let target = self.targets.read().controller.clone();
        let reply = self.call(target, call).await;
        reply.unwrap_or_else(|| Err(self.unreachable(Party::Controller, ErrorCode::NOT_CONTROLLER)))
    }

    /// Fails with `BROKER_NOT_AVAILABLE` if the node is down, or stops during the call.
    pub(crate) async fn call_node<T: Send + 'static>(
        &self,
        node_id: i32,
        call: impl FnOnce(Arc<dyn NodeApi>) -> CallFuture<T>,
    ) -> Result<T, Refusal> {
        let target = self.targets.read().nodes.get(&node_id).cloned();
        let reply = self.call(target, call).await;
        reply.unwrap_or_else(|| Err(self.unreachable(Party::Node(node_id), ErrorCode::BROKER_NOT_AVAILABLE)))
    }

    async fn call<A: ?Sized, T: Send + 'static>(
        &self,
        target: Option<Target<A>>,
        call: impl FnOnce(Arc<A>) -> CallFuture<T>,
    ) -> Option<Result<T, Refusal>> {
        let Target { api, tasks, metadata } = target?;
        let reply = call(api.upgrade()?);
        let needed_version = match self.caller {
            // The controller's calls are how a node gets its metadata.
            Party::Controller => 0,
            Party::Node(_) => self.metadata.image().version(),
        };
        let serve = async move {
            metadata.wait_for_version(needed_version).await;
            reply.await
        };
        tasks.call(serve).await
    }

    fn unreachable(&self, target: Party, code: ErrorCode) -> Refusal {
        Refusal::new(code, format!("{} cannot reach {target}", self.caller))
    }
}

impl<A: ?Sized> Clone for Target<A> {
    fn clone(&self) -> Self {
        Self { api: self.api.clone(), tasks: self.tasks.clone(), metadata: self.metadata.clone() }
    }
}

impl fmt::Display for Party {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Controller => f.write_str("the controller"),
            Self::Node(node_id) => write!(f, "node {node_id}"),
        }
    }
}

impl fmt::Debug for Interconnect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Interconnect").field("caller", &self.caller).finish_non_exhaustive()
    }
}
