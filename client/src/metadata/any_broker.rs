//! Sending a request that any broker can answer, over the connections that a client shares.

use std::{sync::Arc, time::Duration};

use futures::{StreamExt, future::BoxFuture, stream::FuturesUnordered};
use ottla_protocol::{
    ApiKey,
    frame::Request,
    messages::metadata::{MetadataRequest, MetadataResponse},
};
use ottla_transport::Address;
use parking_lot::Mutex;

use super::snapshot::brokers_of;
use crate::{
    Error, ErrorKind, Result,
    net::{CallOptions, Pool},
};

/// How long an address may stay silent before the next one is tried beside it.
const STAGGER: Duration = Duration::from_millis(250);
/// How long the other addresses get once one has refused us. A silent one must not delay the news of a wrong password.
const AFTER_REFUSAL: Duration = Duration::from_secs(2);

#[derive(Debug, Clone)]
pub(crate) struct AnyBroker {
    /// For requests that never park.
    pub(crate) pool: Pool,
    addresses: Arc<Mutex<Addresses>>,
}

#[derive(Debug)]
struct Addresses {
    last_good: Option<Address>,
    advertised: Vec<Address>,
    bootstrap: Vec<Address>,
    /// Whether to go back to the bootstrap addresses when no advertised one answers (KIP-899).
    rebootstrap: bool,
}

impl Addresses {
    fn candidates(&self) -> Vec<Address> {
        let bootstrap = self.bootstrap.iter().filter(|_| self.rebootstrap || self.advertised.is_empty());
        let mut candidates: Vec<Address> = Vec::new();
        for address in self.last_good.iter().chain(&self.advertised).chain(bootstrap) {
            if !candidates.contains(address) {
                candidates.push(address.clone());
            }
        }
        candidates
    }
}

impl AnyBroker {
    pub(crate) fn new(pool: Pool, mut bootstrap: Vec<Address>, rebootstrap: bool) -> Self {
        // So that a fleet with one list does not all lean on its first broker.
        fastrand::shuffle(&mut bootstrap);
        let addresses = Addresses { last_good: None, advertised: Vec::new(), bootstrap, rebootstrap };
        Self { pool, addresses: Arc::new(Mutex::new(addresses)) }
    }

    /// The first address that accepts a connection. It tries each once.
    async fn reachable(&self) -> Result<Address> {
        let mut waiting = self.addresses.lock().candidates().into_iter();
        if let [only] = waiting.as_slice() {
            return self.pool.connect(only).await.map(|_| only.clone());
        }
        let mut attempts = FuturesUnordered::new();
        let mut failures: Vec<Error> = Vec::new();
        let is_refusal = |error: &Error| error.kind() == ErrorKind::Authentication;
        loop {
            attempts.extend(
                waiting.next().map(|address| async move { self.pool.connect(&address).await.map(|_| address) }),
            );
            tokio::select! {
                biased;
                attempt = attempts.next() => match attempt {
                    Some(Ok(address)) => return Ok(address),
                    Some(Err(error)) => failures.push(error),
                    None => break,
                },
                () = tokio::time::sleep(STAGGER), if waiting.len() > 0 => {}
                () = tokio::time::sleep(AFTER_REFUSAL), if failures.iter().any(is_refusal) => break,
            }
        }
        failures.sort_by_key(is_refusal);
        let last = failures.pop().unwrap_or_else(|| Error::new(ErrorKind::Connection, "no address is known"));
        if failures.is_empty() {
            return Err(last);
        }
        let others: String = failures.iter().map(|error| format!("{error}; ")).collect();
        Err(Error::new(last.kind(), format!("no broker can be reached: {others}and")).caused_by(last))
    }

    /// Makes one attempt at `request`.
    pub(crate) async fn call<R: Request>(&self, request: &R) -> Result<R::Response> {
        let address = match self.last_good_if_open() {
            Some(address) => address,
            None => Box::pin(self.reachable()).await?,
        };
        let response = self.pool.call(&address, request, CallOptions::default()).await;
        self.note(address, response.is_ok());
        response
    }

    #[inline(never)]
    fn last_good_if_open(&self) -> Option<Address> {
        let last_good = self.addresses.lock().last_good.clone();
        last_good.filter(|address| self.pool.open_to(address).is_some())
    }

    #[inline(never)]
    fn note(&self, address: Address, has_answered: bool) {
        let mut addresses = self.addresses.lock();
        if !has_answered {
            addresses.put_last(&address);
        }
        addresses.last_good = has_answered.then_some(address);
    }

    /// Makes one attempt at a Metadata request, and remembers the brokers that it names.
    #[inline(never)]
    pub(crate) fn metadata<'a>(&'a self, request: &'a MetadataRequest) -> BoxFuture<'a, Result<MetadataResponse>> {
        Box::pin(async move { self.learn_from(self.call(request).await?) })
    }

    fn learn_from(&self, response: MetadataResponse) -> Result<MetadataResponse> {
        let mut advertised: Vec<_> = brokers_of(&response).map(|(_, address)| address).collect();
        let mut addresses = self.addresses.lock();
        if !response.error_code.is_ok() {
            (addresses.last_good, addresses.advertised) = (None, Vec::new());
            return Err(Error::refused(ApiKey::METADATA, response.error_code, None));
        }
        if advertised.is_empty() {
            return Err(Error::new(ErrorKind::Connection, "the broker is still starting: it knows of no brokers"));
        }
        fastrand::shuffle(&mut advertised);
        addresses.advertised = advertised;
        Ok(response)
    }

    /// Asks about the cluster alone.
    pub(crate) async fn ping(&self) -> Result<MetadataResponse> {
        self.metadata(&MetadataRequest { topics: Some(Vec::new()), ..Default::default() }).await
    }
}

impl Addresses {
    /// A broker that accepts connections but fails requests must not be the first choice for ever.
    fn put_last(&mut self, failed: &Address) {
        self.advertised.sort_by_key(|address| address == failed);
        self.bootstrap.sort_by_key(|address| address == failed);
    }
}
