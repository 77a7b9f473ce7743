//! The command line.

/// Runs the command that the process was given.
pub fn main() -> std::process::ExitCode {
    todo!()
}
