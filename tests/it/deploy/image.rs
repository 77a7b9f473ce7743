//! The Dockerfile, as far as it can be checked with no registry to pull from.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use serde_json::{Value, json};
use tempfile::TempDir;

use super::{items, string, tool};
use crate::support::wire::{status, task};
use crate::support::*;

const BATON: &str = env!("CARGO_BIN_EXE_baton");

#[tokio::test]
async fn build_context_holds_all_that_the_package_does() {
    let ignore = fs::read_to_string(repository(".dockerignore")).unwrap();
    let kept: Vec<_> = ignore.lines().filter_map(|line| line.strip_prefix('!')).collect();
    let manifest = fs::read_to_string(repository("Cargo.toml")).unwrap();
    let included = manifest.split_once("\ninclude = ").unwrap().1.split_inclusive(']').next().unwrap();
    for path in included.split('"').filter_map(|path| path.strip_prefix('/')) {
        assert!(kept.iter().any(|kept| Path::new(path).starts_with(kept)), ".dockerignore leaves out {path}");
    }

    // Cargo refuses a manifest that names a member or a target that is not there.
    let context = TempDir::new().unwrap();
    run(command("cp").arg("-R").args(&kept).arg(context.path()).current_dir(repository(""))).await.success();
    run(command(env!("CARGO")).args(["metadata", "--no-deps", "--offline"]).current_dir(&context)).await.success();
}

/// The shared libraries that a program loads.
async fn libraries(program: &str) -> Vec<String> {
    let listed = run(command("ldd").arg(program)).await.success();
    listed.split_whitespace().filter(|word| word.starts_with('/')).map(str::to_owned).collect()
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn binary_needs_only_the_base_images_libraries() {
    let libraries = libraries(BATON).await;
    let is_in_base =
        |path: &String| ["/ld-linux", "/libc.so", "/libm.so", "/libgcc_s.so"].iter().any(|name| path.contains(name));
    assert!(!libraries.is_empty() && libraries.iter().all(is_in_base), "{libraries:?}");
}

/// Buildah, with a store of its own.
struct Store(TempDir);

impl Store {
    fn buildah(&self) -> std::process::Command {
        let mut buildah = tool("buildah");
        buildah.arg("--root").arg(self.0.path().join("root")).arg("--runroot").arg(self.0.path().join("run"));
        buildah.arg("--storage-driver=vfs").env("BUILDAH_ISOLATION", "chroot").env("TMPDIR", self.0.path());
        buildah
    }

    async fn call(&self, args: &[&str]) -> String {
        run(self.buildah().args(args)).await.success().trim().to_owned()
    }

    /// Makes an image of these files of the host, each at its own path.
    async fn image(&self, name: &str, files: &[String]) {
        let (container, root) = (self.call(&["from", "scratch"]).await, TempDir::new().unwrap());
        fs::create_dir_all(root.path().join("var/lib")).unwrap();
        run(command("cp").args(["--parents", "--dereference"]).args(files).arg(root.path())).await.success();
        self.call(&["copy", &container, root.path().to_str().unwrap(), "/"]).await;
        self.call(&["commit", "--rm", &container, name]).await;
    }
}

/// Runs every instruction. The two base images are stand-ins, and their `cargo` hands over the binary under test.
#[tokio::test]
#[ignore = "needs root, to mount and to change user"]
async fn image_serves_detached_work_as_a_user_who_owns_only_the_state() {
    let store = Store(TempDir::new().unwrap());
    let cargo = store.0.path().join("cargo");
    let script =
        format!("#!/bin/sh\n[ -f Cargo.lock ] && mkdir -p target/release && cp {BATON} target/release/baton\n");
    fs::write(&cargo, script).unwrap();
    fs::set_permissions(&cargo, fs::Permissions::from_mode(0o755)).unwrap();
    let mut builder = vec![BATON.to_owned()];
    for program in ["/bin/sh", "/bin/cp", "/bin/mkdir"] {
        builder.extend(libraries(program).await.into_iter().chain([program.to_owned()]));
    }
    builder.sort();
    builder.dedup();
    store.image("builder", &builder).await;
    store.image("base", &libraries(BATON).await).await;

    let cargo = format!("--volume={}:/bin/cargo:ro", cargo.display());
    let bases = ["--build-arg=BUILD_IMAGE=localhost/builder", "--build-arg=BASE_IMAGE=localhost/base", "--pull=never"];
    store.call(&[&["build", "--file=deploy/Dockerfile", "--tag=baton", &cargo], &bases[..], &["."]].concat()).await;
    let image: Value = serde_json::from_str(&store.call(&["inspect", "--type=image", "baton"]).await).unwrap();
    let config = &image["OCIv1"]["config"];
    assert_eq!(config["User"], "65532:65532");

    let agent = ScriptedAgent::streaming(Reply::sse([task("working"), status("completed").says("ok")])).await;
    let container = store.call(&["from", "--pull=never", "localhost/baton"]).await;
    let mut serve = store.buildah();
    serve.args(["run", &container, "--"]).args(items(&config["Entrypoint"]).chain(items(&config["Cmd"])).map(string));
    serve.args(["--grpc=127.0.0.1:0", "--http=127.0.0.1:0", &format!("--agent=agent={}", agent.url())]);
    let mut serve = Process::spawn(&mut serve);
    let address = |line: &str| Some(serde_json::from_str::<Value>(line).ok()?["http"].as_str()?.to_owned());
    let url = format!("http://{}/v1/agents/agent:start", serve.line("the gateway's address", address).await);
    let (code, reply) = fetch(super::http().post(url).json(&json!({"text": "hi"}))).await;
    assert_eq!(code, 200, "{reply}");
    assert_eq!(agent.first(Call::Stream).await.text(), "hi");
    serve.signal("TERM");
    serve.finish().await;

    let root = store.call(&["mount", &container]).await;
    let owned = run(command("find").args([".", "-uid", "65532"]).current_dir(root)).await.success();
    assert!(owned.contains("journal.db") && owned.lines().all(|path| path.starts_with("./var/lib/baton")), "{owned}");
}
