//! `ottla console-consumer`: the counterpart of `kafka-console-consumer.sh`.

mod formatter;

use std::{
    collections::BTreeMap,
    io::{self, Write},
    path::PathBuf,
    pin::pin,
    time::Duration,
};

use clap::ArgGroup;
use ottla::{Client, Consumer, ErrorKind, Offsets, Records, Seek};

use self::formatter::Formatter;
use crate::{
    connection::{ClientSettings, Connection},
    failure::{Result, is_closed_pipe, misuse, tell},
    interruption::{closed_stdout, first_signal},
    output::Output,
    properties::{Properties, name_and_value},
    topic_pattern::TopicPattern,
};

#[derive(Debug, clap::Args)]
#[command(group(ArgGroup::new("source").required(true)))]
pub(crate) struct Arguments {
    /// The topic to read.
    #[arg(long, group = "source")]
    topic: Option<String>,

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

    /// Stops after this many records.
    #[arg(long, value_name = "COUNT")]
    max_messages: Option<u64>,

    /// Stops when no record has come for this long.
    #[arg(long, value_name = "MILLISECONDS")]
    timeout_ms: Option<u64>,

    /// Whether records of open and aborted transactions are read. [default: read_uncommitted]
    #[arg(long, value_name = "LEVEL", value_parser = ["read_uncommitted", "read_committed"], ignore_case = true)]
    isolation_level: Option<String>,

    /// How a record is printed: print.key, .value, .partition, .offset, .timestamp, .headers or .epoch;
    /// key.separator, line.separator, headers.separator, null.literal; key, value or headers.deserializer. It can be
    /// repeated.
    #[arg(long, value_name = "NAME=VALUE", alias = "property", value_parser = name_and_value)]
    formatter_property: Vec<(String, String)>,

    /// A .properties file of formatter properties. The flags win over it.
    #[arg(long, value_name = "FILE")]
    formatter_config: Option<PathBuf>,

    /// Only Kafka's default formatter can be named.
    #[arg(long, hide = true)]
    #[arg(value_parser = ["org.apache.kafka.tools.consumer.DefaultMessageFormatter", "kafka.tools.DefaultMessageFormatter"])]
    formatter: Option<String>,

    /// One of Kafka's own deserializers, such as org.apache.kafka.common.serialization.LongDeserializer.
    #[arg(long, value_name = "CLASS")]
    key_deserializer: Option<String>,

    /// As --key-deserializer, for values.
    #[arg(long, value_name = "CLASS")]
    value_deserializer: Option<String>,

    /// Warns of a record that a deserializer cannot read, and goes on.
    #[arg(long)]
    skip_message_on_error: bool,

    /// Prints each record as one line of JSON, with all of its fields.
    #[arg(long)]
    json: bool,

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

impl Arguments {
    fn formatter(&self) -> Result<Formatter> {
        let mut flags = self.formatter_property.clone();
        flags.extend(self.key_deserializer.clone().map(|class| ("key.deserializer".to_owned(), class)));
        flags.extend(self.value_deserializer.clone().map(|class| ("value.deserializer".to_owned(), class)));
        Formatter::new(Properties::load(self.formatter_config.as_deref(), &flags)?, self.json)
    }

    fn settings(&self) -> Result<ClientSettings> {
        let mut settings = self.connection.settings()?;
        match (settings.get("group.id"), &self.group) {
            (Some(set), Some(flag)) if set != flag => {
                return misuse(format_args!("--group {flag} conflicts with the setting group.id={set}"));
            }
            (Some(set), None) if self.partition.is_some() => {
                return misuse(format_args!(
                    "--partition reads outside any group, and the settings have group.id={set}"
                ));
            }
            (None, None) if self.partition.is_none() => {
                settings.set("group.id", format!("console-consumer-{}", fastrand::u32(..)));
                settings.set_default("enable.auto.commit", false);
                // Left unset, the start would be committed, and each run would leave a group behind.
                settings.set_default("auto.offset.reset", "latest");
            }
            _ => settings.set_if_given("group.id", self.group.as_ref()),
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
        Ok(settings)
    }

    async fn consumer(&self, client: &Client) -> Result<Consumer> {
        let topic = self.topic.as_deref().unwrap_or_default();
        let Some(partition) = self.partition else {
            let builder = match &self.include {
                Some(pattern) => client.consumer().subscribe_matching(pattern.expression()),
                None => client.consumer().subscribe([topic]),
            };
            return Ok(builder.build().await?);
        };
        let count = client.admin().describe_topic(topic).await?.partitions().len();
        if partition as usize >= count {
            return Err(format!("topic {topic:?} has no partition {partition}: it has {count}, counted from 0").into());
        }
        let consumer = client.consumer().assign([(topic, partition)]).build().await?;
        if let Some(offset) = self.offset {
            consumer.seek((topic, partition), offset).await?;
        }
        Ok(consumer)
    }
}

pub(crate) async fn run(arguments: Arguments, out: &mut Output) -> Result {
    let formatter = arguments.formatter()?;
    let settings = arguments.settings()?;
    let commits = settings.get("group.id").is_some()
        && settings.get("enable.auto.commit").is_none_or(|enabled| enabled.eq_ignore_ascii_case("true"));
    let client = settings.connect().await?;
    let signal = first_signal()?;
    let consumer = arguments.consumer(&client).await?;

    let mut printing = ConsoleConsumer { arguments, formatter, consumer, commits, total: 0 };
    let printed = printing.print_all(signal, out).await;
    let closed = printing.consumer.close().await;
    if !printed.as_ref().is_err_and(|error| is_closed_pipe(&**error)) {
        tell(format_args!("Processed a total of {} messages", printing.total));
    }
    printed.and(closed.map_err(Into::into))
}

struct ConsoleConsumer {
    arguments: Arguments,
    formatter: Formatter,
    consumer: Consumer,
    commits: bool,
    total: u64,
}

impl ConsoleConsumer {
    fn is_done(&self) -> bool {
        self.arguments.max_messages.is_some_and(|limit| self.total >= limit)
    }

    /// Records are written before the next poll begins, which is when auto-commit counts them as processed.
    async fn print_all(&mut self, signal: impl Future<Output = ()>, out: &mut Output) -> Result {
        let mut signal = pin!(signal);
        let mut closed = pin!(closed_stdout());
        let timeout = self.arguments.timeout_ms.map(Duration::from_millis);
        let mut text = Vec::new();
        let mut unreported = Vec::new();
        while !self.is_done() {
            let records = tokio::select! {
                biased;
                () = &mut signal => break,
                () = &mut closed => return Err(io::Error::from(io::ErrorKind::BrokenPipe).into()),
                records = self.consumer.poll() => records?,
                () = tokio::time::sleep(timeout.unwrap_or_default()), if timeout.is_some() => break,
            };
            text.clear();
            let (taken, formatted) = self.format(&records, &mut text);
            out.write_all(&text).and_then(|()| out.flush())?;
            unreported = ends(&records, taken);
            if formatted.is_err() {
                return formatted.and(self.commit(unreported).await);
            }
        }
        self.commit(unreported).await
    }

    /// Gives how many records it took, which is all unless the limit comes or one cannot be read.
    fn format(&mut self, records: &Records, text: &mut Vec<u8>) -> (usize, Result) {
        for (index, record) in records.iter().enumerate() {
            if self.is_done() {
                return (index, Ok(()));
            }
            let start = text.len();
            if let Err(cause) = self.formatter.format(&record, text) {
                text.truncate(start);
                let failure = format!("offset {} of {}: {cause}", record.offset(), record.topic_partition());
                if !self.arguments.skip_message_on_error {
                    return (index, Err(failure.into()));
                }
                tracing::warn!("skipping {failure}");
            }
            self.total += 1;
        }
        (records.len(), Ok(()))
    }

    /// Commits what the last poll printed, which auto-commit leaves out.
    async fn commit(&self, printed: Vec<Offsets>) -> Result {
        for offsets in printed.into_iter().filter(|_| self.commits) {
            match self.consumer.commit(offsets).await {
                // The partition has moved to another member, and was committed as it went.
                Err(error) if error.kind() == ErrorKind::StaleOffsets => {}
                committed => committed?,
            }
        }
        Ok(())
    }
}

/// The offsets after the first `taken` records.
fn ends(records: &Records, taken: usize) -> Vec<Offsets> {
    if taken == records.len() {
        return vec![records.into()];
    }
    let last: BTreeMap<_, _> = records.iter().take(taken).map(|record| (record.topic_partition(), record)).collect();
    last.values().map(Offsets::from).collect()
}
