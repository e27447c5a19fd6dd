//! Identical raw requests go to Apache Kafka 4.4 and to our broker, and the whole responses must agree.
//!
//! Left out of the comparison are the wording of errors, and what differs between any two clusters. Where we differ
//! from Kafka on purpose, docs/broker.md says so.

mod admin;
mod consumer_groups;
mod groups;
mod quotas;
mod records;
mod share_groups;
mod topics;
mod transactions;

use std::{fmt::Debug, time::Duration};

use ottla_broker::Broker;
use ottla_protocol::{ErrorCode, Uuid, frame::Request, messages::list_groups::ListGroupsRequest};
pub(crate) use ottla_raw_requests as raw;
use ottla_tests::{SHORT_GROUP_TIMES, scenarios::eventually};
use ottla_transport::WallClock;

use self::raw::{LATEST, Member, Raw, list_offsets_request};
use crate::outside::kafka_address;

/// No scenario takes this long unless a broker fails to answer.
const SCENARIO_DEADLINE: Duration = Duration::from_secs(120);
const UNCOMPARED_FIELDS: &[&str] =
    &["error_message", "batch_index_error_message", "cluster_id", "port", "log_append_time_ms", "producer_id"];

/// Other releases answer some edge cases differently, and lack the newest versions of some requests.
fn reference_address() -> String {
    let address = kafka_address();
    let version = std::env::var("OTTLA_KAFKA_VERSION").unwrap_or_default();
    assert!(version.starts_with("4.4."), "these tests compare with Kafka 4.4, not {version:?}: pass --skip fidelity::");
    address
}

/// A change to a good request, with its label.
type Edit<T> = (&'static str, fn(&mut T));

/// One run of a scenario on one broker.
struct Script {
    address: String,
    raw: Raw,
    /// A prefix for names and a time for records, which both brokers get and neither has seen.
    prefix: String,
    now_ms: i64,
    /// Ids that the broker made up, each with a name to compare instead.
    aliases: Vec<(String, String)>,
    seen: Vec<(String, String)>,
}

async fn agree(name: &str, scenario: impl AsyncFn(&mut Script)) {
    let ours = Broker::builder().listen("127.0.0.1:0").set_all(SHORT_GROUP_TIMES).start().await.unwrap();
    let now_ms = WallClock::system().now_ms();
    let mut runs = Vec::new();
    for address in [reference_address(), ours.bootstrap_servers()] {
        let (raw, prefix) = (Raw::connect(&address).await, format!("{name}-{now_ms}-"));
        let mut script = Script { address, raw, prefix, now_ms, aliases: Vec::new(), seen: Vec::new() };
        let finished = tokio::time::timeout(SCENARIO_DEADLINE, scenario(&mut script)).await;
        assert!(finished.is_ok(), "{} hung after {:?}", script.address, script.seen.last());
        runs.push(script.seen);
    }
    assert!(!runs[0].is_empty() && runs[0].len() == runs[1].len());
    let differences = runs[0].iter().zip(&runs[1]).filter(|(kafka, ours)| kafka != ours);
    let report: Vec<_> = differences.map(|((label, kafka), (_, ours))| difference(label, kafka, ours)).collect();
    assert!(report.is_empty(), "{} of {} answers differ:\n{}", report.len(), runs[0].len(), report.join("\n"));
}

/// Both texts from a little before where they part.
fn difference(label: &str, kafka: &str, ours: &str) -> String {
    let from = kafka.chars().zip(ours.chars()).take_while(|(a, b)| a == b).count().saturating_sub(60);
    let excerpt = |text: &str| text.chars().skip(from).take(260).collect::<String>();
    format!("{label}\n  Kafka: {}\n  ours:  {}", excerpt(kafka), excerpt(ours))
}

impl Script {
    fn name(&self, name: &str) -> String {
        format!("{}{name}", self.prefix)
    }

    fn alias(&mut self, made_up: impl ToString, name: &str) {
        self.aliases.push((made_up.to_string(), format!("<{name}>")));
    }

    fn note(&mut self, label: impl ToString, value: impl Debug) {
        let (mut text, mut skipped_indent) = (String::new(), None);
        for line in format!("{value:#?}").lines() {
            let (content, indent) = (line.trim_start(), line.len() - line.trim_start().len());
            if skipped_indent.is_some_and(|skipped| indent > skipped || (indent == skipped && content == "),")) {
                continue;
            }
            let field = content.split_once(':').map_or("", |(field, _)| field);
            skipped_indent = UNCOMPARED_FIELDS.contains(&field).then_some(indent);
            if skipped_indent.is_none() {
                text += content;
            }
        }
        let text = self.aliases.iter().fold(text, |text, (made_up, name)| text.replace(made_up, name));
        self.seen.push((label.to_string(), text));
    }

    /// Notes the response, or that the connection was closed instead.
    async fn ask_at<R: Request>(&mut self, label: impl ToString, request: &R, version: i16) {
        let response = self.raw.try_call_at(request, version).await;
        self.note_response(format!("{} v{version}", label.to_string()), response).await;
    }

    async fn ask<R: Request>(&mut self, label: impl ToString, request: &R) {
        let response = self.raw.try_call(request).await;
        self.note_response(label, response).await;
    }

    async fn ask_at_every_version<R: Request>(&mut self, label: &str, request: &R) {
        for version in R::VERSIONS {
            self.ask_at(label, request, version).await;
        }
    }

    async fn note_response(&mut self, label: impl ToString, response: Option<impl Debug>) {
        if response.is_none() {
            self.raw = Raw::connect(&self.address).await;
        }
        self.note(label, response);
    }

    /// Makes a topic, and waits until it can be used.
    async fn topic(&mut self, name: &str, partitions: i32, settings: &[(&str, &str)]) -> (String, Uuid) {
        let topic = self.name(name);
        let id = self.raw.create(&topic, partitions, settings).await;
        self.alias(id, name);
        let mut request = list_offsets_request(&topic, LATEST);
        for index in 0..partitions {
            request.topics[0].partitions[0].partition_index = index;
            eventually(async || self.raw.call(&request).await.topics[0].partitions[0].error_code.is_ok()).await;
        }
        (topic, id)
    }

    /// Names a group, and waits until its coordinator is ready.
    async fn group(&mut self, name: &str) -> String {
        let group = self.name(name);
        eventually(async || {
            self.raw.find_coordinator(&group).await.is_ok()
                && self.raw.describe_group(&group).await.error_code == ErrorCode::GROUP_ID_NOT_FOUND
                && self.raw.call(&ListGroupsRequest::default()).await.error_code.is_ok()
        })
        .await;
        group
    }

    async fn member(&self, group: &str, name: &str) -> Member {
        Member::new(&self.address, group, name).await
    }
}
