//! `ottla consumer-groups --describe`: a group's offsets, members or state.

use std::{cmp::Reverse, io::Write};

use ottla::{
    Admin,
    admin::{GroupDescription, GroupState, MemberDescription, PartitionLag},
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

pub(super) async fn run(arguments: &Arguments, admin: &Admin, out: &mut Output) -> Result {
    let mut failures = Failures::default();
    let mut objects = Vec::new();
    for (id, group) in admin.describe_groups(arguments.groups(Kind::Consumer, admin).await?).await {
        let Some(group) = failures.check(group) else { continue };
        let Some(group) = failures.check(Kind::Consumer.check(group)) else { continue };
        let mut lag = None;
        if !arguments.members && arguments.state.is_none() {
            let Some(rows) = failures.check(admin.group_lag(&id).await) else { continue };
            lag = Some(rows);
        }
        if arguments.json {
            objects.push(group_json(&group, lag.map(|rows| rows.iter().map(lag_json).collect())));
            continue;
        }
        out.flush()?;
        match group.state() {
            GroupState::Empty => tell(format_args!("\nConsumer group '{id}' has no active members.")),
            GroupState::Stable => {}
            _ => tell(format_args!("\nWarning: Consumer group '{id}' is rebalancing.")),
        }
        match lag {
            Some(rows) if rows.is_empty() => {}
            Some(rows) => offsets(&id, rows, arguments.verbose).write(out)?,
            None if arguments.members => members(&group, arguments.verbose).write(out)?,
            None => state(&group, arguments.verbose).write(out)?,
        }
    }
    if arguments.json {
        json_line(out, &objects.into())?;
    }
    failures.finish()
}

fn offsets(group: &str, mut rows: Vec<PartitionLag>, verbose: bool) -> Table {
    // Each member's partitions together, with the busiest member first and those that nobody owns last.
    rows.sort_by_cached_key(|row| {
        let owner = row.owner();
        (Reverse(owner.map(|owner| owner.assignment().len())), owner.map(|owner| owner.id().to_owned()))
    });
    let rows = || rows.iter();
    let mut table = Table::default();
    table.fitted("GROUP", 15, rows().map(|_| group));
    table.fitted("TOPIC", 15, rows().map(|row| row.partition().topic()));
    table.fixed("PARTITION", 10, rows().map(|row| row.partition().partition()));
    if verbose {
        table.fixed("LEADER-EPOCH", 15, rows().map(|row| or_dash(row.committed().and_then(|at| at.leader_epoch()))));
    }
    table.fixed("CURRENT-OFFSET", 15, rows().map(|row| or_dash(row.committed().map(|at| at.offset()))));
    table.fixed("LOG-END-OFFSET", 15, rows().map(|row| or_dash(row.end_offset())));
    table.fixed("LAG", 15, rows().map(|row| or_dash(row.lag())));
    table.fitted("CONSUMER-ID", 15, rows().map(|row| or_dash(row.owner().map(MemberDescription::id))));
    table.fitted("HOST", 15, rows().map(|row| or_dash(row.owner().map(MemberDescription::host))));
    table.fixed("CLIENT-ID", 0, rows().map(|row| or_dash(row.owner().map(MemberDescription::client_id))));
    table
}

fn members(group: &GroupDescription, verbose: bool) -> Table {
    let members = || group.members().iter();
    let mut table = Table::default();
    table.fitted("GROUP", 15, members().map(|_| group.id()));
    table.fitted("CONSUMER-ID", 15, members().map(MemberDescription::id));
    if members().any(|member| member.instance_id().is_some()) {
        table.fitted("GROUP-INSTANCE-ID", 17, members().map(|member| member.instance_id().unwrap_or_default()));
    }
    table.fitted("HOST", 15, members().map(MemberDescription::host));
    table.fitted("CLIENT-ID", 15, members().map(MemberDescription::client_id));
    // Kafka's tool ends the line with the space that would come before the next column.
    table.fixed("#PARTITIONS", if verbose { 15 } else { 16 }, members().map(|member| member.assignment().len()));
    if verbose {
        table.fixed("CURRENT-EPOCH", 15, members().map(|member| or_dash(member.epoch())));
        table.fitted("CURRENT-ASSIGNMENT", 20, members().map(|member| assignment(member.assignment())));
        table.fixed("TARGET-EPOCH", 15, members().map(|_| or_dash(group.assignment_epoch())));
        let targets = members().map(|member| assignment(member.target_assignment().unwrap_or_default()));
        table.fitted("TARGET-ASSIGNMENT", 20, targets);
    }
    table
}

fn state(group: &GroupDescription, verbose: bool) -> Table {
    let mut table = Table::default();
    table.fitted("GROUP", 15, [group.id()]);
    table.fitted("COORDINATOR (ID)", 25, [coordinator(group)]);
    table.fixed("ASSIGNMENT-STRATEGY", 20, [or_dash(group.assignor())]);
    table.fixed("STATE", 20, [group.state()]);
    if verbose {
        table.fixed("GROUP-EPOCH", 15, [or_dash(group.epoch())]);
        table.fixed("TARGET-ASSIGNMENT-EPOCH", 25, [or_dash(group.assignment_epoch())]);
    }
    table.fixed("#MEMBERS", 0, [group.members().len()]);
    table
}

pub(super) fn lag_json(row: &PartitionLag) -> Value {
    json!({
        "topic": row.partition().topic(),
        "partition": row.partition().partition(),
        "current_offset": row.committed().map(|at| at.offset()),
        "log_end_offset": row.end_offset(),
        "lag": row.lag(),
        "consumer_id": row.owner().map(MemberDescription::id),
    })
}
