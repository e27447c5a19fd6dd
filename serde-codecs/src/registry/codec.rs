//! The registry's wire format: a zero, the schema's id in four big-endian bytes, and then the format's own bytes.

use std::{
    fmt,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use async_trait::async_trait;
use tokio::time::Instant;

use super::{
    Registry,
    format::{Format, Read, Write},
    memo::Memo,
};
use crate::{Context, Decode, Encode, Error, ErrorKind, Part, Result, Schema};

/// Which subject a codec writes under.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum SubjectName {
    /// `orders-key` or `orders-value`, for the topic `orders`.
    #[default]
    Topic,
    /// The type's full name, such as `shop.Order`.
    Record,
    /// Both, such as `orders-shop.Order`.
    TopicRecord,
    /// This one, whatever the topic.
    Fixed(String),
}

/// Which schema's id a codec writes.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum SchemaChoice {
    /// Its own, which it registers. This is Confluent's `auto.register.schemas=true`.
    #[default]
    Register,
    /// Its own, which must be registered already. This is `auto.register.schemas=false`.
    Lookup,
    /// The subject's latest. This is `use.latest.version=true`.
    Latest,
    /// The one with this id. This is `use.schema.id`.
    Id(u32),
}

/// A codec whose records begin with the id of their schema. [`Registry`]'s `avro`, `protobuf` and `json_schema` make one.
///
/// It asks the registry once for each topic that it writes and each id that it reads. After that a record costs no
/// await and no parsing of a schema.
pub struct RegistryCodec<F: Format> {
    registry: Registry,
    format: F,
    schema: Schema,
    subject_name: SubjectName,
    choice: SchemaChoice,
    /// By topic, for keys and for values.
    writers: [Memo<String, Writer<F>>; 2],
    /// A schema that cannot be used is remembered too, so that its records do not each parse it again.
    readers: Memo<u32, Result<F::Reader>>,
}

struct Writer<F: Format> {
    header: [u8; 5],
    format: Arc<F::Writer>,
    /// What the codec's counter was before the registry was asked.
    stamp: u64,
    expires: Option<Instant>,
}

impl<F: Format> RegistryCodec<F> {
    #[cfg(any(feature = "avro", feature = "json-schema", feature = "protobuf-prost-0-14"))]
    pub(crate) fn new(registry: &Registry, format: F, schema: Schema) -> Self {
        Self::assemble(registry.clone(), format, schema, SubjectName::Topic, SchemaChoice::Register)
    }

    /// Its memos are empty, since what they held may not suit a new setting.
    fn assemble(
        registry: Registry,
        format: F,
        schema: Schema,
        subject_name: SubjectName,
        choice: SchemaChoice,
    ) -> Self {
        let capacity = registry.cache.capacity;
        let writers = [Memo::new(capacity), Memo::new(capacity)];
        let readers = Memo::new(capacity);
        Self { registry, format, schema, subject_name, choice, writers, readers }
    }

    /// Which subject it writes under. The default is the topic's.
    #[must_use]
    pub fn subject_name(self, subject_name: SubjectName) -> Self {
        Self::assemble(self.registry, self.format, self.schema, subject_name, self.choice)
    }

    /// Which schema's id it writes. The default is to register its own.
    #[must_use]
    pub fn schema_choice(self, choice: SchemaChoice) -> Self {
        Self::assemble(self.registry, self.format, self.schema, self.subject_name, choice)
    }

    #[cfg(any(feature = "json-schema", feature = "protobuf-prost-0-14"))]
    pub(crate) fn with_format(mut self, change: impl FnOnce(&mut F)) -> Self {
        change(&mut self.format);
        Self::assemble(self.registry, self.format, self.schema, self.subject_name, self.choice)
    }

    fn subject(&self, context: Context<'_>) -> Result<String> {
        let record_name = || {
            let problem = "a subject cannot be named after this schema, which has no name (in JSON Schema, no title)";
            self.format.record_name().ok_or_else(|| Error::new(ErrorKind::Settings, problem))
        };
        Ok(match &self.subject_name {
            SubjectName::Topic => format!("{}-{}", context.topic(), context.part()),
            SubjectName::Record => record_name()?.to_owned(),
            SubjectName::TopicRecord => format!("{}-{}", context.topic(), record_name()?),
            SubjectName::Fixed(subject) => subject.clone(),
        })
    }

    /// It moves when this client does something that could change which id is to be written.
    #[inline]
    fn counter(&self) -> &AtomicU64 {
        let cache = &self.registry.cache;
        if self.choice == SchemaChoice::Latest { &cache.changes } else { &cache.clearings }
    }

    #[inline]
    fn with_writer<T>(&self, context: Context<'_>, apply: impl FnOnce(&Writer<F>) -> T) -> Option<T> {
        let stamp = self.counter().load(Ordering::Acquire);
        let is_current = |it: &Writer<F>| it.stamp == stamp && it.expires.is_none_or(|at| Instant::now() < at);
        self.writers(context).with(context.topic(), is_current, apply)
    }

    /// Rides out an outage on a latest version that has only expired. Its id is as valid as ever.
    fn keep_latest(&self, context: Context<'_>, stamp: u64, error: Error) -> Result<()> {
        let expires = Some(Instant::now() + self.registry.cache.latest_ttl);
        let renew = |old: &Writer<F>| Writer { format: old.format.clone(), expires, ..*old };
        let renewed = self.writers(context).with(context.topic(), |old| old.stamp == stamp, renew);
        let Some(writer) = renewed.filter(|_| error.kind() == ErrorKind::Unavailable) else { return Err(error) };
        tracing::warn!(%error, topic = context.topic(), "the last schema that was known to be the latest stays in use");
        self.writers(context).insert(context.topic().to_owned(), writer, false);
        Ok(())
    }

    #[inline]
    fn writers(&self, context: Context<'_>) -> &Memo<String, Writer<F>> {
        &self.writers[usize::from(context.part() == Part::Value)]
    }
}

#[async_trait]
impl<F: Write> Encode for RegistryCodec<F> {
    type Value = F::Value;

    #[inline]
    fn encode(&self, context: Context<'_>, value: &F::Value, out: &mut Vec<u8>) -> Result<()> {
        let written = self.with_writer(context, |writer| {
            out.extend_from_slice(&writer.header);
            self.format.write(&writer.format, value, out)
        });
        written.unwrap_or_else(|| Err(Error::not_ready()))
    }

    async fn prepare_to_encode(&self, context: Context<'_>) -> Result<()> {
        if self.with_writer(context, |_| ()).is_some() {
            return Ok(());
        }
        let registry = &self.registry;
        let own = &self.schema;
        let stamp = self.counter().load(Ordering::Acquire);
        let (id, schema, expires) = match self.choice {
            SchemaChoice::Register => (registry.register(&self.subject(context)?, own).await?, own.clone(), None),
            SchemaChoice::Lookup => (registry.lookup(&self.subject(context)?, own).await?.id(), own.clone(), None),
            SchemaChoice::Id(id) => (id, registry.schema(id).await?, None),
            SchemaChoice::Latest => match registry.latest(&self.subject(context)?).await {
                Ok(latest) => (latest.id(), latest.schema().clone(), latest.expires),
                Err(error) => return self.keep_latest(context, stamp, error),
            },
        };
        // Another caller that shared the call may have got here first.
        if self.with_writer(context, |_| ()).is_none() {
            let format = self.format.writer(&schema).map_err(|error| error.context(format_args!("schema {id}")))?;
            let [a, b, c, d] = id.to_be_bytes();
            let writer = Writer { header: [0, a, b, c, d], format: format.into(), stamp, expires };
            self.writers(context).insert(context.topic().to_owned(), writer, expires.is_none());
        }
        Ok(())
    }
}

#[inline]
fn split(bytes: &[u8]) -> Result<(u32, &[u8])> {
    match bytes {
        // Ids are Java's ints. A registry answers for a larger one as it does for a wrong URL.
        [0, a @ ..0x80, b, c, d, rest @ ..] => Ok((u32::from_be_bytes([*a, *b, *c, *d]), rest)),
        _ => Err(not_framed(bytes)),
    }
}

#[cold]
fn not_framed(bytes: &[u8]) -> Error {
    let problem = match bytes {
        [0, _, _, _, _, ..] => "its schema id is negative".to_owned(),
        [] | [0, ..] => format!("it has {} bytes, and the header alone takes 5", bytes.len()),
        [first, ..] => format!("it begins with {first:#04x}, not 0x00"),
    };
    Error::decode(format!("it is not in the schema registry's wire format: {problem}"))
}

#[async_trait]
impl<F: Read<Value: Send>> Decode for RegistryCodec<F> {
    type Value = F::Value;

    #[inline]
    fn decode(&self, _: Context<'_>, bytes: &[u8]) -> Result<F::Value> {
        let (id, rest) = split(bytes)?;
        let read = |reader: &Result<F::Reader>| {
            let value = reader.as_ref().map_err(Error::clone).and_then(|reader| self.format.read(reader, rest));
            value.map_err(|error| error.context(format_args!("under schema {id}")))
        };
        self.readers.with(&id, |_| true, read).unwrap_or_else(|| Err(Error::not_ready()))
    }

    async fn prepare_to_decode(&self, _: Context<'_>, bytes: &[u8]) -> Result<()> {
        let (id, _) = split(bytes)?;
        let is_known = || self.readers.with(&id, |_| true, |_| ()).is_some();
        if is_known() {
            return Ok(());
        }
        let schema = self.registry.schema(id).await?;
        if !is_known() {
            let reader = self.format.reader(&schema);
            let is_lasting = reader.is_ok();
            self.readers.insert(id, reader, is_lasting);
        }
        Ok(())
    }
}

/// A clone shares the registry's cache, and parses schemas for itself.
impl<F: Format + Clone> Clone for RegistryCodec<F> {
    fn clone(&self) -> Self {
        let Self { registry, format, schema, subject_name, choice, .. } = self;
        Self::assemble(registry.clone(), format.clone(), schema.clone(), subject_name.clone(), *choice)
    }
}

impl<F: Format> fmt::Debug for RegistryCodec<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RegistryCodec")
            .field("registry", &self.registry)
            .field("schema", &self.schema)
            .field("subject_name", &self.subject_name)
            .field("choice", &self.choice)
            .finish_non_exhaustive()
    }
}
