//! `ottla dump-log`: the counterpart of `kafka-dump-log.sh`.
//!
//! It reads the files as they are, apart from the broker's storage code, which would repair them as it opens them.

mod coordinator_records;
mod indexes;
mod line;
mod segment;
mod snapshot;

use std::{
    io::Write,
    path::{Path, PathBuf},
};

use self::line::Dump;
use crate::{
    failure::{Failures, Result, is_closed_pipe},
    output::Output,
};

#[derive(Debug, clap::Args)]
pub(crate) struct Arguments {
    /// The .log, .index, .timeindex, .txnindex and .snapshot files, separated by commas or spaces.
    #[arg(long, value_name = "FILE,...", required = true, num_args = 1.., value_delimiter = ',')]
    files: Vec<PathBuf>,

    /// Prints each record as well as each batch.
    #[arg(long)]
    deep_iteration: bool,

    /// Prints each record with its key and value.
    #[arg(long)]
    print_data_log: bool,

    /// Prints keys and values as the records of __consumer_offsets.
    #[arg(long)]
    offsets_decoder: bool,

    /// Prints keys and values as the records of __transaction_state.
    #[arg(long, conflicts_with = "offsets_decoder")]
    transaction_log_decoder: bool,

    /// Leaves out each record's offset, time, sizes and header names.
    #[arg(long)]
    skip_record_metadata: bool,

    /// Reads no further into a .log than this.
    #[arg(long, value_name = "BYTES")]
    max_bytes: Option<u64>,

    /// Checks an index against its .log without printing the entries.
    #[arg(long)]
    verify_index_only: bool,

    /// As --verify-index-only, and also says so if the index is sound.
    #[arg(long)]
    index_sanity_check: bool,

    /// Prints each batch, record or entry as one line of JSON.
    #[arg(long)]
    json: bool,
}

pub(crate) fn run(arguments: &Arguments, out: &mut Output) -> Result {
    let mut failures = Failures::default();
    for path in &arguments.files {
        match dump(arguments, &mut Dump { path, json: arguments.json, out }) {
            Err(error) if is_closed_pipe(&*error) => return Err(error),
            outcome => drop(failures.check(outcome.map_err(|cause| format!("{}: {cause}", path.display())))),
        }
        out.flush()?;
    }
    failures.finish()
}

fn dump(arguments: &Arguments, dump: &mut Dump<'_>) -> Result {
    let path = dump.path;
    if path.metadata()?.is_dir() {
        return Err("it is a directory: name the files in it, such as DIR/*.log".into());
    }
    dump.remark(format_args!("Dumping {}", path.display()))?;
    match path.extension().and_then(|extension| extension.to_str()) {
        Some("log") => segment::dump(arguments, dump),
        Some("index") => indexes::dump_offsets(arguments, dump),
        Some("timeindex") => indexes::dump_times(arguments, dump),
        Some("txnindex") => indexes::dump_aborted(dump),
        Some("snapshot") => snapshot::dump(dump),
        _ => Err("it is not a .log, .index, .timeindex, .txnindex or .snapshot file".into()),
    }
}

/// The offset that a segment's files are named after.
fn base_offset(path: &Path) -> Result<i64> {
    let stem = path.file_stem().and_then(|stem| stem.to_str());
    Ok(stem.and_then(|stem| stem.parse().ok()).ok_or("its name is not an offset, such as 00000000000000000000")?)
}
