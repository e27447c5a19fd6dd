//! One admin call: its deadline, its connections and its retries.
//!
//! Every item of a call ends with exactly one result. An attempt sends only the items that have none yet, so a broker
//! that fails costs only its own items. Once an attempt at a change may have been applied, later errors say so too.

use std::{collections::BTreeMap, fmt::Debug, sync::Arc};

use futures::{StreamExt, future::join_all, stream};
use ottla_protocol::{
    ErrorCode, TopicPartition,
    frame::Request,
    messages::metadata::{MetadataRequest, MetadataRequestTopic, MetadataResponse},
};
use ottla_transport::Address;
use tokio::time::Instant;

use super::{Admin, BrokerDescription, Outcomes, outcomes::left_out};
use crate::{
    Error, ErrorKind, Result,
    context::ClientContext,
    metadata::Coordinated,
    net::{CallOptions, Pool},
    time::wire_ms,
};

/// How many items that each need a request of their own are under way at once.
const CONCURRENT_ITEMS: usize = 16;

/// What one attempt learnt about each item.
pub(super) type Answers<K, V> = Vec<(K, Result<V>)>;

/// The items of a call that go to one broker.
struct BrokerItems<'a, K, A> {
    broker: &'a BrokerDescription,
    items: BTreeMap<K, A>,
}

pub(super) struct Operation {
    context: Arc<ClientContext>,
    /// Completes "cannot …" when an item's key follows it, such as "create topic".
    action: String,
    deadline: Instant,
    pool: Pool,
    is_write: bool,
}

impl Admin {
    /// Starts an operation that only reads. It uses the connections that the client shares.
    pub(super) fn read_operation(&self, action: impl Into<String>) -> Operation {
        let context = &self.context;
        let deadline = Instant::now() + context.config.network.api_timeout;
        let pool = context.brokers.pool.clone();
        Operation { context: context.clone(), action: action.into(), deadline, pool, is_write: false }
    }

    /// An operation that changes something. A broker holds such requests, so they stay off the shared connections.
    pub(super) fn write_operation(&self, action: impl Into<String>) -> Operation {
        Operation {
            pool: self.context.new_pool(&self.context.config.network),
            is_write: true,
            ..self.read_operation(action)
        }
    }
}

impl Operation {
    pub(super) fn context(&self) -> &ClientContext {
        &self.context
    }

    pub(super) fn deadline(&self) -> Instant {
        self.deadline
    }

    pub(super) fn with_deadline(self, deadline: Instant) -> Self {
        Self { deadline, ..self }
    }

    /// How long a broker may work on a request.
    pub(super) fn timeout_ms(&self) -> i32 {
        wire_ms(self.context.config.network.request_timeout)
    }

    /// Every wait goes through here, so that a silent broker fails only the items that were sent to it.
    async fn in_time<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let finished = tokio::time::timeout_at(self.deadline, work).await;
        finished.unwrap_or_else(|_| Err(Error::new(ErrorKind::Timeout, "no answer came").possibly_written(true)))
    }

    pub(super) async fn send<R: Request>(&self, to: &BrokerDescription, request: &R) -> Result<R::Response> {
        self.send_with(to, request, CallOptions::default()).await
    }

    pub(super) async fn send_with<R: Request>(
        &self,
        to: &BrokerDescription,
        request: &R,
        options: CallOptions,
    ) -> Result<R::Response> {
        self.in_time(self.pool.call_node(to.id, &Address::new(&to.host, to.port), request, options)).await
    }

    /// The version of `R` that would be sent to a broker, if it has any in common with us.
    pub(super) async fn version<R: Request>(&self, of: &BrokerDescription) -> Result<Option<i16>> {
        let connected = self.in_time(self.pool.connect_to_node(of.id, &Address::new(&of.host, of.port))).await;
        Ok(connected.map_err(|error| error.possibly_written(false))?.version_of::<R>())
    }

    pub(super) async fn ask_any<R: Request>(&self, request: &R) -> Result<R::Response> {
        self.in_time(self.context.brokers.call(request)).await
    }

    pub(super) async fn metadata(&self, request: &MetadataRequest) -> Result<MetadataResponse> {
        self.in_time(self.context.brokers.metadata(request)).await.map_err(|error| error.possibly_written(false))
    }

    pub(super) async fn coordinator(&self, group: &str) -> Result<BrokerDescription> {
        let group = Coordinated::Group(group.to_owned());
        let found = self.context.brokers.coordinator_for_one_call(&group);
        let found = self.in_time(found).await.map_err(|error| error.possibly_written(false))?;
        Ok(BrokerDescription {
            id: found.node,
            host: found.address.host.to_string(),
            port: found.address.port,
            rack: None,
        })
    }

    /// Groups the items by their broker, and asks all brokers at once. A broker that fails fails only its own items.
    pub(super) async fn ask_by_broker<'a, K: Ord + Clone, A: Clone, V, F: Future<Output = Result<Answers<K, V>>>>(
        &self,
        items: BTreeMap<K, A>,
        responsible_broker: impl Fn(&K) -> Result<&'a BrokerDescription>,
        ask: impl Fn(BrokerDescription, BTreeMap<K, A>) -> F,
    ) -> Answers<K, V> {
        let mut shares = BTreeMap::new();
        let mut answers = Answers::new();
        for (key, item) in items {
            match responsible_broker(&key) {
                Ok(broker) => {
                    let share = shares.entry(broker.id).or_insert(BrokerItems { broker, items: BTreeMap::new() });
                    share.items.insert(key, item);
                }
                Err(error) => answers.push((key, Err(error))),
            }
        }
        let asked = join_all(shares.values().map(|share| ask(share.broker.clone(), share.items.clone()))).await;
        for (share, answered) in shares.into_values().zip(asked) {
            match answered {
                Ok(answered) => answers.extend(answered),
                Err(error) => answers.extend(share.items.into_keys().map(|key| (key, Err(error.clone())))),
            }
        }
        answers
    }

    /// Makes attempts at the items that are not settled yet, until none is left or the deadline has come.
    pub(super) async fn retry_each<K, A, V, F>(
        &self,
        items: Vec<(K, A)>,
        attempt: impl Fn(BTreeMap<K, A>) -> F,
    ) -> Outcomes<K, V>
    where
        K: Ord + Clone + Debug,
        A: Clone + PartialEq,
        F: Future<Output = Result<Answers<K, V>>>,
    {
        let (mut pending, mut settled) = distinct(items);
        let mut failures: BTreeMap<K, Error> = BTreeMap::new();
        let mut backoff = self.context.config.network.retry_backoff();
        while !pending.is_empty() {
            let (mut answers, error_of_missing) = match attempt(pending.clone()).await {
                Ok(answers) => (BTreeMap::from_iter(answers), left_out()),
                Err(error) => (BTreeMap::new(), error),
            };
            let expired = self.deadline <= Instant::now();
            pending.retain(|key, _| {
                let earlier = failures.remove(key);
                let uncertain = earlier.as_ref().is_some_and(Error::may_have_been_written);
                let outcome = answers.remove(key).unwrap_or_else(|| Err(error_of_missing.clone())).map_err(|error| {
                    let uncertain = uncertain || error.may_have_been_written();
                    // An attempt that the deadline cut short says less than the one before it.
                    let cut_short = expired && error.kind() == ErrorKind::Timeout;
                    earlier.filter(|_| cut_short).unwrap_or(error).possibly_written(self.is_write && uncertain)
                });
                match outcome {
                    Err(error) if is_transient(&error) => {
                        failures.insert(key.clone(), error);
                    }
                    outcome => {
                        settled.insert(key.clone(), outcome);
                    }
                }
                failures.contains_key(key)
            });
            if pending.is_empty() {
                break;
            }
            backoff.fail(Instant::now());
            // The broker that named the leader, controller or coordinator may be stale.
            self.context.brokers.move_on();
            if expired || tokio::time::timeout_at(self.deadline, backoff.wait()).await.is_err() {
                break;
            }
        }
        settled.extend(failures.into_iter().map(|(key, last)| (key, Err(timed_out(last)))));
        for (key, outcome) in &mut settled {
            if let Err(error) = outcome {
                // A call on no particular item has the unit as its key.
                let key = if size_of::<K>() == 0 { String::new() } else { format!(" {key:?}") };
                *error = error.clone().context(format_args!("cannot {}{key}", self.action));
            }
        }
        Outcomes::new(settled)
    }

    /// Retries items that each need requests of their own, several at a time.
    pub(super) async fn retry_each_separately<K, A, V, F>(
        &self,
        items: Vec<(K, A)>,
        attempt: impl Fn(K, A) -> F,
    ) -> Outcomes<K, V>
    where
        K: Ord + Clone + Debug,
        A: Clone + PartialEq,
        F: Future<Output = Result<V>>,
    {
        let attempt = &attempt;
        self.retry_each(items, |pending| async move {
            let attempts =
                pending.into_iter().map(|(key, item)| async move { (key.clone(), attempt(key, item).await) });
            Ok(stream::iter(Vec::from_iter(attempts)).buffer_unordered(CONCURRENT_ITEMS).collect().await)
        })
        .await
    }

    /// Retries a call that has no items, until it succeeds, fails for good or runs out of time.
    pub(super) async fn retry<V, F: Future<Output = Result<V>>>(&self, attempt: impl Fn() -> F) -> Result<V> {
        self.retry_each_separately(vec![((), ())], |(), ()| attempt()).await.only()
    }
}

/// A missing topic is retriable in Kafka's table, for producers that wait for it. Here it is the answer.
fn is_transient(error: &Error) -> bool {
    error.is_retriable() && error.kind() != ErrorKind::UnknownTopicOrPartition
}

fn timed_out(last: Error) -> Error {
    let uncertain = last.may_have_been_written();
    Error::new(ErrorKind::Timeout, "default.api.timeout.ms has passed").after(Some(last)).possibly_written(uncertain)
}

/// Merges repeated items, and fails those that are repeated with different arguments.
fn distinct<K: Ord + Clone, A: PartialEq, V>(items: Vec<(K, A)>) -> (BTreeMap<K, A>, BTreeMap<K, Result<V>>) {
    let mut distinct = BTreeMap::new();
    let mut conflicting = BTreeMap::new();
    for (key, item) in items {
        if distinct.get(&key).is_some_and(|earlier| *earlier != item) {
            let error = Error::new(ErrorKind::InvalidInput, "the call names it twice, and asks different things");
            conflicting.insert(key.clone(), Err(error));
        }
        distinct.insert(key, item);
    }
    distinct.retain(|key, _| !conflicting.contains_key(key));
    (distinct, conflicting)
}

/// Turns the error code of one item into its result.
pub(super) fn check_code(code: ErrorCode, explanation: Option<&str>) -> Result<()> {
    if code.is_ok() { Ok(()) } else { Err(refusal(code, explanation)) }
}

pub(super) fn refusal(code: ErrorCode, explanation: Option<&str>) -> Error {
    let plain = match code {
        ErrorCode::UNKNOWN_TOPIC_OR_PARTITION | ErrorCode::GROUP_ID_NOT_FOUND => Some("it does not exist"),
        ErrorCode::NON_EMPTY_GROUP | ErrorCode::UNKNOWN_MEMBER_ID => Some("the group has members: stop them first"),
        ErrorCode::GROUP_SUBSCRIBED_TO_TOPIC => Some("a member of the group subscribes to the topic"),
        _ => None,
    };
    // The broker gave up waiting for its own work, which goes on.
    Error::refused("it", code, plain.or(explanation)).possibly_written(code == ErrorCode::REQUEST_TIMED_OUT)
}

/// A Metadata request for these topics that does not create them.
pub(super) fn metadata_request<'a>(topics: impl IntoIterator<Item = &'a str>) -> MetadataRequest {
    let mut names: Vec<_> = topics.into_iter().collect();
    names.dedup();
    let topics =
        names.into_iter().map(|name| MetadataRequestTopic { name: Some(name.to_owned()), ..Default::default() });
    MetadataRequest { topics: Some(topics.collect()), allow_auto_topic_creation: false, ..Default::default() }
}

/// Lists sorted partitions by topic, as requests do.
pub(super) fn by_topic<A, P, T>(
    items: &BTreeMap<TopicPartition, A>,
    partition: impl Fn(i32, &A) -> P,
    topic: impl Fn(String, Vec<P>) -> T,
) -> Vec<T> {
    let items: Vec<_> = items.iter().collect();
    let runs = items.chunk_by(|a, b| a.0.topic() == b.0.topic());
    let partitions =
        |run: &[(&TopicPartition, &A)]| run.iter().map(|(at, item)| partition(at.partition(), item)).collect();
    runs.map(|run| topic(run[0].0.topic().to_owned(), partitions(run))).collect()
}

/// Takes the arguments of a call on partitions.
pub(super) fn keyed<A>(items: impl IntoIterator<Item = (impl Into<TopicPartition>, A)>) -> Vec<(TopicPartition, A)> {
    items.into_iter().map(|(partition, item)| (partition.into(), item)).collect()
}
