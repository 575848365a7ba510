//! `backup` and `restore`. That a restored node boots is for the `e2e` crate.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use assert_cmd::Command;
use serde_json::json;
use sha2::{Digest, Sha256};
use tempfile::TempDir;

use crate::node::{Daemon, Node, files, read};
use crate::objects;
use crate::rescue::{fails, run, succeeds};

const APISERVER: &str = "kube-apiserver";
const BACKUP: &str = "backup --kubelet-root-dir=kubelet --to=master.tar";
const WARNING: &str = "EncryptionKeyNotBackedUp";
/// Never edit it: a failure with it is a backup that could not be restored after an upgrade.
const SAMPLE: &[u8] = include_bytes!("../formats/backup-1.tar");

fn encryption_config(keys: &[&str]) -> String {
    let keys: Vec<_> = keys.iter().map(|key| json!({"name": "key", "secret": key})).collect();
    json!({"resources": [{"providers": [{"aescbc": {"keys": keys}}, {"identity": {}}]}]})
        .to_string()
}

fn rotate(node: &Node, keys: &[&str]) {
    node.api.apply(&objects::secret(APISERVER, &encryption_config(keys)));
    node.wait_for_key(APISERVER, &encryption_config(keys));
}

/// `web` is not essential. The apiserver mounts `host`, and has its key in a Secret.
fn master() -> (Node, Daemon) {
    let (node, daemon) = Node::with_web();
    for (path, text) in [
        ("host/pki/ca.key", "the authority's key"),
        ("host/etcd/member/snap/db", "etcd's data"),
        ("kubelet/config.yaml", "the kubelet's configuration"),
        ("kubelet/pods/volume", "a pod's volume"),
    ] {
        fs::create_dir_all(node.path(path).parent().unwrap()).unwrap();
        fs::write(node.path(path), text).unwrap();
    }
    symlink("ca.key", node.path("host/pki/current.key")).unwrap();
    let mut pod = objects::parent(APISERVER);
    pod["spec"]["containers"][0]["command"] =
        json!([APISERVER, "--encryption-provider-config=/tls/key"]);
    for (name, path) in [("host", node.path("host")), ("system", "/usr/share".into())] {
        let volumes = pod["spec"]["volumes"].as_array_mut().unwrap();
        volumes.push(json!({"name": name, "hostPath": {"path": path}}));
    }
    node.api.apply(&pod);
    rotate(&node, &["first"]);
    (node, daemon)
}

fn restore(root: &Path, flags: &[&str], archive: &[u8]) -> (bool, String) {
    let mut command = Command::cargo_bin("pod-checkpointer").unwrap();
    command.args(["restore", "--from=-", "--root"]).arg(root).args(flags).write_stdin(archive);
    let output = command.output().unwrap();
    (output.status.success(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

fn tree(folder: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    files(folder).into_iter().map(|path| (path.clone(), fs::read(path).unwrap())).collect()
}

#[test]
fn a_lost_disk_is_restored_with_what_a_boot_needs_and_no_more() {
    let (node, daemon) = master();
    let said = succeeds(&node, BACKUP);
    for left_out in ["etcd's data", "the images: app", "/usr/share: it is the operating system's"] {
        assert!(said.contains(left_out), "{said}");
    }
    assert_eq!(node.path("master.tar").metadata().unwrap().permissions().mode() & 0o777, 0o600);
    fs::write(node.path("host/pki/ca.key"), "another key").unwrap();
    fails(&node, "restore --from=master.tar --force", "a checkpointer runs here");

    drop(daemon);
    for folder in ["store", "manifests", "host", "kubelet"] {
        fs::remove_dir_all(node.path(folder)).unwrap();
    }
    let plan = succeeds(&node, "restore --from=master.tar --dry-run");
    assert!(plan.contains("host/pki/ca.key") && !node.path("host").exists(), "{plan}");
    succeeds(&node, "restore --from=master.tar");
    assert_eq!(read(&node.path("host/pki/ca.key")), "the authority's key");
    assert_eq!(fs::read_link(node.path("host/pki/current.key")).unwrap(), Path::new("ca.key"));
    assert_eq!(files(&node.path("kubelet")), [node.path("kubelet/config.yaml")]);
    assert!(!node.path("host/etcd/member").exists() && !node.workload("web").exists());
    assert!(succeeds(&node, "restore --from=master.tar").contains("Wrote 0 paths"));

    fs::remove_file(node.path("kubeconfig")).unwrap();
    let _daemon = node.start();
    node.wait("the checkpoint is active", || node.is_active());
    assert_eq!(node.mounted("key").unwrap(), encryption_config(&["first"]));
}

#[test]
fn status_warns_of_each_encryption_key_until_a_backup_holds_it() {
    let (node, _daemon) = master();
    let warns = || run(&node, "status").1.contains(WARNING);
    assert!(warns());
    fails(&node, "backup --to=absent/master.tar", "cannot write");
    fails(&node, "backup --to=store/master.tar", "which the daemon may erase");
    assert!(warns());
    succeeds(&node, BACKUP);
    assert!(!warns());
    rotate(&node, &["first", "second"]);
    assert!(warns());
    succeeds(&node, BACKUP);
    rotate(&node, &["second", "first"]);
    assert!(!warns());
}

#[test]
fn a_backup_to_standard_output_is_the_archive_alone_and_leaves_out_what_is_excluded() {
    let (node, _daemon) = master();
    let mut backup = Command::cargo_bin("pod-checkpointer").unwrap();
    backup.current_dir(node.path("")).args(BACKUP.replace("master.tar", "-").split(' '));
    backup.args(["--checkpoint-path=store", "--pod-manifest-path=manifests", "--exclude=host/pki"]);
    let (archive, root) = (backup.unwrap().stdout, TempDir::new().unwrap());
    assert!(restore(root.path(), &[], &archive).0);
    let restored = |name| root.path().join(node.path(name).strip_prefix("/").unwrap()).exists();
    assert!(restored("kubelet/config.yaml") && restored("host") && !restored("host/pki"));
}

#[test]
fn format_1_is_restored_whole() {
    let root = TempDir::new().unwrap();
    let (success, said) = restore(root.path(), &[], SAMPLE);
    assert!(success && said.contains("master-1") && !said.contains("warning"), "{said}");
    let top = root.path().join("etc/kubernetes");
    assert_eq!(read(&top.join("pki/current.key")), "a made-up key");
    assert_eq!(files(&top.join("manifests")).len(), 2);

    let mut command = Command::cargo_bin("pod-checkpointer").unwrap();
    command.current_dir(&top).args(["history", "web", "--checkpoint-path=checkpoints"]);
    let history = String::from_utf8(command.arg("--pod-manifest-path=manifests").unwrap().stdout);
    let history = history.unwrap();
    assert!(
        history.contains("last known good, active") && !history.contains("damaged"),
        "{history}"
    );
}

#[test]
fn what_differs_is_overwritten_only_by_force_and_never_through_a_link() {
    let root = TempDir::new().unwrap();
    let (pki, outside) = (root.path().join("etc/kubernetes/pki"), root.path().join("outside"));
    fs::create_dir_all(&pki).unwrap();
    fs::write(&outside, "someone else's").unwrap();
    fs::write(pki.join("other.key"), "not in the backup").unwrap();
    symlink(&outside, pki.join("ca.key")).unwrap();
    let before = tree(root.path());
    for flags in [&[][..], &["--dry-run"]] {
        let (success, said) = restore(root.path(), flags, SAMPLE);
        assert!(!success && said.contains(&format!("differs: {}/ca.key", pki.display())), "{said}");
    }
    assert!(restore(root.path(), &["--force", "--dry-run"], SAMPLE).0);
    assert_eq!(tree(root.path()), before);

    assert!(restore(root.path(), &["--force"], SAMPLE).0);
    assert_eq!(read(&pki.join("ca.key")), "a made-up key");
    assert_eq!(
        [read(&outside), read(&pki.join("other.key"))],
        ["someone else's", "not in the backup"]
    );
}

#[test]
fn a_backup_that_cannot_be_used_changes_nothing() {
    let mut newer = SAMPLE[..SAMPLE.len() - 65].to_vec();
    let format = newer.windows(11).position(|text| text == b"\"format\": 1").unwrap();
    newer[format + 10] = b'2';
    newer.extend((hex::encode(Sha256::digest(&newer)) + "\n").bytes());

    let (root, elsewhere) = (TempDir::new().unwrap(), TempDir::new().unwrap());
    let refuses = |flags: &[&str], archive: &[u8], cause: &str| {
        let (success, said) = restore(root.path(), flags, archive);
        assert!(!success && said.contains(cause), "{said}");
        assert!(files(root.path()).iter().all(|file| file.is_symlink()));
    };
    refuses(&[], &SAMPLE[..SAMPLE.len() / 2], "damaged");
    refuses(&[], b"", "not a backup");
    refuses(&[], &newer, "it has format 2");
    refuses(&["--checkpoint-path=/elsewhere"], SAMPLE, "cannot be restored to others");
    symlink(elsewhere.path(), root.path().join("etc")).unwrap();
    refuses(&[], SAMPLE, "a link leads");
    assert!(files(elsewhere.path()).is_empty());
}
