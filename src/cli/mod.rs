//! The command line. Each command is a file; `view` shows events.

mod agents;
mod answer;
mod artifacts;
mod cancel;
mod chat;
mod check;
mod completion;
mod delegate;
mod demo;
mod erase;
mod exit;
mod follow;
mod gateway;
mod get;
mod list;
mod local;
mod mcp;
mod output;
mod prompt;
mod questions;
mod request;
mod serve;
mod settings;
mod signals;
mod target;
mod tools;
mod usage;
mod view;
mod watch;
mod withdraw;

use std::process::ExitCode;

use clap::{Parser, Subcommand};
use tokio::runtime::Builder;

use exit::{Exit, Failure};

/// Hands work to A2A agents, and streams back everything that they do.
#[derive(Parser)]
#[command(name = "baton", version, after_help = "New here? Run `baton demo`.")]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
#[allow(clippy::large_enum_variant, reason = "there is one, for the life of the process")]
enum Command {
    /// Watch scripted agents work through a gateway, with no set-up
    Demo(demo::Args),
    /// Run the gateway
    Serve(serve::Args),
    /// Hand work to an agent, and show it as it happens
    #[command(after_help = exit::HELP)]
    Delegate(delegate::Args),
    /// Talk with an agent, turn by turn
    Chat(chat::Args),
    /// List the open questions that you may answer
    Questions(questions::Args),
    /// Answer a question, or decide an approval
    Answer(answer::Args),
    /// Take a question back, and cancel the task that waits
    Withdraw(withdraw::Args),
    /// List a gateway's agents
    Agents(agents::Args),
    /// Replay a delegation, then follow it live
    #[command(after_help = exit::HELP)]
    Watch(watch::Args),
    /// Stop a delegation and its children
    Cancel(target::Args),
    /// Tell where a delegation stands
    Get(target::Args),
    /// List or search delegations, newest first
    List(list::Args),
    /// Remove a delegation, or all of a user's work, for good
    Erase(erase::Args),
    /// Show what has been spent, and how much of each budget
    Usage(usage::Args),
    /// List a gateway's tools, or print their definitions for a model's API
    Tools(tools::Args),
    /// Offer agents as tools to an MCP client, on standard input and output
    Mcp(mcp::Args),
    /// Check a config, and explain what each agent offers or what is wrong with it
    Check(check::Args),
    /// Print a script that completes these commands in a shell
    #[command(alias = "completions")]
    Completion(completion::Args),
}

impl Command {
    async fn run(self) -> Result<Exit, Failure> {
        match self {
            Command::Demo(args) => demo::run(args).await,
            Command::Serve(args) => serve::run(args).await,
            Command::Delegate(args) => delegate::run(args).await,
            Command::Chat(args) => chat::run(args).await,
            Command::Questions(args) => questions::run(args).await,
            Command::Answer(args) => answer::run(args).await,
            Command::Withdraw(args) => withdraw::run(args).await,
            Command::Agents(args) => agents::run(args).await,
            Command::Watch(args) => watch::run(args).await,
            Command::Cancel(args) => cancel::run(args).await,
            Command::Get(args) => get::run(args).await,
            Command::List(args) => list::run(args).await,
            Command::Erase(args) => erase::run(args).await,
            Command::Usage(args) => usage::run(args).await,
            Command::Tools(args) => tools::run(args).await,
            Command::Mcp(args) => mcp::run(args).await,
            Command::Check(args) => check::run(args).await,
            Command::Completion(args) => completion::run(&args),
        }
    }

    fn runtime(&self) -> Builder {
        let workers = match self {
            Command::Serve(args) if args.threads() == 1 => return Builder::new_current_thread(),
            Command::Serve(args) => args.threads(),
            // The main thread may block on a full pipe. Deadlines and signals go on working beside it.
            _ => 1,
        };
        let mut builder = Builder::new_multi_thread();
        // As much as the main thread has, since a debug build's frames are large. What is not used is never mapped.
        builder.worker_threads(workers).thread_stack_size(8 << 20);
        builder
    }
}

/// clap repeats a value that it refuses, and a URL may hold a password or a key.
fn without_url(mut error: clap::Error) -> clap::Error {
    use clap::error::{ContextKind, ContextValue};
    if matches!(error.get(ContextKind::InvalidValue), Some(ContextValue::String(value)) if value.contains("://") && value.contains(['@', '?']))
    {
        error.insert(ContextKind::InvalidValue, ContextValue::String("…".into()));
    }
    error
}

/// Runs the command that the process was given.
pub fn main() -> ExitCode {
    let command = Cli::try_parse().unwrap_or_else(|error| without_url(error).exit()).command;
    let ending = match command.runtime().enable_all().build() {
        Ok(runtime) => {
            let ending = runtime.block_on(command.run());
            // Dropping the runtime would wait for a name lookup that hangs.
            runtime.shutdown_background();
            ending
        }
        Err(error) => Err(Failure::broken(format!("cannot start the runtime: {error}"))),
    };
    ExitCode::from(ending.unwrap_or_else(Failure::report) as u8)
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    #[test]
    fn the_flags_are_consistent() {
        super::Cli::command().debug_assert();
    }
}
