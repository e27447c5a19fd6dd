//! Each codec against a direct call to its library, on one order.
//!
//! ```sh
//! cargo bench -p ottla-codecs-tests --features formats
//! ```
//!
//! The two take turns in short rounds, so that a busy machine slows both alike. A time is the median of its rounds, and
//! the overhead is the median of the rounds' ratios. Both write into a buffer that they reuse.

use std::{hint::black_box, time::Instant};

use apache_avro::{
    reader::datum::GenericDatumReader, schema::ResolvedSchema, types::Value as AvroValue,
    writer::datum::GenericDatumWriter,
};
use ottla_codecs::{
    Avro, Context, Decode, Dynamic, DynamicValue, Encode, Json, Protobuf, Schema,
    registry::{MemoryRegistry, RegistryCodec},
};
use ottla_codecs_tests::{Order, avro_schema, decode, encode, json_schema, order, protobuf_schema};
use prost::Message;
use prost_reflect::{DescriptorPool, DynamicMessage};
use serde_json::{Value, json};

const ROUNDS: usize = 1001;
const CALLS: u32 = 200;

fn nanoseconds(call: &mut impl FnMut()) -> f64 {
    let start = Instant::now();
    (0..CALLS).for_each(|_| call());
    start.elapsed().as_secs_f64() * 1e9 / f64::from(CALLS)
}

fn compare(name: &str, mut library: impl FnMut(), mut codec: impl FnMut()) {
    let rounds: Vec<_> = (0..ROUNDS).map(|_| (nanoseconds(&mut library), nanoseconds(&mut codec))).collect();
    let median = |figure: fn(&(f64, f64)) -> f64| {
        let mut figures: Vec<_> = rounds.iter().map(figure).collect();
        figures.sort_by(f64::total_cmp);
        figures[ROUNDS / 2]
    };
    let (library, codec, ratio) = (median(|it| it.0), median(|it| it.1), median(|it| it.1 / it.0));
    println!("{name:<40} {library:>8.0} ns {codec:>8.0} ns {:>+8.0}%", (ratio - 1.0) * 100.0);
}

async fn measure<C>(name: &str, codec: C, write: impl Fn(&Order, &mut Vec<u8>), read: impl Fn(&[u8]) -> Order)
where
    C: Encode<Value = Order> + Decode<Value = Order>,
{
    let (value, mut plain) = (order(123_456), Vec::new());
    write(&value, &mut plain);
    let whole = encode(&codec, &value).await.unwrap();
    assert!(whole.ends_with(&plain) && decode(&codec, &whole).await.unwrap() == value && read(&plain) == value);

    let (context, mut first, mut second) = (Context::value("orders"), Vec::new(), Vec::new());
    let by_library = || {
        first.clear();
        write(black_box(&value), black_box(&mut first));
    };
    let by_codec = || {
        second.clear();
        codec.encode(black_box(context), black_box(&value), black_box(&mut second)).unwrap();
    };
    compare(&format!("{name}, write {} bytes", whole.len()), by_library, by_codec);
    compare_reading(&format!("{name}, read"), &codec, &whole, || read(black_box(&plain)));
}

fn compare_reading<T>(name: &str, codec: &impl Decode, bytes: &[u8], library: impl Fn() -> T) {
    let by_codec = || drop(black_box(codec.decode(Context::value("orders"), black_box(bytes)).unwrap()));
    compare(name, || drop(black_box(library())), by_codec);
}

/// Both sides write from JSON text, and read to it.
async fn measure_dynamic(
    name: &str,
    codec: RegistryCodec<Dynamic>,
    write: impl Fn(&str) -> Vec<u8>,
    read: impl Fn(&[u8]) -> String,
) {
    let value = DynamicValue::from(json!(order(123_456)));
    let plain = write(value.as_str());
    let whole = encode(&codec, &value).await.unwrap();
    let parse = |text: &str| serde_json::from_str::<Value>(text).unwrap();
    assert!(whole.ends_with(&plain));
    assert_eq!(parse(decode(&codec, &whole).await.unwrap().as_str()), parse(&read(&plain)));

    let by_codec = || codec.encode(Context::value("orders"), black_box(&value), black_box(&mut Vec::new())).unwrap();
    compare(&format!("{name}, write"), || drop(black_box(write(black_box(value.as_str())))), by_codec);
    compare_reading(&format!("{name}, read"), &codec, &whole, || read(black_box(&plain)));
}

async fn json() {
    let write = |order: &Order, out: &mut Vec<u8>| serde_json::to_writer(out, order).unwrap();
    let read = |bytes: &[u8]| serde_json::from_slice(bytes).unwrap();
    measure("JSON", Json::new(), write, read).await;
    let codec = MemoryRegistry::new().client().json_schema(json_schema()).unwrap();
    measure("JSON Schema, unchecked", codec.clone(), write, read).await;

    let parse =
        |schema: &Schema| serde_json::from_str(&schema.text().replace("\"$ref\": \"", "\"$ref\": \"#/definitions/"));
    let (schema, mut joined): (_, Value) = (json_schema(), parse(&json_schema()).unwrap());
    schema.references().iter().for_each(|to| joined["definitions"][to.name()] = parse(to.schema()).unwrap());
    let validator = jsonschema::validator_for(&joined).unwrap();
    let checked_write = |order: &Order, out: &mut Vec<u8>| {
        assert!(validator.is_valid(&json!(order)));
        write(order, out);
    };
    let checked_read = |bytes: &[u8]| {
        let json = serde_json::from_slice(bytes).unwrap();
        assert!(validator.is_valid(&json));
        serde_json::from_value(json).unwrap()
    };
    measure("JSON Schema, validated", codec.validate(true), checked_write, checked_read).await;
}

async fn protobuf() {
    let write = |order: &Order, out: &mut Vec<u8>| order.encode(out).unwrap();
    let read = |bytes: &[u8]| Order::decode(bytes).unwrap();
    measure("Protobuf", Protobuf::new(), write, read).await;
    let codec = MemoryRegistry::new().client().protobuf(protobuf_schema(), "shop.Order").unwrap();
    measure("Protobuf, registry", codec, write, read).await;

    let schema = protobuf_schema();
    let files = schema.references().iter().map(|to| (to.name(), to.schema())).chain([("order.proto", &schema)]);
    let mut pool = DescriptorPool::global();
    pool.add_file_descriptor_protos(files.map(|(name, file)| protox_parse::parse(name, file.text()).unwrap())).unwrap();
    let descriptor = pool.get_message_by_name("shop.Order").unwrap();
    let from_json = |text: &str| {
        let message = DynamicMessage::deserialize(descriptor.clone(), &mut serde_json::Deserializer::from_str(text));
        message.unwrap().encode_to_vec()
    };
    let to_json =
        |bytes: &[u8]| serde_json::to_string(&DynamicMessage::decode(descriptor.clone(), bytes).unwrap()).unwrap();
    let codec = MemoryRegistry::new().client().dynamic_with(schema).unwrap().message("shop.Order");
    measure_dynamic("Protobuf, dynamic", codec, from_json, to_json).await;
}

async fn avro() {
    let schema = avro_schema();
    let texts = || schema.references().iter().map(|to| to.schema().text());
    let (root, referred) = apache_avro::Schema::parse_str_with_list(schema.text(), texts()).unwrap();
    let all = || referred.iter().rev().chain([&root]).collect::<Vec<_>>();
    let writer = GenericDatumWriter::builder(&root).schemata(all()).unwrap().build().unwrap();
    let reader = GenericDatumReader::builder(&root).writer_schemata(all()).unwrap().build().unwrap();
    let write = |order: &Order, out: &mut Vec<u8>| writer.write_ser(out, order).map(drop).unwrap();
    let read = |mut bytes: &[u8]| reader.read_deser(&mut bytes).unwrap();
    measure("Avro", Avro::new(schema.clone()).unwrap(), write, read).await;
    measure("Avro, registry", MemoryRegistry::new().client().avro(schema.clone()).unwrap(), write, read).await;

    let names = ResolvedSchema::new_with_schemata(all()).unwrap();
    let from_json = |text: &str| {
        let value = AvroValue::try_from(serde_json::from_str::<Value>(text).unwrap()).unwrap();
        writer.write_value_to_vec(value.resolve_with_names(&root, names.get_names()).unwrap()).unwrap()
    };
    let to_json = |mut bytes: &[u8]| Value::try_from(reader.read_value(&mut bytes).unwrap()).unwrap().to_string();
    let codec = MemoryRegistry::new().client().dynamic_with(schema.clone()).unwrap();
    measure_dynamic("Avro, dynamic", codec, from_json, to_json).await;

    // The writer has one more field at the end. The library resolves only through its dynamic values.
    let mut newer: Value = serde_json::from_str(schema.text()).unwrap();
    newer["fields"].as_array_mut().unwrap().push(json!({"name": "rush", "type": "boolean"}));
    let (newer_root, _) = apache_avro::Schema::parse_str_with_list(&newer.to_string(), texts()).unwrap();
    let newer_all = referred.iter().rev().chain([&newer_root]).collect();
    let resolving = GenericDatumReader::builder(&newer_root).writer_schemata(newer_all).unwrap();
    let resolving = resolving.reader_schema(&root).reader_schemata(all()).unwrap().build().unwrap();
    let refer = |newer: Schema, to: &ottla_codecs::Reference| newer.reference(to.name(), to.schema().clone());
    let newer = schema.references().iter().fold(Schema::avro(newer.to_string()), refer);
    let codec = Avro::<Order>::new(schema.clone()).unwrap().written_with(&newer).unwrap();
    let bytes = [writer.write_ser_to_vec(&order(123_456)).unwrap(), vec![1]].concat();
    let library = || apache_avro::from_value::<Order>(&resolving.read_value(&mut &bytes[..]).unwrap()).unwrap();
    assert_eq!(decode(&codec, &bytes).await.unwrap(), library());
    compare_reading("Avro, read from another schema", &codec, &bytes, library);
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    println!("{:<40} {:>11} {:>11} {:>9}", "", "library", "codec", "overhead");
    json().await;
    protobuf().await;
    avro().await;
}
