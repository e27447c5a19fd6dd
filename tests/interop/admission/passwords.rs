//! PLAIN, SCRAM, and the settings that all mechanisms share.

use std::time::{Duration, Instant};

use ottla::{Sasl, SaslMechanism, admin::ScramPassword};
use ottla_tests::scenarios::eventually;

use super::{KAFKAS_CLASSES, REFUSED, Settings, Trial, principal_of};
use crate::fidelity::raw::{Raw, handshake_request};

const FAILURE_DELAY: Duration = Duration::from_millis(250);
const MAX_MESSAGE_BYTES: usize = 4000;

pub(super) fn plain_module(options: &str) -> String {
    format!("{KAFKAS_CLASSES}.plain.PlainLoginModule required {options};")
}

pub(super) fn configure(settings: &mut Settings) {
    settings.set("sasl.enabled.mechanisms", "PLAIN");
    settings.set("connections.max.reauth.ms", "900000");
    settings.set("connection.failed.authentication.delay.ms", &FAILURE_DELAY.as_millis().to_string());
    settings.set("sasl.server.max.receive.size", &MAX_MESSAGE_BYTES.to_string());
    let [fitting, long] = [MAX_MESSAGE_BYTES - 100, MAX_MESSAGE_BYTES].map(|length| "x".repeat(length));
    let users = format!(
        r#"username="own" password="secret" user_ann="secret" user_dan="secret" user_root="secret" user_admin=""
           user_fitting="{fitting}" user_long="{long}""#
    );
    let own = [
        ("sasl.enabled.mechanisms", "PLAIN,SCRAM-SHA-512"),
        ("plain.sasl.jaas.config", &plain_module(&users)),
        ("plain.connections.max.reauth.ms", "600000"),
        ("scram-sha-512.sasl.jaas.config", &format!("{KAFKAS_CLASSES}.scram.ScramLoginModule required;")),
    ];
    settings.listener("PASSWORDS", "SASL_PLAINTEXT", &own);
    settings.listener("OTHERS", "SASL_PLAINTEXT", &[("plain.sasl.jaas.config", &plain_module(r#"user_eve="secret""#))]);
}

pub(super) async fn try_logins(trial: &mut Trial) {
    let [fitting, long] = [MAX_MESSAGE_BYTES - 100, MAX_MESSAGE_BYTES].map(|length| "x".repeat(length));
    for (listener, message, expected) in [
        ("PASSWORDS", "\0ann\0secret", "User:ann"),
        ("PASSWORDS", "ann\0ann\0secret", "User:ann"),
        ("PASSWORDS", "root\0ann\0secret", REFUSED),
        ("PASSWORDS", "\0ann\0Secret", REFUSED),
        ("PASSWORDS", "\0Ann\0secret", REFUSED),
        ("PASSWORDS", "\0ann\0secret\0", REFUSED),
        ("PASSWORDS", "\0admin\0", REFUSED),
        ("PASSWORDS", "\0admin\0any", REFUSED),
        ("PASSWORDS", "\0\0", REFUSED),
        ("PASSWORDS", "\0own\0secret", REFUSED),
        ("PASSWORDS", "\0eve\0secret", REFUSED),
        ("PASSWORDS", &format!("\0fitting\0{fitting}"), "User:fitting"),
        ("PASSWORDS", &format!("\0long\0{long}"), REFUSED),
        ("OTHERS", "\0eve\0secret", "User:eve"),
        ("OTHERS", "\0ann\0secret", REFUSED),
    ] {
        let found = trial.log_in(listener, "PLAIN", message.to_owned()).await;
        trial.expect(format!("{listener} {message:.30}"), found, expected);
    }

    for (listener, user, mechanisms, session_ms) in
        [("PASSWORDS", "ann", &["PLAIN", "SCRAM-SHA-512"][..], 600_000), ("OTHERS", "eve", &["PLAIN"], 900_000)]
    {
        let mut offered =
            Raw::connect(trial.address(listener)).await.call(&handshake_request("GSSAPI")).await.mechanisms;
        offered.sort();
        trial.expect((listener, "mechanisms"), offered, mechanisms);
        let session = Raw::connect(trial.address(listener)).await.log_in(user, "secret").await;
        trial.expect((listener, "session"), session, Ok(session_ms));
    }

    let began = Instant::now();
    let wrong = Raw::connect(trial.address("PASSWORDS")).await.log_in("ann", "wrong").await;
    // Kafka's clock counts whole milliseconds.
    let is_delayed = began.elapsed() + Duration::from_millis(1) >= FAILURE_DELAY;
    trial.expect("a wrong password is delayed", wrong.is_err() && is_delayed, true);

    let admin = trial.client("PLAINTEXT").connect().await.unwrap().admin();
    for mechanism in [SaslMechanism::ScramSha256, SaslMechanism::ScramSha512] {
        admin.set_scram_password("sam,=", ScramPassword::new(mechanism, "salted")).await.unwrap();
    }
    let right = || trial.client("PASSWORDS").sasl(Sasl::scram_sha_512("sam,=", "salted"));
    eventually(async || right().connect().await.is_ok()).await;
    for (case, sasl, expected) in [
        ("SCRAM", Sasl::scram_sha_512("sam,=", "salted"), "User:sam,="),
        ("a wrong SCRAM password", Sasl::scram_sha_512("sam,=", "wrong"), REFUSED),
        ("a SCRAM that is not enabled", Sasl::scram_sha_256("sam,=", "salted"), REFUSED),
        ("a SCRAM user through PLAIN", Sasl::plain("sam,=", "salted"), REFUSED),
        ("a PLAIN user through SCRAM", Sasl::scram_sha_512("ann", "secret"), REFUSED),
    ] {
        let found = principal_of(trial.client("PASSWORDS").sasl(sasl)).await;
        trial.expect(case, found, expected);
    }
}
