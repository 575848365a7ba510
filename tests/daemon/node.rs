//! A node in a temporary folder: its fakes, its files, and the daemons that run on it.

use std::fs::{self, File};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::fake_api::Api;
use crate::fake_runtime::Runtime;
use crate::objects::{self, NODE};
use crate::pki::Authority;
use crate::{POLL, Server};

/// Longer than the daemon's longest back-off, and shorter than its time between lists.
const DEADLINE: Duration = Duration::from_mins(1);
const GRACE_PERIOD: Duration = Duration::from_millis(500);
pub(crate) const FIRST_KEY: &str = "the first key of web";

pub(crate) struct Node {
    pub(crate) api: Api,
    pub(crate) runtime: Runtime,
    pub(crate) runtime_server: Option<Server>,
    authority: Authority,
    pub(crate) address: SocketAddr,
    api_server: Server,
    root: TempDir,
}

/// Killed when dropped.
pub(crate) struct Daemon {
    child: Child,
    log: PathBuf,
}

impl Node {
    pub(crate) fn new() -> Self {
        let authority = Authority::new();
        let (api, address, api_server) = Api::start(&authority);
        let (root, runtime) = (TempDir::new().unwrap(), Runtime::default());
        let mut node =
            Self { api, runtime, runtime_server: None, authority, address, api_server, root };
        for folder in ["manifests", "logs"] {
            fs::create_dir(node.path(folder)).unwrap();
        }
        node.start_runtime();
        node.write_kubeconfig();
        node
    }

    /// The parent `web` runs and is saved, and the daemon has seen all that it will.
    pub(crate) fn with_web() -> (Self, Daemon) {
        let node = Self::new();
        // This only spares dozens of daemons from each copying an unoptimised binary.
        fs::create_dir_all(node.path("store/bin")).unwrap();
        let _other_device = fs::hard_link(binary(), node.path("store/bin/pod-checkpointer"));
        node.add_parent("web", FIRST_KEY);
        let daemon = node.start();
        node.wait("web is proven", || !node.state("web")["status"]["lastKnownGood"].is_null());
        (node, daemon)
    }

    pub(crate) fn add_parent(&self, workload: &str, key: &str) {
        self.api.apply(&objects::secret(workload, key));
        self.api.apply(&objects::parent(workload));
        self.runtime.run(&objects::parent(workload));
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.root.path().join(name)
    }

    pub(crate) fn start_runtime(&mut self) {
        self.runtime_server = Some(self.runtime.listen(&self.path("cri.sock")));
    }

    pub(crate) fn write_kubeconfig(&self) {
        fs::write(self.path("ca.crt"), self.authority.pem()).unwrap();
        self.rotate_certificate();
        let cluster = json!({"server": format!("https://{}", self.address), "certificate-authority": "ca.crt"});
        let user = json!({"client-certificate": "client.pem", "client-key": "client.pem"});
        let kubeconfig = json!({
            "clusters": [{"name": "cluster", "cluster": cluster}],
            "users": [{"name": "node", "user": user}],
            "contexts": [{"name": "node", "context": {"cluster": "cluster", "user": "node"}}],
            "current-context": "node",
        });
        fs::write(self.path("kubeconfig"), kubeconfig.to_string()).unwrap();
    }

    /// The API refuses the old one from now on.
    pub(crate) fn rotate_certificate(&self) {
        self.issue_certificate(crate::pki::FAR_YEAR);
    }

    pub(crate) fn issue_certificate(&self, last_year: i32) {
        let (certificate, file) = self.authority.client(last_year);
        fs::write(self.path("client.new"), file).unwrap();
        fs::rename(self.path("client.new"), self.path("client.pem")).unwrap();
        self.api.cluster().client = Some(certificate);
    }

    pub(crate) fn join_another_cluster(&mut self) {
        self.authority = Authority::new();
        (self.api, self.address, self.api_server) = Api::start(&self.authority);
        self.write_kubeconfig();
    }

    /// Every path, socket and address is this node's own, unless `flags` gives another.
    pub(crate) fn command(&self, flags: &[(&str, &str)]) -> Command {
        self.command_of(binary(), flags)
    }

    pub(crate) fn command_of(&self, binary: impl AsRef<Path>, flags: &[(&str, &str)]) -> Command {
        let path = |name| self.path(name).to_str().unwrap().to_owned();
        let usual = [
            ("--node-name", NODE.to_owned()),
            ("--kubeconfig", path("kubeconfig")),
            ("--pod-manifest-path", path("manifests")),
            ("--checkpoint-path", path("store")),
            ("--lock-file", path("lock")),
            ("--container-runtime-endpoint", path("cri.sock")),
            ("--listen-address", "127.0.0.1:0".to_owned()),
            ("--checkpoint-grace-period", format!("{GRACE_PERIOD:?}")),
            ("--trial-period", "0s".to_owned()),
        ];
        let usual = usual.iter().map(|(flag, value)| (*flag, value.as_str()));
        let kept = usual.filter(|(flag, _)| flags.iter().all(|(given, _)| given != flag));
        let mut command = Command::new(binary.as_ref());
        command.args(kept.chain(flags.iter().copied()).map(|(f, value)| format!("{f}={value}")));
        command.env_clear().env("RUST_LOG", "trace").stdin(Stdio::null());
        command
    }

    pub(crate) fn start(&self) -> Daemon {
        self.spawn(&mut self.command(&[]))
    }

    pub(crate) fn spawn(&self, command: &mut Command) -> Daemon {
        let log = self.path("logs").join(format!("{:03}", files(&self.path("logs")).len()));
        let file = File::create(&log).unwrap();
        Daemon {
            child: command.stdout(file.try_clone().unwrap()).stderr(file).spawn().unwrap(),
            log,
        }
    }

    #[track_caller]
    pub(crate) fn wait(&self, what: &str, condition: impl FnMut() -> bool) {
        self.wait_for(DEADLINE, what, condition);
    }

    #[track_caller]
    pub(crate) fn wait_for(&self, time: Duration, what: &str, mut condition: impl FnMut() -> bool) {
        let began = Instant::now();
        while !condition() {
            assert!(began.elapsed() < time, "gave up waiting until {what}\n{}", self.logs());
            sleep(POLL);
        }
    }

    /// Gives the daemon every chance to go wrong: several grace periods, and then some passes.
    #[track_caller]
    pub(crate) fn hold(&self, what: &str, condition: impl Fn() -> bool) {
        let (began, mut polls) = (Instant::now(), None);
        self.wait("the daemon has made more passes", || {
            assert!(condition(), "no longer true: {what}\n{}", self.logs());
            let now = self.runtime.machine().polls;
            began.elapsed() > 3 * GRACE_PERIOD && now >= *polls.get_or_insert(now) + 2
        });
    }

    pub(crate) fn logs(&self) -> String {
        let logs = files(&self.path("logs"));
        logs.iter().map(|log| read(log)).collect::<Vec<_>>().join("---\n")
    }

    /// The pods that the kubelet would run.
    pub(crate) fn manifests(&self) -> Vec<Value> {
        let manifests = files(&self.path("manifests")).into_iter().filter(|p| !is_hidden(p));
        manifests.filter_map(|path| serde_json::from_str(&read(&path)).ok()).collect()
    }

    pub(crate) fn is_active(&self) -> bool {
        !self.manifests().is_empty()
    }

    pub(crate) fn workload(&self, name: &str) -> PathBuf {
        self.path(&format!("store/workloads/kube-system_daemonset_{name}"))
    }

    pub(crate) fn state(&self, workload: &str) -> Value {
        let state =
            serde_json::from_str::<Value>(&read(&self.workload(workload).join("state.json")));
        state.unwrap_or_default()["content"].take()
    }

    /// The Secret in the workload's newest revision.
    pub(crate) fn saved_key(&self, workload: &str) -> Option<String> {
        let state = self.state(workload);
        let revision = state["revisions"].as_array()?.last()?["id"].as_str()?;
        let files = files(&self.workload(workload).join("revisions").join(revision));
        files.iter().find(|path| path.ends_with("key")).map(|path| read(path))
    }

    #[track_caller]
    pub(crate) fn wait_for_key(&self, workload: &str, key: &str) {
        let what = format!("{workload} is saved with {key:?}");
        self.wait(&what, || self.saved_key(workload).as_deref() == Some(key));
    }

    /// What the active checkpoint would read from a file of this name in its volumes.
    pub(crate) fn mounted(&self, name: &str) -> Option<String> {
        let manifest = self.manifests().pop()?;
        let volumes = manifest["spec"]["volumes"].as_array()?.iter();
        let mut folders = volumes.filter_map(|volume| volume["hostPath"]["path"].as_str());
        folders.find_map(|folder| fs::read_to_string(Path::new(folder).join(name)).ok())
    }
}

impl Daemon {
    pub(crate) fn log(&self) -> String {
        read(&self.log)
    }

    pub(crate) fn times_led(&self) -> usize {
        self.log().matches(" leading ").count()
    }

    pub(crate) fn has_exited(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    pub(crate) fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    #[track_caller]
    pub(crate) fn exit_status(&mut self, node: &Node) -> ExitStatus {
        node.wait("the daemon exits", || self.has_exited());
        self.child.wait().unwrap()
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
    }
}

fn binary() -> PathBuf {
    assert_cmd::cargo::cargo_bin("pod-checkpointer")
}

/// Every file below a folder, in order. The daemon may be changing them meanwhile.
pub(crate) fn files(folder: &Path) -> Vec<PathBuf> {
    let mut found = Vec::new();
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            found.extend(files(&entry.path()));
        } else {
            found.push(entry.path());
        }
    }
    found.sort();
    found
}

/// Empty if the file is not there.
pub(crate) fn read(path: &Path) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned()
}

fn is_hidden(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."))
}
