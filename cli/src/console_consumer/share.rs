//! `ottla console-share-consumer`: the counterpart of `kafka-console-share-consumer.sh`.

use std::{
    io::{self, Write},
    pin::pin,
    time::Duration,
};

use ottla::{ShareConsumer, ShareMessage};

use super::{appearance::Appearance, decoding::Decoder, formatter::Formatter, set_group};
use crate::{
    connection::{ClientSettings, Connection},
    failure::{Result, is_closed_pipe, tell},
    interruption::{closed_stdout, first_signal},
    output::Output,
    registry::RegistryUnavailable,
    topic_names,
};

/// The default of both the group and the client's id.
const NAME: &str = "console-share-consumer";

#[derive(Debug, clap::Args)]
pub(crate) struct Arguments {
    /// The topic to read.
    #[arg(long, short = 't')]
    topic: String,

    /// Waits for --topic to be created, if it does not exist. [default: an error that suggests the nearest names]
    #[arg(long)]
    wait_for_topic: bool,

    /// The share group to join. [default: console-share-consumer]
    #[arg(long)]
    group: Option<String>,

    /// Releases each record after printing it, so that it is delivered again. [default: accepts it]
    #[arg(long, conflicts_with = "reject")]
    release: bool,

    /// Rejects each record after printing it.
    #[arg(long)]
    reject: bool,

    /// Rejects a record that a deserializer cannot read, and goes on. [default: releases it, and stops]
    #[arg(long)]
    reject_message_on_error: bool,

    /// Stops after this many records.
    #[arg(long, value_name = "COUNT")]
    max_messages: Option<u64>,

    /// Stops when no record has come for this long.
    #[arg(long, value_name = "MILLISECONDS")]
    timeout_ms: Option<u64>,

    #[command(flatten)]
    appearance: Appearance,

    #[command(flatten)]
    connection: Connection,
}

impl Arguments {
    fn settings(&self) -> Result<ClientSettings> {
        let mut settings = self.connection.settings()?;
        set_group(&mut settings, self.group.as_ref())?;
        if settings.get("isolation.level").is_some_and(|level| level.eq_ignore_ascii_case("read_committed")) {
            tracing::warn!("isolation.level has no effect on a share group: set its share.isolation.level");
        }
        settings.set_default("group.id", NAME);
        settings.set_default("client.id", NAME);
        if self.max_messages.is_some() {
            // A record that is acquired and not printed would lose one of its deliveries.
            settings.set_default("max.poll.records", 1);
        }
        settings.set("allow.auto.create.topics", false);
        Ok(settings)
    }

    async fn join(&self, settings: ClientSettings) -> Result<ShareConsumer> {
        let client = settings.connect().await?;
        if !self.wait_for_topic {
            topic_names::describe(&client.admin(), &self.topic).await?;
        }
        Ok(client.share_consumer().subscribe([&self.topic]).build().await?)
    }
}

struct SharePrinter<'a> {
    arguments: &'a Arguments,
    decoder: Decoder,
    formatter: Formatter,
    /// How many records were printed, or rejected as unreadable.
    total: u64,
}

impl SharePrinter<'_> {
    async fn print_all(
        &mut self,
        consumer: &mut ShareConsumer,
        signal: impl Future<Output = ()>,
        out: &mut Output,
    ) -> Result {
        let mut signal = pin!(signal);
        let mut closed = pin!(closed_stdout());
        let timeout = self.arguments.timeout_ms.map(Duration::from_millis);
        while self.arguments.max_messages.is_none_or(|limit| self.total < limit) {
            let message = tokio::select! {
                biased;
                () = &mut signal => break,
                () = &mut closed => return Err(io::Error::from(io::ErrorKind::BrokenPipe).into()),
                message = consumer.recv() => message?,
                () = tokio::time::sleep(timeout.unwrap_or_default()), if timeout.is_some() => break,
            };
            self.print(message, out).await?;
            self.total += 1;
        }
        Ok(())
    }

    /// A record is acknowledged only once it is written. Any error releases it.
    async fn print(&mut self, message: ShareMessage, out: &mut Output) -> Result {
        let text = match self.format(&message).await {
            Ok(text) => text,
            Err(cause) => {
                let failure = format!("offset {} of {}: {cause}", message.offset(), message.topic_partition());
                // While the registry is down, every record would be rejected.
                if !self.arguments.reject_message_on_error || cause.is::<RegistryUnavailable>() {
                    return Err(failure.into());
                }
                tracing::warn!("rejecting {failure}");
                message.reject();
                return Ok(());
            }
        };
        out.unescaped().write_all(&text)?;
        out.flush()?;
        if self.arguments.release {
            message.release();
        } else if self.arguments.reject {
            message.reject();
        } else {
            message.ack();
        }
        Ok(())
    }

    async fn format(&mut self, message: &ShareMessage) -> Result<Vec<u8>> {
        let decoded = self.decoder.decode(message.view(), self.formatter.needs()).await?;
        let mut text = Vec::new();
        self.formatter.format(&decoded.with_delivery_count(message.delivery_count()), &mut text)?;
        Ok(text)
    }
}

pub(crate) async fn run(arguments: Arguments, out: &mut Output) -> Result {
    let mut settings = arguments.settings()?;
    let (decoder, formatter) = arguments.appearance.load(&mut settings, out)?;
    let mut signal = pin!(first_signal()?);
    let mut consumer = tokio::select! {
        biased;
        () = &mut signal => return Ok(()),
        consumer = arguments.join(settings) => consumer?,
    };
    let mut printer = SharePrinter { arguments: &arguments, decoder, formatter, total: 0 };
    let printed = printer.print_all(&mut consumer, signal, out).await;
    let closed = consumer.close().await;
    if !printed.as_ref().is_err_and(|error| is_closed_pipe(&**error)) {
        tell(format_args!("Processed a total of {} messages", printer.total));
    }
    printed.and(Ok(closed?))
}
