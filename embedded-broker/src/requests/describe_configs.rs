//! DescribeConfigs: the settings of a topic, a node or a group, each with where its value comes from.

use ottla_protocol::{
    ErrorCode, Uuid,
    messages::describe_configs::{
        DescribeConfigsRequest, DescribeConfigsResource, DescribeConfigsResourceResult as Entry,
        DescribeConfigsResponse, DescribeConfigsResult, DescribeConfigsSynonym,
    },
    validate_topic_name,
};

use super::{Call, Serve, keep_distinct};
use crate::{
    error::Refusal,
    metadata::EVERY_NODE,
    settings::{
        BROKER_LOGGER, ConfigSource, INTERNAL_SEGMENT_BYTES, Layers, Scope, Setting, Synonym, TOPIC_SETTINGS,
        ValueType, Values, is_unlisted, typed_broker_settings,
    },
};

pub(super) const TOPIC: i8 = Scope::Topic as i8;

/// What a request means by a resource's type and name.
pub(super) enum Resource<'a> {
    Topic(&'a str),
    /// This node's id, or `EVERY_NODE`.
    Broker(i32),
    /// Those of this node.
    Loggers,
    /// A group, or a subscription to client metrics. Neither needs to exist.
    Other(Scope, &'a str),
}

impl<'a> Resource<'a> {
    pub(super) fn parse(call: &Call<'_>, kind: i8, name: &'a str) -> Result<Self, Refusal> {
        let invalid = |message| Err(Refusal::new(ErrorCode::INVALID_REQUEST, message));
        match Scope::of_resource_type(kind) {
            Some(Scope::Topic) => Ok(validate_topic_name(name).map(|()| Self::Topic(name))?),
            Some(Scope::Broker) if name.is_empty() => Ok(Self::Broker(EVERY_NODE)),
            Some(Scope::Broker) if name == call.node.id.to_string() => Ok(Self::Broker(call.node.id)),
            Some(Scope::Broker) => {
                invalid(format!("Unexpected broker id, expected {}, but received {name}", call.node.id))
            }
            Some(_) if name.is_empty() => invalid("Default resources of this type are not allowed.".to_owned()),
            Some(scope) => Ok(Self::Other(scope, name)),
            None if kind != BROKER_LOGGER => invalid(format!("Unknown resource type {kind}")),
            None if name.is_empty() => invalid("Broker id must not be empty".to_owned()),
            None => Self::parse(call, Scope::Broker as i8, name).map(|_| Self::Loggers),
        }
    }
}

impl Serve for DescribeConfigsRequest {
    async fn serve(mut self, call: &mut Call<'_>) -> DescribeConfigsResponse {
        keep_distinct(&mut self.resources, |resource| (resource.resource_type, resource.resource_name.clone()));
        let results = self.resources.into_iter().map(|resource| {
            let mut entries = describe(call, &resource);
            if let Ok(entries) = &mut entries {
                if let Some(names) = resource.configuration_keys.as_ref().filter(|names| !names.is_empty()) {
                    entries.retain(|entry| names.contains(&entry.name));
                }
                if !self.include_synonyms {
                    for entry in entries.iter_mut() {
                        entry.synonyms.clear();
                    }
                }
            }
            result(resource, entries)
        });
        DescribeConfigsResponse { results: results.collect(), ..Default::default() }
    }

    fn refuse(self, _: &Call<'_>, error: ErrorCode) -> DescribeConfigsResponse {
        let results = self.resources.into_iter().map(|resource| result(resource, Err(error.into())));
        DescribeConfigsResponse { results: results.collect(), ..Default::default() }
    }

    fn topics(&self) -> impl Iterator<Item = (&str, Uuid)> {
        let topics = self.resources.iter().filter(|resource| resource.resource_type == TOPIC);
        topics.map(|resource| (resource.resource_name.as_str(), Uuid::ZERO))
    }
}

fn describe(call: &Call<'_>, resource: &DescribeConfigsResource) -> Result<Vec<Entry>, Refusal> {
    let layers = &call.node.settings().layers.as_described();
    Ok(match Resource::parse(call, resource.resource_type, &resource.resource_name)? {
        Resource::Topic(name) => {
            let topic = call.node.image().find(name, None)?.clone();
            topic_entries(layers, &topic.settings).collect()
        }
        Resource::Broker(EVERY_NODE) => {
            let shared = Layers { cluster: layers.cluster.clone(), ..Layers::default() };
            layers
                .cluster
                .keys()
                .filter_map(|name| Some(broker_entry(&shared, name, Scope::Broker.find(name)?)))
                .collect()
        }
        Resource::Other(scope, name) => {
            let own = call.node.image().resource_settings(scope, name).cloned().unwrap_or_default();
            let listed = scope.all().into_iter().filter(|it| !is_unlisted(it.name) || own.contains_key(it.name));
            listed.map(|setting| resource_entry(layers, scope, setting, &own)).collect()
        }
        Resource::Loggers => call.node.loggers.lock().levels().map(logger_entry).collect(),
        Resource::Broker(node_id) => {
            // The builder and the system decide these as often as a setting does.
            let mut layers = layers.clone();
            layers.start.extend(["node.id", "broker.id"].map(|name| (name.to_owned(), node_id.to_string())));
            let addresses = call.peer.route.listener_settings(node_id).into_iter().flatten();
            layers.start.extend(["listeners", "advertised.listeners"].map(str::to_owned).into_iter().zip(addresses));
            let layers = &layers;
            // Of the settings that are never read, only those that somebody set are worth a line.
            let mut names: Vec<&str> = typed_broker_settings().map(|setting| setting.name).collect();
            names.extend(
                [&layers.start, &layers.cluster, &layers.node].into_iter().flat_map(Values::keys).map(String::as_str),
            );
            names.sort_unstable();
            names.dedup();
            names.into_iter().filter_map(|name| Some(broker_entry(layers, name, Scope::Broker.find(name)?))).collect()
        }
    })
}

pub(super) fn topic_entries(layers: &Layers, own: &Values) -> impl Iterator<Item = Entry> {
    let listed = TOPIC_SETTINGS
        .iter()
        .filter(|row| row.setting.name != INTERNAL_SEGMENT_BYTES || own.contains_key(INTERNAL_SEGMENT_BYTES));
    listed.map(|row| {
        let (value, origin) = layers.topic_value(row, own);
        Entry {
            value: value.map(Into::into),
            config_source: origin as i8,
            ..entry(row.setting.name, row.setting, layers.topic_sources(row, own))
        }
    })
}

fn resource_entry(layers: &Layers, scope: Scope, setting: Setting, own: &Values) -> Entry {
    let name = setting.name;
    let origin = if scope == Scope::Group { ConfigSource::Group } else { ConfigSource::ClientMetrics };
    let own = own.get(name).map(|value| Synonym { name, value, origin });
    let broker_name = format!("group.{name}");
    let inherits = scope == Scope::Group && Scope::Broker.find(&broker_name).is_some();
    let inherited = layers.broker_sources(&broker_name, setting.default).filter(|_| inherits);
    let entry = entry(name, setting, own.into_iter().chain(inherited));
    Entry { value: entry.value.or(setting.default.map(str::to_owned)), ..entry }
}

fn logger_entry((name, level): (&str, &str)) -> Entry {
    let config_source = ConfigSource::Logger as i8;
    let documentation = Some(String::new());
    Entry { name: name.to_owned(), value: Some(level.to_owned()), config_source, documentation, ..Default::default() }
}

fn broker_entry(layers: &Layers, name: &str, setting: Setting) -> Entry {
    entry(name, setting, layers.broker_sources(name, setting.default))
}

fn entry<'a>(name: &str, setting: Setting, sources: impl Iterator<Item = Synonym<'a>>) -> Entry {
    let is_sensitive = matches!(setting.kind, ValueType::Opaque);
    let synonym = |source: Synonym| DescribeConfigsSynonym {
        name: source.name.to_owned(),
        value: (!is_sensitive).then(|| source.value.to_owned()),
        source: source.origin as i8,
    };
    let synonyms: Vec<_> = sources.map(synonym).collect();
    Entry {
        name: name.to_owned(),
        value: synonyms.first().and_then(|winner| winner.value.clone()),
        read_only: !setting.dynamic,
        config_source: synonyms.first().map_or(ConfigSource::Default as i8, |winner| winner.source),
        is_sensitive,
        synonyms,
        config_type: setting.wire_type(),
        documentation: None,
    }
}

fn result(resource: DescribeConfigsResource, mut entries: Result<Vec<Entry>, Refusal>) -> DescribeConfigsResult {
    let configs = entries.as_mut().map(std::mem::take).unwrap_or_default();
    let (error_code, error_message) = Refusal::fields(entries);
    let DescribeConfigsResource { resource_type, resource_name, .. } = resource;
    DescribeConfigsResult { error_code, error_message, resource_type, resource_name, configs }
}
