//! The registry in memory, served over HTTP.

use std::{convert::Infallible, net::SocketAddr, time::Duration};

use bytes::Bytes;
use http_body_util::{BodyExt, Full, Limited};
use hyper::{
    body::Incoming,
    header::{CONTENT_TYPE, HeaderValue},
    server::conn::http1,
    service::service_fn,
};
use hyper_util::rt::TokioIo;
use tokio::{net::TcpListener, task::JoinSet};

use super::{MemoryRegistry, routes, store::refuse};
use crate::{
    Error, ErrorKind, Result,
    registry::api::{MAX_BODY_BYTES, MEDIA_TYPE, Request},
};

/// A [`MemoryRegistry`] that answers on a port. Dropping this closes the port and its connections.
#[derive(Debug)]
#[must_use = "the registry is served only while this lives"]
pub struct ServedRegistry {
    address: SocketAddr,
    _task: JoinSet<()>,
}

impl ServedRegistry {
    /// Such as `http://127.0.0.1:8081`, for any client.
    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }
}

impl MemoryRegistry {
    /// Serves the registry's HTTP API, with no TLS and no authentication. `127.0.0.1:0` picks a free port.
    pub async fn serve(&self, address: &str) -> Result<ServedRegistry> {
        let failed = |error| Error::new(ErrorKind::Settings, format!("cannot listen on {address}: {error}"));
        let listener = TcpListener::bind(address).await.map_err(failed)?;
        let address = listener.local_addr().map_err(failed)?;
        let mut task = JoinSet::new();
        task.spawn(self.clone().accept(listener));
        Ok(ServedRegistry { address, _task: task })
    }

    async fn accept(self, listener: TcpListener) {
        let mut connections = JoinSet::new();
        loop {
            while connections.try_join_next().is_some() {}
            match listener.accept().await {
                Ok((stream, _)) => {
                    let registry = self.clone();
                    let service = service_fn(move |request| registry.clone().respond(request));
                    connections.spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
                }
                Err(error) => {
                    tracing::warn!(%error, "the schema registry cannot accept a connection");
                    tokio::time::sleep(Duration::from_millis(100)).await;
                }
            }
        }
    }

    async fn respond(self, request: hyper::Request<Incoming>) -> Result<hyper::Response<Full<Bytes>>, Infallible> {
        let (head, body) = request.into_parts();
        let path = head.uri.path_and_query().map(ToString::to_string).unwrap_or_default();
        let reply = match Limited::new(body, MAX_BODY_BYTES).collect().await {
            Ok(body) => self.answer(&Request { method: head.method, path, body: body.to_bytes() }),
            Err(error) => routes::refusal(refuse(400, format!("cannot read the body: {error}"))),
        };
        let mut response = hyper::Response::new(Full::new(reply.body));
        *response.status_mut() = reply.status;
        response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(MEDIA_TYPE));
        Ok(response)
    }
}
