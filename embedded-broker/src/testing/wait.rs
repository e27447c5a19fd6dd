//! Waiting for a state. Each wait looks again whenever a log or the controller changes, so none polls or sleeps.

use std::{collections::BTreeMap, fmt, pin::Pin, sync::Arc, time::Duration};

use ottla_protocol::{TopicPartition, Uuid, consumed::OwnedRecord};
use tokio::{sync::futures::OwnedNotified, time::Instant};

use super::{
    PartitionState,
    inspection::{ask_group, leaders, offsets},
    shares::{self, StoredPartition},
};
use crate::{
    Broker, Error, ErrorKind,
    broker::BrokerState,
    cluster::Cluster,
    error::Refusal,
    groups::{Group, GroupContext, GroupShard},
};

/// Longer than the default session timeout, which a group may have to sit out.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);

type WaitFuture<'a, T> = Pin<Box<dyn Future<Output = Result<T, Error>> + Send + 'a>>;

/// A wait for some state of a [`Broker`], to be awaited. It fails after 60 seconds, and says what the state was
/// instead.
///
/// The time is tokio's, so [`Broker::advance_clock`] does not use it up, and a paused clock skips it.
#[must_use = "nothing is waited for until this is awaited"]
pub struct Wait<'a, T> {
    broker: &'a Broker,
    goal: String,
    timeout: Duration,
    run: Box<dyn FnOnce(Waiter) -> WaitFuture<'static, T> + Send>,
}

impl<T> Wait<'_, T> {
    /// Fails after this time instead.
    pub fn within(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }
}

impl<'a, T: Send + 'static> IntoFuture for Wait<'a, T> {
    type Output = Result<T, Error>;
    type IntoFuture = WaitFuture<'a, T>;

    fn into_future(self) -> Self::IntoFuture {
        let Self { broker, goal, timeout, run } = self;
        // The broker's task ends when this sender is dropped with the future.
        let (is_awaited, is_abandoned) = tokio::sync::oneshot::channel::<()>();
        let wait = async move |shared: Arc<BrokerState>| {
            let changed = Box::pin(shared.config.environment.next_change());
            let waiter = Waiter { shared, changed, goal, timeout, began: Instant::now() };
            tokio::select! {
                biased;
                _ = is_abandoned => Err(Error::new(ErrorKind::Timeout, "nobody waits any more")),
                outcome = run(waiter) => outcome,
            }
        };
        Box::pin(async move {
            let _is_awaited = is_awaited;
            broker.call(wait).await
        })
    }
}

impl<T> fmt::Debug for Wait<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Wait").field("goal", &self.goal).field("timeout", &self.timeout).finish_non_exhaustive()
    }
}

/// The state that stands in place of the one that is waited for, in words.
struct NotYet(String);

impl From<Refusal> for NotYet {
    fn from(refusal: Refusal) -> Self {
        Self(refusal.to_string())
    }
}

struct Waiter {
    shared: Arc<BrokerState>,
    /// Made before the state is looked at, so that no change is missed.
    changed: Pin<Box<OwnedNotified>>,
    goal: String,
    timeout: Duration,
    began: Instant,
}

impl Waiter {
    fn cluster(&self) -> Result<Arc<Cluster>, NotYet> {
        let cluster = self.shared.cluster().map_err(|error| NotYet(error.to_string()))?;
        // Otherwise a test could see a decision here, and then meet a node that has not applied it.
        if cluster.is_up_to_date() { Ok(cluster) } else { Err(NotYet("the nodes are applying a decision".into())) }
    }

    /// Gives what was found, or waits until it is worth looking again.
    async fn check_or_wait<T>(&mut self, found: Result<T, NotYet>) -> Result<Option<T>, Error> {
        let state = match found {
            Ok(found) => return Ok(Some(found)),
            Err(NotYet(state)) => state,
        };
        let left = self.timeout.saturating_sub(self.began.elapsed());
        if left.is_zero() {
            return Err(Error::new(
                ErrorKind::Timeout,
                format!("waited {:?} for {}, but {state}", self.timeout, self.goal),
            ));
        }
        // When the time is up there is one more look, since not all that the message may say is announced.
        let _ = tokio::time::timeout(left, &mut self.changed).await;
        self.changed.set(self.shared.config.environment.next_change());
        Ok(None)
    }
}

/// Makes a [`Wait`] that evaluates `$look` with the cluster until it gives `Ok`.
macro_rules! wait {
    ($broker:expr, $goal:expr, |$cluster:ident| $look:expr) => {
        Wait {
            broker: $broker,
            goal: $goal,
            timeout: DEFAULT_TIMEOUT,
            run: Box::new(move |mut waiter: Waiter| {
                Box::pin(async move {
                    loop {
                        let found = match waiter.cluster() {
                            Ok($cluster) => $look,
                            Err(is_down) => Err(is_down),
                        };
                        if let Some(found) = waiter.check_or_wait(found).await? {
                            return Ok(found);
                        }
                    }
                })
            }),
        }
    };
}

impl Broker {
    /// Waits until a group has exactly this many members, and each has been given its partitions. With 0 it waits
    /// until the group is empty.
    ///
    /// A member finds its starting offsets after that. So one that starts at `latest` can still miss the next record.
    pub fn wait_for_stable_group(&self, group: &str, members: usize) -> Wait<'_, ()> {
        let goal = format!("the group {group} to be stable with {members} member(s)");
        let group = group.to_owned();
        wait!(self, goal, |cluster| stable_group(&cluster, &group, members).await)
    }

    /// Waits until a group has committed past every record of a topic that a `read_committed` consumer can read.
    pub fn wait_for_zero_lag(&self, group: &str, topic: &str) -> Wait<'_, ()> {
        let goal = format!("the group {group} to have no lag on {topic}");
        let group = group.to_owned();
        let topic = topic.to_owned();
        wait!(self, goal, |cluster| zero_lag(&cluster, &group, &topic).await)
    }

    /// Waits until a share group has finished with every record of a topic: each is accepted or archived, and that is
    /// stored. Records before the group's start offset do not count.
    pub fn wait_for_drained(&self, group: &str, topic: &str) -> Wait<'_, ()> {
        let goal = format!("the share group {group} to drain {topic}");
        let group = group.to_owned();
        let topic = topic.to_owned();
        wait!(self, goal, |cluster| drained(&cluster, &group, &topic).await)
    }

    /// Waits until a group has committed past the record at `offset`. Whatever a service does before it commits has
    /// then been done, so this is the moment to assert that something did not happen.
    pub fn wait_for_commit(&self, group: &str, partition: impl Into<TopicPartition>, offset: i64) -> Wait<'_, ()> {
        let group = group.to_owned();
        let partition = partition.into();
        let goal = format!("the group {group} to commit past offset {offset} of {partition}");
        wait!(self, goal, |cluster| commit(&cluster, &group, &partition, offset).await)
    }

    /// Waits until a topic has at least `count` committed records, and gives them as [`records`](Self::records) does.
    pub fn wait_for_records(&self, topic: &str, count: usize) -> Wait<'_, Vec<OwnedRecord>> {
        let goal = format!("{count} record(s) in {topic}");
        let topic = topic.to_owned();
        let mut counter = RecordCounter::default();
        wait!(self, goal, |cluster| counter.reaches(&cluster, &topic, count).await)
    }

    /// Waits until exactly these nodes are a partition's in-sync replicas.
    pub fn wait_for_in_sync(
        &self,
        partition: impl Into<TopicPartition>,
        node_ids: impl IntoIterator<Item = i32>,
    ) -> Wait<'_, ()> {
        let partition = partition.into();
        let mut node_ids = Vec::from_iter(node_ids);
        node_ids.sort_unstable();
        let goal = format!("the in-sync replicas of {partition} to be {node_ids:?}");
        wait!(self, goal, |cluster| in_sync(&cluster, &partition, &node_ids))
    }

    /// Waits until every partition has a leader, and every replica on a running node is in sync and level with it.
    pub fn wait_for_replication(&self) -> Wait<'_, ()> {
        wait!(self, "every replica to catch up".into(), |cluster| replication(&cluster))
    }
}

async fn stable_group(cluster: &Cluster, group: &str, wanted: usize) -> Result<(), NotYet> {
    let describe = |shard: &GroupShard, context: &GroupContext, id: &str| match shard.group(id)? {
        Group::Consumer(group) => {
            let group = group.described(id, context);
            Some((group.group_state, Vec::from_iter(group.members.into_iter().map(|member| member.client_id))))
        }
        Group::Share(group) => {
            let group = group.described(id, context.image);
            let is_assigned = group.members.iter().all(|member| member.member_epoch == group.group_epoch);
            let state = if is_assigned { group.group_state } else { "Assigning".to_owned() };
            Some((state, Vec::from_iter(group.members.into_iter().map(|member| member.client_id))))
        }
        Group::Classic(group) => {
            let group = group.described();
            Some((group.group_state, Vec::from_iter(group.members.into_iter().map(|member| member.client_id))))
        }
    };
    match ask_group(cluster, group, describe).await? {
        None if wanted == 0 => Ok(()),
        None => Err(NotYet("no client has joined it".into())),
        Some((state, clients)) if clients.len() == wanted && (wanted == 0 || state == "Stable") => Ok(()),
        Some((state, clients)) => {
            Err(NotYet(format!("it is {state} with {}, of the clients {clients:?}", clients.len())))
        }
    }
}

async fn zero_lag(cluster: &Cluster, group: &str, topic: &str) -> Result<(), NotYet> {
    let committed = offsets(cluster, group).await?;
    let mut lagging = Vec::new();
    for replica in leaders(cluster, topic)? {
        let name = &replica.partition;
        let position = replica.position();
        let offset = committed.get(name).copied();
        // Markers and aborted records at the end are no lag, since no consumer commits past them.
        let unread = offset.unwrap_or(0).max(position.log_start)..position.last_stable;
        if position.high_watermark < position.log_end {
            lagging.push(format!("{name} is replicated up to {} of {}", position.high_watermark, position.log_end));
        } else if !replica.records(unread, true, 1).await?.is_empty() {
            let offset = offset.map_or("nothing".into(), |offset| offset.to_string());
            lagging.push(format!("{name} ends at {} and has {offset} committed", position.last_stable));
        }
    }
    if lagging.is_empty() { Ok(()) } else { Err(NotYet(lagging.join(", and "))) }
}

async fn drained(cluster: &Cluster, group: &str, topic: &str) -> Result<(), NotYet> {
    for StoredPartition { leader, state, is_read_committed } in shares::stored(cluster, group, topic).await? {
        let name = &leader.partition;
        let position = leader.position();
        if position.high_watermark < position.log_end {
            return Err(NotYet(format!(
                "{name} is replicated up to {} of {}",
                position.high_watermark, position.log_end
            )));
        }
        // Markers and aborted records need no acknowledgement. One record more than are finished is enough to tell.
        let unread = state.start_offset.max(position.log_start)..position.visible_end(is_read_committed);
        let records = leader.records(unread, is_read_committed, state.finished_count() as usize + 1).await?;
        let is_finished = |offset| state.runs().any(|run| run.state.is_finished() && run.offsets.contains(&offset));
        if let Some(offset) = records.iter().map(OwnedRecord::offset).find(|offset| !is_finished(*offset)) {
            return Err(NotYet(format!("offset {offset} of {name} is not finished")));
        }
    }
    Ok(())
}

async fn commit(cluster: &Cluster, group: &str, partition: &TopicPartition, offset: i64) -> Result<(), NotYet> {
    match offsets(cluster, group).await?.get(partition) {
        Some(&committed) if committed > offset => Ok(()),
        Some(committed) => Err(NotYet(format!("its offset there is {committed}"))),
        None => Err(NotYet("it has committed nothing there".into())),
    }
}

fn in_sync(cluster: &Cluster, partition: &TopicPartition, wanted: &[i32]) -> Result<(), NotYet> {
    let in_sync = PartitionState::of(cluster, partition)?.in_sync_replicas();
    if in_sync == wanted { Ok(()) } else { Err(NotYet(format!("they are {in_sync:?}"))) }
}

fn replication(cluster: &Cluster) -> Result<(), NotYet> {
    let topics: Vec<_> = cluster.controller.image().topics().cloned().collect();
    for topic in topics {
        for index in 0..topic.partitions.len() as i32 {
            let name = TopicPartition::new(topic.name.as_str(), index);
            let state = PartitionState::of(cluster, &name)?;
            if !state.is_replicated() {
                let ends: BTreeMap<_, _> =
                    state.replicas().iter().filter_map(|&id| Some((id, state.log_end(id)?))).collect();
                let leader = state.leader().map_or("no leader".into(), |id| format!("the leader {id}"));
                return Err(NotYet(format!(
                    "{name} has {leader}, {:?} in sync, and the log ends {ends:?}",
                    state.in_sync_replicas()
                )));
            }
        }
    }
    Ok(())
}

/// The records of a topic so far, so that each look reads only what is new.
#[derive(Default)]
struct RecordCounter(BTreeMap<i32, PartitionRecords>);

#[derive(Default)]
struct PartitionRecords {
    /// If this changes, the log may hold other records.
    origin: (Uuid, Option<i32>, i64),
    next_offset: i64,
    records: Vec<OwnedRecord>,
}

impl RecordCounter {
    async fn reaches(&mut self, cluster: &Cluster, topic: &str, count: usize) -> Result<Vec<OwnedRecord>, NotYet> {
        let leaders = leaders(cluster, topic)?;
        let mut unstable = 0;
        self.0.split_off(&(leaders.len() as i32));
        for replica in leaders {
            let position = replica.position();
            let counted = self.0.entry(replica.partition.partition()).or_default();
            let origin = (replica.topic_id, position.leader_epoch, position.log_start);
            if counted.origin != origin {
                *counted = PartitionRecords { origin, next_offset: position.log_start, records: Vec::new() };
            }
            counted.records.extend(replica.records(counted.next_offset..position.last_stable, true, usize::MAX).await?);
            counted.next_offset = counted.next_offset.max(position.last_stable);
            unstable += position.log_end - position.last_stable;
        }
        match self.0.values().map(|counted| counted.records.len()).sum::<usize>() {
            found if found >= count => {
                Ok(std::mem::take(&mut self.0).into_values().flat_map(|it| it.records).collect())
            }
            found if unstable == 0 => Err(NotYet(format!("it has {found}"))),
            found => {
                Err(NotYet(format!("it has {found}, and {unstable} more offset(s) are not committed or replicated")))
            }
        }
    }
}
