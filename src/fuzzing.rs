//! What the targets in `fuzz/` run. Each panics if its input breaks a rule.

pub use crate::agents::a2a::wire::fuzz::decoder;
#[cfg(feature = "server")]
pub use crate::api::chat::fuzz::{ag_ui_input, chat_completion};
pub use crate::sse::fuzz::sse;
pub use crate::timeline::tests::fuzz::timeline;

#[cfg(all(test, feature = "server"))]
mod tests {
    use std::fs;
    use std::path::Path;

    use super::*;

    type Target = fn(&[u8]);

    #[test]
    fn every_fuzz_target_passes_on_its_seeds() {
        let fuzz = Path::new(env!("CARGO_MANIFEST_DIR")).join("fuzz");
        let targets: [(&str, Target); 5] = [
            ("ag_ui_input", ag_ui_input),
            ("chat_completion", chat_completion),
            ("decoder", decoder),
            ("sse", sse),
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
