//! Our client on an Apache Kafka that has TLS, SASL and an authorizer. It is a second one, beside the shared one.

use std::time::Duration;

use ottla::{
    Client, ClientBuilder, ErrorKind, NewTopic, OffsetReset, Record, Sasl, SaslMechanism, Tls, Token,
    admin::ScramPassword,
};
use ottla_tests::{
    Authority, Identity, read,
    scenarios::{access, operations},
};

use crate::{
    fidelity::raw::{Probe, Raw},
    own_kafka::OwnKafka,
};

/// Each with its protocol.
const LISTENERS: [(&str, &str); 6] = [
    ("PLAINTEXT", "PLAINTEXT"),
    ("TLS", "SSL"),
    ("MUTUAL", "SSL"),
    ("BOTH", "SASL_SSL"),
    ("SASL", "SASL_PLAINTEXT"),
    ("HASTY", "SASL_PLAINTEXT"),
];

struct Secured {
    node: OwnKafka,
    authority: Authority,
}

impl Secured {
    async fn start() -> Self {
        let kafka = Self { node: OwnKafka::new(), authority: Authority::new("authority") };
        let Identity { certificate, key } = kafka.authority.issue("broker", &["127.0.0.1"]);
        let files = kafka.node.directory();
        std::fs::write(files.join("broker.pem"), key + &certificate).unwrap();
        std::fs::write(files.join("ca.pem"), kafka.authority.pem()).unwrap();
        let mut settings = format!(
            "{}
             ssl.keystore.type=PEM
             ssl.keystore.location={files}/broker.pem
             ssl.truststore.type=PEM
             ssl.truststore.location={files}/ca.pem
             listener.name.mutual.ssl.client.auth=required
             sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256,SCRAM-SHA-512,OAUTHBEARER
             authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer
             super.users=User:ANONYMOUS;User:ann;User:CN=ann,O=Acme
             delegation.token.secret.key=key
             offsets.topic.num.partitions=1
             transaction.state.log.num.partitions=1",
            kafka.node.listeners(&LISTENERS).join("\n"),
            files = files.display(),
        );
        for (listener, session_ms) in [("both", 4000), ("sasl", 0), ("hasty", 1000)] {
            for (mechanism, module, options) in [
                ("plain", "plain.Plain", r#"user_ann="secret" user_probe="secret""#),
                ("scram-sha-256", "scram.Scram", ""),
                ("scram-sha-512", "scram.Scram", ""),
                ("oauthbearer", "oauthbearer.OAuthBearer", r#"unsecuredLoginStringClaim_sub="broker""#),
            ] {
                let prefix = format!("listener.name.{listener}.{mechanism}");
                settings += &format!("\n{prefix}.connections.max.reauth.ms={session_ms}\n{prefix}.sasl.jaas.config=");
                settings += &format!("org.apache.kafka.common.security.{module}LoginModule required {options};");
            }
        }
        kafka.node.start(&[], settings.lines().map(str::trim)).await;
        kafka
    }

    fn address(&self, listener: &str) -> String {
        self.node.address(LISTENERS.iter().position(|(name, _)| *name == listener).unwrap())
    }

    fn client(&self, listener: &str) -> ClientBuilder {
        Client::builder().endpoint(self.address(listener))
    }

    fn tls(&self) -> Tls {
        Tls::new().ca_file(self.node.directory().join("ca.pem"))
    }
}

fn bearer(user: &'static str, lifetime_ms: i64) -> Sasl {
    Sasl::oauth_bearer(move || async move {
        let now_ms = ottla_transport::WallClock::system().now_ms();
        Ok(Token::new(ottla_security::bearer::unsecured_token(user, &[], now_ms - 1000, lifetime_ms + 1000).expose()))
    })
}

/// Keeps records in flight until the producer has renewed its session so often, and then reads them all back.
async fn stream(client: ClientBuilder, topic: &str, renewals: u64) -> ottla::telemetry::ProducerStats {
    let client = client.connect().await.unwrap_or_else(|error| panic!("{topic}: {error}"));
    client.admin().create_topic(NewTopic::new(topic)).await.unwrap();
    let (producer, mut count) = (client.producer().build().await.unwrap(), 0);
    while count < 100 || producer.stats().requests().reauthentications() < renewals {
        producer.enqueue(Record::to(topic).value(format!("{count:2000}"))).await.unwrap();
        count += 1;
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
    producer.close().await.unwrap_or_else(|error| panic!("{topic}: {error}"));
    let consumer = client.consumer().group(topic).subscribe([topic]).auto_offset_reset(OffsetReset::Earliest);
    assert_eq!(read(&mut consumer.build().await.unwrap(), count as usize).await, Vec::from_iter(0..count), "{topic}");
    producer.stats()
}

async fn connects_and_renews(kafka: &Secured) {
    let Identity { certificate, key } = kafka.authority.issue("ann", &[]);
    stream(kafka.client("TLS").tls(kafka.tls()).set("ssl.protocol", "TLSv1.2"), "tls", 0).await;
    stream(kafka.client("MUTUAL").tls(kafka.tls().identity_pem(certificate, key)), "mutual", 0).await;
    let logins = [Sasl::plain, Sasl::scram_sha_256, Sasl::scram_sha_512].map(|login| login("ann", "secret"));
    let renewing = logins.into_iter().chain([bearer("ann", 60_000)]).zip(0..).map(async |(sasl, index)| {
        let stats = stream(kafka.client("BOTH").tls(kafka.tls()).sasl(sasl), &format!("sasl-{index}"), 2).await;
        assert_eq!((stats.requests().failed_requests(), stats.requests().connections()), (0, 1), "{stats:?}");
    });
    futures::future::join_all(renewing).await;
    // Kafka refuses a second renewal within a second, so these move to new connections.
    let hasty = stream(kafka.client("HASTY").sasl(Sasl::scram_sha_256("ann", "secret")), "hasty", 6);
    tokio::join!(hasty, stream(kafka.client("SASL").sasl(bearer("ann", 1500)), "short-tokens", 4));
}

async fn is_refused(kafka: &Secured) {
    let (other, with_login) = (Authority::new("other"), |sasl| kafka.client("BOTH").tls(kafka.tls()).sasl(sasl));
    let showing =
        |Identity { certificate, key }| kafka.client("MUTUAL").tls(kafka.tls().identity_pem(certificate, key));
    let misnamed = Client::builder().endpoint(kafka.address("TLS").replace("127.0.0.1", "localhost"));
    for (client, reason) in [
        (with_login(Sasl::plain("ann", "wrong")), "SASL_AUTHENTICATION_FAILED"),
        (with_login(Sasl::scram_sha_512("ann", "wrong")), "SASL_AUTHENTICATION_FAILED"),
        (with_login(bearer("ann", -500)), "invalid_token"),
        (kafka.client("TLS").tls(Tls::new().ca_pem(other.pem())), "not from a trusted authority"),
        (misnamed.tls(kafka.tls()), "is for another name"),
        (kafka.client("MUTUAL").tls(kafka.tls()), "client certificate"),
        (showing(other.issue("ann", &[])), "client certificate"),
        (showing(kafka.authority.issue_expired("ann", &[])), "client certificate"),
        (kafka.client("PLAINTEXT").sasl(Sasl::plain("ann", "secret")), "does not expect SASL"),
    ] {
        let error = client.connect().await.unwrap_err();
        assert!(error.kind() == ErrorKind::Authentication && error.to_string().contains(reason), "{reason}: {error:?}");
    }
    for (client, reason) in [
        (kafka.client("TLS"), "expects TLS"),
        (kafka.client("SASL"), "expects SASL"),
        (kafka.client("PLAINTEXT").tls(kafka.tls()), "does not expect TLS"),
    ] {
        let error = client.connect().await.unwrap_err();
        assert!(error.to_string().contains(reason), "{reason}: {error:?}");
    }
}

/// One test, since the broker takes long to start.
#[tokio::test(flavor = "multi_thread")]
async fn tls_sasl_and_acls() {
    let kafka = Secured::start().await;
    let everything = async {
        let admin = kafka.client("PLAINTEXT").connect().await.unwrap().admin();
        for mechanism in [SaslMechanism::ScramSha256, SaslMechanism::ScramSha512] {
            admin.set_scram_password("ann", ScramPassword::new(mechanism, "secret")).await.unwrap();
        }
        is_refused(&kafka).await;
        access::acls_are_created_filtered_and_deleted(&admin).await;
        access::a_new_user_gets_in_and_can_do_only_what_it_is_allowed(&admin, kafka.client("SASL")).await;
        let ann = kafka.client("SASL").sasl(Sasl::plain("ann", "secret")).connect().await.unwrap();
        operations::a_delegation_token_is_created_renewed_and_expired(&ann.admin(), "User:ann").await;
        assert_eq!(
            admin.unregister_broker(99).await.unwrap_err().code(),
            Some(ottla::ErrorCode::BROKER_ID_NOT_REGISTERED)
        );
        connects_and_renews(&kafka).await;
        // The table that our broker is held to.
        let mut user = Raw::connect(kafka.address("SASL")).await;
        user.log_in("probe", "secret").await.unwrap();
        Probe::every_api(Raw::connect(kafka.address("PLAINTEXT")).await, user).await;
    };
    tokio::time::timeout(Duration::from_secs(240), everything).await.expect("the test hangs");
}
