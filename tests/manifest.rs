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

#[test]
fn another_runtimes_folder_is_mounted_in_place_of_containerds() {
    let with = |socket| manifest().args(["--container-runtime-endpoint", socket]).assert();
    with("unix:///run/containerd/containerd.sock").success().stdout(FILE);
    with("/run/a b/c.sock").failure().stdout("");
    let printed = with("/run/crio/crio.sock").success();
    let printed: Value = serde_saphyr::from_slice(&printed.get_output().stdout).unwrap();
    let mut expected: Value =
        serde_saphyr::from_str(&FILE.replace("/run/containerd", "/run/crio")).unwrap();
    expected["spec"]["template"]["spec"]["containers"][0]["args"] =
        ["--container-runtime-endpoint=/run/crio/crio.sock"].into();
    assert_eq!(printed, expected);
}
