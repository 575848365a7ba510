//! `status`, the plugin and the health routes, through the binary. No runtime is there: what needs
//! one is tested on the real cluster.
#![cfg(test)]

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use assert_cmd::assert::Assert;
use assert_cmd::prelude::*;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tempfile::TempDir;

const PATIENCE: Duration = Duration::from_mins(1);

struct Node(TempDir);

impl Node {
    fn new() -> Self {
        let node = Self(TempDir::new().unwrap());
        node.write("manifests/.keep", "");
        node.write("kubelet.conf", "");
        node
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, content: &str) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
    }

    fn seal(&self, name: &str, content: &Value) {
        let sum = hex::encode(Sha256::digest(content.to_string()));
        self.write(name, &json!({"sha256": sum, "content": content}).to_string());
    }

    /// As a daemon leaves it when it dies.
    fn with_a_record(self) -> Self {
        let status = json!({
            "assigned": "bbbbbbbbbb", "active": "aaaaaaaaaa", "lastKnownGood": "aaaaaaaaaa",
            "servedBy": "parent", "error": {"reason": "RevisionFailed", "message": "Undo it."},
        });
        self.seal("store/store.json", &json!({"format": 1, "nodeName": "n1"}));
        self.seal(
            "store/workloads/kube-system_daemonset_sample/state.json",
            &json!({"workload": "kube-system/daemonset/sample", "status": status}),
        );
        self
    }

    fn command(&self, words: &str) -> Command {
        let mut command = binary(words);
        command.current_dir(self.0.path());
        command.args([
            "--checkpoint-path=store",
            "--pod-manifest-path=manifests",
            "--lock-file=lock",
        ]);
        command.arg("--container-runtime-endpoint").arg(self.path("runtime.sock"));
        command
    }

    fn status(&self, flags: &str) -> Assert {
        self.command(&format!("status --kubelet-kubeconfig=kubelet.conf {flags}")).assert()
    }

    fn json(&self) -> Value {
        serde_json::from_str(&stdout(&self.status("-o json").code(1))).unwrap()
    }

    /// Writes `admin.conf` for an API that gives each request the next of these answers.
    fn serve(&self, answers: Vec<(u16, Value)>) {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = format!("http://{}", listener.local_addr().unwrap());
        let config = json!({
            "current-context": "c",
            "contexts": [{"name": "c", "context": {"cluster": "c"}}],
            "clusters": [{"name": "c", "cluster": {"server": server}}],
        });
        self.write("admin.conf", &config.to_string());
        std::thread::spawn(move || {
            for ((code, body), stream) in answers.into_iter().zip(listener.incoming()) {
                let mut stream = stream.unwrap();
                BufReader::new(&stream).lines().find(|line| line.as_ref().unwrap().is_empty());
                write!(stream, "HTTP/1.1 {code} \r\nconnection: close\r\n\r\n{body}").unwrap();
            }
        });
    }
}

fn binary(words: &str) -> Command {
    let mut command = Command::cargo_bin("pod-checkpointer").unwrap();
    command.env_clear().args(words.split_whitespace());
    command
}

fn stdout(outcome: &Assert) -> String {
    String::from_utf8(outcome.get_output().stdout.clone()).unwrap()
}

fn stderr(outcome: &Assert) -> String {
    String::from_utf8(outcome.get_output().stderr.clone()).unwrap()
}

fn reasons(status: &Value) -> Vec<&str> {
    status["reasons"].as_array().unwrap().iter().map(|r| r["reason"].as_str().unwrap()).collect()
}

fn list(items: &[Value], next: &str) -> (u16, Value) {
    (200, json!({"metadata": {"continue": next}, "items": items}))
}

fn master(name: &str, status: Option<&Value>) -> Value {
    json!({
        "metadata": {
            "name": name,
            "labels": {"node-role.kubernetes.io/control-plane": ""},
            "annotations": status.map(|s| json!({"pod-checkpointer/status": s.to_string()})),
        },
        "status": {"conditions": [{"type": "Ready", "status": "True"}]},
    })
}

/// A safe master's Node, and its checkpointer's pod.
fn safe_master(name: &str) -> (Value, Value) {
    let own = json!({
        "namespace": "kube-system", "kind": "daemonset", "name": "pod-checkpointer", "own": true,
        "state": "standingIn", "servedBy": "parent", "aFieldOfTheFuture": 1,
    });
    let owner = json!({
        "apiVersion": "apps/v1", "kind": "DaemonSet", "name": "pod-checkpointer", "uid": "uid",
        "controller": true,
    });
    let pod = json!({
        "metadata": {"namespace": "kube-system", "ownerReferences": [owner]},
        "spec": {"nodeName": name},
        "status": {"containerStatuses": [{"state": {"running": {}}}]},
    });
    (master(name, Some(&json!({"safeToReboot": true, "workloads": [own]}))), pod)
}

#[test]
fn an_empty_node_is_not_safe_and_looking_creates_nothing() {
    let node = Node::new();
    assert_eq!(reasons(&node.json()), ["NoDaemon", "RuntimeUnavailable", "StaticCopyNotRunning"]);
    assert_eq!(fs::read_dir(node.path("")).unwrap().count(), 2);
}

#[test]
fn the_stored_status_holds_only_while_a_daemon_has_the_lock() {
    let node = Node::new().with_a_record();
    let lock = File::create(node.path("lock")).unwrap();
    let dead = node.json();
    assert!(reasons(&dead).contains(&"NoDaemon"));
    assert_eq!(dead["workloads"][0]["servedBy"], "unknown");

    lock.lock_shared().unwrap();
    assert!(reasons(&node.json()).contains(&"NoDaemon"), "another look is no daemon");

    lock.lock().unwrap();
    let alive = node.json();
    assert!(!reasons(&alive).contains(&"NoDaemon"));
    assert!(reasons(&alive).contains(&"DaemonNotResponding"), "a lock is no sign of progress");
    assert_eq!(alive["workloads"][0]["servedBy"], "parent");
}

#[test]
fn the_table_ends_with_the_verdict_and_yaml_says_what_json_says() {
    let node = Node::new().with_a_record();
    let table = stdout(&node.status("").code(1));
    let start = "\
NAMESPACE     NAME     STATE     SERVED-BY   ACTIVE   ASSIGNED     LAST-KNOWN-GOOD   ERROR
kube-system   sample   standby   unknown     <none>   bbbbbbbbbb   aaaaaaaaaa        RevisionFailed

Error: RevisionFailed: kube-system/daemonset/sample: Undo it.
Unsafe: NoDaemon: ";
    assert!(table.starts_with(start) && table.ends_with("\n\nNot safe to reboot.\n"), "{table}");
    let yaml: Value = serde_saphyr::from_str(&stdout(&node.status("-o yaml"))).unwrap();
    assert_eq!(yaml, node.json());
}

#[test]
fn the_kubelets_expired_certificate_is_named() {
    let (node, mut params) = (Node::new(), rcgen::CertificateParams::default());
    params.not_after = rcgen::date_time_ymd(2020, 1, 1);
    let certificate = params.self_signed(&rcgen::KeyPair::generate().unwrap()).unwrap();
    node.write("client.pem", &certificate.pem());
    node.write("kubelet.conf", "contexts: []\nusers: [{user: {client-certificate: client.pem}}]");
    let table = stdout(&node.status("").code(1));
    assert!(table.contains("client.pem expired at 2020-01-01T00:00:00Z"), "{table}");
}

#[test]
fn a_wait_in_vain_takes_its_time_and_prints_once() {
    let (node, began) = (Node::new(), Instant::now());
    let table = stdout(&node.status("--wait 1200ms").code(1));
    assert!(began.elapsed() >= Duration::from_millis(1200));
    assert_eq!(table.matches("Not safe to reboot").count(), 1);
}

#[test]
fn bad_input_is_named() {
    let node = Node::new();
    assert!(stderr(&node.status("-o xml").code(2)).contains("table, json, yaml"));
    assert!(stderr(&node.status("--wait soon").code(2)).contains("expected a duration"));
    assert!(stderr(&node.status("--context c").code(1)).contains("--all-nodes"));
    node.seal("store/store.json", &json!({"format": 99}));
    assert!(stderr(&node.status("").code(1)).contains("format 99"));

    node.write("admin.conf", "users: [{user: {token: hunter2}\n");
    let error = stderr(&node.command("status -A --kubeconfig admin.conf").assert().code(1));
    assert!(error.contains("not valid") && !error.contains("hunter2"), "{error}");
}

#[test]
fn all_nodes_reads_every_page_and_misses_no_master() {
    let (node, (first, pod)) = (Node::new(), safe_master("n1"));
    let worker = json!({"metadata": {"name": "worker"}});
    let second_page = [master("n2", None), safe_master("n3").0];
    node.serve(vec![list(&[first, worker], "more"), list(&second_page, ""), list(&[pod], "")]);
    let table = stdout(&node.command("status -A --kubeconfig admin.conf").assert().code(1));
    assert!(table.contains("\nn2: Unsafe: NoStatus") && table.contains("\nn3: Unsafe: NoDaemon"));
    assert!(table.ends_with("\nNot safe to reboot: n2, n3.\n"), "{table}");

    node.serve(vec![list(&[], "")]);
    node.command("status -A --kubeconfig admin.conf").assert().code(1);
}

#[test]
fn the_plugin_waits_through_errors_until_it_is_safe() {
    let (node, (safe, pod)) = (Node::new(), safe_master("n1"));
    let (away, unsafe_yet) = ((503, json!({})), list(&[master("n1", None)], ""));
    node.serve(vec![away, unsafe_yet, list(&[safe], ""), list(&[pod], "")]);
    std::os::unix::fs::symlink(binary("").get_program(), node.path("kubectl-checkpoints")).unwrap();
    let mut plugin = Command::new(node.path("kubectl-checkpoints"));
    plugin.env_clear().env("KUBECONFIG", node.path("admin.conf")).args(["--wait=1m", "-ojson"]);
    let all: Value = serde_json::from_str(&stdout(&plugin.assert().success())).unwrap();
    assert_eq!(json!([all["safeToReboot"], all["nodes"][0]["node"]]), json!([true, "n1"]));
}

#[test]
fn it_explains_itself() {
    for help in ["--help", "status --help"] {
        assert!(stdout(&binary(help).assert().success()).contains("Examples:"));
    }
    let version = format!("pod-checkpointer {}\n", env!("CARGO_PKG_VERSION"));
    binary("--version").assert().success().stdout(version);
    for shell in ["bash", "zsh", "fish"] {
        let script = stdout(&binary("completions").arg(shell).assert().success());
        assert!(script.contains("all-nodes"), "{shell}");
    }
}

struct Daemon(Child);

impl Drop for Daemon {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).unwrap();
    }
}

fn ask(address: SocketAddr, request: &str) -> String {
    let (mut stream, mut answer) = (TcpStream::connect(address).unwrap(), String::new());
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream.write_all(request.as_bytes()).unwrap();
    let end = stream.read_to_string(&mut answer).map_err(|error| error.kind());
    assert_ne!(end, Err(std::io::ErrorKind::WouldBlock), "the server keeps the connection");
    answer
}

#[test]
fn a_busy_port_is_logged_once_and_then_served_within_limits() {
    let (node, squatter) = (Node::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    let address = squatter.local_addr().unwrap();
    let flags = "--node-name=n1 --kubeconfig=kubelet.conf --log-format=json --listen-address";
    let mut command = node.command(&format!("{flags} {address}"));
    command.stdout(Stdio::null()).stderr(File::create(node.path("log")).unwrap());
    let _daemon = Daemon(command.spawn().unwrap());
    let log = || fs::read_to_string(node.path("log")).unwrap();
    let wait_for = |line| {
        let began = Instant::now();
        while !log().contains(line) {
            assert!(began.elapsed() < PATIENCE, "{}", log());
            std::thread::sleep(Duration::from_millis(20));
        }
    };
    wait_for("cannot serve metrics");
    std::thread::sleep(Duration::from_millis(1500));
    drop(squatter);
    wait_for("serving metrics");
    assert_eq!(log().matches("cannot serve metrics").count(), 1);
    assert!(log().lines().all(|line| serde_json::from_str::<Value>(line).is_ok()), "{}", log());

    let _idle = TcpStream::connect(address).unwrap();
    for (request, code, says) in [
        ("GET /healthz", 200, "ok"),
        ("GET /readyz", 503, "runtime"),
        ("GET /metrics", 200, "pod_checkpointer_leader 0\n"),
        ("GET /other", 404, "/metrics"),
        ("POST /metrics", 405, "GET"),
    ] {
        let answer = ask(address, &format!("{request} HTTP/1.1\r\n\r\n"));
        assert!(
            answer.starts_with(&format!("HTTP/1.1 {code}")) && answer.contains(says),
            "{answer}"
        );
    }
    let huge = format!("GET /healthz HTTP/1.1\r\nx: {}\r\n\r\n", "x".repeat(20 << 10));
    assert!(!ask(address, &huge).contains("200 OK"));
    assert!(!ask(address, "GET /healthz HTT").contains("200 OK"));
}

#[test]
fn the_plugin_shows_each_nodes_history_and_says_which_may_be_stale() {
    let (node, (mut first, pod)) = (Node::new(), safe_master("n1"));
    let row = json!({"id": "aaaaaaaaaa", "saved": "then", "verdict": "proven", "notes": [], "changes": ["a\u{1b}b"]});
    first["metadata"]["annotations"]["pod-checkpointer/history"] =
        json!({"kube-system/daemonset/web": [row]}).to_string().into();
    let answers = || {
        vec![
            (429, json!({})),
            list(&[first.clone(), master("n2", None)], ""),
            list(std::slice::from_ref(&pod), ""),
        ]
    };
    std::os::unix::fs::symlink(binary("").get_program(), node.path("kubectl-checkpoints")).unwrap();
    let history = |workload| {
        node.serve(answers());
        let mut plugin = Command::new(node.path("kubectl-checkpoints"));
        plugin.args(["history", workload, "--kubeconfig"]).arg(node.path("admin.conf")).assert()
    };
    let table = stdout(&history("web").success());
    assert!(table.starts_with("Node n1\nREVISION") && table.contains("  a\\u001bb\n"), "{table}");
    assert!(table.contains("Node n2\nWarning: NoStatus"), "{table}");
    assert!(stderr(&history("db").code(1)).contains("the nodes have kube-system/daemonset/web"));
}
