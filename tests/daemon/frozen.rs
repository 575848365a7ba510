//! A copy that is frozen with the lock.

use std::fs::File;
use std::net::TcpListener;
use std::os::unix::process::ExitStatusExt;

use rustix::process::Signal;

use crate::life::{installed, start_daemon_set_copy, start_static_copy};
use crate::node::Node;
use crate::rescue::running;
use crate::{for_each, objects};

#[test]
fn a_frozen_leader_dies_and_the_other_copy_takes_over() {
    for_each(&[false, true], |static_copy_leads| {
        let (node, mut leader) = installed();
        let mut other = start_static_copy(&node);
        if *static_copy_leads {
            drop(std::mem::replace(&mut leader, other));
            node.wait("the static copy leads", || leader.times_led() == 1);
            leader.signal(Signal::STOP);
            other = start_daemon_set_copy(&node);
        } else {
            leader.signal(Signal::STOP);
        }
        node.api.apply(&objects::secret("web", "saved by the other"));
        node.wait_for_key("web", "saved by the other");
        assert_eq!(other.times_led(), 1);
        assert_eq!(leader.exit_status(&node).signal(), Some(Signal::KILL.as_raw()));
        assert_eq!(running(&node), [true; 3], "no container had to be stopped");
    });
}

/// As the first release does: with no watchdog.
fn hold_the_lock(node: &Node) -> File {
    let lock = File::open(node.path("lock")).unwrap();
    lock.lock().unwrap();
    lock
}

#[test]
fn a_released_static_copy_that_does_not_yield_is_stopped() {
    let (node, leader) = installed();
    node.wait("it knows itself", || node.state("pod-checkpointer")["own"] == true);
    drop(leader);
    let lock = hold_the_lock(&node);
    let copy = start_daemon_set_copy(&node);
    node.wait("only the static copy is stopped", || running(&node) == [true, true, false]);
    assert_eq!(copy.times_led(), 0, "it may not write while the lock is held");
    drop(lock);
    node.wait("it leads", || copy.times_led() == 1);
}

#[test]
fn a_released_leader_is_stopped_once_its_port_goes_silent() {
    let (node, leader) = installed();
    node.wait("it knows itself", || node.state("pod-checkpointer")["own"] == true);
    drop(leader);
    let (_lock, port) = (hold_the_lock(&node), TcpListener::bind("127.0.0.1:0").unwrap());
    let mut command =
        node.command(&[("--listen-address", &port.local_addr().unwrap().to_string())]);
    let workload = "kube-system/daemonset/pod-checkpointer";
    let _copy = node.spawn(command.env("POD_CHECKPOINTER_STATIC_COPY", workload));
    port.set_nonblocking(true).unwrap();
    // Together these take longer than a copy may be silent.
    for _ in 0..7 {
        node.wait("it is asked for its health", || port.accept().is_ok());
    }
    assert_eq!(running(&node), [true; 3]);
    node.wait("only the DaemonSet's copy is stopped", || running(&node) == [true, false, true]);
}

#[test]
fn status_does_not_take_a_frozen_leader_for_one_that_works() {
    let (node, daemon) = Node::with_web();
    let says = |reason| crate::rescue::run(&node, "status").1.contains(reason);
    assert!(!says("DaemonNotResponding") && !says("NoDaemon"));
    daemon.signal(Signal::STOP);
    // On a slow machine its watchdog may have ended it meanwhile.
    let (_, said) = crate::rescue::run(&node, "status");
    assert!(said.contains("DaemonNotResponding") || said.contains("NoDaemon"), "{said}");
}
