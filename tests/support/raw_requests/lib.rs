//! A connection that sends exactly the requests that a test makes, to our broker or to Apache Kafka.
//!
//! It is a package of its own so that the broker's tests can use it without building the client.
#![allow(missing_docs, missing_debug_implementations, reason = "only tests use it, and it keeps Kafka's names")]

mod access;
mod admin;
mod groups;
mod quotas;
mod records;
mod shares;
mod transactions;

use bytes::{Buf, Bytes};
use ottla_protocol::{
    ApiKey,
    frame::{Request, decode_response, encode_request, response_correlation_id},
};
use ottla_transport::{Address, ByteStream, Connector, Endpoint, EndpointParts, FrameReader, TcpConnector, WallClock};
use tokio::io::AsyncWriteExt;

pub use self::{access::*, admin::*, groups::*, quotas::*, records::*, shares::*, transactions::*};

pub struct Raw {
    reader: FrameReader<Box<dyn ByteStream>>,
    clock: WallClock,
    sent: i32,
    received: i32,
    pub client_id: String,
}

/// The newest version that names topics by name.
fn usual_version<R: Request>() -> i16 {
    match R::KEY {
        ApiKey::PRODUCE | ApiKey::FETCH => 12,
        ApiKey::OFFSET_COMMIT | ApiKey::OFFSET_FETCH => 9,
        ApiKey::DELETE_TOPICS | ApiKey::TXN_OFFSET_COMMIT => 5,
        _ => *R::VERSIONS.end(),
    }
}

impl Raw {
    pub async fn connect(endpoint: impl Into<Endpoint>) -> Self {
        Self::try_connect(endpoint).await.unwrap()
    }

    pub async fn try_connect(endpoint: impl Into<Endpoint>) -> std::io::Result<Self> {
        let EndpointParts { bootstrap_servers, connector, clock } = EndpointParts::of(endpoint.into());
        let Address { host, port } = Address::parse_list(&bootstrap_servers).unwrap().remove(0);
        let stream = match connector {
            Some(connector) => connector.connect(&host, port).await?,
            None => TcpConnector::default().connect(&host, port).await?,
        };
        Ok(Self { reader: FrameReader::new(stream, 1 << 30), clock, sent: 0, received: 0, client_id: "raw".into() })
    }

    pub fn now_ms(&self) -> i64 {
        self.clock.now_ms()
    }

    /// A broker that has closed the connection shows when its answer is read.
    pub async fn send_bytes(&mut self, mut bytes: impl Buf) {
        let _ = self.reader.get_mut().write_all_buf(&mut bytes).await;
    }

    pub async fn send_at<R: Request>(&mut self, request: &R, version: i16) {
        self.sent += 1;
        self.send_bytes(encode_request(request, version, self.sent, &self.client_id).unwrap()).await;
    }

    pub async fn send<R: Request>(&mut self, request: &R) {
        self.send_at(request, usual_version::<R>()).await;
    }

    /// `None` once the broker has closed the connection.
    pub async fn next_frame(&mut self) -> Option<Bytes> {
        self.reader.next().await.ok().flatten()
    }

    pub async fn try_receive_at<R: Request>(&mut self, version: i16) -> Option<R::Response> {
        let frame = self.next_frame().await?;
        let id = response_correlation_id(&frame).unwrap();
        assert!(self.received < id && id <= self.sent, "answer {id} follows answer {}", self.received);
        self.received = id;
        Some(decode_response::<R>(frame, version).unwrap())
    }

    pub async fn receive<R: Request>(&mut self) -> R::Response {
        self.try_receive_at::<R>(usual_version::<R>()).await.expect("the broker closed the connection")
    }

    pub async fn try_call_at<R: Request>(&mut self, request: &R, version: i16) -> Option<R::Response> {
        self.send_at(request, version).await;
        self.try_receive_at::<R>(version).await
    }

    pub async fn try_call<R: Request>(&mut self, request: &R) -> Option<R::Response> {
        self.try_call_at(request, usual_version::<R>()).await
    }

    pub async fn call_at<R: Request>(&mut self, request: &R, version: i16) -> R::Response {
        let response = self.try_call_at(request, version).await;
        response.unwrap_or_else(|| panic!("the broker closed the connection on {} v{version}", R::KEY))
    }

    pub async fn call<R: Request>(&mut self, request: &R) -> R::Response {
        self.call_at(request, usual_version::<R>()).await
    }
}
