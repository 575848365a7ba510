use serde_json::{Value, json};

use super::{Case, yaml};
use crate::convert::{Obstacle, SERVICE_ACCOUNT_PATH};
use crate::model::ImageConfig;

const KEY: &str = "{name: KEY, valueFrom: {secretKeyRef: {name: tls, key: tls.key}}}";
const LAUNCHER: &str =
    "/.pod-checkpointer/launcher, __launch, /.pod-checkpointer/environment/variables.json";

fn env(case: &Case) -> Value {
    case.saved().main()["env"].clone()
}

fn launcher_file(case: &Case) -> Value {
    serde_json::from_slice(case.saved().bytes("environments/main/variables.json")).unwrap()
}

#[test]
fn config_maps_are_inlined_in_the_kubelets_order_and_not_expanded() {
    let case = Case::new(
        "",
        "envFrom: [{configMapRef: {name: settings}}, {configMapRef: {name: later}},
                   {prefix: P_, configMapRef: {name: later}}, {secretRef: {name: gone, optional: true}}],
         env: [{name: C, value: $(A)$$}, {name: D, valueFrom: {configMapKeyRef: {name: settings, key: B}}},
               {name: A, valueFrom: {configMapKeyRef: {name: settings, key: blob, optional: true}}}]",
    )
    .with_objects("{apiVersion: v1, kind: ConfigMap, metadata: {name: later}, data: {A: later}}");
    let expected =
        "[{name: A, value: later}, {name: B, value: $$(A) costs $$$$5}, {name: P_A, value: later},
                     {name: C, value: $(A)$$}, {name: D, value: $$(A) costs $$$$5}]";
    assert_eq!(env(&case), yaml(expected));
    assert_eq!(case.saved().main()["command"], json!(["run"]));
}

#[test]
fn the_downward_api_describes_the_parent_and_addresses_stay_live() {
    let variable = |from: &str| {
        let resources = "resources: {requests: {cpu: 1100m}, limits: {memory: 1500Ki}}";
        let case = Case::new(
            "serviceAccountName: web",
            &format!("{resources}, env: [{{name: V, valueFrom: {{{from}}}}}]"),
        );
        env(&case.with("metadata.annotations", "note: $(X)"))[0].clone()
    };
    let field = |path: &str| variable(&format!("fieldRef: {{fieldPath: \"{path}\"}}"));
    let resource = |fields: &str| variable(&format!("resourceFieldRef: {{{fields}}}"));

    assert_eq!(field("metadata.annotations['note']")["value"], "$$(X)");
    assert_eq!(field("metadata.labels['absent']")["value"], "");
    assert_eq!(field("spec.serviceAccountName")["value"], "web");
    for (path, expected) in [
        ("status.podIP", "status.podIP"),
        ("spec.nodeName", "spec.nodeName"),
        ("metadata.uid", "metadata.annotations['pod-checkpointer/parent-uid']"),
    ] {
        assert_eq!(field(path)["valueFrom"]["fieldRef"]["fieldPath"], expected);
    }
    assert_eq!(resource("resource: requests.cpu, divisor: '0'")["value"], "2");
    assert_eq!(resource("resource: requests.memory")["value"], "1536000");
    assert_eq!(resource("resource: requests.memory, divisor: 1Mi")["value"], "2");
    assert_eq!(resource("resource: requests.ephemeral-storage")["value"], "0");
    assert_eq!(
        resource("resource: limits.cpu")["valueFrom"]["resourceFieldRef"]["resource"],
        "limits.cpu"
    );
}

#[test]
fn a_secret_and_what_depends_on_it_go_through_the_launcher() {
    let case = Case::new(
        "",
        &format!(
            "args: [--key=$(KEY), $$], env: [{{name: OPEN, value: $(KEY)}}, {KEY}, {{name: URL, value: 'x:$(KEY)'}},
             {{name: MORE, value: $(URL)}}, {{name: IP, valueFrom: {{fieldRef: {{fieldPath: status.podIP}}}}}}]"
        ),
    );
    let saved = case.saved();
    assert_eq!(
        env(&case),
        yaml(
            "[{name: OPEN, value: $(KEY)}, {name: IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}]"
        )
    );
    assert_eq!(saved.main()["command"], yaml(&format!("[{LAUNCHER}, run]")));
    assert_eq!(saved.main()["args"], json!(["--key=$$(KEY)", "$$$$"]));
    assert_eq!(
        saved.mounts(),
        [
            "/.pod-checkpointer/launcher=/launcher[]",
            "/.pod-checkpointer/environment=/files/environments/main[]"
        ]
    );
    let expected = "v1: [[OPEN, {template: $(KEY)}], [KEY, {base64: cHJpdmF0ZSQoQSk=}], [URL, {template: 'x:$(KEY)'}],
                         [MORE, {template: $(URL)}], [IP, {inherited: IP}]]";
    assert_eq!(launcher_file(&case), yaml(expected));
}

#[test]
fn names_that_a_static_pod_may_not_use_go_through_the_launcher() {
    for name in ["1st", "with space", "..dots", ".", "a:b"] {
        let case = Case::new(
            "",
            &format!(
                "env: [{{name: '{name}', valueFrom: {{fieldRef: {{fieldPath: status.podIP}}}}}}]"
            ),
        );
        assert_eq!(env(&case)[0]["name"], "POD_CHECKPOINTER_ALIAS_0");
        assert_eq!(
            launcher_file(&case),
            json!({"v1": [[name, {"inherited": "POD_CHECKPOINTER_ALIAS_0"}]]})
        );
    }
    assert_eq!(
        env(&Case::new("", "env: [{name: .a-b_1, value: x}]")),
        yaml("[{name: .a-b_1, value: x}]")
    );
}

#[test]
fn a_live_value_that_is_redefined_reaches_the_launcher_under_an_alias() {
    let ip = "{name: IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}";
    let case = Case::new("", &format!("env: [{ip}, {{name: IP, value: '[$(IP)]'}}, {KEY}]"));
    assert_eq!(launcher_file(&case)["v1"][0], yaml("[IP, {inherited: POD_CHECKPOINTER_ALIAS_0}]"));
}

#[test]
fn the_image_gives_the_command_that_the_pod_does_not() {
    let words = |entrypoint: &str, args: &str| {
        let mut case = Case::new("", &format!("command: null, args: {args}, env: [{KEY}]"));
        assert!(
            matches!(case.obstacle(), Obstacle::Waiting(why) if why.contains("entry point of app"))
        );
        let image =
            ImageConfig { entrypoint: vec![entrypoint.into()], cmd: vec!["$default".into()] };
        case.images.insert("app".into(), image);
        crate::model::pod::command_line(case.saved().main()).skip(3).collect::<Vec<_>>().join(" ")
    };
    assert_eq!(words("/entry", "[]"), "/entry $$$$default");
    assert_eq!(words("/entry", "[$(KEY)]"), "/entry $$(KEY)");
    assert_eq!(words("", "[given]"), "given");

    let mut case = Case::new("", &format!("command: null, env: [{KEY}]"));
    case.images.insert("app".into(), ImageConfig::default());
    case.assert_refused("no entry point");
}

#[test]
fn an_exec_probe_means_what_it_meant_in_the_parent() {
    let probe = "envFrom: [{configMapRef: {name: settings}}],
                 livenessProbe: {exec: {command: [$(A), $(OWN)]}}, lifecycle: {preStop: {exec: {command: [$(OWN)]}}}";
    let plain = Case::new("", &format!("{probe}, env: [{{name: OWN, value: x}}]")).saved();
    assert_eq!(plain.main()["livenessProbe"]["exec"]["command"], json!(["$$(A)", "$(OWN)"]));

    let launched =
        Case::new("", &format!("{probe}, env: [{{name: OWN, value: x}}, {KEY}]")).saved();
    assert_eq!(
        launched.main()["livenessProbe"]["exec"]["command"],
        yaml(&format!("[{LAUNCHER}, $$$$(A), x]"))
    );
    assert_eq!(
        launched.main()["lifecycle"]["preStop"]["exec"]["command"],
        yaml(&format!("[{LAUNCHER}, $$(OWN)]"))
    );
}

#[test]
fn each_container_is_given_only_its_own_secrets() {
    let init = "initContainers: [{name: init, image: app, command: [run], envFrom: [{secretRef: {name: tls}}]},
                                 {name: sidecar, image: app, restartPolicy: Always}]";
    let saved = Case::new(init, &format!("env: [{KEY}]")).saved();
    let [init, sidecar] = [0, 1].map(|index| &saved.spec()["initContainers"][index]);
    assert_ne!(init["volumeMounts"][1]["name"], saved.main()["volumeMounts"][1]["name"]);
    assert!(sidecar.get("volumeMounts").is_none());
    assert!(
        String::from_utf8_lossy(saved.bytes("environments/init/variables.json"))
            .contains("tls.crt")
    );
    assert!(
        !String::from_utf8_lossy(saved.bytes("environments/main/variables.json"))
            .contains("tls.crt")
    );
}

#[test]
fn the_api_is_found_without_kube_proxy() {
    let address = |host: &'static str, spec: &str, container: &str| {
        let mut case = Case::new(
            &format!("volumes: [{{name: account, secret: {{secretName: tls}}}}], {spec}"),
            container,
        )
        .with("status.hostIP", "192.0.2.1");
        case.api_server = Some((host, 6443));
        let env = env(&case);
        let value = |name: &str| {
            let entry = crate::model::pod::items(&env).find(|entry| entry["name"] == name).unwrap();
            entry["value"]
                .as_str()
                .or(entry["valueFrom"]["fieldRef"]["fieldPath"].as_str())
                .unwrap()
                .to_owned()
        };
        format!("{} {}", value("KUBERNETES_SERVICE_HOST"), value("KUBERNETES_SERVICE_PORT"))
    };
    let client = format!("volumeMounts: [{{name: account, mountPath: {SERVICE_ACCOUNT_PATH}}}]");
    assert_eq!(address("api.example", "", &client), "api.example 6443");
    assert_eq!(address("[2001:db8::1]", "", &client), "2001:db8::1 6443");
    assert_eq!(address("192.0.2.1", "", &client), "status.hostIP 6443");
    assert_eq!(address("127.0.0.1", "", &client), "127.0.0.1 6443");
    assert_eq!(address("localhost", "hostNetwork: false", &client), "status.hostIP 6443");
    // These must start even if the node has no address until the API is back.
    assert_eq!(address("192.0.2.1", "", ""), "192.0.2.1 6443");
    assert_eq!(
        address("192.0.2.1", "", &format!("command: [kube-apiserver], {client}")),
        "192.0.2.1 6443"
    );

    assert_eq!(
        address("api.example", "", "env: [{name: KUBERNETES_SERVICE_HOST, value: own}]"),
        "own 443"
    );
    assert_eq!(
        address("api.example", "", "env: [{name: KUBERNETES_SERVICE_PORT, value: '1'}]"),
        "api.example 1"
    );

    let unknown =
        Case::new("volumes: [{name: account, secret: {secretName: tls}}]", &client).saved();
    assert_eq!(unknown.warnings(), ["spec.containers[main].env[KUBERNETES_SERVICE_HOST]"]);
}

#[test]
fn variables_that_cannot_be_kept_are_refused_by_their_field() {
    let binary = "{apiVersion: v1, kind: Secret, metadata: {name: binary}, data: {K: YQBi}}";
    let sub_path =
        format!("env: [{KEY}], volumeMounts: [{{name: v, mountPath: /v, subPathExpr: $(KEY)}}]");
    for (container, words) in [
        ("env: [{name: V, valueFrom: {futureRef: {}}}]", "env[V]: this kind of source is unknown"),
        ("envFrom: [{futureRef: {}}]", "envFrom[0]: this kind of source is unknown"),
        ("env: [{name: V, valueFrom: {fieldRef: {fieldPath: spec.future}}}]", "spec.future"),
        (
            "env: [{name: V, valueFrom: {resourceFieldRef: {containerName: x, resource: requests.cpu}}}]",
            "no container",
        ),
        ("env: [{name: a=b, value: x}]", "env[a=b]"),
        ("envFrom: [{secretRef: {name: binary}}]", "env[K]: no variable can hold a NUL"),
        (&sub_path, "subPathExpr: KEY"),
    ] {
        Case::new("volumes: [{name: v}]", container).with_objects(binary).assert_refused(words);
    }
}

#[test]
fn a_note_says_where_each_value_goes() {
    let case =
        Case::new("", "envFrom: [{configMapRef: {name: settings}}, {secretRef: {name: tls}}]");
    let notes = case.saved().notes;
    let note = |field| notes.iter().find(|note| note.field.ends_with(field)).unwrap();
    assert!(note("envFrom[0]").why.ends_with("into the manifest"), "{notes:?}");
    assert!(note("envFrom[1]").why.ends_with("a file that the launcher reads"), "{notes:?}");
}
