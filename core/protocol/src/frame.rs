//! Requests and responses as whole frames: a length, a header and a body.

use std::{fmt::Debug, ops::RangeInclusive, sync::Arc};

use bytes::Bytes;

use crate::{
    ApiKey,
    wire::{Chunks, DecodeError, EncodeError, Reader, Wire, Writer},
};

const HEADER: &&str = &"the header";

/// The body of a request, which stands for its whole API.
pub trait Request: Wire + Default + Debug + Send + Sync + 'static {
    /// The body of the answer.
    type Response: Response;
    /// The API's number.
    const KEY: ApiKey;
    /// The versions that the declaration covers.
    const VERSIONS: RangeInclusive<i16>;
    /// The first version with compact lengths and tagged fields.
    const FLEXIBLE_FROM: i16;
}

/// The body of a response.
pub trait Response: Wire + Default + Debug + Send + Sync + 'static {
    /// How long the broker asks the client to hold back (KIP-219).
    fn throttle_time_ms(&self) -> i32;

    /// Asks the client to hold back.
    fn set_throttle_time_ms(&mut self, throttle_time_ms: i32);
}

/// Ties a request to its response, key and versions.
macro_rules! api {
    ($key:ident: $request:ident => $response:ident, versions $versions:expr, flexible $flexible:expr, unthrottled) => {
        api!(@request $key, $request, $response, $versions, $flexible);

        impl $crate::frame::Response for $response {
            fn throttle_time_ms(&self) -> i32 {
                0
            }

            fn set_throttle_time_ms(&mut self, _: i32) {}
        }
    };
    (@request $key:ident, $request:ident, $response:ident, $versions:expr, $flexible:expr) => {
        impl $crate::frame::Request for $request {
            type Response = $response;
            const KEY: $crate::ApiKey = $crate::ApiKey::$key;
            const VERSIONS: std::ops::RangeInclusive<i16> = $versions;
            const FLEXIBLE_FROM: i16 = $flexible;
        }
    };
    ($key:ident: $request:ident => $response:ident, versions $versions:expr, flexible $flexible:expr) => {
        api!(@request $key, $request, $response, $versions, $flexible);

        impl $crate::frame::Response for $response {
            fn throttle_time_ms(&self) -> i32 {
                self.throttle_time_ms
            }

            fn set_throttle_time_ms(&mut self, throttle_time_ms: i32) {
                self.throttle_time_ms = throttle_time_ms;
            }
        }
    };
}
pub(crate) use api;

/// The part of a request's header that is the same in every version.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct RequestHeader {
    /// Which API is called.
    pub api_key: ApiKey,
    /// The version of the body.
    pub api_version: i16,
    /// Echoed by the response.
    pub correlation_id: i32,
    /// The `client.id` setting.
    pub client_id: Option<Arc<str>>,
}

impl RequestHeader {
    /// Splits a frame, without its length, into the header and the rest for [`decode_request`].
    pub fn decode(frame: Bytes) -> Result<(Self, Bytes), DecodeError> {
        Self::decode_after(frame, None)
    }

    /// Splits a frame as [`decode`](Self::decode) does, and reuses the connection's last client id if it is unchanged.
    pub fn decode_after(frame: Bytes, last_id: Option<Arc<str>>) -> Result<(Self, Bytes), DecodeError> {
        let mut reader = Reader::new(frame, 0, false);
        let header = Self {
            api_key: reader.field(HEADER),
            api_version: reader.field(HEADER),
            correlation_id: reader.field(HEADER),
            client_id: reader.length(true).map(|length| reader.shared_string(length, last_id)),
        };
        reader.check().map(|()| (header, reader.into_rest()))
    }
}

/// Encodes a request as a frame, length included.
pub fn encode_request<R: Request>(
    request: &R,
    version: i16,
    correlation_id: i32,
    client_id: &str,
) -> Result<Chunks, EncodeError> {
    // The client id keeps its old form in flexible versions, so that any broker can read it.
    let mut writer = Writer::frame(version, false);
    R::KEY.encode(&mut writer);
    version.encode(&mut writer);
    correlation_id.encode(&mut writer);
    writer.put_length(Some(client_id.len()), true);
    writer.put(client_id.as_bytes());
    writer.set_flexible(version >= R::FLEXIBLE_FROM);
    writer.put_tag_count(0);
    request.encode(&mut writer);
    writer.finish_frame()
}

/// Decodes what follows a [`RequestHeader`].
pub fn decode_request<R: Request>(rest: Bytes, version: i16) -> Result<R, DecodeError> {
    let mut reader = Reader::new(rest, version, version >= R::FLEXIBLE_FROM);
    reader.skip_tags(HEADER);
    R::decode(&mut reader)
}

/// An ApiVersions response never has header tags: the client must read it before it knows what the broker speaks.
fn response_header_has_tags<R: Request>(version: i16) -> bool {
    version >= R::FLEXIBLE_FROM && R::KEY != ApiKey::API_VERSIONS
}

/// Encodes the response to an `R` as a frame, length included.
pub fn encode_response<R: Request>(
    response: &R::Response,
    version: i16,
    correlation_id: i32,
) -> Result<Chunks, EncodeError> {
    let mut writer = Writer::frame(version, version >= R::FLEXIBLE_FROM);
    correlation_id.encode(&mut writer);
    if response_header_has_tags::<R>(version) {
        writer.put_tag_count(0);
    }
    response.encode(&mut writer);
    writer.finish_frame()
}

/// The correlation id of a response frame, given without its length.
pub fn response_correlation_id(frame: &[u8]) -> Option<i32> {
    frame.first_chunk().copied().map(i32::from_be_bytes)
}

/// Decodes the response to an `R` from a frame without its length.
pub fn decode_response<R: Request>(frame: Bytes, version: i16) -> Result<R::Response, DecodeError> {
    let mut reader = Reader::new(frame, version, version >= R::FLEXIBLE_FROM);
    let _correlation_id: i32 = reader.field(HEADER);
    if response_header_has_tags::<R>(version) {
        reader.skip_tags(HEADER);
    }
    R::Response::decode(&mut reader)
}
