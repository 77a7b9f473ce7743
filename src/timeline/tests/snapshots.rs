use serde_json::json;

use super::play::{Play, play};
use super::wire::*;
use crate::proto::{Message, Task};
use crate::timeline::{Input, Need};

fn first_turn() -> Task {
    let history = [asked("q0", "Deploy"), said("w", [text("🔧 Calling x")])];
    task(InputRequired).holding("a", &["Old."]).after(history).saying(said("ask", [text("Where?")]))
}

/// The history as the JavaScript SDK has it when the second turn begins.
fn history_then(more: impl IntoIterator<Item = Message>) -> Vec<Message> {
    first_turn()
        .history
        .into_iter()
        .chain([said("ask", [text("Where?")]), asked("q", "the question")])
        .chain(more)
        .collect()
}

fn follow_ups() -> [Play; 2] {
    let mut informed = Play::follow_up();
    informed.step(Input::Earlier(Box::new(first_turn())));
    [informed, Play::follow_up()]
}

#[test]
fn snapshots_leave_no_hole_and_no_repeat() {
    let holding = |state, chunks| snapshot(task(state).holding("a", chunks));
    play([
        chunk("a "),
        holding(Working, &["a ", "a "]),
        holding(Working, &["a "]),
        more("b "),
        holding(Working, &["a a b "]),
        holding(Completed, &["a ", "a ", "b ", "c"]),
    ])
    .answers_once("a a b c");
}

#[test]
fn a_snapshot_mends_the_hole_that_a_malformed_event_left() {
    let play = play([chunk("a "), more("c"), snapshot(task(Completed).holding("a", &["a ", "b ", "c"]))]);
    assert_eq!(play.outcome().text, "a b c");
}

#[test]
fn a_history_adds_only_the_messages_that_were_missed() {
    for ids in [["1", "2", "3", "4", "5"], [""; 5], ["m"; 5]] {
        let parts = [text("🔧 Calling x"), text("✅ x completed"), text("ha"), text("ha"), text("!")];
        let [call, result, ha, ha_again, end] = std::array::from_fn(|index| said(ids[index], [parts[index].clone()]));
        let history = [asked("q", "the question"), call.clone(), result, ha, ha_again.clone(), end];
        let play = play([
            status_with(Working, Some(call)),
            snapshot(task(Working).after(history[..4].to_vec()).saying(ha_again)),
            snapshot(task(Completed).after(history.clone())),
        ]);
        assert_eq!(play.story("")[..2], ["call baton-call-1 x", "result baton-call-1 x"]);
        play.answers_once("haha!");
    }
}

#[test]
fn a_status_that_is_also_in_the_history_is_read_once() {
    let message = said("1", [text("Hm.")]);
    let polled = |state| snapshot(task(state).after([message.clone()]).saying(message.clone()));
    play([polled(Working), polled(Working), polled(Completed)]).answers_once("Hm.");
    let asks = play([polled(Working), polled(InputRequired)]);
    assert_eq!((&*asks.outcome().question, &*asks.shown("")), ("Hm.", "Hm."));
}

#[test]
fn tokens_in_a_finished_history_are_one_answer() {
    let history = [said("1", [text("It")]), said("2", [text(" rains")]), said("3", [text(".")])];
    play([snapshot(task(Completed).after(history))]).answers_once("It rains.");
}

#[test]
fn data_whose_keys_change_order_is_still_the_same_message() {
    let call = |json| said("1", [crate::proto::Part::data(json)]);
    let play = play([
        status_with(Working, Some(call(r#"{"type":"tool_use","name":"x"}"#))),
        snapshot(task(Working).after([call(r#"{"name": "x", "type": "tool_use"}"#)])),
    ]);
    assert_eq!(play.story(""), ["call baton-call-1 x"]);
}

#[test]
fn notification_artifacts_in_a_snapshot_are_read_once() {
    let polled = task(Working).holding("tool_notification_start", &["🔧 Calling x"]);
    let later = polled.clone().holding("tool_notification_end", &["✅ x completed"]);
    let play = play([
        named("tool_notification_start", "🔧 Calling x"),
        snapshot(polled),
        snapshot(later.clone()),
        snapshot(later),
    ]);
    assert_eq!(play.story(""), ["call baton-call-1 x", "result baton-call-1 x"]);
}

#[test]
fn a_sub_agents_text_stays_in_its_lane_when_a_snapshot_has_lost_the_tag() {
    let message = said("1", [text("Hm.")]);
    let stored = task(Completed).holding("x", &["Sub", "."]).holding("a", &["Main."]).after([message.clone()]);
    let play = play([
        in_lane("u1", status_with(Working, Some(message))),
        in_lane("u1", named("x", "Sub")),
        with_metadata(snapshot(stored), json!({"parent_tool_use_id": "u1"})),
    ]);
    assert_eq!(play.answer("u1"), "Sub.");
    play.answers_once("Main.");
}

#[test]
fn a_stale_opening_snapshot_is_not_the_outcome() {
    for history in [history_then([]), Vec::new()] {
        for mut play in follow_ups() {
            assert_eq!(play.send([snapshot(first_turn().after(history.clone()))]).need(), Need::Task);
            let end = task(Completed).holding("a", &["Old."]).holding("b", &["New."]).after(history.clone());
            play.send([snapshot(end)]).answers_once("New.");
            assert_eq!((play.story("").len(), play.outcome().artifacts.len()), (1, 1));
        }
    }
}

#[test]
fn a_new_question_is_the_outcome_even_in_the_same_words() {
    let again = said("ask2", [text("Where?")]);
    for mut play in follow_ups() {
        let reply = snapshot(first_turn().after(history_then([])).saying(again.clone()));
        assert_eq!(play.send([reply]).outcome().question, "Where?");
    }
}

#[test]
fn an_earlier_turns_artifact_counts_only_for_what_this_turn_gave_it() {
    let [mut appended, mut uninformed] = follow_ups();
    appended.send([more("New"), snapshot(task(Completed).holding("a", &["Old.", "New", "."]))]).answers_once("New.");
    let end = task(Completed).holding("a", &["Old."]).holding("b", &["New", "."]);
    uninformed.send([status(Working), named("b", "New"), snapshot(end)]).answers_once("New.");
    let [mut rewritten, _] = follow_ups();
    rewritten.send([chunk("Old."), snapshot(task(Completed).holding("a", &["Old.", ".."]))]).answers_once("Old...");
}

#[test]
fn a_history_longer_than_what_is_remembered_repeats_nothing() {
    let history: Vec<Message> = (0..66_000).map(|id| said(&id.to_string(), [text("x")])).collect();
    let mut timeline = Play::new().start();
    let mut events = Vec::new();
    for end in [history.len() - 1, history.len()] {
        let polled = snapshot(task(Working).after(history[..end].to_vec()));
        timeline.step(Input::Update(polled), Default::default(), &mut events);
    }
    assert_eq!(events[1].activities.len(), 1);
}

#[test]
fn a_lanes_artifact_does_not_bring_back_an_earlier_turns_with_the_same_id() {
    let [mut play, _] = follow_ups();
    play.send([more("New."), in_lane("u1", chunk("Deep.")), snapshot(task(Completed).holding("a", &["Old.", "New."]))]);
    play.answers_once("New.");
}

#[test]
fn a_failure_or_question_that_follows_an_empty_completion_is_not_its_answer() {
    for state in [Failed, InputRequired] {
        let fetched = Input::Fetched(Some(Box::new(task(state).saying(said("m", [text("Why.")])))));
        for late in [fetched, Input::Update(saying(state, "Why."))] {
            let mut play = play([status(Completed)]);
            play.step(late).step(Input::Fetched(None));
            assert_eq!((play.outcome().state(), &*play.outcome().text, &*play.shown("")), (Completed, "", "Why."));
        }
    }
}
