//! A binary from a plain `cargo install`.

use crate::node::{FIRST_KEY, Node};
use crate::rescue::run;

#[test]
#[ignore = "`make installs` builds the binary"]
fn it_saves_checkpoints_and_refuses_to_be_their_launcher() {
    let (node, binary) = (Node::new(), std::env::var("DYNAMIC_BINARY").unwrap());
    node.add_parent("web", FIRST_KEY);
    let daemon = node.spawn(&mut node.command_of(binary, &[]));
    node.wait_for_key("web", FIRST_KEY);
    node.wait("it says why", || daemon.log().contains("this binary is dynamically linked"));
    assert!(!node.path("store/bin/pod-checkpointer").exists());
    let said = run(&node, "status").1;
    assert!(said.contains("Unsafe: RevisionDamaged") && said.contains("dynamically"), "{said}");
}
