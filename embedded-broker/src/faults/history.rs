//! The requests that a broker has seen lately.

use std::{collections::VecDeque, sync::Arc};

use ottla_protocol::ApiKey;

/// About 10,000 requests that name one topic each.
const MAX_BYTES: usize = 1 << 20;

/// One request, from [`Broker::requests`](crate::Broker::requests). It is noted when it arrives, before any fault.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct SeenRequest {
    pub(crate) api: ApiKey,
    pub(crate) version: i16,
    pub(crate) node_id: i32,
    pub(crate) client_id: Option<Arc<str>>,
    pub(crate) topics: Vec<String>,
}

impl SeenRequest {
    /// What it asked for.
    pub fn api(&self) -> ApiKey {
        self.api
    }

    /// The version of the API.
    pub fn version(&self) -> i16 {
        self.version
    }

    /// The node that it came to.
    pub fn node_id(&self) -> i32 {
        self.node_id
    }

    /// The sender's `client.id`.
    pub fn client_id(&self) -> Option<&str> {
        self.client_id.as_deref()
    }

    /// The topics that it names, by name or by id, in alphabetical order. A fetch names all those of its session.
    pub fn topics(&self) -> impl Iterator<Item = &str> {
        self.topics.iter().map(String::as_str)
    }

    fn bytes(&self) -> usize {
        let texts = self.topics.iter().map(|topic| size_of::<String>() + topic.len());
        size_of::<Self>() + self.client_id().map_or(0, str::len) + texts.sum::<usize>()
    }
}

/// The latest requests, within a bound on their size.
#[derive(Debug, Default)]
pub(super) struct History {
    /// Oldest first.
    requests: VecDeque<SeenRequest>,
    bytes: usize,
}

impl History {
    pub(super) fn push(&mut self, request: SeenRequest) {
        self.bytes += request.bytes();
        while self.bytes > MAX_BYTES
            && let Some(oldest) = self.requests.pop_front()
        {
            self.bytes -= oldest.bytes();
        }
        self.requests.push_back(request);
    }

    pub(super) fn list(&self) -> Vec<SeenRequest> {
        self.requests.iter().cloned().collect()
    }
}
