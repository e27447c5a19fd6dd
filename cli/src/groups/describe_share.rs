//! `ottla share-groups --describe`: a group's start offsets, members or state.

use std::{collections::BTreeMap, io::Write};

use ottla::{
    Admin, TopicPartition,
    admin::{GroupDescription, GroupState, MemberDescription, ShareOffset},
};
use serde_json::{Value, json};

use super::{
    Arguments, Kind,
    describe::{assignment, coordinator, group_json},
};
use crate::{
    failure::{Failures, Result, tell},
    output::{Output, Table, json_line, or_dash},
};

type ShareOffsets = BTreeMap<TopicPartition, ShareOffset>;

pub(super) async fn run(arguments: &Arguments, admin: &Admin, out: &mut Output) -> Result {
    let mut failures = Failures::default();
    let mut objects = Vec::new();
    for (id, group) in admin.describe_groups(arguments.groups(Kind::Share, admin).await?).await {
        let Some(group) = failures.check(group) else { continue };
        let Some(group) = failures.check(Kind::Share.check(group)) else { continue };
        let mut rows = None;
        if !arguments.members && arguments.state.is_none() {
            let Some(found) = failures.check(admin.share_group_offsets(&id).await) else { continue };
            rows = Some(found);
        }
        if arguments.json {
            objects.push(group_json(&group, rows.as_ref().map(offsets_json)));
            continue;
        }
        out.flush()?;
        match rows {
            Some(rows) if rows.is_empty() => tell(format_args!("\nShare group '{id}' has no offset information.")),
            Some(rows) => offsets(&id, &rows, arguments.verbose).write(out)?,
            None if arguments.members && group.state() == GroupState::Empty => {
                tell(format_args!("\nShare group '{id}' has no active members."));
            }
            None if arguments.members => members(&group, arguments.verbose).write(out)?,
            None => state(&group, arguments.verbose).write(out)?,
        }
    }
    if arguments.json {
        json_line(out, &objects.into())?;
    }
    failures.finish()
}

fn offsets(group: &str, rows: &ShareOffsets, verbose: bool) -> Table {
    let mut table = Table::default();
    table.fitted("GROUP", 15, rows.keys().map(|_| group));
    table.fitted("TOPIC", 15, rows.keys().map(TopicPartition::topic));
    table.fixed("PARTITION", 10, rows.keys().map(TopicPartition::partition));
    if verbose {
        table.fixed("LEADER-EPOCH", 13, rows.values().map(|row| or_dash(row.leader_epoch())));
    }
    table.fixed("START-OFFSET", 13, rows.values().map(|row| or_dash(row.start_offset())));
    table.fixed("LAG", 0, rows.values().map(|row| or_dash(row.lag())));
    table
}

fn offsets_json(rows: &ShareOffsets) -> Value {
    let objects = rows.iter().map(|(at, row)| {
        json!({ "topic": at.topic(), "partition": at.partition(), "start_offset": row.start_offset(), "lag": row.lag() })
    });
    objects.collect()
}

fn members(group: &GroupDescription, verbose: bool) -> Table {
    let members = || group.members().iter();
    let mut table = Table::default();
    table.fitted("GROUP", 15, members().map(|_| group.id()));
    table.fitted("CONSUMER-ID", 15, members().map(MemberDescription::id));
    table.fitted("HOST", 15, members().map(MemberDescription::host));
    table.fitted("CLIENT-ID", 15, members().map(MemberDescription::client_id));
    table.fixed("#PARTITIONS", 12, members().map(|member| member.assignment().len()));
    if verbose {
        table.fixed("MEMBER-EPOCH", 13, members().map(|member| or_dash(member.epoch())));
    }
    table.fixed("ASSIGNMENT", 0, members().map(|member| assignment(member.assignment())));
    table
}

fn state(group: &GroupDescription, verbose: bool) -> Table {
    let mut table = Table::default();
    table.fitted("GROUP", 15, [group.id()]);
    table.fitted("COORDINATOR (ID)", 25, [coordinator(group)]);
    table.fixed("STATE", 15, [group.state()]);
    if verbose {
        table.fixed("GROUP-EPOCH", 12, [or_dash(group.epoch())]);
        table.fixed("ASSIGNMENT-EPOCH", 17, [or_dash(group.assignment_epoch())]);
    }
    table.fixed("#MEMBERS", 0, [group.members().len()]);
    table
}
