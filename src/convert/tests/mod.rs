//! Conversions of small pods, written as YAML.

mod classified;
mod pods;
mod properties;
mod variables;
mod volumes;

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{Context, Conversion, ImageConfig, Lookup, NoteKind, ObjectKind, ObjectRef, Obstacle};
use crate::convert::input;
use crate::model::pod::{items, text};
use crate::model::{Access, Entry, ParentName, Placement, RelativePath, RevisionId, pod};

const OBJECTS: &str = r"
apiVersion: v1
kind: Secret
metadata: {name: tls}
stringData: {tls.crt: certificate, tls.key: private$(A)}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: settings}
data: {A: from-map, B: '$(A) costs $$5'}
binaryData: {blob: /wD+}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: kube-root-ca.crt}
data: {ca.crt: authority}
";

/// A parent and what surrounds it. Objects named `unread` are unknown; others not here are absent.
struct Case {
    parent: Value,
    objects: BTreeMap<ObjectRef, Value>,
    images: BTreeMap<String, ImageConfig>,
    api_server: Option<(&'static str, u16)>,
}

impl Case {
    /// A bare pod on the host's network with one container, `main`, to which these fields are added.
    fn new(spec: &str, container: &str) -> Self {
        let mut parent = yaml("{metadata: {name: web, uid: uid-1}, spec: {hostNetwork: true}}");
        parent["spec"]["containers"] = yaml("[{name: main, image: app, command: [run]}]");
        for (pointer, fields) in [("/spec", spec), ("/spec/containers/0", container)] {
            let target = parent.pointer_mut(pointer).unwrap().as_object_mut().unwrap();
            target.append(yaml(&format!("{{{fields}}}")).as_object_mut().unwrap());
        }
        let case =
            Self { parent, objects: BTreeMap::new(), images: BTreeMap::new(), api_server: None };
        case.with_objects(OBJECTS)
    }

    /// With one volume, `data`, mounted at `/data`.
    fn volume(source: &str) -> Self {
        Self::new(
            &format!("volumes: [{{name: data, {source}}}]"),
            "volumeMounts: [{name: data, mountPath: /data}]",
        )
    }

    fn with_objects(mut self, objects: &str) -> Self {
        for input::Object { value, .. } in input::parse("objects", objects.as_bytes()).unwrap() {
            let kind =
                if value["kind"] == "Secret" { ObjectKind::Secret } else { ObjectKind::ConfigMap };
            let name = pod::name(&value).to_owned();
            self.objects.insert(ObjectRef { kind, namespace: "default".into(), name }, value);
        }
        self
    }

    /// Sets the parent's field at a path such as `spec.securityContext`.
    fn with(mut self, path: &str, value: &str) -> Self {
        let field =
            path.split('.').fold(&mut self.parent, |parent, step| match step.parse::<usize>() {
                Ok(index) => &mut parent[index],
                Err(_) => &mut parent[step],
            });
        *field = yaml(value);
        self
    }

    fn convert(&self) -> Result<Conversion, Obstacle> {
        let announced = super::references(&self.parent);
        let objects = |object: &ObjectRef| {
            assert!(announced.contains(object), "{object} was not among the references");
            match self.objects.get(object) {
                Some(found) => Lookup::Found(found),
                None if object.name == "unread" => Lookup::Unknown,
                None => Lookup::Absent,
            }
        };
        let context =
            Context { objects: &objects, images: &self.images, api_server: self.api_server };
        super::convert(&self.parent, &context)
    }

    #[track_caller]
    fn saved(&self) -> Conversion {
        self.convert().unwrap()
    }

    #[track_caller]
    fn obstacle(&self) -> Obstacle {
        self.convert().err().expect("the pod was converted")
    }

    #[track_caller]
    fn assert_refused(&self, words: &str) {
        let obstacle = self.obstacle();
        assert!(matches!(&obstacle, Obstacle::Refused(why) if why.contains(words)), "{obstacle:?}");
    }
}

impl Conversion {
    fn spec(&self) -> &Value {
        &self.draft.snapshot.pod["spec"]
    }

    fn main(&self) -> &Value {
        &self.spec()["containers"][0]
    }

    fn manifest(&self) -> Value {
        self.draft.snapshot.manifest(&Placement {
            revision: &RevisionId::placeholder(),
            parent: &ParentName { name: "parent".into(), uid: "uid".into() },
            node_name: "node",
            files: "/files".into(),
            live: "/live".into(),
            launcher: "/launcher".into(),
            static_copy: false,
        })
    }

    /// One line for each entry below a folder: its path, mode, owners, and content or target.
    fn listing(&self, folder: &str) -> Vec<String> {
        let entries = self.draft.snapshot.entries.iter();
        let lines = entries.filter_map(|(path, entry)| {
            let path = path.as_str().strip_prefix(folder)?.strip_prefix('/')?;
            Some(match entry {
                Entry::Folder(access) => format!("{path}/ {}", shown(*access)),
                Entry::File(access, digest) => {
                    format!(
                        "{path} {} {}",
                        shown(*access),
                        self.draft.contents[digest].escape_ascii()
                    )
                }
                Entry::Link(target) => format!("{path} -> {target}"),
            })
        });
        lines.collect()
    }

    #[track_caller]
    fn bytes(&self, path: &str) -> &[u8] {
        match &self.draft.snapshot.entries[&RelativePath::try_from(path.to_owned()).unwrap()] {
            Entry::File(_, digest) => &self.draft.contents[digest],
            other => panic!("{path} is {other:?}"),
        }
    }

    /// Each mount of the main container, as `mountPath=hostPath[subPath]`.
    fn mounts(&self) -> Vec<String> {
        let manifest = self.manifest();
        let lines = items(&self.main()["volumeMounts"]).map(|mount| {
            let volume =
                items(&manifest["spec"]["volumes"]).find(|v| v["name"] == mount["name"]).unwrap();
            let source = volume["hostPath"]["path"].as_str().unwrap_or("kubelet");
            // Leaves out the digest in a live folder's name.
            let source = source.split('-').next().unwrap();
            format!("{}={source}[{}]", text(&mount["mountPath"]), text(&mount["subPath"]))
        });
        lines.collect()
    }

    fn warnings(&self) -> Vec<&str> {
        let warnings = self.notes.iter().filter(|note| note.kind == NoteKind::Warning);
        warnings.map(|note| note.field.as_str()).collect()
    }
}

fn shown(Access { mode, user, group }: Access) -> String {
    format!("{mode:o} {}:{}", user.unwrap_or(0), group.unwrap_or(0))
}

fn yaml(text: &str) -> Value {
    let options = serde_saphyr::options! { legacy_octal_numbers: true };
    serde_saphyr::from_str_with_options(text, options).unwrap()
}

/// A pod of the DaemonSet `web`, as the API serves it. Only `suffix` and `generation` tell two apart.
fn daemon_set_pod(suffix: &str, generation: u32) -> Case {
    let mut case = Case::new("", "");
    let template = include_str!("daemon-set-pod.yaml");
    case.parent =
        yaml(&template.replace("SUFFIX", suffix).replace("GENERATION", &generation.to_string()));
    case.parent["spec"]["futureField"] = json!({"kept": true});
    case.api_server = Some(("192.0.2.1", 6443));
    case
}
