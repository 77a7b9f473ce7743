use serde_json::json;

use super::play::{Play, play};
use super::wire::*;
use crate::proto::{Part, Update, part::Content};
use crate::timeline::{Input, Need};

#[test]
fn tokens_stay_tokens_even_when_they_repeat() {
    let play = play([status(Working), chunk("ha"), more("ha"), more("!"), status(Completed)]);
    assert_eq!(play.story(""), ["answer: ha", "answer: ha", "answer: !"]);
    assert_eq!(play.events.len(), 6);
    play.answers_once("haha!");
}

#[test]
fn tokens_with_an_id_each_are_joined() {
    play([more_of("1", "a"), more_of("2", "a"), status(Completed)]).answers_once("aa");
    let token = |id, words| sending(artifact(id, "", [text(words)]), false, false);
    play([token("1", "ha"), token("2", "ha"), token("3", " ho"), status(Completed)]).answers_once("haha ho");
}

#[test]
fn status_text_goes_out_at_once_and_is_marked_when_the_answer_restates_it() {
    let play = play([working("It"), working(" rains."), chunk("It rains.\n"), status(Completed)]);
    assert_eq!(play.story(""), ["status: It", "status:  rains.", "answer shown: It rains.", "answer: \n"]);
}

#[test]
fn a_restated_answer_adds_only_the_unseen_rest() {
    play([chunk("O"), more("K"), chunk("OK"), saying(Completed, "OK")]).answers_once("OK");
    play([chunk("One"), chunk("One two"), saying(Completed, "One two three")]).answers_once("One two three");
    play([chunk("All "), more("synced."), named("final", "All synced. Bye."), status(Completed)])
        .answers_once("All synced. Bye.");
    play([chunk("Let me look. All synced."), named("final", "All synced."), status(Completed)])
        .answers_once("Let me look. All synced.");
    play([chunk("It rains."), working("It rains."), status(Completed)]).answers_once("It rains.");
}

#[test]
fn a_growing_status_adds_only_the_unseen_rest() {
    let grown = |state, words| status_with(state, Some(said("m", [text(words)])));
    play([grown(Working, "On"), grown(Working, "One two"), grown(Completed, "One two")]).answers_once("One two");
    play([working("One"), working("One two"), working("One two three"), status(Completed)])
        .answers_once("One two three");
    play([working("It"), working(" rains."), working("It rains."), status(Completed)]).answers_once("It rains.");
}

#[test]
fn a_status_token_is_never_dropped_for_looking_like_the_one_before() {
    let tokens = ["ha", "ha", "haha", " a", " an", " very good", " very good", "\n", "\n\n"];
    play([working("ha"), working("ha!"), status(Completed)]).answers_once("haha!");
    play(tokens.map(working).into_iter().chain([status(Completed)])).answers_once(&tokens.concat());
}

#[test]
fn a_token_sent_as_both_status_and_chunk_is_shown_once() {
    play([working("It"), chunk("It"), working(" rains"), more(" rains"), status(Completed)]).answers_once("It rains");
    play([chunk("It"), working("It"), more(" rains"), working(" rains"), status(Completed)]).answers_once("It rains");
}

#[test]
fn chunks_that_restate_a_status_are_shown_once() {
    play([working("It rains a lot."), chunk("It"), more(" rains"), more(" a lot."), status(Completed)])
        .answers_once("It rains a lot.");
}

#[test]
fn an_answer_that_only_begins_like_a_status_loses_nothing() {
    let play = play([working("Looking it up."), chunk("Lo"), more("ndon"), more("."), saying(Completed, "Done.")]);
    assert_eq!((&*play.outcome().text, &*play.shown("")), ("London.", "Looking it up.London.Done."));
}

#[test]
fn an_answer_may_restate_status_text_across_tool_calls_with_other_spacing() {
    let play = play([
        working("Let me look."),
        signal(tool_use("u1", "weather")),
        signal(tool_result("u1")),
        working("It rains."),
        chunk("Let me look.\n\nIt rains."),
        status(Completed),
    ]);
    assert_eq!(play.shown(""), "Let me look.It rains.");
}

#[test]
fn a_rewrite_starts_the_answer_afresh() {
    assert_eq!(
        play([chunk("Draft"), chunk("Final"), status(Completed)]).story(""),
        ["answer: Draft", "answer anew: Final"]
    );
    let play = play([named("plan", "Plan"), named("cost", "9"), named("cost", "12"), status(Completed)]);
    assert_eq!((&*play.outcome().text, &*play.shown("")), ("Plan\n\n12", "Plan\n\n912"));
}

#[test]
fn rewriting_a_final_artifact_drops_the_tokens_that_it_restated() {
    let play = play([chunk("One two"), named("final", "One two"), named("final", "Three"), status(Completed)]);
    assert_eq!(play.outcome().text, "Three");
}

#[test]
fn small_rewrites_in_a_large_answer_are_put_in_order_once() {
    let large = "x".repeat(10_000);
    let play =
        play([named("count", "1"), named("body", &large), named("count", "2"), named("count", "3"), status(Completed)]);
    assert_eq!(play.outcome().text, format!("3\n\n{large}"));
    assert_eq!(play.story("").iter().filter(|line| line.starts_with("answer anew")).count(), 1);
}

#[test]
fn interleaved_artifacts_stream_at_once_and_end_in_order() {
    let play = play([named("a", "A1"), named("b", "B1"), more_of("a", "A2"), more_of("b", "B2"), status(Completed)]);
    assert_eq!((&*play.outcome().text, &*play.shown("")), ("A1A2\n\nB1B2", "A1\n\nB1\n\nA2\n\nB2"));
}

#[test]
fn artifacts_of_different_names_are_parted_by_a_blank_line() {
    play([named("title", "Plan"), named("body", "Planning takes a day."), status(Completed)])
        .answers_once("Plan\n\nPlanning takes a day.");
}

#[test]
fn an_empty_update_erases_nothing() {
    play([chunk("Kept"), chunk(""), saying(Completed, "")]).answers_once("Kept");
}

#[test]
fn the_answer_is_the_first_source_that_exists() {
    let answer = |updates: &[Update]| play(updates.to_vec()).outcome().text.clone();
    assert_eq!(answer(&[working("Hm."), chunk("1.43"), saying(Completed, "Done.")]), "1.43");
    assert_eq!(answer(&[working("Hm."), saying(Completed, "Done.")]), "Done.");
    assert_eq!(answer(&[working("Hm."), bare("m", "Told."), status(Completed)]), "Told.");
    assert_eq!(answer(&[working("Hm."), signal(tool_use("u", "t")), working("So."), status(Completed)]), "So.");
    let history = [asked("q", "Q"), said("1", [text("Hm.")]), said("2", [text("A")])];
    assert_eq!(answer(&[snapshot(task(Completed).after(history))]), "A");
    assert_eq!(answer(&[working("Hm."), saying(Failed, "No.")]), "");
}

#[test]
fn the_callers_own_words_are_never_shown() {
    let echo = status_with(Submitted, Some(asked("other", "the question")));
    play([echo, working("Yes."), status(Completed)]).answers_once("Yes.");
}

#[test]
fn bare_messages_complete_at_a_clean_end() {
    let mut play = play([bare("m", "Hel"), bare("m", "lo")]);
    assert_eq!(play.step(Input::StreamEnded { clean: false }).need(), Need::EndOfStream);
    play.step(Input::StreamEnded { clean: true }).answers_once("Hello");
}

#[test]
fn a_plan_is_shown_as_status_and_kept_as_an_artifact() {
    let play = play([named("execution_plan_update", "1. Look"), chunk("Found."), status(Completed)]);
    assert_eq!(play.story(""), ["status: 1. Look", "answer: Found."]);
    assert_eq!(play.outcome().artifacts.len(), 2);
}

#[test]
fn artifacts_are_assembled_and_only_the_outcome_event_leaves_out_file_bytes() {
    let file = |bytes: &'static [u8]| Part { content: Some(Content::Raw(bytes.into())), ..Part::default() };
    let order = Part::data(r#"{"order":9007199254740993}"#);
    let rest = sending(artifact("a", "", [file(b"\0\xff"), order.clone(), text("c")]), true, true);
    let play = play([chunk("a"), more("b"), rest, status(Completed)]);
    assert_eq!(play.outcome().artifacts, [artifact("a", "a", [text("ab"), file(b"\0\xff"), order, text("c")])]);
    assert_eq!(play.events.last().unwrap().outcome().unwrap().artifacts[0].parts[1], file(b""));
}

#[test]
fn the_data_of_a_bare_message_reaches_the_outcome() {
    let mut play = Play::new();
    play.send([Update::Message(Box::new(said("m", [data(json!({"n": 1}))])))]).step(Input::StreamEnded { clean: true });
    assert_eq!(play.outcome().artifacts, [artifact("message-m", "", [data(json!({"n": 1}))])]);
}
