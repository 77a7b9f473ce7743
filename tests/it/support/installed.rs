//! The environments and programs that `scripts/install.py` provides.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;

use parking_lot::Mutex;

use super::command;

/// A path inside the checkout.
pub(crate) fn repository(path: impl AsRef<Path>) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// Where `scripts/install.py NAME` put something. The first use on a machine installs it.
pub(crate) fn installed(name: &str) -> PathBuf {
    static FOUND: Mutex<BTreeMap<String, PathBuf>> = Mutex::new(BTreeMap::new());
    let install = || {
        let output = Command::new("python3").arg(repository("scripts/install.py")).arg(name).output();
        let output = output.expect("the tests need python3 on PATH");
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success(), "{name} is missing; run `scripts/install.py {name}`\n{said}");
        PathBuf::from(String::from_utf8(output.stdout).unwrap().trim_end())
    };
    FOUND.lock().entry(name.to_owned()).or_insert_with(install).clone()
}

/// A Python environment. `scripts/pins` lists what each holds.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Python {
    Sdk0_2,
    Sdk0_3,
    /// a2a-sdk 1.x, with grpcio and grpcio-tools.
    Sdk1,
    /// grpcio and its companions, and the official MCP client.
    Tools,
    /// botocore and cryptography.
    Clouds,
    /// OpenAI's client.
    OpenAi,
    /// The OpenAI Agents SDK.
    OpenAiAgents,
}

/// Runs a script of the checkout: `run(python(Python::Tools, "tests/interop/x.py").arg(..)).await.success()`.
///
/// `proto/` is on its path, so `grpc.protos_and_services("baton/v1/delegation.proto")` works.
pub(crate) fn python(environment: Python, script: impl AsRef<Path>) -> Command {
    let name = match environment {
        Python::Sdk0_2 => "py-0.2",
        Python::Sdk0_3 => "py-0.3",
        Python::Sdk1 => "py-1.0",
        Python::Tools => "py-tools",
        Python::Clouds => "py-clouds",
        Python::OpenAi => "py-openai",
        Python::OpenAiAgents => "py-openai-agents",
    };
    let mut python = command(installed(name).join("bin/python"));
    python.args(["-B", "-u"]).arg(repository(script)).env("PYTHONPATH", repository("proto"));
    python
}

/// Runs a script of the checkout. It can `require` (not `import`) the packages in `scripts/pins/node.txt`.
pub(crate) fn node(script: impl AsRef<Path>) -> Command {
    let mut node = command("node");
    node.arg(repository(script)).env("NODE_PATH", installed("node").join("node_modules"));
    node
}
