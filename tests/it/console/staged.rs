//! Scenarios that start, stop and reconfigure their own gateways, with `tests/browser/stage.cjs`.

use super::Browser;
use crate::support::*;

async fn play(scenario: &str) {
    let settings = [
        ("BATON", env!("CARGO_BIN_EXE_baton").to_owned()),
        ("VALKEY", installed("valkey").display().to_string()),
        ("SDK_AGENT", Peer::shared(Sdk::Python1).await.url()),
    ];
    Browser::play_with(scenario, "", &settings).passes().await;
}

#[tokio::test]
async fn more_turns_than_fit_one_window_read_as_one_chat() {
    play("chat/turns").await;
}

#[tokio::test]
async fn typing_goes_on_after_sending_and_a_draft_survives_a_reload() {
    play("chat/typing").await;
}

#[tokio::test]
async fn a_failed_first_message_can_be_sent_again() {
    play("chat/retry").await;
}

#[tokio::test]
async fn an_answer_that_did_not_arrive_can_be_given_again() {
    play("inbox/agentDown").await;
}

#[tokio::test]
async fn an_answered_question_is_answered_everywhere() {
    play("inbox/secondTab").await;
}

#[tokio::test]
async fn the_demos_approval_rises_to_the_inbox_and_its_lane() {
    play("inbox/approval").await;
}

#[tokio::test]
async fn a_decision_that_fails_or_comes_second_says_so() {
    play("inbox/race").await;
}

#[tokio::test]
async fn an_approver_whose_key_is_replaced_during_a_restart_decides_once_and_follows_it() {
    play("inbox/approver").await;
}

#[tokio::test]
async fn a_double_click_decides_one_question() {
    play("inbox/doubleClick").await;
}

#[tokio::test]
async fn an_approver_sees_every_character_of_a_call() {
    play("inbox/disguised").await;
}

#[tokio::test]
async fn another_caller_sees_and_sends_nothing_of_the_last_one() {
    play("people/revoked").await;
}

#[tokio::test]
async fn an_expired_token_is_replaced_under_an_open_page() {
    play("people/expired").await;
}

#[tokio::test]
async fn search_finds_old_requests_errors_and_traces() {
    play("people/search").await;
}

#[tokio::test]
async fn an_administrator_sees_whose_work_it_is_and_erases_it() {
    play("people/administrator").await;
}

#[tokio::test]
async fn an_erasure_that_breaks_says_so_and_can_be_finished() {
    play("people/brokenErasure").await;
}

#[tokio::test]
async fn spend_is_charted_and_tabled_with_budgets() {
    play("people/spend").await;
}

#[tokio::test]
async fn attached_work_that_died_with_the_gateway_is_shown_as_lost() {
    play("outages/lost").await;
}

#[tokio::test]
async fn an_open_page_follows_a_takeover() {
    play("outages/takeover").await;
}

#[tokio::test]
async fn a_page_whose_events_were_forgotten_reads_them_afresh() {
    play("outages/forgotten").await;
}

#[tokio::test]
async fn a_restarted_demo_says_that_it_keeps_nothing() {
    play("outages/demo").await;
}

#[tokio::test]
async fn chunks_download_as_the_files_that_they_make_up() {
    play("details/files").await;
}

#[tokio::test]
async fn a_failed_sub_agent_shows_its_reason() {
    play("details/reason").await;
}

#[tokio::test]
async fn an_agent_lists_its_endpoints() {
    play("details/endpoints").await;
}

#[tokio::test]
async fn nothing_overlaps_or_leaves_the_screen_at_any_width() {
    play("details/layout").await;
}
