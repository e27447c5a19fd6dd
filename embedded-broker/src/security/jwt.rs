//! The two ways in which Kafka judges a JWT: by its signature, or, for development, by taking its word.

use std::{collections::BTreeSet, time::Duration};

use ottla_security::{Secret, bearer::Jwt, jaas::Module};
use ottla_settings::value::list;
use serde_json::Value;

use super::{TokenOwner, key_set::KeySet, lookup::ListenerValues};
use crate::clock::Clock;

const KEYS_URL: &str = "sasl.oauthbearer.jwks.endpoint.url";
const VALIDATORS: [&str; 2] = ["BrokerJwtValidator", "DefaultJwtValidator"];
pub(super) const SIGNED_HANDLER: &str = "OAuthBearerValidatorCallbackHandler";

#[derive(Debug)]
pub(super) enum JwtRules {
    Unsecured(UnsecuredRules),
    Signed(Box<SignedRules>),
}

/// The `unsecuredValidator…` options of the JAAS module.
#[derive(Debug)]
pub(super) struct UnsecuredRules {
    user_claim: String,
    scope_claim: String,
    required_scopes: Vec<String>,
    skew_ms: i64,
}

/// The `sasl.oauthbearer.…` settings.
#[derive(Debug)]
pub(super) struct SignedRules {
    keys: KeySet,
    user_claim: String,
    scope_claim: String,
    /// Empty if any will do.
    audiences: Vec<String>,
    issuer: Option<String>,
    skew_ms: i64,
}

impl JwtRules {
    pub(super) fn has_keys(settings: &ListenerValues<'_, '_>) -> bool {
        settings.get(KEYS_URL).is_some()
    }

    /// `handler` is the simple name of `sasl.server.callback.handler.class`.
    pub(super) fn new(
        settings: &ListenerValues<'_, '_>,
        handler: Option<&str>,
        mut module: Option<Module>,
    ) -> Result<Self, String> {
        let mut option = |name: &str| module.as_mut()?.take(name).filter(|value| !value.expose().trim().is_empty());
        let validator = settings.built_in_class("sasl.oauthbearer.jwt.validator.class", &VALIDATORS)?;
        match settings.get(KEYS_URL) {
            Some(url) => Ok(Self::Signed(SignedRules::new(settings, KeySet::new(url, settings, &mut option)?)?.into())),
            None if handler == Some(SIGNED_HANDLER) || validator.is_some() => {
                Err(format!("checking the signatures of tokens needs {KEYS_URL}"))
            }
            None => UnsecuredRules::new(|name| Some(option(name)?.expose().trim().to_owned())).map(Self::Unsecured),
        }
    }

    /// Loads the keys, so that a wrong URL stops the start.
    pub(super) async fn prepare(&self, clock: &Clock) -> Result<(), String> {
        match self {
            Self::Unsecured(_) => Ok(()),
            Self::Signed(rules) => rules.keys.load(clock).await,
        }
    }

    pub(super) async fn owner_of(&self, token: &Secret, clock: &Clock) -> Result<TokenOwner, &'static str> {
        let jwt = Jwt::parse(token).ok_or("it is no JWT")?;
        match self {
            Self::Unsecured(rules) => rules.check(&jwt, clock.time_of_day_ms()),
            Self::Signed(rules) => {
                rules.keys.verify(&jwt, clock).await?;
                rules.check(&jwt, clock.time_of_day_ms())
            }
        }
    }
}

/// A claim that is one string, or a list of them.
fn texts(claim: &Value) -> impl Iterator<Item = &str> {
    claim.as_array().map_or(std::slice::from_ref(claim), Vec::as_slice).iter().filter_map(Value::as_str)
}

/// The checks that both kinds have. As in Kafka, the skew lets a token log in, and does not lengthen its session.
fn owner(jwt: &Jwt<'_>, user_claim: &str, skew_ms: i64, now_ms: i64) -> Result<TokenOwner, &'static str> {
    let left_ms = jwt.time_ms("exp").ok_or("it has no exp")?.saturating_sub(now_ms);
    if left_ms.saturating_add(skew_ms) <= 0 {
        return Err("it has expired");
    }
    let user = jwt.claims[user_claim].as_str().filter(|user| !user.trim().is_empty()).ok_or("it names no user")?;
    Ok(TokenOwner::new(user).expires_in(Duration::from_millis(left_ms.max(0) as u64)))
}

/// Whether a token has a time which is yet to come, or something else in its place.
fn is_ahead(jwt: &Jwt<'_>, claim: &str, latest_ms: i64) -> bool {
    !jwt.claims[claim].is_null() && jwt.time_ms(claim).is_none_or(|time_ms| time_ms > latest_ms)
}

impl UnsecuredRules {
    fn new(mut option: impl FnMut(&str) -> Option<String>) -> Result<Self, String> {
        const SKEW: &str = "unsecuredValidatorAllowableClockSkewMs";
        let skew =
            option(SKEW).map(|text| text.parse::<u32>().map_err(|_| format!("{SKEW}={text}: expected 0 or more")));
        let required = option("unsecuredValidatorRequiredScope").unwrap_or_default();
        Ok(Self {
            user_claim: option("unsecuredValidatorPrincipalClaimName").unwrap_or_else(|| "sub".to_owned()),
            scope_claim: option("unsecuredValidatorScopeClaimName").unwrap_or_else(|| "scope".to_owned()),
            required_scopes: required.split_whitespace().map(str::to_owned).collect(),
            skew_ms: skew.transpose()?.unwrap_or(0).into(),
        })
    }

    fn check(&self, jwt: &Jwt<'_>, now_ms: i64) -> Result<TokenOwner, &'static str> {
        if jwt.header["alg"] != "none" || !jwt.signature.is_empty() {
            return Err("it is signed, and the broker has no keys to check that with");
        }
        if is_ahead(jwt, "iat", now_ms.saturating_add(self.skew_ms)) || jwt.time_ms("iat") >= jwt.time_ms("exp") {
            return Err("its iat is not before now and before its exp");
        }
        let scopes = &jwt.claims[&self.scope_claim];
        if !matches!(scopes, Value::Null | Value::String(_) | Value::Array(_)) {
            return Err("its scope is neither a string nor a list");
        }
        let has = |wanted: &String| texts(scopes).any(|scope| scope.trim() == wanted);
        if !self.required_scopes.iter().all(has) {
            return Err("it lacks a scope of unsecuredValidatorRequiredScope");
        }
        owner(jwt, &self.user_claim, self.skew_ms, now_ms)
    }
}

impl SignedRules {
    fn new(settings: &ListenerValues<'_, '_>, keys: KeySet) -> Result<Self, String> {
        let expected = |what: &str| {
            let name = format!("sasl.oauthbearer.expected.{what}");
            let waiver = format!("sasl.oauthbearer.allow.unverified.{what}");
            let is_waived = settings.get(&waiver) == Some("true");
            match settings.get(&name).filter(|value| list(value).next().is_some()) {
                None if !is_waived => Err(format!("{KEYS_URL} needs {name}, or {waiver}=true to take any {what}")),
                value => Ok(value),
            }
        };
        Ok(Self {
            keys,
            user_claim: settings.get("sasl.oauthbearer.sub.claim.name").unwrap_or("sub").to_owned(),
            scope_claim: settings.get("sasl.oauthbearer.scope.claim.name").unwrap_or("scope").to_owned(),
            audiences: list(expected("audience")?.unwrap_or_default()).map(str::to_owned).collect(),
            issuer: expected("issuer")?.map(str::to_owned),
            skew_ms: settings.number::<i64>("sasl.oauthbearer.clock.skew.seconds") * 1000,
        })
    }

    fn check(&self, jwt: &Jwt<'_>, now_ms: i64) -> Result<TokenOwner, &'static str> {
        if jwt.time_ms("iat").is_none() {
            return Err("it has no iat");
        }
        if is_ahead(jwt, "nbf", now_ms.saturating_add(self.skew_ms)) {
            return Err("it is not valid yet");
        }
        if jwt.time_ms("exp").is_some_and(|end_ms| ["iat", "nbf"].iter().any(|claim| is_ahead(jwt, claim, end_ms))) {
            return Err("it expires before it begins");
        }
        let mut scopes = BTreeSet::new();
        if !texts(&jwt.claims[&self.scope_claim]).map(str::trim).all(|scope| !scope.is_empty() && scopes.insert(scope))
        {
            return Err("one of its scopes is blank or repeated");
        }
        let is_expected = |audience| self.audiences.iter().any(|expected| expected == audience);
        if !self.audiences.is_empty() && !texts(&jwt.claims["aud"]).any(is_expected) {
            return Err("its aud is not in sasl.oauthbearer.expected.audience");
        }
        if self.issuer.as_ref().is_some_and(|issuer| jwt.claims["iss"] != **issuer) {
            return Err("its iss is not sasl.oauthbearer.expected.issuer");
        }
        let owner = owner(jwt, &self.user_claim, self.skew_ms, now_ms)?;
        Ok(TokenOwner { user: owner.user.trim().to_owned(), ..owner })
    }
}
