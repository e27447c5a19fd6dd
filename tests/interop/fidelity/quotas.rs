//! Client quotas, feature levels, a group's settings, and which settings can be altered.

use ottla_protocol::messages::{
    api_versions::ApiVersionsRequest, create_delegation_token::CreateDelegationTokenRequest,
};

use super::{agree, eventually, raw::*};

#[tokio::test]
async fn quotas_are_checked_and_described_alike() {
    agree("quotas", async |script| {
        let name = script.name("ann");
        let user = &*format!("user={name}");
        // No case may set a default user's quota, which would throttle every other test on the same Kafka.
        for (entity, key, value) in [
            (&[][..], "producer_byte_rate", 1.0),
            (&["colour=red"], "producer_byte_rate", 1.0),
            (&["user="], "producer_byte_rate", 1.0),
            (&[user, "ip"], "connection_creation_rate", 1.0),
            (&[user], "connection_creation_rate", 1.0),
            (&[user], "producer_byte_rate", 1.5),
            (&[user], "producer_byte_rate", 0.0),
            (&[user], "request_percentage", 1.5),
            (&["user=overruled", user], "request_percentage", 2.5),
            (&[user, "client-id"], "consumer_byte_rate", 1024.0),
        ] {
            let mut response = script.raw.call(&quota_request(entity, key, Some(value))).await;
            script.note(format!("{entity:?} {key}={value}"), response.entries.remove(0).error_code);
        }
        let loosely = quotas_of("user", 0, Some(&name), false);
        eventually(async || script.raw.call(&loosely).await.entries.unwrap().len() == 2).await;
        for (kind, match_type, name) in [
            ("user", 0, Some(&*name)),
            ("user", 0, None),
            ("user", 1, Some("x")),
            ("user", 7, None),
            ("colour", 2, None),
        ] {
            script
                .ask_at_every_version(&format!("{kind} {match_type}"), &quotas_of(kind, match_type, name, true))
                .await;
        }
    })
    .await;
}

#[tokio::test]
async fn features_and_tokens_are_answered_alike() {
    agree("features", async |script| {
        let mut versions = script.raw.call(&hello()).await;
        // This is for a kind of group that we do not serve.
        let is_ours = |name: &str| name != "streams.version";
        versions.supported_features.retain(|feature| is_ours(&feature.name));
        versions.supported_features.sort_by_key(|feature| feature.name.clone());
        versions.finalized_features.retain(|feature| is_ours(&feature.name));
        versions.finalized_features.sort_by_key(|feature| feature.name.clone());
        script.note("supported", versions.supported_features);
        script.note("finalized", versions.finalized_features);
        for (cluster_id, node_id) in [(Some("other"), 1), (Some("other"), -1), (None, 1)] {
            let request = ApiVersionsRequest { cluster_id: cluster_id.map(Into::into), node_id, ..hello() };
            let error_code = script.raw.call(&request).await.error_code;
            script.note(format!("looking for {cluster_id:?} {node_id}"), error_code);
        }
        for (name, level, kind) in [
            ("group.version", 1, 1),
            ("group.version", 0, 1),
            ("group.version", 0, 2),
            ("group.version", 9, 1),
            ("x", 1, 1),
        ] {
            let mut request = feature_request(name, level, kind);
            request.validate_only = true;
            for version in 1..=2 {
                script.ask_at(format!("{name}={level} by {kind}"), &request, version).await;
            }
        }
        script.ask("a token without a login", &CreateDelegationTokenRequest::default()).await;
        script.ask_at_every_version("aborting in an unknown topic", &abort_request(&script.name("none"), 1, 0)).await;
    })
    .await;
}

#[tokio::test]
async fn a_groups_settings_are_altered_and_described_alike() {
    agree("group-settings", async |script| {
        let group = script.name("g");
        for change in ["colour=red", "consumer.session.timeout.ms=1", "consumer.session.timeout.ms=50000"] {
            script.ask(change, &alter_request(GROUP, &group, &[change])).await;
        }
        let session = "consumer.session.timeout.ms";
        eventually(async || script.raw.setting(GROUP, &group, session).await.value.unwrap() == "50000").await;
        let mut entries = script.raw.call(&describe_request(GROUP, &group)).await.results.remove(0).configs;
        // Only consumer groups are served, and the two brokers are started with other heartbeat intervals.
        entries.retain(|it| it.name.starts_with("consumer.") && it.name != "consumer.heartbeat.interval.ms");
        entries.sort_by_key(|entry| entry.name.clone());
        for entry in entries {
            script.note(entry.name.clone(), entry);
        }
    })
    .await;
}
