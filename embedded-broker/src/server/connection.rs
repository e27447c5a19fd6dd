//! One connection. Its requests are answered one at a time and in order, as Kafka answers them.
//!
//! Whatever is wrong with a connection closes that connection alone.

use std::sync::{Arc, atomic::AtomicI64};

use bytes::Bytes;
use ottla_protocol::{
    frame::RequestHeader,
    wire::{Wire, Writer},
};
use ottla_transport::{ByteStream, FrameError, write_all};

use super::{
    Server,
    frames::{Frames, ReadError},
};
use crate::{
    clock::Clock,
    faults::Party,
    listeners::Peer,
    requests::{self, Answer, Buffers, Call},
    security::ClientSession,
    shares::ConnectionSessions,
};

/// After this long without a request, a connection gives back the memory that it kept for the next.
const KEEP_BUFFERS_MS: i64 = 1000;
const TOO_SLOW: &str = "it did not finish its handshake in time";

pub(super) async fn serve(stream: Box<dyn ByteStream>, peer: Peer, server: Server) {
    if let Err(reason) = open(stream, &peer, &server).await {
        tracing::warn!("closing the connection from {}: {reason}", peer.host);
    }
}

/// An error is the peer's fault. A peer that merely goes away is not an error.
async fn open(stream: Box<dyn ByteStream>, peer: &Peer, server: &Server) -> Result<(), String> {
    let node = &server.node;
    let listener = server.security.listener(peer.route.listener());
    node.interconnect.network().opened(Party::Clients, Party::Node(node.id)).await;
    let _place = server.admission.admit(node, peer).await?;
    let deadline_ms = ClientSession::handshake_deadline_ms(node);
    let (stream, certified) = tokio::select! {
        biased;
        opened = listener.open(stream) => opened?,
        () = node.environment.clock.sleep_until(deadline_ms) => return Err(TOO_SLOW.to_owned()),
    };
    let max_request_bytes = node.settings().max_request_bytes;
    let frames = Frames::new(stream, max_request_bytes, server.memory.requests.clone());
    let session = ClientSession::new(listener.clone(), certified, deadline_ms);
    let buffers = Buffers::new(server.memory.validators.clone(), server.memory.fetches.clone());
    let share_sessions = ConnectionSessions::default();
    Connection { frames, peer, server, session, share_sessions, buffers, client_id: None, mute_ms: AtomicI64::new(0) }
        .answer_all(max_request_bytes)
        .await
}

struct Connection<'a> {
    frames: Frames,
    peer: &'a Peer,
    server: &'a Server,
    session: ClientSession,
    share_sessions: ConnectionSessions,
    buffers: Buffers,
    /// The id in the last request, which the next one shares if it is equal.
    client_id: Option<Arc<str>>,
    /// For how long a quota has the last request followed by no other.
    mute_ms: AtomicI64,
}

impl Connection<'_> {
    async fn answer_all(&mut self, max_request_bytes: usize) -> Result<(), String> {
        let clock = &self.server.node.environment.clock;
        let max_idle_ms = self.server.node.settings().max_idle_ms;
        loop {
            let limits = self.session.limits();
            self.frames.reader().set_limit(limits.map_or(max_request_bytes, |limits| limits.max_frame_bytes));
            let deadline_ms = limits.map_or(i64::MAX, |limits| limits.deadline_ms);
            // A peer that never stops sending would never let the timer be looked at.
            if limits.is_some() && deadline_ms <= clock.now_ms() {
                return Err(TOO_SLOW.to_owned());
            }
            let frame = tokio::select! {
                biased;
                frame = self.next_frame() => frame,
                closed = time_out(clock, max_idle_ms, deadline_ms) => return closed,
            };
            let frame = match frame {
                Ok(Some(frame)) => frame,
                Ok(None) | Err(ReadError::Frame(FrameError::Io(_))) => return Ok(()),
                Err(ReadError::Stalled) => return Err("it fell silent in the middle of a large request".to_owned()),
                Err(ReadError::Frame(error)) if limits.is_some() => {
                    return Err(format!("{error} (sasl.server.max.receive.size)"));
                }
                Err(ReadError::Frame(error)) => return Err(format!("{error} (socket.request.max.bytes)")),
            };
            if !self.is_reachable().await {
                return Ok(());
            }
            let answer = self.answer(frame).await?;
            self.frames.on_served();
            match answer {
                Answer::Nothing => {}
                Answer::Close => return Ok(()),
                Answer::Frame(_) if !self.is_reachable().await => return Ok(()),
                Answer::Frame(mut frame) => {
                    let written = tokio::select! {
                        biased;
                        written = write_all(self.frames.reader().get_mut(), &mut frame) => written,
                        closed = time_out(clock, max_idle_ms, deadline_ms) => return closed,
                    };
                    if written.is_err() {
                        return Ok(());
                    }
                }
            }
            self.buffers.read_buffer.on_response_gone();
            self.session.check()?;
            // A client that does not hold back when it is asked to gains nothing by that (KIP-219).
            if let mute_ms @ 1.. = std::mem::take(self.mute_ms.get_mut()) {
                tokio::select! {
                    biased;
                    () = clock.sleep(mute_ms) => {}
                    // What a producer sent before it closed the connection is still to be stored, if it expects no reply.
                    () = self.frames.ended() => clock.sleep(if self.frames.has_read_ahead() { mute_ms } else { 0 }).await,
                }
            }
        }
    }

    async fn next_frame(&mut self) -> Result<Option<Bytes>, ReadError> {
        let clock = &self.server.node.environment.clock;
        if self.buffers.read_buffer.is_kept() || self.frames.reader().has_grown() {
            tokio::select! {
                biased;
                () = self.frames.begun() => {}
                () = clock.sleep(KEEP_BUFFERS_MS) => {
                    self.buffers.read_buffer.release();
                    self.frames.reader().shrink();
                }
            }
        }
        self.frames.next(clock).await
    }

    /// Waits for as long as the node is cut off from its clients. Returns `false` if this one hangs up meanwhile.
    async fn is_reachable(&mut self) -> bool {
        let node = &self.server.node;
        let network = node.interconnect.network();
        if network.is_open(Party::Clients, Party::Node(node.id)) {
            return true;
        }
        tokio::select! {
            biased;
            () = self.frames.ended() => false,
            () = network.opened(Party::Clients, Party::Node(node.id)) => true,
        }
    }

    async fn answer(&mut self, frame: Bytes) -> Result<Answer, String> {
        let Self {
            frames,
            peer,
            server: Server { node, security, .. },
            session,
            share_sessions,
            buffers,
            client_id,
            mute_ms,
        } = self;
        if session.expects_bare_message() {
            let (answer, _) = session.step(&frame, node).await.map_err(|refusal| refusal.to_string())?;
            // Bytes are written with their length first, which makes them a frame.
            let mut writer = Writer::new(0, false);
            Bytes::from(answer).encode(&mut writer);
            return writer.finish().map(Answer::Frame).map_err(|error| error.to_string());
        }
        let (header, body) = RequestHeader::decode_after(frame, client_id.take()).map_err(|error| error.to_string())?;
        client_id.clone_from(&header.client_id);
        session.admit(header.api_key, node)?;
        let call = Call { node, peer, header: &header, buffers, security, session, share_sessions, mute_ms };
        tokio::select! {
            biased;
            answer = requests::answer(call, body) => answer,
            // Any other request runs to its end, so that a write is never left half done.
            () = frames.ended(), if requests::may_park(header.api_key) => Ok(Answer::Close),
        }
    }
}

/// Waits for a silent peer until `connections.max.idle.ms`, which is not the peer's fault, or until the deadline of its
/// handshake, which is.
async fn time_out(clock: &Clock, max_idle_ms: i64, handshake_deadline_ms: i64) -> Result<(), String> {
    let idle_at_ms = clock.after(max_idle_ms);
    clock.sleep_until(idle_at_ms.min(handshake_deadline_ms)).await;
    if handshake_deadline_ms < idle_at_ms { Err(TOO_SLOW.to_owned()) } else { Ok(()) }
}
