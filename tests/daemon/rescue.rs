//! The commands that need no API, with a daemon and without.

use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::{Command, Stdio};

use serde_json::Value;

use crate::fake_api::Fault;
use crate::life::{installed, start_static_copy};
use crate::node::{Daemon, FIRST_KEY, Node, files, read};
use crate::{for_each, objects};

const SECOND_KEY: &str = "the second key of web";

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Leader {
    Daemon,
    Nobody,
}

pub(crate) const BOTH: [Leader; 2] = [Leader::Daemon, Leader::Nobody];

impl Leader {
    pub(crate) fn keep(self, daemon: Daemon) -> Option<Daemon> {
        (self == Self::Daemon).then_some(daemon)
    }
}

/// Runs a command while a kubelet starts each new manifest. Gives its exit code and all it said.
pub(crate) fn run(node: &Node, words: &str) -> (i32, String) {
    let mut command = Command::new(assert_cmd::cargo::cargo_bin("pod-checkpointer"));
    command.args(words.split(' ')).current_dir(node.path("")).stdin(Stdio::null());
    command.args(["--pod-manifest-path=manifests", "--checkpoint-path=store", "--lock-file=lock"]);
    command.arg("--container-runtime-endpoint").arg(node.path("cri.sock"));
    let mut started = node.manifests();
    let mut child = node.spawn(&mut command);
    node.wait("the command ends", || {
        for manifest in node.manifests() {
            if !started.contains(&manifest) {
                node.runtime.run(&manifest);
                started.push(manifest);
            }
        }
        child.has_exited()
    });
    (child.exit_status(node).code().unwrap(), child.log())
}

#[track_caller]
pub(crate) fn succeeds(node: &Node, words: &str) -> String {
    let (code, said) = run(node, words);
    assert_eq!(code, 0, "{words}: {said}");
    said
}

#[track_caller]
pub(crate) fn fails(node: &Node, words: &str, cause: &str) {
    let (code, said) = run(node, words);
    assert!(code != 0 && said.contains(cause), "{words}: {code}: {said}");
}

fn revisions(node: &Node) -> Vec<String> {
    let state = node.state("web");
    let all = state["revisions"].as_array().unwrap().iter();
    all.map(|revision| revision["id"].as_str().unwrap().to_owned()).collect()
}

pub(crate) fn running(node: &Node) -> Vec<bool> {
    node.runtime.machine().pods.iter().map(|pod| pod.running).collect()
}

/// The first revision is proven. The parent has been replaced, and runs on a second.
fn rolled_out() -> (Node, Daemon) {
    let (node, daemon) = Node::with_web();
    let mut successor = objects::parent("web");
    successor["metadata"]["name"] = "web-fghij".into();
    successor["metadata"]["uid"] = "successor".into();
    successor["metadata"]["creationTimestamp"] = "2021-01-01T00:00:00Z".into();
    successor["spec"]["containers"][0]["image"] = "app:2".into();
    node.api.apply(&objects::secret("web", SECOND_KEY));
    node.wait_for_key("web", SECOND_KEY);
    node.api.apply(&successor);
    node.runtime.run(&successor);
    node.api.delete(&objects::parent("web"));
    node.runtime.machine().pods.remove(0);
    node.wait("the successor is proven", || {
        let (state, all) = (node.state("web"), revisions(&node));
        all.len() == 2 && state["status"]["lastKnownGood"] == all[1]
    });
    (node, daemon)
}

/// The API and the parent are gone, and the checkpoint runs.
pub(crate) fn standing_in() -> (Node, Daemon) {
    let (node, daemon) = Node::with_web();
    node.api.set_fault(Some(Fault::Down));
    node.runtime.machine().pods.clear();
    node.wait("it stands in", || node.is_active());
    node.runtime.run(&node.manifests()[0]);
    (node, daemon)
}

#[test]
fn history_names_what_changed_and_never_a_value() {
    let (node, daemon) = rolled_out();
    drop(daemon);
    let table = succeeds(&node, "history web");
    let json = succeeds(&node, "history kube-system/daemonset/web -o json");
    let rows = serde_json::from_str::<Value>(&json).unwrap()["revisions"].take();
    let changes =
        [r#"spec.containers[main].image: "app" -> "app:2""#, "Secret web, key key: changed"];
    assert_eq!(rows[1]["changes"], serde_json::json!(changes));
    let lines: Vec<&str> = table.lines().map(str::trim).collect();
    assert!(lines[1].starts_with(&revisions(&node)[0]) && lines[1].ends_with("proven"), "{table}");
    assert!(lines[2].ends_with("assigned, last known good") && lines[3..] == changes, "{table}");
    for key in [FIRST_KEY, SECOND_KEY] {
        let encoded = objects::secret("web", key)["data"]["key"].take();
        let mut values = [key, encoded.as_str().unwrap()].into_iter();
        assert!(!values.any(|value| table.contains(value) || json.contains(value)));
    }
}

#[test]
fn a_rollback_holds_until_it_is_released() {
    for_each(&BOTH, |leader| {
        let (node, daemon) = rolled_out();
        node.api.set_fault(Some(Fault::Down));
        let daemon = leader.keep(daemon);
        assert!(succeeds(&node, "rollback web").contains("serves"));
        assert_eq!(node.mounted("key").unwrap(), FIRST_KEY);
        assert_eq!(running(&node), [false, true], "the parent was in the checkpoint's way");
        assert!(succeeds(&node, "history web").contains("an operator rolled back from it"));

        drop(daemon);
        let _restarted = node.start();
        node.hold("it is pinned", || node.state("web")["state"]["name"] == "pinned");
        succeeds(&node, "rollback --release");
        assert_eq!(node.state("web")["state"]["name"], "standingIn");
    });
}

#[test]
fn a_rollback_pins_a_failed_revision_only_by_its_name() {
    let (node, daemon) = rolled_out();
    drop(daemon);
    let [good, failed] = revisions(&node).try_into().unwrap();
    succeeds(&node, "rollback web");
    succeeds(&node, "rollback --release");
    let saved = files(&node.workload("web").join("revisions").join(&good));
    fs::write(saved.iter().find(|path| path.ends_with("key")).unwrap(), "damaged").unwrap();

    let orders = read(&node.path("store/orders.json"));
    fails(&node, "rollback web --to last-known-good", &format!("revision {good} cannot be used"));
    fails(&node, "rollback web", "no whole revision that has not failed");
    assert_eq!(read(&node.path("store/orders.json")), orders);
    succeeds(&node, &format!("rollback web --to {failed}"));
    assert_eq!(node.mounted("key").unwrap(), SECOND_KEY);
}

#[test]
fn with_no_daemon_a_rollback_touches_no_other_workload_and_needs_no_runtime() {
    let (mut node, daemon) = Node::with_web();
    node.add_parent("other", "its key");
    node.wait_for_key("other", "its key");
    drop(daemon);
    node.runtime_server = None;
    let other = node.state("other");
    let said = succeeds(&node, &format!("rollback web --to {}", &revisions(&node)[0][..4]));
    assert!(said.contains("not known"), "{said}");
    assert_eq!((node.manifests().len(), node.mounted("key").unwrap()), (1, FIRST_KEY.into()));
    assert_eq!(node.state("other"), other);
}

#[test]
fn a_bad_order_names_its_cause_and_changes_nothing() {
    fails(&Node::new(), "pause", "there is no store");
    let (node, daemon) = installed();
    drop(daemon);
    let key = files(&node.workload("web")).into_iter().find(|path| path.ends_with("key"));
    fs::write(key.unwrap(), "damaged").unwrap();
    let contents = || files(&node.path("store")).iter().map(|f| fs::read(f).ok()).collect();
    let before: Vec<_> = contents();
    let damaged = format!("rollback web --to {}", revisions(&node)[0]);
    for (words, cause) in [
        ("history nope", "kube-system/daemonset/web"),
        ("rollback", "<WORKLOAD>"),
        ("rollback web --to zz", "has no revision \"zz\""),
        ("rollback web --to=", "has no revision \"\""),
        (&damaged, "is damaged"),
        ("rollback web", "no whole revision"),
        ("rollback pod-checkpointer", "static copy"),
        ("export pod-checkpointer --to out", "copy of the checkpointer"),
        ("export web --to out", "no whole revision"),
        ("purge", "nothing was erased"),
    ] {
        fails(&node, words, cause);
    }
    assert!(before == contents() && !node.path("out").exists());
}

#[test]
fn a_holder_of_the_lock_that_does_nothing_is_reported() {
    let (node, daemon) = Node::with_web();
    drop(daemon);
    let lock = File::open(node.path("lock")).unwrap();
    lock.lock().unwrap();
    fails(&node, "purge --yes --timeout 200ms", "did not give way");
    fails(&node, "rollback web --timeout 200ms", "the order stands");
    assert!(!node.is_active());
    drop(lock);
    let _daemon = node.start();
    node.wait("the next daemon follows the order", || node.is_active());
}

#[test]
fn an_export_needs_nothing_from_the_store_and_takes_the_checkpoints_place() {
    let (node, _daemon) = standing_in();
    for (folder, cause) in [
        ("manifests", "manifest folder"),
        ("store/out", "the store"),
        ("logs", "not empty"),
        ("no/such", "no/such"),
    ] {
        fails(&node, &format!("export web --to {folder}"), cause);
    }
    succeeds(&node, "export web --to out");
    let out = node.path("out");
    assert_eq!(out.metadata().unwrap().permissions().mode() & 0o777, 0o700);
    let yaml = read(&out.join("web.yaml"));
    assert!(!yaml.contains(FIRST_KEY) && !yaml.contains("pod-checkpointer/revision"), "{yaml}");
    let pod: Value = serde_saphyr::from_str(&yaml).unwrap();
    let volumes = pod["spec"]["volumes"].as_array().unwrap();
    assert_eq!(volumes.len(), node.manifests()[0]["spec"]["volumes"].as_array().unwrap().len());
    for path in volumes.iter().map(|volume| volume["hostPath"]["path"].as_str().unwrap()) {
        assert!(Path::new(path).starts_with(&out) && Path::new(path).exists(), "{path}");
    }
    assert_eq!(read(&out.join("files/volumes/tls/key")), FIRST_KEY);
    assert_eq!(read(&files(&out.join("live"))[0]), node.api.cluster().tokens[0]);

    let placed = node.path("manifests/web.yaml");
    fs::copy(out.join("web.yaml"), &placed).unwrap();
    node.wait("the checkpoint is stopped", || running(&node) == [false] && !node.is_active());
    node.hold("the export is left alone", || read(&placed) == yaml && !node.is_active());
    fails(&node, "rollback web", "web.yaml takes the place");
    fs::remove_file(placed).unwrap();
    node.wait("it stands in again", || node.is_active());
}

#[test]
fn a_pause_holds_over_a_restart() {
    for_each(&BOTH, |leader| {
        let (node, daemon) = standing_in();
        let daemon = leader.keep(daemon);
        succeeds(&node, "pause");
        assert_eq!((node.is_active(), running(&node)), (true, vec![true]));
        succeeds(&node, "pause --stop");
        assert_eq!((node.is_active(), running(&node)), (false, vec![false]));
        assert_eq!(node.state("web")["status"]["error"]["reason"], "Paused");
        succeeds(&node, "pause");
        fails(&node, "rollback web", "resume");

        drop(daemon);
        let _restarted = node.start();
        node.hold("nothing is activated", || !node.is_active());
        succeeds(&node, "resume");
        node.wait("it stands in again", || node.is_active());
    });
}

#[test]
fn a_stop_that_cannot_be_confirmed_is_a_failure() {
    let (mut node, daemon) = standing_in();
    drop(daemon);
    node.runtime_server = None;
    fails(&node, "pause --stop", "may still run");
    assert!(!node.is_active());
}

#[test]
fn a_purge_stops_a_checkpoint_only_when_forced() {
    for_each(&BOTH, |leader| {
        let (node, daemon) = standing_in();
        let _daemon = leader.keep(daemon);
        fs::write(node.path("manifests/etcd.yaml"), "kind: Pod").unwrap();
        fails(&node, "purge --yes", "stands in");
        assert!(node.is_active());
        succeeds(&node, "purge --force");
        assert_eq!(running(&node), [false]);
        assert_eq!(files(&node.path("manifests")), [node.path("manifests/etcd.yaml")]);
        assert_eq!(files(&node.path("store")), [] as [&Path; 0]);
        assert!(succeeds(&node, "purge").contains("nothing to erase"));
    });
}

#[test]
fn after_a_purge_neither_copy_saves_anything_again() {
    let (node, leader) = installed();
    let static_copy = start_static_copy(&node);
    succeeds(&node, "purge --yes");
    node.wait("both copies are idle", || {
        [&leader, &static_copy].iter().all(|copy| copy.log().contains("purged"))
    });
    assert_eq!(files(&node.path("store")), [] as [&Path; 0]);
    assert!(!node.is_active());
    assert_eq!(running(&node), [true, true, false], "only the static copy is stopped");
}

#[test]
fn a_purge_that_is_cut_short_leaves_the_daemon_working() {
    let (node, daemon) = Node::with_web();
    let announcement = File::open(node.path("lock.purge")).unwrap();
    announcement.lock().unwrap();
    node.wait("it yields", || daemon.log().contains("yielding"));
    drop(announcement);
    node.api.apply(&objects::secret("web", SECOND_KEY));
    node.wait_for_key("web", SECOND_KEY);
}
