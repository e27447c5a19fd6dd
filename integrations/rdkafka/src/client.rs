//! What producers, consumers and admin clients have in common: their hooks, and lookups in the cluster.

use std::{fmt, future::poll_fn, pin::pin, sync::Arc, task::Context, time::Instant};

use ottla::{ErrorKind, admin::OffsetQuery};

pub use crate::context::{ClientContext, DefaultClientContext, OAuthToken};
use crate::{
    backend::Backend,
    config::{ClientConfig, NativeClientConfig},
    error::{KafkaError, KafkaResult, code_of, partition_code_of},
    groups::GroupList,
    metadata::Metadata,
    mock_cluster::MockCluster,
    notices::Notice,
    statistics::Statistics,
    types::{RDKafkaErrorCode, RDKafkaType},
    util::Timeout,
    waiting::block_until,
};

/// The client behind a producer, a consumer or an admin client.
pub struct Client<C: ClientContext = DefaultClientContext> {
    backend: Arc<Backend>,
    context: Arc<C>,
}

impl<C: ClientContext> Client<C> {
    /// Starts a client for lookups alone.
    pub fn new(
        config: &ClientConfig,
        native_config: NativeClientConfig,
        rd_kafka_type: RDKafkaType,
        context: C,
    ) -> KafkaResult<Self> {
        let backend = Backend::start(native_config, rd_kafka_type, config.log_level, C::ENABLE_REFRESH_OAUTH_TOKEN)?;
        Ok(Self { backend: Arc::new(backend), context: Arc::new(context) })
    }

    /// Its hooks.
    pub fn context(&self) -> &Arc<C> {
        &self.context
    }

    /// Describes the brokers, and one topic or all of them.
    pub fn fetch_metadata<T: Into<Timeout>>(&self, topic: Option<&str>, timeout: T) -> KafkaResult<Metadata> {
        let topic = topic.map(str::to_owned);
        let found = self.look_up(timeout.into(), move |admin| {
            let topic = topic.clone();
            async move { admin.metadata(topic.as_deref()).await }
        });
        found.map(|found| Metadata::of(&found)).map_err(KafkaError::MetadataFetch)
    }

    /// A partition's first offset, and the one after its last.
    pub fn fetch_watermarks<T: Into<Timeout>>(
        &self,
        topic: &str,
        partition: i32,
        timeout: T,
    ) -> KafkaResult<(i64, i64)> {
        let id = ottla::TopicPartition::new(topic, partition);
        let admin = self.backend.client.admin();
        let both = async move {
            Ok((
                offset_at(&admin, &id, OffsetQuery::Earliest).await?,
                offset_at(&admin, &id, OffsetQuery::Latest).await?,
            ))
        };
        match self.call(timeout.into(), both) {
            Some(found) => found.map_err(|error: ottla::Error| KafkaError::MetadataFetch(partition_code_of(&error))),
            None => Err(KafkaError::MetadataFetch(self.backend.timeout_code())),
        }
    }

    /// The cluster's id, if a broker gives it in time.
    pub fn fetch_cluster_id<T: Into<Timeout>>(&self, timeout: T) -> Option<String> {
        let cluster = self.look_up(timeout.into(), |admin| async move { admin.describe_cluster().await });
        Some(cluster.ok()?.id()?.to_owned())
    }

    /// Describes one group or all of them. A group that does not exist is left out.
    pub fn fetch_group_list<T: Into<Timeout>>(&self, group: Option<&str>, timeout: T) -> KafkaResult<GroupList> {
        let group = group.map(str::to_owned);
        self.look_up(timeout.into(), move |admin| GroupList::fetch(admin, group.clone()))
            .map_err(KafkaError::GroupListFetch)
    }

    /// The error that has made the client useless, if one has.
    pub fn fatal_error(&self) -> Option<(RDKafkaErrorCode, String)> {
        self.backend.fatal_error()
    }

    /// The cluster that `test.mock.num.brokers` started.
    pub fn mock_cluster(&self) -> Option<MockCluster<'_, C>> {
        self.backend.mock.clone().map(MockCluster::of)
    }

    /// Changes the login of PLAIN or SCRAM for later connections.
    pub fn sasl_set_credentials(&self, username: &str, password: &str) -> KafkaResult<()> {
        self.backend.set_login(ottla::Login::new(username, password));
        Ok(())
    }
}

pub(crate) async fn offset_at(
    admin: &ottla::Admin,
    id: &ottla::TopicPartition,
    query: OffsetQuery,
) -> ottla::Result<i64> {
    let found = admin.list_offsets([(id.clone(), query)]).await.all()?;
    Ok(found.get(id).and_then(|found| found.offset()).unwrap_or(-1))
}

/// Waiting, and running hooks.
impl<C: ClientContext> Client<C> {
    pub(crate) fn backend(&self) -> &Arc<Backend> {
        &self.backend
    }

    pub(crate) fn share(&self) -> Self {
        Self { backend: self.backend.clone(), context: self.context.clone() }
    }

    /// Answers a request for a token, which a call that waits may depend on. The task is woken for the next one.
    pub(crate) fn serve_tokens(&self, cx: &Context<'_>) {
        let waiters = self.backend.notices.waiters();
        while C::ENABLE_REFRESH_OAUTH_TOKEN && waiters.poll(cx, || self.serve_token().then_some(())).is_ready() {}
    }

    fn serve_token(&self) -> bool {
        let Some(reply) = self.backend.notices.take_token_request() else { return false };
        let token = self.context.generate_oauth_token(self.backend.config.given("sasl.oauthbearer.config"));
        let _ = reply.send(token.map_err(|cause| cause.to_string()));
        true
    }

    pub(crate) fn wait<T>(&self, deadline: Option<Instant>, future: impl Future<Output = T>) -> Option<T> {
        let mut future = pin!(future);
        let serving = poll_fn(|cx| {
            self.serve_tokens(cx);
            future.as_mut().poll(cx)
        });
        block_until(deadline, serving)
    }

    /// Runs `task` on the client's thread, and cancels it if it outlasts `timeout`.
    pub(crate) fn call<T: Send + 'static>(
        &self,
        timeout: Timeout,
        task: impl Future<Output = T> + Send + 'static,
    ) -> Option<T> {
        let (task, abort) = futures::future::abortable(task);
        let output = self.wait(timeout.deadline(), self.backend.runtime.run(task));
        abort.abort();
        output?.ok()
    }

    /// Makes an admin call, and again whenever Ottla's own deadline passes before `timeout` has.
    pub(crate) fn look_up<T: Send + 'static, F: Future<Output = ottla::Result<T>> + Send + 'static>(
        &self,
        timeout: Timeout,
        ask: impl Fn(ottla::Admin) -> F + Send + 'static,
    ) -> Result<T, RDKafkaErrorCode> {
        let admin = self.backend.client.admin();
        let answered = async move {
            loop {
                match ask(admin.clone()).await {
                    Err(error) if error.kind() == ErrorKind::Timeout => {}
                    outcome => return outcome.map_err(|error| code_of(&error)),
                }
            }
        };
        self.call(timeout, answered).unwrap_or_else(|| Err(self.backend.timeout_code()))
    }

    /// Runs the hooks for what the client's thread has noticed. It stops at an error, whose code it returns.
    pub(crate) fn serve_notices(&self, statistics: impl Fn() -> Statistics) -> Option<RDKafkaErrorCode> {
        let notices = &self.backend.notices;
        while notices.may_have_any() {
            self.serve_token();
            match notices.pop() {
                Some(Notice::Log(level, line)) => self.context.log(level, "OTTLA", &line),
                Some(Notice::StatisticsDue) => {
                    self.context.stats_raw(&serde_json::to_vec(&statistics()).expect("these are numbers and text"));
                }
                Some(Notice::Error(code, reason)) => {
                    self.context.error(KafkaError::Global(code), &reason);
                    return Some(code);
                }
                None => {}
            }
        }
        None
    }
}

impl<C: ClientContext> fmt::Debug for Client<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client").field("client.id", &self.backend.config.text("client.id")).finish_non_exhaustive()
    }
}
