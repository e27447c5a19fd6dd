//! OffsetDelete: removes a group's offsets in topics that none of its members subscribes to (KIP-496).

use ottla_protocol::{
    ErrorCode, Uuid,
    messages::offset_delete::{OffsetDeleteRequest, OffsetDeleteResponse},
};

use super::{Call, Serve};

impl Serve for OffsetDeleteRequest {
    async fn serve(self, call: &mut Call<'_>) -> OffsetDeleteResponse {
        let deleted = async {
            let shard = call.node.member_shard(&self.group_id)?;
            shard.submit(move |shard, context, reply| shard.delete_offsets(context, self, reply)).await?
        };
        deleted.await.unwrap_or_else(|error_code| OffsetDeleteResponse { error_code, ..Default::default() })
    }

    fn refuse(self, _: &Call<'_>, error_code: ErrorCode) -> OffsetDeleteResponse {
        OffsetDeleteResponse { error_code, ..Default::default() }
    }

    fn topics(&self) -> impl Iterator<Item = (&str, Uuid)> {
        self.topics.iter().map(|topic| (topic.name.as_str(), Uuid::ZERO))
    }
}
