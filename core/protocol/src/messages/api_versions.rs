//! ApiVersions: the versions that a broker speaks.

use crate::{
    ApiKey, ErrorCode,
    frame::api,
    wire::{Reader, Wire, Writer},
};

api!(API_VERSIONS: ApiVersionsRequest => ApiVersionsResponse, versions 0..=4, flexible 3);

crate::messages! {
    pub struct ApiVersionsRequest {
        client_software_name: String [3..],
        client_software_version: String [3..],
    }

    pub struct ApiVersionsResponse {
        error_code: ErrorCode,
        api_keys: Vec<ApiVersion>,
        throttle_time_ms: i32 [1..],
        supported_features: Vec<SupportedFeatureKey> [3.., tag 0],
        finalized_features_epoch: i64 [3.., tag 1] = -1,
        finalized_features: Vec<FinalizedFeatureKey> [3.., tag 2],
        zk_migration_ready: bool [3.., tag 3],
    }

    pub struct SupportedFeatureKey {
        name: String,
        min_version: i16,
        max_version: i16,
    }

    pub struct FinalizedFeatureKey {
        name: String,
        max_version_level: i16,
        min_version_level: i16,
    }
}

/// The versions of one API. Every connection begins with dozens of these, so each is read and written in one step.
#[derive(Debug, Clone, Default, PartialEq)]
#[allow(missing_docs)]
pub struct ApiVersion {
    pub api_key: ApiKey,
    pub min_version: i16,
    pub max_version: i16,
}

impl Wire for ApiVersion {
    #[inline]
    fn encode(&self, writer: &mut Writer) {
        let [[a, b], [c, d], [e, f]] = [self.api_key.code(), self.min_version, self.max_version].map(i16::to_be_bytes);
        writer.put(&[a, b, c, d, e, f]);
        writer.put_tag_count(0);
    }

    #[inline]
    fn read(reader: &mut Reader) -> Self {
        let [a, b, c, d, e, f] = reader.array();
        reader.skip_tags(&"ApiVersion");
        let [api_key, min_version, max_version] = [[a, b], [c, d], [e, f]].map(i16::from_be_bytes);
        Self { api_key: ApiKey::new(api_key), min_version, max_version }
    }
}

crate::derive_sample!(ApiVersion { api_key min_version max_version });
