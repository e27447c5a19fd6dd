//! The handle to one open connection: typed requests in, typed responses out.

use std::{
    sync::{
        Arc,
        atomic::{AtomicI32, Ordering},
    },
    time::Duration,
};

use bytes::Bytes;
use ottla_protocol::frame::{self, Request, Response};
use ottla_transport::{Address, Connector};
use parking_lot::Mutex;
use tokio::{sync::oneshot, time::Instant};

use super::{
    exchange::Exchange,
    handshake::{self, Opened, Versions},
    inbox::{Call, Outbox},
    session::Session,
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
        let session = Session::new(versions.clone(), lease, &peer);
        let (calls, inbox) = Outbox::with_inbox();
        let task = OwnedTask::spawn(Exchange::new(socket, session, inbox, peer.clone()).run());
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
        let (queued, peer) = (self.queue(request, options), self.peer.clone());
        async move {
            let (version, reply) = queued?;
            let Some(frame) = reply.await.unwrap_or_else(|_| Err(peer.closed().possibly_written(true)))? else {
                return Ok(R::Response::default());
            };
            let response = frame::decode_response::<R>(frame, version).map_err(|cause| {
                let message = format!("{} sent a malformed {} response", peer.address, R::KEY);
                Error::new(ErrorKind::Protocol, message).caused_by(cause).possibly_written(true)
            })?;
            if let Ok(throttle_ms @ 1..) = u64::try_from(response.throttle_time_ms()) {
                tracing::debug!(server.address = peer.address.host, throttle_ms, "the broker throttles this client");
                *peer.throttled_until.lock() = Instant::now() + Duration::from_millis(throttle_ms);
            }
            Ok(response)
        }
    }

    fn queue<R: Request>(
        &self,
        request: &R,
        options: CallOptions,
    ) -> Result<(i16, oneshot::Receiver<Result<Option<Bytes>>>)> {
        let Peer { address, config, .. } = &*self.peer;
        let version = self.versions.choose::<R>(options.max_version).ok_or_else(|| {
            let message =
                format!("{address} speaks no version of {} that Ottla does: it needs Kafka 2.8 or later", R::KEY);
            Error::new(ErrorKind::Protocol, message)
        })?;
        let correlation_id = self.last_correlation_id.fetch_add(1, Ordering::Relaxed).wrapping_add(1);
        let frame = frame::encode_request(request, version, correlation_id, &config.client_id)
            .map_err(|cause| Error::new(ErrorKind::InvalidInput, format!("cannot send {}", R::KEY)).caused_by(cause))?;
        let (reply, receiver) = oneshot::channel();
        let call = Call {
            key: R::KEY,
            correlation_id: options.expects_reply.then_some(correlation_id),
            frame,
            queued: Instant::now(),
            parks_for: options.parks_for,
            reply,
        };
        if self.calls.send(call) { Ok((version, receiver)) } else { Err(self.peer.closed()) }
    }
}

impl Peer {
    pub(super) fn closed(&self) -> Error {
        Error::new(ErrorKind::Connection, format!("the connection to {} closed", self.address))
    }
}
