//! The registry client against scripted replies, and over TLS.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering},
    },
    time::Duration,
};

use ottla_codecs::{
    Codecs, ErrorKind, Schema, Utf8,
    registry::{MemoryRegistry, Registry, RegistryBuilder},
};
use ottla_codecs_tests::{assert_fails, decode, framed};
use rcgen::{CertifiedKey, KeyPair};
use serde_json::{Value, json};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::{
    TlsAcceptor,
    rustls::{RootCertStore, ServerConfig, pki_types::PrivatePkcs8KeyDer, server::WebPkiClientVerifier},
};
use wiremock::{
    Mock, MockServer, ResponseTemplate,
    matchers::{any, body_json, body_string_contains, header, method, path, query_param},
};

use crate::world::World;

fn builder(url: &str) -> RegistryBuilder {
    Registry::builder().url(url).retry_backoff(Duration::from_millis(1), Duration::from_millis(1))
}

fn ok(body: Value) -> ResponseTemplate {
    ResponseTemplate::new(200).set_body_json(body)
}

fn a_long() -> ResponseTemplate {
    ok(json!({"schema": "\"long\"", "guid": "a field that we do not know", "references": null}))
}

fn refusal(status: u16, code: u32, message: &str) -> ResponseTemplate {
    ResponseTemplate::new(status).set_body_json(json!({"error_code": code, "message": message}))
}

async fn answering(reply: ResponseTemplate) -> MockServer {
    let server = MockServer::builder().start().await;
    Mock::given(any()).respond_with(reply).mount(&server).await;
    server
}

async fn requests(server: &MockServer) -> usize {
    server.received_requests().await.unwrap().len()
}

#[tokio::test]
async fn each_refusal_has_its_kind_and_only_an_outage_is_retried() {
    let cases = [
        (401, 401, ErrorKind::Unauthorized, 1),
        (403, 40301, ErrorKind::Unauthorized, 1),
        (404, 40401, ErrorKind::NotFound, 1),
        (404, 40402, ErrorKind::NotFound, 1),
        (404, 40403, ErrorKind::NotFound, 1),
        (404, 404, ErrorKind::Registry, 1),
        (409, 409, ErrorKind::Incompatible, 1),
        (422, 42201, ErrorKind::InvalidSchema, 1),
        (422, 42205, ErrorKind::Registry, 1),
        (408, 408, ErrorKind::Unavailable, 4),
        (429, 42901, ErrorKind::Unavailable, 4),
        (500, 50001, ErrorKind::Unavailable, 4),
        (500, 50003, ErrorKind::Unavailable, 4),
        (502, 502, ErrorKind::Unavailable, 4),
        (503, 503, ErrorKind::Unavailable, 4),
        (504, 504, ErrorKind::Unavailable, 4),
    ];
    for (status, code, kind, attempts) in cases {
        let server = answering(refusal(status, code, "its own words")).await;
        let registry = builder(&server.uri()).build().unwrap();
        let error = registry.register("s", &Schema::avro("\"long\"")).await.unwrap_err();
        let seen = (error.kind(), error.registry_code(), error.is_retriable(), requests(&server).await);
        assert_eq!(seen, (kind, Some(code), attempts > 1, attempts), "{error}");
        let text = error.to_string();
        assert!(text.contains(&format!("POST {}/subjects/s/versions", server.uri())) && text.contains("its own words"));
    }
}

#[tokio::test]
async fn one_503_or_429_is_ridden_out_or_at_least_not_remembered() {
    for (status, retries) in [(503, 1), (429, 1), (503, 0)] {
        let server = answering(a_long()).await;
        let once = ResponseTemplate::new(status).insert_header("Retry-After", "3600");
        Mock::given(any()).respond_with(once).up_to_n_times(1).with_priority(1).mount(&server).await;
        let registry = builder(&server.uri()).retries(retries).build().unwrap();
        let codec = registry.avro::<i64>(Schema::avro("\"long\"")).unwrap();
        assert_eq!(decode(&codec, &framed(1, &[2])).await.is_ok(), retries == 1);
        assert_eq!((decode(&codec, &framed(1, &[2])).await.unwrap(), requests(&server).await), (1, 2));
    }
}

#[tokio::test]
async fn retry_after_lengthens_the_wait() {
    let server = answering(ResponseTemplate::new(429).insert_header("Retry-After", "1")).await;
    let registry = builder(&server.uri()).retries(1).retry_backoff(Duration::ZERO, Duration::MAX).build().unwrap();
    let start = std::time::Instant::now();
    registry.schema(1).await.unwrap_err();
    assert!(start.elapsed() >= Duration::from_secs(1));
}

#[tokio::test]
async fn a_slow_reply_is_an_outage() {
    let server = answering(a_long().set_delay(Duration::from_secs(3600))).await;
    let registry = builder(&server.uri()).timeout(Duration::from_millis(50)).retries(1).build().unwrap();
    assert_fails(registry.schema(1).await, ErrorKind::Unavailable, "no whole reply came within 50ms");
}

#[tokio::test]
async fn a_malformed_reply_or_a_wrong_url_condemns_no_record() {
    let world = World::start().await;
    world.send_raw(&framed(1, &[2])).await;
    let cases = [
        (ResponseTemplate::new(200).set_body_string("<html>Sign in</html>"), "<html>Sign in"),
        (ResponseTemplate::new(200).set_body_string("{\"schema\": \"\\\"lo"), "is malformed"),
        (ResponseTemplate::new(200), "is malformed"),
        (ok(json!({"id": 1})), "missing field `schema`"),
        (ResponseTemplate::new(200).set_body_bytes(vec![b' '; 17 << 20]), "larger than"),
        (ResponseTemplate::new(404).set_body_string("nginx"), "check the URL"),
        (ResponseTemplate::new(302).insert_header("Location", "/elsewhere"), "redirected more than 10 times"),
    ];
    let server = MockServer::builder().start().await;
    let codec = builder(&server.uri()).build().unwrap().avro::<i64>(Schema::avro("\"long\"")).unwrap();
    let mut consumer = Codecs::new(Utf8, codec).consumer(world.member().build().await.unwrap());
    for (reply, text) in cases {
        let _mounted = Mock::given(any()).respond_with(reply).mount_as_scoped(&server).await;
        assert_fails(consumer.poll().await, ErrorKind::Registry, text);
    }
    Mock::given(any()).respond_with(a_long()).mount(&server).await;
    assert_eq!(consumer.poll().await.unwrap().into_iter().next().unwrap().unwrap().value(), Some(&1));
}

#[tokio::test]
async fn the_next_url_is_tried_and_then_preferred() {
    let (down, up) = (answering(ResponseTemplate::new(503)).await, answering(a_long()).await);
    let registry = builder(&format!("{}, {}", down.uri(), up.uri())).retries(0).build().unwrap();
    for id in 1..=3 {
        registry.schema(id).await.unwrap();
    }
    assert_eq!((requests(&down).await, requests(&up).await), (1, 3));
}

#[tokio::test]
async fn a_subject_of_dots_reaches_no_other_resource() {
    let server = answering(ok(json!([1]))).await;
    let registry = builder(&server.uri()).build().unwrap();
    for subject in [".", ".."] {
        assert_fails(registry.delete_subject(subject).await, ErrorKind::Registry, "cannot be named");
        assert_fails(registry.versions(subject).await, ErrorKind::Registry, "cannot be named");
    }
    assert_eq!(requests(&server).await, 0);
    assert_eq!(registry.versions("../a").await.unwrap(), [1]);
    assert_eq!(server.received_requests().await.unwrap()[0].url.path(), "/subjects/..%2Fa/versions");
}

#[tokio::test]
async fn a_connection_that_breaks_is_an_outage() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let registry = builder(&format!("http://{}", listener.local_addr().unwrap())).build().unwrap();
    tokio::spawn(async move { while listener.accept().await.is_ok() {} });
    assert_fails(registry.schema(1).await, ErrorKind::Unavailable, "attempts: 4");
}

#[tokio::test]
async fn a_registration_has_the_documented_form() {
    let server = MockServer::builder().start().await;
    let post = |at: &str, body: Value, reply: Value| {
        Mock::given(method("POST"))
            .and(path(format!("/base/subjects/{at}")))
            .and(header("content-type", "application/vnd.schemaregistry.v1+json"))
            .and(body_json(body))
            .respond_with(ok(reply))
            .expect(1)
            .mount(&server)
    };
    let inner = json!({"schema": "inner", "schemaType": "PROTOBUF"});
    let references = json!([{"name": "a/b.proto", "subject": "a/b.proto", "version": 4}]);
    post("a%2Fb.proto/versions", inner.clone(), json!({"id": 8})).await;
    post("a%2Fb.proto", inner, json!({"id": 8, "version": 4})).await;
    post(
        "s/versions",
        json!({"schema": "outer", "schemaType": "PROTOBUF", "references": references}),
        json!({"id": 9}),
    )
    .await;
    let schema = Schema::protobuf("outer").reference("a/b.proto", Schema::protobuf("inner"));
    assert_eq!(builder(&(server.uri() + "/base/")).build().unwrap().register("s", &schema).await.unwrap(), 9);
}

#[tokio::test]
async fn references_that_loop_or_never_end_are_refused() {
    let referring = |subject: &str| {
        let references = json!([{"name": "n", "subject": subject, "version": 1}]);
        ok(json!({"id": 1, "version": 1, "schema": "\"long\"", "references": references}))
    };
    let server = MockServer::builder().start().await;
    Mock::given(path("/schemas/ids/1")).respond_with(referring("a")).mount(&server).await;
    Mock::given(path("/schemas/ids/2")).respond_with(referring("x")).mount(&server).await;
    Mock::given(path("/subjects/a/versions/1")).respond_with(referring("b")).mount(&server).await;
    Mock::given(path("/subjects/b/versions/1")).respond_with(referring("a")).mount(&server).await;
    let longer =
        move |request: &wiremock::Request| referring(&format!("x{}", request.url.path().split('/').nth(2).unwrap()));
    Mock::given(query_param("deleted", "true")).respond_with(longer).mount(&server).await;
    let registry = builder(&server.uri()).build().unwrap();
    assert_fails(registry.schema(1).await, ErrorKind::InvalidSchema, "a cycle through version 1 of a");
    assert_fails(registry.schema(2).await, ErrorKind::InvalidSchema, "nested over 64 deep");
}

struct Counting(AtomicU32);

#[async_trait::async_trait]
impl ottla::TokenProvider for Counting {
    async fn token(&self) -> Result<ottla::Token, ottla::BoxError> {
        match self.0.fetch_add(1, Ordering::Relaxed) {
            0 => Err("the issuer is down".into()),
            number => Ok(ottla::Token::new(format!("token-{number}"))),
        }
    }
}

#[tokio::test]
async fn credentials_are_sent_and_never_printed() {
    let server = answering(refusal(401, 401, "no")).await;
    let url = server.uri();
    let cases = [
        (builder(&url).basic_auth("ada", "s3cret@"), "Basic YWRhOnMzY3JldEA="),
        (builder(&url).set("schema.registry.basic.auth.user.info", "ada:s3cret@"), "Basic YWRhOnMzY3JldEA="),
        (builder(&url.replace("://", "://ada:s3cret%40@")), "Basic YWRhOnMzY3JldEA="),
        (builder(&url).bearer_token("s3cret"), "Bearer s3cret"),
        (builder(&url).bearer_tokens(Counting(0.into())), "Bearer token-1"),
    ];
    for (builder, expected) in cases {
        let registry = builder.clone().set("bearer.auth.logical.cluster", "lsrc-1").build().unwrap();
        let printed = format!("{builder:?} {registry:?} {:?}", registry.schema(1).await.unwrap_err());
        assert!(printed.contains("check the credentials") && !printed.contains("s3cret"), "{printed}");
        let headers = server.received_requests().await.unwrap().pop().unwrap().headers;
        assert_eq!(
            (headers["authorization"].to_str().unwrap(), headers["target-sr-cluster"].to_str().unwrap()),
            (expected, "lsrc-1")
        );
    }
}

fn identity(name: &str) -> CertifiedKey<KeyPair> {
    rcgen::generate_simple_self_signed([name.to_owned()]).unwrap()
}

/// Serves TLS in front of `plain`, to clients that show `client`'s certificate.
async fn tls_front(plain: String, server: &CertifiedKey<KeyPair>, client: &CertifiedKey<KeyPair>) -> String {
    #[allow(deprecated)]
    let provider = Arc::new(tokio_rustls::rustls::crypto::ring::default_provider());
    let mut roots = RootCertStore::empty();
    roots.add(client.cert.der().clone()).unwrap();
    let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone()).build().unwrap();
    let config = ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions().unwrap();
    let key = PrivatePkcs8KeyDer::from(server.signing_key.serialize_der());
    let config =
        config.with_client_cert_verifier(verifier).with_single_cert(vec![server.cert.der().clone()], key.into());
    let (acceptor, listener) =
        (TlsAcceptor::from(Arc::new(config.unwrap())), TcpListener::bind("127.0.0.1:0").await.unwrap());
    let url = format!("https://{}", listener.local_addr().unwrap());
    tokio::spawn(async move {
        loop {
            let (accepting, plain) = (acceptor.accept(listener.accept().await.unwrap().0), plain.clone());
            tokio::spawn(async move {
                let mut behind = TcpStream::connect(plain.trim_start_matches("http://")).await?;
                tokio::io::copy_bidirectional(&mut accepting.await?, &mut behind).await
            });
        }
    });
    url
}

#[tokio::test]
async fn tls_checks_both_sides() {
    let served = MemoryRegistry::new().serve("127.0.0.1:0").await.unwrap();
    let (server, client, stranger) = (identity("127.0.0.1"), identity("client"), identity("stranger"));
    let trusting = |url: &str, ca: &CertifiedKey<KeyPair>| builder(url).ca_pem(ca.cert.pem());
    let known = |builder: RegistryBuilder| builder.identity_pem(client.cert.pem(), client.signing_key.serialize_pem());
    let subjects = async |builder: RegistryBuilder| builder.build().unwrap().subjects().await;

    let url = tls_front(served.url(), &server, &client).await;
    subjects(known(trusting(&url, &server))).await.unwrap();
    let on_one_line = server.cert.pem().replace('\n', " ");
    subjects(known(builder(&url).ca_pem(on_one_line))).await.unwrap();
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, server.cert.pem()).unwrap();
    subjects(known(builder(&url).set("ssl.ca.location", file.path().display()))).await.unwrap();
    subjects(trusting(&url, &server)).await.unwrap_err();
    assert_fails(subjects(known(trusting(&url, &stranger))).await, ErrorKind::Unauthorized, "invalid peer certificate");

    let misnamed = tls_front(served.url(), &stranger, &client).await;
    assert_fails(subjects(known(trusting(&misnamed, &stranger))).await, ErrorKind::Unauthorized, "not valid for name");
}

#[tokio::test]
async fn a_registry_that_fails_on_the_serialized_format_is_never_asked_for_it() {
    let server = MockServer::builder().start().await;
    Mock::given(query_param("format", "serialized"))
        .respond_with(refusal(500, 500, "no such format"))
        .mount(&server)
        .await;
    let json = ok(json!({"id": 2, "version": 1, "schemaType": "JSON", "schema": "{}"}));
    Mock::given(path("/schemas/ids/1")).respond_with(a_long()).mount(&server).await;
    Mock::given(any()).respond_with(json).mount(&server).await;
    let registry = builder(&server.uri()).build().unwrap();
    let avro = registry.avro::<i64>(Schema::avro("\"long\"")).unwrap();
    assert_eq!(decode(&avro, &framed(1, &[2])).await.unwrap(), 1);
    assert_eq!(decode(&registry.json_schema::<i64>(Schema::json("{}")).unwrap(), &framed(2, b"1")).await.unwrap(), 1);
    registry.latest("s").await.unwrap();
    registry.version("s", 1).await.unwrap();
    let protobuf = registry.protobuf::<String>(Schema::protobuf("message A {}"), "A").unwrap();
    assert_fails(decode(&protobuf, &framed(3, &[0])).await, ErrorKind::InvalidSchema, "Json, not Protobuf");
    assert_eq!(server.received_requests().await.unwrap()[0].url.query(), Some("subject=orders-value"));
}

#[tokio::test]
async fn a_redirect_keeps_the_request_and_takes_the_credentials_only_to_a_configured_url() {
    for status in [301, 302, 307, 308] {
        let other = MockServer::builder().start().await;
        let registration = Mock::given(method("POST")).and(body_json(json!({"schema": "\"long\""})));
        registration.respond_with(ok(json!({"id": 5}))).mount(&other).await;
        let redirect = |to: &str| ResponseTemplate::new(status).insert_header("Location", to);
        let first = answering(redirect("/moved")).await;
        Mock::given(path("/moved")).respond_with(redirect(&other.uri())).with_priority(1).mount(&first).await;

        for (urls, is_trusted) in [(first.uri(), false), (format!("{},{}", first.uri(), other.uri()), true)] {
            let registry = builder(&urls).bearer_token("s3cret").header("x-api-key", "s3cret").build().unwrap();
            assert_eq!(registry.register("s", &Schema::avro("\"long\"")).await.unwrap(), 5);
            let secrets = async |server: &MockServer| {
                let headers = server.received_requests().await.unwrap().pop().unwrap().headers;
                ["authorization", "x-api-key"].map(|name| headers.contains_key(name))
            };
            assert_eq!((secrets(&first).await, secrets(&other).await), ([true; 2], [is_trusted; 2]));
        }
    }
    let refusing = answering(refusal(401, 401, "who?")).await;
    let first = answering(ResponseTemplate::new(307).insert_header("Location", refusing.uri())).await;
    assert_fails(
        builder(&first.uri()).build().unwrap().schema(1).await,
        ErrorKind::Unauthorized,
        "it was redirected to",
    );
}

#[tokio::test]
async fn a_redirect_from_https_to_http_is_refused() {
    let plain = answering(a_long()).await;
    let behind = answering(ResponseTemplate::new(307).insert_header("Location", plain.uri())).await;
    let server = identity("127.0.0.1");
    let client = identity("client");
    let secure = builder(&tls_front(behind.uri(), &server, &client).await).ca_pem(server.cert.pem());
    let registry = secure.identity_pem(client.cert.pem(), client.signing_key.serialize_pem()).build().unwrap();
    assert_fails(registry.schema(1).await, ErrorKind::Registry, "from https to http");
    assert_eq!(requests(&plain).await, 0);
}

#[tokio::test]
async fn a_proxy_is_used_under_pythons_name_and_under_javas() {
    let direct = answering(a_long()).await;
    let proxy = answering(a_long()).await;
    let through = || builder(&direct.uri());
    let cases = [
        (through().set("proxy.host", "127.0.0.1").set("schema.registry.proxy.port", proxy.address().port()), None),
        (through().set("proxy", proxy.uri()), None),
        (through().proxy(proxy.uri().replace("://", "://ada:s3cret%40@")), Some("Basic YWRhOnMzY3JldEA=")),
    ];
    for (builder, credentials) in cases {
        builder.build().unwrap().schema(1).await.unwrap();
        let request = proxy.received_requests().await.unwrap().pop().unwrap();
        assert_eq!(request.url.as_str(), direct.uri() + "/schemas/ids/1");
        assert_eq!(request.headers.get("proxy-authorization").map(|it| it.to_str().unwrap()), credentials);
    }
    assert_eq!(requests(&direct).await, 0);
}

#[tokio::test]
async fn oauth_is_set_up_by_confluents_names() {
    let server = MockServer::builder().start().await;
    let issued = ok(json!({"access_token": "t0ken", "expires_in": 3600}));
    let issuing = Mock::given(path("/token")).and(header("authorization", "Basic YWRhOnMzY3JldEA="));
    issuing.and(body_string_contains("scope=schemas")).respond_with(issued).expect(1).mount(&server).await;
    Mock::given(header("authorization", "Bearer t0ken")).respond_with(a_long()).mount(&server).await;
    Mock::given(any()).respond_with(refusal(401, 401, "no")).mount(&server).await;
    let with_secret = |secret: &str| {
        let settings = [
            ("bearer.auth.credentials.source", "OAUTHBEARER"),
            ("bearer.auth.issuer.endpoint.url", &format!("{}/token", server.uri())),
            ("bearer.auth.client.id", "ada"),
            ("bearer.auth.client.secret", secret),
            ("bearer.auth.scope", "schemas"),
            ("bearer.auth.sub.claim.name", "sub"),
        ];
        settings
            .into_iter()
            .fold(builder(&server.uri()), |builder, (name, value)| builder.set(name, value))
            .build()
            .unwrap()
    };
    let registry = with_secret("s3cret@");
    registry.schema(1).await.unwrap();
    registry.schema(2).await.unwrap();
    assert_fails(with_secret("wrong").schema(1).await, ErrorKind::Unauthorized, "no bearer token");
}

#[tokio::test]
async fn an_oauth_issuer_is_reached_with_the_registrys_stores_unless_they_have_pythons_names() {
    let server = MockServer::builder().start().await;
    Mock::given(path("/token")).respond_with(ok(json!({"access_token": "t0ken"}))).mount(&server).await;
    Mock::given(header("authorization", "Bearer t0ken")).respond_with(a_long()).mount(&server).await;
    let (private, client) = (identity("127.0.0.1"), identity("client"));
    let secure = tls_front(server.uri(), &private, &client).await;
    let ca = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&ca, private.cert.pem()).unwrap();
    let look_up = async |url: &str, ca_setting: &str| {
        let builder = builder(url).set("bearer.auth.issuer.endpoint.url", format!("{secure}/token"));
        let builder = builder.set("bearer.auth.client.id", "ada").set("bearer.auth.client.secret", "s3cret");
        let builder = builder.identity_pem(client.cert.pem(), client.signing_key.serialize_pem());
        builder.set(ca_setting, ca.path().display()).build().unwrap().schema(1).await
    };
    look_up(&secure, "schema.registry.ssl.truststore.location").await.unwrap();
    look_up(&server.uri(), "schema.registry.ssl.truststore.location").await.unwrap();
    let error = look_up(&secure, "ssl.ca.location").await.unwrap_err().to_string();
    assert!(error.contains("no bearer token") && error.contains("certificate"), "{error}");
}

#[tokio::test]
async fn nothing_is_written_that_the_registry_cannot_name_or_wants_encrypted() {
    let rules = |disabled: bool| json!({"domainRules": [{"name": "pii", "type": "ENCRYPT", "disabled": disabled}]});
    let write = async |rule_set: Value, in_header: bool| {
        let server = answering(ok(json!({"id": 1, "ruleSet": rule_set}))).await;
        let codec = builder(&server.uri()).build().unwrap().avro::<i64>(Schema::avro("\"long\"")).unwrap();
        Codecs::new(Utf8, codec.schema_id_in_header(in_header)).prepare("orders").await
    };
    write(rules(true), false).await.unwrap();
    assert_fails(write(rules(false), false).await, ErrorKind::InvalidSchema, "would write in the clear");
    assert_fails(write(Value::Null, true).await, ErrorKind::Registry, "no GUID");
}
