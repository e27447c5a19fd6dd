//! The handle to one open connection: typed requests in, typed responses out.

use std::{
    sync::{
        Arc,
        atomic::{AtomicI32, Ordering},
    },
    time::Duration,
};

use bytes::Bytes;
use ottla_protocol::{
    ApiKey,
    frame::{self, Request, Response},
    wire::{Chunks, DecodeError},
};
use ottla_transport::{Address, Connector};
use parking_lot::Mutex;
use tokio::{
    sync::{mpsc, oneshot},
    time::Instant,
};

use super::{
    connection_task::ConnectionTask,
    handshake::{self, Opened, Versions},
    session::SaslSession,
};
use crate::{
    Error, ErrorKind, Result,
    settings::NetworkConfig,
    task::OwnedTask,
    telemetry::{BrokerMeter, Count, InFlightRequest},
};

/// How one request differs from the usual.
#[derive(Debug, Clone, Copy)]
pub(crate) struct CallOptions {
    /// The highest version to use, even if both sides speak a higher one.
    pub(crate) max_version: i16,
    /// How long the broker may rightly hold the request. `request.timeout.ms` starts after that.
    pub(crate) parks_for: Duration,
    /// False for `acks=0`: the call gives an empty response once the request is written.
    pub(crate) expects_reply: bool,
}

impl Default for CallOptions {
    fn default() -> Self {
        Self { max_version: i16::MAX, parks_for: Duration::ZERO, expects_reply: true }
    }
}

impl CallOptions {
    pub(crate) fn up_to(max_version: i16) -> Self {
        Self { max_version, ..Self::default() }
    }
}

/// What a connection's handle, task and pending calls share.
#[derive(Debug)]
pub(super) struct Peer {
    pub(super) address: Address,
    /// The node that metadata says is at the address, unless any broker will do.
    pub(super) node: Option<i32>,
    pub(super) meter: Arc<BrokerMeter>,
    pub(super) connector: Arc<dyn Connector>,
    pub(super) config: Arc<NetworkConfig>,
    /// The broker will not read before this (KIP-219).
    pub(super) throttled_until: Mutex<Instant>,
}

/// An encoded request on its way to the connection's task.
#[derive(Debug)]
pub(super) struct Call {
    pub(super) key: ApiKey,
    /// `None` if no response will come.
    pub(super) correlation_id: Option<i32>,
    frame: Chunks,
    pub(super) queued: Instant,
    pub(super) parks_for: Duration,
    in_flight: InFlightRequest,
    reply: oneshot::Sender<Result<Option<Bytes>>>,
}

impl Call {
    /// A caller that has its answer no longer finds the request counted as in flight.
    pub(super) fn answer(self, answer: Result<Option<Bytes>>) {
        drop(self.in_flight);
        let _ = self.reply.send(answer);
    }

    /// Takes the encoded request, to write it.
    pub(super) fn take_frame(&mut self) -> Chunks {
        std::mem::take(&mut self.frame)
    }
}

/// The caller's end of a [`Call`].
struct QueuedCall {
    /// The version that the request was encoded at, which its response has too.
    version: i16,
    reply: oneshot::Receiver<Result<Option<Bytes>>>,
}

/// An open connection. Its task owns the socket, and ends when this is dropped or anything goes wrong.
#[derive(Debug)]
pub(crate) struct Connection {
    /// Callers bound this queue: each awaits its calls or has an in-flight limit, and every call has a deadline.
    calls: mpsc::UnboundedSender<Call>,
    peer: Arc<Peer>,
    versions: Versions,
    last_correlation_id: AtomicI32,
    _task: OwnedTask,
}

impl Connection {
    pub(super) async fn open(
        connector: &Arc<dyn Connector>,
        node: Option<i32>,
        address: &Address,
        config: &Arc<NetworkConfig>,
    ) -> Result<Self> {
        let peer = Arc::new(Peer {
            address: address.clone(),
            node,
            meter: config.meter.broker(address),
            connector: connector.clone(),
            config: config.clone(),
            throttled_until: Mutex::new(Instant::now()),
        });
        let Opened { socket, versions, lease } = handshake::open(&peer).await?;
        let session = SaslSession::new(versions.clone(), lease, &peer);
        let (calls, inbox) = mpsc::unbounded_channel();
        let task = OwnedTask::spawn(ConnectionTask::new(socket, session, inbox, peer.clone()).run());
        Ok(Self { calls, peer, versions, last_correlation_id: AtomicI32::new(0), _task: task })
    }

    pub(crate) fn address(&self) -> &Address {
        &self.peer.address
    }

    /// Tells the statistics which node the connection leads to.
    pub(super) fn set_node(&self, node: i32) {
        self.peer.meter.set_node_id(node);
    }

    /// The version of the transaction protocol that the cluster had when this connection opened.
    pub(crate) fn transaction_version(&self) -> i16 {
        self.versions.transactions
    }

    /// The version at which `R` would be sent, if the broker has any in common with us.
    pub(crate) fn version_of<R: Request>(&self) -> Option<i16> {
        self.versions.choose::<R>(i16::MAX)
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.calls.is_closed()
    }

    /// Until when the broker asked for no further request.
    pub(crate) fn throttled_until(&self) -> Instant {
        *self.peer.throttled_until.lock()
    }

    /// Queues a request now, behind the earlier ones. Dropping the future abandons only the response.
    pub(crate) fn call<R: Request>(
        &self,
        request: &R,
        options: CallOptions,
    ) -> impl Future<Output = Result<R::Response>> + Send + use<R> {
        let queued = self.queue(request, options);
        let peer = self.peer.clone();
        async move {
            let QueuedCall { version, reply } = queued?;
            let frame = reply.await.unwrap_or_else(|_| Err(peer.closed().possibly_written(true)))?;
            let Some(frame) = frame else { return Ok(R::Response::default()) };
            let response =
                frame::decode_response::<R>(frame, version).map_err(|cause| peer.malformed(R::KEY, cause))?;
            if let Ok(throttle_ms @ 1..) = u64::try_from(response.throttle_time_ms()) {
                peer.throttle(throttle_ms);
            }
            Ok(response)
        }
    }

    /// Waits until the broker has read every request so far. It reads them in order, so any answer shows that.
    pub(crate) async fn wait_until_read(&self) -> Result<()> {
        self.call(&handshake::versions_request(), CallOptions::up_to(0)).await.map(drop)
    }

    fn queue<R: Request>(&self, request: &R, options: CallOptions) -> Result<QueuedCall> {
        let key = R::KEY;
        let Peer { address, config, .. } = &*self.peer;
        let version = self.versions.choose::<R>(options.max_version).ok_or_else(|| {
            let message = format!("{address} speaks no version of {key} that Ottla does: it needs Kafka 2.8 or later");
            Error::new(ErrorKind::Protocol, message)
        })?;
        let correlation_id = self.last_correlation_id.fetch_add(1, Ordering::Relaxed).wrapping_add(1);
        let frame = frame::encode_request(request, version, correlation_id, &config.client_id)
            .map_err(|cause| Error::new(ErrorKind::InvalidInput, format!("cannot send {key}")).caused_by(cause))?;
        let (reply, receiver) = oneshot::channel();
        let call = Call {
            key,
            correlation_id: options.expects_reply.then_some(correlation_id),
            frame,
            queued: Instant::now(),
            parks_for: options.parks_for,
            in_flight: self.peer.meter.begin_request(),
            reply,
        };
        self.calls.send(call).map_err(|_| self.peer.closed())?;
        Ok(QueuedCall { version, reply: receiver })
    }
}

impl Peer {
    pub(super) fn count_sent(&self, bytes: u64) {
        self.config.meter.add(Count::RequestBytes, bytes);
        self.meter.on_sent(bytes);
    }

    pub(super) fn count_received(&self, frame: &Bytes) {
        let bytes = (size_of::<i32>() + frame.len()) as u64;
        self.config.meter.add(Count::ResponseBytes, bytes);
        self.meter.on_received(bytes);
    }

    pub(super) fn count_answer(&self, key: ApiKey, after: Duration) {
        self.config.meter.answered(key, after);
        self.meter.on_answered(key, after);
    }

    pub(super) fn count_failures(&self, requests: u64, error: &Error) {
        self.config.meter.add(Count::RequestFailures, requests);
        self.meter.on_failed(requests, error.kind() == ErrorKind::Timeout);
    }

    pub(super) fn closed(&self) -> Error {
        Error::new(ErrorKind::Connection, format!("the connection to {} closed", self.address))
    }

    fn malformed(&self, key: ApiKey, cause: DecodeError) -> Error {
        let message = format!("{} sent a malformed {key} response", self.address);
        Error::new(ErrorKind::Protocol, message).caused_by(cause).possibly_written(true)
    }

    fn throttle(&self, throttle_ms: u64) {
        tracing::debug!(server.address = &*self.address.host, throttle_ms, "the broker throttles this client");
        *self.throttled_until.lock() = Instant::now() + Duration::from_millis(throttle_ms);
    }
}
