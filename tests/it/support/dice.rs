//! Seeded chance. Set `BATON_TEST_SEED` to try other runs.

use std::time::Duration;

use proptest::prelude::{Strategy, any};
use proptest::strategy::ValueTree;
use proptest::test_runner::{Config, RngSeed, TestRunner};

pub(crate) struct Dice(TestRunner);

impl Dice {
    pub(crate) fn new() -> Dice {
        let seed = std::env::var("BATON_TEST_SEED").map_or(1, |seed| seed.parse().unwrap());
        Dice(TestRunner::new(Config { rng_seed: RngSeed::Fixed(seed), ..Config::default() }))
    }

    pub(crate) fn below(&mut self, bound: usize) -> usize {
        any::<u32>().new_tree(&mut self.0).unwrap().current() as usize % bound
    }

    /// Not a wait for anything: it moves the next fault to a random point of the work.
    pub(crate) async fn pause(&mut self, most_millis: usize) {
        tokio::time::sleep(Duration::from_millis(self.below(most_millis) as u64)).await;
    }
}
