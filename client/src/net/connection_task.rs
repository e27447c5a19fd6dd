//! The task that owns a connection's socket.
//!
//! Only it writes, so a caller that goes away cannot tear a frame. Any failure closes the connection and answers
//! every call, telling each whether its request had been written in full.
//!
//! `request.timeout.ms` measures silence. While a response is arriving or the peer is taking a request, no call on the
//! connection times out, however slow the link is and however many calls wait behind the first.

use std::{
    collections::VecDeque,
    future::poll_fn,
    io,
    pin::{Pin, pin},
    sync::Arc,
    task::{Context, Poll, ready},
    time::Duration,
};

use bytes::{Buf, Bytes};
use ottla_protocol::{ApiKey, frame, wire::Chunks};
use ottla_transport::{FrameError, poll_write_some};
use tokio::{
    io::AsyncWrite,
    sync::mpsc,
    time::{Instant, Sleep},
};

use super::{
    connection::{Call, Peer},
    handshake::Socket,
    session::SaslSession,
};
use crate::{Error, ErrorKind, Result, telemetry::OpenConnection};

struct AcceptedCall {
    call: Call,
    /// The position in the outgoing stream at which its frame ends.
    end: u64,
}

/// The calls that were accepted and not yet answered, and their unwritten bytes.
struct InFlightCalls {
    calls: VecDeque<AcceptedCall>,
    output: Chunks,
    accepted_bytes: u64,
    unflushed: bool,
    /// The stream took no more at the last attempt to write.
    is_write_blocked: bool,
    /// When the peer last sent bytes, or made room for more of ours.
    last_progress: Instant,
    /// A request has gone out that asks for no reply (`acks=0`). Some proxies and services answer those anyway.
    may_get_stray_replies: bool,
    /// The call that waits for the others to finish and the session to be renewed. No more are taken meanwhile.
    held: Option<Call>,
    has_had_reply: bool,
    /// When a call last ended, or else when the connection opened.
    last_used: Instant,
}

impl InFlightCalls {
    fn new() -> Self {
        let now = Instant::now();
        Self {
            calls: VecDeque::new(),
            output: Chunks::default(),
            accepted_bytes: 0,
            unflushed: false,
            is_write_blocked: false,
            last_progress: now,
            may_get_stray_replies: false,
            held: None,
            has_had_reply: false,
            last_used: now,
        }
    }

    fn accept(&mut self, mut call: Call) {
        let frame = call.take_frame();
        self.accepted_bytes += frame.remaining() as u64;
        self.output.append(frame);
        self.may_get_stray_replies |= call.correlation_id.is_none();
        self.calls.push_back(AcceptedCall { call, end: self.accepted_bytes });
        self.unflushed = true;
    }

    fn written_bytes(&self) -> u64 {
        self.accepted_bytes - self.output.remaining() as u64
    }

    /// Makes one step towards having everything written.
    fn poll_write(
        &mut self,
        writer: &mut (impl AsyncWrite + Unpin),
        peer: &Peer,
        cx: &mut Context<'_>,
    ) -> Poll<io::Result<()>> {
        if self.output.has_remaining() {
            let bytes_before = self.written_bytes();
            let written = poll_write_some(writer, &mut self.output, cx);
            peer.count_sent(self.written_bytes() - bytes_before);
            // A socket with room takes bytes even if its peer is dead, so only the end of a wait shows progress.
            if self.is_write_blocked && written.is_ready() {
                self.last_progress = Instant::now();
            }
            self.is_write_blocked = written.is_pending();
            ready!(written)?;
        }
        if !self.output.has_remaining() {
            ready!(Pin::new(writer).poll_flush(cx))?;
            self.unflushed = false;
        }
        let written = self.written_bytes();
        while self
            .calls
            .front()
            .is_some_and(|AcceptedCall { call, end }| call.correlation_id.is_none() && *end <= written)
        {
            self.answer_first(None, Instant::now());
        }
        Poll::Ready(Ok(()))
    }

    fn answer_first(&mut self, frame: Option<Bytes>, now: Instant) {
        if let Some(AcceptedCall { call, .. }) = self.calls.pop_front() {
            call.answer(Ok(frame));
        }
        self.last_used = now;
    }

    fn receive(&mut self, frame: Bytes, peer: &Peer) -> Result<()> {
        let expected = self.calls.front().and_then(|AcceptedCall { call, .. }| call.correlation_id);
        let now = Instant::now();
        self.last_progress = now;
        peer.count_received(&frame);
        if expected.is_none() || expected != frame::response_correlation_id(&frame) {
            if self.may_get_stray_replies {
                return Ok(());
            }
            return Err(Error::new(ErrorKind::Connection, format!("{} sent a reply to no request", peer.address)));
        }
        if let Some(AcceptedCall { call, .. }) = self.calls.front() {
            peer.count_answer(call.key, now - call.queued);
        }
        self.answer_first(Some(frame), now);
        self.has_had_reply = true;
        Ok(())
    }

    /// When the most urgent call times out. Time for which the broker throttles us does not count.
    fn deadline(&self, peer: &Peer) -> Option<Instant> {
        let due = self.calls.iter().map(|AcceptedCall { call, .. }| call.queued + call.parks_for).min()?;
        Some(due.max(self.last_progress).max(*peer.throttled_until.lock()) + peer.config.request_timeout)
    }

    /// When the broker would read a request that is written now, if those before it park for as long as they may.
    fn next_read(&self, peer: &Peer) -> Instant {
        let parked: Duration = self.calls.iter().map(|AcceptedCall { call, .. }| call.parks_for).sum();
        Instant::now().max(*peer.throttled_until.lock()) + parked
    }

    /// The error for a deadline that has passed: that of a call, or else that of an idle connection.
    fn timed_out(&self, peer: &Peer) -> Error {
        let Some(AcceptedCall { call, .. }) = self.calls.front() else { return peer.closed() };
        let message = format!("{} did not answer a {} request within request.timeout.ms", peer.address, call.key);
        Error::new(ErrorKind::Timeout, message)
    }

    /// The error for a broker that has closed the connection.
    fn hung_up(&self, peer: &Peer) -> Error {
        // A listener with SASL answers ApiVersions, and then hangs up on whoever does not log in.
        let skipped_login = !self.has_had_reply && peer.config.security.sasl.is_none();
        match self.calls.front() {
            Some(AcceptedCall { call, .. }) if skipped_login && call.key == ApiKey::METADATA => Error::new(
                ErrorKind::Connection,
                format!("{} at its first request, so the broker is stopping or expects SASL", peer.closed()),
            ),
            _ => peer.closed(),
        }
    }
}

pub(super) struct ConnectionTask {
    socket: Socket,
    session: SaslSession,
    inbox: mpsc::UnboundedReceiver<Call>,
    pending: InFlightCalls,
    peer: Arc<Peer>,
    _open: OpenConnection,
}

impl ConnectionTask {
    pub(super) fn new(
        socket: Socket,
        session: SaslSession,
        inbox: mpsc::UnboundedReceiver<Call>,
        peer: Arc<Peer>,
    ) -> Self {
        Self { socket, session, inbox, pending: InFlightCalls::new(), _open: peer.meter.begin_connection(), peer }
    }

    pub(super) async fn run(mut self) {
        let config = &self.peer.config;
        let mut timer =
            pin!(tokio::time::sleep_until(self.pending.last_used + config.max_idle.min(config.request_timeout)));
        let error = loop {
            if let Err(error) = poll_fn(|cx| self.poll_until_renewal(timer.as_mut(), cx)).await {
                break error;
            }
            self.socket.skip_stray_replies(self.pending.may_get_stray_replies);
            if self.session.is_due(|| self.pending.next_read(&self.peer))
                && let Err(error) = Box::pin(self.session.renew(&mut self.socket, &self.peer)).await
            {
                break error;
            }
            // Send the held call even if the new session is due already, or very short sessions would let none through.
            if let Some(call) = self.pending.held.take() {
                self.pending.accept(call);
            }
        };
        self.fail_all(&error).await;
    }

    /// Carries calls and replies until a call is held and all those before it have ended.
    fn poll_until_renewal(&mut self, mut timer: Pin<&mut Sleep>, cx: &mut Context<'_>) -> Poll<Result<()>> {
        let Self { socket, session, inbox, pending, peer, .. } = self;
        loop {
            while pending.held.is_none()
                && let Poll::Ready(Some(call)) = inbox.poll_recv(cx)
            {
                if session.is_due(|| pending.next_read(peer)) {
                    pending.held = Some(call);
                } else {
                    pending.accept(call);
                }
            }
            while pending.unflushed
                && let Poll::Ready(written) = pending.poll_write(socket.frames().get_mut(), peer, cx)
            {
                written.map_err(|cause| peer.closed().caused_by(cause))?;
            }
            if pending.held.is_some() && pending.calls.is_empty() && !pending.unflushed {
                return Poll::Ready(Ok(()));
            }
            let buffered_bytes = socket.frames().buffered_bytes();
            let Poll::Ready(frame) = socket.frames().poll_next(cx) else {
                if socket.frames().buffered_bytes() > buffered_bytes {
                    pending.last_progress = Instant::now();
                }
                break;
            };
            match frame {
                Ok(Some(frame)) => pending.receive(frame, peer),
                Ok(None) => Err(pending.hung_up(peer)),
                Err(FrameError::Io(cause)) => Err(pending.hung_up(peer).caused_by(cause)),
                Err(cause) => {
                    let message = format!("{} sent more than receive.message.max.bytes", peer.address);
                    Err(Error::new(ErrorKind::Protocol, message).caused_by(cause))
                }
            }?;
        }
        // The timer only moves earlier. When it rings too early it is set again, which is far rarer than a call.
        let due = pending.deadline(peer).unwrap_or(pending.last_used + peer.config.max_idle);
        if due < timer.deadline() {
            timer.as_mut().reset(due);
        }
        while timer.as_mut().poll(cx).is_ready() {
            if due <= Instant::now() {
                return Poll::Ready(Err(pending.timed_out(peer)));
            }
            timer.as_mut().reset(due);
        }
        Poll::Pending
    }

    async fn fail_all(self, error: &Error) {
        let Self { socket, mut inbox, mut pending, peer, .. } = self;
        drop(socket);
        tracing::debug!(%error, "a connection ended");
        let written = pending.written_bytes();
        // Close the queue first, so that a caller who gets the error also sees that the connection is closed.
        inbox.close();
        if let Some(call) = pending.held.take() {
            pending.accept(call);
        }
        // Unlike `try_recv`, this waits for a send that began before the close, whose caller would otherwise hang.
        while let Some(call) = inbox.recv().await {
            pending.accept(call);
        }
        peer.count_failures(pending.calls.len() as u64, error);
        for AcceptedCall { call, end } in pending.calls {
            call.answer(Err(error.clone().possibly_written(end <= written)));
        }
    }
}
