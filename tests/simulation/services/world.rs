//! What the parts of one run share: the cluster, the shape of the service, and the history so far.

use std::{
    collections::BTreeMap,
    sync::{
        Mutex,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use ottla::{Client, ClientBuilder, GroupProtocol, Sasl, Token, TopicPartition};
use ottla_broker::{Acl, AclOperation, AclResource, Broker};
use tokio::time::{Instant, timeout};

use super::{
    checker::{Checker, OFFSETS_RETENTION},
    history::{Event, History},
    programs::Program,
};
use crate::{
    chance::{one_in, pick},
    journal::Journal,
};

pub(super) const GROUP: &str = "service";
/// The processor's output.
pub(super) const RESULTS: &str = "results";
pub(super) const PATTERN: &str = r"orders\..*";
const TOPICS: [&str; 3] = ["orders.a", "orders.b", "orders.c"];
/// The users. Each one's token is its name.
pub(super) const SERVICE: &str = "service";
pub(super) const OPERATOR: &str = "operator";

/// How the service names what it reads.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Subscription {
    Names,
    Pattern,
    /// Each instance takes its share of the partitions with `assign`, and keeps its offsets in the group.
    Assignment,
}

/// What differs from seed to seed before anything has happened.
#[derive(Debug)]
pub(super) struct Shape {
    pub(super) program: Program,
    pub(super) subscription: Subscription,
    pub(super) protocol: GroupProtocol,
    pub(super) topics: &'static [&'static str],
    pub(super) instances: usize,
    /// Whether an error from the consumer ends the program, or is only logged.
    pub(super) exits_on_error: bool,
    /// Each record takes so long that a full poll outlasts its deadline.
    pub(super) is_slow: bool,
    /// While there is trouble, the program fails on one record in this many.
    pub(super) failure_odds: u32,
    pub(super) nodes: usize,
    transaction_version: i16,
}

impl Shape {
    fn random(program: Program) -> Self {
        let subscription =
            pick(&[Subscription::Names, Subscription::Names, Subscription::Pattern, Subscription::Assignment]);
        Self {
            program,
            subscription,
            protocol: pick(&[GroupProtocol::Classic, GroupProtocol::Consumer]),
            topics: &TOPICS[..if subscription == Subscription::Pattern { 3 } else { pick(&[1, 2]) }],
            instances: if subscription == Subscription::Assignment { pick(&[1, 2]) } else { pick(&[1, 1, 2, 2, 3]) },
            exits_on_error: one_in(3),
            is_slow: one_in(6),
            failure_odds: pick(&[8, 30, 200]),
            nodes: pick(&[1, 1, 3]),
            transaction_version: pick(&[1, 2, 2]),
        }
    }

    /// A single node must sync every write, since no replica can make up for what its crash loses.
    pub(super) fn is_durable(&self) -> bool {
        self.nodes == 1
    }

    async fn start(&self) -> Broker {
        let mut builder = Broker::builder().nodes(self.nodes).transaction_version(self.transaction_version);
        builder = builder.set("default.replication.factor", self.nodes).topic(RESULTS, 1);
        builder = builder.set("min.insync.replicas", self.nodes.min(2));
        builder = builder.set("transaction.state.log.min.isr", self.nodes.min(2));
        builder = builder.set("offsets.topic.num.partitions", 1).set("transaction.state.log.num.partitions", 1);
        if self.is_durable() {
            builder = builder.set("log.flush.interval.messages", 1);
        }
        // Only the operator makes topics and runs retention, so that the history has every such change.
        builder = builder.set("auto.create.topics.enable", false).set("log.retention.check.interval.ms", i32::MAX);
        builder = builder.set("log.initial.task.delay.ms", i32::MAX);
        builder = builder.set("offsets.retention.minutes", OFFSETS_RETENTION.as_secs() / 60);
        builder = builder.set("offsets.retention.check.interval.ms", 5000);
        builder = builder.token(SERVICE, SERVICE).token(OPERATOR, OPERATOR).super_user(format!("User:{OPERATOR}"));
        for resource in [AclResource::topic("*"), AclResource::group("*"), AclResource::transactional_id("*")] {
            builder = builder.acl(Acl::allow(format!("User:{SERVICE}"), AclOperation::All, resource));
        }
        builder.start().await.unwrap()
    }
}

pub(super) struct World {
    pub(super) broker: Broker,
    pub(super) shape: Shape,
    journal: Journal<Event>,
    /// It follows the run, to say when a round may end.
    checker: Mutex<Checker>,
    /// The topics that exist, with their numbers of partitions.
    topics: Mutex<BTreeMap<&'static str, i32>>,
    next_id: AtomicU64,
    is_troubled: AtomicBool,
    hung_until: Mutex<Instant>,
}

impl World {
    pub(super) async fn start(program: Program) -> Self {
        let shape = Shape::random(program);
        let world = Self {
            journal: Journal::new(),
            broker: shape.start().await,
            shape,
            checker: Mutex::default(),
            topics: Mutex::default(),
            next_id: AtomicU64::new(0),
            is_troubled: AtomicBool::new(false),
            hung_until: Mutex::new(Instant::now()),
        };
        let has_pattern = world.shape.subscription == Subscription::Pattern;
        world.log(Event::Service { has_pattern, is_exactly_once: program == Program::Processor });
        world.log(Event::Note(format!("{:?}", world.shape)));
        world
    }

    pub(super) fn log(&self, event: Event) {
        match event {
            Event::TopicHas { topic, partitions } => drop(self.topics.lock().unwrap().insert(topic, partitions)),
            Event::Deleting { topic } => drop(self.topics.lock().unwrap().remove(topic)),
            Event::Trouble => self.is_troubled.store(true, Relaxed),
            Event::Calm => self.is_troubled.store(false, Relaxed),
            _ => {}
        }
        self.checker.lock().unwrap().apply(self.journal.elapsed(), &event);
        self.journal.log(event);
    }

    pub(super) fn take_history(&self) -> History {
        self.journal.take()
    }

    /// Whether the service has more to do before the round can end.
    pub(super) fn is_behind(&self) -> bool {
        self.checker.lock().unwrap().is_waiting()
    }

    pub(super) fn has_failed(&self) -> bool {
        self.checker.lock().unwrap().has_failed()
    }

    pub(super) fn new_id(&self) -> u64 {
        self.next_id.fetch_add(1, Relaxed)
    }

    pub(super) fn is_troubled(&self) -> bool {
        self.is_troubled.load(Relaxed)
    }

    /// Makes the program block on every record until `end`.
    pub(super) fn hang(&self, end: Instant) {
        self.log(Event::Hung);
        *self.hung_until.lock().unwrap() = end;
    }

    pub(super) fn hung_until(&self) -> Instant {
        *self.hung_until.lock().unwrap()
    }

    /// `None` is a topic that does not exist.
    pub(super) fn partition_count(&self, topic: &str) -> Option<i32> {
        self.topics.lock().unwrap().get(topic).copied()
    }

    pub(super) fn partitions(&self) -> Vec<TopicPartition> {
        let mut partitions = Vec::new();
        for (&topic, &count) in self.topics.lock().unwrap().iter() {
            partitions.extend((0..count).map(|index| TopicPartition::new(topic, index)));
        }
        partitions
    }

    pub(super) fn client(&self, user: &str) -> ClientBuilder {
        Client::builder().endpoint(self.broker.endpoint()).sasl(Sasl::oauth_bearer(Token::new(user)))
    }

    /// Logs the group's offsets, if its coordinator can tell them at once.
    pub(super) async fn look_at_offsets(&self) {
        for _ in 0..3 {
            let events = self.journal.len();
            let Ok(Ok(offsets)) = timeout(Duration::from_millis(1), self.broker.group_offsets(GROUP)).await else {
                return;
            };
            // An answer that other events have overtaken would be in the wrong place in the history.
            if self.journal.len() == events {
                return self.log(Event::OffsetsSeen(offsets));
            }
        }
    }
}
