//! The API, as an administrator uses it.

use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::{Cluster, network};
use crate::shell::Run;
use crate::{install, wait};

impl Cluster {
    /// The load balancer's address, or the only master's.
    pub(crate) fn address(&self) -> String {
        if self.nodes.len() > 1 { network::SWITCH.to_owned() } else { self.node().address() }
    }

    pub(crate) fn api_ready(&self) -> Result<()> {
        ready(&self.address())
    }

    pub(crate) fn wait_for_api(&self) -> Result<()> {
        wait::until("the API is ready", || self.api_ready())
    }

    pub(crate) fn wait_for_no_api(&self) -> Result<()> {
        wait::until("the API is away", || self.api_ready().err().map(drop).context("it is ready"))
    }

    /// Runs kubectl with these words as its arguments, and gives its output.
    pub(crate) fn kubectl(&self, words: &str) -> Result<String> {
        self.kubectl_command(words).run()
    }

    /// For arguments with spaces in them, or input.
    pub(crate) fn kubectl_command(&self, words: &str) -> Command {
        let mut command = cmd!(
            install::programs(self.kubernetes_version()).join("kubectl"),
            format!("--server=https://{}:6443", self.address()),
            "--request-timeout=15s",
        );
        command.env("HOME", self.scratch()).words(words);
        command
    }

    /// One object, such as `daemonset/kube-apiserver`.
    pub(crate) fn get(&self, object: &str) -> Result<Value> {
        Ok(serde_json::from_str(&self.kubectl(&format!("get -o json {object}"))?)?)
    }

    /// Several objects, such as `pods -l tier=control-plane`.
    pub(crate) fn list(&self, objects: &str) -> Result<Vec<Value>> {
        Ok(serde_json::from_value(self.get(objects)?["items"].take())?)
    }

    pub(crate) fn apply(&self, objects: &[Value]) -> Result<()> {
        let list = json!({"apiVersion": "v1", "kind": "List", "items": objects});
        // Validation in the client downloads the whole schema, which takes longer than all the rest.
        let apply = "apply --server-side --force-conflicts --validate=false -f -";
        self.kubectl_command(apply).feed(&list.to_string()).map(drop)
    }

    /// An object as it would be backed up, to be applied again. An annotation has a `DaemonSet`'s
    /// generation: counted from 1 again, it would take an old pod for one of a new template.
    pub(crate) fn definition(&self, object: &str) -> Result<Value> {
        let Value::Object(mut fields) = self.get(object)? else { anyhow::bail!("no {object}") };
        fields.remove("status");
        let mut definition = Value::from(fields);
        let metadata = definition["metadata"].take();
        for field in ["name", "labels", "annotations"] {
            definition["metadata"][field] = metadata[field].clone();
        }
        Ok(definition)
    }

    /// Repeats a kubectl command until the API takes it.
    pub(crate) fn insist(&self, words: &str) -> Result<()> {
        wait::until(&format!("kubectl {words}"), || self.kubectl(words)).map(drop)
    }

    /// Reads an object, changes it and writes it back, again if someone else wrote in between.
    pub(crate) fn edit(&self, object: &str, change: impl Fn(&mut Value)) -> Result<()> {
        wait::until(&format!("{object} is edited"), || {
            let mut value = self.get(object)?;
            change(&mut value);
            self.kubectl_command("replace --validate=false -f -").feed(&value.to_string()).map(drop)
        })
    }

    /// Changes the first container of a DaemonSet, which starts a rollout.
    pub(crate) fn roll_out(&self, daemon_set: &str, change: impl Fn(&mut Value)) -> Result<()> {
        self.edit(&format!("daemonset/{daemon_set}"), |object| {
            change(&mut object["spec"]["template"]["spec"]["containers"][0]);
        })
    }

    pub(crate) fn undo(&self, daemon_set: &str) -> Result<()> {
        self.kubectl(&format!("rollout undo daemonset/{daemon_set}"))?;
        wait::note(format!("the rollout of {daemon_set} is undone"));
        Ok(())
    }

    /// Rolls out a flag such as `--v=2`, in place of any of the same name.
    pub(crate) fn roll_out_flag(&self, daemon_set: &str, flag: &str) -> Result<()> {
        self.roll_out(daemon_set, |container| set_flag(container, flag))
    }
}

pub(crate) fn set_flag(container: &mut Value, flag: &str) {
    let name = |flag: &str| flag.split('=').next().map(String::from);
    let field = if container["command"].is_array() { "command" } else { "args" };
    let mut words = container[field].as_array().cloned().unwrap_or_default();
    words.retain(|word| word.as_str().and_then(name) != name(flag));
    words.push(flag.into());
    container[field] = words.into();
}

pub(super) fn ready(address: &str) -> Result<()> {
    let answer = cmd!("curl", "--silent", "--show-error", "--insecure")
        .words(&format!("--connect-timeout 0.5 --max-time 3 https://{address}:6443/readyz"))
        .run()?;
    let failing: Vec<_> = answer.lines().filter(|line| !line.starts_with("[+]")).collect();
    ensure!(answer == "ok", "{address} is not ready: {}", failing.join(" "));
    Ok(())
}
