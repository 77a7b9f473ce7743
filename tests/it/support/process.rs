//! Child processes whose output is kept, and which never outlive the test run.

use std::ffi::OsStr;
use std::io::Read;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{Arc, LazyLock};
use std::thread::{self, JoinHandle};

use parking_lot::Mutex;

use super::{ClosedPort, eventually};

/// A command that inherits no proxy, telemetry, cloud or Baton settings from whoever runs the tests, and can reach no
/// cloud's metadata server.
pub(crate) fn command(program: impl AsRef<OsStr>) -> Command {
    const PREFIXES: [&str; 9] =
        ["KUBE", "OTEL_", "BATON_", "RUST_LOG", "AWS_", "AZURE_", "CLOUDSDK_", "GOOGLE_", "IDENTITY_"];
    static NOWHERE: LazyLock<ClosedPort> = LazyLock::new(ClosedPort::new);
    let mut command = Command::new(program);
    for (name, _) in std::env::vars_os() {
        let upper = name.to_string_lossy().to_uppercase();
        if upper.ends_with("_PROXY") || PREFIXES.iter().any(|start| upper.starts_with(start)) {
            command.env_remove(name);
        }
    }
    command.env("AWS_EC2_METADATA_DISABLED", "true").env("GCE_METADATA_HOST", NOWHERE.address.to_string());
    command.env("AZURE_POD_IDENTITY_AUTHORITY_HOST", NOWHERE.url()).stdin(Stdio::null());
    command
}

/// Runs a command to its end: `run(baton().args(["check"])).await`.
pub(crate) async fn run(command: &mut Command) -> Finished {
    Process::spawn(command).finish().await
}

/// What a process left behind.
#[derive(Debug)]
pub(crate) struct Finished {
    pub(crate) status: ExitStatus,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

impl Finished {
    /// Its standard output. Fails the test, showing all that it printed, unless it exited with 0.
    #[track_caller]
    pub(crate) fn success(self) -> String {
        assert!(self.status.success(), "{}\n{}\n{}", self.status, self.stdout, self.stderr);
        self.stdout
    }
}

/// A running process. Dropping it kills it, and shows its standard error if the test is failing.
pub(crate) struct Process {
    name: String,
    child: Child,
    /// Kills the child when its input closes, which covers statics and a test run that is itself killed.
    tether: Child,
    stdout: Capture,
    stderr: Capture,
}

impl Process {
    pub(crate) fn spawn(command: &mut Command) -> Process {
        let name = command.get_program().to_string_lossy().into_owned();
        let spawned = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
        let mut child = spawned.unwrap_or_else(|error| panic!("cannot start {name}: {error}"));
        let mut tether = Command::new("sh");
        tether.args(["-c", &format!("read _; kill -KILL {}", child.id())]);
        let tether = tether.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        let stdout = Capture::of(child.stdout.take().unwrap());
        let stderr = Capture::of(child.stderr.take().unwrap());
        Process { name, child, tether, stdout, stderr }
    }

    pub(crate) fn id(&self) -> u32 {
        self.child.id()
    }

    /// What it has printed so far.
    pub(crate) fn stdout(&self) -> String {
        self.stdout.text()
    }

    pub(crate) fn stderr(&self) -> String {
        self.stderr.text()
    }

    /// Sends a signal by name, such as `TERM`, `INT` or `HUP`.
    pub(crate) fn signal(&self, name: &str) {
        let sent = Command::new("sh").args(["-c", &format!("kill -{name} {}", self.id())]).status().unwrap();
        assert!(sent.success(), "could not signal {}", self.name);
    }

    /// Waits until `find` finds something in a whole line of either output. Fails at once if the process exits first.
    pub(crate) async fn line<T>(&mut self, what: &str, mut find: impl FnMut(&str) -> Option<T>) -> T {
        eventually(what, async || {
            let ended = self.ended();
            let outputs = [self.stdout(), self.stderr()];
            let lines = outputs.iter().flat_map(|output| output.split_inclusive('\n'));
            let found = lines.filter_map(|line| line.strip_suffix('\n')).find_map(&mut find);
            assert!(found.is_some() || ended.is_none(), "{} ended with {ended:?} before {what}", self.name);
            found
        })
        .await
    }

    /// Waits for it to exit.
    pub(crate) async fn finish(&mut self) -> Finished {
        let status = eventually(&format!("{} to exit", self.name), async || self.ended()).await;
        Finished { status, stdout: self.stdout(), stderr: self.stderr() }
    }

    /// `kill -9`.
    pub(crate) fn kill(&mut self) {
        self.untether();
        let _ = self.child.kill();
        let _ = self.child.wait();
    }

    /// Its exit status, once all of its output has been read.
    fn ended(&mut self) -> Option<ExitStatus> {
        let status = self.child.try_wait().unwrap()?;
        self.untether();
        (self.stdout.reader.is_finished() && self.stderr.reader.is_finished()).then_some(status)
    }

    /// The child's id may be given to another process once it is reaped, so the tether must go with it.
    fn untether(&mut self) {
        let _ = self.tether.kill();
        let _ = self.tether.wait();
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        let stderr = self.stderr();
        if thread::panicking() && !stderr.is_empty() {
            let tail = &stderr[stderr.floor_char_boundary(stderr.len().saturating_sub(4000))..];
            eprintln!("--- the end of the standard error of {} ---\n{tail}", self.name);
        }
    }
}

struct Capture {
    bytes: Arc<Mutex<Vec<u8>>>,
    reader: JoinHandle<()>,
}

impl Capture {
    fn of(mut pipe: impl Read + Send + 'static) -> Capture {
        let bytes = Arc::new(Mutex::new(Vec::new()));
        let sink = Arc::clone(&bytes);
        let reader = thread::spawn(move || {
            let mut buffer = [0; 16 << 10];
            while let Ok(count @ 1..) = pipe.read(&mut buffer) {
                sink.lock().extend_from_slice(&buffer[..count]);
            }
        });
        Capture { bytes, reader }
    }

    fn text(&self) -> String {
        String::from_utf8_lossy(&self.bytes.lock()).into_owned()
    }
}
