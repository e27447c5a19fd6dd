//! Subjects, the choice of schema, Protobuf's message indexes, and JSON Schema's checks.

use ottla_codecs::{
    Context, Decode, Encode, ErrorKind, Schema,
    registry::{MemoryRegistry, SchemaChoice, SubjectName},
};
use ottla_codecs_tests::{
    Money, Order, Refund, assert_fails, avro_schema, decode, encode, euros, framed, json_schema, order, protobuf_schema,
};
use serde_json::{Value, json};
use wiremock::MockServer;

#[tokio::test]
async fn each_strategy_names_its_subject() {
    let cases = [
        (SubjectName::Topic, Context::value("orders"), "orders-value"),
        (SubjectName::Topic, Context::key("orders"), "orders-key"),
        (SubjectName::Record, Context::value("orders"), "shop.Order"),
        (SubjectName::TopicRecord, Context::key("orders"), "orders-shop.Order"),
        (SubjectName::Fixed("a/b c%".into()), Context::value("orders"), "a/b c%"),
    ];
    for (name, context, subject) in cases {
        let registries = [(); 3].map(|()| MemoryRegistry::new().client());
        let avro = registries[0].avro::<Order>(avro_schema()).unwrap();
        let protobuf = registries[1].protobuf::<Order>(protobuf_schema(), "shop.Order").unwrap();
        let json = registries[2].json_schema::<Order>(json_schema()).unwrap();
        avro.subject_name(name.clone()).prepare_to_encode(context).await.unwrap();
        protobuf.subject_name(name.clone()).prepare_to_encode(context).await.unwrap();
        json.subject_name(name).prepare_to_encode(context).await.unwrap();
        for registry in registries {
            assert_eq!(registry.latest(subject).await.unwrap().schema().references().len(), 2);
        }
    }
    let nameless = MemoryRegistry::new().client().avro::<i32>(Schema::avro(r#""int""#)).unwrap();
    assert_fails(encode(&nameless.subject_name(SubjectName::Record), &1).await, ErrorKind::Settings, "has no name");
}

#[tokio::test]
async fn only_the_default_choice_registers() {
    let registry = MemoryRegistry::new().client();
    let codec = registry.avro::<Order>(avro_schema()).unwrap();
    let choices = [SchemaChoice::Lookup, SchemaChoice::Latest, SchemaChoice::Id(3)];
    let others = choices.map(|choice| codec.clone().schema_choice(choice));
    for other in &others {
        assert_fails(encode(other, &order(1)).await, ErrorKind::NotFound, "404");
    }
    assert!(registry.subjects().await.unwrap().is_empty());

    let bytes = encode(&codec, &order(1)).await.unwrap();
    assert_eq!(bytes[..5], [0, 0, 0, 0, 3]);
    for other in &others {
        assert_eq!(encode(other, &order(1)).await.unwrap(), bytes);
    }
}

fn many_messages() -> Schema {
    let messages: String =
        (0..65).map(|index| format!("message M{index} {{ message A {{}} message B {{}} }}\n")).collect();
    Schema::protobuf(format!("syntax = \"proto3\";\n{messages}"))
}

#[tokio::test]
async fn message_indexes_are_zigzag_varints() {
    let registry = MemoryRegistry::new().client();
    let cases: [(&str, &[u8]); 5] =
        [("M0", &[0]), ("M1", &[2, 2]), ("M0.A", &[4, 0, 0]), ("M1.B", &[4, 2, 2]), ("M64", &[2, 0x80, 1])];
    let value = Money { cents: 1, currency: String::new() };
    for (name, indexes) in cases {
        let codec = registry.protobuf::<Money>(many_messages(), name).unwrap();
        let bytes = encode(&codec, &value).await.unwrap();
        assert_eq!(bytes, framed(1, &[indexes, &[8, 1]].concat()), "{name}");
        assert_eq!(decode(&codec, &bytes).await.unwrap(), value);
    }
    let first = registry.protobuf::<Money>(many_messages(), "M0").unwrap();
    assert_eq!(decode(&first, &framed(1, &[2, 0, 8, 1])).await.unwrap(), value);
    let bad: [(&[u8], &str); 5] = [
        (&[], "cut short"),
        (&[4, 0], "cut short"),
        (&[2, 1], "negative"),
        (&[0xfe, 0xff, 0xff, 0x7f], "it claims 134217727"),
        (&[2, 0x82, 1], "no message at the indexes [65]"),
    ];
    for (indexes, text) in bad {
        assert_fails(decode(&first, &framed(1, indexes)).await, ErrorKind::Decode, text);
    }
}

#[tokio::test]
async fn another_message_is_not_taken_for_ours() {
    let registry = MemoryRegistry::new().client();
    let refunds = registry.protobuf::<Refund>(protobuf_schema(), "shop.Order.Refund").unwrap();
    let orders = registry.protobuf::<Order>(protobuf_schema(), "shop.Order").unwrap();
    let bytes = encode(&refunds, &Refund { order: 5, amount: None }).await.unwrap();
    assert_fails(decode(&orders, &bytes).await, ErrorKind::Decode, "it is a shop.Order.Refund, not a shop.Order");
    assert_eq!(decode(&orders.also_reading("shop.Order.Refund"), &bytes).await.unwrap().id, 5);
}

#[tokio::test]
async fn the_indexes_are_those_of_the_schema_whose_id_is_written() {
    let registry = MemoryRegistry::new().client();
    registry.register("orders-value", &many_messages()).await.unwrap();
    let codec = registry.protobuf::<Money>(Schema::protobuf("message M2 {}"), "M2").unwrap();
    let bytes = encode(&codec.schema_choice(SchemaChoice::Latest), &Money::default()).await.unwrap();
    assert_eq!(bytes, framed(1, &[2, 4]));
}

#[test]
fn a_bad_protobuf_schema_is_refused_at_once() {
    let (registry, kind) = (MemoryRegistry::new().client(), ErrorKind::InvalidSchema);
    assert_fails(registry.protobuf::<Order>(protobuf_schema(), "Order"), kind, "no message Order, only [\"shop.Ping\"");
    assert_fails(registry.protobuf::<Order>(Schema::protobuf("message {"), "A"), kind, "1:9: expected an identifier");
    assert_fails(Schema::protobuf_descriptor(b"\xff", "a.proto"), kind, "not a FileDescriptorSet");
    assert_fails(Schema::protobuf_descriptor(b"\x0a\x03\x0a\x01b", "a"), kind, "no a, only [\"b\"]");
    assert_fails(Schema::protobuf_descriptor(b"\x0a\x06\x0a\x01a\x1a\x01a", "a"), kind, "a imports itself");
}

#[tokio::test]
async fn json_is_checked_on_request_through_its_references_both_ways() {
    let lenient = MemoryRegistry::new().client().json_schema::<Order>(json_schema()).unwrap();
    let mut wrong = order(1);
    wrong.lines[1].price = euros(1).map(|money| Money { currency: "EURO".into(), ..money });
    let codec = lenient.clone().validate(true);
    let bytes = encode(&lenient, &wrong).await.unwrap();
    assert_fails(encode(&codec, &wrong).await, ErrorKind::Encode, "\"/lines/1/price/currency\"");
    assert_fails(decode(&codec, &bytes).await, ErrorKind::Decode, "\"/lines/1/price/currency\"");
    assert_eq!(decode(&lenient, &bytes).await.unwrap(), wrong);
}

#[tokio::test]
async fn a_json_reference_comes_from_the_schema_and_is_never_fetched() {
    let (registry, server) = (MemoryRegistry::new().client(), MockServer::start().await);
    let root = Schema::json(
        json!({"$id": format!("{}/root.json", server.uri()), "allOf": [{"$ref": "count.json"}]}).to_string(),
    );
    assert_fails(registry.json_schema::<Value>(root.clone()), ErrorKind::InvalidSchema, "not among the schema's");
    let codec = registry.json_schema::<Value>(root.reference("count.json", Schema::json(r#"{"type": "integer"}"#)));
    assert_fails(encode(&codec.unwrap().validate(true), &json!("x")).await, ErrorKind::Encode, "integer");
    assert!(server.received_requests().await.unwrap().is_empty());
}

#[tokio::test]
async fn a_json_schema_that_is_only_itself_does_not_overflow_the_stack() {
    let registry = MemoryRegistry::new().client();
    let id = registry.register("loop", &Schema::json(r##"{"allOf": [{"$ref": "#"}], "type": "string"}"##)).await;
    let codec = registry.json_schema::<Value>(Schema::json("{}")).unwrap().validate(true);
    assert_fails(decode(&codec, &framed(id.unwrap(), b"1")).await, ErrorKind::Decode, "string");
}

#[tokio::test]
async fn json_that_confluents_clients_accept_is_accepted_unless_validation_is_asked_for() {
    let registry = MemoryRegistry::new().client();
    let dated =
        Schema::json(r#"{"$schema": "https://json-schema.org/schema#", "type": "string", "format": "date-time"}"#);
    let codec = registry.json_schema::<String>(dated).unwrap();
    let local_time = "2026-01-02T03:04:05".to_owned();
    assert_eq!(decode(&codec, &encode(&codec, &local_time).await.unwrap()).await.unwrap(), local_time);
    assert_fails(encode(&codec.clone().validate(true), &local_time).await, ErrorKind::Encode, "date-time");

    let id = registry.register("old", &Schema::json(r#"{"type": "string", "required": true}"#)).await.unwrap();
    assert_eq!(decode(&codec, &framed(id, b"\"a\"")).await.unwrap(), "a");
    assert_fails(
        decode(&codec.validate(true), &framed(id, b"\"a\"")).await,
        ErrorKind::InvalidSchema,
        "cannot be used",
    );
}

#[tokio::test]
async fn bytes_after_a_framed_value_are_ignored() {
    async fn read_padded<C: Encode + Decode>(codec: C, value: &<C as Encode>::Value) -> <C as Decode>::Value {
        decode(&codec, &[encode(&codec, value).await.unwrap(), b"\0\xff".to_vec()].concat()).await.unwrap()
    }
    let registry = || MemoryRegistry::new().client();
    assert_eq!(read_padded(registry().avro::<Order>(avro_schema()).unwrap(), &order(1)).await, order(1));
    for validates in [false, true] {
        let codec = registry().json_schema::<Order>(json_schema()).unwrap().validate(validates);
        assert_eq!(read_padded(codec, &order(1)).await, order(1));
    }
    for schema in [avro_schema(), json_schema()] {
        let read = read_padded(registry().dynamic_with(schema).unwrap(), &json!(order(1)).into()).await;
        assert_eq!(read.deserialize::<Order>().unwrap(), order(1));
    }
    let registry = registry();
    let id = registry.register("orders-value", &Schema::avro(r#""int""#)).await.unwrap();
    let promoting = registry.avro::<f64>(Schema::avro(r#""double""#)).unwrap();
    assert_eq!(decode(&promoting, &framed(id, &[14, 0])).await.unwrap(), 7.0);
}
