//! The registry in memory, as a client in another language sees it.

use ottla_codecs::{
    ErrorKind, Schema,
    registry::{MemoryRegistry, ServedRegistry},
};
use ottla_codecs_tests::{assert_fails, avro_schema};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

async fn call(served: &ServedRegistry, request: &str, body: &str) -> (u16, Value) {
    let mut stream = TcpStream::connect(served.url().trim_start_matches("http://")).await.unwrap();
    let head = format!("{request} HTTP/1.1\r\nHost: a\r\nConnection: close\r\nContent-Length: {}\r\n\r\n", body.len());
    stream.write_all((head + body).as_bytes()).await.unwrap();
    let mut reply = String::new();
    stream.read_to_string(&mut reply).await.unwrap();
    (reply[9..12].parse().unwrap(), serde_json::from_str(reply.split_once("\r\n\r\n").unwrap().1).unwrap())
}

/// Each step is a request, its body, the reply's status, a pointer into the reply, and what must be there.
async fn follow(script: &[(&str, &str, u16, &str, Value)]) {
    let served = MemoryRegistry::new().serve("127.0.0.1:0").await.unwrap();
    for (request, body, status, pointer, expected) in script {
        let (given, reply) = call(&served, request, body).await;
        assert_eq!((given, reply.pointer(pointer)), (*status, Some(expected)), "{request} {body}: {reply}");
    }
}

#[tokio::test]
async fn a_refusal_names_the_incompatible_version_as_confluents_does() {
    let served = MemoryRegistry::new().serve("127.0.0.1:0").await.unwrap();
    call(&served, "POST /subjects/s/versions", r#"{"schema": "\"int\""}"#).await;
    let (_, refusal) = call(&served, "POST /subjects/s/versions", r#"{"schema": "\"string\""}"#).await;
    assert!(refusal["message"].as_str().unwrap().contains("{oldSchemaVersion: 1}"), "{refusal}");
}

#[tokio::test]
async fn a_subject_lives_and_is_deleted_with_the_documented_codes() {
    let (int, long, text) = (r#"{"schema": "\"int\""}"#, r#"{"schema": "\"long\""}"#, r#"{"schema": "\"string\""}"#);
    let script = [
        ("POST /subjects/s/versions", int, 200, "/id", json!(1)),
        ("POST /subjects/s/versions", r#"{"schema": "{\"type\": \"int\"}"}"#, 200, "/version", json!(1)),
        ("POST /subjects/s/versions", long, 200, "/version", json!(2)),
        ("POST /subjects/s/versions", text, 409, "/error_code", json!(409)),
        ("POST /subjects/s/versions", r#"{"schema": "\"integer\""}"#, 422, "/error_code", json!(42201)),
        ("POST /subjects/s/versions", "{", 422, "/error_code", json!(42201)),
        ("POST /compatibility/subjects/s/versions/latest", text, 200, "/is_compatible", json!(false)),
        ("POST /compatibility/subjects/s/versions/1", long, 200, "/is_compatible", json!(true)),
        ("POST /subjects/s", text, 404, "/error_code", json!(40403)),
        ("GET /config/s", "", 404, "/error_code", json!(40408)),
        ("PUT /config/s", r#"{"compatibility": "SIDEWAYS"}"#, 422, "/error_code", json!(42203)),
        ("PUT /config/s", r#"{"compatibility": "NONE"}"#, 200, "/compatibility", json!("NONE")),
        ("GET /config", "", 200, "/compatibilityLevel", json!("BACKWARD")),
        ("POST /subjects/s/versions", text, 200, "/id", json!(3)),
        (
            "PUT /config/s",
            r#"{"compatibility": "BACKWARD_TRANSITIVE"}"#,
            200,
            "/compatibility",
            json!("BACKWARD_TRANSITIVE"),
        ),
        ("POST /subjects/s/versions", r#"{"schema": "\"bytes\""}"#, 409, "/error_code", json!(409)),
        ("GET /subjects/s/versions/2/schema", "", 200, "", json!("long")),
        ("GET /subjects/s/versions/4", "", 404, "/error_code", json!(40402)),
        ("GET /subjects/s/versions/0", "", 422, "/error_code", json!(42202)),
        ("GET /schemas/ids/2/versions", "", 200, "", json!([{"subject": "s", "version": 2}])),
        ("DELETE /subjects/s/versions/latest", "", 200, "", json!(3)),
        ("GET /subjects/s/versions", "", 200, "", json!([1, 2])),
        ("DELETE /subjects/s?permanent=true", "", 404, "/error_code", json!(40405)),
        ("DELETE /subjects/s", "", 200, "", json!([1, 2])),
        ("DELETE /subjects/s", "", 404, "/error_code", json!(40404)),
        ("GET /subjects", "", 200, "", json!([])),
        ("GET /subjects?deleted=True", "", 200, "", json!(["s"])),
        ("GET /schemas/ids/1", "", 200, "/schema", json!("\"int\"")),
        ("DELETE /subjects/s?permanent=true", "", 200, "", json!([1, 2, 3])),
        ("GET /schemas/ids/1", "", 404, "/error_code", json!(40403)),
        ("GET /subjects/s/versions", "", 404, "/error_code", json!(40401)),
        ("GET /elsewhere", "", 404, "/error_code", json!(404)),
    ];
    follow(&script).await;
}

#[tokio::test]
async fn a_schema_that_is_referred_to_cannot_be_deleted() {
    let registry = MemoryRegistry::new().client();
    registry.register("orders-value", &avro_schema()).await.unwrap();
    assert_fails(registry.delete_subject("shop.Line").await, ErrorKind::Registry, "another schema refers");
    registry.delete_subject("orders-value").await.unwrap();
    registry.delete_subject("shop.Line").await.unwrap();
    assert_eq!(registry.schema(3).await.unwrap().references().len(), 2, "old records stay readable");
    assert_fails(registry.delete_subject_permanently("shop.Line").await, ErrorKind::Registry, "another schema refers");
    let alone = Schema::avro(avro_schema().text());
    assert_fails(registry.register("alone", &alone).await, ErrorKind::InvalidSchema, "shop.Line is not defined");
}

#[tokio::test]
async fn a_port_that_is_taken_is_an_error() {
    let memory = MemoryRegistry::new();
    let served = memory.serve("127.0.0.1:0").await.unwrap();
    assert_fails(memory.serve(served.url().trim_start_matches("http://")).await, ErrorKind::Settings, "cannot listen");
}

#[tokio::test]
async fn modes_allow_what_confluents_do() {
    let int = r#"{"schema": "\"int\""}"#;
    let text = r#"{"schema": "\"string\""}"#;
    let imported = r#"{"schema": "\"string\"", "id": 70, "version": 5}"#;
    let code = "/error_code";
    follow(&[
        ("GET /mode", "", 200, "/mode", json!("READWRITE")),
        ("GET /mode/s", "", 404, code, json!(40409)),
        ("GET /mode/s?defaultToGlobal=true", "", 200, "/mode", json!("READWRITE")),
        ("PUT /mode", r#"{"mode": "SIDEWAYS"}"#, 422, code, json!(42204)),
        ("POST /subjects/s/versions", int, 200, "/id", json!(1)),
        ("POST /subjects/t/versions", imported, 422, code, json!(42205)),
        ("PUT /mode/s", r#"{"mode": "readonly"}"#, 200, "/mode", json!("READONLY")),
        ("POST /subjects/s/versions", int, 200, "/id", json!(1)),
        ("POST /subjects/s/versions", r#"{"schema": "\"long\""}"#, 422, code, json!(42205)),
        ("DELETE /subjects/s", "", 422, code, json!(42205)),
        ("PUT /mode/s?force=False", r#"{"mode": "IMPORT"}"#, 422, code, json!(42205)),
        ("PUT /mode/s?force=True", r#"{"mode": "IMPORT"}"#, 200, "/mode", json!("IMPORT")),
        ("POST /subjects/s/versions", text, 422, code, json!(42205)),
        ("POST /subjects/s/versions", r#"{"schema": "\"string\"", "id": 1}"#, 422, code, json!(42205)),
        ("POST /subjects/s/versions", imported, 200, "/version", json!(5)),
        ("DELETE /mode/s", "", 200, "/mode", json!("IMPORT")),
        ("POST /subjects/s/versions", r#"{"schema": "\"bytes\"", "id": -1, "version": 0}"#, 200, "/id", json!(71)),
        ("GET /subjects/s/versions", "", 200, "", json!([1, 5, 6])),
        ("PUT /mode/t", r#"{"mode": "READWRITE"}"#, 200, "/mode", json!("READWRITE")),
        ("PUT /mode", r#"{"mode": "READONLY_OVERRIDE"}"#, 200, "/mode", json!("READONLY_OVERRIDE")),
        ("POST /subjects/t/versions", int, 422, code, json!(42205)),
    ])
    .await;
}

#[tokio::test]
async fn lists_are_filtered_and_paged() {
    let int = r#"{"schema": "\"int\""}"#;
    let long = r#"{"schema": "\"long\"", "metadata": {"properties": {"major": "2"}}}"#;
    follow(&[
        ("POST /subjects/a/versions", int, 200, "/id", json!(1)),
        ("POST /subjects/a/versions", long, 200, "/id", json!(2)),
        ("POST /subjects/ab/versions", int, 200, "/id", json!(1)),
        ("POST /subjects/b/versions", int, 200, "/id", json!(1)),
        ("POST /contexts/.x/subjects/a/versions", long, 200, "/id", json!(1)),
        ("DELETE /subjects/b", "", 200, "", json!([1])),
        ("GET /contexts?offset=0&limit=-1", "", 200, "", json!([".", ".x"])),
        ("GET /subjects", "", 200, "", json!([":.x:a", "a", "ab"])),
        ("GET /subjects?offset=1&limit=1", "", 200, "", json!(["a"])),
        ("GET /subjects?subjectPrefix=a", "", 200, "", json!(["a", "ab"])),
        ("GET /subjects?deletedOnly=true", "", 200, "", json!(["b"])),
        ("GET /contexts/.x/subjects", "", 200, "", json!([":.x:a"])),
        ("GET /subjects/a/versions?offset=1", "", 200, "", json!([2])),
        ("GET /schemas?subjectPrefix=a&latestOnly=true&limit=1", "", 200, "/0/version", json!(2)),
        ("GET /schemas/ids/1/subjects?offset=1&deleted=true", "", 200, "", json!(["ab", "b"])),
        ("GET /schemas/ids/1/versions?subject=:.x:", "", 200, "", json!([{"subject": ":.x:a", "version": 1}])),
        ("GET /schemas/ids/1?subject=:.x:other", "", 404, "/error_code", json!(40403)),
        ("GET /schemas/ids/1?subject=other&fetchMaxId=true", "", 200, "/maxId", json!(2)),
        ("GET /subjects/a/metadata?key=major&value=2", "", 200, "/version", json!(2)),
    ])
    .await;
}

#[tokio::test]
async fn formats_and_configuration_are_answered_as_by_confluents() {
    let protobuf =
        |name: &str| json!({"schemaType": "PROTOBUF", "schema": format!("message A {{ optional {name} a = 1; }}")});
    let relative = protobuf("A").to_string();
    let absolute = protobuf(".A").to_string();
    follow(&[
        ("POST /subjects/j/versions", r#"{"schemaType": "JSON", "schema": "{ }"}"#, 200, "/schema", json!("{}")),
        ("GET /schemas/ids/1?format=serialized", "", 500, "/error_code", json!(500)),
        ("POST /compatibility/subjects/p/versions/latest?verbose=true", &relative, 200, "/messages", json!([])),
        ("POST /subjects/p/versions", &relative, 200, "/id", json!(2)),
        ("POST /subjects/p", &absolute, 404, "/error_code", json!(40403)),
        ("POST /subjects/p?normalize=True", &absolute, 200, "/id", json!(2)),
        ("PUT /config", r#"{"normalize": true}"#, 200, "", json!({"normalize": true})),
        ("POST /subjects/p/versions", &absolute, 200, "/id", json!(2)),
        ("PUT /config/:.x:", r#"{"compatibility": "full"}"#, 200, "/compatibility", json!("full")),
        ("GET /config/:.x:s?defaultToGlobal=true", "", 200, "", json!({"compatibilityLevel": "FULL"})),
        ("GET /config", "", 200, "", json!({"compatibilityLevel": "BACKWARD", "normalize": true})),
    ])
    .await;
}
