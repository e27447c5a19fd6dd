//! `--reset-offsets`.

use std::{collections::BTreeMap, path::PathBuf};

use clap::ArgGroup;
use ottla::{
    Admin, ErrorCode, TopicPartition,
    admin::{GroupState, ResetTo, ShareOffset},
};
use serde_json::json;

use super::{
    Kind,
    plan_file::{self, Plan},
    selection,
};
use crate::{
    failure::{Failures, Result, misuse, tell},
    output::{Output, Table, json_line},
    times::{parse_datetime, parse_time_ago},
};

#[derive(Debug, clap::Args)]
#[group(id = "resetting", multiple = true, conflicts_with_all = ["list", "describe", "delete", "delete_offsets"])]
#[command(next_help_heading = "Resetting", group(ArgGroup::new("destination")))]
pub(super) struct Arguments {
    /// Every partition that the group has an offset in.
    #[arg(long, conflicts_with = "topic")]
    all_topics: bool,

    /// To the first record.
    #[arg(long, group = "destination")]
    to_earliest: bool,

    /// To the end.
    #[arg(long, group = "destination")]
    to_latest: bool,

    /// To the group's own offset, or else the end.
    #[arg(long, group = "destination")]
    to_current: bool,

    /// To this offset, or the nearer end of the partition.
    #[arg(long, value_name = "OFFSET", group = "destination", allow_negative_numbers = true)]
    to_offset: Option<i64>,

    /// Forward by this many offsets, or back if it is negative.
    #[arg(long, value_name = "COUNT", group = "destination", allow_negative_numbers = true)]
    shift_by: Option<i64>,

    /// To the first record from this time on, such as 2025-01-31T09:30:00.000. It is UTC unless it has an offset.
    #[arg(long, value_name = "TIME", group = "destination", value_parser = parse_datetime)]
    to_datetime: Option<i64>,

    /// To the first record from this long ago, such as PT1H30M or P2D.
    #[arg(long, value_name = "DURATION", group = "destination", value_parser = parse_time_ago)]
    by_duration: Option<i64>,

    /// To the offsets in a CSV file, as --export prints it.
    #[arg(long, value_name = "FILE", group = "destination")]
    from_file: Option<PathBuf>,

    /// Commits the new offsets.
    #[arg(long)]
    execute: bool,

    /// Only shows the new offsets.
    #[arg(long, conflicts_with = "execute")]
    dry_run: bool,

    /// Prints the new offsets as CSV.
    #[arg(long, conflicts_with = "json")]
    export: bool,
}

impl Arguments {
    fn destination(&self) -> ResetTo {
        let ends = [(self.to_earliest, ResetTo::Earliest), (self.to_latest, ResetTo::Latest)];
        (ends.into_iter().find_map(|(given, end)| given.then_some(end)))
            .or(self.to_offset.map(ResetTo::Offset))
            .or(self.shift_by.map(ResetTo::ShiftBy))
            .or(self.to_datetime.or(self.by_duration).map(ResetTo::TimestampMs))
            .unwrap_or(ResetTo::Current)
    }
}

pub(super) async fn run(arguments: &super::Arguments, kind: Kind, admin: &Admin, out: &mut Output) -> Result {
    let reset = &arguments.reset;
    let only_group = if let [group] = &arguments.group[..] { Some(&**group) } else { None };
    if !reset.all_topics && arguments.topic.is_empty() && reset.from_file.is_none() {
        return misuse("--reset-offsets needs --topic or --all-topics");
    }
    let file = reset.from_file.as_deref().map(|path| plan_file::read(path, only_group)).transpose()?;
    let mut failures = Failures::default();
    let mut plan = Plan::new();
    for group in arguments.groups(kind, admin).await? {
        let offsets =
            failures.check(reset_group(arguments, kind, admin, &group, file.as_ref()).await).unwrap_or_default();
        plan.extend(
            offsets.into_iter().filter_map(|(at, offset)| Some(((group.clone(), at), failures.check(offset)?))),
        );
    }
    if arguments.json {
        let objects = plan.iter().map(|((group, at), offset)| {
            json!({ "group": group, "topic": at.topic(), "partition": at.partition(), "new_offset": offset })
        });
        json_line(out, &objects.collect())?;
    } else if reset.export {
        plan_file::write(&plan, only_group.is_none(), out)?;
    } else if !plan.is_empty() {
        let mut table = Table::default();
        table.fitted("GROUP", 15, plan.keys().map(|(group, _)| group));
        table.fitted("TOPIC", 15, plan.keys().map(|(_, at)| at.topic()));
        table.fixed("PARTITION", 10, plan.keys().map(|(_, at)| at.partition()));
        table.fixed("NEW-OFFSET", 0, plan.values());
        table.write(out)?;
    }
    if !reset.execute && !reset.dry_run && !plan.is_empty() {
        tell("Nothing was changed: add --execute to commit these offsets.");
    }
    failures.finish()
}

/// Changes nothing unless every partition's new offset can be found.
async fn reset_group(
    arguments: &super::Arguments,
    kind: Kind,
    admin: &Admin,
    group: &str,
    file: Option<&Plan>,
) -> Result<Vec<(TopicPartition, ottla::Result<i64>)>> {
    match admin.describe_group(group).await {
        Ok(described) => {
            if kind.check(described)?.state() != GroupState::Empty {
                return Err(format!("cannot reset group {group:?} while it has members: stop them first").into());
            }
        }
        Err(error) if error.code() == Some(ErrorCode::GROUP_ID_NOT_FOUND) => {}
        Err(error) => return Err(error.into()),
    }
    let share_offsets = if kind == Kind::Share { admin.share_group_offsets(group).await? } else { BTreeMap::new() };
    let mut partitions = selection::partitions(admin, &arguments.topic).await?;
    match kind {
        _ if !arguments.reset.all_topics => {}
        Kind::Consumer => partitions.extend(admin.group_offsets(group).await?.into_keys()),
        Kind::Share => partitions.extend(share_offsets.keys().cloned()),
    }
    let mut targets: Vec<_> = match file {
        Some(file) => {
            let wanted = |at: &TopicPartition| arguments.topic.is_empty() || partitions.contains(at);
            let rows = file.iter().filter(|((of, at), _)| of == group && wanted(at));
            rows.map(|((_, at), &offset)| (at.clone(), ResetTo::Offset(offset))).collect()
        }
        None => partitions.into_iter().map(|at| (at, arguments.reset.destination())).collect(),
    };
    if targets.is_empty() && !arguments.all_groups {
        let holder = if file.is_some() { "the file" } else { "the cluster" };
        return Err(format!("{holder} has no offsets of group {group:?} to reset").into());
    }
    if kind == Kind::Share {
        for (at, target) in &mut targets {
            *target = from_start_offset(*target, at, share_offsets.get(at).and_then(ShareOffset::start_offset))?;
        }
    }
    let planned = admin.plan_offset_reset(group, targets).await.all()?;
    if !arguments.reset.execute {
        return Ok(planned.into_iter().map(|(at, offset)| (at, Ok(offset))).collect());
    }
    let committed = match kind {
        Kind::Consumer => admin.set_group_offsets(group, planned.clone()).await,
        Kind::Share => admin.set_share_group_offsets(group, planned.clone()).await,
    };
    let outcomes = committed.into_iter().zip(planned.into_values());
    Ok(outcomes.map(|((at, outcome), offset)| (at, outcome.map(|()| offset))).collect())
}

/// A share group has no committed offset, so a target that counts from there counts from its start offset.
fn from_start_offset(target: ResetTo, at: &TopicPartition, start_offset: Option<i64>) -> Result<ResetTo> {
    Ok(match (target, start_offset) {
        (ResetTo::Current, start) => start.map_or(ResetTo::Latest, ResetTo::Offset),
        (ResetTo::ShiftBy(count), Some(start)) => ResetTo::Offset(start.saturating_add(count)),
        (ResetTo::ShiftBy(_), None) => return Err(format!("the group has no offset in {at} to shift").into()),
        (target, _) => target,
    })
}
