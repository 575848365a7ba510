//! `manifest`.
#![cfg(test)]

use assert_cmd::Command;
use serde_json::Value;

const FILE: &str = include_str!("../manifests/pod-checkpointer.yaml");

fn manifest() -> Command {
    let mut command = Command::cargo_bin("pod-checkpointer").unwrap();
    command.arg("manifest");
    command
}

#[test]
fn it_prints_the_install_manifest() {
    manifest().assert().success().stdout(FILE);
}

#[test]
fn only_the_image_is_replaced() {
    for image in ["registry.example:5000/a/b:1@sha256:0f", "[::1]:5000/b", "1.0", "null"] {
        let printed = manifest().args(["--image", image]).assert().success();
        let printed: Value = serde_saphyr::from_slice(&printed.get_output().stdout).unwrap();
        let mut expected: Value = serde_saphyr::from_str(FILE).unwrap();
        expected["spec"]["template"]["spec"]["containers"][0]["image"] = image.into();
        assert_eq!(printed, expected);
    }
}

#[test]
fn what_is_not_an_image_is_refused() {
    for image in ["", "a b", "a\"\nhostPID: true"] {
        manifest().args(["--image", image]).assert().failure().stdout("");
    }
}
