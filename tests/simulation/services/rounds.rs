//! The course of one run: the service's first start, and then rounds of trouble, each followed by a calm in which it
//! must catch up.

use std::{sync::Arc, time::Duration};

use ottla::{ApiKey, ErrorCode, TopicPartition};
use ottla_broker::{Fault, FaultHandle};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::{
    checker::OFFSETS_RETENTION,
    deployment::Deployment,
    history::{Event, History, Stored, value_of},
    operator::{Feed, Operator},
    programs::Program,
    world::{RESULTS, Subscription, World},
};
use crate::{
    chance::{millis, one_in, pause, pick},
    nemesis::{self, Target},
};

const ROUNDS: usize = 2;
const MINUTE: Duration = Duration::from_secs(60);
/// The defaults of the settings with these names.
const MAX_POLL_INTERVAL: Duration = Duration::from_secs(300);
const REQUEST_TIMEOUT_MS: u64 = 30_000;
/// More than a slow program can do within `max.poll.interval.ms`, or a slow processor within its transaction's timeout.
const BACKLOG: usize = 450;

struct Run {
    world: Arc<World>,
    operator: Operator,
    feed: Feed,
    deployment: Deployment,
    /// How many of the processor's results are in the history.
    results_logged: usize,
}

pub(super) async fn run(program: Program) -> Result<History, String> {
    let mut run = Run::open(Arc::new(World::start(program).await)).await?;
    for round in 0..ROUNDS {
        if round > 0 {
            run.interlude().await;
        }
        timeout(10 * MINUTE, run.trouble()).await.map_err(|_| "the operator's call hangs")?;
        run.calm().await?;
        if run.world.has_failed() {
            break;
        }
    }
    run.deployment.stop().await;
    Ok(run.world.take_history())
}

impl Run {
    /// Deploys the service as a new group, on topics that have records already.
    async fn open(world: Arc<World>) -> Result<Self, String> {
        let operator = Operator::new(world.clone()).await;
        let feed = Feed::new(world.clone()).await;
        for (index, topic) in world.shape.topics.iter().enumerate() {
            if !one_in(if index == 0 { 10 } else { 2 }) {
                operator.create(topic).await;
            }
        }
        for partition in world.partitions() {
            feed.write_one(partition).await?;
        }
        let is_clean = !one_in(4);
        // An instance that assigns itself partitions takes the offsets of an earlier one for those of an old group.
        let must_start_together =
            is_clean && world.shape.subscription == Subscription::Assignment && world.shape.instances > 1;
        if !must_start_together && one_in(3) {
            world.log(Event::Note("the next Metadata fails".into()));
            world.broker.inject(Fault::on(ApiKey::METADATA).error(ErrorCode::LEADER_NOT_AVAILABLE));
        }
        let deployment = Deployment::start(&world, if must_start_together { 0 } else { pick(&[0, 3000]) });
        if is_clean {
            sleep(Duration::from_secs(15)).await;
            world.log(Event::OpenedCleanly);
        }
        Ok(Self { world, operator, feed, deployment, results_logged: 0 })
    }

    /// An idle consumer fetches twice a second, which would be most of a run's cost. A slow broker makes waits cheap.
    fn slow_down_fetches(&self) -> FaultHandle {
        self.world.broker.inject(Fault::on(ApiKey::FETCH).delay(Duration::from_secs(10)).until_released())
    }

    /// Lets a long time pass, with a sound cluster.
    async fn interlude(&mut self) {
        let slowness = self.slow_down_fetches();
        match fastrand::u32(..8) {
            0 | 1 => self.downtime(millis(10_000..=120_000)).await,
            2 => self.downtime(OFFSETS_RETENTION + 2 * MINUTE).await,
            3 | 4 => {
                self.world.log(Event::Note("no records come for longer than offsets are kept".into()));
                sleep(OFFSETS_RETENTION + MINUTE).await;
                self.downtime(millis(10_000..=60_000)).await;
            }
            5 => self.hang(MAX_POLL_INTERVAL + OFFSETS_RETENTION + 2 * MINUTE).await,
            _ => {}
        }
        slowness.release();
        self.world.look_at_offsets().await;
    }

    /// Blocks the program for so long that its group may lose its members, and then its offsets.
    async fn hang(&mut self, length: Duration) {
        let end = Instant::now() + length;
        self.world.hang(end);
        while Instant::now() + MINUTE < end {
            self.feed.write_some(2).await;
            sleep(MINUTE).await;
        }
        // The members will commit as soon as they are back, and the checker must see an expiry before that.
        sleep_until(end - Duration::from_millis(1)).await;
        self.world.look_at_offsets().await;
        sleep(MINUTE).await;
    }

    /// Stops every instance for a while, in which topics change and records come.
    async fn downtime(&mut self, length: Duration) {
        self.deployment.restart_all(length);
        for _ in 0..6 {
            sleep(length / 6).await;
            if one_in(3) {
                self.operator.change_a_topic().await;
            }
            self.feed.write_some(fastrand::usize(1..=10)).await;
        }
    }

    async fn trouble(&mut self) {
        let Self { world, operator, feed, deployment, .. } = self;
        world.log(Event::Trouble);
        let until = Instant::now() + millis(20_000..=70_000);
        let records = async {
            if world.shape.is_slow {
                feed.write_some(BACKLOG).await;
            }
            while Instant::now() < until {
                feed.write_some(fastrand::usize(1..=8)).await;
                pause(0..=3000).await;
            }
        };
        let redeploys = async {
            let longest_pause_ms = pick(&[15_000, 40_000, 200_000]);
            while wait_within(until, longest_pause_ms).await {
                let downtime = millis(0..=pick(&[0, 2000, 30_000]));
                if one_in(3) { deployment.restart_all(downtime) } else { deployment.restart_one(downtime) }
            }
        };
        let changes = async {
            let longest_pause_ms = pick(&[10_000, 30_000, 200_000]);
            let changes_acls = one_in(3);
            while wait_within(until, longest_pause_ms).await {
                if changes_acls && one_in(2) { operator.change_acls().await } else { operator.change_a_topic().await }
            }
            operator.restore_acls().await;
        };
        let faults = async {
            if one_in(3) {
                nemesis::make_trouble(target(world), until).await;
            }
        };
        tokio::join!(biased; records, redeploys, changes, faults);
    }

    /// First the service must catch up unprompted, since a new record could wake a consumer that is stuck. Then it must
    /// process and commit one more record in each partition.
    async fn calm(&mut self) -> Result<(), String> {
        let world = self.world.clone();
        world.log(Event::Calm);
        self.deployment.take_up_new_partitions();
        let replicated = world.broker.wait_for_replication().within(2 * MINUTE).await;
        replicated.map_err(|error| format!("the cluster does not recover: {error}"))?;
        let mut readable = Vec::new();
        for topic in world.shape.topics.iter().filter(|topic| world.partition_count(topic).is_some()) {
            for record in world.broker.records(topic).await.map_err(|error| error.to_string())? {
                let partition = record.topic_partition().clone();
                readable.push(Stored { partition, offset: record.offset(), value: value_of(record.value()) });
            }
        }
        world.log(Event::Readable(readable));
        self.catch_up().await;
        for partition in world.partitions() {
            let marker = self.feed.write_one(partition).await?;
            world.log(Event::Marker(marker));
        }
        self.catch_up().await;
        world.log(Event::RoundOver);
        Ok(())
    }

    /// Waits until the checker is content, or has given up.
    async fn catch_up(&mut self) {
        let mut wait = Duration::from_secs(2);
        let mut slowness = None;
        loop {
            sleep(wait).await;
            self.log_results().await;
            self.world.look_at_offsets().await;
            if !self.world.is_behind() || self.world.has_failed() {
                break;
            }
            wait = (wait * 2).min(Duration::from_secs(20));
            if wait > Duration::from_secs(4) {
                slowness.get_or_insert_with(|| self.slow_down_fetches());
            }
        }
        if let Some(slowness) = slowness {
            slowness.release();
        }
    }

    async fn log_results(&mut self) {
        let results = self.world.broker.records(RESULTS).await.unwrap_or_default();
        for result in results.iter().skip(self.results_logged) {
            self.world.log(Event::Processed { value: value_of(result.value()) });
            self.results_logged += 1;
        }
    }
}

/// Pauses for a random time, and says whether that ended before `until`.
async fn wait_within(until: Instant, longest_pause_ms: u64) -> bool {
    tokio::time::timeout_at(until, pause(0..=longest_pause_ms)).await.is_ok() && Instant::now() < until
}

fn target(world: &World) -> Target<'_> {
    let mut partitions = world.partitions();
    partitions.extend(["__consumer_offsets", "__transaction_state"].map(|topic| TopicPartition::new(topic, 0)));
    Target {
        broker: &world.broker,
        partitions,
        apis: crate::nemesis::CONSUMER_APIS,
        is_durable: world.shape.is_durable(),
        request_timeout_ms: REQUEST_TIMEOUT_MS,
        longest_pause_ms: pick(&[2000, 8000]),
        announce: Box::new(|fault| world.log(Event::Disturbed(fault))),
    }
}
