//! What the registry in memory knows of each format: whether a schema is valid, and whether it may follow another.

use serde::{Deserialize, Serialize};

use crate::{Error, Result, Schema, SchemaType};

/// Which new versions a subject takes.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
#[non_exhaustive]
pub enum Compatibility {
    /// Any.
    None,
    /// One that can read the latest's data.
    #[default]
    Backward,
    /// One that can read every version's data.
    BackwardTransitive,
    /// One whose data the latest can read.
    Forward,
    /// One whose data every version can read.
    ForwardTransitive,
    /// One that is both backward and forward compatible with the latest.
    Full,
    /// One that is both with every version.
    FullTransitive,
}

impl Compatibility {
    pub(super) fn is_transitive(self) -> bool {
        matches!(self, Self::BackwardTransitive | Self::ForwardTransitive | Self::FullTransitive)
    }

    /// Why `new` may not follow `old`, if it may not.
    pub(super) fn problem(self, new: &Schema, old: &Schema) -> Option<String> {
        match self {
            Self::None => None,
            _ if new.schema_type() != old.schema_type() => Some("they are of different types".into()),
            Self::Backward | Self::BackwardTransitive => reading_problem(old, new),
            Self::Forward | Self::ForwardTransitive => reading_problem(new, old),
            Self::Full | Self::FullTransitive => reading_problem(old, new).or_else(|| reading_problem(new, old)),
        }
    }
}

pub(super) fn can_compare(schema_type: SchemaType) -> bool {
    cfg!(feature = "avro") && schema_type == SchemaType::Avro
}

#[cfg(feature = "avro")]
fn reading_problem(writer: &Schema, reader: &Schema) -> Option<String> {
    use crate::avro::{Resolution, Types};
    let writer = Types::parse(writer).ok()?;
    let reader = Types::parse(reader).ok()?;
    Resolution::new(writer.into(), &reader).problem().map(str::to_owned)
}

#[cfg(not(feature = "avro"))]
fn reading_problem(_: &Schema, _: &Schema) -> Option<String> {
    None
}

/// Checks a schema, and gives bytes that are the same for another that differs only in layout.
pub(super) fn canonical(schema: &Schema) -> Result<Vec<u8>> {
    match schema.schema_type() {
        #[cfg(feature = "avro")]
        SchemaType::Avro => {
            let (_, mut joined) = crate::avro::Types::parse_and_join(schema)?;
            joined.sort_all_objects();
            // A primitive can be written as its name, or as an object that has only that.
            let is_wrapped = joined.as_object().is_some_and(|object| object.len() == 1);
            Ok(if is_wrapped { &joined["type"] } else { &joined }.to_string().into())
        }
        #[cfg(feature = "protobuf-prost-0-14")]
        SchemaType::Protobuf => crate::registry::protobuf::descriptor::canonical(schema),
        #[cfg(not(feature = "protobuf-prost-0-14"))]
        SchemaType::Protobuf => Ok(schema.text().into()),
        _ => {
            let mut json: serde_json::Value = serde_json::from_str(schema.text()).map_err(Error::invalid_schema)?;
            json.sort_all_objects();
            Ok(json.to_string().into())
        }
    }
}

/// The text for a client that asks for `format=serialized`.
pub(super) fn serialized(schema: &Schema) -> String {
    #[cfg(feature = "protobuf-prost-0-14")]
    if schema.schema_type() == SchemaType::Protobuf
        && let Ok(text) = crate::registry::protobuf::descriptor::serialized(schema)
    {
        return text;
    }
    schema.text().to_owned()
}
