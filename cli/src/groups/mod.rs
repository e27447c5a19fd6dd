//! `ottla consumer-groups` and `ottla share-groups`: the counterparts of Kafka's two tools, which have the same flags.

mod delete;
mod describe;
mod describe_consumer;
mod describe_share;
mod kind;
mod list;
mod plan_file;
mod reset;
mod selection;
mod watch;

use std::time::Duration;

use clap::ArgGroup;
use ottla::Admin;

use self::{kind::Kind, selection::Selection};
use crate::{
    connection::Connection,
    failure::{Result, misuse},
    output::Output,
};

#[derive(Debug, clap::Args)]
#[command(group(ArgGroup::new("action").required(true)), group(ArgGroup::new("groups").conflicts_with("list")))]
pub(crate) struct Arguments {
    /// Lists the groups.
    #[arg(long, group = "action")]
    list: bool,

    /// Shows each partition's offset and lag.
    #[arg(long, group = "action", requires = "groups")]
    describe: bool,

    /// Moves groups that have no members. Nothing changes without --execute.
    #[arg(long, group = "action", requires_all = ["groups", "destination"])]
    reset_offsets: bool,

    /// Deletes groups that have no members, with their offsets.
    #[arg(long, group = "action", requires = "groups")]
    delete: bool,

    /// Deletes one group's offsets in topics that none of its members reads.
    #[arg(long, group = "action", requires_all = ["group", "topic"])]
    delete_offsets: bool,

    /// The group. It can be repeated.
    #[arg(long, group = "groups")]
    group: Vec<String>,

    /// Every group of this kind.
    #[arg(long, group = "groups", conflicts_with = "delete_offsets")]
    all_groups: bool,

    /// A topic to reset or to delete offsets in, or some of its partitions, such as orders:0,1. It can be repeated.
    #[arg(long, value_name = "TOPIC[:PARTITIONS]", conflicts_with_all = ["list", "describe", "delete"])]
    topic: Vec<Selection>,

    /// With --describe, shows the group's state and coordinator. With --list, shows each group's state, and keeps to
    /// the states that are given.
    #[arg(long, value_name = "STATES", num_args = 0..=1, value_delimiter = ',', conflicts_with_all = CHANGES)]
    state: Option<Vec<String>>,

    /// With --describe, shows the offsets, as it does by default.
    #[arg(long, conflicts_with_all = CHANGES, conflicts_with_all = ["list", "members", "state"])]
    offsets: bool,

    /// With --describe, shows the members.
    #[arg(long, conflicts_with_all = CHANGES, conflicts_with_all = ["list", "state"])]
    members: bool,

    /// With --describe, adds epochs and assignments.
    #[arg(long, conflicts_with_all = CHANGES, conflicts_with = "list")]
    verbose: bool,

    /// How long each step may take. This is default.api.timeout.ms.
    #[arg(long, value_name = "MILLISECONDS")]
    timeout: Option<u32>,

    /// Prints JSON.
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    reset: reset::Arguments,

    #[command(flatten)]
    connection: Connection,
}

#[derive(Debug, clap::Args)]
pub(crate) struct ConsumerArguments {
    /// With --list, shows each group's type, and keeps to the types that are given: classic or consumer.
    #[arg(long = "type", value_name = "TYPES", num_args = 0..=1, value_delimiter = ',')]
    #[arg(conflicts_with_all = CHANGES, conflicts_with = "describe")]
    group_type: Option<Vec<String>>,

    /// With --describe, keeps a view of lag and rates up to date until Ctrl-C. [default: every 1000 ms]
    #[arg(long, value_name = "MILLISECONDS", num_args = 0..=1, default_missing_value = "1000")]
    #[arg(value_parser = clap::value_parser!(u32).range(10..))]
    #[arg(conflicts_with_all = CHANGES, conflicts_with_all = ["list", "members", "state", "verbose"])]
    watch: Option<u32>,

    #[command(flatten)]
    common: Arguments,
}

const CHANGES: [&str; 3] = ["reset_offsets", "delete", "delete_offsets"];

impl Arguments {
    async fn groups(&self, kind: Kind, admin: &Admin) -> Result<Vec<String>> {
        let mut groups = self.group.clone();
        if self.all_groups {
            groups.extend(kind.list(admin).await?.iter().map(|group| group.id().to_owned()));
        }
        groups.sort();
        groups.dedup();
        Ok(groups)
    }

    async fn connect(&self) -> Result<Admin> {
        if self.describe && self.state.as_ref().is_some_and(|states| !states.is_empty()) {
            return misuse("--state takes a value only with --list");
        }
        let mut settings = self.connection.settings()?;
        settings.set_if_given("default.api.timeout.ms", self.timeout);
        Ok(settings.connect().await?.admin())
    }
}

pub(crate) async fn run_consumer(arguments: ConsumerArguments, out: &mut Output) -> Result {
    let ConsumerArguments { group_type, watch, common: arguments } = &arguments;
    let admin = &arguments.connect().await?;
    if arguments.list {
        list::consumer_groups(arguments, group_type.as_deref(), admin, out).await
    } else if let Some(interval_ms) = *watch {
        watch::run(arguments, admin, Duration::from_millis(interval_ms.into()), out).await
    } else if arguments.describe {
        describe_consumer::run(arguments, admin, out).await
    } else if arguments.reset_offsets {
        reset::run(arguments, Kind::Consumer, admin, out).await
    } else if arguments.delete {
        delete::groups(arguments, Kind::Consumer, admin, out).await
    } else {
        delete::consumer_offsets(arguments, admin, out).await
    }
}

pub(crate) async fn run_share(arguments: Arguments, out: &mut Output) -> Result {
    let admin = &arguments.connect().await?;
    if arguments.list {
        list::share_groups(&arguments, admin, out).await
    } else if arguments.describe {
        describe_share::run(&arguments, admin, out).await
    } else if arguments.reset_offsets {
        reset::run(&arguments, Kind::Share, admin, out).await
    } else if arguments.delete {
        delete::groups(&arguments, Kind::Share, admin, out).await
    } else {
        delete::share_offsets(&arguments, admin, out).await
    }
}
