//! Which endpoint takes the next conversation. No I/O.

/// One endpoint that could.
pub(super) struct Candidate<'a> {
    /// More than zero.
    pub(super) share: f64,
    pub(super) running: u32,
    /// How many conversations it is owed. It is kept from one pick to the next.
    pub(super) credit: &'a mut f64,
}

/// Picks the least busy for its share. Those that are equally busy take turns by share, so weights hold at any load.
pub(super) fn pick(candidates: &mut [Candidate<'_>]) -> Option<usize> {
    let total: f64 = candidates.iter().map(|it| it.share).sum();
    let least = candidates.iter().map(|it| it.share).fold(f64::INFINITY, f64::min);
    // With nine times the share, up to eight delegations count as none. Otherwise a small share would get every second
    // one of a light load.
    let level = |it: &Candidate<'_>| (f64::from(it.running) * least / it.share + 1e-9) as u32;
    candidates.iter_mut().for_each(|it| *it.credit += it.share / total);
    let by_need = |a: &Candidate<'_>, b: &Candidate<'_>| level(a).cmp(&level(b)).then(b.credit.total_cmp(a.credit));
    let (picked, _) = candidates.iter().enumerate().min_by(|a, b| by_need(a.1, b.1))?;
    *candidates[picked].credit -= 1.0;
    // One that was busy for long is not owed a flood.
    candidates.iter_mut().for_each(|it| *it.credit = it.credit.clamp(-2.0, 2.0));
    Some(picked)
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use super::*;

    /// How many of 1,000 conversations each endpoint gets, with `at_once` of them running and `stuck` that never end.
    fn counts<const N: usize>(shares: [f64; N], at_once: usize, stuck: [u32; N]) -> [u32; N] {
        let (mut credits, mut running, mut counts, mut open) = ([0.0; N], stuck, [0; N], VecDeque::new());
        for _ in 0..1000 {
            let all = credits.iter_mut().zip(shares).zip(running);
            let mut all: Vec<_> = all.map(|((credit, share), running)| Candidate { share, running, credit }).collect();
            let picked = pick(&mut all).unwrap();
            (running[picked], counts[picked]) = (running[picked] + 1, counts[picked] + 1);
            open.push_back(picked);
            if open.len() == at_once {
                running[open.pop_front().unwrap()] -= 1;
            }
        }
        counts
    }

    #[test]
    fn a_tenth_of_the_weight_takes_a_tenth_of_the_conversations_at_any_load() {
        for at_once in [1, 2, 3, 6, 10, 50, 200] {
            let [_, canary] = counts([9.0, 1.0], at_once, [0, 0]);
            assert!((90..=110).contains(&canary), "{canary} with {at_once} at once");
        }
    }

    #[test]
    fn an_endpoint_that_is_busier_than_the_others_takes_nothing() {
        assert_eq!(counts([1.0; 3], 1, [0, 1, 0]), [500, 0, 500]);
    }
}
