//! The `ottla` command. Results go to stdout. Warnings and errors go to stderr.

mod broker;
mod configs;
mod connection;
mod console_consumer;
mod console_producer;
mod consumer_groups;
mod dump_log;
mod failure;
mod get_offsets;
mod interruption;
mod output;
mod properties;
mod topic_pattern;
mod topics;

use std::{
    io::{self, Write},
    process::ExitCode,
};

use clap::{CommandFactory, Parser, Subcommand, error::ErrorKind};
use tracing::{Level, level_filters::LevelFilter};
use tracing_subscriber::{filter::Targets, prelude::*};

use crate::{failure::Result, output::Output};

/// A Kafka broker that starts at once, and Kafka's command-line tools for any cluster.
#[derive(Debug, Parser)]
#[command(name = "ottla", version)]
struct Arguments {
    #[command(subcommand)]
    command: Command,

    /// The least that is logged to stderr: error, warn, info, debug or trace.
    #[arg(long, global = true, value_name = "LEVEL", default_value = "warn", help_heading = "Logging")]
    log_level: Level,
}

#[derive(Debug, Subcommand)]
enum Command {
    /// Runs a Kafka broker until SIGINT or SIGTERM.
    Broker(broker::Arguments),
    /// Creates, lists, describes, grows and deletes topics.
    Topics(topics::Arguments),
    /// Shows and changes the settings of topics and brokers.
    Configs(configs::Arguments),
    /// Sends each line of stdin as a record.
    ConsoleProducer(console_producer::Arguments),
    /// Prints records as they arrive.
    ConsoleConsumer(console_consumer::Arguments),
    /// Lists, describes, resets and deletes consumer groups.
    ConsumerGroups(consumer_groups::Arguments),
    /// Finds offsets at either end of partitions, or by time.
    GetOffsets(get_offsets::Arguments),
    /// Prints the files of a partition's directory, whether Kafka or Ottla wrote them.
    DumpLog(dump_log::Arguments),
    /// Prints the script that completes ottla's commands and flags in a shell.
    Completions {
        /// The shell.
        shell: clap_complete::Shell,
    },
}

impl Command {
    async fn run(self, out: &mut Output) -> Result {
        match self {
            Self::Broker(arguments) => broker::run(arguments).await,
            Self::Topics(arguments) => topics::run(arguments, out).await,
            Self::Configs(arguments) => configs::run(arguments, out).await,
            Self::ConsoleProducer(arguments) => console_producer::run(arguments).await,
            Self::ConsoleConsumer(arguments) => console_consumer::run(arguments, out).await,
            Self::ConsumerGroups(arguments) => consumer_groups::run(arguments, out).await,
            Self::GetOffsets(arguments) => get_offsets::run(arguments, out).await,
            Self::DumpLog(arguments) => dump_log::run(&arguments, out),
            Self::Completions { shell } => {
                // The generator panics on a closed pipe.
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Arguments::command(), "ottla", &mut script);
                Ok(out.write_all(&script)?)
            }
        }
    }
}

fn start_logging(level: Level, with_time: bool) {
    let lines = tracing_subscriber::fmt::layer()
        .with_target(false)
        .with_writer(io::stderr)
        // A log line that cannot be written, as on a full disk, would otherwise panic on its way to the same stderr.
        .log_internal_errors(false);
    let lines = if with_time { lines.boxed() } else { lines.without_time().boxed() };
    // The console producer itself reports what was not delivered, with the line's number.
    let filter = Targets::new().with_default(level).with_target("ottla::producer::incomplete", LevelFilter::OFF);
    tracing_subscriber::registry().with(lines).with(filter).init();
}

#[tokio::main]
async fn main() -> ExitCode {
    let Arguments { command, log_level } = match Arguments::try_parse() {
        Ok(arguments) => arguments,
        Err(help) if !help.use_stderr() || help.kind() == ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand => {
            help.exit()
        }
        Err(error) => return failure::exit_code(failure::bad_flags(&error)),
    };
    start_logging(log_level, matches!(command, Command::Broker(_)) || log_level > Level::WARN);
    let mut out = output::stdout();
    let outcome = command.run(&mut out).await;
    let flushed = out.flush();
    failure::exit_code(outcome.and(flushed.map_err(Into::into)))
}

#[test]
fn the_flags_are_declared_consistently() {
    Arguments::command().debug_assert();
}
