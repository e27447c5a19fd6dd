//! Applying and checking the changes to settings that a request brings.

use ottla_protocol::{ErrorCode, messages::incremental_alter_configs::AlterableConfig};
use ottla_settings::{Problems, value::list};

use super::{Layers, NodeSettings, Scope, TopicSettings, Values};
use crate::error::Refusal;

pub(crate) const SET: i8 = 0;
pub(super) const DELETE: i8 = 1;
pub(super) const APPEND: i8 = 2;
pub(super) const SUBTRACT: i8 = 3;

/// A change to the settings of one topic, node or group. The controller applies it to the values that it has then, so that two
/// changes at once cannot undo each other.
#[derive(Debug)]
pub(crate) struct Alteration {
    pub(crate) changes: Vec<AlterableConfig>,
    /// Whether the settings that `changes` does not name stay. Otherwise they go back to their defaults.
    pub(crate) keeps_others: bool,
    /// The settings of the node that was asked, with which the result must not conflict.
    pub(crate) broker_settings: Layers,
    pub(crate) validate_only: bool,
}

impl Alteration {
    /// Returns a topic's own settings after the change.
    pub(crate) fn apply_to_topic(&self, present: &Values) -> Result<Values, Refusal> {
        let mut kept = self.kept(present);
        let changed = apply(Scope::Topic, &mut kept, &self.changes)?;
        check_topic_settings(changed, &kept, &self.broker_settings)
    }

    /// Returns the dynamic settings of one node, or of every node, after the change.
    pub(crate) fn apply_to_broker(&self, present: &Values, every_node: bool) -> Result<Values, Refusal> {
        let mut kept = self.kept(present);
        let changed = apply(Scope::Broker, &mut kept, &self.changes)?;
        check_dynamic_settings(changed, &kept, every_node, &self.broker_settings)
    }

    /// Returns the settings of a group, or of a subscription to client metrics, after the change.
    pub(crate) fn apply_to_resource(&self, scope: Scope, present: &Values) -> Result<Values, Refusal> {
        let mut values = self.kept(present);
        let changed = apply(scope, &mut values, &self.changes)?;
        if let Some(name) = changed.keys().find(|name| scope == Scope::Group && scope.find(name).is_none()) {
            return Err(unknown("group", scope, name));
        }
        let mut problems = Problems::default();
        values.extend(scope.check(changed, &mut problems));
        if scope == Scope::Group {
            let broker = NodeSettings::new(self.broker_settings.clone(), 1);
            broker.groups.check_group(&values, &mut problems);
            broker.shares.check_group(&values, &mut problems);
        }
        let code = if scope == Scope::Group { ErrorCode::INVALID_CONFIG } else { ErrorCode::INVALID_REQUEST };
        problems.into_result().map(|()| values).map_err(|problems| Refusal::new(code, problems))
    }

    fn kept(&self, present: &Values) -> Values {
        if self.keeps_others { present.clone() } else { Values::new() }
    }
}

/// Returns a topic's own settings: those that it has `kept`, with the `changed` ones over them.
pub(crate) fn check_topic_settings(changed: Values, kept: &Values, layers: &Layers) -> Result<Values, Refusal> {
    if let Some(name) = changed.keys().find(|name| Scope::Topic.find(name).is_none()) {
        return Err(unknown("topic", Scope::Topic, name));
    }
    let mut problems = Problems::default();
    let mut values = kept.clone();
    values.extend(Scope::Topic.check(changed, &mut problems));
    TopicSettings::new(layers, &values).check_conflicts(&mut problems);
    problems.into_result().map(|()| values).map_err(|problems| Refusal::new(ErrorCode::INVALID_CONFIG, problems))
}

/// Returns the dynamic settings of one node, or of all: those `kept`, with the `changed` ones over them.
fn check_dynamic_settings(
    changed: Values,
    kept: &Values,
    every_node: bool,
    layers: &Layers,
) -> Result<Values, Refusal> {
    if !every_node && changed.contains_key("min.insync.replicas") {
        let message = "Broker-level min.insync.replicas cannot be altered while ELR is enabled. Set it for a topic or \
                       for all nodes";
        return Err(Refusal::new(ErrorCode::INVALID_CONFIG, message));
    }
    if !every_node && changed.contains_key("unclean.leader.election.enable") {
        tracing::warn!("unclean.leader.election.enable has no effect on one node, because the controller elects");
    }
    let mut problems = Problems::default();
    let mut values = kept.clone();
    values.extend(Scope::Broker.check(changed, &mut problems));
    let layers = if every_node {
        Layers { cluster: values.clone(), ..layers.clone() }
    } else {
        Layers { node: values.clone(), ..layers.clone() }
    };
    TopicSettings::new(&layers, &Values::new()).check_conflicts(&mut problems);
    problems.into_result().map(|()| values).map_err(|problems| Refusal::new(ErrorCode::INVALID_REQUEST, problems))
}

/// Kafka's words, and then the name that may have been meant.
fn unknown(kind: &str, scope: Scope, name: &str) -> Refusal {
    let mut advice = Problems::default();
    scope.require(name, &mut advice);
    Refusal::new(ErrorCode::INVALID_CONFIG, format_args!("Unknown {kind} config name: {name} ({advice})"))
}

fn invalid(message: String) -> Refusal {
    Refusal::new(ErrorCode::INVALID_REQUEST, message)
}

/// Takes what is deleted out of `values`, and returns the new values, which are yet to be checked.
fn apply(scope: Scope, values: &mut Values, changes: &[AlterableConfig]) -> Result<Values, Refusal> {
    let mut changed = Values::new();
    for AlterableConfig { name, config_operation, value } in changes {
        let setting = scope.find(name);
        if setting.is_some_and(|setting| !setting.dynamic) {
            return Err(invalid(format!(
                "Cannot update these configs dynamically: [{name}]. Stop the broker, and give it at start"
            )));
        }
        let value = match (*config_operation, value) {
            (DELETE, _) => {
                values.remove(name);
                continue;
            }
            (_, None) => return Err(invalid(format!("{name} has no value"))),
            (SET, Some(value)) => value.clone(),
            (operation @ (APPEND | SUBTRACT), Some(value)) => {
                let not_a_list = || Refusal::new(ErrorCode::INVALID_CONFIG, format!("{name} is not a list"));
                let setting = setting.filter(|setting| setting.kind.is_list()).ok_or_else(not_a_list)?;
                let present = values.get(name).map(String::as_str).or(setting.default).unwrap_or_default();
                edit_list(present, value, operation == APPEND)
            }
            (other, _) => return Err(invalid(format!("{name} has the unknown operation {other}"))),
        };
        changed.insert(name.clone(), value);
    }
    Ok(changed)
}

fn edit_list(present: &str, operand: &str, append: bool) -> String {
    let mut items: Vec<&str> = list(present).collect();
    for item in list(operand) {
        if !append {
            items.retain(|&present| present != item);
        } else if !items.contains(&item) {
            items.push(item);
        }
    }
    items.join(",")
}
