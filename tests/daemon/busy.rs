//! A workload whose every save takes long.

use std::time::Duration;

use serde_json::json;

use crate::fake_api::Fault;
use crate::life::{installed, start_daemon_set_copy, start_static_copy};
use crate::node::{Node, files};
use crate::objects;

const BUSY: &str = "aaa";
const KEYS: usize = 5000;

fn edit(node: &Node, round: usize) {
    let mut secret = objects::secret(BUSY, &round.to_string());
    (1..KEYS).for_each(|key| secret["data"][format!("key-{key}")] = json!("eA=="));
    node.api.apply(&secret);
}

fn add_busy_workload(node: &Node) {
    edit(node, 0);
    node.api.apply(&objects::parent(BUSY));
    node.runtime.run(&objects::parent(BUSY));
}

/// The temporary folder of a revision that is being written or removed.
fn under_way(node: &Node) -> Option<String> {
    let entries = std::fs::read_dir(node.workload(BUSY).join("revisions")).ok()?.flatten();
    let mut names = entries.map(|entry| entry.file_name().into_string().unwrap());
    names.find(|name| name.starts_with('.'))
}

/// Has it edited without end, until `happens` has come true within the span of one of its writes.
fn overtakes(node: &Node, what: &str, mut happens: impl FnMut(usize) -> bool) {
    let mut round = 0;
    node.wait(what, || {
        round += 1;
        edit(node, round);
        node.wait("a write is under way", || under_way(node).is_some());
        let write = under_way(node);
        happens(round) && write.is_some() && under_way(node) == write
    });
}

#[test]
fn its_save_holds_up_neither_another_save_nor_a_decision() {
    let (node, _daemon) = Node::with_web();
    add_busy_workload(&node);
    overtakes(&node, "another workload is saved meanwhile", |round| {
        node.api.apply(&objects::secret("web", &round.to_string()));
        node.wait_for_key("web", &round.to_string());
        true
    });
    overtakes(&node, "the runtime is looked at meanwhile", |_| {
        let polls = node.runtime.machine().polls;
        node.api.apply(&objects::pod("bystander"));
        node.wait("a pass is made", || node.runtime.machine().polls > polls);
        true
    });

    edit(&node, 0);
    node.wait_for_key(BUSY, "0");
    node.api.set_fault(Some(Fault::Down));
    node.wait_for(Duration::from_mins(3), "only listed revisions are left", || {
        let listed = node.state(BUSY)["revisions"].as_array().unwrap().len();
        std::fs::read_dir(node.workload(BUSY).join("revisions")).unwrap().count() == listed
    });
}

#[test]
fn its_save_pauses_while_the_api_is_away() {
    let (node, _daemon) = Node::with_web();
    add_busy_workload(&node);
    overtakes(&node, "a write outlasts an outage", |_| {
        node.api.set_fault(Some(Fault::Down));
        std::thread::sleep(Duration::from_secs(12));
        node.api.set_fault(None);
        true
    });
    edit(&node, 0);
    node.wait_for_key(BUSY, "0");
}

#[test]
fn a_copy_that_yields_in_the_middle_of_a_save_writes_no_more() {
    let (node, leader) = installed();
    drop(leader);
    let static_copy = start_static_copy(&node);
    add_busy_workload(&node);
    node.wait("a write is under way", || under_way(&node).is_some());
    let request = std::fs::File::open(node.path("lock.request")).unwrap();
    request.lock().unwrap();
    let lock = std::fs::File::open(node.path("lock")).unwrap();
    node.wait("it yields", || static_copy.log().contains("yielding") && lock.try_lock().is_ok());
    let before = files(&node.workload(BUSY));
    std::thread::sleep(Duration::from_secs(2));
    assert_eq!(files(&node.workload(BUSY)), before);

    drop((request, lock));
    let _leader = start_daemon_set_copy(&node);
    node.wait_for_key(BUSY, "0");
}
