//! Runs inside a checkpoint's container: sets the variables that a manifest cannot hold, and
//! becomes the original command.
//!
//! `pod-checkpointer __launch FILE WORD...`, where `FILE` holds an [`Environment`] and each word is
//! expanded against it. Both are a stored format: a newer launcher runs older revisions.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::io::ErrorKind;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, ExitCode};
use std::{env, fs};

use anyhow::{Context, anyhow};
use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use serde::{Deserialize, Serialize};

use crate::convert::expansion;

/// The first argument that makes this binary the launcher.
pub(crate) const ARGUMENT: &str = "__launch";

type Variables = BTreeMap<OsString, OsString>;

/// It has no `Debug`: it holds Secrets.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Environment {
    /// Names and their definitions, in the kubelet's order: a later one wins.
    V1(Vec<(String, Definition)>),
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Definition {
    Base64(String),
    /// Expanded against the definitions before it.
    Template(String),
    /// The value, if any, that the launcher itself was given under this name.
    Inherited(String),
}

impl Definition {
    pub(crate) fn bytes(value: &[u8]) -> Self {
        Self::Base64(BASE64_STANDARD.encode(value))
    }
}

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
    eprintln!("pod-checkpointer launcher: {error:#}");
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

/// The command line and the variables of the process, given those that the launcher `inherited`.
/// As for the kubelet, what the image or the runtime defines cannot be referred to.
pub(crate) fn resolve(
    Environment::V1(definitions): Environment,
    templates: &[String],
    mut inherited: Variables,
) -> anyhow::Result<(Vec<OsString>, Variables)> {
    let mut defined = Variables::new();
    for (name, definition) in definitions {
        let value = match definition {
            Definition::Base64(value) => {
                let bytes = BASE64_STANDARD.decode(value).ok();
                Some(OsString::from_vec(bytes.with_context(|| format!("{name} is not base64"))?))
            }
            Definition::Template(template) => Some(expand(&template, &defined)),
            Definition::Inherited(alias) => inherited.remove(OsStr::new(&alias)),
        };
        defined.extend(value.map(|value| (name.into(), value)));
    }
    let words = templates.iter().map(|template| expand(template, &defined)).collect();
    inherited.extend(defined);
    Ok((words, inherited))
}

fn read(file: &Path) -> anyhow::Result<Environment> {
    let bytes = fs::read(file).with_context(|| format!("cannot read {}", file.display()))?;
    // The parser's own message could quote a value.
    serde_json::from_slice(&bytes).map_err(|error| {
        anyhow!("{} is damaged or of a newer format, at column {}", file.display(), error.column())
    })
}

fn expand(template: &str, variables: &Variables) -> OsString {
    let lookup = |name: &str| variables.get(OsStr::new(name)).map(|value| value.as_bytes());
    OsString::from_vec(expansion::expand(template, lookup))
}
