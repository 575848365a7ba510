//! What `pivot` and `unpivot` check before they change anything, against a fake API. What they then
//! do depends on the kubelet, so the `e2e` crate tests it.
#![cfg(test)]

use std::collections::BTreeMap;
use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use assert_cmd::Command;
use serde_json::{Value, json};
use tempfile::TempDir;

const APISERVER: &str = include_str!("../src/commands/pivot/tests/kube-apiserver.yaml");
const DRY_RUN: &str = "pivot --dry-run --image=localhost/checkpointer:1";

#[derive(Default)]
struct Api {
    is_down: bool,
    daemon_sets: Vec<Value>,
    writes: Vec<String>,
}

impl Api {
    fn answer(&mut self, stream: &TcpStream) -> std::io::Result<()> {
        let mut reader = BufReader::new(stream);
        let lines = (&mut reader).lines().map_while(Result::ok);
        let head: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
        let length =
            head.iter().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
        let mut body = vec![0; length.unwrap_or(0)];
        reader.read_exact(&mut body)?;

        let failure = |code| (code, json!({"kind": "Status", "code": code, "message": "no"}));
        let addresses = json!([{"type": "InternalIP", "address": "192.0.2.11"}]);
        let request: Vec<&str> = head.iter().flat_map(|line| line.split(' ')).take(2).collect();
        let (code, body) = match request[..] {
            _ if self.is_down => failure(503),
            ["GET", "/api/v1/nodes/n1"] => {
                let status = json!({"addresses": addresses, "allocatable": {"memory": "8Gi"}});
                (200, json!({"metadata": {"name": "n1"}, "status": status}))
            }
            ["GET", path] if path.starts_with("/api/v1/nodes/") => failure(404),
            ["GET", "/apis/apps/v1/daemonsets?"] => (200, json!({"items": self.daemon_sets})),
            ["GET", _] => (200, json!({"items": []})),
            ["POST", path] if path.ends_with("?&dryRun=All") => {
                (201, serde_json::from_slice(&body)?)
            }
            _ => {
                self.writes.push(request.join(" "));
                failure(400)
            }
        };
        write!(reader.into_inner(), "HTTP/1.1 {code} \r\nconnection: close\r\n\r\n{body}")
    }
}

struct Node {
    root: TempDir,
    api: Arc<Mutex<Api>>,
}

impl Node {
    fn with(manifests: &[(&str, &str)]) -> Self {
        let node = Self { root: TempDir::new().unwrap(), api: Arc::default() };
        fs::create_dir(node.path("manifests")).unwrap();
        for (name, content) in manifests {
            fs::write(node.path("manifests").join(name), content).unwrap();
        }
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = format!("http://{}", listener.local_addr().unwrap());
        let kubeconfig = json!({
            "clusters": [{"name": "c", "cluster": {"server": server}}],
            "contexts": [{"name": "c", "context": {"cluster": "c"}}],
        });
        fs::write(node.path("admin.conf"), kubeconfig.to_string()).unwrap();
        let api = node.api.clone();
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let _client_may_leave = api.lock().unwrap().answer(&stream);
            }
        });
        node
    }

    fn path(&self, name: &str) -> PathBuf {
        self.root.path().join(name)
    }

    /// Gives the output of a success or the error of a failure.
    fn run(&self, words: &str) -> Result<String, String> {
        let mut command = Command::cargo_bin("pod-checkpointer").unwrap();
        command.env_clear().args(words.split(' ')).arg("--timeout=200ms");
        if !words.contains("--node-name") {
            command.arg("--node-name=n1");
        }
        for (flag, name) in [
            ("--kubeconfig", "admin.conf"),
            ("--pod-manifest-path", "manifests"),
            ("--checkpoint-path", "checkpoints"),
            ("--container-runtime-endpoint", "no-runtime.sock"),
        ] {
            command.arg(flag).arg(self.path(name));
        }
        let output = command.output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
    }

    fn run_harmlessly(&self, words: &str) -> Result<String, String> {
        let before = tree(self.root.path());
        let outcome = self.run(words);
        assert_eq!(tree(self.root.path()), before);
        assert_eq!(self.api.lock().unwrap().writes, [""; 0]);
        outcome
    }

    #[track_caller]
    fn refuses(&self, words: &str, cause: &str) {
        let error = self.run_harmlessly(words).unwrap_err();
        assert!(error.contains(cause), "{error}");
    }

    fn planned(&self) -> Vec<Value> {
        serde_saphyr::from_multiple(&self.run_harmlessly(DRY_RUN).unwrap()).unwrap()
    }
}

fn tree(folder: &Path) -> BTreeMap<PathBuf, Option<Vec<u8>>> {
    let mut found = BTreeMap::new();
    for path in fs::read_dir(folder).into_iter().flatten().map(|entry| entry.unwrap().path()) {
        found.extend(tree(&path));
        found.insert(path.clone(), fs::read(path).ok());
    }
    found
}

#[test]
fn a_dry_run_finds_components_by_content_and_leaves_the_rest() {
    let etcd = APISERVER.replace("kube-apiserver", "etcd");
    let node = Node::with(&[
        ("10-first", APISERVER),
        ("etcd.yaml", &etcd),
        (".kube-apiserver.yaml.swp", "{"),
        ("NOTES", "not: [a manifest"),
    ]);
    let names: Vec<Value> = node.planned().iter().map(|o| o["metadata"]["name"].clone()).collect();
    assert_eq!(names, ["pod-checkpointer", "kube-apiserver"]);
    let plan = node.run(DRY_RUN).unwrap();
    let (from, to) = (node.path("manifests/10-first"), node.path("pivot/backup/10-first"));
    assert!(plan.ends_with(&format!("# Move {} to {}\n", from.display(), to.display())), "{plan}");
    assert!(plan.contains("localhost/checkpointer:1"), "{plan}");
}

#[test]
fn a_daemon_set_surges_unless_it_is_told_not_to_or_two_pods_do_not_fit() {
    let plan = |yaml: &str, words: &str| {
        Node::with(&[("kube-apiserver.yaml", yaml)]).run_harmlessly(words).unwrap()
    };
    let signs = ["maxSurge: 1", "--permit-port-sharing", "readinessGates", "AdmissionPolicy"];
    let has = |plan: &str| signs.map(|sign| plan.contains(sign));
    assert_eq!(has(&plan(APISERVER, DRY_RUN)), [true; 4]);
    assert_eq!(has(&plan(APISERVER, &format!("{DRY_RUN} --no-port-sharing"))), [false; 4]);
    let too_large = plan(&APISERVER.replace("cpu: 250m", "memory: 9Gi"), DRY_RUN);
    assert_eq!(has(&too_large), [false; 4]);
    assert!(too_large.contains("too little memory"), "{too_large}");
}

#[test]
fn a_manifest_means_the_same_however_it_was_saved() {
    let planned = |text: &str| Node::with(&[("kube-apiserver.yaml", text)]).planned().remove(1);
    let json = serde_saphyr::from_str::<Value>(APISERVER).unwrap().to_string();
    let expected = planned(APISERVER);
    for text in [json, format!("\u{feff}---\n{APISERVER}---\n"), APISERVER.replace('\n', "\r\n")] {
        assert_eq!(planned(&text), expected);
    }
}

#[test]
fn a_manifest_that_cannot_be_pivoted_is_named() {
    for (text, cause) in [
        (APISERVER.replace("  containers:", "  containers: ["), "kube-apiserver.yaml:"),
        (String::new(), "kube-apiserver.yaml"),
        (APISERVER.replace("hostNetwork: true", "hostNetwork: 3"), "spec.hostNetwork"),
        (APISERVER.replace("hostNetwork: true", "restartPolicy: Never"), "cannot be checkpointed"),
        (APISERVER.replace("kind: Pod", "kind: DaemonSet"), "one Pod"),
        (format!("{APISERVER}---\n{APISERVER}"), "one Pod"),
    ] {
        Node::with(&[("kube-apiserver.yaml", &text)]).refuses(DRY_RUN, cause);
    }
    Node::with(&[("a.yaml", APISERVER), ("a.yaml.bak", APISERVER)]).refuses(DRY_RUN, "a.yaml.bak");
    Node::with(&[]).refuses(DRY_RUN, "no static control plane");
    Node::with(&[]).refuses("unpivot", "no control plane");
}

#[test]
fn a_pod_that_needs_a_pull_secret_is_refused_unless_it_says_otherwise() {
    let private = APISERVER.replace("hostNetwork: true", "imagePullSecrets: [{name: registry}]");
    Node::with(&[("kube-apiserver.yaml", &private)]).refuses(DRY_RUN, "PullSecretNeeded");
    let optional = "  annotations:\n    pod-checkpointer/pull-secrets-optional: \"true\"\n";
    Node::with(&[("kube-apiserver.yaml", &private.replace("  annotations:\n", optional))])
        .planned();
}

#[test]
fn nothing_changes_unless_the_api_the_node_and_the_checkpointer_are_there() {
    let node = Node::with(&[("kube-apiserver.yaml", APISERVER)]);
    node.refuses("pivot", "--image");
    node.refuses("pivot --image=a;b", "not an image's name");
    node.refuses("pivot --image=i", "no CRI v1 runtime");
    node.refuses("pivot --node-name=n2", "has no node n2");
    node.refuses("pivot --node-name=../n1", "not a valid Kubernetes name");
    node.refuses(&format!("pivot --pivot-path={}", node.path("manifests/x").display()), "outside");

    node.api.lock().unwrap().daemon_sets = node.planned();
    node.refuses("pivot --dry-run", "the checkpointer does not work");
    node.api.lock().unwrap().is_down = true;
    node.refuses("pivot", "is not ready");
    node.refuses("unpivot", "is not ready");
}

#[test]
fn a_master_joins_a_daemon_set_that_differs_unless_that_would_advertise_another_address() {
    let first = Node::with(&[("kube-apiserver.yaml", APISERVER)]).planned();
    let joining = |yaml: &str| {
        let node = Node::with(&[("kube-apiserver.yaml", yaml)]);
        node.api.lock().unwrap().daemon_sets = first.clone();
        node
    };
    let second = joining(&APISERVER.replace("250m", "300m"));
    // A dry run would stop at the checkpointer, which does not run here.
    second.api.lock().unwrap().daemon_sets.remove(0);
    let plan = second.run_harmlessly(DRY_RUN).unwrap();
    let difference = "# + spec.containers[kube-apiserver].resources.requests.cpu: 250m\n\
                      # - spec.containers[kube-apiserver].resources.requests.cpu: 300m\n";
    assert!(plan.contains(difference), "{plan}");
    assert_eq!(second.planned()[1], first[1]);

    joining(&APISERVER.replace("advertise-address=192.0.2.11", "advertise-address=192.0.2.99"))
        .refuses("pivot", "it advertises 192.0.2.99");
}

#[test]
fn the_checkpointer_is_installed_with_this_nodes_socket() {
    let node = Node::with(&[("kube-apiserver.yaml", APISERVER)]);
    let spec = node.planned().remove(0)["spec"]["template"]["spec"].take();
    let flag = format!("--container-runtime-endpoint={}", node.path("no-runtime.sock").display());
    assert_eq!(spec["containers"][0]["args"], json!([flag]));
    assert_eq!(spec["volumes"][4]["hostPath"]["path"], json!(node.root.path()));
}

#[test]
fn an_installers_daemon_set_is_used_unless_it_could_never_be_scheduled() {
    let node = Node::with(&[("kube-apiserver.yaml", APISERVER)]);
    let mut theirs = node.planned().remove(1);
    theirs["metadata"] = json!({"name": "theirs", "namespace": "kube-system"});
    node.api.lock().unwrap().daemon_sets = vec![theirs.clone()];
    assert!(node.run_harmlessly(DRY_RUN).unwrap().contains("# Use kube-system/daemonset/theirs"));

    let template = &mut theirs["spec"]["template"];
    template["spec"]["containers"][0]["ports"] = json!([{"containerPort": 6443}]);
    node.api.lock().unwrap().daemon_sets = vec![theirs.clone()];
    node.refuses(DRY_RUN, "both declare port 6443");

    theirs["spec"]["template"]["metadata"]["annotations"] = json!({});
    theirs["metadata"]["name"] = "kube-apiserver".into();
    node.api.lock().unwrap().daemon_sets = vec![theirs];
    node.refuses(DRY_RUN, "does not ask to be checkpointed");
}

#[test]
fn unpivot_fails_if_a_component_is_missing() {
    let node = Node::with(&[("kube-apiserver.yaml", APISERVER)]);
    node.refuses("unpivot", "kube-scheduler has no checkpoint here");
}

#[test]
fn only_one_run_at_a_time() {
    let node = Node::with(&[("kube-apiserver.yaml", APISERVER)]);
    let folder = fs::File::open(node.path("manifests")).unwrap();
    folder.lock().unwrap();
    node.refuses("unpivot", "another pivot or unpivot");
}

#[test]
fn a_run_that_was_cut_short_and_left_no_api_gets_its_manifest_back() {
    let node = Node::with(&[]);
    fs::create_dir_all(node.path("pivot/unfinished")).unwrap();
    fs::write(node.path("pivot/unfinished/api.yaml"), APISERVER).unwrap();
    node.api.lock().unwrap().is_down = true;
    node.refuses(DRY_RUN, "is not ready");
    node.run("pivot").unwrap_err();
    assert_eq!(fs::read_to_string(node.path("manifests/api.yaml")).unwrap(), APISERVER);
}
