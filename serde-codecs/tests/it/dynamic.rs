//! Reading and writing with no compiled type.

use ottla_codecs::{
    Codecs, Dynamic, DynamicValue, ErrorKind, Result, Schema, SchemaType, TypedRecord,
    registry::{MemoryRegistry, RegistryCodec, SchemaChoice, SubjectName},
};
use ottla_codecs_tests::{
    Order, Refund, assert_fails, avro_record, avro_schema, debezium, decode, encode, euros, framed, json_schema, order,
    proto3, protobuf_schema,
};
use serde_json::{Value, json};

use crate::world::World;

fn codec(schema: Schema) -> RegistryCodec<Dynamic> {
    MemoryRegistry::new().client().dynamic_with(schema).unwrap()
}

fn avro(schema: &Value) -> RegistryCodec<Dynamic> {
    codec(Schema::avro(schema.to_string()))
}

async fn write(codec: &RegistryCodec<Dynamic>, json: &str) -> Result<Vec<u8>> {
    encode(codec, &json.parse()?).await
}

/// Writes `json`, and gives what is read back.
async fn echo(codec: &RegistryCodec<Dynamic>, json: &str) -> String {
    decode(codec, &write(codec, json).await.unwrap()).await.unwrap().to_string()
}

#[tokio::test]
async fn one_codec_reads_and_writes_what_each_typed_codec_does() {
    let registry = MemoryRegistry::new().client();
    let own = |name: &str| SubjectName::Fixed(name.into());
    let value = Order { lines: vec![], ..order(7) };
    let records = [
        encode(&registry.avro(avro_schema()).unwrap().subject_name(own("Avro")), &value).await,
        encode(&registry.json_schema(json_schema()).unwrap().subject_name(own("Json")), &value).await,
        encode(&registry.protobuf(protobuf_schema(), "shop.Order").unwrap().subject_name(own("Protobuf")), &value)
            .await,
    ];
    let plain = concat!(
        r#"{"id":7,"customer":"Zoë","lines":[],"total":{"cents":4500,"currency":"EUR"},"#,
        r#""note":"leave at the door","tags":{"channel":"web"}}"#
    );
    let quoted = plain.replace(":7,", r#":"7","#).replace("4500", r#""4500""#);
    let reader = registry.dynamic();
    for bytes in records.map(Result::unwrap) {
        let read = decode(&reader, &bytes).await.unwrap();
        let schema_type = read.schema().unwrap().schema_type();
        assert_eq!(read.as_str(), if schema_type == SchemaType::Protobuf { &quoted } else { plain });
        assert_eq!(read.record_name(), Some("shop.Order"));
        let writer = registry.dynamic().subject_name(own(&format!("{schema_type:?}")));
        assert_eq!(encode(&writer, &read).await.unwrap(), bytes);
    }
}

#[tokio::test(start_paused = true)]
async fn debeziums_envelopes_pass_through_a_topic_whole() {
    let world = World::start().await;
    let registry = world.registry.client();
    for (schema, event) in debezium::events() {
        let values = registry.dynamic_with(schema).unwrap().subject_name(SubjectName::Record);
        let producer = Codecs::new(registry.dynamic(), values).producer(world.producer.clone());
        producer.send(TypedRecord::to("out").value(&DynamicValue::from(event))).await.unwrap();
    }
    let reader = Codecs::new(world.registry.client().dynamic(), world.registry.client().dynamic());
    let stored = world.read("out").await;
    assert_eq!(stored.len(), debezium::events().len());
    for (raw, (_, event)) in stored.into_iter().zip(debezium::events()) {
        let decoded = reader.decode(raw).await.unwrap().unwrap();
        assert_eq!(decoded.value().unwrap().deserialize::<Value>().unwrap(), event);
    }
}

fn decimal(base: Value, precision: u8) -> Value {
    let mut schema = if base.is_string() { json!({"type": base}) } else { base };
    schema["logicalType"] = "decimal".into();
    schema["precision"] = precision.into();
    schema["scale"] = 2.into();
    schema
}

fn fixed(size: u8) -> Value {
    json!({"type": "fixed", "name": "F", "size": size})
}

#[tokio::test]
async fn each_avro_type_has_one_printed_form() {
    let point = |name: &str| avro_record(name, json!([{"name": "x", "type": "int"}]));
    let uuid = json!({"type": "fixed", "name": "U", "size": 16, "logicalType": "uuid"});
    let cases: [(Value, &str, &[u8]); 15] = [
        (json!("long"), "-9223372036854775808", b"\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01"),
        (json!("float"), "0.1", &0.1_f32.to_le_bytes()),
        (json!("double"), r#""-Infinity""#, &f64::NEG_INFINITY.to_le_bytes()),
        (json!("string"), r#""\u001b\n""#, b"\x04\x1b\n"),
        (json!("bytes"), r#""AP8=""#, &[0, 255]),
        (fixed(2), r#""AP8=""#, &[0, 255]),
        (decimal(fixed(3), 6), r#""-0.05""#, &[0xff, 0xff, 0xfb]),
        (json!(["null", decimal(json!("bytes"), 30)]), r#""184467440737095516.16""#, b"\x02\x12\x01\0\0\0\0\0\0\0\0"),
        (uuid, r#""00000000-0000-0000-0000-0000000000ff""#, &255_u128.to_be_bytes()),
        (json!(["int", "long", "null"]), r#"{"long":1}"#, &[2, 2]),
        (json!(["int", "long", "null"]), "null", &[4]),
        (json!([point("a.A"), point("a.B")]), r#"{"a.B":{"x":1}}"#, &[2, 2]),
        (json!(["null", {"type": "map", "values": "int"}]), r#"{"map":1}"#, b"\x02\x02\x06map\x02\0"),
        (json!([{"type": "map", "values": "int"}, "int"]), r#"{"int":1}"#, &[2, 2]),
        (
            json!({"type": "array", "items": {"type": "enum", "name": "E", "symbols": ["A", "B"]}}),
            r#"["B","A"]"#,
            &[4, 2, 0, 0],
        ),
    ];
    for (schema, json, bytes) in cases {
        let codec = avro(&schema);
        assert_eq!(write(&codec, json).await.unwrap(), framed(1, bytes), "{schema}");
        assert_eq!(decode(&codec, &framed(1, bytes)).await.unwrap().as_str(), json);
    }
}

#[tokio::test]
async fn other_forms_of_json_are_taken_too() {
    let defaulted = avro_record("R", json!([{"name": "a", "type": "bytes", "default": "\u{ff}"}]));
    let cases = [
        (json!(["null", "string"]), r#"{"string": "a"}"#, r#""a""#),
        (json!(["int", "long", "string"]), "4000000000", r#"{"long":4000000000}"#),
        (json!(["double", "string"]), r#""1.5""#, r#"{"string":"1.5"}"#),
        (decimal(json!("bytes"), 10), "12.3", r#""12.30""#),
        (decimal(json!("bytes"), 30), "0", r#""0.00""#),
        (defaulted, "\u{feff}{ }\r\n", r#"{"a":"/w=="}"#),
    ];
    for (schema, json, printed) in cases {
        assert_eq!(echo(&avro(&schema), json).await, printed);
    }
}

#[tokio::test]
async fn json_that_does_not_fit_is_refused_with_its_place() {
    let whole = json!(order(1));
    let changed = |pointer: &str, value: Value| {
        let mut json = whole.clone();
        *json.pointer_mut(pointer).unwrap() = value;
        json.to_string()
    };
    let orders = || codec(avro_schema());
    let cases = [
        (
            orders(),
            changed("/lines/1/price/cents", json!("1")),
            "lines: [1]: price: cents: this string is not of the type long",
        ),
        (orders(), changed("/lines/0/quantity", json!(1_i64 << 31)), "this number is not of the type int"),
        (orders(), changed("/customer", json!(null)), "customer: null is not of the type string"),
        (orders(), r#"{"id": 1}"#.into(), "customer: it is missing, and it has no default"),
        (orders(), r#"{"idd": 1}"#.into(), "shop.Order has no field \"idd\""),
        (orders(), "{'id': 1}".into(), "it is not JSON: key must be a string at line 1 column 2"),
        (avro(&json!("float")), "1e300".into(), "not of the type float"),
        (avro(&json!("bytes")), r#""a b""#.into(), "in Base64"),
        (avro(&decimal(json!("bytes"), 4)), r#""1.234""#.into(), "more than 2 digits after its point"),
        (avro(&decimal(json!("bytes"), 4)), r#""100""#.into(), "more than 4 digits"),
        (avro(&decimal(json!("bytes"), 30)), "12345678901234567.89".into(), "in quotes"),
        (codec(json_schema()).validate(true), changed("/total/currency", json!("EURO")), "\"/total/currency\""),
        (codec(protobuf_schema()), r#"{"id": 1}"#.into(), "does not fit shop.Ping: unrecognized field name 'id'"),
        (
            codec(Schema::protobuf("message A { repeated A a = 1; required int32 b = 2; }")),
            r#"{"a": [{}], "b": 1}"#.into(),
            "A.b is missing",
        ),
    ];
    for (codec, json, text) in cases {
        assert_fails(write(&codec, &json).await, ErrorKind::Encode, text);
    }
    let registry = MemoryRegistry::new().client();
    assert_fails(write(&registry.dynamic(), "1").await, ErrorKind::NotFound, "no subject orders-value");
    assert_fails(
        write(&registry.dynamic().schema_choice(SchemaChoice::Register), "1").await,
        ErrorKind::Settings,
        "dynamic_with",
    );
    assert_fails(
        write(&codec(protobuf_schema()).message("Order"), "{}").await,
        ErrorKind::InvalidSchema,
        "no message Order",
    );
}

#[tokio::test]
async fn a_json_record_keeps_its_digits_and_is_read_even_if_it_breaks_its_schema() {
    let codec = codec(Schema::json(r#"{"type": "string"}"#));
    let bytes = write(&codec, "{\n \"z\": 0.10000000000000000001,\n \"a\": \"b c\" }").await.unwrap();
    assert_eq!(decode(&codec, &bytes).await.unwrap().as_str(), r#"{"z":0.10000000000000000001,"a":"b c"}"#);
    assert_fails(decode(&codec, &framed(1, b" ")).await, ErrorKind::Decode, "no JSON value");
}

#[tokio::test]
async fn protobuf_may_use_built_in_files_and_options_that_are_not_at_hand() {
    let google = "calendar_period color date datetime dayofweek decimal expr fraction interval latlng \
        localized_text money month phone_number postal_address quaternion timeofday";
    let imports: String = google.split(' ').map(|stem| format!(r#"import "google/type/{stem}.proto";"#)).collect();
    let codec = codec(proto3(&format!(
        r#"{imports} import "confluent/meta.proto"; import "confluent/type/decimal.proto";
        import "validate/validate.proto"; import "google/protobuf/descriptor.proto";
        import "google/protobuf/any.proto"; import "google/protobuf/timestamp.proto";
        extend google.protobuf.FieldOptions {{ string note = 50000; }}
        message Row {{
            confluent.type.Decimal price = 1 [(confluent.field_meta) = {{ params: [{{ key: "scale", value: "2" }}] }}];
            google.type.Date due_on = 2 [(validate.rules).message.required = true];
            google.type.DayOfWeek day = 3;
            google.protobuf.Timestamp at = 4;
            google.protobuf.Any extra = 5;
        }}"#
    )));
    let json = concat!(
        r#"{"price":{"value":"BNI=","precision":4,"scale":2},"dueOn":{"year":2026,"month":1,"day":2},"#,
        r#""day":"FRIDAY","at":"2026-01-02T03:04:05Z","#,
        r#""extra":{"@type":"type.googleapis.com/google.protobuf.Duration","value":"1s"}}"#
    );
    assert_eq!(echo(&codec, &json.replace("dueOn", "due_on")).await, json);
}

#[tokio::test]
async fn a_nested_message_is_chosen_by_name() {
    let registry = MemoryRegistry::new().client();
    let writer = registry.dynamic_with(protobuf_schema()).unwrap().message("shop.Order.Refund");
    let bytes = write(&writer, r#"{"order": 7, "amount": {"cents": 1, "currency": "EUR"}}"#).await.unwrap();
    let typed = registry.protobuf::<Refund>(protobuf_schema(), "shop.Order.Refund").unwrap();
    assert_eq!(decode(&typed, &bytes).await.unwrap(), Refund { order: 7, amount: euros(1) });
    assert_eq!(decode(&registry.dynamic(), &bytes).await.unwrap().record_name(), Some("shop.Order.Refund"));
}

#[tokio::test]
async fn what_is_past_a_limit_gives_an_error() {
    let holder = codec(proto3(r#"import "google/protobuf/any.proto"; message A { google.protobuf.Any any = 1; }"#));
    let wrap = |tag: u8, inner: &[u8]| {
        let mut bytes = vec![tag];
        prost::encode_length_delimiter(inner.len(), &mut bytes).unwrap();
        [&bytes, inner].concat()
    };
    let nested = (0..2000)
        .fold(vec![], |inner, _| wrap(0x0a, &[wrap(0x0a, b"type.googleapis.com/A"), wrap(0x12, &inner)].concat()));
    let list = avro(&avro_record("L", json!([{"name": "next", "type": ["null", "L"]}])));
    let huge = avro(&json!(["null", decimal(json!("bytes"), 30)]));
    let cases = [
        (holder, "{}", [&[0], &nested[..]].concat(), "nested more than"),
        (list, r#"{"next": null}"#, vec![2; 100_000], "the limit is 100 levels"),
        (huge, "null", [&[2, 0x80, 0x20][..], &[1; 2048]].concat(), "more than 1024 bytes"),
    ];
    for (codec, json, bytes, text) in cases {
        write(&codec, json).await.unwrap();
        assert_fails(decode(&codec, &framed(1, &bytes)).await, ErrorKind::Decode, text);
    }

    // Each level can be read in two ways, and both fail only at the bottom.
    let ambiguous = avro(&avro_record("R", json!([{"name": "R", "type": ["null", "R"], "default": null}])));
    let json = format!("{}1{}", r#"{"R":"#.repeat(90), "}".repeat(90));
    assert_fails(write(&ambiguous, &json).await, ErrorKind::Encode, "does not fit its Avro schema");
}
