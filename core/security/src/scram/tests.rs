use super::*;

// The exchange in section 3 of RFC 7677.
const CLIENT_NONCE: &str = "rOprNGfwEbeRWgbNEkqO";
const SERVER_NONCE: &str = "%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0";
const SALT: &str = "W22ZaJ0SNY7soEsUEjb6gQ==";
const PROOF: &str = "dHzbZapWIk4jUhN+Ute9ytag9zjfMHgsqmmiz7AndVQ=";
const SIGNATURE: &[u8] = b"v=6rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4=";

fn challenged(user: &str, server_nonce: &str) -> (ClientExchange, ServerExchange, Vec<u8>) {
    let hash = Hash::Sha256;
    let salt = STANDARD.decode(SALT).unwrap();
    let credential = Credential::new(hash, &hash.salted_password(&"pencil".into(), &salt, 4096), salt, 4096);
    let (client, first) = ClientExchange::start(hash, user, CLIENT_NONCE.to_owned());
    let (server, challenge) = ClientFirst::parse(&first).unwrap().challenge(hash, credential, server_nonce);
    (client, server, challenge)
}

fn prove(client: ClientExchange, challenge: &[u8], password: &str) -> (ExpectedSignature, Vec<u8>) {
    client.prove(challenge, &password.into(), &KeyCache::default()).unwrap()
}

#[test]
fn both_sides_reproduce_the_exchange_of_the_rfc() {
    let (client, server, challenge) = challenged("user", SERVER_NONCE);
    let (expected, proof) = prove(client, &challenge, "pencil");
    assert_eq!(proof, format!("c=biws,r={CLIENT_NONCE}{SERVER_NONCE},p={PROOF}").as_bytes());
    assert_eq!(server.verify(&proof), Some(("user".to_owned(), SIGNATURE.to_vec())));
    expected.verify(SIGNATURE).unwrap();
}

#[test]
fn a_name_may_have_commas_and_equals_signs() {
    let (client, server, challenge) = challenged("a,b=2C", SERVER_NONCE);
    assert_eq!(server.verify(&prove(client, &challenge, "pencil").1).unwrap().0, "a,b=2C");
}

#[test]
fn a_wrong_password_or_a_replayed_proof_is_refused() {
    let (client, server, challenge) = challenged("user", SERVER_NONCE);
    assert_eq!(server.verify(&prove(client, &challenge, "pen").1), None);
    let replayed = format!("c=biws,r={CLIENT_NONCE}{SERVER_NONCE},p={PROOF}");
    assert_eq!(challenged("user", "another").1.verify(replayed.as_bytes()), None);
}

#[test]
fn a_challenge_that_would_weaken_the_proof_or_hold_the_thread_is_refused() {
    for (nonce, iterations, reason) in
        [("ours+", 1, "iterations"), ("ours+", u32::MAX, "iterations"), ("ours", 4096, "nonce"), ("x", 4096, "nonce")]
    {
        let challenge = format!("r={nonce},s={SALT},i={iterations}");
        let client = ClientExchange::start(Hash::Sha512, "user", "ours".to_owned()).0;
        let error = client.prove(challenge.as_bytes(), &"pencil".into(), &KeyCache::default()).unwrap_err();
        assert!(error.contains(reason), "{error}");
    }
}

#[test]
fn a_client_cannot_act_as_another_user() {
    assert!(ClientFirst::parse(b"n,a=user,n=user,r=x").is_some());
    assert!(ClientFirst::parse(b"n,a=admin,n=user,r=x").is_none());
}
