//! The rules of [`Store`](crate::journal::Store), for any store.

pub(crate) mod entries;
pub(crate) mod events;
pub(crate) mod holds;
pub(crate) mod jobs;
pub(crate) mod questions;
pub(crate) mod records;
pub(crate) mod retention;
pub(crate) mod search;

/// Makes a module `suite` with a test of each rule. `open` is an `async fn(JournalConfig) -> (Arc<dyn Store>, T)` beside
/// it that gives an empty store, and whatever must live as long.
macro_rules! store_suite {
    ($open:ident) => {
        mod suite {
            $crate::journal::tests::store_suite! {
                $open:
                entries::a_commit_changes_all_or_nothing,
                entries::a_scan_finds_what_is_listed_and_has_not_expired,
                events::a_repeated_append_doubles_nothing,
                events::an_append_that_leaves_a_gap_changes_nothing,
                events::nothing_follows_the_end,
                events::an_end_with_no_event_wakes_readers,
                events::pages_are_bounded_and_hold_whole_appends,
                events::replay_then_live_equals_the_unbroken_stream,
                events::a_leap_is_read_across_and_never_from_inside,
                events::a_leap_must_start_from_the_last_event,
                holds::an_empty_store_knows_nothing,
                holds::one_of_many_racing_creates_wins,
                holds::released_work_is_fenced_until_it_is_claimed_once,
                holds::work_waits_for_its_agent_or_its_deadline,
                holds::a_claim_tells_where_the_work_stands,
                jobs::due_jobs_are_claimed_once_and_come_back_unless_finished,
                jobs::a_job_that_was_put_again_is_not_finished,
                jobs::a_job_waits_a_day_for_a_replica_with_its_agent,
                jobs::jobs_are_put_with_their_append_or_not_at_all,
                jobs::an_outcome_wakes_its_own_webhooks_and_nothing_else,
                questions::one_closing_wins_and_can_be_taken_back,
                questions::a_closing_outlasts_later_writes_of_the_record,
                records::listings_filter_and_page_newest_first,
                records::a_rare_match_is_found_among_many,
                records::listings_hold_summaries,
                records::notes_are_set_replaced_and_removed,
                records::a_remote_cancel_wins_over_the_record_and_changes_after_the_end,
                search::any_mix_of_filters_finds_what_a_plain_reading_finds,
                search::an_erasure_takes_only_what_has_ended_and_keeps_a_request_id_used,
                search::a_redaction_empties_one_lane_of_running_work_and_keeps_every_number,
                retention::age_removes_only_what_has_ended with short_lived,
                retention::size_removes_the_oldest_that_ended with small,
                retention::a_job_outlives_its_delegation with short_lived,
                retention::running_work_erases_no_result with small,
                retention::size_is_taken_from_the_caller_that_holds_most with small,
                retention::what_is_over_half_the_size_goes_first_and_takes_nothing_with_it with small,
                retention::a_request_id_is_honoured_until_its_age_though_its_events_had_to_go with small_and_mortal,
            }
        }
    };
    ($open:ident: $($part:ident::$rule:ident $(with $config:ident)?,)+) => {$(
        #[tokio::test]
        async fn $rule() {
            use $crate::journal::tests::suite::$part;
            let (store, _guard) = super::$open(None$(.or(Some($part::$config())))?.unwrap_or_default()).await;
            $part::$rule(&*store).await;
        }
    )+};
}

pub(crate) use store_suite;
