use serde_json::json;

use super::play::play;
use super::wire::*;
use crate::proto::{Lane, Update};
use crate::timeline::{Input, Need};

#[test]
fn background_lane_outlives_its_result_its_notice_and_the_parent_outcome() {
    let complete = data(json!({"type": "subagent_complete", "tool_use_id": "u1"}));
    let mut play = play([spawn("u1"), tool_result("u1"), complete, background_tasks("running")].map(signal));
    assert_eq!(play.send([chunk("Started."), status(Completed)]).need(), Need::Lanes);
    play.send([in_lane("u1", named("b", "Found it.")), signal(background_tasks("completed"))]);
    assert_eq!(play.milestones(), ["u1: working", "outcome: completed", "u1: completed"]);
    assert_eq!((play.answer("u1"), play.need()), ("Found it.".into(), Need::Nothing));
    play.answers_once("Started.");
}

#[test]
fn a_background_lane_settles_in_each_way_that_the_work_can_end() {
    for (input, end) in [
        (Input::Update(in_lane("u1", saying(Failed, "No."))), "u1: failed"),
        (Input::Update(signal(background_tasks("failed"))), "u1: failed"),
        (Input::StreamEnded { clean: true }, "u1: failed"),
        (Input::Canceled("asked to"), "u1: canceled"),
    ] {
        let mut play = play([signal(spawn("u1")), saying(Completed, "Started.")]);
        assert_eq!(play.step(input).milestones()[1..], ["outcome: completed", end]);
        assert_eq!(play.need(), Need::Nothing);
    }
}

#[test]
fn a_break_before_the_outcome_leaves_lanes_open_for_the_resumed_stream() {
    assert_eq!(play([signal(spawn("u1"))]).step(Input::StreamEnded { clean: false }).milestones(), ["u1: working"]);
}

#[test]
fn late_and_unknown_lanes_never_reach_the_main_text() {
    let play = play([
        signal(tool_use("u1", "Agent")),
        in_lane("u1", named("x", "one")),
        signal(tool_result("u1")),
        in_lane("u1", more_of("x", " more")),
        in_lane("u9", named("y", "stray")),
        more_of("y", " too"),
        saying(Completed, "Main."),
    ]);
    assert_eq!([play.answer("u1"), play.answer("u9")], ["one more", "stray too"]);
    assert_eq!(
        play.milestones(),
        ["u1: working", "u1: completed", "u9: working", "u9: completed", "outcome: completed"]
    );
    assert_eq!(play.outcome().artifacts, []);
    play.answers_once("Main.");
}

#[test]
fn a_lanes_state_is_not_the_tasks_wherever_the_lane_is_named() {
    let tag = json!({"parent_tool_use_id": "u1"});
    let in_message = crate::proto::Message { metadata: tag.to_string(), ..said("m", [text("Sub.")]) };
    let in_part = said("m", [marked(text("Sub."), tag)]);
    for update in [
        in_lane("u1", saying(Completed, "Sub.")),
        status_with(Completed, Some(in_message)),
        status_with(Completed, Some(in_part)),
    ] {
        let play = play([update]);
        assert_eq!((play.answer("u1"), play.need()), ("Sub.".into(), Need::Task));
        assert_eq!(play.milestones(), ["u1: working", "u1: completed"]);
    }
}

#[test]
fn one_event_can_speak_for_several_lanes() {
    let sub = marked(text("Sub."), json!({"parent_tool_use_id": "u1"}));
    let play = play([sending(artifact("a", "", [sub, text("Main.")]), false, false), status(Completed)]);
    assert_eq!(play.answer("u1"), "Sub.");
    play.answers_once("Main.");
}

#[test]
fn a_lanes_status_text_becomes_its_answer_when_it_completes() {
    let play = play([signal(tool_use("u1", "Agent")), in_lane("u1", working("Sub.")), signal(tool_result("u1"))]);
    assert_eq!(play.story("u1"), ["status: Sub.", "answer shown: Sub."]);
}

#[test]
fn a_lane_lies_beneath_the_lane_that_made_its_call_and_ends_with_it() {
    let call = data(json!({"type": "tool_use", "id": "u2", "name": "Agent", "input": {"subagent_type": "scout"}}));
    let mut play = play([signal(spawn("u1")), in_lane("u1", signal(call)), in_lane("u2", working("Hm"))]);
    play.send([saying(Completed, "Started."), in_lane("u1", status(Completed))]);
    assert_eq!(play.milestones()[2..], ["outcome: completed", "u2: completed", "u1: completed"]);
    let inner = play.timeline().lanes().nth(1).unwrap();
    assert_eq!((&*inner.parent_id, &*inner.name, inner.background), ("u1", "scout", false));
}

#[test]
fn sub_agents_may_use_the_same_call_ids() {
    let call = |lane, name| in_lane(lane, signal(tool_use("1", name)));
    let play = play([call("a", "ls"), call("b", "cat"), in_lane("a", signal(tool_result("1")))]);
    assert_eq!(play.story("a"), ["call 1 ls", "result 1 ls"]);
}

#[test]
fn a_declared_lane_settles_when_the_agent_says_so() {
    let report = |state| -> Update {
        let lane = json!({"type": "lane", "id": "k", "name": "scout", "background": true, "tool_call_id": "u1", "state": state});
        signal(data(lane))
    };
    let mut play = play([report("working"), in_lane("k", chunk("Sub.")), saying(Completed, "Main.")]);
    assert_eq!(play.need(), Need::Lanes);
    play.send([report("input-required")]);
    let (id, name, tool_call_id) = ("k".into(), "scout".into(), "u1".into());
    let lane = Lane { id, name, tool_call_id, background: true, state: InputRequired.into(), ..Lane::default() };
    assert_eq!((play.timeline().lanes().collect(), play.need()), (vec![&lane], Need::Nothing));
}

#[test]
fn the_answer_does_not_change_after_the_outcome() {
    let play = play([signal(spawn("u1")), chunk("Started."), status(Completed), more(" Late."), status(Failed)]);
    assert_eq!(play.story("")[1..], ["answer: Started.", "status:  Late."]);
}
