//! Which of the places that can give a setting its value wins.
//!
//! A topic's own value comes first. Then the finer unit wins, and within a unit the narrower scope.

use std::{borrow::Cow, str::FromStr};

use super::{Setting, Values, table::TopicSetting};

/// What a topic's settings say about replication.
#[derive(Debug, Clone, Copy)]
pub(crate) struct ElectionRules {
    pub(crate) min_in_sync: usize,
    pub(crate) unclean_election: bool,
    /// Whether replicas that leave the in-sync set below its minimum stay eligible to lead (KIP-966).
    pub(crate) keeps_eligible: bool,
}

/// Kafka's `ConfigSource`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum ConfigSource {
    Topic = 1,
    /// Altered while running, for this node.
    Node = 2,
    /// Altered while running, for every node.
    Cluster = 3,
    /// Given at start.
    Start = 4,
    Default = 5,
    Logger = 6,
    ClientMetrics = 7,
    Group = 8,
}

/// One place that gives a setting a value.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Synonym<'a> {
    pub(crate) name: &'a str,
    pub(crate) value: &'a str,
    pub(crate) origin: ConfigSource,
}

/// The broker settings of one node, by where they come from.
#[derive(Debug, Clone, Default)]
pub(crate) struct Layers {
    pub(crate) node: Values,
    pub(crate) cluster: Values,
    pub(crate) start: Values,
}

impl Layers {
    /// The settings of a node that has only those given at start.
    pub(crate) fn at_start(start: Values) -> Self {
        Self { start, ..Self::default() }
    }

    /// Kafka copies `min.insync.replicas` into the cluster's dynamic settings (KIP-966), so its tools show it for every
    /// topic. Here the copy is made only to be shown, and a new value at the next start is still obeyed.
    pub(crate) fn as_described(&self) -> Self {
        const NAME: &str = "min.insync.replicas";
        let mut layers = self.clone();
        layers
            .cluster
            .entry(NAME.to_owned())
            .or_insert_with(|| self.start.get(NAME).map_or("1", String::as_str).to_owned());
        layers
    }

    /// The sources of a broker setting, the winner first.
    pub(crate) fn broker_sources<'a>(
        &'a self,
        name: &'a str,
        default: Option<&'a str>,
    ) -> impl Iterator<Item = Synonym<'a>> + use<'a> {
        let layers = [
            (&self.node, ConfigSource::Node),
            (&self.cluster, ConfigSource::Cluster),
            (&self.start, ConfigSource::Start),
        ];
        let set = layers.into_iter().filter_map(move |(values, origin)| Some((values.get(name)?.as_str(), origin)));
        set.chain(default.map(|value| (value, ConfigSource::Default))).map(move |(value, origin)| Synonym {
            name,
            value,
            origin,
        })
    }

    /// The sources of a topic setting, the winner first.
    pub(crate) fn topic_sources<'a>(
        &'a self,
        row: &'a TopicSetting,
        own: &'a Values,
    ) -> impl Iterator<Item = Synonym<'a>> + use<'a> {
        let name = row.setting.name;
        let own = own.get(name).map(|value| Synonym { name, value, origin: ConfigSource::Topic });
        let finest =
            row.as_broker_setting().into_iter().flat_map(|finest| self.broker_sources(finest.name, finest.default));
        // Their defaults equal the topic setting's own, and Kafka does not list them.
        let coarser = row.coarser.iter().flat_map(|(name, _)| self.broker_sources(name, None));
        own.into_iter().chain(finest).chain(coarser)
    }

    /// The value of a topic setting in its own unit, and where it comes from.
    pub(crate) fn topic_value<'a>(
        &'a self,
        row: &'a TopicSetting,
        own: &'a Values,
    ) -> (Option<Cow<'a, str>>, ConfigSource) {
        let Some(source) = self.topic_sources(row, own).next() else {
            return (row.setting.default.map(Cow::Borrowed), ConfigSource::Default);
        };
        let unit_ms = row.coarser.iter().find(|(name, _)| *name == source.name).map(|&(_, unit_ms)| unit_ms);
        let value = match (unit_ms, source.value.parse::<i64>()) {
            // -1 hours is no limit, just as -1 milliseconds is.
            (Some(unit_ms), Ok(count)) if count >= 0 => count.saturating_mul(unit_ms).to_string().into(),
            _ => source.value.into(),
        };
        (Some(value), source.origin)
    }

    /// What the controller obeys for a topic. It has no node, so only the cluster's dynamic settings count.
    pub(crate) fn election_rules(&self, cluster: Values, own: &Values, keeps_eligible: bool) -> ElectionRules {
        let inherited = |name| own.get(name).or(cluster.get(name)).or(self.start.get(name));
        ElectionRules {
            min_in_sync: inherited("min.insync.replicas").and_then(|count| count.parse().ok()).unwrap_or(1),
            unclean_election: inherited("unclean.leader.election.enable").is_some_and(|value| value == "true"),
            keeps_eligible,
        }
    }

    /// A broker setting's value, if it has one.
    pub(super) fn optional<T: FromStr>(&self, setting: &Setting) -> Option<T> {
        self.broker_sources(setting.name, setting.default).next()?.value.parse().ok()
    }

    /// The value of a broker setting that has a default.
    pub(super) fn get<T: FromStr>(&self, setting: &Setting) -> T {
        self.optional(setting).unwrap_or_else(|| unchecked(setting))
    }

    /// The value of a topic setting that has a default.
    pub(super) fn get_for_topic<T: FromStr>(&self, row: &TopicSetting, own: &Values) -> T {
        self.topic_value(row, own).0.and_then(|value| value.parse().ok()).unwrap_or_else(|| unchecked(&row.setting))
    }
}

fn unchecked(setting: &Setting) -> ! {
    unreachable!("{} has a default, and was checked where it entered", setting.name)
}
