//! Taking a node over from bootkube's checkpointer.

use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::fake_api::Fault;
use crate::life::start_daemon_set_copy;
use crate::node::{FIRST_KEY, Node, files, read};
use crate::rescue::succeeds;
use crate::{for_each, objects};

const OLD_KEY: &str = "the key that bootkube saved";

fn write(path: &Path, content: impl AsRef<[u8]>) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, content).unwrap();
}

/// The checkpoint of [`objects::pod`], with its files on the node.
fn checkpoint(node: &Node, workload: &str) -> Value {
    let parent = objects::pod(workload);
    let name = parent["metadata"]["name"].as_str().unwrap();
    let mut spec = parent["spec"].clone();
    spec["containers"][0]["ports"] = json!([{"containerPort": 443, "hostPort": 443}]);
    let folders = [("checkpoint-secrets", "tls"), ("checkpoint-configmaps", "config")];
    let folders = folders.map(|(kind, object)| format!("{kind}/kube-system/{name}/{object}"));
    let key = node.path(&folders[0]).join("key");
    write(&key, OLD_KEY);
    fs::set_permissions(key, fs::Permissions::from_mode(0o600)).unwrap();
    write(&node.path(&folders[1]).join("deep/bytes"), [0xff, 0]);
    spec["volumes"] = json!([
        {"name": "tls", "hostPath": {"path": format!("/etc/kubernetes/{}", folders[0])}},
        {"name": "config", "hostPath": {"path": format!("/etc/kubernetes/{}", folders[1])}},
        {"name": "host", "hostPath": {"path": node.path("host")}},
    ]);
    let metadata = json!({
        "name": name,
        "namespace": "kube-system",
        "labels": {"pod-template-generation": "1"},
        "annotations": {"checkpointer.alpha.coreos.com/checkpoint-of": name},
        "ownerReferences": [{"kind": "Pod", "name": name, "uid": parent["metadata"]["uid"]}],
    });
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})
}

fn place(node: &Node, folder: &str, pod: &Value) -> PathBuf {
    let name = pod["metadata"]["name"].as_str().unwrap();
    let path = node.path(folder).join(format!("kube-system-{name}.json"));
    write(&path, pod.to_string());
    path
}

#[test]
fn its_checkpoints_are_imported_whole_with_no_api_and_stand_in() {
    for_each(&[&["inactive-manifests"][..], &["inactive-manifests", "manifests"]], |folders| {
        let node = Node::new();
        node.api.set_fault(Some(Fault::Down));
        let pod = checkpoint(&node, "web");
        let placed: Vec<_> = folders.iter().map(|folder| place(&node, folder, &pod)).collect();
        let _daemon = node.start();
        node.wait("ours alone is active", || {
            let theirs_is_gone = placed.get(1).is_some_and(|active| !active.exists());
            assert!(!theirs_is_gone || node.is_active(), "nothing would start at boot");
            node.mounted("key").as_deref() == Some(OLD_KEY) && node.manifests().len() == 1
        });

        let (state, spec) = (node.state("web"), node.manifests()[0]["spec"].take());
        assert_eq!(state["revisions"].as_array().unwrap().len(), 1);
        assert_eq!(state["revisions"][0]["proven"], false);
        assert_eq!(spec["containers"][0]["ports"], Value::Null);
        assert_eq!(spec["volumes"][0], pod["spec"]["volumes"][2]);
        let stored = files(&node.workload("web"));
        let file = |name| stored.iter().find(|path| path.ends_with(name)).unwrap();
        assert_eq!(fs::read(file("config/deep/bytes")).unwrap(), [0xff, 0]);
        assert_eq!(file("tls/key").metadata().unwrap().permissions().mode() & 0o777, 0o600);
        assert_eq!(read(&placed[0]), pod.to_string());
    });
}

#[test]
fn an_import_is_older_than_the_parents_revision_and_happens_once() {
    let node = Node::new();
    let mut pod = checkpoint(&node, "web");
    // Only the API can then say which workload it is.
    pod["metadata"]["labels"].take();
    place(&node, "inactive-manifests", &pod);
    node.api.apply(&objects::secret("web", FIRST_KEY));
    node.api.apply(&objects::parent("web"));
    let daemon = node.start();
    node.wait_for_key("web", FIRST_KEY);
    assert!(succeeds(&node, "history web").contains("Secret tls, key key: removed"));

    node.api.delete(&objects::parent("web"));
    let is_erased = || files(&node.path("store/workloads")).is_empty();
    node.wait("it is erased", is_erased);
    drop(daemon);
    let _daemon = node.start();
    node.hold("it stays erased", is_erased);

    succeeds(&node, "purge --yes");
    for folder in ["inactive-manifests", "checkpoint-secrets", "checkpoint-configmaps"] {
        assert_eq!(files(&node.path(folder)), [] as [&Path; 0]);
    }
}

#[test]
fn forget_takes_bootkubes_files_of_that_workload_and_of_no_other() {
    let node = Node::new();
    node.api.set_fault(Some(Fault::Down));
    for name in ["web", "other"] {
        place(&node, "inactive-manifests", &checkpoint(&node, name));
    }
    let _daemon = node.start();
    node.wait("both are imported", || node.manifests().len() == 2);
    succeeds(&node, "forget web --yes");
    for folder in ["inactive-manifests", "checkpoint-secrets"] {
        let left = files(&node.path(folder));
        let is_others = |path: &PathBuf| path.to_str().unwrap().contains("other-");
        assert!(!left.is_empty() && left.iter().all(is_others), "{left:?}");
    }
}

#[test]
fn what_cannot_be_imported_stays_and_stops_nothing_else() {
    let node = Node::new();
    node.api.set_fault(Some(Fault::Down));
    let mut needs_the_api = checkpoint(&node, "variable");
    needs_the_api["spec"]["containers"][0]["envFrom"] = json!([{"secretRef": {"name": "unsaved"}}]);
    let lost = checkpoint(&node, "lost");
    fs::remove_dir_all(node.path("checkpoint-secrets/kube-system/lost-abcde")).unwrap();
    let mut misshapen = checkpoint(&node, "misshapen");
    misshapen["spec"]["containers"] = "none".into();
    let bad = [needs_the_api, lost, misshapen].map(|pod| place(&node, "manifests", &pod));
    let torn = node.path("inactive-manifests/kube-system-torn-abcde.json");
    write(&torn, "{\"kind\": ");
    place(&node, "inactive-manifests", &checkpoint(&node, "web"));

    let daemon = node.start();
    node.wait_for_key("web", OLD_KEY);
    node.hold("they stay", || bad.iter().all(|path| path.exists()));
    for path in bad.iter().chain([&torn]) {
        assert!(daemon.log().contains(&format!("{} stays", path.display())), "{}", daemon.log());
    }
    assert_eq!(fs::read_dir(node.path("store/workloads")).unwrap().count(), 1);
}

#[test]
fn its_static_copy_is_restarted_for_the_lock_and_removed_only_once_ours_runs() {
    let node = Node::new();
    let mut theirs = checkpoint(&node, "pod-checkpointer");
    theirs["spec"]["containers"][0]["command"] = json!(["/checkpoint"]);
    place(&node, "inactive-manifests", &theirs);
    let active = place(&node, "manifests", &theirs);
    let lock = File::create(node.path("lock")).unwrap();
    lock.lock().unwrap();
    node.api.apply(&objects::plain_parent("pod-checkpointer"));
    node.runtime.run(&objects::plain_parent("pod-checkpointer"));

    let _daemon = start_daemon_set_copy(&node);
    node.wait("its manifest changes", || node.manifests()[0] != theirs);
    assert_eq!(node.manifests()[0]["spec"], theirs["spec"]);
    assert!(!node.path("store").exists());
    drop(lock);
    node.wait("our static copy is active", || node.manifests().len() == 2);
    node.hold("theirs stays", || active.exists());
    let ours = node.manifests().into_iter().find(|pod| pod["spec"] != theirs["spec"]).unwrap();
    assert_eq!(ours["spec"]["containers"][0]["command"], json!(["run"]));
    node.runtime.run(&ours);
    node.wait("theirs is removed", || !active.exists());
}

#[test]
fn its_flags_work_with_one_dash_and_its_kubeconfig_with_no_named_context() {
    let node = Node::new();
    let mut kubeconfig: Value = serde_json::from_str(&read(&node.path("kubeconfig"))).unwrap();
    kubeconfig.as_object_mut().unwrap().remove("current-context");
    kubeconfig["contexts"][0].as_object_mut().unwrap().remove("name");
    write(&node.path("kubeconfig"), kubeconfig.to_string());
    node.add_parent("web", FIRST_KEY);
    let usual = node.command(&[("--runtime-request-timeout", "2m")]);
    let mut command = std::process::Command::new(usual.get_program());
    command.args(["-v", "4", "-logtostderr", "--stderrthreshold=INFO"]);
    for flag in usual.get_args().map(|flag| flag.to_str().unwrap()) {
        command.args(flag[1..].splitn(2, '='));
    }
    let _daemon = node.spawn(&mut command);
    node.wait_for_key("web", FIRST_KEY);
}
