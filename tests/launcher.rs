//! The launcher, through the binary. The files here are spelled out because they are a stored format.
#![cfg(test)]

use std::fs;
use std::os::unix::fs::symlink;

use assert_cmd::Command;
use tempfile::TempDir;

/// `c2VjcmV0` is `secret`.
const SECRET: &str = r#"{"v1": [["KEY", {"base64": "c2VjcmV0"}]]}"#;

fn launcher(variables: &str) -> (Command, TempDir) {
    let folder = TempDir::new().unwrap();
    let file = folder.path().join("variables.json");
    fs::write(&file, variables).unwrap();
    let mut command = Command::cargo_bin("pod-checkpointer").unwrap();
    command.env_clear().arg("__launch").arg(file);
    (command, folder)
}

#[test]
fn sets_variables_over_those_of_the_container() {
    let (mut command, _folder) = launcher(
        r#"{"v1": [
            ["1st key", {"base64": "/wokKElQKQ=="}],
            ["IP", {"inherited": "ALIAS"}],
            ["UNSET", {"inherited": "UNSET"}],
            ["URL", {"template": "$(IP)/$(LATER)/$(IMAGE)/$$(IP)"}],
            ["LATER", {"template": "later"}]
        ]}"#,
    );
    command.envs([("ALIAS", "192.0.2.1"), ("IMAGE", "kept"), ("LATER", "replaced")]);
    let expected = b"1st key=\xff\n$(IP)\nIMAGE=kept\nIP=192.0.2.1\nLATER=later\nURL=192.0.2.1/$(LATER)/$(IMAGE)/$(IP)\n";
    command.arg("/usr/bin/env").assert().success().stdout(&expected[..]);
}

#[test]
fn expands_arguments_and_parses_none() {
    let (mut command, _folder) = launcher(SECRET);
    command.args(["/usr/bin/printf", "[%s]", "--help", "--", "", "$(KEY)", "$$(KEY)", "$(OTHER)"]);
    command.assert().success().stdout("[--help][--][][secret][$(KEY)][$(OTHER)]");
}

#[test]
fn becomes_the_command() {
    let (mut command, _folder) = launcher(SECRET);
    command.args(["/bin/sh", "-c", "read line; echo $PPID $line; exit 7"]).write_stdin("input\n");
    command.assert().code(7).stdout(format!("{} input\n", std::process::id()));
}

/// Rust ignores SIGPIPE, and an ignored signal stays ignored over an exec.
#[test]
fn leaves_no_signal_ignored() {
    let (mut command, _folder) = launcher(SECRET);
    command.args(["/bin/sh", "-c", "kill -PIPE $$$$; echo survived"]).assert().interrupted();
}

#[test]
fn finds_the_command_on_the_path_that_it_sets() {
    let tools = TempDir::new().unwrap();
    symlink("/bin/sh", tools.path().join("only-here")).unwrap();
    let path = format!(r#"{{"v1": [["PATH", {{"template": "{}"}}]]}}"#, tools.path().display());
    let (mut command, _folder) = launcher(&path);
    command.args(["only-here", "-c", "echo $0"]).assert().success().stdout("only-here\n");
}

#[test]
fn a_failure_has_its_exit_code_and_tells_no_value() {
    for (variables, words, code, message) in [
        (SECRET, &["/absent/$(KEY)"][..], 127, "cannot run /absent/$(KEY)"),
        (SECRET, &["/"], 126, "cannot run /"),
        (SECRET, &[], 125, "no command"),
        (r#"{"v1": [["KEY", "c2VjcmV0"]]}"#, &["/bin/true"], 125, "damaged"),
        (r#"{"v1": [["KEY", {"base64": "secret!"}]]}"#, &["/bin/true"], 125, "KEY is not base64"),
        (r#"{"v2": []}"#, &["/bin/true"], 125, "newer format"),
    ] {
        let (mut command, _folder) = launcher(variables);
        let output = command.args(words).assert().code(code).get_output().clone();
        let error = String::from_utf8(output.stderr).unwrap();
        assert!(error.contains(message), "{error}");
        assert!(!error.contains("secret") && !error.contains("c2VjcmV0"), "{error}");
    }
}
