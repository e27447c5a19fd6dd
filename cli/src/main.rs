//! The `ottla` command. Results go to stdout. Warnings and errors go to stderr.

mod acls;
mod api_versions;
mod broker;
mod cluster;
mod configs;
mod connection;
mod console_consumer;
mod console_producer;
mod context_store;
mod contexts;
mod delete_records;
mod doctor;
mod dump_log;
mod failure;
mod features;
mod get_offsets;
mod groups;
mod hanging;
mod interruption;
mod json_file;
mod leader_election;
mod log_dirs;
mod metadata_quorum;
mod output;
mod perf;
mod properties;
mod reassign;
mod registry;
mod scan;
mod terminal;
mod times;
mod topic_names;
mod topic_pattern;
mod topics;
mod transactions;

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

    /// A named cluster, as `ottla context set` saved it. [default: $OTTLA_CONTEXT, unless an address is given]
    #[arg(long, global = true, value_name = "NAME", help_heading = "Connection")]
    context: Option<String>,

    /// The least that is logged to stderr: error, warn, info, debug or trace.
    #[arg(long, global = true, value_name = "LEVEL", default_value = "warn", help_heading = "Logging")]
    log_level: Level,
}

#[derive(Debug, Subcommand)]
enum Command {
    /// Runs a Kafka broker until SIGINT or SIGTERM.
    Broker(broker::Arguments),
    /// Says why a client cannot work, and what is wrong in a cluster that it can reach.
    Doctor(doctor::Arguments),
    /// Names clusters, for --context.
    Context(contexts::Arguments),
    /// Creates, lists, describes, grows and deletes topics.
    Topics(topics::Arguments),
    /// Shows and changes the settings of topics, brokers and groups, and quotas and passwords.
    Configs(configs::Arguments),
    /// Sends each line of stdin as a record.
    #[command(visible_alias = "produce")]
    ConsoleProducer(console_producer::Arguments),
    /// Prints records as they arrive, or a part of a topic.
    #[command(visible_alias = "consume")]
    ConsoleConsumer(console_consumer::Arguments),
    /// Lists, describes, resets and deletes consumer groups.
    ConsumerGroups(groups::ConsumerArguments),
    /// Prints records as a member of a share group, and acknowledges each.
    ConsoleShareConsumer(console_consumer::share::Arguments),
    /// Lists, describes, resets and deletes share groups.
    ShareGroups(groups::Arguments),
    /// Finds offsets at either end of partitions, or by time.
    GetOffsets(get_offsets::Arguments),
    /// Lists, adds and removes access rules.
    Acls(acls::Arguments),
    /// Moves partitions to other brokers or directories.
    ReassignPartitions(reassign::Arguments),
    /// Elects the preferred leaders of partitions, or any for those that have none.
    LeaderElection(leader_election::Arguments),
    /// Shows the brokers' directories, and the size of each replica.
    LogDirs(log_dirs::Arguments),
    /// Lists and describes transactions, and finds and aborts those that hang.
    Transactions(transactions::Arguments),
    /// Deletes partitions' records up to some offsets.
    DeleteRecords(delete_records::Arguments),
    /// Shows and changes the levels of the cluster's features.
    Features(features::Arguments),
    /// Shows the cluster's id and brokers, and unregisters a broker.
    Cluster(cluster::Arguments),
    /// Shows the state of the controllers' log.
    MetadataQuorum(metadata_quorum::Arguments),
    /// Lists the versions of each API that each broker serves.
    BrokerApiVersions(api_versions::Arguments),
    /// Sends records, and measures the rate and the latency.
    ProducerPerfTest(perf::producer::Arguments),
    /// Reads records, and measures the rate.
    ConsumerPerfTest(perf::consumer::Arguments),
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
            Self::Doctor(arguments) => doctor::run(arguments, out).await,
            Self::Context(arguments) => contexts::run(arguments, out).await,
            Self::Topics(arguments) => topics::run(arguments, out).await,
            Self::Configs(arguments) => configs::run(arguments, out).await,
            Self::ConsoleProducer(arguments) => console_producer::run(arguments).await,
            Self::ConsoleConsumer(arguments) => console_consumer::run(arguments, out).await,
            Self::ConsumerGroups(arguments) => groups::run_consumer(arguments, out).await,
            Self::ConsoleShareConsumer(arguments) => console_consumer::share::run(arguments, out).await,
            Self::ShareGroups(arguments) => groups::run_share(arguments, out).await,
            Self::GetOffsets(arguments) => get_offsets::run(arguments, out).await,
            Self::Acls(arguments) => acls::run(arguments, out).await,
            Self::ReassignPartitions(arguments) => reassign::run(arguments, out).await,
            Self::LeaderElection(arguments) => leader_election::run(arguments, out).await,
            Self::LogDirs(arguments) => log_dirs::run(arguments, out).await,
            Self::Transactions(arguments) => transactions::run(arguments, out).await,
            Self::DeleteRecords(arguments) => delete_records::run(arguments, out).await,
            Self::Features(arguments) => features::run(arguments, out).await,
            Self::Cluster(arguments) => cluster::run(arguments, out).await,
            Self::MetadataQuorum(arguments) => metadata_quorum::run(arguments, out).await,
            Self::BrokerApiVersions(arguments) => api_versions::run(arguments, out).await,
            Self::ProducerPerfTest(arguments) => perf::producer::run(arguments, out).await,
            Self::ConsumerPerfTest(arguments) => perf::consumer::run(arguments, out).await,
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
    let Arguments { command, log_level, .. } = match Arguments::try_parse() {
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
