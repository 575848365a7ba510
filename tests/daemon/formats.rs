//! Stores that earlier releases wrote. Never edit a sample: a failure here is a node that would not
//! recover after an upgrade.

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;

use assert_cmd::Command;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::node::Node;

/// Git keeps neither modes nor empty folders, so a sample is one document, by path.
#[derive(Deserialize)]
#[serde(untagged)]
enum Entry {
    Link { link: String },
    File { mode: String, text: String },
    Folder { mode: String },
}

fn unpack(sample: &str, store: &Path) {
    fs::create_dir(store).unwrap();
    for (path, entry) in serde_json::from_str::<BTreeMap<String, Entry>>(sample).unwrap() {
        let path = store.join(path);
        let set = |mode: &str| {
            fs::set_permissions(
                &path,
                Permissions::from_mode(u32::from_str_radix(mode, 8).unwrap()),
            )
        };
        let unpacked = match entry {
            Entry::Link { link } => symlink(link, &path),
            Entry::File { mode, text } => fs::write(&path, text).and_then(|()| set(&mode)),
            Entry::Folder { mode } => fs::create_dir(&path).and_then(|()| set(&mode)),
        };
        unpacked.unwrap();
    }
}

#[test]
fn format_1_opens_whole_and_is_activated() {
    let node = Node::new();
    let store = node.path("store");
    unpack(include_str!("../formats/1/store.json"), &store);
    fs::remove_file(node.path("kubeconfig")).unwrap();
    let daemon = node.start();
    node.wait("the checkpoint is active", || node.is_active());
    node.hold("nothing is damaged", || {
        !["damaged", "missing", "ignored"].iter().any(|word| daemon.log().contains(word))
    });

    let expected =
        include_str!("../formats/1/manifest.json").replace("STORE", store.to_str().unwrap());
    assert_eq!(node.manifests(), [serde_json::from_str::<Value>(&expected).unwrap()]);
    assert!(node.path("manifests/kube-system-web-fc9df25885.json").exists());
    assert_eq!(node.mounted("key").unwrap(), "the first key of web");
    assert!(node.mounted("value").unwrap().ends_with(".signature"));

    let state = node.state("web");
    assert_eq!(state["state"], json!({"name": "pinned", "revision": "fc9df25885"}));
    assert_eq!(state["revisions"][0]["proven"], true);
    assert_eq!(state["revisions"][1]["failure"]["why"], "it did not serve within 2s");
    assert_eq!(node.saved_key("web").unwrap(), "the second key of web");

    let variables = "revisions/fc9df25885/files/environments/main/variables.json";
    let mut launcher = Command::cargo_bin("pod-checkpointer").unwrap();
    launcher.arg("__launch").arg(node.workload("web").join(variables)).args(["printenv", "KEY"]);
    launcher.assert().success().stdout("the first key of web\n");
}
