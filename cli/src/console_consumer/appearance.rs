//! The flags that say how a record is decoded and printed.

use std::path::PathBuf;

use super::{
    decoding::Decoder,
    formatter::{Formatter, Layout},
    template::Template,
};
use crate::{
    connection::ClientSettings,
    failure::Result,
    output::Output,
    properties::{Properties, name_and_value},
    registry::{RegistryFlags, SchemaReader},
};

/// What tutorials pass to Kafka's tool as formatter properties, to no effect.
const HARMLESS: &[&str] = &["parse.key", "parse.headers"];

#[derive(Debug, clap::Args)]
pub(super) struct Appearance {
    /// How a record is printed: print.key, .value, .partition, .offset, .timestamp, .headers, .epoch or .delivery;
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

    /// Prints each record as one line of JSON, with all of its fields. `console-producer --json` reads it back.
    #[arg(long)]
    json: bool,

    /// Prints each record by a format such as '%p:%o %k=%s\n'. %t topic, %p partition, %o offset, %e leader epoch,
    /// %T timestamp, %D date and time, %h headers, %k key, %s value, %K and %S their lengths.
    #[arg(long, short = 'f', conflicts_with = "json", allow_hyphen_values = true)]
    format: Option<Template>,

    #[command(flatten)]
    registry: RegistryFlags,
}

impl Appearance {
    /// Takes the registry's settings out of `settings`.
    pub(super) fn load(&self, settings: &mut ClientSettings, out: &Output) -> Result<(Decoder, Formatter)> {
        let mut properties = self.properties()?;
        let registry = self.registry.registry(settings, &mut properties)?;
        let decoder = Decoder::new(&mut properties, registry.map(SchemaReader::new))?;
        let formatter = Formatter::new(&mut properties, self.layout(), out.is_terminal())?;
        properties.finish("formatter", HARMLESS)?;
        Ok((decoder, formatter))
    }

    fn properties(&self) -> Result<Properties> {
        let mut flags = self.formatter_property.clone();
        flags.extend(self.key_deserializer.clone().map(|class| ("key.deserializer".to_owned(), class)));
        flags.extend(self.value_deserializer.clone().map(|class| ("value.deserializer".to_owned(), class)));
        Properties::load(self.formatter_config.as_deref(), &flags)
    }

    fn layout(&self) -> Layout {
        match &self.format {
            Some(template) => Layout::Format(template.clone()),
            None if self.json => Layout::Json,
            None => Layout::Kafka,
        }
    }
}
