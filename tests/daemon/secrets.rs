//! Where a Secret's value may go, and the tokens that are kept with it.

use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use crate::fake_api::{Call, Fault};
use crate::node::{FIRST_KEY, Node, files, read};
use crate::{for_each, objects};

/// Only a revision's own files and the live files may hold one.
#[track_caller]
fn assert_nowhere_else(node: &Node, values: &[&str]) {
    let is_for_secrets = |path: &str| path.contains("/files/") || path.ends_with("/value");
    let paths = ["store", "manifests", "logs"].map(|folder| files(&node.path(folder))).concat();
    let paths = paths.iter().filter(|path| !path.starts_with(node.path("store/bin")));
    let others = paths.filter(|path| !is_for_secrets(path.to_str().unwrap()));
    let mut texts: Vec<String> = others.map(|path| read(path)).collect();
    texts.extend(node.api.cluster().written.iter().map(ToString::to_string));
    for value in values {
        for form in [(*value).to_owned(), STANDARD.encode(value)] {
            let leak = texts.iter().find(|text| text.contains(&form));
            assert_eq!(leak, None, "{form}");
        }
    }
}

fn stored_token(node: &Node) -> Option<String> {
    let live = files(&node.workload("web").join("live"));
    live.iter().find(|path| path.ends_with("value")).map(|path| read(path))
}

fn has_token(node: &Node, index: usize) -> bool {
    stored_token(node).is_some_and(|token| node.api.cluster().tokens.get(index) == Some(&token))
}

#[test]
fn no_value_is_in_a_manifest_the_state_a_log_or_the_api() {
    let (node, _daemon) = Node::with_web();
    node.api.set_fault(Some(Fault::Down));
    node.runtime.machine().pods.clear();
    node.wait("the checkpoint is active", || node.is_active());
    let token = node.api.cluster().tokens[0].clone();
    assert_eq!(node.mounted("key").as_deref(), Some(FIRST_KEY));
    assert_eq!(node.mounted("value"), Some(token.clone()));
    assert_nowhere_else(&node, &[FIRST_KEY, &token]);
}

#[test]
fn a_secret_that_cannot_be_decoded_is_reported_and_never_quoted() {
    for_each(&[Fault::GarblesSecrets, Fault::QuotesSecrets], |fault| {
        let (node, daemon) = Node::with_web();
        node.api.set_fault(Some(*fault));
        node.api.apply(&objects::secret("web", "the garbled key"));
        node.wait("status says why", || {
            node.state("web")["status"]["error"]["reason"] == "ObjectUnavailable"
        });
        node.wait("so does the log", || daemon.log().contains("not saved"));
        assert_nowhere_else(&node, &[FIRST_KEY, "the garbled key"]);

        node.api.set_fault(None);
        node.wait_for_key("web", "the garbled key");
    });
}

#[test]
fn a_token_is_renewed_when_old_or_its_pod_is_replaced_and_makes_no_revision() {
    let node = Node::new();
    node.api.cluster().token_age = 3000;
    node.add_parent("web", FIRST_KEY);
    let daemon = node.start();
    node.wait_for_key("web", FIRST_KEY);
    drop(daemon);

    node.api.cluster().token_age = 0;
    let issued = node.api.count(Call::Token);
    let _daemon = node.start();
    node.wait("the old token is renewed", || has_token(&node, issued));

    let mut successor = objects::parent("web");
    successor["metadata"]["name"] = "web-fghij".into();
    successor["metadata"]["uid"] = "another".into();
    node.api.apply(&successor);
    node.api.delete(&objects::parent("web"));
    node.wait("the successor has its own", || has_token(&node, issued + 1));
    node.hold("no more are asked for", || node.api.count(Call::Token) == issued + 2);
    assert_eq!(node.state("web")["revisions"].as_array().unwrap().len(), 1);
}

#[test]
fn no_token_is_asked_for_that_only_an_older_revision_mounts() {
    let (node, _daemon) = Node::with_web();
    let issued = node.api.count(Call::Token);
    let mut successor = objects::plain_parent("web");
    successor["metadata"]["name"] = "web-fghij".into();
    successor["metadata"]["uid"] = "another".into();
    successor["spec"]["serviceAccountName"] = "web".into();
    node.api.apply(&successor);
    node.wait("it is saved", || node.state("web")["revisions"][1].is_object());
    node.hold("none is asked for", || node.api.count(Call::Token) == issued);
}

#[test]
#[ignore = "waits a minute for the daemon to look at its tokens"]
fn a_token_that_ages_is_renewed() {
    let node = Node::new();
    // Half a minute short of seven tenths of its life.
    node.api.cluster().token_age = 2495;
    node.add_parent("web", FIRST_KEY);
    let _daemon = node.start();
    node.wait_for_key("web", FIRST_KEY);
    node.api.cluster().token_age = 0;
    node.wait_for(Duration::from_mins(5), "it is renewed", || has_token(&node, 1));
}
