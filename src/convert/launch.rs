//! Puts the launcher in front of a container whose variables cannot all stand in a manifest.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::NoteKind::Rewritten;
use super::container::{HOOKS, PROBES};
use super::env::{Source, Variable};
use super::expansion::escape;
use super::strict::is_strict_name;
use super::{Converter, Obstacle, set_list};
use crate::model::launcher::{Definition, Environment};
use crate::model::pod::{items, text};
use crate::model::{Access, Mount, RelativePath, launcher, pod};

/// Inside the container.
const BINARY: &str = "/.pod-checkpointer/launcher";
const FOLDER: &str = "/.pod-checkpointer/environment";
const FILE_NAME: &str = "variables.json";

impl Converter<'_, '_> {
    /// `env` is what the manifest will hold.
    pub(super) fn launch(
        &mut self,
        field: &str,
        container: &mut Value,
        variables: &[Variable],
        env: &mut Vec<Value>,
    ) {
        self.mount_launcher(field, container, &environment(variables, env));
        self.wrap_command(field, container);
        // The runtime starts these with the manifest's variables alone. The launcher would expand
        // their words, which are final. A probe's are escaped already, for the kubelet's expansion.
        for handler in PROBES.into_iter().chain(HOOKS) {
            if let Some(words) = container.pointer_mut(&format!("{handler}/exec/command")) {
                *words = launched(words).into();
            }
        }
        let why = "a launcher first sets the variables that a manifest cannot hold: those from \
                   Secrets, and those with names that a static pod may not use";
        self.note(Rewritten, format!("{field}.command"), why);
    }

    fn wrap_command(&mut self, field: &str, container: &mut Value) {
        let literal = |words: &[String]| words.iter().map(|word| escape(word)).collect::<Value>();
        if items(&container["command"]).len() == 0 {
            let name = text(&container["image"]);
            let Some(image) = self.context.images.get(name) else {
                return self.obstacles.push(Obstacle::Waiting(format!(
                    "{field}.command: the runtime has not told the entry point of {name}, which the \
                     launcher needs; pull the image, or give a command"
                )));
            };
            // `ENTRYPOINT [""]` is how an image clears the one that it inherits.
            let entrypoint = if image.entrypoint == [""] { &[][..] } else { &image.entrypoint };
            container["command"] = literal(entrypoint);
            if items(&container["args"]).len() == 0 {
                container["args"] = literal(&image.cmd);
            }
        }
        if pod::command_line(container).next().is_none() {
            self.refuse(
                &format!("{field}.command"),
                "the image has no entry point; give a command",
            );
        }
        // Escaped, these reach the launcher as the parent has them, and it expands them.
        container["command"] = launched(&container["command"]).into();
        let args = escaped(&container["args"]).collect();
        set_list(container, "args", args);
    }

    /// Each container gets a folder of its own, so that none sees another's Secrets.
    fn mount_launcher(&mut self, field: &str, container: &mut Value, environment: &Environment) {
        let name = text(&container["name"]);
        let folder = format!("environments/{name}");
        // Readable by anyone, since the image may choose the user.
        let file = self.file(Access::mode(0o444), json!(environment).to_string().into_bytes());
        self.add_entry(field, &format!("{folder}/{FILE_NAME}"), file, Access::mode(0o755));
        // A container's name can be too long for a volume's.
        let position =
            pod::containers(self.parent).take_while(|other| other["name"] != name).count();
        let Ok(folder) = RelativePath::try_from(folder) else { return };

        let mut mounts: Vec<Value> = items(&container["volumeMounts"]).cloned().collect();
        for (volume, mount, path) in [
            ("checkpoint-launcher".to_owned(), Mount::Launcher, BINARY),
            (format!("checkpoint-environment{position}"), Mount::Revision(folder), FOLDER),
        ] {
            let volume = self.free_volume_name(&volume);
            mounts.push(json!({"name": volume, "mountPath": path, "readOnly": true}));
            self.draft.snapshot.mounts.insert(volume, mount);
        }
        container["volumeMounts"] = mounts.into();
    }
}

/// The launcher replays every definition. Those that only the kubelet can resolve it inherits,
/// under an alias added to `env` where their own name is refused or comes to mean something else.
fn environment(variables: &[Variable], env: &mut Vec<Value>) -> Environment {
    let last: BTreeMap<_, _> = variables.iter().map(|it| &it.name).zip(0..).collect();
    let definitions = variables.iter().enumerate().map(|(index, Variable { name, source })| {
        let definition = match source {
            Source::Template(template) => Definition::Template(template.clone()),
            Source::Plain(value) => Definition::bytes(value.as_bytes()),
            Source::Secret(value) => Definition::bytes(value),
            Source::Kubelet(from) => {
                if last.get(name) == Some(&index) && is_strict_name(name) {
                    Definition::Inherited(name.clone())
                } else {
                    let alias = format!("POD_CHECKPOINTER_ALIAS_{index}");
                    env.push(json!({"name": alias, "valueFrom": from}));
                    Definition::Inherited(alias)
                }
            }
        };
        (name.clone(), definition)
    });
    Environment::V1(definitions.collect())
}

fn launched(words: &Value) -> Vec<Value> {
    let launcher =
        [BINARY.into(), launcher::ARGUMENT.into(), format!("{FOLDER}/{FILE_NAME}").into()];
    launcher.into_iter().chain(escaped(words)).collect()
}

fn escaped(words: &Value) -> impl Iterator<Item = Value> {
    items(words).map(|word| escape(text(word)).into())
}
