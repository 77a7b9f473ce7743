//! What the targets in `fuzz/` run. Each panics if its input breaks a rule.

pub use crate::agents::a2a::fuzz::decoder_v0_3;
pub use crate::agents::a2a::wire::fuzz::decoder;
#[cfg(feature = "server")]
pub use crate::api::chat::fuzz::{ag_ui_input, chat_completion};
pub use crate::journal::fuzz::stored;
pub use crate::payload::fuzz::payload;
pub use crate::sse::fuzz::sse;
pub use crate::timeline::fuzz_frameworks as frameworks;
pub use crate::timeline::tests::fuzz::timeline;
use crate::{engine, net, seal::Seal, spend};

/// The parsers that are too small for a target each. The first byte, a digit in the seeds, says which gets the rest.
#[cfg(feature = "server")]
pub fn short_values(input: &[u8]) {
    let Some((choice, bytes)) = input.split_first() else { return };
    let text = &*String::from_utf8_lossy(bytes);
    match choice % 8 {
        0 => net::fuzz::cookies(bytes),
        1 => net::fuzz::compression(bytes),
        2 => crate::api::fuzz_ticket(text),
        3 => crate::api::mcp::fuzz::large_call(bytes),
        4 => crate::discovery::fuzz::service(text),
        5 => engine::fuzz::search(text),
        6 => amount(text),
        _ => sealed(bytes),
    }
}

/// An amount is never negative, is written as it is read, and adds up without overflowing.
fn amount(text: &str) {
    let Some(cost) = spend::parse_cost(text) else { return };
    assert!(cost.is_sign_positive());
    assert_eq!(spend::parse_cost(&spend::cost_text(Some(cost))), Some(cost));
    let spent = spend::Spend { cost: Some(cost), ..spend::Spend::default() };
    assert!(spent.plus(spent).cost >= spent.cost && spent.minus(spent).is_zero());
}

/// Only what was sealed opens, and only under its own label.
#[allow(clippy::unwrap_used, reason = "a panic is how a fuzz target reports")]
fn sealed(bytes: &[u8]) {
    let seal = Seal::with(b"secret").unwrap();
    assert_eq!(seal.open("label", bytes), None);
    let closed = seal.close("label", bytes.to_vec()).unwrap();
    assert_eq!((seal.open("label", &closed).as_deref(), seal.open("other", &closed)), (Some(bytes), None));
}

#[cfg(all(test, feature = "server"))]
mod tests {
    use std::fs;
    use std::path::Path;

    use super::*;

    type Target = fn(&[u8]);

    #[test]
    fn every_fuzz_target_passes_on_its_seeds() {
        let fuzz = Path::new(env!("CARGO_MANIFEST_DIR")).join("fuzz");
        let targets: [(&str, Target); 10] = [
            ("ag_ui_input", ag_ui_input),
            ("chat_completion", chat_completion),
            ("decoder", decoder),
            ("decoder_v0_3", decoder_v0_3),
            ("frameworks", frameworks),
            ("payload", payload),
            ("short_values", short_values),
            ("sse", sse),
            ("stored", stored),
            ("timeline", timeline),
        ];
        assert_eq!(fs::read_dir(fuzz.join("targets")).unwrap().count(), targets.len());
        for (name, target) in targets {
            let source = fs::read_to_string(fuzz.join(format!("targets/{name}.rs"))).unwrap();
            assert!(source.contains(&format!("baton::fuzzing::{name}(input)")));
            let seeds: Vec<_> = fs::read_dir(fuzz.join("seeds").join(name)).unwrap().map(Result::unwrap).collect();
            assert!(!seeds.is_empty());
            for seed in seeds {
                println!("{}", seed.path().display());
                target(&fs::read(seed.path()).unwrap());
            }
        }
    }
}
