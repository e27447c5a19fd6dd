//! Protobuf schemas, which travel as the text of a `.proto` file or as its descriptor in Base64.

use std::collections::HashMap;

use base64::{Engine, prelude::BASE64_STANDARD};
use prost::Message;
use prost_types::{DescriptorProto, FileDescriptorProto};

use crate::{Error, Result, Schema, SchemaType};

/// A `FileDescriptorSet`.
#[derive(Message)]
struct RawSet {
    #[prost(message, repeated, tag = "1")]
    files: Vec<RawFile>,
}

/// A `FileDescriptorProto` without its comments. The parts stay bytes, since prost would drop their custom options.
#[derive(Message)]
struct RawFile {
    #[prost(string, optional, tag = "1")]
    name: Option<String>,
    #[prost(string, optional, tag = "2")]
    package: Option<String>,
    #[prost(string, repeated, tag = "3")]
    imports: Vec<String>,
    #[prost(bytes = "vec", repeated, tag = "4")]
    messages: Vec<Vec<u8>>,
    #[prost(bytes = "vec", repeated, tag = "5")]
    enums: Vec<Vec<u8>>,
    #[prost(bytes = "vec", repeated, tag = "6")]
    services: Vec<Vec<u8>>,
    #[prost(bytes = "vec", repeated, tag = "7")]
    extensions: Vec<Vec<u8>>,
    #[prost(bytes = "vec", optional, tag = "8")]
    options: Option<Vec<u8>>,
    #[prost(int32, repeated, packed = "false", tag = "10")]
    public_imports: Vec<i32>,
    #[prost(int32, repeated, packed = "false", tag = "11")]
    weak_imports: Vec<i32>,
    #[prost(string, optional, tag = "12")]
    syntax: Option<String>,
    #[prost(int32, optional, tag = "14")]
    edition: Option<i32>,
}

/// Every registry and client has these files already, and none registers them.
fn is_built_in(import: &str) -> bool {
    ["google/protobuf/", "google/type/", "confluent/"].iter().any(|folder| import.starts_with(folder))
}

impl Schema {
    /// The file named `file` in an encoded `FileDescriptorSet`, with its imports as references.
    ///
    /// `prost_build::Config::file_descriptor_set_path` writes such a set, as does `protoc --include_imports -o`.
    pub fn protobuf_descriptor(set: &[u8], file: &str) -> Result<Self> {
        let set = RawSet::decode(set);
        let set = set.map_err(|error| Error::invalid_schema(error).context("it is not a FileDescriptorSet"))?;
        assemble(&set, file, &mut HashMap::new())
    }
}

/// `done` has `None` for the files that are being assembled.
fn assemble<'a>(set: &'a RawSet, name: &'a str, done: &mut HashMap<&'a str, Option<Schema>>) -> Result<Schema> {
    if let Some(schema) = done.get(name) {
        return schema.clone().ok_or_else(|| Error::invalid_schema(format!("{name} imports itself")));
    }
    let file = set.files.iter().find(|file| file.name() == name).ok_or_else(|| {
        let names: Vec<_> = set.files.iter().map(RawFile::name).collect();
        Error::invalid_schema(format!("the descriptor set has no {name}, only {names:?}"))
    })?;
    done.insert(name, None);
    let mut schema = Schema::protobuf(BASE64_STANDARD.encode(file.encode_to_vec()));
    for import in file.imports.iter().filter(|import| !is_built_in(import)) {
        schema = schema.reference(import, assemble(set, import, done)?);
    }
    done.insert(name, Some(schema.clone()));
    Ok(schema)
}

pub(super) fn parse(schema: &Schema) -> Result<FileDescriptorProto> {
    schema.expect(SchemaType::Protobuf)?;
    let parsed = match BASE64_STANDARD.decode(schema.text()) {
        Ok(bytes) => FileDescriptorProto::decode(&*bytes).map_err(|error| error.to_string()),
        Err(_) => protox_parse::parse("default", schema.text()).map_err(|error| format!("{error:?}")),
    };
    let file =
        parsed.map_err(|problem| Error::invalid_schema(problem).context("the Protobuf schema cannot be read"))?;
    Ok(FileDescriptorProto { source_code_info: None, ..file })
}

/// The schema as a descriptor in Base64.
pub(crate) fn serialized(schema: &Schema) -> Result<String> {
    if BASE64_STANDARD.decode(schema.text()).is_ok() {
        return Ok(schema.text().to_owned());
    }
    Ok(BASE64_STANDARD.encode(parse(schema)?.encode_to_vec()))
}

/// Bytes that are the same for two schemas that differ only in layout, or in what one compiler adds and another omits.
pub(crate) fn canonical(schema: &Schema) -> Result<Vec<u8>> {
    fn tidy(message: &mut DescriptorProto) {
        for field in &mut message.field {
            field.json_name = None;
        }
        message.nested_type.iter_mut().for_each(tidy);
    }
    let mut file = FileDescriptorProto { name: None, ..parse(schema)? };
    file.message_type.iter_mut().for_each(tidy);
    Ok(file.encode_to_vec())
}

pub(super) struct MessageLocation {
    /// The full name.
    pub(super) name: String,
    /// The indexes that lead to the message within its file.
    pub(super) path: Vec<u32>,
}

/// Every message in a file, nested ones included.
pub(super) fn messages(file: &FileDescriptorProto) -> Vec<MessageLocation> {
    fn visit(messages: &[DescriptorProto], scope: &str, path: &[u32], found: &mut Vec<MessageLocation>) {
        // The entries of maps count, as they do for Confluent's serializers.
        for (message, index) in messages.iter().zip(0..) {
            let name = if scope.is_empty() { message.name().to_owned() } else { format!("{scope}.{}", message.name()) };
            let path = [path, &[index]].concat();
            visit(&message.nested_type, &name, &path, found);
            found.push(MessageLocation { name, path });
        }
    }
    let mut found = Vec::new();
    visit(&file.message_type, file.package(), &[], &mut found);
    found
}
