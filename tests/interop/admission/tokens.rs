//! OAUTHBEARER, with unsigned tokens and with those that a provider's keys vouch for.

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use ottla_transport::WallClock;
use ring::{
    rand::SystemRandom,
    signature::{ECDSA_P256_SHA256_FIXED_SIGNING as ES256, EcdsaKeyPair, KeyPair},
};
use serde_json::{Value, json};
use wiremock::{Mock, MockServer, ResponseTemplate, matchers::method};

use super::{KAFKAS_CLASSES, REFUSED, Settings, Trial};

/// Keys of each kind, and a token of each algorithm.
const EVERY_ALGORITHM: &str = "embedded-broker/tests/it/signed_tokens.json";

pub(super) struct Provider {
    key: EcdsaKeyPair,
    _server: MockServer,
    /// Where the brokers read keys.
    pub(super) urls: [String; 2],
}

fn new_key() -> EcdsaKeyPair {
    let random = SystemRandom::new();
    let private = EcdsaKeyPair::generate_pkcs8(&ES256, &random).unwrap();
    EcdsaKeyPair::from_pkcs8(&ES256, private.as_ref(), &random).unwrap()
}

/// Good claims with `changes`, in which null removes a claim and times count from now.
fn token(header: &Value, changes: &Value, key: Option<&EcdsaKeyPair>) -> String {
    let mut claims = json!({"sub": "ann", "iat": -5, "exp": 3600, "aud": "kafka", "iss": "idp"});
    let all = claims.as_object_mut().unwrap();
    all.extend(changes.as_object().unwrap().clone());
    all.retain(|_, value| !value.is_null());
    for name in ["iat", "exp", "nbf"] {
        if let Some(seconds) = claims[name].as_i64() {
            claims[name] = (WallClock::system().now_ms() / 1000 + seconds).into();
        }
    }
    let signed = [header, &claims].map(|part| URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
    let signature = key.map(|key| URL_SAFE_NO_PAD.encode(key.sign(&SystemRandom::new(), signed.as_bytes()).unwrap()));
    format!("{signed}.{}", signature.unwrap_or_default())
}

async fn try_token(trial: &mut Trial, listener: &str, case: impl ToString, token: &str, expected: &str) {
    let found = trial.log_in(listener, "OAUTHBEARER", format!("n,,\x01auth=Bearer {token}\x01\x01")).await;
    trial.expect(format_args!("{listener} {}", case.to_string()), found, expected);
}

fn every_algorithm() -> std::path::PathBuf {
    std::path::Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap().join(EVERY_ALGORITHM)
}

impl Provider {
    pub(super) async fn configure(settings: &mut Settings) -> Self {
        let key = new_key();
        let [x, y] = [1..33, 33..65].map(|part| URL_SAFE_NO_PAD.encode(&key.public_key().as_ref()[part]));
        let keys = json!({"keys": [{"kty": "EC", "crv": "P-256", "kid": "1", "x": x, "y": y}]});
        let server = MockServer::start().await;
        Mock::given(method("GET")).respond_with(ResponseTemplate::new(200).set_body_json(keys)).mount(&server).await;
        let urls = [format!("{}/keys", server.uri()), format!("file:{}", every_algorithm().display())];

        let handler = format!("{KAFKAS_CLASSES}.oauthbearer.OAuthBearerValidatorCallbackHandler");
        let handler = ("oauthbearer.sasl.server.callback.handler.class", &*handler);
        let [from_server, from_file] = urls.each_ref().map(|url| ("sasl.oauthbearer.jwks.endpoint.url", url.as_str()));
        let audience = ("sasl.oauthbearer.expected.audience", "other,kafka");
        let issuer = ("sasl.oauthbearer.expected.issuer", "idp");
        let mut listener = |name, options: &str, own: &[(&str, &str)]| {
            let module = format!("{KAFKAS_CLASSES}.oauthbearer.OAuthBearerLoginModule required {options};");
            let shared = [("sasl.enabled.mechanisms", "OAUTHBEARER"), ("oauthbearer.sasl.jaas.config", &module)];
            settings.listener(name, "SASL_PLAINTEXT", &[&shared, own].concat());
        };
        listener("UNSIGNED", "", &[]);
        let options = r#"unsecuredLoginStringClaim_sub="broker" unsecuredValidatorPrincipalClaimName="name"
            unsecuredValidatorScopeClaimName="scp" unsecuredValidatorRequiredScope="read write"
            unsecuredValidatorAllowableClockSkewMs="600000""#;
        listener("SCOPED", options, &[]);
        listener("SIGNED", "", &[handler, from_server, audience, issuer]);
        listener("FILED", "", &[handler, from_file, audience, issuer]);
        let lenient = [
            handler,
            from_server,
            ("sasl.oauthbearer.allow.unverified.audience", "true"),
            ("sasl.oauthbearer.allow.unverified.issuer", "true"),
            ("sasl.oauthbearer.sub.claim.name", "name"),
            ("sasl.oauthbearer.scope.claim.name", "scp"),
            ("sasl.oauthbearer.clock.skew.seconds", "600"),
        ];
        listener("LENIENT", "", &lenient);
        Self { key, _server: server, urls }
    }

    pub(super) async fn try_tokens(&self, trial: &mut Trial) {
        const ANN: &str = "User:ann";
        let unsigned = json!({"alg": "none"});
        let signed = json!({"alg": "ES256", "kid": "1"});
        let both = ["write", "more", "read"];
        for (listener, changes, expected) in [
            ("UNSIGNED", json!({}), ANN),
            ("UNSIGNED", json!({"iat": null, "nbf": 3000}), ANN),
            ("UNSIGNED", json!({"sub": null}), REFUSED),
            ("UNSIGNED", json!({"sub": " "}), REFUSED),
            ("UNSIGNED", json!({"sub": 7}), REFUSED),
            ("UNSIGNED", json!({"exp": null}), REFUSED),
            ("UNSIGNED", json!({"exp": -2}), REFUSED),
            ("UNSIGNED", json!({"iat": 300}), REFUSED),
            ("UNSIGNED", json!({"scope": 7}), REFUSED),
            ("SCOPED", json!({"name": "bob", "scp": both}), "User:bob"),
            ("SCOPED", json!({"name": "bob", "scp": both, "iat": 300}), "User:bob"),
            ("SCOPED", json!({"name": "bob", "scp": both, "iat": 1200}), REFUSED),
            ("SCOPED", json!({"name": "bob", "scp": both, "iat": 20, "exp": 10}), REFUSED),
            ("SCOPED", json!({"name": "bob", "scp": both, "iat": -900, "exp": -700}), REFUSED),
            ("SCOPED", json!({"name": "bob", "scp": "read write"}), REFUSED),
            ("SCOPED", json!({"name": "bob", "scp": ["read"]}), REFUSED),
            ("SCOPED", json!({"name": "bob", "scope": both}), REFUSED),
            ("SCOPED", json!({"scp": both}), REFUSED),
            ("SIGNED", json!({}), ANN),
            ("SIGNED", json!({"sub": " ann "}), ANN),
            ("SIGNED", json!({"aud": ["more", "kafka"], "nbf": 10, "iat": 300}), ANN),
            ("SIGNED", json!({"scope": ["read", "write"]}), ANN),
            ("SIGNED", json!({"scope": ["read", "read"]}), REFUSED),
            ("SIGNED", json!({"scope": " "}), REFUSED),
            ("SIGNED", json!({"scope": 7}), ANN),
            ("SIGNED", json!({"aud": "more"}), REFUSED),
            ("SIGNED", json!({"aud": null}), REFUSED),
            ("SIGNED", json!({"iss": "idp2"}), REFUSED),
            ("SIGNED", json!({"iss": null}), REFUSED),
            ("SIGNED", json!({"sub": null}), REFUSED),
            ("SIGNED", json!({"iat": -900, "exp": -100}), REFUSED),
            ("SIGNED", json!({"iat": 20, "exp": 10}), REFUSED),
            ("SIGNED", json!({"exp": null}), REFUSED),
            ("SIGNED", json!({"iat": null}), REFUSED),
            ("SIGNED", json!({"nbf": 300}), REFUSED),
            ("LENIENT", json!({"name": "bob", "aud": "more", "iss": "idp2", "nbf": 300}), "User:bob"),
            ("LENIENT", json!({"name": "bob", "aud": null, "iss": null, "sub": null}), "User:bob"),
            ("LENIENT", json!({"name": "bob", "nbf": 1200}), REFUSED),
            ("LENIENT", json!({"name": "bob", "nbf": 300, "exp": 200}), REFUSED),
            ("LENIENT", json!({"name": "bob", "scope": ""}), "User:bob"),
            ("LENIENT", json!({"name": "bob", "scp": ""}), REFUSED),
            ("LENIENT", json!({}), REFUSED),
        ] {
            let token = match listener {
                "UNSIGNED" | "SCOPED" => token(&unsigned, &changes, None),
                _ => token(&signed, &changes, Some(&self.key)),
            };
            try_token(trial, listener, changes, &token, expected).await;
        }

        for (listener, header, key, expected) in [
            ("UNSIGNED", signed.clone(), Some(&self.key), REFUSED),
            ("SIGNED", signed.clone(), Some(&new_key()), REFUSED),
            ("SIGNED", signed.clone(), None, REFUSED),
            ("SIGNED", json!({"alg": "none", "kid": "1"}), None, REFUSED),
            ("SIGNED", json!({"alg": "ES256"}), Some(&self.key), ANN),
            ("SIGNED", json!({"alg": "ES256", "kid": "2"}), Some(&self.key), REFUSED),
            ("SIGNED", json!({"alg": "ES256", "kid": "1", "crit": ["x"], "x": 1}), Some(&self.key), REFUSED),
            ("FILED", signed, Some(&self.key), REFUSED),
        ] {
            try_token(trial, listener, &header, &token(&header, &json!({}), key), expected).await;
        }
        let file: Value = serde_json::from_slice(&std::fs::read(every_algorithm()).unwrap()).unwrap();
        for (algorithm, token) in file["tokens"].as_object().unwrap() {
            try_token(trial, "FILED", algorithm, token.as_str().unwrap(), ANN).await;
        }
        for (acting_as, expected) in [("ann", ANN), ("root", REFUSED)] {
            let message = format!("n,a={acting_as},\x01auth=Bearer {}\x01\x01", token(&unsigned, &json!({}), None));
            let found = trial.log_in("UNSIGNED", "OAUTHBEARER", message).await;
            trial.expect(("acting as", acting_as), found, expected);
        }
    }
}
