//! `ottla console-consumer`: the counterpart of `kafka-console-consumer.sh`, with what kcat and rpk add to it.

mod appearance;
mod bounds;
mod decoding;
mod filter;
mod formatter;
mod printer;
pub(crate) mod share;
mod template;

use std::time::Duration;

use clap::ArgGroup;
use ottla::{Admin, Client, Seek, TopicPartition};

use self::{
    appearance::Appearance,
    bounds::Bounds,
    filter::Filter,
    printer::{Limits, Printer, Source},
};
use crate::{
    connection::{ClientSettings, Connection},
    failure::{Result, is_closed_pipe, misuse, tell},
    interruption::first_signal,
    output::Output,
    topic_names,
    topic_pattern::TopicPattern,
};

#[derive(Debug, clap::Args)]
#[command(group(ArgGroup::new("source").required(true)))]
pub(crate) struct Arguments {
    /// The topic to read.
    #[arg(long, short = 't', group = "source")]
    topic: Option<String>,

    /// Waits for --topic to be created, if it does not exist. [default: an error that suggests the nearest names]
    #[arg(long, conflicts_with_all = ["include", "partition"])]
    wait_for_topic: bool,

    /// Reads every topic whose whole name matches this regular expression.
    #[arg(long, value_name = "PATTERN", group = "source", alias = "whitelist")]
    include: Option<TopicPattern>,

    /// Starts at the first record, unless the group has an offset. [default: only new records]
    #[arg(long)]
    from_beginning: bool,

    /// The group to join and to commit for. [default: a new one, which commits nothing]
    #[arg(long)]
    group: Option<String>,

    /// Reads this partition alone, outside any group.
    #[arg(long, value_name = "NUMBER", conflicts_with_all = ["group", "include"])]
    #[arg(value_parser = clap::value_parser!(i32).range(0..))]
    partition: Option<i32>,

    /// Where to start in --partition: an offset, earliest or latest.
    #[arg(long, requires = "partition", conflicts_with = "from_beginning", value_parser = parse_offset)]
    offset: Option<Seek>,

    /// Stops after printing this many records.
    #[arg(long, value_name = "COUNT")]
    max_messages: Option<u64>,

    /// Stops when no record has come for this long.
    #[arg(long, value_name = "MILLISECONDS")]
    timeout_ms: Option<u64>,

    /// Whether records of open and aborted transactions are read. [default: read_uncommitted, or read_committed
    /// with --last, --since or an --until flag]
    #[arg(long, value_name = "LEVEL", value_parser = ["read_uncommitted", "read_committed"], ignore_case = true)]
    isolation_level: Option<String>,

    /// Warns of a record that a deserializer cannot read, and goes on.
    #[arg(long)]
    skip_message_on_error: bool,

    #[command(flatten)]
    appearance: Appearance,

    #[command(flatten)]
    bounds: Bounds,

    #[command(flatten)]
    filter: Filter,

    #[command(flatten)]
    connection: Connection,
}

fn parse_offset(text: &str) -> std::result::Result<Seek, &'static str> {
    match (text.to_lowercase().as_str(), text.parse()) {
        ("earliest", _) => Ok(Seek::Beginning),
        ("latest", _) => Ok(Seek::End),
        (_, Ok(offset @ 0..)) => Ok(Seek::Offset(offset)),
        _ => Err("expected earliest, latest, or an offset from 0"),
    }
}

/// Applies `--group`, unless the settings name another.
fn set_group(settings: &mut ClientSettings, flag: Option<&String>) -> Result {
    if let (Some(set), Some(flag)) = (settings.get("group.id"), flag)
        && set != flag
    {
        return misuse(format_args!("--group {flag} conflicts with the setting group.id={set}"));
    }
    settings.set_if_given("group.id", flag);
    Ok(())
}

impl Arguments {
    fn settings(&self) -> Result<ClientSettings> {
        // A part of a topic is often read to be copied, and a copy must not bring aborted records to life.
        let isolation = if self.bounds.are_given() { "read_committed" } else { "read_uncommitted" };
        let mut settings = self.connection.settings_at(isolation)?;
        let is_outside_groups = self.partition.is_some() || self.bounds.are_given();
        match (settings.get("group.id"), &self.group) {
            (Some(set), None) if is_outside_groups => {
                let flags = if self.partition.is_some() { "--partition reads" } else { "a start or a stop reads" };
                return misuse(format_args!("{flags} outside any group, and the settings have group.id={set}"));
            }
            (None, None) if !is_outside_groups => {
                settings.set("group.id", format!("console-consumer-{}", fastrand::u32(..)));
                settings.set_default("enable.auto.commit", false);
                // Left unset, the start would be committed, and each run would leave a group behind.
                settings.set_default("auto.offset.reset", "latest");
            }
            _ => set_group(&mut settings, self.group.as_ref())?,
        }
        if self.from_beginning {
            settings.set("auto.offset.reset", "earliest");
        } else if matches!(self.offset, Some(Seek::Offset(_))) {
            // An offset that is not there must not turn into "the end" without a word.
            settings.set_default("auto.offset.reset", "none");
        }
        settings.set_if_given("isolation.level", self.isolation_level.as_ref().map(|level| level.to_lowercase()));
        if settings.get("group.protocol").is_none_or(|protocol| protocol.eq_ignore_ascii_case("classic")) {
            // Java's default, so that partitions are shared out as tutorials show.
            settings.set_default("partition.assignment.strategy", "range,cooperative-sticky");
        }
        settings.set_default("client.id", "console-consumer");
        settings.set("allow.auto.create.topics", false);
        Ok(settings)
    }

    /// The partitions that the flags name now.
    async fn partitions(&self, admin: &Admin) -> Result<Vec<TopicPartition>> {
        if let Some(pattern) = &self.include {
            let mut topics = admin.list_topics().await?;
            topics.retain(|topic| pattern.matches(topic.name()) && !topic.is_internal());
            if topics.is_empty() {
                return Err(format!("no topic matches {pattern}").into());
            }
            let topics = admin.describe_topics(topics.iter().map(|topic| topic.name())).await.all()?;
            return Ok(topics.values().flat_map(topic_names::partitions_of).collect());
        }
        let name = self.topic.as_deref().unwrap_or_default();
        let topic = topic_names::describe(admin, name).await?;
        let count = topic.partitions().len();
        match self.partition {
            None => Ok(topic_names::partitions_of(&topic).collect()),
            Some(partition) if (partition as usize) < count => Ok(vec![TopicPartition::new(name, partition)]),
            Some(partition) => {
                Err(format!("topic {name:?} has no partition {partition}: it has {count}, counted from 0").into())
            }
        }
    }

    async fn source(&self, client: &Client, commits: bool) -> Result<Source> {
        let admin = client.admin();
        if self.bounds.are_given() {
            let scan = self.bounds.scan(client, &self.partitions(&admin).await?, self.offset).await?;
            return Ok(Source::Scan(Box::new(scan)));
        }
        let topic = self.topic.as_deref().unwrap_or_default();
        let builder = match &self.include {
            Some(pattern) => client.consumer().subscribe_matching(pattern.expression()),
            None if self.partition.is_some() => client.consumer().assign(self.partitions(&admin).await?),
            None => {
                if !self.wait_for_topic {
                    topic_names::describe(&admin, topic).await?;
                }
                client.consumer().subscribe([topic])
            }
        };
        let consumer = builder.build().await?;
        if let (Some(partition), Some(offset)) = (self.partition, self.offset) {
            consumer.seek((topic, partition), offset).await?;
        }
        Ok(Source::Consumer { consumer, commits })
    }
}

pub(crate) async fn run(arguments: Arguments, out: &mut Output) -> Result {
    if arguments.bounds.are_reversed() {
        return misuse("--until is before --since");
    }
    let mut settings = arguments.settings()?;
    let (decoder, formatter) = arguments.appearance.load(&mut settings, out)?;

    let commits = settings.get("group.id").is_some()
        && settings.get("enable.auto.commit").is_none_or(|enabled| enabled.eq_ignore_ascii_case("true"));
    let client = settings.connect().await?;
    let mut signal = std::pin::pin!(first_signal()?);
    let mut source = tokio::select! {
        biased;
        () = &mut signal => return Ok(()),
        source = arguments.source(&client, commits) => source?,
    };

    let limits = Limits {
        max_records: arguments.max_messages,
        max_silence: arguments.timeout_ms.map(Duration::from_millis),
        skips_unreadable: arguments.skip_message_on_error,
    };
    let mut printer = Printer::new(decoder, arguments.filter, formatter, limits);
    let printed = printer.print_all(&mut source, signal, out).await;
    let closed = source.close().await;
    if !printed.as_ref().is_err_and(|error| is_closed_pipe(&**error)) {
        tell(format_args!("Processed a total of {} messages", printer.total()));
    }
    printed.and(closed)
}
