//! A connector between a client and a broker that records requests, rewrites them or their responses, and stops reading.

use std::{
    collections::BTreeMap,
    io,
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering},
    },
};

use async_trait::async_trait;
use bytes::{Buf, Bytes};
use ottla::{ByteStream, Client, ClientBuilder, Connector, Endpoint};
use ottla_protocol::{
    ApiKey,
    frame::{self, Request, RequestHeader},
};
use ottla_transport::{EndpointParts, FrameReader};
use tokio::{
    io::{AsyncWriteExt, DuplexStream},
    sync::watch,
};

/// So small that a client's write stalls inside a frame as soon as the tap stops reading.
const PIPE_BYTES: usize = 256;

type Rewrite = Box<dyn FnMut(Bytes, &RequestHeader) -> Bytes + Send>;

/// Clones are the same tap.
#[derive(Clone)]
pub struct Tap(Arc<Inside>);

struct Inside {
    parts: EndpointParts,
    rewrites: Mutex<BTreeMap<ApiKey, Rewrite>>,
    request_rewrites: Mutex<BTreeMap<ApiKey, Rewrite>>,
    requests: Mutex<Vec<(RequestHeader, Bytes)>>,
    largest_request_bytes: AtomicUsize,
    is_reading: watch::Sender<bool>,
    is_severed: watch::Sender<bool>,
    open: watch::Sender<usize>,
}

impl std::fmt::Debug for Tap {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Tap")
    }
}

impl Tap {
    /// A tap in front of `endpoint`.
    pub fn new(endpoint: &Endpoint) -> Self {
        Self(Arc::new(Inside {
            parts: EndpointParts::of(endpoint.clone()),
            rewrites: Mutex::default(),
            request_rewrites: Mutex::default(),
            requests: Mutex::default(),
            largest_request_bytes: AtomicUsize::new(0),
            is_reading: watch::Sender::new(true),
            is_severed: watch::Sender::new(false),
            open: watch::Sender::new(0),
        }))
    }

    /// A client whose connections all pass through the tap.
    pub fn client(&self) -> ClientBuilder {
        Client::builder().endpoint(self.0.parts.clone().into_endpoint().with_connector(self.clone()))
    }

    /// From now on, passes every response to an `R` through `change`.
    pub fn rewrite<R: Request>(&self, mut change: impl FnMut(&mut R::Response) + Send + 'static) {
        let rewrite = move |bytes, header: &RequestHeader| {
            let mut response = frame::decode_response::<R>(bytes, header.api_version).unwrap();
            change(&mut response);
            let mut frame = frame::encode_response::<R>(&response, header.api_version, header.correlation_id).unwrap();
            frame.advance(4);
            frame.into_bytes()
        };
        self.0.rewrites.lock().unwrap().insert(R::KEY, Box::new(rewrite));
    }

    /// From now on, passes every `R` through `change` on its way to the broker.
    pub fn rewrite_requests<R: Request>(&self, mut change: impl FnMut(&mut R) + Send + 'static) {
        let rewrite = move |bytes, header: &RequestHeader| {
            let (_, body) = RequestHeader::decode(bytes).unwrap();
            let mut request = frame::decode_request::<R>(body, header.api_version).unwrap();
            change(&mut request);
            let client_id = header.client_id.as_deref().unwrap_or_default();
            let mut frame =
                frame::encode_request(&request, header.api_version, header.correlation_id, client_id).unwrap();
            frame.advance(4);
            frame.into_bytes()
        };
        self.0.request_rewrites.lock().unwrap().insert(R::KEY, Box::new(rewrite));
    }

    /// The size of the largest request that has passed, with its header.
    pub fn largest_request_bytes(&self) -> usize {
        self.0.largest_request_bytes.load(Ordering::Relaxed)
    }

    /// Every `R` that has passed, with its header.
    pub fn requests<R: Request>(&self) -> Vec<(RequestHeader, R)> {
        let requests = self.0.requests.lock().unwrap();
        let wanted = requests.iter().filter(|(header, _)| header.api_key == R::KEY);
        wanted
            .map(|(header, rest)| (header.clone(), frame::decode_request(rest.clone(), header.api_version).unwrap()))
            .collect()
    }

    /// Stops or resumes reading from the client.
    pub fn set_reading(&self, is_reading: bool) {
        self.0.is_reading.send_replace(is_reading);
    }

    /// Cuts every connection for good, so that the broker sees what it would if the client's process were killed.
    pub fn sever(&self) {
        self.0.is_severed.send_replace(true);
    }

    /// How many connections are open.
    pub fn open_connections(&self) -> usize {
        *self.0.open.borrow()
    }

    /// Waits until no connection is open.
    pub async fn all_closed(&self) {
        self.0.open.subscribe().wait_for(|open| *open == 0).await.unwrap();
    }
}

async fn forward(to: &mut (impl AsyncWriteExt + Unpin), frame: Bytes) -> Option<()> {
    to.write_all_buf(&mut (&(frame.len() as u32).to_be_bytes()[..]).chain(frame)).await.ok()
}

impl Inside {
    async fn relay(&self, client: DuplexStream, broker: Box<dyn ByteStream>) {
        let ((from_client, mut to_client), (from_broker, mut to_broker)) =
            (tokio::io::split(client), tokio::io::split(broker));
        let headers = Mutex::new(BTreeMap::new());
        let requests = async {
            let (mut frames, mut is_reading) = (FrameReader::new(from_client, usize::MAX), self.is_reading.subscribe());
            loop {
                is_reading.wait_for(|is_reading| *is_reading).await.ok()?;
                let mut frame = tokio::select! {
                    biased;
                    _ = is_reading.changed() => continue,
                    frame = frames.next() => frame.ok()??,
                };
                let (header, rest) = RequestHeader::decode(frame.clone()).unwrap();
                headers.lock().unwrap().insert(header.correlation_id, header.clone());
                self.largest_request_bytes.fetch_max(frame.len(), Ordering::Relaxed);
                if let Some(rewrite) = self.request_rewrites.lock().unwrap().get_mut(&header.api_key) {
                    frame = rewrite(frame, &header);
                }
                self.requests.lock().unwrap().push((header, rest));
                forward(&mut to_broker, frame).await?;
            }
        };
        let responses = async {
            let mut frames = FrameReader::new(from_broker, usize::MAX);
            loop {
                let mut frame = frames.next().await.ok()??;
                let header: RequestHeader = headers.lock().unwrap().remove(&frame::response_correlation_id(&frame)?)?;
                if let Some(rewrite) = self.rewrites.lock().unwrap().get_mut(&header.api_key) {
                    frame = rewrite(frame, &header);
                }
                forward(&mut to_client, frame).await?;
            }
        };
        let mut is_severed = self.is_severed.subscribe();
        let _: Option<()> = tokio::select! {
            biased;
            _ = is_severed.wait_for(|is_severed| *is_severed) => None,
            ended = requests => ended,
            ended = responses => ended,
        };
    }
}

#[async_trait]
impl Connector for Tap {
    async fn connect(&self, host: &str, port: u16) -> io::Result<Box<dyn ByteStream>> {
        let broker = crate::inspector::connector_of(&self.0.parts).connect(host, port).await?;
        let (ours, theirs) = tokio::io::duplex(PIPE_BYTES);
        let inside = self.0.clone();
        inside.open.send_modify(|open| *open += 1);
        tokio::spawn(async move {
            inside.relay(ours, broker).await;
            inside.open.send_modify(|open| *open -= 1);
        });
        Ok(Box::new(theirs))
    }
}
