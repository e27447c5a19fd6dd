//! Protobuf in the registry's wire format, where message indexes follow the schema's id.
//!
//! The indexes lead to the message within its file. They are a count and then each index, all as zigzag varints. The
//! file's first message is also the single byte 0.

pub(super) mod descriptor;

use std::{collections::HashMap, fmt, marker::PhantomData};

use prost::Message;

use super::{
    Registry, RegistryCodec,
    format::{Format, Read, Write},
};
use crate::{Error, Result, Schema};

/// No Protobuf parser reads messages that are nested deeper.
const MAX_INDEXES: u32 = 100;

/// The format of [`Registry::protobuf`]: a prost message, and its name in a schema.
pub struct ProtobufSchema<T> {
    /// The message's own, and then any others that it reads.
    names: Vec<String>,
    value: PhantomData<fn() -> T>,
}

impl Registry {
    /// A codec for `T`, which is the message with the full name `message` in `schema`.
    ///
    /// Any message's bytes would decode as any other's, so a record that names another message is a bad record.
    pub fn protobuf<T: 'static>(&self, schema: Schema, message: &str) -> Result<RegistryCodec<ProtobufSchema<T>>> {
        let format = ProtobufSchema { names: vec![message.to_owned()], value: PhantomData };
        format.writer(&schema)?;
        Ok(RegistryCodec::new(self, format, schema))
    }
}

impl<T: 'static> RegistryCodec<ProtobufSchema<T>> {
    /// Reads the message with this full name too, as after a rename.
    #[must_use]
    pub fn also_reading(self, message: &str) -> Self {
        self.with_format(|format| format.names.push(message.to_owned()))
    }
}

fn put_index(index: u32, out: &mut Vec<u8>) {
    prost::encode_length_delimiter((index as usize) << 1, out).expect("a vector always has room");
}

fn take_index(bytes: &mut &[u8]) -> Result<u32> {
    let zigzag = prost::decode_length_delimiter(bytes).ok().filter(|zigzag| zigzag & 1 == 0);
    let index = zigzag.and_then(|zigzag| u32::try_from(zigzag >> 1).ok());
    index.ok_or_else(|| Error::decode("the Protobuf message indexes are cut short or negative"))
}

fn encoded(path: &[u32]) -> Vec<u8> {
    if path == [0] {
        return vec![0];
    }
    let mut out = Vec::new();
    put_index(path.len() as u32, &mut out);
    for index in path {
        put_index(*index, &mut out);
    }
    out
}

#[derive(Debug)]
pub struct Reader {
    /// The usual encoding of each path that leads to a message that we read.
    prefixes: Vec<Vec<u8>>,
    names: HashMap<Vec<u32>, String>,
}

impl<T> ProtobufSchema<T> {
    /// For indexes that are not one of the reader's prefixes.
    #[cold]
    fn pass_indexes<'a>(&self, reader: &Reader, mut bytes: &'a [u8]) -> Result<&'a [u8]> {
        let path = match take_index(&mut bytes)? {
            0 => vec![0],
            count @ ..=MAX_INDEXES => (0..count).map(|_| take_index(&mut bytes)).collect::<Result<_>>()?,
            count => return Err(Error::decode(format!("it claims {count} Protobuf message indexes"))),
        };
        match reader.names.get(&path) {
            Some(name) if self.names.contains(name) => Ok(bytes),
            Some(name) => Err(Error::decode(format!("it is a {name}, not a {}", self.names[0]))),
            None => Err(Error::decode(format!("its schema has no message at the indexes {path:?}"))),
        }
    }
}

impl<T: 'static> Format for ProtobufSchema<T> {
    type Value = T;
    type Writer = Vec<u8>;
    type Reader = Reader;

    fn record_name(&self) -> Option<&str> {
        Some(&self.names[0])
    }

    fn writer(&self, schema: &Schema) -> Result<Vec<u8>> {
        let wanted = &self.names[0];
        let messages = descriptor::messages(&descriptor::parse(schema)?);
        messages.iter().find(|message| message.name == *wanted).map(|message| encoded(&message.path)).ok_or_else(|| {
            let names: Vec<_> = messages.iter().map(|message| &message.name).collect();
            Error::invalid_schema(format!("the Protobuf schema has no message {wanted}, only {names:?}"))
        })
    }

    fn reader(&self, schema: &Schema) -> Result<Reader> {
        let messages = descriptor::messages(&descriptor::parse(schema)?);
        let ours = messages.iter().filter(|message| self.names.contains(&message.name));
        let prefixes = ours.map(|message| encoded(&message.path)).collect();
        Ok(Reader { prefixes, names: messages.into_iter().map(|message| (message.path, message.name)).collect() })
    }
}

impl<T: Message + 'static> Write for ProtobufSchema<T> {
    #[inline]
    fn write(&self, indexes: &Vec<u8>, value: &T, out: &mut Vec<u8>) -> Result<()> {
        out.extend_from_slice(indexes);
        value.encode(out).map_err(Error::encode)
    }
}

impl<T: Message + Default + 'static> Read for ProtobufSchema<T> {
    #[inline]
    fn read(&self, reader: &Reader, bytes: &[u8]) -> Result<T> {
        let usual = reader.prefixes.iter().find_map(|prefix| bytes.strip_prefix(&prefix[..]));
        T::decode(usual.map_or_else(|| self.pass_indexes(reader, bytes), Ok)?).map_err(Error::decode)
    }
}

impl<T> Clone for ProtobufSchema<T> {
    fn clone(&self) -> Self {
        Self { names: self.names.clone(), value: PhantomData }
    }
}

impl<T> fmt::Debug for ProtobufSchema<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ProtobufSchema").field(&self.names).finish()
    }
}
