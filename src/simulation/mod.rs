//! The real engine on virtual time, with simulated callers, agents and store, under faults that a seed picks.
//!
//! `BATON_SIMULATION_SEEDS=FIRST..END` runs other seeds than the usual ones, and one seed alone prints its whole story.

mod agents;
mod callers;
pub(crate) mod host;
mod invariants;
mod people;
mod scenario;
mod world;

use std::ops::Range;

use self::scenario::Scenario;
use self::world::World;

const USUAL_SEEDS: Range<u64> = 0..400;
/// A run stops after this many seeds have failed.
const FAILURES_SHOWN: usize = 30;

struct Run {
    verdict: Result<(), String>,
    story: Vec<String>,
}

fn run(seed: u64, tells_all: bool) -> Run {
    host::simulate(seed, async {
        let world = World::new(Scenario::of(seed));
        let restless = world.play().await;
        let mut story = std::mem::take(&mut *world.log.lock());
        let records = world.store.records();
        story.extend(records.values().map(|record| {
            let it = &record.delegation;
            let (key, error) = (it.request.as_ref().map(|it| &it.text), it.outcome.as_ref().map(|it| &it.error));
            let (ended, lanes) =
                (it.end_time.map(|time| time.seconds % 1000), it.lanes.iter().map(|it| (&it.id, it.state())));
            format!(
                "{} {key:?} parent {:?} task {:?} {:?} at {ended:?} {:?} {error:?} {:?}",
                it.id,
                it.parent_id,
                it.task_id,
                it.state(),
                it.remote_cancel(),
                lanes.collect::<Vec<_>>()
            )
        }));
        if tells_all {
            story.insert(0, format!("{:?}", world.scenario));
        }
        let verdict = invariants::check(&world, &restless);
        world.dissolve();
        Run { verdict, story }
    })
}

fn seeds() -> Range<u64> {
    let Ok(text) = std::env::var("BATON_SIMULATION_SEEDS") else { return USUAL_SEEDS };
    let number = |text: &str| text.parse().expect("BATON_SIMULATION_SEEDS is SEED or FIRST..END");
    text.split_once("..").map_or_else(|| number(&text)..number(&text) + 1, |(first, end)| number(first)..number(end))
}

#[test]
fn the_six_invariants_hold_under_any_faults() {
    let seeds = seeds();
    let is_alone = seeds.end - seeds.start == 1;
    let failure = |seed| {
        let Run { verdict, story } = run(seed, is_alone);
        if is_alone {
            eprintln!("{}", story.join("\n"));
        }
        verdict.err().map(|why| format!("seed {seed}: {why}"))
    };
    let failures: Vec<_> = seeds.filter_map(failure).take(FAILURES_SHOWN).collect();
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

#[test]
fn a_seed_replays_exactly() {
    for seed in 0..40 {
        assert_eq!(run(seed, false).story, run(seed, false).story, "seed {seed}");
    }
}
