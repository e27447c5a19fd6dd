//! What stands behind every client: its thread, Ottla's client on that, its credentials, and the watch for outages.

mod log_forwarder;
mod reporter;

use std::{
    io,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use async_trait::async_trait;
use futures::channel::oneshot;
use ottla::{
    BoxError, ByteStream, Connector, Endpoint, ErrorKind, Login, Sasl, SaslMechanism, Token, TokenProvider,
    telemetry::RequestStats,
};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use self::{log_forwarder::LogForwarder, reporter::Reporter};
use crate::{
    config::{NativeClientConfig, RDKafkaLogLevel},
    error::{KafkaError, KafkaResult, code_of},
    mock_cluster::MockBroker,
    notices::{Notice, Notices},
    runtime::Runtime,
    statistics::Statistics,
    types::{RDKafkaErrorCode, RDKafkaType},
    util::current_time_millis,
    waiting::block_on,
};

const OUTAGE_CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// An outage that lasts is reported again this often.
const OUTAGE_REPORT_INTERVAL: Duration = Duration::from_secs(30);

pub(crate) struct Backend {
    pub(crate) config: NativeClientConfig,
    pub(crate) client: ottla::Client,
    pub(crate) notices: Arc<Notices>,
    pub(crate) runtime: Runtime,
    pub(crate) mock: Option<Arc<MockBroker>>,
    reporter: Reporter,
    login: Arc<Mutex<Login>>,
    is_reachable: Arc<AtomicBool>,
    fatal_error: Mutex<Option<(RDKafkaErrorCode, String)>>,
}

pub(crate) fn creation_error(cause: impl ToString) -> KafkaError {
    KafkaError::ClientCreation(cause.to_string())
}

impl Backend {
    pub(crate) fn start(
        config: NativeClientConfig,
        kind: RDKafkaType,
        log_level: RDKafkaLogLevel,
        has_token_hook: bool,
    ) -> KafkaResult<Self> {
        let notices = Arc::<Notices>::default();
        let runtime = Runtime::start(LogForwarder::new(notices.clone(), log_level).into()).map_err(creation_error)?;
        let mock = MockBroker::asked_for_by(&config)?;
        let servers =
            mock.as_ref().map_or_else(|| config.text("metadata.broker.list").to_owned(), |it| it.bootstrap_servers());
        let has_servers = !servers.trim().is_empty();
        let endpoint =
            if has_servers { Endpoint::from(servers) } else { Endpoint::from("none:1").with_connector(Nowhere) };

        let login = Arc::new(Mutex::new(Login::new(config.text("sasl.username"), config.text("sasl.password"))));
        let mut builder = ottla::Client::builder().endpoint(endpoint).set_all(config.ottla_settings(kind));
        if let Some(sasl) = changeable_sasl(&config, &login, has_token_hook.then_some(&notices)) {
            builder = builder.sasl(sasl);
        }
        let client = block_on(runtime.run(builder.build())).map_err(creation_error)?;

        if let interval_ms @ 1.. = config.value("statistics.interval.ms") {
            runtime.spawn(ask_for_statistics(notices.clone(), Duration::from_millis(interval_ms)));
        }
        let is_reachable = Arc::<AtomicBool>::default();
        if has_servers {
            runtime.spawn(report_outages(client.clone(), notices.clone(), is_reachable.clone()));
        }
        let reporter = Reporter::new(config.text("client.id"), kind);
        Ok(Self {
            config,
            client,
            notices,
            reporter,
            runtime,
            mock,
            login,
            is_reachable,
            fatal_error: Mutex::default(),
        })
    }

    pub(crate) fn set_login(&self, login: Login) {
        *self.login.lock() = login;
    }

    /// Completes the statistics of a producer or a consumer, whose own connections are counted in `requests`.
    pub(crate) fn statistics(&self, own: Statistics, requests: &[&RequestStats]) -> Statistics {
        let lookups = self.client.stats();
        let brokers = requests.iter().copied().chain([&lookups]).flat_map(RequestStats::brokers);
        self.reporter.complete(own, brokers, self.is_reachable())
    }

    /// Whether some broker answered when that was last in doubt.
    pub(crate) fn is_reachable(&self) -> bool {
        self.is_reachable.load(Relaxed)
    }

    /// The code for a lookup that got no answer in time.
    pub(crate) fn timeout_code(&self) -> RDKafkaErrorCode {
        if self.is_reachable() { RDKafkaErrorCode::OperationTimedOut } else { RDKafkaErrorCode::BrokerTransportFailure }
    }

    pub(crate) fn fatal_error(&self) -> Option<(RDKafkaErrorCode, String)> {
        self.fatal_error.lock().clone()
    }

    /// Only the first counts. Returns whether this is it.
    pub(crate) fn set_fatal_error(&self, code: RDKafkaErrorCode, reason: String) -> bool {
        let mut fatal_error = self.fatal_error.lock();
        let is_first = fatal_error.is_none();
        fatal_error.get_or_insert((code, reason));
        is_first
    }
}

/// librdkafka starts with no `bootstrap.servers`, and its calls then time out.
#[derive(Debug)]
struct Nowhere;

#[async_trait]
impl Connector for Nowhere {
    async fn connect(&self, _: &str, _: u16) -> io::Result<Box<dyn ByteStream>> {
        Err(io::Error::other("bootstrap.servers is not set"))
    }
}

/// The login, if the program can change it while the client runs. Ottla reads any other from the properties.
fn changeable_sasl(
    config: &NativeClientConfig,
    login: &Arc<Mutex<Login>>,
    token_hook: Option<&Arc<Notices>>,
) -> Option<Sasl> {
    if !config.text("security.protocol").starts_with("sasl") {
        return None;
    }
    let mechanisms =
        [SaslMechanism::Plain, SaslMechanism::ScramSha256, SaslMechanism::ScramSha512, SaslMechanism::OAuthBearer];
    match mechanisms.into_iter().find(|known| known.name().eq_ignore_ascii_case(config.text("sasl.mechanisms")))? {
        SaslMechanism::OAuthBearer if config.text("sasl.oauthbearer.method") == "oidc" => None,
        SaslMechanism::OAuthBearer => {
            Some(Sasl::oauth_bearer(HookTokens { notices: token_hook?.clone(), last: Default::default() }))
        }
        mechanism => {
            config.given("sasl.username").and(config.given("sasl.password"))?;
            let login = login.clone();
            Some(Sasl::with_logins(mechanism, move || std::future::ready(Ok(login.lock().clone()))))
        }
    }
}

/// Tokens from the program's hook. Each is used for four fifths of its lifetime.
struct HookTokens {
    notices: Arc<Notices>,
    /// It is held while the hook is asked, so that connections share one answer.
    last: tokio::sync::Mutex<Option<(Token, Instant)>>,
}

#[async_trait]
impl TokenProvider for HookTokens {
    async fn token(&self) -> Result<Token, BoxError> {
        let mut last = self.last.lock().await;
        if let Some((token, _)) = last.as_ref().filter(|(_, renew_at)| Instant::now() < *renew_at) {
            return Ok(token.clone());
        }
        let (reply, answer) = oneshot::channel();
        self.notices.ask_for_token(reply);
        let answer = answer.await??;
        let left_ms = answer.lifetime_ms.saturating_sub(current_time_millis()).clamp(0, u32::MAX.into());
        let token = Token::new(answer.token);
        *last = Some((token.clone(), Instant::now() + Duration::from_millis(left_ms as u64 * 4 / 5)));
        Ok(token)
    }

    async fn refused(&self, token: &Token) {
        self.last.lock().await.take_if(|(last, _)| last == token);
    }
}

async fn ask_for_statistics(notices: Arc<Notices>, interval: Duration) {
    loop {
        sleep(interval).await;
        notices.push(Notice::StatisticsDue);
    }
}

/// Ottla waits outages out in silence, and programs on librdkafka expect to hear of them. A producer or a consumer that
/// loses its broker asks for metadata, so the client's own failures are enough to tell when to look.
async fn report_outages(client: ottla::Client, notices: Arc<Notices>, is_reachable: Arc<AtomicBool>) {
    let failures = || client.stats().failed_connections();
    let mut report_at = Instant::now();
    loop {
        let outcome = client.ping().await;
        is_reachable.store(outcome.is_ok(), Relaxed);
        match outcome {
            Ok(()) => {
                report_at = Instant::now();
                let known_failures = failures();
                while failures() == known_failures {
                    sleep(OUTAGE_CHECK_INTERVAL).await;
                }
            }
            Err(error) => {
                if error.kind() != ErrorKind::Timeout && report_at <= Instant::now() {
                    report_at = Instant::now() + OUTAGE_REPORT_INTERVAL;
                    notices.push(Notice::Error(code_of(&error), error.to_string()));
                    notices.push(Notice::Error(RDKafkaErrorCode::AllBrokersDown, "no broker can be used".to_owned()));
                }
                sleep(OUTAGE_CHECK_INTERVAL).await;
            }
        }
    }
}
