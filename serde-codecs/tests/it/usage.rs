//! Programs written against the registry's codecs. As in `tests/usage`: add to them, and never edit them.

use std::time::Duration;

use ottla::{BoxError, Client, OffsetReset};
use ottla_broker::Broker;
use ottla_codecs::{
    Avro, Codecs, Context, Decode, Encode, ErrorKind, Protobuf, Schema, SchemaType, TypedRecord, Utf8,
    registry::{MemoryRegistry, Registry, SchemaChoice, SubjectName},
};

#[derive(Clone, PartialEq, serde::Serialize, serde::Deserialize, prost::Message)]
struct Tip {
    #[prost(int64, tag = "1")]
    cents: i64,
}

const TIP: Tip = Tip { cents: 50 };
const AVRO: &str = r#"{"type": "record", "name": "Tip", "fields": [{"name": "cents", "type": "long"}]}"#;
const PROTOBUF: &str = r#"syntax = "proto3"; message Tip { int64 cents = 1; }"#;
const JSON: &str = r#"{"title": "Tip", "type": "object", "required": ["cents"]}"#;

#[tokio::test(start_paused = true)]
async fn every_format_through_a_registry() -> Result<(), BoxError> {
    let (broker, memory) = (Broker::start().await?, MemoryRegistry::new());
    let client = Client::connect(broker.endpoint()).await?;
    let registry = Registry::builder().in_memory(&memory).retries(1).timeout(Duration::from_secs(5)).build()?;
    let (keys, values) =
        (registry.protobuf::<Tip>(Schema::protobuf(PROTOBUF), "Tip")?, registry.avro(Schema::avro(AVRO))?);
    let codecs = Codecs::new(keys.subject_name(SubjectName::Topic), values.schema_choice(SchemaChoice::Register));
    let producer = client.producer().build().await?;
    codecs.producer(producer.clone()).send(TypedRecord::to("tips").key(&TIP).value(&TIP)).await?;
    let json = Codecs::new(Utf8, registry.json_schema::<Tip>(Schema::json(JSON))?.validate(true));
    json.producer(producer).send(TypedRecord::to("json").key("ada").value(&TIP)).await?;

    let builder = client.consumer().group("g").subscribe(["tips"]).auto_offset_reset(OffsetReset::Earliest);
    let records = codecs.consumer(builder.build().await?).poll().await?;
    let record = records.iter().next().ok_or("no record")?.as_ref().map_err(|bad| bad.cause().clone())?;
    assert_eq!((record.key(), record.value()), (Some(&TIP), Some(&TIP)));

    assert_eq!(registry.subjects().await?, ["json-value", "tips-key", "tips-value"]);
    let latest = registry.latest("tips-value").await?;
    assert_eq!((latest.number(), latest.schema().schema_type()), (1, SchemaType::Avro));
    assert_eq!(registry.register("tips-value", &registry.schema(latest.id()).await?).await?, latest.id());
    assert_eq!(registry.delete_subject("tips-value").await?, [1]);
    memory.set_available(false);
    assert_eq!(registry.versions("tips-key").await.unwrap_err().kind(), ErrorKind::Unavailable);
    Ok(())
}

#[test]
fn formats_without_a_registry() -> ottla_codecs::Result<()> {
    fn round_trip(codec: impl Encode<Value = Tip> + Decode<Value = Tip>) -> ottla_codecs::Result<Tip> {
        let mut bytes = Vec::new();
        codec.encode(Context::value("tips"), &TIP, &mut bytes)?;
        codec.decode(Context::value("tips"), &bytes)
    }
    assert_eq!([round_trip(Avro::new(Schema::avro(AVRO))?)?, round_trip(Protobuf::new())?], [TIP, TIP]);
    Ok(())
}
