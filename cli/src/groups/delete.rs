//! `--delete` and `--delete-offsets`.

use std::io::Write;

use ottla::Admin;
use serde_json::{Value, json};

use super::{Arguments, Kind, Selection, selection};
use crate::{
    failure::{Failures, Result, misuse},
    output::{Output, Table, joined, json_line, json_partition},
};

pub(super) async fn groups(arguments: &Arguments, kind: Kind, admin: &Admin, out: &mut Output) -> Result {
    let mut failures = Failures::default();
    let mut groups = Vec::new();
    // One API deletes groups of every kind. It also reports whatever keeps a group from being described.
    for (id, described) in admin.describe_groups(arguments.groups(kind, admin).await?).await {
        if described.ok().is_none_or(|group| failures.check(kind.check(group)).is_some()) {
            groups.push(id);
        }
    }
    let outcomes = admin.delete_groups(groups).await.into_iter();
    let deleted: Vec<_> = outcomes.filter_map(|(group, outcome)| failures.check(outcome).map(|()| group)).collect();
    let quoted = joined(deleted.iter().map(|group| format!("'{group}'")), ", ");
    if arguments.json {
        json_line(out, &json!({ "deleted": deleted }))?;
    } else if failures.is_empty() {
        writeln!(out, "Deletion of requested {kind} groups ({quoted}) was successful.")?;
    } else if !deleted.is_empty() {
        writeln!(out, "These {kind} groups were deleted successfully: {quoted}")?;
    }
    failures.finish()
}

pub(super) async fn consumer_offsets(arguments: &Arguments, admin: &Admin, out: &mut Output) -> Result {
    let [group] = &arguments.group[..] else { return misuse("--delete-offsets takes one --group") };
    let mut failures = Failures::default();
    let outcomes = admin.delete_group_offsets(group, selection::partitions(admin, &arguments.topic).await?).await;
    let deleted: Vec<_> =
        outcomes.into_iter().filter_map(|(at, outcome)| failures.check(outcome).map(|()| at)).collect();
    if arguments.json {
        let deleted: Value = deleted.iter().map(json_partition).collect();
        json_line(out, &json!({ "group": group, "deleted": deleted }))?;
    } else if !deleted.is_empty() {
        if failures.is_empty() {
            writeln!(out, "Request succeeded for deleting offsets from group {group}.")?;
        }
        let mut table = Table::default();
        table.fitted("TOPIC", 15, deleted.iter().map(|at| at.topic()));
        table.fixed("PARTITION", 10, deleted.iter().map(|at| at.partition()));
        table.fixed("STATUS", 15, deleted.iter().map(|_| "Successful"));
        table.write(out)?;
    }
    failures.finish()
}

pub(super) async fn share_offsets(arguments: &Arguments, admin: &Admin, out: &mut Output) -> Result {
    let [group] = &arguments.group[..] else { return misuse("--delete-offsets takes one --group") };
    let Some(topics) = Option::<Vec<_>>::from_iter(arguments.topic.iter().map(Selection::whole_topic)) else {
        return misuse("a share group's offsets are deleted by topic: give --topic no partitions");
    };
    let mut failures = Failures::default();
    let outcomes = admin.delete_share_group_offsets(group, topics).await.into_iter();
    let deleted: Vec<_> = outcomes.filter_map(|(topic, outcome)| failures.check(outcome).map(|()| topic)).collect();
    if arguments.json {
        json_line(out, &json!({ "group": group, "deleted": deleted }))?;
    } else if !deleted.is_empty() {
        let mut table = Table::default();
        table.fitted("TOPIC", 15, &deleted);
        table.fixed("STATUS", 0, deleted.iter().map(|_| "Successful"));
        table.write(out)?;
    }
    failures.finish()
}
