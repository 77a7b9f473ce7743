use serde_json::json;

use super::play::{Play, play};
use super::wire::*;
use crate::config::Size;
use crate::error::{Error, Reason};
use crate::proto::{self, Update, Usage};
use crate::timeline::{Input, Need};

fn error(play: &Play) -> (i32, &str, &str) {
    let proto::Error { code, reason, message } = play.outcome().error.as_ref().unwrap();
    (*code, reason, message)
}

#[test]
fn a_question_ends_the_turn_and_keeps_the_answer_so_far() {
    for state in [InputRequired, AuthRequired] {
        let play = play([chunk("So far."), saying(state, "Go on?")]);
        let outcome = play.outcome();
        assert_eq!((outcome.state(), &*outcome.text, &*outcome.question), (state, "So far.", "Go on?"));
        assert_eq!((&*outcome.task_id, &*outcome.context_id, &outcome.error), ("t1", "c1", &None));
        assert_eq!((play.shown(""), play.need()), ("So far.Go on?".into(), Need::Nothing));
    }
}

#[test]
fn a_question_streamed_as_status_is_shown_once() {
    for last in [status(InputRequired), saying(InputRequired, "Which one?")] {
        let play = play([working("Which"), working(" one?"), last]);
        assert_eq!((&*play.outcome().question, &*play.shown("")), ("Which one?", "Which one?"));
    }
}

#[test]
fn a_verdict_has_a_reason_and_code_zero() {
    assert_eq!(error(&play([saying(Failed, "No quota.")])), (0, "AGENT_FAILED", "No quota."));
    assert_eq!(error(&play([saying(Rejected, "Not mine.")])), (0, "AGENT_REJECTED", "Not mine."));
    let play = play([status(Canceled)]);
    assert_eq!(error(&play), (0, "CANCELED", "agent \"planner\" canceled the work, and gave no reason"));
    assert!(play.timeline().agent_has_settled());
}

#[test]
fn a_broken_handoff_keeps_the_partial_answer_and_settles_every_lane() {
    let mut play = play([chunk("Half"), signal(spawn("u1"))]);
    play.step(Input::Malformed).step(Input::Broken(Error::new(Reason::StreamBroken, "cut")));
    assert_eq!(error(&play), (14, "STREAM_BROKEN", "cut"));
    assert_eq!((&*play.outcome().text, play.outcome().skipped_events), ("Half", 1));
    assert_eq!(play.milestones(), ["u1: working", "u1: failed", "outcome: failed"]);
    assert!(!play.timeline().agent_has_settled());
}

#[test]
fn nothing_follows_a_cancellation() {
    let mut play = play([working("Hm")]);
    play.step(Input::Canceled("the caller left")).send([chunk("Late"), status(Completed)]);
    assert_eq!((error(&play), play.events.len()), ((0, "CANCELED", "the caller left"), 2));
}

#[test]
fn a_task_that_completes_with_no_answer_is_fetched_once() {
    let found = task(Completed).after([asked("q", "Q"), said("1", [text("A")])]);
    for (input, answer) in [
        (Input::Fetched(Some(Box::new(found))), "A"),
        (Input::Fetched(Some(Box::new(task(Completed)))), ""),
        (Input::Fetched(None), ""),
        (Input::Broken(Error::new(Reason::DeadlineExceeded, "late")), ""),
    ] {
        let mut play = play([status(Completed)]);
        assert_eq!(play.need(), Need::Fetch);
        play.step(input).answers_once(answer);
    }
}

#[test]
fn usage_adds_up_model_calls_and_counts_none_twice() {
    let adk = |update, input: f64, output: f64| {
        with_metadata(
            update,
            json!({"adk_usage_metadata": {"promptTokenCount": input, "candidatesTokenCount": output}}),
        )
    };
    let usage = |updates: &[Update]| play(updates.to_vec()).outcome().usage;
    let counted = |input_tokens, output_tokens| Some(Usage { input_tokens, output_tokens });
    let calls = [adk(working("a"), 10., 1.), adk(working("b"), 10., 5.), adk(working("c"), 30., 2.)];
    assert_eq!(usage(&[&calls[..], &[adk(status(Completed), 30., 2.)]].concat()), counted(40, 7));
    for report in [json!({"input_tokens": 3, "output_tokens": 4}), json!({"prompt_tokens": 3, "completion_tokens": 4})]
    {
        assert_eq!(usage(&[with_metadata(saying(Completed, "A"), json!({"usage": report}))]), counted(3, 4));
    }
    assert_eq!(usage(&[saying(Completed, "A")]), None);
}

#[test]
fn whatever_an_agent_can_grow_counts_toward_the_answer_size() {
    let thought = |words: &str| signal(marked(text(words), json!({"thought": true})));
    let file = |words: &str| sending(artifact("f", "", [data(json!(words))]), true, false);
    let streams: [&dyn Fn(&str) -> Update; 6] =
        [&more, &working, &thought, &file, &|words| in_lane(words, more(words)), &|words| more_of(words, "")];
    for stream in streams {
        let mut play = Play::new();
        play.limits.answer_size = Size(1000);
        play.send((0..40).map(|count| stream(&format!("{count:x<50}"))));
        assert_eq!(error(&play).1, "TOO_LARGE");
        assert!(play.outcome().text.len() <= 1050);
    }
}

#[test]
fn restating_an_answer_does_not_use_up_its_size() {
    let (mut play, answer) = (Play::new(), "x".repeat(900));
    play.limits.answer_size = Size(1000);
    play.send((0..5).map(|_| snapshot(task(Working).holding("a", &[&answer])))).send([status(Completed)]);
    play.answers_once(&answer);
}

#[test]
fn one_lane_too_many_breaks_the_handoff() {
    let mut play = Play::new();
    play.limits.lanes = 2;
    play.send(["1", "2", "3"].map(|lane| in_lane(lane, chunk("Sub"))));
    assert_eq!((error(&play).1, play.timeline().lanes().count(), &*play.shown("")), ("NESTING_LIMIT", 2, ""));
}
