//! Runs inside a checkpoint's container: sets the variables that a manifest cannot hold, and
//! becomes the original command.

use std::ffi::OsString;
use std::io::ErrorKind;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, ExitCode};
use std::{env, fs};

use anyhow::{Context, anyhow};

use crate::convert::resolve;
use crate::model::launcher::{ARGUMENT, Environment};

/// `None` unless this process was started as the launcher, which returns only if it fails.
/// Its exit codes are those of `env`.
pub(crate) fn run_if_asked() -> Option<ExitCode> {
    let mut arguments = env::args_os().skip(1);
    if arguments.next()? != ARGUMENT {
        return None;
    }
    let (code, error) = match command(arguments) {
        Ok(mut command) => {
            let error = command.exec();
            let code = if error.kind() == ErrorKind::NotFound { 127 } else { 126 };
            // Expanded, the program's name could hold a Secret.
            let program = env::args_os().nth(3).unwrap_or_default();
            (code, anyhow!("cannot run {}: {error}", program.display()))
        }
        Err(error) => (125, error),
    };
    tell!("pod-checkpointer launcher: {error:#}");
    Some(ExitCode::from(code))
}

fn command(mut arguments: impl Iterator<Item = OsString>) -> anyhow::Result<Command> {
    let file = arguments.next().context("no file of variables was given")?;
    let templates: Vec<String> = arguments.map(|word| word.to_string_lossy().into()).collect();
    let (words, variables) = resolve(read(file.as_ref())?, &templates, env::vars_os().collect())?;
    let (program, arguments) = words.split_first().context("no command was given")?;
    let mut command = Command::new(program);
    command.args(arguments).env_clear().envs(variables);
    Ok(command)
}

fn read(file: &Path) -> anyhow::Result<Environment> {
    let bytes = fs::read(file).with_context(|| format!("cannot read {}", file.display()))?;
    // The parser's own message could quote a value.
    serde_json::from_slice(&bytes).map_err(|error| {
        anyhow!("{} is damaged or of a newer format, at column {}", file.display(), error.column())
    })
}
