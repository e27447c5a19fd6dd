//! Share groups (KIP-932): membership, sessions, acquisition, acknowledgements and the offset APIs.

use ottla_protocol::{
    ErrorCode, Uuid,
    batch::Batches,
    messages::{
        list_groups::ListGroupsRequest,
        share_acknowledge::ShareAcknowledgeRequest,
        share_fetch::{BATCH_OPTIMIZED, ForgottenTopic, ShareFetchRequest},
        share_group_heartbeat::ShareGroupHeartbeatRequest as Heartbeat,
    },
};

use super::{
    Edit, Script, agree, eventually,
    raw::{AcknowledgeType::*, *},
};

impl Script {
    /// A topic with two batches of five records, and a group that will start at its beginning.
    async fn queue(&mut self, settings: &[&str]) -> (String, String) {
        let (topic, _) = self.topic("t", 1, &[]).await;
        for _ in 0..2 {
            self.raw.produce(&topic, batch(self.now_ms, &["job"; 5])).await;
        }
        let group = self.group("g").await;
        let reset = "share.auto.offset.reset";
        let altered = self.raw.alter(GROUP, &group, &[&[&*format!("{reset}=earliest")], settings].concat()).await;
        assert_eq!(altered.error_code, ErrorCode::NONE);
        eventually(async || self.raw.setting(GROUP, &group, reset).await.value.as_deref() == Some("earliest")).await;
        (topic, group)
    }

    async fn share_member(&mut self, group: &str, name: &str, topic: &str) -> ShareMember {
        let mut member = ShareMember::new(&*self.address, group, name, topic).await;
        member.join().await;
        member
    }

    /// Notes a fetch's answer, with the batches that came and each offset that was acquired.
    async fn share_fetch(&mut self, label: &str, member: &mut ShareMember, request: &ShareFetchRequest) {
        let mut response = member.raw.call(request).await;
        let acquired = acquired_in(&response);
        let mut batches = Vec::new();
        for partition in response.responses.iter_mut().flat_map(|topic| &mut topic.partitions) {
            partition.acquired_records.clear();
            let records = partition.records.take().unwrap_or_default();
            batches.extend(Batches::new(&records).map(|batch| batch.unwrap().header.base_offset));
        }
        self.note(label, (acquired, batches, response));
    }

    async fn acquire(&mut self, label: &str, member: &mut ShareMember, max_records: i32, said: &[Said]) {
        let request = member.fetch_request(max_records, said);
        self.share_fetch(label, member, &request).await;
    }

    async fn acknowledge(&mut self, label: &str, member: &mut ShareMember, said: &[Said]) {
        let request = member.acknowledge_request(said);
        self.note(label, member.raw.call(&request).await);
    }

    /// The start offset is left out: Kafka's is one acknowledgement behind.
    async fn note_lag(&mut self, label: &str, group: &str) {
        let mut response = self.raw.call(&share_offsets_request(group, None)).await;
        response.groups[0].topics[0].partitions[0].start_offset = 0;
        self.note(label, response);
    }

    /// Epochs are left out: Kafka's rise as it prepares partitions in the background.
    async fn note_share_group(&mut self, label: &str, group: &str) {
        let mut response = self.raw.call(&describe_share_group_request(group)).await;
        let described = &mut response.groups[0];
        (described.group_epoch, described.assignment_epoch) = (0, 0);
        described.members.sort_by(|a, b| a.member_id.cmp(&b.member_id));
        for member in &mut described.members {
            member.member_epoch = 0;
        }
        self.note(label, response);
    }
}

#[tokio::test]
async fn members_join_are_described_and_leave_alike() {
    agree("share-members", async |script| {
        let (topic, group) = script.queue(&[]).await;
        script.note_share_group("before any member", &group).await;
        let newcomer = ShareMember::new(&*script.address, &group, "new", &topic).await;
        let edits: [Edit<Heartbeat>; 8] = [
            ("no group", |it| it.group_id.clear()),
            ("no member id", |it| it.member_id.clear()),
            ("an empty rack", |it| it.rack_id = Some(String::new())),
            ("null topics", |it| it.subscribed_topic_names = None),
            ("no topics", |it| it.subscribed_topic_names = Some(Vec::new())),
            ("epoch -2", |it| it.member_epoch = -2),
            ("an epoch in a group that does not exist", |it| it.member_epoch = 3),
            ("leaving a group that does not exist", |it| it.member_epoch = -1),
        ];
        for (label, edit) in edits {
            let mut request = newcomer.heartbeat.clone();
            edit(&mut request);
            script.ask(label, &request).await;
        }

        let first = script.share_member(&group, "first", &topic).await;
        let second = script.share_member(&group, "second", &topic).await;
        script.note_share_group("with two", &group).await;
        script.ask("a stranger", &Heartbeat { member_epoch: 1, ..newcomer.heartbeat.clone() }).await;
        script.ask("a stranger leaves", &newcomer.leave_request()).await;
        script.ask("an epoch to come", &Heartbeat { member_epoch: 99, ..first.heartbeat.clone() }).await;
        let listing = ListGroupsRequest { types_filter: vec!["share".into()], ..Default::default() };
        let mut listed = script.raw.call(&listing).await.groups;
        listed.retain(|it| it.group_id == group);
        script.note("listed", listed);
        script.ask("deleting it with members", &delete_group_request(&group)).await;
        for member in [first, second] {
            script.ask("leaving", &member.leave_request()).await;
        }
        script.note_share_group("empty", &group).await;
        script.ask("deleting it", &delete_group_request(&group)).await;
        script.note_share_group("deleted", &group).await;
    })
    .await;
}

#[tokio::test]
async fn a_group_of_one_kind_refuses_the_other_kinds_requests_alike() {
    agree("share-kinds", async |script| {
        let (topic, shared) = script.queue(&[]).await;
        let _member = script.share_member(&shared, "m", &topic).await;
        script.ask("committing", &commit_request(&shared, &topic, 1)).await;
        script.ask("fetching offsets", &offset_fetch_request(&shared, Some(&topic))).await;
        script.ask("deleting an offset", &delete_offset_request(&shared, &topic, 0)).await;
        let described = script.raw.describe_group(&shared).await;
        script.note("describing it as a classic group", described);
        let join = script.member(&shared, "classic").await.join;
        script.ask("joining it", &join).await;

        let classic = script.group("classic").await;
        script.raw.commit(&classic, &topic, 1).await;
        let intruder = ShareMember::new(&*script.address, &classic, "m", &topic).await;
        script.ask("joining a classic group", &intruder.heartbeat).await;
        script.note_share_group("describing a classic group", &classic).await;
        script.ask("its share offsets", &share_offsets_request(&classic, None)).await;
        script.ask("altering them", &alter_share_offset_request(&classic, &topic, 0, 1)).await;
        script.ask("deleting them", &delete_share_offsets_request(&classic, &topic)).await;
    })
    .await;
}

#[tokio::test]
async fn records_are_acquired_and_acknowledged_alike() {
    agree("share-records", async |script| {
        let (topic, group) = script.queue(&[]).await;
        let first = &mut script.share_member(&group, "first", &topic).await;
        let second = &mut script.share_member(&group, "second", &topic).await;
        let acquired = first.acquire(3).await;
        script.note("exactly three", acquired);
        script.acquire("none", second, 0, &[]).await;
        script.acquire("across two batches", second, 4, &[]).await;
        script.acknowledge("another's", first, &[(3, 3, Accept)]).await;
        script.acknowledge("its own and another's", first, &[(2, 3, Accept)]).await;
        script.acknowledge("past what was acquired", second, &[(20, 21, Accept)]).await;
        script.acknowledge("backwards", first, &[(1, 0, Accept)]).await;
        script.acknowledge("out of order", first, &[(2, 2, Accept), (0, 0, Accept)]).await;
        script.acknowledge("renewing", first, &[(0, 2, Renew)]).await;
        script.acknowledge("each kind", first, &[(0, 0, Accept), (1, 1, Release), (2, 2, Reject)]).await;
        script.acknowledge("again, before the start", first, &[(0, 0, Accept)]).await;
        script.acknowledge("again, after the start", first, &[(2, 2, Accept)]).await;
        script.note_lag("in between", &group).await;
        script.acquire("what was released", second, 1, &[(3, 5, Accept), (6, 6, Gap)]).await;

        for (label, types) in [("no type", vec![]), ("too many types", vec![1, 1]), ("an unknown type", vec![9])] {
            let mut request = second.acknowledge_request(&[(1, 1, Accept)]);
            request.topics[0].partitions[0].acknowledgement_batches[0].acknowledge_types = types;
            script.note(label, second.raw.call(&request).await);
        }
        let unflagged = ShareAcknowledgeRequest { is_renew_ack: false, ..second.acknowledge_request(&[(1, 1, Renew)]) };
        script.note("renewing without the flag", second.raw.call(&unflagged).await);
        let mut renewing = second.fetch_request(0, &[(1, 1, Renew)]);
        (renewing.max_wait_ms, renewing.min_bytes, renewing.max_bytes) = (0, 0, 0);
        script.share_fetch("a fetch that renews", second, &renewing).await;

        script.acquire("the rest", first, 100, &[]).await;
        let mut each = first.acknowledge_request(&[(7, 9, Accept)]);
        each.topics[0].partitions[0].acknowledgement_batches[0].acknowledge_types = vec![1, 3, 1];
        script.note("a type for each", first.raw.call(&each).await);
        script.acquire("nothing left", second, 100, &[(1, 1, Accept)]).await;
        script.note_lag("at the end", &group).await;
        second.session_epoch = 0;
        script.acquire("opening with nothing left", second, 100, &[]).await;
    })
    .await;
}

#[tokio::test]
async fn whole_batches_and_the_delivery_limit_work_alike() {
    agree("share-limit", async |script| {
        let (topic, group) =
            script.queue(&["share.delivery.count.limit=2", "share.renew.acknowledge.enable=false"]).await;
        let member = &mut script.share_member(&group, "m", &topic).await;
        member.acquire(5).await;
        let whole = ShareFetchRequest { share_acquire_mode: BATCH_OPTIMIZED, ..member.fetch_request(2, &[]) };
        script.share_fetch("two, rounded up", member, &whole).await;
        script.acknowledge("renewing where that is off", member, &[(0, 0, Renew)]).await;
        script.acquire("once more", member, 5, &[(0, 4, Release), (5, 9, Accept)]).await;
        script.acquire("never again", member, 5, &[(0, 4, Release)]).await;
        script.note_lag("at the end", &group).await;
    })
    .await;
}

#[tokio::test]
async fn sessions_are_opened_checked_and_closed_alike() {
    agree("share-sessions", async |script| {
        let (topic, group) = script.queue(&[]).await;
        let member = &mut script.share_member(&group, "m", &topic).await;
        let edits: [Edit<ShareFetchRequest>; 7] = [
            ("a null group", |it| it.group_id = None),
            ("a null member", |it| it.member_id = None),
            ("an empty member", |it| it.member_id = Some(String::new())),
            ("a long member id", |it| it.member_id = Some("m".repeat(37))),
            ("no session", |it| it.share_session_epoch = 1),
            ("closing no session", |it| it.share_session_epoch = -1),
            ("a renewal that would fetch", |it| it.is_renew_ack = true),
        ];
        for (label, edit) in edits {
            let mut request = ShareFetchRequest { share_session_epoch: 0, ..member.fetch_request(1, &[]) };
            edit(&mut request);
            script.share_fetch(label, member, &request).await;
        }
        member.session_epoch = 0;
        script.acknowledge("acknowledging to open", member, &[(0, 0, Accept)]).await;
        member.session_epoch = 0;
        script.acquire("opening with acknowledgements", member, 1, &[(0, 0, Accept)]).await;
        member.session_epoch = 0;
        member.acquire(2).await;
        let skipping = ShareFetchRequest { share_session_epoch: 99, ..member.fetch_request(1, &[]) };
        member.session_epoch -= 1;
        script.share_fetch("a wrong epoch", member, &skipping).await;

        let incremental = ShareFetchRequest { topics: Vec::new(), ..member.fetch_request(1, &[]) };
        script.share_fetch("naming nothing", member, &incremental).await;
        let forgotten_topics_data = vec![ForgottenTopic { topic_id: member.topic_id, partitions: vec![0] }];
        let forgetting =
            ShareFetchRequest { topics: Vec::new(), forgotten_topics_data, ..member.fetch_request(1, &[]) };
        script.share_fetch("forgetting", member, &forgetting).await;
        let mut unknown = member.fetch_request(1, &[]);
        unknown.topics[0].topic_id = Uuid(7);
        script.share_fetch("an unknown topic", member, &unknown).await;
        let mut unknown = member.acknowledge_request(&[(0, 0, Accept)]);
        unknown.topics[0].partitions[0].partition_index = 5;
        script.note("acknowledging in an unknown partition", member.raw.call(&unknown).await);

        member.session_epoch = 0;
        script.acquire("opening again keeps its locks", member, 1, &[]).await;
        member.session_epoch = -1;
        script.acknowledge("closing", member, &[(3, 3, Accept)]).await;
        member.session_epoch = 2;
        script.acknowledge("after closing", member, &[(0, 0, Accept)]).await;
        member.session_epoch = 0;
        let mut released = Vec::new();
        // Kafka releases in the background.
        while released.len() < 9 {
            released.extend(member.acquire(100).await);
        }
        released.sort_unstable();
        script.note("what closing released", released);
    })
    .await;
}

#[tokio::test]
async fn offsets_are_described_altered_and_deleted_alike() {
    agree("share-offsets", async |script| {
        let (topic, group) = script.queue(&[]).await;
        let missing = script.name("missing");
        script.ask("of no group", &share_offsets_request(&group, None)).await;
        script.ask("of no group, by name", &share_offsets_request(&group, Some(&topic))).await;
        script.ask("deleting in no group", &delete_share_offsets_request(&group, &topic)).await;
        script.ask("altering makes the group", &alter_share_offset_request(&group, &topic, 0, 4)).await;
        script.note_share_group("made by altering", &group).await;
        script.ask("altering a missing topic", &alter_share_offset_request(&group, &missing, 0, 4)).await;
        script.ask("altering a missing partition", &alter_share_offset_request(&group, &topic, 3, 4)).await;
        script.ask_at_every_version("altered", &share_offsets_request(&group, None)).await;
        script.ask("of a missing topic", &share_offsets_request(&group, Some(&missing))).await;

        let mut member = script.share_member(&group, "m", &topic).await;
        let acquired = member.acquire(2).await;
        script.note("from the altered offset", acquired);
        script.acknowledge("the second", &mut member, &[(5, 5, Accept)]).await;
        script.ask("with one finished", &share_offsets_request(&group, None)).await;
        script.ask("altering with a member", &alter_share_offset_request(&group, &topic, 0, 0)).await;
        script.ask("deleting with a member", &delete_share_offsets_request(&group, &topic)).await;
        member.session_epoch = -1;
        script.acknowledge("closing", &mut member, &[(4, 4, Accept)]).await;
        script.ask("leaving", &member.leave_request()).await;
        script.ask("deleting a missing topic", &delete_share_offsets_request(&group, &missing)).await;
        script.ask("deleting", &delete_share_offsets_request(&group, &topic)).await;
        script.ask("deleting again", &delete_share_offsets_request(&group, &topic)).await;
        script.ask("deleted", &share_offsets_request(&group, None)).await;
    })
    .await;
}

#[tokio::test]
async fn a_share_groups_settings_are_checked_alike() {
    agree("share-settings", async |script| {
        let group = script.name("g");
        for change in [
            "share.auto.offset.reset=none",
            "share.auto.offset.reset=by_duration:1H",
            "share.auto.offset.reset=by_duration:PT1H",
            "share.isolation.level=serializable",
            "share.isolation.level=read_committed",
            "share.record.lock.duration.ms=999",
            "share.record.lock.duration.ms=60001",
            "share.record.lock.duration.ms=1000",
            "share.delivery.count.limit=1",
            "share.delivery.count.limit=11",
            "share.partition.max.record.locks=99",
            "share.partition.max.record.locks=4000",
            "share.session.timeout.ms=1000",
            "share.renew.acknowledge.enable=perhaps",
            "errors.deadletterqueue.topic.name=__mine",
            "errors.deadletterqueue.topic.name=mine",
            "errors.deadletterqueue.topic.name=dlq.mine",
        ] {
            script.ask(change, &alter_request(GROUP, &group, &[change])).await;
        }
    })
    .await;
}
