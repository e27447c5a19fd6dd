//! The requests that a broker has seen lately.

use std::{collections::VecDeque, sync::Arc};

use ottla_protocol::ApiKey;
use parking_lot::Mutex;

/// About 10,000 requests that name one topic each.
const MAX_BYTES: usize = 1 << 20;
/// Room for what a client asks before it reads its first record.
const FIRST_REQUESTS: usize = 32;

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

/// The requests, oldest first, and their size.
#[derive(Debug, Default)]
pub(crate) struct History(Mutex<(VecDeque<SeenRequest>, usize)>);

impl History {
    pub(super) fn note(&self, request: SeenRequest) {
        let (requests, bytes) = &mut *self.0.lock();
        *bytes += request.bytes();
        while let Some(oldest) = (*bytes > MAX_BYTES).then(|| requests.pop_front()).flatten() {
            *bytes -= oldest.bytes();
        }
        if requests.capacity() == 0 {
            requests.reserve(FIRST_REQUESTS);
        }
        requests.push_back(request);
    }

    pub(crate) fn list(&self) -> Vec<SeenRequest> {
        self.0.lock().0.iter().cloned().collect()
    }

    pub(crate) fn clear(&self) {
        *self.0.lock() = Default::default();
    }
}
