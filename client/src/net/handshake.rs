//! Opening a connection: dialling, TLS, learning the versions that the broker speaks, and logging in.

use std::sync::Arc;

use bytes::Bytes;
use ottla_protocol::{
    ApiKey, ErrorCode,
    frame::{self, Request},
    messages::api_versions::{ApiVersion, ApiVersionsRequest},
};
use ottla_transport::{ByteStream, FrameError, FrameReader, write_all};

use super::{
    connection::Peer,
    login::{SessionLifetime, log_in},
};
use crate::{Error, ErrorKind, Result, security::explain_tls, telemetry::Count};

/// Until the peer has shown that it speaks Kafka, a large length more likely means that it does not.
const FRAME_LIMIT_BYTES: usize = 1 << 20;
/// Every broker speaks this version of ApiVersions.
const OLDEST_VERSION: i16 = 0;

/// A connection's stream, which is written through its reader.
pub(super) struct Socket {
    frames: FrameReader<Box<dyn ByteStream>>,
    /// Replies to earlier `acks=0` requests may still arrive while the session is renewed.
    skips_stray_replies: bool,
}

/// What a broker speaks.
#[derive(Debug, Clone, PartialEq)]
pub(super) struct Versions {
    ranges: Arc<[ApiVersion]>,
    /// The cluster's `transaction.version`, or 0 if it has none.
    pub(super) transactions: i16,
}

impl Versions {
    /// The highest version of `R` that both sides speak, up to `cap`.
    pub(super) fn choose<R: Request>(&self, cap: i16) -> Option<i16> {
        let ours = R::VERSIONS;
        let theirs = self.ranges.iter().find(|api| api.api_key == R::KEY)?;
        let version = cap.min(theirs.max_version).min(*ours.end());
        (version >= theirs.min_version && ours.contains(&version)).then_some(version)
    }
}

/// A connection that is ready for requests.
pub(super) struct Opened {
    pub(super) socket: Socket,
    pub(super) versions: Versions,
    pub(super) lease: Option<SessionLifetime>,
}

/// What is being waited for, so that a timeout can say.
#[derive(Debug, Clone, Copy)]
pub(super) enum SetupStage {
    Dial,
    Tls,
    Versions,
    Credentials,
    Sasl,
}

pub(super) async fn open(peer: &Peer) -> Result<Opened> {
    let opened = in_time(peer, async |stage| {
        let address = &peer.address;
        let unreachable =
            |cause| Error::new(ErrorKind::Connection, format!("cannot connect to {address}")).caused_by(cause);
        let stream = peer.connector.connect(&address.host, address.port).await.map_err(unreachable)?;
        handshake(stream, peer, stage).await.map_err(|error| error.context(format_args!("cannot use {address}")))
    })
    .await;
    peer.config.meter.add(if opened.is_ok() { Count::Connections } else { Count::ConnectionFailures }, 1);
    peer.meter.on_attempt_to_connect(opened.is_ok());
    opened
}

/// Runs `work` within `socket.connection.setup.timeout.ms`. A timeout names the stage that `work` had reached.
pub(super) async fn in_time<T>(peer: &Peer, work: impl AsyncFnOnce(&mut SetupStage) -> Result<T>) -> Result<T> {
    let mut stage = SetupStage::Dial;
    let timeout = peer.config.setup_timeout;
    let outcome = tokio::time::timeout(timeout, work(&mut stage)).await;
    outcome.unwrap_or_else(|_| {
        let (kind, what) = match stage {
            SetupStage::Dial => (ErrorKind::Connection, "did not answer"),
            SetupStage::Tls => (ErrorKind::Connection, "accepted a connection but did not finish the TLS handshake"),
            SetupStage::Versions => (ErrorKind::Connection, "accepted a connection but did not answer as Kafka"),
            SetupStage::Credentials => (ErrorKind::Credentials, "wants credentials, and their provider gave none"),
            SetupStage::Sasl => (ErrorKind::Connection, "did not finish the authentication"),
        };
        Err(Error::new(
            kind,
            format!("{} {what} within {timeout:?} (socket.connection.setup.timeout.ms)", peer.address),
        ))
    })
}

async fn handshake(mut stream: Box<dyn ByteStream>, peer: &Peer, stage: &mut SetupStage) -> Result<Opened> {
    let config = &peer.config;
    let mut lease = None;
    if let Some(tls) = &config.security.tls {
        *stage = SetupStage::Tls;
        // Boxed, as the login is, so that a plain connection does not carry their state.
        stream = Box::pin(tls.open(&peer.address.host, stream)).await?;
    }
    *stage = SetupStage::Versions;
    let mut socket = Socket { frames: FrameReader::new(stream, FRAME_LIMIT_BYTES), skips_stray_replies: false };
    let hung_up = match config.security.tls {
        Some(_) => {
            "it hung up after the TLS handshake, so it is stopping, wants another client certificate, or is not Kafka"
        }
        None => "it hung up instead of answering, so it is stopping, expects TLS, or is not a Kafka broker",
    };
    let versions = socket.learn_versions(peer, hung_up).await?;
    if let Some(sasl) = &config.security.sasl {
        lease = Box::pin(log_in(sasl, &mut socket, &versions, peer, stage)).await?;
    }
    socket.frames.set_limit(config.max_response_bytes);
    Ok(Opened { socket, versions, lease })
}

pub(super) fn versions_request() -> ApiVersionsRequest {
    ApiVersionsRequest {
        client_software_name: env!("CARGO_PKG_NAME").to_owned(),
        client_software_version: env!("CARGO_PKG_VERSION").to_owned(),
        ..Default::default()
    }
}

fn not_kafka(cause: impl std::error::Error + Send + Sync + 'static) -> Error {
    Error::new(ErrorKind::Protocol, "it does not answer as a Kafka broker does").caused_by(cause)
}

impl Socket {
    pub(super) fn frames(&mut self) -> &mut FrameReader<Box<dyn ByteStream>> {
        &mut self.frames
    }

    pub(super) fn skip_stray_replies(&mut self, skip: bool) {
        self.skips_stray_replies = skip;
    }

    async fn learn_versions(&mut self, peer: &Peer, hung_up: &str) -> Result<Versions> {
        let client_id = &peer.config.client_id;
        let mut request = versions_request();
        if let Some((cluster_id, node_id)) = peer.config.cluster.id().zip(peer.node) {
            request = ApiVersionsRequest { cluster_id: Some(cluster_id), node_id, ..request };
        }
        let newest = *ApiVersionsRequest::VERSIONS.end();
        let answer = self.ask(&request, newest, client_id, hung_up).await?;
        // A broker that lacks the version says so in the layout of the oldest, with the versions that it has.
        let response = if answer.get(4..6) == Some(&ErrorCode::UNSUPPORTED_VERSION.code().to_be_bytes()) {
            let refusal = frame::decode_response::<ApiVersionsRequest>(answer, OLDEST_VERSION).unwrap_or_default();
            let offered = refusal.api_keys.iter().find(|api| api.api_key == ApiKey::API_VERSIONS);
            let version = offered.map_or(OLDEST_VERSION, |api| api.max_version.clamp(OLDEST_VERSION, newest - 1));
            self.call(&request, version, client_id, hung_up).await?
        } else {
            frame::decode_response::<ApiVersionsRequest>(answer, newest).map_err(not_kafka)?
        };
        if response.error_code == ErrorCode::REBOOTSTRAP_REQUIRED {
            return Err(Error::new(
                ErrorKind::Connection,
                "the address leads to another broker, or to another cluster",
            ));
        }
        if !response.error_code.is_ok() {
            return Err(Error::refused(ApiKey::API_VERSIONS, response.error_code, None));
        }
        let feature = response.finalized_features.iter().find(|feature| feature.name == "transaction.version");
        let transactions = feature.map_or(0, |feature| feature.max_version_level);
        Ok(Versions { ranges: response.api_keys.into(), transactions })
    }

    /// One request with nothing else in flight. `hung_up` says what it would mean if no answer came.
    pub(super) async fn call<R: Request>(
        &mut self,
        request: &R,
        version: i16,
        client_id: &str,
        hung_up: &str,
    ) -> Result<R::Response> {
        frame::decode_response::<R>(self.ask(request, version, client_id, hung_up).await?, version).map_err(not_kafka)
    }

    async fn ask(&mut self, request: &impl Request, version: i16, client_id: &str, hung_up: &str) -> Result<Bytes> {
        let mut request = frame::encode_request(request, version, 0, client_id)
            .map_err(|cause| Error::new(ErrorKind::Settings, "client.id cannot be sent").caused_by(cause))?;
        // If the write fails, the read does too, and may first find the TLS alert that says why.
        let _ = write_all(self.frames.get_mut(), &mut request).await;
        let hung_up = || Error::new(ErrorKind::Connection, hung_up);
        let is_ours = |answer: &Bytes| frame::response_correlation_id(answer) == Some(0);
        let mut next = self.frames.next().await;
        while self.skips_stray_replies && matches!(&next, Ok(Some(answer)) if !is_ours(answer)) {
            next = self.frames.next().await;
        }
        match next {
            Ok(Some(answer)) if is_ours(&answer) => Ok(answer),
            Ok(Some(_)) => Err(not_kafka(Error::new(ErrorKind::Protocol, "the reply belongs to no request"))),
            Ok(None) => Err(hung_up()),
            Err(FrameError::Io(cause)) => Err(explain_tls(&cause).unwrap_or_else(|| hung_up().caused_by(cause))),
            Err(cause @ FrameError::Length { prefix: [0x15, 3, ..], .. }) => {
                Err(Error::new(ErrorKind::Protocol, "it expects TLS: check security.protocol").caused_by(cause))
            }
            Err(cause) => Err(not_kafka(cause)),
        }
    }
}
