//! The handle to one open connection: typed requests in, typed responses out.

use std::{
    future::poll_fn,
    ops::RangeInclusive,
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicI32, Ordering},
    },
    task::{Context, Poll, ready},
    time::Duration,
};

use bytes::Bytes;
use ottla_protocol::{
    ApiKey,
    frame::{self, Request, Response},
    wire::{Chunks, DecodeError, EncodeError},
};
use ottla_transport::{Address, Connector};
use parking_lot::Mutex;
use tokio::{sync::oneshot, time::Instant};

use super::{
    connection_task::ConnectionTask,
    handshake::{self, Opened, Versions},
    inbox::{Call, Outbox},
    session::SaslSession,
};
use crate::{Error, ErrorKind, Result, settings::NetworkConfig, task::OwnedTask};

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
    pub(super) connector: Arc<dyn Connector>,
    pub(super) config: Arc<NetworkConfig>,
    /// The broker will not read before this (KIP-219).
    pub(super) throttled_until: Mutex<Instant>,
}

/// An open connection. Its task owns the socket, and ends when this is dropped or anything goes wrong.
#[derive(Debug)]
pub(crate) struct Connection {
    calls: Outbox,
    peer: Arc<Peer>,
    versions: Versions,
    last_correlation_id: AtomicI32,
    _task: OwnedTask,
}

impl Connection {
    pub(super) async fn open(
        connector: &Arc<dyn Connector>,
        address: &Address,
        config: &Arc<NetworkConfig>,
    ) -> Result<Self> {
        let (address, throttled_until) = (address.clone(), Mutex::new(Instant::now()));
        let peer = Arc::new(Peer { address, connector: connector.clone(), config: config.clone(), throttled_until });
        let Opened { socket, versions, lease } = handshake::open(&peer).await?;
        let session = SaslSession::new(versions.clone(), lease, &peer);
        let (calls, inbox) = Outbox::with_inbox();
        let task = OwnedTask::spawn(ConnectionTask::new(socket, session, inbox, peer.clone()).run());
        Ok(Self { calls, peer, versions, last_correlation_id: AtomicI32::new(0), _task: task })
    }

    pub(crate) fn address(&self) -> &Address {
        &self.peer.address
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
        let encode = |version, id, client_id: &str| frame::encode_request(request, version, id, client_id);
        let mut reply = Reply { queued: self.queue(R::KEY, R::VERSIONS, &encode, options), peer: self.peer.clone() };
        poll_fn(move |cx| {
            let Some((frame, version)) = ready!(reply.poll_frame(cx))? else {
                return Poll::Ready(Ok(R::Response::default()));
            };
            let response =
                frame::decode_response::<R>(frame, version).map_err(|it| reply.peer.malformed(R::KEY, it))?;
            if let Ok(throttle_ms @ 1..) = u64::try_from(response.throttle_time_ms()) {
                reply.peer.throttle(throttle_ms);
            }
            Poll::Ready(Ok(response))
        })
    }

    /// Waits until the broker has read every request so far. It reads them in order, so any answer shows that.
    pub(crate) async fn wait_until_read(&self) -> Result<()> {
        self.call(&handshake::versions_request(), CallOptions::up_to(0)).await.map(drop)
    }

    /// Not generic, so that all APIs share its code.
    #[inline(never)]
    fn queue(
        &self,
        key: ApiKey,
        versions: RangeInclusive<i16>,
        encode: &dyn Fn(i16, i32, &str) -> Result<Chunks, EncodeError>,
        options: CallOptions,
    ) -> Result<(Receipt, i16)> {
        let Peer { address, config, .. } = &*self.peer;
        let version = self.versions.choose_of(key, versions, options.max_version).ok_or_else(|| {
            let message = format!("{address} speaks no version of {key} that Ottla does: it needs Kafka 2.8 or later");
            Error::new(ErrorKind::Protocol, message)
        })?;
        let correlation_id = self.last_correlation_id.fetch_add(1, Ordering::Relaxed).wrapping_add(1);
        let frame = encode(version, correlation_id, &config.client_id)
            .map_err(|cause| Error::new(ErrorKind::InvalidInput, format!("cannot send {key}")).caused_by(cause))?;
        let (reply, receipt) = oneshot::channel();
        let call = Call {
            key,
            correlation_id: options.expects_reply.then_some(correlation_id),
            frame,
            queued: Instant::now(),
            parks_for: options.parks_for,
            reply,
        };
        if self.calls.send(call) { Ok((receipt, version)) } else { Err(self.peer.closed()) }
    }
}

type Receipt = oneshot::Receiver<Result<Option<Bytes>>>;

/// The wait for one response.
struct Reply {
    /// With the version that the request was sent at.
    queued: Result<(Receipt, i16)>,
    peer: Arc<Peer>,
}

impl Reply {
    /// Gives the frame and its version, or `None` for a request that gets no response.
    #[inline(never)]
    fn poll_frame(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<(Bytes, i16)>>> {
        let (receipt, version) = self.queued.as_mut().map_err(|error| error.clone())?;
        let answer = ready!(Pin::new(receipt).poll(cx));
        let frame = answer.unwrap_or_else(|_| Err(self.peer.closed().possibly_written(true)))?;
        Poll::Ready(Ok(frame.map(|frame| (frame, *version))))
    }
}

impl Peer {
    #[cold]
    pub(super) fn closed(&self) -> Error {
        Error::new(ErrorKind::Connection, format!("the connection to {} closed", self.address))
    }

    #[cold]
    fn malformed(&self, key: ApiKey, cause: DecodeError) -> Error {
        let message = format!("{} sent a malformed {key} response", self.address);
        Error::new(ErrorKind::Protocol, message).caused_by(cause).possibly_written(true)
    }

    #[cold]
    fn throttle(&self, throttle_ms: u64) {
        tracing::debug!(server.address = &*self.address.host, throttle_ms, "the broker throttles this client");
        *self.throttled_until.lock() = Instant::now() + Duration::from_millis(throttle_ms);
    }
}
