//! Whatever the apiserver does: a checkpoint is activated, nothing is erased, the daemon catches up.

use std::fs;
use std::time::{Duration, Instant};

use crate::fake_api::{Call, Fault};
use crate::node::{FIRST_KEY, Node};
use crate::{for_each, objects};

/// Each leaves the daemon with no list of pods.
const BLINDING: [Fault; 15] = [
    Fault::Down,
    Fault::Mute,
    Fault::Hangs,
    Fault::Refuses(401),
    Fault::Refuses(403),
    Fault::Refuses(410),
    Fault::Refuses(429),
    Fault::Refuses(500),
    Fault::RefusesLists(403),
    Fault::RefusesLists(404),
    Fault::RefusesLists(429),
    Fault::RefusesLists(500),
    Fault::CutsBetweenPages(410),
    Fault::CutsBetweenPages(500),
    Fault::CutsListShort,
];

#[track_caller]
fn assert_stands_in(node: &Node) {
    node.wait("the checkpoint is active", || node.is_active());
    node.hold("it is active on its files", || node.mounted("key").as_deref() == Some(FIRST_KEY));
}

#[test]
fn a_node_recovers_at_boot_and_catches_up() {
    for_each(&BLINDING, |fault| {
        let (node, daemon) = Node::with_web();
        drop(daemon);
        node.runtime.machine().pods.clear();
        node.api.set_fault(Some(*fault));
        let _daemon = node.start();
        assert_stands_in(&node);

        node.api.apply(&objects::secret("web", "rotated"));
        node.runtime.run(&objects::parent("web"));
        node.api.set_fault(None);
        node.wait_for_key("web", "rotated");
        node.wait("the parent has taken over", || !node.is_active());
    });
}

#[test]
fn a_deletion_counts_only_once_a_whole_list_shows_it() {
    for_each(&BLINDING, |fault| {
        let (node, _daemon) = Node::with_web();
        node.api.set_fault(Some(*fault));
        let calls = node.api.cluster().calls.len();
        node.wait("the daemon has met the fault", || node.api.cluster().calls.len() > calls);
        node.api.delete(&objects::parent("web"));
        node.runtime.machine().pods.clear();
        assert_stands_in(&node);

        node.api.set_fault(None);
        node.wait("web is erased", || !node.workload("web").exists());
        assert!(!node.is_active());
    });
}

#[test]
fn watches_that_end_at_once_make_it_poll_ever_more_slowly() {
    for_each(&[Fault::WatchesEndAtOnce, Fault::WatchesExpire], |fault| {
        let (node, _daemon) = Node::with_web();
        let (began, before) = (Instant::now(), node.api.count(Call::Watch));
        node.api.set_fault(Some(*fault));
        node.hold("web is on standby", || node.workload("web").exists() && !node.is_active());
        node.api.apply(&objects::secret("web", "rotated"));
        node.wait_for_key("web", "rotated");

        // Each of the two watches waits at least 80 ms, and twice as long each time after.
        let doublings = (began.elapsed().as_millis() / 80 + 1).ilog2() as usize;
        let watches = node.api.count(Call::Watch) - before;
        assert!(watches <= 2 * (doublings + 3), "{watches} watches in {:?}", began.elapsed());
    });
}

fn with_silent_watches() -> (Node, crate::node::Daemon) {
    let (node, daemon) = Node::with_web();
    let watches = node.api.count(Call::Watch);
    node.api.set_fault(Some(Fault::WatchesAreSilent));
    node.wait("both watches are silent", || node.api.count(Call::Watch) >= watches + 2);
    (node, daemon)
}

#[test]
fn a_pod_that_only_the_runtime_shows_exposes_silent_watches() {
    let (node, _daemon) = with_silent_watches();
    node.api.apply(&objects::secret("web", "rotated"));
    node.add_parent("dns", "new");
    node.wait_for_key("dns", "new");
    node.wait_for_key("web", "rotated");

    // One that the API really lacks is worth one look, and no more.
    let lists = node.api.count(Call::List);
    node.runtime.run(&objects::parent("orphan"));
    node.wait("all is listed again", || node.api.count(Call::List) >= lists + 3);
    node.hold("that was the last list", || node.api.count(Call::List) == lists + 3);
}

#[test]
fn a_silent_watch_does_not_stop_an_activation() {
    let (node, daemon) = with_silent_watches();
    drop(daemon);
    let _daemon = node.spawn(&mut node.command(&[("--handover-timeout", "1s")]));
    let watches = node.api.count(Call::Watch);
    node.wait("it watches", || node.api.count(Call::Watch) > watches);
    node.runtime.machine().pods.clear();
    node.wait("the checkpoint is active", || node.mounted("key").as_deref() == Some(FIRST_KEY));
}

#[test]
#[ignore = "waits minutes for the periodic list"]
fn a_silent_watch_is_outlived() {
    let (node, _daemon) = with_silent_watches();
    node.api.apply(&objects::secret("web", "rotated"));
    let is_saved = || node.saved_key("web").as_deref() == Some("rotated");
    node.wait_for(Duration::from_mins(10), "the Secret is saved", is_saved);
}

/// Behind a load balancer the daemon may see no outage at all, only its watches ending.
#[test]
fn it_follows_etcd_back_to_an_older_state() {
    for_each(&[Some(Fault::Down), None], |outage| {
        let (node, daemon) = Node::with_web();
        let backup = node.api.cluster().history.clone();
        node.api.apply(&objects::secret("web", "later"));
        node.wait_for_key("web", "later");

        node.api.cluster().history = backup;
        node.api.set_fault(*outage);
        if outage.is_some() {
            node.wait("it notices", || daemon.log().contains("the API does not answer"));
            node.api.set_fault(None);
        }
        node.wait_for_key("web", FIRST_KEY);
        assert!(!node.is_active());
    });
}

/// Another change may take the very version that the daemon last saw.
#[test]
fn a_version_that_is_used_again_after_a_restore_hides_nothing() {
    let (node, daemon) = Node::with_web();
    node.api.apply(&objects::secret("web", "before the restore"));
    node.wait_for_key("web", "before the restore");
    node.api.set_fault(Some(Fault::Down));
    node.wait("it notices", || daemon.log().contains("the API does not answer"));
    node.api.cluster().history.pop();
    node.api.apply(&objects::secret("web", "after the restore"));
    node.api.set_fault(None);
    node.wait_for_key("web", "after the restore");
}

#[test]
fn it_takes_up_the_kubelets_new_certificate() {
    let (node, _daemon) = Node::with_web();
    node.rotate_certificate();
    node.add_parent("dns", "new");
    node.wait_for_key("dns", "new");
    assert!(node.workload("web").exists() && !node.is_active());
}

#[test]
fn it_recovers_before_there_is_a_kubeconfig() {
    for_each(&[None, Some("users: [{user: {token: hunter2"), Some("")], |unusable| {
        let (node, daemon) = Node::with_web();
        drop(daemon);
        node.runtime.machine().pods.clear();
        match unusable {
            Some(text) => fs::write(node.path("kubeconfig"), text).unwrap(),
            None => fs::remove_file(node.path("kubeconfig")).unwrap(),
        }
        let daemon = node.start();
        assert_stands_in(&node);
        let log = daemon.log();
        assert_eq!(log.matches("the kubeconfig").count(), 1, "{log}");
        assert!(!log.contains("hunter2"), "{log}");

        node.api.apply(&objects::secret("web", "rotated"));
        node.write_kubeconfig();
        node.wait_for_key("web", "rotated");
    });
}

#[test]
fn a_wrong_node_name_erases_nothing() {
    let (node, daemon) = Node::with_web();
    drop(daemon);
    let daemon = node.spawn(&mut node.command(&[("--node-name", "mistyped")]));
    node.wait("it says so", || daemon.log().contains("the API has no Node mistyped"));
    node.hold("web is kept", || node.saved_key("web").is_some());
}

#[test]
fn a_throttled_request_is_not_sent_again_until_its_retry_after_is_over() {
    let node = Node::new();
    node.api.set_fault(Some(Fault::Throttles(4)));
    let (began, _daemon) = (Instant::now(), node.start());
    node.wait("it asks again", || node.api.count(Call::GetNode) >= 2);
    assert!(began.elapsed().as_secs() >= 4);
    node.api.set_fault(None);
    node.add_parent("web", FIRST_KEY);
    node.wait_for_key("web", FIRST_KEY);
}
