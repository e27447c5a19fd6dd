//! TLS, the principals of certificates, and the ACLs that name them.

use std::path::Path;

use ottla::{
    ClientBuilder, ErrorKind, NewTopic, Sasl, Tls,
    admin::{Acl, AclFilter, AclOperation::Describe, AclResource},
};
use ottla_tests::{Authority, Identity, scenarios::eventually, tls_file};

use super::{ANONYMOUS, REFUSED, Settings, Trial, passwords::plain_module, principal_of};

const CN: &[u64] = &[2, 5, 4, 3];
const SERIAL_NUMBER: &[u64] = &[2, 5, 4, 5];
const UNIT: &[u64] = &[2, 5, 4, 11];
const STREET: &[u64] = &[2, 5, 4, 9];
const DOMAIN: &[u64] = &[0, 9, 2342, 19200300, 100, 1, 25];
const USER_ID: &[u64] = &[0, 9, 2342, 19200300, 100, 1, 1];
const ANN: &str = "User:CN=ann,O=Acme";
const BOB: &str = "User:1.2.840.113549.1.9.1=#1603624078,CN=bob,O=Acme";
const AES_128: &str = "TLS_AES_128_GCM_SHA256";
const AES_256: &str = "TLS_AES_256_GCM_SHA384";

pub(super) struct Authorities {
    /// It is in the broker-wide trust store, and has signed the broker's certificate.
    usual: Authority,
    other: Authority,
}

impl Authorities {
    pub(super) fn configure(settings: &mut Settings, directory: &Path) -> Self {
        let this = Self { usual: Authority::new("usual"), other: Authority::new("other") };
        let Identity { certificate, key } = this.usual.issue("broker", &["127.0.0.1"]);
        let key_store = directory.join("broker.pem");
        std::fs::write(&key_store, key + &certificate).unwrap();
        settings.set("ssl.keystore.type", "PEM");
        settings.set("ssl.keystore.location", key_store.to_str().unwrap());
        settings.set("ssl.truststore.type", "PEM");
        settings.set("ssl.truststore.certificates", &this.usual.pem());
        settings.set("ssl.client.auth", "required");
        settings.set(
            "ssl.principal.mapping.rules",
            "RULE:^CN=(.*?),OU=Services$/$1_svc/L, RULE:^1.2.840.113549.1.9.1=#16.*,CN=(mailer),.*/$1/U,RULE:OU=(.*)/$1/,\
             RULE:^.*CN=.*$/$0/",
        );
        settings.set("authorizer.class.name", "org.apache.kafka.metadata.authorizer.StandardAuthorizer");
        settings.set("allow.everyone.if.no.acl.found", "true");
        settings.set("super.users", &format!("{ANONYMOUS}; User:root ;{ANN}"));

        let users = plain_module(r#"user_ann="secret""#);
        let users = ("plain.sasl.jaas.config", &*users);
        settings.listener("MUTUAL", "SSL", &[]);
        settings.listener("OWNTRUST", "SSL", &[("ssl.truststore.certificates", &this.other.pem())]);
        settings.listener("OWNRULES", "SSL", &[("ssl.principal.mapping.rules", "RULE:^CN=(.*?),.*$/$1/U,DEFAULT")]);
        settings.listener("OPTIONAL", "SSL", &[("ssl.client.auth", "requested")]);
        settings.listener("UNASKED", "SSL", &[("ssl.client.auth", "none"), ("ssl.protocol", "TLSv1.2")]);
        settings.listener("NEWEST", "SSL", &[("ssl.enabled.protocols", "TLSv1.3"), ("ssl.cipher.suites", AES_256)]);
        settings.listener("SASLTLS", "SASL_SSL", &[users]);
        settings.listener("SASLMUTUAL", "SASL_SSL", &[users, ("ssl.client.auth", "required")]);
        let own_key = [
            ("ssl.keystore.type", "PKCS12"),
            ("ssl.keystore.location", &tls_file("broker.p12")),
            ("ssl.keystore.password", "store-secret"),
        ];
        settings.listener("OWNKEY", "SSL", &own_key);
        this
    }

    fn client(&self, trial: &Trial, listener: &str, identity: Option<&Identity>) -> ClientBuilder {
        let tls = Tls::new().ca_pem(self.usual.pem());
        trial.client(listener).tls(match identity {
            Some(Identity { certificate, key }) => tls.identity_pem(certificate, key),
            None => tls,
        })
    }

    pub(super) async fn try_certificates(&self, trial: &mut Trial) {
        let ann = self.usual.issue("ann", &[]);
        let stranger = self.other.issue("ann", &[]);
        let named = |attributes| Some(self.usual.issue_to(attributes));
        for (case, listener, identity, expected) in [
            ("a usual one", "MUTUAL", Some(ann.clone()), ANN),
            ("none", "MUTUAL", None, REFUSED),
            ("a stranger", "MUTUAL", Some(stranger.clone()), REFUSED),
            ("an expired one", "MUTUAL", Some(self.usual.issue_expired("ann", &[])), REFUSED),
            ("a self-signed one", "MUTUAL", Some(Identity::self_signed(&[], false)), REFUSED),
            ("an address", "MUTUAL", Some(self.usual.issue_with_email("bob", "b@x")), BOB),
            ("escapes", "MUTUAL", named(&[(CN, r#"#a,b+c="d"\<e>;f#"#)]), r#"User:CN=\#a\,b\+c\=\"d\"\\\<e\>\;f\#"#),
            ("spaces", "MUTUAL", named(&[(CN, "  a  b  ")]), r"User:CN=\ \ a  b\ \ "),
            ("beyond ASCII", "MUTUAL", named(&[(CN, "Zoë 木")]), "User:CN=Zoë 木"),
            (
                "rarer attributes",
                "MUTUAL",
                named(&[(DOMAIN, "org"), (STREET, "High"), (USER_ID, "u"), (SERIAL_NUMBER, "7"), (CN, "c")]),
                "User:CN=c,2.5.4.5=#0c0137,UID=u,STREET=High,DC=org",
            ),
            ("a rule", "MUTUAL", named(&[(UNIT, "Services"), (CN, "Billing")]), "User:billing_svc"),
            ("a rule on an address", "MUTUAL", Some(self.usual.issue_with_email("mailer", "m@x")), "User:MAILER"),
            ("a rule must fit all", "MUTUAL", named(&[(UNIT, "Sales"), (CN, "c")]), "User:CN=c,OU=Sales"),
            ("a rule without anchors", "MUTUAL", named(&[(UNIT, "Sales")]), "User:Sales"),
            ("no rule", "MUTUAL", named(&[(USER_ID, "u")]), REFUSED),
            ("a usual one", "OWNRULES", Some(ann.clone()), "User:ANN"),
            ("the default rule", "OWNRULES", named(&[(USER_ID, "u")]), "User:UID=u"),
            ("a usual one", "OWNTRUST", Some(ann.clone()), REFUSED),
            ("a stranger", "OWNTRUST", Some(stranger.clone()), ANN),
            ("a usual one", "OPTIONAL", Some(ann.clone()), ANN),
            ("none", "OPTIONAL", None, ANONYMOUS),
            ("an expired one", "OPTIONAL", Some(self.usual.issue_expired("ann", &[])), REFUSED),
            ("a usual one", "UNASKED", Some(ann.clone()), ANONYMOUS),
            ("the broker-wide key's authority", "OWNKEY", Some(ann.clone()), REFUSED),
        ] {
            let found = principal_of(self.client(trial, listener, identity.as_ref())).await;
            trial.expect((listener, case), found, expected);
        }

        let tls =
            Tls::new().ca_file(tls_file("ca.pem")).verify_hostname(false).identity_pem(&ann.certificate, &ann.key);
        let found = principal_of(trial.client("OWNKEY").tls(tls)).await;
        trial.expect("a listener's own key", found, ANN);

        for (listener, identity, expected) in [
            ("SASLTLS", None, "User:ann"),
            ("SASLTLS", Some(&stranger), "User:ann"),
            ("SASLMUTUAL", None, REFUSED),
            ("SASLMUTUAL", Some(&stranger), REFUSED),
            ("SASLMUTUAL", Some(&ann), "User:ann"),
            ("SASLMUTUAL", named(&[(USER_ID, "u")]).as_ref(), "User:ann"),
        ] {
            let found = principal_of(self.client(trial, listener, identity).sasl(Sasl::plain("ann", "secret"))).await;
            trial.expect((listener, identity.map(|it| it.certificate == ann.certificate)), found, expected);
        }

        for (listener, name, value, expected) in [
            ("MUTUAL", "ssl.enabled.protocols", "TLSv1.2", ANN),
            ("NEWEST", "ssl.enabled.protocols", "TLSv1.2", REFUSED),
            ("NEWEST", "ssl.cipher.suites", AES_256, ANN),
            ("NEWEST", "ssl.cipher.suites", AES_128, REFUSED),
            ("UNASKED", "ssl.enabled.protocols", "TLSv1.2", ANONYMOUS),
            ("UNASKED", "ssl.enabled.protocols", "TLSv1.3", ANONYMOUS),
        ] {
            let found = principal_of(self.client(trial, listener, Some(&ann)).set(name, value)).await;
            trial.expect((listener, value), found, expected);
        }
    }

    pub(super) async fn try_acls(&self, trial: &mut Trial) {
        const TOPICS: [&str; 3] = ["open", "denied", "for-dan"];
        let admin = trial.client("PLAINTEXT").connect().await.unwrap().admin();
        for topic in TOPICS {
            admin.create_topic(NewTopic::new(topic)).await.unwrap();
        }
        let [_, denied, for_dan] = TOPICS.map(AclResource::topic);
        let mut acls = vec![Acl::allow("User:*", Describe, denied.clone()), Acl::allow("User:dan", Describe, for_dan)];
        acls.extend([BOB, ANN, "User:root"].map(|principal| Acl::deny(principal, Describe, denied.clone())));
        admin.create_acls(acls.clone()).await.all().unwrap();
        eventually(async || admin.list_acls(AclFilter::all()).await.unwrap().len() == acls.len()).await;

        let showing = |identity| self.client(trial, "MUTUAL", Some(&identity));
        let logging_in = |user| trial.client("PASSWORDS").sasl(Sasl::plain(user, "secret"));
        for (case, client, expected) in [
            ("a denied certificate", showing(self.usual.issue_with_email("bob", "b@x")), [true, false, false]),
            ("another certificate", showing(self.usual.issue("bob", &[])), [true, true, false]),
            ("a super user's certificate", showing(self.usual.issue("ann", &[])), [true; 3]),
            ("a user with that common name", logging_in("ann"), [true, true, false]),
            ("an allowed user", logging_in("dan"), [true; 3]),
            ("a super user", logging_in("root"), [true; 3]),
        ] {
            let admin = client.connect().await.unwrap().admin();
            let mut may_describe = Vec::new();
            for topic in TOPICS {
                let error = admin.describe_topic(topic).await.err();
                assert!(error.iter().all(|error| error.kind() == ErrorKind::Authorization), "{error:?}");
                may_describe.push(error.is_none());
            }
            trial.expect(case, may_describe, expected);
        }
    }
}
