//! `render`, and through it the reading of what `kubectl apply` reads.
#![cfg(test)]

use std::fmt::Write as _;
use std::fs;

use assert_cmd::Command;
use serde_json::{Value, json};

const SECRET: &str = "hunter2";

const WEB: &str = r#"apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: web
spec:
  template:
    metadata:
      annotations:
        checkpointer.alpha.coreos.com/checkpoint: "true"
    spec:
      hostNetwork: true
      priorityClassName: system-node-critical
      nodeSelector:
        node-role.kubernetes.io/control-plane:
      containers:
        - name: web
          image: web:1
          args: [--greeting=héllo 🙂]
          envFrom:
            - configMapRef: {name: settings}
            - secretRef: {name: password}
          ports:
            - {name: http, containerPort: 80}
          readinessProbe:
            httpGet: {port: http}
          resources:
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: settings
data:
  MOTD: |
    two
    lines
---
apiVersion: v1
kind: Secret
metadata:
  name: password
stringData:
  PASSWORD: hunter2
"#;

#[derive(Debug, PartialEq)]
struct Rendered {
    code: i32,
    out: String,
    remarks: String,
}

impl Rendered {
    #[track_caller]
    fn json(&self) -> Value {
        assert_eq!(self.code, 0, "{}", self.remarks);
        serde_json::from_str(&self.out).unwrap()
    }

    #[track_caller]
    fn assert_failed(&self, words: &str) {
        assert!(self.code == 1 && self.remarks.contains(words), "wanted {words:?} in {self:?}");
    }
}

fn run(arguments: &[&str], input: impl Into<Vec<u8>>) -> Rendered {
    let mut command = Command::cargo_bin("pod-checkpointer").unwrap();
    let output = command.arg("render").args(arguments).write_stdin(input).output().unwrap();
    let [out, remarks] =
        [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert!(!out.contains(SECRET) && !remarks.contains(SECRET), "{out}{remarks}");
    Rendered { code: output.status.code().unwrap(), out, remarks }
}

fn render(input: impl Into<Vec<u8>>) -> Rendered {
    run(&["-f", "-", "-o", "json"], input)
}

/// A pod with one container, and with these fields of its spec in YAML's flow style.
fn pod(spec: &str) -> String {
    format!(
        "apiVersion: v1\nkind: Pod\nmetadata: {{name: p}}\nspec: {{containers: [{{name: c, image: i}}], {spec}}}\n"
    )
}

fn web_objects() -> Vec<Value> {
    serde_saphyr::from_str_multiple(WEB).unwrap()
}

#[test]
fn prints_the_manifest_and_what_happened_to_each_field() {
    let rendered = run(&["-f", "-"], WEB);
    assert_eq!(rendered.code, 0);
    insta::assert_snapshot!(format!("{}\n{}", rendered.remarks, rendered.out));
}

#[test]
fn a_secrets_value_has_no_effect_on_the_output() {
    assert_eq!(render(WEB), render(WEB.replace(SECRET, "another")));
}

#[test]
fn the_install_manifest_can_be_checkpointed_without_a_warning() {
    let rendered = run(&["-o", "json", "-f", "manifests/pod-checkpointer.yaml"], "");
    assert_eq!(rendered.json()["metadata"]["name"], "pod-checkpointer-0000000000");
    assert!(!rendered.remarks.contains("warning"), "{}", rendered.remarks);
}

#[test]
fn every_spelling_of_the_input_gives_the_same_manifest() {
    let utf16 = |to_bytes: fn(u16) -> [u8; 2]| -> Vec<u8> {
        format!("\u{feff}{}", WEB.replace('\n', "\r\n")).encode_utf16().flat_map(to_bytes).collect()
    };
    let list = json!({"apiVersion": "v1", "kind": "List", "items": web_objects()});
    let stream: Vec<String> = web_objects().iter().map(|object| format!("{object:#}")).collect();
    let mut typed = web_objects();
    typed[1] = json!({"apiVersion": "v1", "kind": "ConfigMapList", "items": [{"metadata": {"name": "settings"}, "data": typed[1]["data"]}]});
    let typed: Vec<String> = typed.iter().map(Value::to_string).collect();

    let expected = render(WEB).json();
    for (spelling, input) in [
        ("CRLF", WEB.replace('\n', "\r\n").into_bytes()),
        ("byte-order mark", format!("\u{feff}{WEB}").into()),
        ("UTF-16LE", utf16(u16::to_le_bytes)),
        ("UTF-16BE", utf16(u16::to_be_bytes)),
        (
            "empty documents",
            format!("---\n# nothing\n---\n{WEB}...\n--- # nor here\nnull\n---").into(),
        ),
        ("other kinds", format!("{WEB}---\napiVersion: example.com/v1\nkind: Deployment\n").into()),
        (
            "a repeated key",
            WEB.replace("  name: web\nspec", "  name: first\n  name: web\nspec").into(),
        ),
        ("a YAML 1.1 boolean", WEB.replace("hostNetwork: true", "hostNetwork: yes").into()),
        (
            "an anchor",
            WEB.replace("  name: web\nspec", "  <<: &named {name: web}\nspec")
                .replace("- name: web", "- <<: *named")
                .into(),
        ),
        ("a JSON list", list.to_string().into()),
        ("a JSON stream", stream.concat().into()),
        (
            "a JSON stream in UTF-16",
            format!("\u{feff}{}", stream.concat())
                .encode_utf16()
                .flat_map(u16::to_le_bytes)
                .collect(),
        ),
        ("JSON with tabs", format!("{list:#}").replace("  ", "\t").into()),
        ("a surrogate pair", list.to_string().replace('🙂', r"\ud83d\ude42").into()),
        ("JSON documents with a typed list", typed.join("\n---\n").into()),
    ] {
        assert_eq!(render(input).json(), expected, "{spelling}");
    }
}

#[test]
fn a_number_means_what_it_does_to_kubectl() {
    for mode in ["0440", "0o440", "288", "288.0", "2.88e2", "0x120"] {
        let manifest = render(pod(&format!("futureMode: {mode}"))).json();
        assert_eq!(manifest["spec"]["futureMode"], 0o440, "{mode}");
    }
}

#[test]
fn yaml_output_means_the_same_when_it_is_read_again() {
    let words = json!([
        "yes",
        "No",
        "on",
        "y",
        "0440",
        "0o7",
        "1e3",
        "1_000",
        "0x1",
        "~",
        "null",
        "",
        " a ",
        "a: b",
        "#",
        "a\n",
        " a\n\n b\n\n",
        "\t",
        "word ".repeat(40),
        "<<",
        "*a"
    ]);
    let printed = run(&["-f", "-"], pod(&format!("future: {words}"))).out;
    assert_eq!(render(printed).json()["spec"]["future"], words);
}

#[test]
fn reads_several_files_and_folders_as_one_input() {
    let folder = tempfile::tempdir().unwrap();
    let (workload, objects) = WEB.split_once("---\n").unwrap();
    fs::write(folder.path().join("objects.yml"), objects).unwrap();
    fs::write(folder.path().join("README"), "not: [yaml").unwrap();
    let path = folder.path().to_str().unwrap();
    assert_eq!(run(&["-o", "json", "-f", "-", "-f", path], workload).json(), render(WEB).json());
    run(&["-f", &format!("{path}/README")], "").assert_failed("README:1: ");
    run(&["-f", &format!("{path}/absent")], "").assert_failed("absent: No such file");
}

#[test]
fn absent_objects_are_listed_and_absent_keys_fail() {
    let workload = WEB.split_once("---\n").unwrap().0;
    let rendered = run(&["-f", "-", "-o", "json", "-n", "edge"], workload);
    assert_eq!(rendered.json()["spec"]["containers"][0]["command"][1], "__launch");
    for object in ["Secret edge/password", "ConfigMap edge/settings"] {
        assert!(rendered.remarks.contains(&format!("absent    {object}")), "{}", rendered.remarks);
    }
    let volume =
        "volumes: [{name: v, secret: {secretName: password, items: [{key: typo, path: p}]}}]";
    assert_eq!(render(pod(volume)).code, 0);
    let bundle =
        "volumes: [{name: v, projected: {sources: [{clusterTrustBundle: {name: b, path: p}}]}}]";
    assert_eq!(render(pod(bundle)).code, 0);
    render(format!("{WEB}---\n{}", pod(volume))).assert_failed("has no key typo");
}

#[test]
fn a_refusal_fails_the_run_and_hides_no_other_workload() {
    let refused = pod("runtimeClassName: kata, volumes: [{name: v, csi: {driver: d}}]");
    let rendered = render(format!("{refused}---\n{WEB}"));
    rendered.assert_failed("refused   spec.runtimeClassName: ");
    rendered.assert_failed("refused   spec.volumes[v].csi: ");
    assert_eq!(rendered.out, render(WEB).out);
}

#[test]
fn each_kind_of_workload_gives_its_first_pod() {
    let workload = |version: &str, kind: &str, annotation: &str, fields: &str| {
        format!(
            "---\n{{apiVersion: {version}, kind: {kind}, metadata: {{name: db}}, spec: {{{fields} template: {{
               metadata: {{annotations: {{checkpointer.alpha.coreos.com/checkpoint: '{annotation}'}}}},
               spec: {{containers: [{{name: c, image: i}}]}}}}}}}}\n"
        )
    };
    let input = workload("apps/v1", "Deployment", "yes", "")
        + &workload("apps/v1", "StatefulSet", "TRUE", "serviceName: dbs,");
    let rendered = render(input);
    assert_eq!(rendered.remarks.matches("no checkpoint is made").count(), 1);
    let [deployment, stateful] = [0, 1].map(|index| rendered.json()["items"][index].clone());
    assert_eq!(
        deployment["metadata"]["annotations"]["pod-checkpointer/workload"],
        "default/deployment/db"
    );
    assert_eq!([&stateful["spec"]["hostname"], &stateful["spec"]["subdomain"]], ["db-0", "dbs"]);

    let claims = "volumeClaimTemplates: [{metadata: {name: data}}],";
    render(workload("apps/v1", "StatefulSet", "true", claims))
        .assert_failed("[data].persistentVolumeClaim");
    let job = |annotation| {
        workload("batch/v1", "Job", annotation, "")
            .replace("containers:", "restartPolicy: Never, containers:")
    };
    render(job("true")).assert_failed("meant to run once");
    assert_eq!(render(job("false")).code, 0);
}

#[test]
fn a_token_is_mounted_when_admission_would_mount_one() {
    let account = "---\n{apiVersion: v1, kind: ServiceAccount, metadata: {name: quiet}, automountServiceAccountToken: false}";
    for (spec, expected) in [
        ("", true),
        ("automountServiceAccountToken: false", false),
        ("serviceAccountName: quiet", false),
        ("serviceAccountName: quiet, automountServiceAccountToken: true", true),
    ] {
        assert_eq!(
            render(pod(spec) + account).json().to_string().contains("kube-api-access"),
            expected,
            "{spec}"
        );
    }
}

#[test]
fn a_broken_file_gets_its_line_and_cause_and_no_secret_is_echoed() {
    let secret = |field: &str, line: &str| {
        format!(
            "# first\napiVersion: v1\nkind: Secret\nmetadata: {{name: s}}\n{field}:\n  {line}\n"
        )
        .into_bytes()
    };
    for (input, words) in [
        (secret("stringData", "key: \"hunter2"), "input:6: unclosed quote"),
        (secret("stringData", "key: hunter2: x"), "input:6: mapping values"),
        (secret("stringData", "key: @hunter2"), "input:6: no value can start"),
        (secret("stringData", "key: *hunter2"), "input:6: this alias has no anchor"),
        (secret("stringData", "key: !!int hunter2"), "input:6: "),
        (secret("stringData", "[hunter2]: x"), "input:6: "),
        (
            secret("stringData", "key: [hunter2]"),
            "input:2: Secret s: stringData.key must be a string",
        ),
        (secret("stringData", "key:hunter2"), "input:2: Secret s: stringData must be a map"),
        (secret("stringData", "{key:hunter2}"), "input:2: Secret s: key 1 of stringData"),
        (secret("data", "key: hunter2"), "input:2: Secret s: data.key is not base64"),
        (b"{\"kind\": \"Secret\",\n\"key\": \"hunter2\" \"x\"}".into(), "input:2: expected `,`"),
        (b"kind: Secret\nkey: hunter2\xff".into(), "input:2: this is not UTF-8"),
        (b"\xff\xfea\0\n\0b".into(), "input:1: this is not a Kubernetes object"),
        (b"\nhunter2".into(), "input:2: this is not a Kubernetes object"),
        (b"apiVersion: v1".into(), "input:1: the object has no kind"),
        (b"apiVersion: apps/v1\nkind: Daemonset".into(), "input:1: apps/v1 has no kind"),
        (b"# nothing".into(), "the input holds no object"),
    ] {
        render(input).assert_failed(words);
    }
}

#[test]
fn input_without_bound_is_refused() {
    render(vec![b' '; (32 << 20) + 1]).assert_failed("over 32 MiB");
    render("a: ".to_owned() + &"[".repeat(100_000)).assert_failed("nested");
    render("- ".repeat(100_000)).assert_failed("nested");
    render("{\"a\":".repeat(100_000)).assert_failed("nested");
    render("{}".to_owned() + &"{\"a\":".repeat(100_000)).assert_failed("recursion limit");
    render("{}".repeat(2_000_001)).assert_failed("two million values");
    render("a: &a [*a]").assert_failed("aliased without bound");

    let mut laughs = "a0: &a0 ha\n".to_owned();
    for level in 1..30 {
        writeln!(laughs, "a{level}: &a{level} [{}]", format!("*a{}, ", level - 1).repeat(9))
            .unwrap();
    }
    render(laughs).assert_failed("aliased without bound");
    let wide = format!("a: &a {}\nb: [{}]", "x".repeat(1 << 20), "*a, ".repeat(2_000));
    render(wide).assert_failed("aliased without bound");
    let one_of_many = format!("---\na: &a {}\nb: [{}]\n", "x".repeat(1 << 16), "*a, ".repeat(200));
    render(one_of_many.repeat(6)).assert_failed("aliased without bound");
}

#[test]
fn a_kind_that_no_cluster_serves_is_refused_and_a_custom_one_is_passed_over() {
    let with = |version, kind| render(format!("{WEB}---\napiVersion: {version}\nkind: {kind}\n"));
    for (version, kind) in [
        ("app/v1", "DaemonSet"),
        ("apps/v2", "DaemonSet"),
        ("apps.k8s.io/v1", "DaemonSet"),
        ("extensions/v1beta1", "DaemonSet"),
        ("v1", "DaemonSet"),
        ("V1", "Pod"),
        ("v1", "pod"),
        ("v1", "Secrets"),
    ] {
        with(version, kind).assert_failed(&format!("{version} has no kind {kind:?}"));
    }
    for (version, kind) in [
        ("apps.kruise.io/v1alpha1", "DaemonSet"),
        ("events.k8s.io/v1", "Event"),
        ("rbac.authorization.k8s.io/v1", "Role"),
        ("policy/v1", "PodDisruptionBudget"),
    ] {
        assert_eq!(with(version, kind).json(), render(WEB).json());
    }
}

#[test]
fn a_lone_dash_is_a_word_and_changes_no_other() {
    let words = render(pod("future: [-, a-, '-,', \"-]\", {b: -}, [-], -]")).json();
    assert_eq!(words["spec"]["future"], json!(["-", "a-", "-,", "-]", {"b": "-"}, ["-"], "-"]));
}

#[test]
fn an_unknown_field_and_a_namespace_that_does_not_count_get_a_warning() {
    let remarks = run(&["-f", "-"], pod("hostNetwrok: true")).remarks;
    assert!(remarks.contains("spec.hostNetwrok: kubectl refuses"), "{remarks}");
    assert!(remarks.contains("--namespaces"), "{remarks}");
    assert!(!run(&["-f", "-", "-n", "kube-system"], WEB).remarks.contains("warning"));
}

#[test]
fn a_small_pod_that_would_make_a_huge_checkpoint_is_refused() {
    let with = |container: Value, others: &str| {
        let spec = json!({"containers": [container]});
        let pod =
            json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "p"}, "spec": spec});
        render(format!("{pod}{others}"))
    };
    let long = "x".repeat(100_000);
    for command in [json!(["$(A)".repeat(30_000)]), json!(vec!["$(A)"; 30_000])] {
        let (env, probe) =
            (json!([{"name": "A", "value": long}]), json!({"exec": {"command": command}}));
        with(json!({"name": "c", "image": "i", "env": env, "livenessProbe": probe}), "")
            .assert_failed("livenessProbe.exec.command: it expands to over 2 MiB");
    }
    let map = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "m"}, "data": {"k": long}});
    let sources = vec![json!({"configMapRef": {"name": "m"}}); 30_000];
    with(json!({"name": "c", "image": "i", "envFrom": sources}), &map.to_string())
        .assert_failed("exceed 128 MiB");
}
