//! What the launcher makes of its file and its words.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};

use anyhow::Context;
use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;

use super::expansion;
use crate::model::launcher::{Definition, Environment};

type Variables = BTreeMap<OsString, OsString>;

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
            Definition::Template(template) => Some(expand(&template, &defined)?),
            Definition::Inherited(alias) => inherited.remove(OsStr::new(&alias)),
        };
        defined.extend(value.map(|value| (name.into(), value)));
    }
    let words = templates.iter().map(|template| expand(template, &defined));
    let words = words.collect::<anyhow::Result<_>>()?;
    inherited.extend(defined);
    Ok((words, inherited))
}

fn expand(template: &str, variables: &Variables) -> anyhow::Result<OsString> {
    let lookup = |name: &str| variables.get(OsStr::new(name)).map(|value| value.as_bytes());
    let expanded = expansion::expand(template, lookup);
    Ok(OsString::from_vec(expanded.context("a word or a variable expands to over 2 MiB")?))
}
