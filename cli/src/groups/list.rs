//! `--list`.

use std::{fmt::Display, io::Write};

use ottla::{
    Admin,
    admin::{GroupListing, GroupState, GroupType},
};
use serde_json::json;

use super::{Arguments, Kind};
use crate::{
    failure::{Result, misuse},
    output::{Output, Table, joined, json_line},
};

const TYPES: [GroupType; 2] = [GroupType::Classic, GroupType::Consumer];
const STATES: [GroupState; 7] = {
    use GroupState::*;
    [Empty, PreparingRebalance, CompletingRebalance, Assigning, Reconciling, Stable, Dead]
};
const SHARE_STATES: [GroupState; 3] = [GroupState::Empty, GroupState::Stable, GroupState::Dead];

/// The choices that a flag names, or all of them if it names none.
fn chosen<T: Display + Copy>(flag: &str, names: Option<&[String]>, choices: &[T]) -> Result<Vec<T>> {
    let Some(names @ [_, ..]) = names else { return Ok(choices.to_vec()) };
    let find = |name: &String| match choices.iter().find(|choice| choice.to_string().eq_ignore_ascii_case(name.trim()))
    {
        Some(choice) => Ok(*choice),
        None => misuse(format_args!("{flag} {name}: expected one of {}", joined(choices, ", "))),
    };
    names.iter().map(find).collect()
}

pub(super) async fn consumer_groups(
    arguments: &Arguments,
    type_names: Option<&[String]>,
    admin: &Admin,
    out: &mut Output,
) -> Result {
    let states = chosen("--state", arguments.state.as_deref(), &STATES)?;
    let types = chosen("--type", type_names, &TYPES)?;
    let mut groups = Kind::Consumer.list(admin).await?;
    groups.retain(|group| (states == STATES || states.contains(&group.state())) && types.contains(&group.group_type()));
    if arguments.json || (arguments.state.is_none() && type_names.is_none()) {
        return write_plain(&groups, arguments.json, out);
    }
    let mut table = Table::default();
    let longest = groups.iter().map(|group| group.id().chars().count()).fold(15, usize::max);
    table.fixed("GROUP", longest + 10, groups.iter().map(GroupListing::id));
    if type_names.is_some() {
        table.fixed("TYPE", 20, groups.iter().map(GroupListing::group_type));
    }
    if arguments.state.is_some() {
        table.fixed("STATE", 20, groups.iter().map(GroupListing::state));
    }
    Ok(table.lines().try_for_each(|line| writeln!(out, "{line}"))?)
}

pub(super) async fn share_groups(arguments: &Arguments, admin: &Admin, out: &mut Output) -> Result {
    let states = chosen("--state", arguments.state.as_deref(), &SHARE_STATES)?;
    let mut groups = Kind::Share.list(admin).await?;
    groups.retain(|group| states == SHARE_STATES || states.contains(&group.state()));
    if arguments.json || arguments.state.is_none() {
        return write_plain(&groups, arguments.json, out);
    }
    let mut table = Table::default();
    table.fitted("GROUP", 15, groups.iter().map(GroupListing::id));
    table.fixed("STATE", 0, groups.iter().map(GroupListing::state));
    Ok(table.lines().try_for_each(|line| writeln!(out, "{line}"))?)
}

/// Writes JSON, or only the names.
fn write_plain(groups: &[GroupListing], as_json: bool, out: &mut Output) -> Result {
    if !as_json {
        return Ok(groups.iter().try_for_each(|group| writeln!(out, "{}", group.id()))?);
    }
    let objects = groups.iter().map(|group| {
        json!({ "group": group.id(), "type": group.group_type().to_string(), "state": group.state().to_string() })
    });
    Ok(json_line(out, &objects.collect())?)
}
