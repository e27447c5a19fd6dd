//! ApiVersions: what is served, and which transaction protocol clients should use.

use ottla_protocol::{
    ApiKey, ErrorCode,
    messages::api_versions::{
        ApiVersion, ApiVersionsRequest, ApiVersionsResponse, FinalizedFeatureKey, SupportedFeatureKey,
    },
};

use super::{Call, SERVED, Serve};
use crate::producers::TransactionVersion;

const TRANSACTION_VERSION: &str = "transaction.version";

fn advertised(call: &Call<'_>) -> Vec<ApiVersion> {
    let mut apis = Vec::new();
    for (api_key, versions) in SERVED {
        let versions = call.node.faults.capped(*api_key, versions.clone());
        if versions.is_empty() {
            continue;
        }
        // As Kafka does: librdkafka before 2.11.1 compresses only if Produce 0 is advertised (KAFKA-18659).
        let min_version = if *api_key == ApiKey::PRODUCE { 0 } else { *versions.start() };
        apis.push(ApiVersion { api_key: *api_key, min_version, max_version: *versions.end() });
    }
    apis
}

/// The answer, in the layout of version 0, that tells a newer client which version to ask at.
pub(super) fn too_new(call: &Call<'_>) -> ApiVersionsResponse {
    let api_keys = advertised(call).into_iter().filter(|api| api.api_key == ApiKey::API_VERSIONS).collect();
    ApiVersionsResponse { error_code: ErrorCode::UNSUPPORTED_VERSION, api_keys, ..Default::default() }
}

/// Letters and digits, with '-' and '.' between them (KIP-511).
fn is_software_label(label: &str) -> bool {
    let is_word = |c: char| c.is_ascii_alphanumeric();
    label.starts_with(is_word) && label.ends_with(is_word) && label.chars().all(|c| is_word(c) || "-.".contains(c))
}

impl Serve for ApiVersionsRequest {
    async fn serve(self, call: &mut Call<'_>) -> ApiVersionsResponse {
        let labelled =
            is_software_label(&self.client_software_name) && is_software_label(&self.client_software_version);
        if call.version() >= 3 && !labelled {
            return self.refuse(call, ErrorCode::INVALID_REQUEST);
        }
        let name = TRANSACTION_VERSION.to_owned();
        let level = call.node.transaction_version as i16;
        let min_version = TransactionVersion::V1 as i16;
        let max_version = TransactionVersion::V2 as i16;
        ApiVersionsResponse {
            api_keys: advertised(call),
            supported_features: vec![SupportedFeatureKey { name: name.clone(), min_version, max_version }],
            // Java ignores the features unless this is at least 0.
            finalized_features_epoch: 0,
            finalized_features: vec![FinalizedFeatureKey { name, min_version_level: level, max_version_level: level }],
            ..Default::default()
        }
    }

    fn refuse(self, call: &Call<'_>, error_code: ErrorCode) -> ApiVersionsResponse {
        match error_code {
            ErrorCode::UNSUPPORTED_VERSION => too_new(call),
            _ => ApiVersionsResponse { error_code, ..Default::default() },
        }
    }
}
