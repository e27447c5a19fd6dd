//! Finding the broker that coordinates a group or a transactional id.

use std::{collections::BTreeMap, time::Duration};

use ottla_protocol::{frame::Request, messages::find_coordinator::FindCoordinatorRequest};
use ottla_transport::Address;
use tokio::time::Instant;

use super::{AnyBroker, any_broker::Answer};
use crate::{
    Error, Result,
    net::{CallOptions, Pool},
};

/// A second lookup within this time means that the first answer did not work. It outlasts a request that times out.
const REPEAT_WITHIN: Duration = Duration::from_secs(60);

/// What has a coordinator.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Coordinated {
    Group(String),
    Transactions(String),
}

#[derive(Debug, Clone)]
pub(crate) struct Coordinator {
    pub(crate) node: i32,
    pub(crate) address: Address,
}

impl Coordinator {
    pub(crate) async fn call<R: Request>(self, pool: Pool, request: R, options: CallOptions) -> Result<R::Response> {
        pool.call_node(self.node, &self.address, &request, options).await
    }
}

/// Which broker answered each recent lookup.
#[derive(Debug, Default)]
pub(super) struct RecentLookups(BTreeMap<Coordinated, CoordinatorLookup>);

#[derive(Debug)]
struct CoordinatorLookup {
    answered_by: Address,
    expires: Instant,
}

impl RecentLookups {
    fn answered_by(&mut self, of: &Coordinated, now: Instant) -> Option<Address> {
        self.0.retain(|_, lookup| now < lookup.expires);
        Some(self.0.remove(of)?.answered_by)
    }

    fn record(&mut self, of: Coordinated, answered_by: Address, now: Instant) {
        self.0.insert(of, CoordinatorLookup { answered_by, expires: now + REPEAT_WITHIN });
    }
}

impl AnyBroker {
    /// Makes one attempt to find a coordinator, for a caller that keeps it until it fails. A repeated lookup goes to
    /// another broker, since a stale one would name the same wrong coordinator for ever.
    pub(crate) async fn coordinator(self, of: Coordinated) -> Result<Coordinator> {
        let unhelpful = self.coordinator_lookups.lock().answered_by(&of, Instant::now());
        if let Some(address) = unhelpful {
            self.avoid(&address);
        }
        let Answer { response, from } = self.ask_for_coordinator(&of).await?;
        self.coordinator_lookups.lock().record(of, from, Instant::now());
        response
    }

    /// Makes one attempt to find a coordinator, for a caller that looks it up before every request.
    pub(crate) async fn coordinator_for_one_call(&self, of: &Coordinated) -> Result<Coordinator> {
        self.ask_for_coordinator(of).await?.response
    }

    async fn ask_for_coordinator(&self, of: &Coordinated) -> Result<Answer<Result<Coordinator>>> {
        let (key_type, kind, key) = match of {
            Coordinated::Group(key) => (0, "group", key),
            Coordinated::Transactions(key) => (1, "transactional id", key),
        };
        // Version 4 moved the same fields into lists.
        let request = FindCoordinatorRequest { key: key.clone(), key_type, coordinator_keys: vec![key.clone()] };
        let Answer { response, from } = self.ask(&request).await.map_err(|error| error.possibly_written(false))?;
        let (code, node, host, port) = match response.coordinators.into_iter().next() {
            Some(found) => (found.error_code, found.node_id, found.host, found.port),
            None => (response.error_code, response.node_id, response.host, response.port),
        };
        let response = if code.is_ok() {
            Ok(Coordinator { node, address: Address::new(host, u16::try_from(port).unwrap_or(0)) })
        } else {
            Err(Error::refused(format_args!("to find the coordinator of {kind} {key:?}"), code, None))
        };
        Ok(Answer { response, from })
    }
}
