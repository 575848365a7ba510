//! What holds for any pod. The seed is fixed, so a failure repeats.

use std::collections::BTreeMap;

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use super::{Case, daemon_set_pod};
use crate::convert::expansion::expand;
use crate::convert::{Conversion, ObjectKind, members};
use crate::model::pod::{items, text};
use crate::model::{Entry, launcher, pod};

/// Few names, so that definitions collide and refer to each other.
const NAMES: [&str; 5] = ["A", "B", "P_A", "1st", "IP"];
const SECRET: &str = "s3cr3t";

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn conversion_is_deterministic(parent in parent()) {
        let (first, second) = (saved(&parent, SECRET), saved(&parent, SECRET));
        prop_assert!(first.draft == second.draft);
        prop_assert_eq!(first.manifest().to_string(), second.manifest().to_string());
    }

    #[test]
    fn no_reference_to_the_api_is_left(parent in parent()) {
        let manifest = saved(&parent, SECRET).manifest();
        let printed = manifest.to_string();
        for field in ["\"secret", "\"configMap", "\"serviceAccount", "\"imagePullSecrets", "\"envFrom"] {
            prop_assert!(!printed.contains(field), "{field} is in {printed}");
        }
        for mount in pod::containers(&manifest).flat_map(|container| items(&container["volumeMounts"])) {
            let volumes = items(&manifest["spec"]["volumes"]).filter(|v| v["name"] == mount["name"]);
            prop_assert_eq!(volumes.count(), 1);
        }
    }

    #[test]
    fn unknown_fields_are_kept(mut parent in parent(), value in "\\PC*") {
        let value = json!({"nested": [value, null, {}]});
        parent["spec"]["future"] = value.clone();
        parent["spec"]["securityContext"]["future"] = value.clone();
        parent["spec"]["containers"][0]["future"] = value.clone();
        parent["spec"]["containers"][0]["volumeMounts"][0]["future"] = value.clone();
        let saved = saved(&parent, SECRET);
        for holder in [saved.spec(), &saved.spec()["securityContext"], saved.main(), &saved.main()["volumeMounts"][0]] {
            prop_assert_eq!(&holder["future"], &value);
        }
    }

    /// Stronger than a search for the value, which would miss an encoding or a digest of it.
    #[test]
    fn a_secrets_value_has_no_effect_on_the_manifest_or_the_notes(parent in parent(), other in "[^\0]*") {
        let (first, second) = (saved(&parent, SECRET), saved(&parent, &other));
        prop_assert_eq!(first.manifest(), second.manifest());
        prop_assert_eq!(first.notes, second.notes);
    }

    #[test]
    fn every_entry_is_in_a_listed_folder(parent in parent()) {
        let draft = saved(&parent, SECRET).draft;
        let entries: BTreeMap<_, _> = draft.snapshot.entries.iter().map(|(p, e)| (p.as_str(), e)).collect();
        for (path, entry) in &entries {
            if let Some((folder, _)) = path.rsplit_once('/') {
                prop_assert!(matches!(entries[folder], Entry::Folder(_)));
            }
            if let Entry::File(_, digest) = entry {
                prop_assert!(draft.contents.contains_key(digest));
            }
        }
    }

    #[test]
    fn the_process_gets_its_parents_variables_and_arguments(parent in parent()) {
        let saved = saved(&parent, SECRET);
        let mut process = started_by_a_kubelet(saved.main(), SECRET);
        if process.0.get(1).is_some_and(|word| word == launcher::ARGUMENT) {
            let environment = serde_json::from_slice(saved.bytes("environments/main/variables.json")).unwrap();
            let inherited = process.1.into_iter().map(|(name, value)| (name.into(), value.into())).collect();
            let (words, env) = crate::convert::resolve(environment, &process.0[3..], inherited).unwrap();
            let string = |text: std::ffi::OsString| text.into_string().unwrap();
            process = (words.into_iter().map(string).collect(), env.into_iter().map(|(n, v)| (string(n), string(v))).collect());
        }
        prop_assert_eq!(process, started_by_a_kubelet(&parent["spec"]["containers"][0], SECRET));
    }

    #[test]
    fn a_value_of_the_wrong_type_causes_no_panic(
        place: Index,
        value in select(vec![json!(null), json!(-1), json!(""), json!("é/.."), json!([]), json!([null]), json!({})]),
    ) {
        let mut case = daemon_set_pod("aaaaa", 1);
        let pointers = pointers(&case.parent);
        *case.parent.pointer_mut(place.get::<String>(&pointers)).unwrap() = value;
        match case.convert() {
            Ok(saved) => prop_assert!(saved.manifest()["spec"]["containers"][0].is_object()),
            Err(obstacle) => prop_assert!(obstacle.sentence().contains(": ")),
        }
    }
}

/// What the Secret or the ConfigMap named `any` holds.
fn data(kind: &str, secret: &str) -> BTreeMap<&'static str, String> {
    match kind {
        "secret" => [("A", secret.to_owned()), ("1st", format!("$(B){secret}"))].into(),
        _ => [("A", "$$(B)".to_owned()), ("B", "$(A)$".to_owned())].into(),
    }
}

fn saved(parent: &Value, secret: &str) -> Conversion {
    let mut case = Case::new("", "");
    case.parent = parent.clone();
    for object in
        crate::convert::references(parent).into_iter().filter(|object| object.name == "any")
    {
        let data: Value = match object.kind {
            ObjectKind::Secret => data("secret", secret)
                .into_iter()
                .map(|(k, v)| (k, BASE64_STANDARD.encode(v)))
                .collect(),
            _ => data("configMap", secret).into_iter().collect(),
        };
        case.objects.insert(object, json!({"data": data}));
    }
    case.saved()
}

/// The arguments and variables by `makeEnvironmentVariables`, for a parent or a checkpoint alike.
fn started_by_a_kubelet(
    container: &Value,
    secret: &str,
) -> (Vec<String>, BTreeMap<String, String>) {
    let expanded = |template: &str, env: &BTreeMap<String, String>| {
        String::from_utf8(expand(template, |name| env.get(name).map(String::as_bytes)).unwrap())
            .unwrap()
    };
    let mut env = BTreeMap::new();
    for source in items(&container["envFrom"]) {
        let kind = if source.get("secretRef").is_some() { "secret" } else { "configMap" };
        env.extend(
            data(kind, secret)
                .into_iter()
                .map(|(key, value)| (format!("{}{key}", text(&source["prefix"])), value)),
        );
    }
    for entry in items(&container["env"]) {
        let value = match members(&entry["valueFrom"]).next() {
            None => Some(expanded(text(&entry["value"]), &env)),
            Some(("fieldRef", _)) => Some("192.0.2.1".to_owned()),
            Some((kind, selector)) => {
                data(kind.trim_end_matches("KeyRef"), secret).remove(text(&selector["key"]))
            }
        };
        env.extend(value.map(|value| (text(&entry["name"]).to_owned(), value)));
    }
    (pod::command_line(container).map(|word| expanded(word, &env)).collect(), env)
}

fn parent() -> impl Strategy<Value = Value> {
    let fs_group = proptest::option::of(0..3_u32);
    (container("main"), container("init"), vec(projected_source(), 0..4), fs_group).prop_map(
        |(main, init, sources, fs_group)| {
            json!({"metadata": {"name": "web"}, "spec": {
                "containers": [main],
                "initContainers": [init],
                "serviceAccountName": "web",
                "imagePullSecrets": [{"name": "registry"}],
                "securityContext": {"fsGroup": fs_group},
                "volumes": [
                    {"name": "projected", "projected": {"sources": sources}},
                    {"name": "checkpoint-launcher", "secret": {"secretName": "any"}},
                ],
            }})
        },
    )
}

fn container(name: &'static str) -> impl Strategy<Value = Value> {
    let imported = (select(vec!["secretRef", "configMapRef"]), select(vec!["", "P_"]))
        .prop_map(|(kind, prefix)| json!({kind: {"name": "any"}, "prefix": prefix}));
    let sub_path = select(vec!["", "A", "folder", "folder/file", "missing/folder"]);
    (vec(imported, 0..2), vec(variable(), 0..6), vec(template(), 1..4), sub_path).prop_map(
        move |(env_from, env, words, sub_path)| {
            json!({
                "name": name, "image": "app", "command": words[..1], "args": words[1..],
                "envFrom": env_from, "env": env,
                "volumeMounts": [
                    {"name": "projected", "mountPath": "/projected", "subPath": sub_path},
                    {"name": "checkpoint-launcher", "mountPath": "/projected/inner"},
                ],
            })
        },
    )
}

fn variable() -> impl Strategy<Value = Value> {
    let key = (select(vec!["secretKeyRef", "configMapKeyRef"]), select(&NAMES[..])).prop_map(
        |(kind, key)| json!({"valueFrom": {kind: {"name": "any", "key": key, "optional": true}}}),
    );
    let source = prop_oneof![
        template().prop_map(|value| json!({"value": value})),
        key,
        Just(json!({"valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}})),
    ];
    (select(&NAMES[..]), source).prop_map(|(name, mut entry)| {
        entry["name"] = name.into();
        entry
    })
}

fn template() -> impl Strategy<Value = String> {
    let piece = prop_oneof![select(&NAMES[..]).prop_map(|name| format!("$({name})")), "[$()Aé]"];
    vec(piece, 0..5).prop_map(|pieces| pieces.concat())
}

fn projected_source() -> impl Strategy<Value = Value> {
    (select(vec!["A", "folder/file", "folder/deep/file"]), 0..=0o777).prop_flat_map(|(path, mode)| {
        let downward = |from: &str, selector: Value| json!({"downwardAPI": {"items": [{"path": path, from: selector}]}});
        select(vec![
            json!({"secret": {"name": "any", "items": [{"key": "A", "path": path, "mode": mode}]}}),
            json!({"secret": {"name": "gone", "optional": true}}),
            json!({"configMap": {"name": "any"}}),
            json!({"serviceAccountToken": {"path": path}}),
            downward("fieldRef", json!({"fieldPath": "metadata.name"})),
            downward("resourceFieldRef", json!({"containerName": "main", "resource": "limits.cpu"})),
        ])
    })
}

/// A JSON pointer to every value below this one.
fn pointers(value: &Value) -> Vec<String> {
    let fields = members(value).map(|(name, child)| (name.replace('/', "~1"), child));
    let children =
        fields.chain(items(value).enumerate().map(|(index, child)| (index.to_string(), child)));
    children
        .flat_map(|(step, child)| {
            let below = pointers(child).into_iter().chain([String::new()]);
            below.map(move |rest| format!("/{step}{rest}"))
        })
        .collect()
}
