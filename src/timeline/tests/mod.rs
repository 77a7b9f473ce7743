//! Scenarios, played one input at a time. Each is also checked for gapless sequences, for an answer channel that adds
//! up, and for going on the same after a replay at any step.

mod children;
mod endings;
mod lanes;
mod play;
mod properties;
mod snapshots;
mod text;
mod tools;
mod wire;
