//! The description of a fault: which requests, what happens to them, and how often.

use std::time::Duration;

use ottla_protocol::{ApiKey, ErrorCode};

/// Something to do to requests, for [`Broker::inject`](crate::Broker::inject). It acts on any client, over TCP too.
///
/// A fault acts once unless told otherwise. [`delay`](Self::delay) and [`throttle`](Self::throttle) combine with the
/// other actions, of which the last one named holds. A fault with no action only counts. When several faults with
/// actions match a request, the one that was injected first takes it.
///
/// ```
/// use ottla_broker::{ApiKey, Broker, ErrorCode, Fault};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), ottla_broker::Error> {
/// let broker = Broker::start().await?;
/// let refusal = Fault::on(ApiKey::PRODUCE).topic("orders").error(ErrorCode::NOT_ENOUGH_REPLICAS);
/// let fault = broker.inject(refusal.times(2));
/// assert_eq!(fault.hits(), 0);
/// # Ok(())
/// # }
/// ```
#[derive(Debug, Clone)]
#[must_use = "a fault does nothing until it is passed to `Broker::inject`"]
pub struct Fault {
    pub(super) api: Option<ApiKey>,
    pub(super) topic: Option<String>,
    pub(super) client_id: Option<String>,
    pub(super) node_id: Option<i32>,
    pub(super) after: usize,
    /// `None` is until released.
    pub(super) times: Option<usize>,
    pub(super) delay: Option<Duration>,
    pub(super) throttle: Option<Duration>,
    pub(super) action: FaultAction,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum FaultAction {
    #[default]
    Serve,
    Error(ErrorCode),
    Disconnect,
    LoseReply,
}

impl Fault {
    /// Matches the requests of one API.
    pub fn on(api: ApiKey) -> Self {
        Self { api: Some(api), ..Self::on_any() }
    }

    /// Matches the requests of every API, ApiVersions included.
    pub fn on_any() -> Self {
        Self {
            api: None,
            topic: None,
            client_id: None,
            node_id: None,
            after: 0,
            times: Some(1),
            delay: None,
            throttle: None,
            action: FaultAction::Serve,
        }
    }

    /// Matches only requests that name this topic, by name or by id. The action applies to the whole request.
    pub fn topic(self, name: impl Into<String>) -> Self {
        Self { topic: Some(name.into()), ..self }
    }

    /// Matches only requests from clients with this `client.id`.
    pub fn client_id(self, id: impl Into<String>) -> Self {
        Self { client_id: Some(id.into()), ..self }
    }

    /// Matches only requests that come to this node.
    pub fn node(self, node_id: i32) -> Self {
        Self { node_id: Some(node_id), ..self }
    }

    /// Lets `count` matching requests through first. They are not hits.
    pub fn after(self, count: usize) -> Self {
        Self { after: count, ..self }
    }

    /// Acts on `count` requests.
    pub fn times(self, count: usize) -> Self {
        Self { times: Some(count), ..self }
    }

    /// Acts until [`FaultHandle::release`](crate::FaultHandle::release).
    pub fn until_released(self) -> Self {
        Self { times: None, ..self }
    }

    /// Answers with `code`, wherever the API's response carries errors. The request is not applied.
    pub fn error(self, code: ErrorCode) -> Self {
        Self { action: FaultAction::Error(code), ..self }
    }

    /// Closes the connection. The request is not applied.
    pub fn disconnect(self) -> Self {
        Self { action: FaultAction::Disconnect, ..self }
    }

    /// Applies the request, and closes the connection instead of answering.
    pub fn lose_reply(self) -> Self {
        Self { action: FaultAction::LoseReply, ..self }
    }

    /// Holds the request, and those behind it on its connection, for `duration` or until the fault is released.
    ///
    /// A held write is applied even if its client has gone by then, as on a real network.
    pub fn delay(self, duration: Duration) -> Self {
        Self { delay: Some(duration), ..self }
    }

    /// Asks the client in the reply to hold back for `duration`. Unlike Kafka, the broker goes on serving the
    /// connection, so that a test can see whether the client obeys.
    pub fn throttle(self, duration: Duration) -> Self {
        Self { throttle: Some(duration), ..self }
    }

    pub(super) fn only_counts(&self) -> bool {
        self.delay.is_none() && self.throttle.is_none() && self.action == FaultAction::Serve
    }
}
