//! The keys and values that the producer's test sends.

use std::{
    io::Write,
    path::{PathBuf, absolute},
};

use clap::{ArgGroup, ValueEnum};
use encoding_rs::UTF_8;
use ottla::Record;
use regex::Regex;

use crate::{
    failure::{Result, misuse},
    output::Output,
};

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "What to send", group(ArgGroup::new("payload").required(true)))]
pub(super) struct PayloadFlags {
    /// Values of this many random capital letters.
    #[arg(long, value_name = "BYTES", group = "payload", value_parser = clap::value_parser!(i32).range(1..))]
    record_size: Option<i32>,

    /// Values chosen at random from the lines of a text file.
    #[arg(long, value_name = "FILE", group = "payload")]
    payload_file: Option<PathBuf>,

    /// Values that count up from 0.
    #[arg(long, group = "payload")]
    payload_monotonic: bool,

    /// The regular expression between the values of --payload-file. [default: a line ending]
    #[arg(long, value_name = "PATTERN", default_value = r"\r\n|\n|\r", hide_default_value = true)]
    payload_delimiter: Regex,

    /// How keys are chosen.
    #[arg(long, value_name = "KIND", default_value = "none")]
    key_distribution: KeyDistribution,

    /// How many different keys there are. They count from 0.
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u64).range(1..))]
    record_key_range: Option<u64>,

    /// The seed of the random values and keys.
    #[arg(long, value_name = "SEED", default_value_t = 0, allow_negative_numbers = true)]
    random_seed: i64,
}

#[derive(Debug, Clone, Copy, PartialEq, ValueEnum)]
enum KeyDistribution {
    /// No keys.
    None,
    /// Each in turn.
    Range,
    /// At random.
    Random,
}

enum Values {
    Random(Vec<u8>),
    OneOf(Vec<String>),
    Counting(String),
}

pub(super) struct Payloads {
    values: Values,
    keys: KeyDistribution,
    key_count: u64,
    random: fastrand::Rng,
}

/// A record, with the size that counts toward the rate.
pub(super) struct Payload<'a> {
    pub(super) record: Record<'a>,
    pub(super) value_bytes: usize,
}

impl Payloads {
    pub(super) fn new(flags: &PayloadFlags, as_json: bool, out: &mut Output) -> Result<Self> {
        if (flags.key_distribution == KeyDistribution::None) != flags.record_key_range.is_none() {
            return misuse("--record-key-range goes with the --key-distribution range or random");
        }
        let values = match (&flags.payload_file, flags.record_size) {
            (Some(path), _) => {
                let bytes = std::fs::read(path).map_err(|cause| format!("cannot read {}: {cause}", path.display()))?;
                let (text, _, _) = UTF_8.decode(&bytes);
                let mut values: Vec<_> = flags.payload_delimiter.split(&text).map(str::to_owned).collect();
                // The last value may have a delimiter after it.
                values.pop_if(|last| last.is_empty());
                if values.is_empty() {
                    return Err(format!("{} is empty", path.display()).into());
                }
                if !as_json {
                    writeln!(out, "Reading payloads from: {}", absolute(path)?.display())?;
                    writeln!(out, "Number of records read: {}", values.len())?;
                }
                Values::OneOf(values)
            }
            (None, Some(size)) => Values::Random(vec![0; size as usize]),
            (None, None) => Values::Counting(String::new()),
        };
        Ok(Self {
            values,
            keys: flags.key_distribution,
            key_count: flags.record_key_range.unwrap_or(1),
            random: fastrand::Rng::with_seed(flags.random_seed as u64),
        })
    }

    pub(super) fn next<'a>(&'a mut self, topic: &'a str, index: u64) -> Payload<'a> {
        let key = match self.keys {
            KeyDistribution::None => None,
            KeyDistribution::Range => Some(index % self.key_count),
            KeyDistribution::Random => Some(self.random.u64(..self.key_count)),
        };
        let value: &[u8] = match &mut self.values {
            Values::Random(letters) => {
                self.random.fill(letters);
                for letter in letters.iter_mut() {
                    *letter = b'A' + *letter % 26;
                }
                letters
            }
            Values::OneOf(values) => values[self.random.usize(..values.len())].as_bytes(),
            Values::Counting(text) => {
                *text = index.to_string();
                text.as_bytes()
            }
        };
        Payload { record: Record::to(topic).key(key.map(|key| key.to_string())).value(value), value_bytes: value.len() }
    }
}
