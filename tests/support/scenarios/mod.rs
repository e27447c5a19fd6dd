//! What the client does on any broker. Each scenario is written once, and [`every_scenario!`](crate::every_scenario)
//! makes a test of each for one kind of [`Target`](crate::Target).

#![allow(missing_docs, reason = "a scenario's name says what it shows")]

pub mod access;
pub mod admin;
pub mod commits;
pub mod consuming;
pub mod groups;
pub mod live;
pub mod offsets;
pub mod operations;
pub mod places;
pub mod producing;
pub mod shares;
pub mod sinks;
pub mod starts;
pub mod streams;
pub mod tables;
pub mod topics;
pub mod transactions;

use std::time::Duration;

/// Waits for a change that nothing announces, such as one that brokers learn of a moment after the controller.
/// The deadline is the caller's.
pub async fn eventually(mut is_done: impl AsyncFnMut() -> bool) {
    while !is_done().await {
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

/// Declares a test with the attribute `$test` for every scenario, on the target that `$target` gives when awaited.
/// With `consumer protocol,` first, it declares those about groups, under KIP-848.
#[macro_export]
macro_rules! every_scenario {
    (#[$test:meta] $target:expr) => {
        $crate::every_scenario!(@each #[$test] $target;
            admin::a_call_on_several_topics_gives_a_result_for_each,
            admin::a_change_of_settings_shows_as_soon_as_the_call_returns,
            admin::offsets_are_found_by_time_and_records_are_deleted,
            admin::a_group_is_reset_to_each_kind_of_place_within_its_partition,
            admin::a_group_shows_its_members_and_lag_and_is_deleted_only_when_empty,
            admin::the_end_of_a_partition_follows_the_clients_isolation_level,
            producing::the_main_job,
            producing::null_empty_headers_and_timestamps_arrive_as_sent_and_as_copied,
            producing::a_seek_to_the_time_of_a_send_finds_its_record,
            producing::log_append_time_replaces_the_producers_timestamp,
            producing::batches_of_several_blocks_round_trip_in_every_codec_and_level,
            producing::lesser_acks_deliver_in_order_without_idempotence,
            producing::twenty_concurrent_sends_get_twenty_offsets,
            producing::a_record_too_large_for_its_topic_fails_alone,
            producing::a_record_too_large_fails_alone_even_after_an_attempt_that_may_have_stored_its_batch,
            producing::a_batch_that_was_stored_before_the_limit_fell_is_not_stored_again_in_pieces,
            producing::a_record_that_the_broker_finds_invalid_fails_alone,
            producing::round_robin_is_even_in_each_of_two_alternating_topics,
            producing::try_enqueue_keeps_order_with_records_taken_before_the_topic_is_known,
            consuming::seek_goes_to_an_offset_either_end_or_a_time,
            consuming::latest_gives_only_what_comes_later,
            consuming::with_no_reset_policy_one_partition_fails_alone_until_it_is_sought,
            consuming::an_offset_that_retention_passed_follows_the_policy_and_says_what_was_skipped,
            consuming::a_paused_partition_keeps_its_place_while_others_go_on,
            consuming::a_fetch_session_lists_only_what_changed_and_is_made_again_when_lost,
            consuming::batches_larger_than_every_fetch_limit_still_arrive,
            live::partitions_are_assigned_and_unassigned_by_increments_and_with_starts,
            live::a_bad_change_names_its_cause_and_changes_nothing,
            live::with_no_group_a_subscription_reads_every_partition_and_follows_growth,
            places::the_last_records_are_counted_past_markers_and_aborted_ones,
            tables::a_table_loads_follows_and_obeys_tombstones_and_transactions,
            tables::a_table_forgets_a_topic_that_was_deleted_and_made_again,
            groups::every_assignor_shares_out_two_topics_in_its_own_way,
            groups::a_session_timeout_that_the_broker_refuses_is_reported,
            streams::a_dead_letter_is_cut_to_fit_its_topic_and_says_what_was_cut,
            topics::topics_are_created_grown_and_deleted_and_refusals_name_their_cause,
            topics::a_send_to_a_topic_that_cannot_be_created_says_so,
            topics::a_deleted_topic_comes_back_only_for_a_send_to_it,
            topics::live_clients_carry_on_when_their_topic_is_deleted_and_made_again,
        );
        $crate::every_scenario!(groups only, #[$test] $target);
        $crate::every_scenario!(transactions only, #[$test] $target);
    };
    (consumer protocol, #[$test:meta] $target:expr) => {
        $crate::every_scenario!(groups only, #[$test] $crate::Target::with_consumer_protocol($target));
        $crate::every_scenario!(@each #[$test] $crate::Target::with_consumer_protocol($target);
            transactions::the_next_member_waits_for_offsets_that_a_transaction_has_pending,
            transactions::offsets_of_a_member_that_has_left_abort_their_transaction,
            transactions::a_processor_reads_again_what_it_did_not_commit,
            sinks::a_processors_hooks_run_between_its_steps,
            live::the_broker_finds_a_new_match_which_is_read_from_its_start,
        );
    };
    (groups only, #[$test:meta] $target:expr) => {
        $crate::every_scenario!(@each #[$test] $target;
            commits::polls_that_are_kept_count_only_if_the_program_polls_after_dropping_them,
            commits::records_sent_to_a_writer_are_committed_up_to_its_last_ack,
            commits::tasks_that_are_aborted_commit_nothing,
            commits::a_loop_that_fails_and_polls_on_sees_the_rest_and_with_retry_all_of_the_poll,
            commits::what_another_task_drops_is_an_error_and_comes_again,
            commits::detached_records_hold_no_commit,
            commits::a_step_commits_only_the_records_that_were_reached,
            commits::offsets_of_an_aborted_transaction_come_again_unless_another_takes_them,
            starts::members_of_a_new_group_replay_nothing,
            starts::after_retention_what_is_left_is_read,
            starts::past_the_end_a_seek_goes_to_the_end_and_a_commit_to_the_beginning,
            starts::a_topic_that_is_made_again_is_read_from_its_start,
            starts::partitions_added_between_two_runs_are_read_from_their_start,
            starts::a_match_that_appeared_between_two_runs_is_read_from_its_start,
            starts::a_program_that_fails_before_its_first_commit_loses_nothing,
            starts::a_step_over_a_deleted_topic_leaves_no_offset_in_the_new_one,
            groups::a_loop_that_breaks_in_a_poll_and_closes_loses_nothing,
            groups::breaking_in_the_first_poll_after_starting_at_the_end_loses_nothing,
            groups::members_share_partitions_and_hand_them_over_with_no_loss_or_repeat,
            groups::a_commit_made_while_revoking_reaches_the_next_owner_and_a_later_one_is_refused,
            groups::a_partition_added_to_a_followers_topic_is_read_from_its_start,
            consuming::partitions_assigned_by_hand_resume_from_the_groups_offsets,
            topics::a_consumer_waits_for_its_topic_and_misses_none_of_it,
            groups::a_static_member_that_restarts_gets_its_partitions_back_and_nobody_notices,
            groups::a_static_member_that_restarts_with_one_more_topic_reads_it,
            groups::a_static_member_that_stops_while_revoking_leaves_no_partition_unowned,
            groups::a_static_leader_that_restarts_finds_the_partitions_that_were_added_meanwhile,
            groups::a_pattern_takes_in_new_topics_from_their_start_and_lets_deleted_ones_go,
            groups::an_evicted_member_reports_the_loss_and_starts_afresh_from_the_groups_offset,
            groups::a_seek_on_assignment_comes_before_any_record,
            offsets::parts_of_a_poll_and_named_offsets_are_committed_with_their_metadata,
            offsets::a_handle_steers_and_measures_a_consumer_while_it_is_polled,
            offsets::catching_up_ends_at_the_marker_that_is_last_in_the_log,
            live::a_consumer_begins_with_nothing_and_changes_its_topics,
            live::partitions_that_stay_keep_their_position_and_their_prefetched_records,
            live::a_topic_that_is_removed_and_added_at_once_loses_nothing,
            live::a_static_member_that_unsubscribes_gives_up_its_partitions_at_once,
            live::auto_commit_sends_only_what_was_stored,
            live::a_readiness_wait_ends_for_a_member_that_gets_nothing_and_not_before_one_gets_its_share,
            places::the_end_of_a_partition_is_an_event_each_time_that_it_is_reached,
            places::a_group_with_no_offset_starts_at_a_time_or_some_while_ago,
            sinks::a_sink_flushes_when_full_on_revocation_and_at_shutdown,
            sinks::a_runners_hooks_come_before_its_first_record_and_after_its_last,
            streams::the_commit_stops_at_the_first_message_that_is_not_acknowledged,
            streams::a_partitions_stream_ends_on_revocation_and_drains_before_the_hand_over,
            streams::a_runner_keeps_each_key_in_order_and_sets_aside_what_keeps_failing,
            streams::a_runner_does_not_repeat_what_the_last_one_finished_behind_a_stuck_key,
            streams::a_runner_sets_aside_a_record_that_is_too_large_for_a_whole_dead_letter,
        );
    };
    (transactions only, #[$test:meta] $target:expr) => {
        $crate::every_scenario!(@each #[$test] $target;
            transactions::only_committed_transactions_are_seen_and_the_position_reaches_the_end,
            transactions::a_second_producer_fences_the_first_and_aborts_what_it_left_open,
            transactions::a_commit_fails_if_any_record_did_and_a_batch_that_is_only_too_large_is_split,
            transactions::a_transaction_that_outlasts_its_timeout_is_aborted_and_never_reported_committed,
            transactions::the_next_member_waits_for_offsets_that_a_transaction_has_pending,
            transactions::offsets_of_a_member_that_has_left_abort_their_transaction,
            transactions::a_processor_reads_again_what_it_did_not_commit,
            sinks::a_processors_hooks_run_between_its_steps,
        );
    };
    (@each #[$test:meta] $target:expr; $($module:ident::$name:ident,)*) => {$(
        #[$test]
        async fn $name() {
            $crate::Target::run($crate::scenarios::$module::$name(&$target.await)).await;
        }
    )*};
}
