use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed};
use proptest::{collection, option};
use serde_json::json;

use super::children::{child, joining};
use super::play::Play;
use super::wire::*;
use crate::config::Size;
use crate::error::{Error, Reason};
use crate::proto::{Artifact, Message, Part, Role, Task, Update};
use crate::timeline::Input;

/// Few and alike, so that texts often restate one another and part inside a character.
const WORDS: &[&str] = &[
    "",
    " ",
    "\n",
    "a",
    "a b",
    "a b ",
    " c",
    "a  b c",
    "é",
    "è",
    "a é",
    "a è",
    "🙂",
    "a sentence that is beyond chance",
    "a sentence that is beyond chance, é",
    "🔧 Calling x",
    "✅ x completed",
    "❌ x failed: é",
    "🔧 é: Calling **",
];
const LANES: &[&str] = &["u1", "u2", "u3", "c", "c/u1"];

fn lane_tag() -> impl Strategy<Value = String> {
    let tag = select(LANES).prop_map(|lane| json!({"parent_tool_use_id": lane}).to_string());
    prop_oneof![12 => Just(String::new()), 3 => tag, 1 => select(&["[", "7", r#"{"thought":true}"#][..]).prop_map(String::from)]
}

fn state() -> impl Strategy<Value = State> {
    prop_oneof![12 => Just(Working), 2 => Just(Completed), 1 => (0..9).prop_map(|number| State::try_from(number).unwrap())]
}

fn parts() -> impl Strategy<Value = Vec<Part>> {
    let report = (select(LANES), option::of(select(LANES)), any::<bool>(), state()).prop_map(|(id, parent, background, state)| {
        data(json!({"type": "lane", "id": id, "parent_id": parent, "background": background, "state": state.label()}))
    });
    let part = prop_oneof![
        12 => select(WORDS).prop_map(text),
        1 => select(LANES).prop_map(|id| tool_use(id, "x")),
        1 => select(LANES).prop_map(spawn),
        1 => select(LANES).prop_map(tool_result),
        1 => select(&["running", "completed"][..]).prop_map(background_tasks),
        1 => report,
        1 => ".{0,4}".prop_map(Part::data),
    ];
    collection::vec((part, lane_tag()).prop_map(|(part, metadata)| Part { metadata, ..part }), 0..3)
}

fn message() -> impl Strategy<Value = Message> {
    let role = prop_oneof![6 => Just(Role::Agent), 1 => Just(Role::User)];
    (select(&["", "m", "n", "q"][..]), parts(), role, lane_tag()).prop_map(|(id, parts, role, metadata)| Message {
        role: role.into(),
        metadata,
        ..said(id, parts)
    })
}

fn any_artifact() -> impl Strategy<Value = Artifact> {
    let name = select(&["", "", "one", "two", "execution_plan_x", "tool_notification_end"][..]);
    (select(&["a", "b", "c"][..]), name, parts(), lane_tag())
        .prop_map(|(id, name, parts, metadata)| Artifact { metadata, ..artifact(id, name, parts) })
}

fn any_task() -> impl Strategy<Value = Task> {
    (state(), collection::vec(any_artifact(), 0..3), collection::vec(message(), 0..3), option::of(message())).prop_map(
        |(state, artifacts, history, message)| {
            message.into_iter().fold(Task { artifacts, history, ..task(state) }, Task::saying)
        },
    )
}

fn update() -> impl Strategy<Value = Update> {
    prop_oneof![
        5 => (state(), option::weighted(0.9, message())).prop_map(|(state, message)| status_with(state, message)),
        5 => (any_artifact(), any::<bool>(), any::<bool>()).prop_map(|(artifact, append, last)| sending(artifact, append, last)),
        1 => message().prop_map(|message| Update::Message(Box::new(message))),
        1 => any_task().prop_map(snapshot),
    ]
}

/// An input, or `None` for the child's next event.
fn input() -> impl Strategy<Value = Option<Input>> {
    let rare = prop_oneof![
        Just(Input::Malformed),
        any::<bool>().prop_map(|clean| Input::StreamEnded { clean }),
        option::of(any_task().prop_map(Box::new)).prop_map(Input::Fetched),
        Just(Input::Broken(Error::new(Reason::StreamBroken, "cut"))),
        Just(Input::Canceled("asked to")),
        Just(Input::ChildEnded("c".into())),
    ];
    prop_oneof![16 => update().prop_map(|update| Some(Input::Update(update))), 8 => Just(None), 1 => rare.prop_map(Some)]
}

/// How an agent may deliver one answer: its tokens, and then the whole of it in any number of ways.
fn delivery(tokens: &[String], as_status: bool, restatements: &[u8]) -> Vec<Update> {
    let whole = tokens.concat();
    let token = |(index, token): (usize, &String)| match (as_status, index) {
        (true, _) => status_with(Working, Some(said(&index.to_string(), [text(token)]))),
        (false, 0) => chunk(token),
        (false, _) => more(token),
    };
    let restate = |way: &u8| match way {
        0 => chunk(&whole),
        1 => named("final", &whole),
        _ => snapshot(task(Working).holding("a", &[&whole])),
    };
    let closing = if restatements.len() % 2 == 1 { saying(Completed, &whole) } else { status(Completed) };
    tokens.iter().enumerate().map(token).chain(restatements.iter().map(restate)).chain([closing]).collect()
}

/// The task as the Python SDK stores it after these updates.
fn stored(updates: &[Update]) -> Task {
    let mut task = task(Submitted).after([asked("q", "the question")]);
    for update in updates {
        match update.clone() {
            Update::Status(update) => {
                task.history.extend(std::mem::replace(&mut task.status, update.status).and_then(|old| old.message))
            }
            Update::Artifact(update) => match task.artifacts.first_mut() {
                Some(artifact) => artifact.parts.extend(update.artifact.unwrap().parts),
                None => task.artifacts.extend(update.artifact),
            },
            Update::Task(_) | Update::Message(_) => {}
        }
    }
    task
}

fn tokens() -> impl Strategy<Value = Vec<String>> {
    collection::vec("(ha|hé|🙂|42) ", 1..8)
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() })]

    /// The checks are those of every `Play`: no panic, no gap, the answer adds up, and a replay changes nothing.
    #[test]
    fn any_input_keeps_the_rules_of_every_story(
        inputs in collection::vec(input(), 0..24),
        childs_updates in collection::vec(update(), 0..8),
        background in option::of(any::<bool>()),
        earlier in option::weighted(0.3, option::of(any_task())),
        tight in proptest::bool::weighted(0.1),
    ) {
        let mut play = if earlier.is_some() { Play::follow_up() } else { Play::new() };
        if tight {
            (play.limits.lanes, play.limits.answer_size) = (3, Size(100));
        }
        let opening = earlier.flatten().map(|task| Input::Earlier(Box::new(task)));
        let child = child("c", childs_updates);
        let mut childs_events = child.events.iter().cloned().map(Input::ChildEvent);
        let inputs = inputs.into_iter().filter_map(|input| input.or_else(|| childs_events.next()));
        for input in opening.into_iter().chain(background.map(|background| joining("c", background))).chain(inputs) {
            play.step(input);
        }
        prop_assert!(play.step(Input::Canceled("the end")).timeline().outcome().is_some());
    }

    #[test]
    fn an_answer_is_shown_once_in_any_lane_however_often_it_is_said(
        tokens in tokens(),
        as_status: bool,
        restatements in collection::vec(0..3u8, 0..4),
        lane in select(&["", "u1"][..]),
    ) {
        let updates = delivery(&tokens, as_status, &restatements).into_iter();
        let updates = updates.filter(|update| lane.is_empty() || !matches!(update, Update::Task(_)));
        let mut play = Play::new();
        play.send(updates.map(|update| in_lane(lane, update)));
        prop_assert_eq!((play.answer(lane), play.shown(lane)), (tokens.concat(), tokens.concat()));
    }

    #[test]
    fn any_mix_of_streaming_and_polling_tells_the_story_of_the_unbroken_stream(
        calls in 0..3usize,
        tokens in tokens(),
        as_status: bool,
        ways in collection::vec(0..3u8, 16),
    ) {
        let notices = ["🔧 Calling x", "✅ x completed"].into_iter().cycle().take(2 * calls).map(working);
        let updates: Vec<Update> = notices.chain(delivery(&tokens, as_status, &[])).collect();
        let (mut unbroken, mut mixed) = (Play::new(), Play::new());
        unbroken.send(updates.clone());
        let mut is_live = true;
        for (index, update) in updates.iter().enumerate() {
            match ways[index] {
                0 if is_live => _ = mixed.send([update.clone()]),
                1 => is_live = false,
                _ => is_live = !mixed.send([snapshot(stored(&updates[..=index]))]).events.is_empty(),
            }
        }
        mixed.send([snapshot(stored(&updates))]).answers_once(&tokens.concat());
        prop_assert_eq!(&mixed.story("")[..2 * calls], &unbroken.story("")[..2 * calls]);
    }
}
