//! Starting, leading, resting and ending.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use rustix::process::Signal;

use crate::fake_api::{Call, Fault};
use crate::node::{Daemon, FIRST_KEY, Node, files, read};
use crate::{for_each, objects};

const CHECKPOINTER: &str = "pod-checkpointer";

/// Changes with any write to the store or the manifest folder, even of a temporary file.
fn stamps(node: &Node) -> Vec<(PathBuf, i64, i64)> {
    let files = ["store", "manifests"].map(|folder| files(&node.path(folder))).concat();
    let folders = files.iter().map(|file| file.parent().unwrap().to_owned());
    let paths = files.iter().cloned().chain(folders).chain([node.path("manifests")]);
    let stamp = |path: PathBuf| {
        let metadata = path.symlink_metadata().ok()?;
        Some((path, metadata.ctime(), metadata.ctime_nsec()))
    };
    paths.filter_map(stamp).collect()
}

/// Waits for a whole pass, at the pace of rest, with no write.
fn settled_stamps(node: &Node) -> Vec<(PathBuf, i64, i64)> {
    let mut last = (stamps(node), node.runtime.machine().polls, std::time::Instant::now());
    node.wait("the daemon is at rest", || {
        let (now, polls) = (stamps(node), node.runtime.machine().polls);
        if now != last.0 {
            last = (now, polls, std::time::Instant::now());
        }
        polls > last.1 && last.2.elapsed().as_secs() >= 3
    });
    last.0
}

pub(crate) fn start_daemon_set_copy(node: &Node) -> Daemon {
    node.spawn(&mut node.command(&[("--pod-name", "pod-checkpointer-abcde")]))
}

pub(crate) fn start_static_copy(node: &Node) -> Daemon {
    let workload = "kube-system/daemonset/pod-checkpointer";
    node.spawn(node.command(&[]).env("POD_CHECKPOINTER_STATIC_COPY", workload))
}

/// The DaemonSet's copy has saved and activated itself, and `web`.
pub(crate) fn installed() -> (Node, Daemon) {
    let node = Node::new();
    node.add_parent("web", FIRST_KEY);
    node.api.apply(&objects::plain_parent(CHECKPOINTER));
    node.runtime.run(&objects::plain_parent(CHECKPOINTER));
    let daemon = start_daemon_set_copy(&node);
    node.wait_for_key("web", FIRST_KEY);
    node.wait("its own checkpoint is active", || node.is_active());
    node.runtime.run(&node.manifests()[0]);
    (node, daemon)
}

#[test]
fn an_image_is_held_by_a_container_that_has_a_log() {
    let (node, _daemon) = installed();
    node.wait("the runtime accepts a hold", || !node.runtime.machine().holds.is_empty());
}

#[test]
fn the_static_copy_leads_only_while_the_other_does_not_run() {
    let (node, mut leader) = installed();
    let static_copy = start_static_copy(&node);
    for round in 1..=2 {
        node.hold("it waits", || static_copy.times_led() == round - 1);
        drop(leader);
        node.api.apply(&objects::secret("web", &format!("static {round}")));
        node.wait_for_key("web", &format!("static {round}"));
        assert_eq!(static_copy.times_led(), round);

        leader = start_daemon_set_copy(&node);
        node.wait("the DaemonSet's copy leads", || leader.times_led() == 1);
        assert_eq!(static_copy.log().matches("yielding").count(), round);
    }
}

#[test]
fn a_copy_that_cannot_reach_the_runtime_displaces_nobody() {
    let (node, leader) = installed();
    drop(leader);
    let static_copy = start_static_copy(&node);
    node.wait("the static copy leads", || static_copy.times_led() == 1);
    let socket = node.path("mistyped.sock");
    let flags = [("--container-runtime-endpoint", socket.to_str().unwrap())];
    let broken = node.spawn(&mut node.command(&flags));
    node.wait("it complains", || broken.log().contains("mistyped.sock"));
    node.hold("nobody yields", || !static_copy.log().contains("yielding"));
}

#[test]
fn an_uninstall_leaves_no_file_even_with_a_copy_waiting() {
    let (node, leader) = installed();
    let static_copy = start_static_copy(&node);
    node.hold("it waits", || static_copy.times_led() == 0);
    node.api.delete(&objects::plain_parent(CHECKPOINTER));
    node.wait("it has uninstalled", || leader.log().contains("nothing is left"));
    drop(leader);
    node.wait("the static copy has had the lock", || static_copy.log().contains("idle"));
    assert_eq!(stamps(&node).len(), 1, "{:?}\n{}", stamps(&node), node.logs());
}

#[test]
fn at_rest_and_through_restarts_it_writes_nothing() {
    let (node, mut daemon) = installed();
    node.wait("both are proven", || {
        ["web", CHECKPOINTER].iter().all(|w| !node.state(w)["status"]["lastKnownGood"].is_null())
    });
    let before = settled_stamps(&node);
    let (log, writes) = (daemon.log(), node.api.count(Call::Write));
    node.hold("it is silent", || daemon.log() == log && node.api.count(Call::Write) == writes);

    let _static_copy = start_static_copy(&node);
    for _ in 0..20 {
        drop(daemon);
        let watches = node.api.count(Call::Watch);
        daemon = start_daemon_set_copy(&node);
        node.wait("it leads", || daemon.times_led() == 1);
        node.wait("a copy has read all", || node.api.count(Call::Watch) >= watches + 2);
    }
    assert_eq!(settled_stamps(&node), before, "{}", node.logs());
    assert_eq!(node.api.count(Call::Token), 1);
}

#[test]
fn a_signal_ends_it_and_leaves_the_checkpoint_active() {
    for_each(&[Signal::TERM, Signal::INT], |signal| {
        let (node, daemon) = Node::with_web();
        drop(daemon);
        node.api.set_fault(Some(Fault::Hangs));
        node.runtime.machine().pods.clear();
        let mut leader = node.start();
        node.wait("the checkpoint is active", || node.is_active());
        let mut waiting = node.start();
        node.hold("the second copy waits", || waiting.times_led() == 0);

        for daemon in [&mut waiting, &mut leader] {
            daemon.signal(*signal);
            assert!(daemon.exit_status(&node).success(), "{}", node.logs());
        }
        assert_eq!(node.mounted("key").as_deref(), Some(FIRST_KEY));
    });
}

#[test]
fn a_bad_flag_or_folder_gives_one_line_and_a_failure() {
    let node = Node::new();
    let path = |name| node.path(name).to_str().unwrap().to_owned();
    fs::create_dir(node.path("newer")).unwrap();
    fs::write(node.path("newer/store.json"), r#"{"content": {"format": 2}}"#).unwrap();
    for (flag, value, cause) in [
        ("--trial-perod", "1m".to_owned(), "--trial-perod"),
        ("--trial-period", "60".to_owned(), "expected a duration"),
        ("--checkpoint-grace-period", "-1m".to_owned(), "expected a duration"),
        ("--handover-timeout", "0s".to_owned(), "more than zero"),
        ("--node-name", String::new(), "--node-name"),
        ("--container-runtime-endpoint", "cri.sock".to_owned(), "expected unix://"),
        ("--pod-manifest-path", path("absent"), "cannot use the manifest folder"),
        ("--pod-manifest-path", path("ca.crt"), "Not a directory"),
        ("--checkpoint-path", path("absent/store"), "cannot create"),
        ("--checkpoint-path", path("ca.crt"), "Not a directory"),
        ("--checkpoint-path", path(""), "is not a checkpoint store"),
        ("--checkpoint-path", path("manifests"), "manifest folder"),
        ("--checkpoint-path", path("newer"), "has format 2"),
        ("--lock-file", path("absent/lock"), "cannot open the lock file"),
    ] {
        let mut daemon = node.spawn(&mut node.command(&[(flag, &value)]));
        assert!(!daemon.exit_status(&node).success(), "{flag}={value}");
        let log = daemon.log();
        let is_clear = log.starts_with("error: ") && log.contains(cause);
        assert!(is_clear && log.lines().count() == 1, "{flag}={value}: {log}");
    }
    assert!(!node.path("store").exists());
}

#[test]
fn another_clusters_store_is_set_aside_and_never_activated() {
    let (mut node, daemon) = Node::with_web();
    drop(daemon);
    node.runtime.machine().pods.clear();
    node.join_another_cluster();
    node.api.set_fault(Some(Fault::Down));
    let daemon = node.start();
    node.wait("it says so", || daemon.log().contains("another cluster's"));
    node.hold("nothing is active", || !node.is_active());
    let kept = files(&node.path("store/previous-cluster"));
    assert!(kept.iter().any(|path| read(path) == FIRST_KEY), "{kept:?}");

    node.api.set_fault(None);
    node.add_parent("web", "the new cluster's");
    node.wait_for_key("web", "the new cluster's");
    assert_eq!(node.state("web")["revisions"].as_array().unwrap().len(), 1);
}

#[test]
fn a_new_node_under_the_same_authority_loses_nothing() {
    let (node, daemon) = Node::with_web();
    drop(daemon);
    node.runtime.machine().pods.clear();
    node.api.cluster().history.clear();
    node.api.cluster().node["metadata"]["uid"] = "another".into();
    // The second leader finds the new UID in the store's header.
    for _ in 0..2 {
        let daemon = node.start();
        node.wait("it leads", || daemon.times_led() == 1);
        node.wait("it says so", || node.state("web")["status"]["error"]["reason"] == "NodeDeleted");
        node.hold("it is kept", || node.saved_key("web").as_deref() == Some(FIRST_KEY));
    }
}

#[test]
fn a_damaged_revision_is_reported_and_skipped() {
    let (node, daemon) = Node::with_web();
    node.api.apply(&objects::secret("web", "newer"));
    node.wait_for_key("web", "newer");
    drop(daemon);
    let newer =
        files(&node.workload("web")).into_iter().find(|path| read(path) == "newer").unwrap();
    fs::write(&newer, "nEwer").unwrap();
    node.runtime.machine().pods.clear();
    node.api.set_fault(Some(Fault::Down));

    let daemon = node.start();
    node.wait("the checkpoint is active", || node.is_active());
    assert_eq!(node.mounted("key").as_deref(), Some(FIRST_KEY));
    assert!(daemon.log().contains("key is damaged"), "{}", daemon.log());
    node.api.set_fault(None);
    node.wait_for_key("web", "newer");
}

#[test]
fn a_slip_in_the_namespaces_erases_no_essential_checkpoint() {
    let (node, mut daemon) = Node::with_web();
    let mut vital = objects::plain_parent("vital");
    vital["metadata"]["annotations"]["pod-checkpointer/essential"] = "true".into();
    node.api.apply(&vital);
    node.runtime.run(&vital);
    node.wait("it is saved", || node.workload("vital").join("state.json").exists());
    daemon.signal(Signal::TERM);
    daemon.exit_status(&node);

    let _daemon = node.spawn(&mut node.command(&[("--namespaces", "monitoring")]));
    node.wait("the ordinary workload is erased", || !node.workload("web").exists());
    node.hold("the essential one stays", || node.workload("vital").exists());
}
