//! Avro's references and schema resolution.

use std::collections::BTreeMap;

use ottla_codecs::{
    Avro, ErrorKind, Schema,
    registry::{Compatibility, MemoryRegistry, SchemaChoice, SubjectName},
};
use ottla_codecs_tests::{
    Money, Order, assert_fails, avro_record as record, avro_schema, decode, encode, euros, framed, order,
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

fn schema(json: Value) -> Schema {
    Schema::avro(json.to_string())
}

mod old {
    use super::*;

    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    pub(super) enum Tier {
        Unknown,
        Gold,
    }

    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    pub(super) struct User {
        pub(super) name: String,
        pub(super) fax: Vec<String>,
        pub(super) tier: Tier,
        pub(super) age: i32,
    }

    pub(super) fn user() -> Schema {
        let tier = json!({"type": "enum", "name": "Tier", "symbols": ["Unknown", "Gold"], "default": "Unknown"});
        let fields = json!([
            {"name": "name", "type": "string"},
            {"name": "fax", "type": {"type": "array", "items": "string"}, "default": ["none"]},
            {"name": "tier", "type": tier},
            {"name": "age", "type": "int"},
        ]);
        schema(record("User", fields))
    }
}

/// It drops a field, adds one, reorders the rest, and puts a symbol in the middle of the enum.
mod new {
    use super::*;

    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    pub(super) enum Tier {
        Unknown,
        Silver,
        Gold,
    }

    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    pub(super) struct User {
        pub(super) age: i32,
        pub(super) email: Option<String>,
        pub(super) name: String,
        pub(super) tier: Tier,
    }

    pub(super) fn user() -> Schema {
        let fields = json!([
            {"name": "age", "type": "int"},
            {"name": "email", "type": ["null", "string"], "default": null},
            {"name": "name", "type": "string"},
            {"name": "tier", "type": {"type": "enum", "name": "Tier", "symbols": ["Unknown", "Silver", "Gold"]}},
        ]);
        schema(record("User", fields))
    }
}

fn old_ada(fax: &str, tier: old::Tier) -> old::User {
    old::User { name: "Ada".into(), fax: vec![fax.into()], tier, age: 36 }
}

fn new_ada(email: Option<&str>, tier: new::Tier) -> new::User {
    new::User { age: 36, email: email.map(Into::into), name: "Ada".into(), tier }
}

#[tokio::test]
async fn a_schema_evolves_both_ways() {
    let memory = MemoryRegistry::new();
    memory.set_compatibility(Compatibility::Full);
    let old = memory.client().avro::<old::User>(old::user()).unwrap();
    let new = memory.client().avro::<new::User>(new::user()).unwrap();

    let from_old = encode(&old, &old_ada("555", old::Tier::Gold)).await.unwrap();
    let from_new = encode(&new, &new_ada(Some("a@b"), new::Tier::Silver)).await.unwrap();
    assert_eq!(decode(&new, &from_old).await.unwrap(), new_ada(None, new::Tier::Gold));
    assert_eq!(decode(&old, &from_new).await.unwrap(), old_ada("none", old::Tier::Unknown));
    assert_eq!(memory.client().versions("orders-value").await.unwrap(), [1, 2]);
}

#[tokio::test]
async fn an_old_type_is_written_in_the_layout_of_the_latest_schema() {
    let registry = MemoryRegistry::new().client();
    let id = registry.register("orders-value", &new::user()).await.unwrap();
    let old = registry.avro::<old::User>(old::user()).unwrap().schema_choice(SchemaChoice::Latest);
    let bytes = encode(&old, &old_ada("555", old::Tier::Gold)).await.unwrap();
    assert_eq!(bytes, framed(id, b"\x48\x00\x06Ada\x04"));

    let other = registry.register("other", &schema(json!("long"))).await.unwrap();
    let pinned = old.schema_choice(SchemaChoice::Id(other));
    assert_fails(encode(&pinned, &old_ada("", old::Tier::Gold)).await, ErrorKind::InvalidSchema, "User does not fit");
}

async fn resolve(writer: Value, reader: Value, bytes: &[u8]) -> ottla_codecs::Result<Value> {
    decode(&Avro::new(schema(reader))?.written_with(&schema(writer))?, bytes).await
}

#[tokio::test]
async fn each_rule_of_resolution_holds() {
    let array = |items: &str| json!({"type": "array", "items": items});
    let map = |values: &str| json!({"type": "map", "values": values});
    let mut renamed = record("New", json!([{"name": "b", "aliases": ["a"], "type": "long"}]));
    renamed["aliases"] = json!(["Old"]);
    let inner =
        record("Inner", json!([{"name": "x", "type": "double", "default": 1.5}, {"name": "y", "type": "boolean"}]));
    let defaults = json!([
        {"name": "inner", "type": inner, "default": {"y": true}},
        {"name": "counts", "type": map("int"), "default": {"k": -1}},
        {"name": "either", "type": ["string", "null"], "default": "s"},
    ]);
    let cases: [(Value, Value, &[u8], Value); 12] = [
        (json!("int"), json!("long"), &[14], json!(7)),
        (json!("int"), json!("float"), &[14], json!(7.0)),
        (json!("long"), json!("double"), &[13], json!(-7.0)),
        (json!("float"), json!("double"), &1.5_f32.to_le_bytes(), json!(1.5)),
        (json!("bytes"), json!("string"), b"\x04hi", json!("hi")),
        (json!("int"), json!(["null", "double", "int"]), &[14], json!(7)),
        (json!(["null", "int"]), json!("long"), &[2, 14], json!(7)),
        (json!(["null", "int"]), json!(["long", "null"]), &[0], json!(null)),
        (array("int"), array("double"), &[3, 4, 2, 4, 2, 6, 0], json!([1.0, 2.0, 3.0])),
        (array("int"), array("int"), &[3, 4, 2, 4, 2, 6, 0], json!([1, 2, 3])),
        (record("Old", json!([{"name": "a", "type": "int"}])), renamed, &[14], json!({"b": 7})),
        (
            record("R", json!([])),
            record("R", defaults),
            &[],
            json!({"inner": {"x": 1.5, "y": true}, "counts": {"k": -1}, "either": "s"}),
        ),
    ];
    for (writer, reader, bytes, expected) in cases {
        assert_eq!(resolve(writer.clone(), reader.clone(), bytes).await.unwrap(), expected, "{writer} to {reader}");
    }
    assert_eq!(resolve(map("int"), map("double"), b"\x02\x02k\x04\x00").await.unwrap(), json!({"k": 2.0}));
}

#[tokio::test]
async fn a_record_of_another_name_is_read_unless_only_its_name_could_say_what_it_is() {
    let named = |name: &str| record(name, json!([{"name": "id", "type": "int"}]));
    let [old, new, other] = ["Old", "New", "Other"].map(named);
    for (writer, reader, bytes) in [
        (old.clone(), new.clone(), &[14][..]),
        (old.clone(), json!(["null", new]), &[14]),
        (json!(["null", old]), json!(["null", new]), &[2, 14]),
    ] {
        assert_eq!(resolve(writer, reader, bytes).await.unwrap(), json!({"id": 7}));
    }
    let unrelated = record("New", json!([{"name": "count", "type": "int", "default": 0}]));
    for (writer, reader, bytes) in [
        (old.clone(), json!([new, other]), &[14][..]),
        (json!([old, new]), new.clone(), &[0, 14]),
        (json!([old, new]), json!(["null", new]), &[0, 14]),
        (old.clone(), unrelated, &[14]),
    ] {
        assert_fails(resolve(writer, reader, bytes).await, ErrorKind::Decode, "the writer's Old does not fit");
    }

    let registry = MemoryRegistry::new().client();
    let id = registry.register("orders-value", &schema(old)).await.unwrap();
    let codec = registry.avro::<Value>(schema(new)).unwrap().schema_choice(SchemaChoice::Latest);
    assert_eq!(decode(&codec, &framed(id, &[14])).await.unwrap(), json!({"id": 7}));
    assert_fails(encode(&codec, &json!({"id": 7})).await, ErrorKind::InvalidSchema, "New does not fit");
}

#[tokio::test]
async fn what_does_not_resolve_says_why() {
    let time = |unit: &str| json!({"type": "long", "logicalType": format!("timestamp-{unit}")});
    let symbols = |symbols: Value| json!({"type": "enum", "name": "E", "symbols": symbols});
    let fixed = |size: u8| json!({"type": "fixed", "name": "F", "size": size});
    let cases: [(Value, Value, &[u8], &str); 6] = [
        (json!("long"), json!("int"), &[2], "the writer's long does not fit the reader's int"),
        (json!(["null", "int"]), json!("int"), &[0], "the writer's null does not fit"),
        (record("A", json!([])), record("A", json!([{"name": "x", "type": "int"}])), &[], "no field A.x"),
        (symbols(json!(["X", "Y"])), symbols(json!(["X"])), &[2], "no symbol Y"),
        (fixed(1), fixed(2), &[0], "F of 1 bytes"),
        (time("millis"), time("micros"), &[2], "timestamp-millis does not fit"),
    ];
    for (writer, reader, bytes, text) in cases {
        assert_fails(resolve(writer, reader, bytes).await, ErrorKind::Decode, text);
    }
}

#[tokio::test]
async fn two_references_may_share_a_third_or_each_define_it() {
    let d = record("D", json!([{"name": "n", "type": "int"}]));
    let holder = |name: &str, d: &Value| schema(record(name, json!([{"name": "d", "type": d}])));
    let root = || schema(record("A", json!([{"name": "b", "type": "B"}, {"name": "c", "type": "C"}])));
    let linked = |name| holder(name, &json!("D")).reference("D", schema(d.clone()));
    let shared = root().reference("B", linked("B")).reference("C", linked("C"));
    let repeated = root().reference("B", holder("B", &d)).reference("C", holder("C", &d));
    for whole in [shared, repeated] {
        let memory = MemoryRegistry::new();
        let id = memory.client().register("a", &whole).await.unwrap();
        let codec = memory.client().avro(whole).unwrap();
        let value: Value = decode(&codec, &framed(id, &[2, 4])).await.unwrap();
        assert_eq!(value, json!({"b": {"d": {"n": 1}}, "c": {"d": {"n": 2}}}));
    }
}

#[tokio::test]
async fn a_reference_keeps_its_own_namespace() {
    let bare = schema(record("Bare", json!([{"name": "n", "type": "int"}])));
    let root = record("a.Root", json!([{"name": "x", "type": "Bare"}, {"name": "y", "type": "Bare"}]));
    let codec = Avro::<Value>::new(schema(root).reference("Bare", bare)).unwrap();
    assert_eq!(decode(&codec, &[2, 4]).await.unwrap(), json!({"x": {"n": 1}, "y": {"n": 2}}));
}

#[tokio::test]
async fn a_union_reads_a_topic_of_several_record_types() {
    #[derive(Debug, PartialEq, Deserialize)]
    enum Event {
        Order(Order),
        Money(Money),
    }
    let (registry, money) = (MemoryRegistry::new().client(), avro_schema().references()[1].schema().clone());
    let orders = registry.avro::<Order>(avro_schema()).unwrap().subject_name(SubjectName::Record);
    let payments = registry.avro::<Money>(money).unwrap().subject_name(SubjectName::Record);
    let either = schema(json!(["shop.Order", "shop.Money"])).reference("shop.Order", avro_schema());
    let events = registry.avro::<Event>(either).unwrap();
    let (first, second) = (encode(&orders, &order(1)).await, encode(&payments, &euros(5).unwrap()).await);
    assert_eq!(decode(&events, &first.unwrap()).await.unwrap(), Event::Order(order(1)));
    assert_eq!(decode(&events, &second.unwrap()).await.unwrap(), Event::Money(euros(5).unwrap()));
}

#[test]
fn a_bad_schema_is_refused_with_its_cause() {
    let cases = [
        ("{", "not JSON"),
        (r#"{"type": "record", "name": "a.R", "fields": [{"name": "f", "type": "Gone"}]}"#, "a.Gone is not defined"),
        (r#"[{"type": "fixed", "name": "F", "size": 1}, {"type": "fixed", "name": "F", "size": 2}]"#, "defined twice"),
        (r#"{"type": "record", "name": "R", "fields": [3]}"#, "a field has no name"),
        (r#"{"type": "array"}"#, "null is not a type"),
    ];
    for (text, problem) in cases {
        assert_fails(Avro::<Value>::new(Schema::avro(text)), ErrorKind::InvalidSchema, problem);
    }
    assert_fails(Avro::<Value>::new(Schema::json("{}")), ErrorKind::InvalidSchema, "Json, not Avro");
}

#[tokio::test]
async fn what_connectors_and_java_accept_in_a_schema_is_accepted() {
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Stock {
        größe: i32,
        id: String,
    }
    let text =
        "\u{feff}// One row of stock.\r\n{\"type\": \"record\", \"name\": \"Value\", /* as a connector names it */
        \"namespace\": \"shop-eu.stock\", \"doc\": \"see http://wiki/*\", \"fields\": [
            {\"name\": \"größe\", \"type\": \"int\"},
            {\"name\": \"id\", \"type\": {\"type\": \"string\", \"logicalType\": \"uuid\"}, \"default\": \"\"}]}";
    let registry = MemoryRegistry::new().client();
    let older = record("shop-eu.stock.Value", json!([{"name": "größe", "type": "int"}]));
    let id = registry.register("orders-value", &schema(older)).await.unwrap();
    let codec = registry.avro::<Stock>(Schema::avro(text)).unwrap();
    let stock = Stock { größe: 1, id: String::new() };
    assert_eq!(decode(&codec, &framed(id, &[2])).await.unwrap(), stock);
    assert_eq!(decode(&codec, &encode(&codec, &stock).await.unwrap()).await.unwrap(), stock);
    let served: Value = serde_json::from_str(registry.latest("orders-value").await.unwrap().schema().text()).unwrap();
    assert_eq!(served["doc"], "see http://wiki/*");

    let used_early = json!([{"name": "a", "type": "B"}, {"name": "b", "type": record("B", json!([]))}]);
    Avro::<Value>::new(schema(record("A", used_early))).unwrap();
}

#[tokio::test]
async fn a_logical_type_may_change_if_its_values_keep_their_meaning() {
    fn decimal(precision: u8, scale: u8) -> Value {
        json!({"type": "bytes", "logicalType": "decimal", "precision": precision, "scale": scale})
    }
    let logical = |base: &str, name: &str| json!({"type": base, "logicalType": name});
    let cases = [
        (decimal(10, 2), decimal(12, 2), true),
        (decimal(12, 2), decimal(10, 2), true),
        (logical("bytes", "sku-v1"), logical("bytes", "sku-v2"), true),
        (logical("bytes", "date"), decimal(10, 2), true),
        (decimal(10, 2), decimal(10, 3), false),
    ];
    for (writer, reader, is_read) in cases {
        let registry = MemoryRegistry::new().client();
        let holder = |it: &Value| schema(record("R", json!([{"name": "f", "type": it}])));
        let id = registry.register("s", &holder(&writer)).await.unwrap();
        registry.register("s", &holder(&reader)).await.expect("a registry ignores logical types");
        let read =
            decode(&registry.avro::<BTreeMap<String, String>>(holder(&reader)).unwrap(), &framed(id, b"\x02a")).await;
        assert_eq!(read.is_ok(), is_read, "{writer} to {reader}: {read:?}");
    }
}

#[tokio::test]
async fn a_default_takes_the_branch_that_java_gives_it() {
    let cases = [
        (json!(["double", "string"]), json!("1.5"), json!("1.5")),
        (json!(["float", {"type": "enum", "name": "E", "symbols": ["NaN"]}]), json!("NaN"), json!("NaN")),
        (json!(["string", "double"]), json!(1.5), json!(1.5)),
        (json!(["null", "string"]), json!("a"), json!("a")),
        (json!("double"), json!("1.5"), json!(1.5)),
    ];
    for (field_type, default, expected) in cases {
        let reader = record("R", json!([{"name": "f", "type": field_type, "default": default}]));
        assert_eq!(resolve(record("R", json!([])), reader, &[]).await.unwrap(), json!({"f": expected}));
    }
}

#[tokio::test]
async fn an_alias_takes_the_old_field_from_a_new_one_of_its_name() {
    let writer = record("R", json!([{"name": "a", "type": "int"}]));
    let fields = json!([{"name": "a", "type": "int", "default": 0}, {"name": "b", "aliases": ["a"], "type": "int"}]);
    assert_eq!(resolve(writer, record("R", fields), &[14]).await.unwrap(), json!({"a": 0, "b": 7}));
}
