use super::play::Play;
use super::wire::*;
use crate::proto::{Handoff, Update};
use crate::timeline::{Child, Input, Need};

pub(super) fn joining(id: &str, background: bool) -> Input {
    Input::ChildJoined(Child { delegation_id: id.into(), agent: "scout".into(), tool_call_id: "u1".into(), background })
}

pub(super) fn child(id: &'static str, updates: impl IntoIterator<Item = Update>) -> Play {
    let mut child = Play::new();
    child.id = id;
    child.step(Input::Handoff(Handoff { agent: "scout".into(), ..Handoff::default() })).send(updates);
    child
}

impl Play {
    fn hear(&mut self, child: &Play) -> &mut Play {
        child.events.iter().fold(self, |play, event| play.step(Input::ChildEvent(event.clone())))
    }
}

#[test]
fn a_child_is_a_lane_with_its_own_lanes_beneath_it() {
    let mut inner = child("c", [working("Hm"), in_lane("u1", chunk("Deep."))]);
    inner.step(joining("g", false)).hear(&child("g", [saying(Completed, "Deeper.")])).send([saying(Completed, "Sub.")]);
    let mut play = Play::new();
    play.send([in_lane("u1", chunk("Own."))]).step(joining("c", false)).hear(&inner).send([saying(Completed, "Main.")]);
    assert_eq!(play.story("c"), inner.story(""));
    assert_eq!(["u1", "c/u1", "c/g"].map(|lane| play.answer(lane)), ["Own.", "Deep.", "Deeper."]);
    let tree: Vec<_> =
        play.timeline().lanes().map(|lane| (&*lane.id, &*lane.parent_id, &*lane.delegation_id)).collect();
    assert_eq!(tree, [("u1", "", ""), ("c", "", "c"), ("c/u1", "c", ""), ("c/g", "c", "g")]);
    play.answers_once("Main.");
}

#[test]
fn a_child_that_fails_does_not_fail_its_parent() {
    let mut play = Play::new();
    play.step(joining("c", false)).hear(&child("c", [saying(Failed, "No.")])).send([saying(Completed, "Main.")]);
    assert_eq!(play.milestones(), ["c: working", "outcomec: failed", "c: failed", "outcome: completed"]);
}

#[test]
fn the_outcome_cuts_off_a_foreground_child_but_not_a_background_one() {
    let mut play = Play::new();
    play.step(joining("f", false)).step(joining("b", true)).hear(&child("f", [signal(spawn("u"))]));
    assert!(play.timeline().awaits_foreground_child());
    play.send([saying(Completed, "Main.")]).step(Input::StreamEnded { clean: true });
    assert_eq!(play.milestones()[3..], ["f/u: canceled", "f: canceled", "outcome: completed"]);
    assert_eq!((play.need(), play.timeline().open_children()), (Need::Children, vec![("b".into(), 0)]));
    assert_eq!(play.hear(&child("b", [saying(Completed, "Sub.")])).need(), Need::Nothing);
}

#[test]
fn a_childs_background_lane_outlives_both_outcomes() {
    let inner = child("c", [signal(spawn("u")), saying(Completed, "Sub.")]);
    let mut play = Play::new();
    play.step(joining("c", false)).hear(&inner).send([saying(Completed, "Main.")]);
    assert_eq!(play.timeline().open_children(), [("c".into(), inner.events.len() as u64)]);
    assert_eq!(play.step(Input::ChildEnded("c".into())).milestones().last().unwrap(), "c/u: failed");
    assert_eq!(play.need(), Need::Nothing);
}

#[test]
fn a_childs_event_is_taken_once() {
    let inner = child("c", [chunk("Sub.")]);
    assert_eq!(
        Play::new().step(joining("c", false)).hear(&inner).step(joining("c", false)).hear(&inner).answer("c"),
        "Sub."
    );
}

#[test]
fn the_agent_cannot_speak_in_a_childs_lane() {
    let mut play = Play::new();
    play.step(joining("c", false)).send([in_lane("c", saying(Completed, "Mine.")), in_lane("c/x", working("Too."))]);
    assert_eq!(play.milestones(), ["c: working", "~c: working", "~c: completed", "~c/x: working"]);
}
