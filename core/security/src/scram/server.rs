//! The broker's side.

use base64::{Engine, engine::general_purpose::STANDARD};
use subtle::ConstantTimeEq;

use super::{Credential, Hash, attributes, xor};

/// A client's first message.
#[derive(Debug)]
pub struct ClientFirst {
    /// Who it says that it is.
    pub user: String,
    header: String,
    bare: String,
    nonce: String,
}

impl ClientFirst {
    /// `None` if it is malformed, demands channel binding, or asks to act as another user.
    pub fn parse(message: &[u8]) -> Option<Self> {
        let mut fields = str::from_utf8(message).ok()?.splitn(3, ',');
        let binding = fields.next()?;
        let acting_as = fields.next()?;
        let bare = fields.next()?;
        let [name, nonce] = attributes(bare, ["n=", "r="])?;
        let is_itself = acting_as.is_empty() || acting_as.strip_prefix("a=") == Some(name);
        (matches!(binding, "n" | "y") && is_itself && !nonce.is_empty()).then(|| Self {
            user: name.replace("=2C", ",").replace("=3D", "="),
            header: format!("{binding},{acting_as},"),
            bare: bare.to_owned(),
            nonce: nonce.to_owned(),
        })
    }

    /// The exchange that waits for the client's proof, and the challenge to send.
    pub fn challenge(mut self, hash: Hash, credential: Credential, nonce: &str) -> (ServerExchange, Vec<u8>) {
        self.nonce += nonce;
        let challenge = format!("r={},s={},i={}", self.nonce, STANDARD.encode(&credential.salt), credential.iterations);
        (ServerExchange { first: self, hash, credential, challenge: challenge.clone() }, challenge.into_bytes())
    }
}

/// An exchange that waits for the client's proof.
#[derive(Debug)]
pub struct ServerExchange {
    first: ClientFirst,
    hash: Hash,
    credential: Credential,
    challenge: String,
}

impl ServerExchange {
    /// The user and the last message to send, if the proof holds.
    pub fn verify(self, message: &[u8]) -> Option<(String, Vec<u8>)> {
        let Self { first, hash, credential, challenge } = self;
        let (unproved, proof) = str::from_utf8(message).ok()?.rsplit_once(",p=")?;
        let [binding, nonce] = attributes(unproved, ["c=", "r="])?;
        // Older releases of librdkafka put their own nonce in front once more.
        if binding != STANDARD.encode(&first.header) || !nonce.ends_with(&first.nonce) {
            return None;
        }
        let transcript = format!("{},{challenge},{unproved}", first.bare);
        let client_key = xor(&STANDARD.decode(proof).ok()?, &hash.hmac(&credential.stored_key, &transcript));
        let signature = STANDARD.encode(hash.hmac(&credential.server_key, &transcript));
        let holds: bool = hash.digest(&client_key).ct_eq(&credential.stored_key).into();
        holds.then(|| (first.user, format!("v={signature}").into_bytes()))
    }
}
