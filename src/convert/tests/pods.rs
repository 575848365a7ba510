use serde_json::json;

use super::{Case, daemon_set_pod, yaml};
use crate::convert::Obstacle;
use crate::model::{RevisionId, pod};

#[test]
fn a_daemon_set_pod_becomes_a_static_pod() {
    let saved = daemon_set_pod("aaaaa", 1).saved();
    let notes: Vec<_> = saved.notes.iter().map(|n| format!("{:?} {}", n.kind, n.field)).collect();
    insta::assert_json_snapshot!(json!({
        "manifest": saved.manifest(),
        "files": saved.listing("volumes"),
        "live": saved.draft.snapshot.live,
        "sources": saved.draft.snapshot.sources.keys().collect::<Vec<_>>(),
        "notes": notes,
    }));
}

#[test]
fn another_pod_of_the_same_template_gives_the_same_revision() {
    let (first, second) = (daemon_set_pod("aaaaa", 1).saved(), daemon_set_pod("zzzzz", 3).saved());
    assert_eq!(first.draft.snapshot, second.draft.snapshot);
}

#[test]
fn a_changed_key_makes_a_revision_and_an_unused_one_does_not() {
    let revision = |data: &str| {
        let secret = format!(
            "{{apiVersion: v1, kind: Secret, metadata: {{name: tls}}, stringData: {data}}}"
        );
        RevisionId::of(&daemon_set_pod("aaaaa", 1).with_objects(&secret).saved().draft.snapshot, "")
    };
    assert_ne!(revision("{tls.key: one}"), revision("{tls.key: two}"));
    assert_eq!(revision("{tls.key: one}"), revision("{tls.key: one, other: two}"));
}

#[test]
fn named_ports_become_numbers_before_the_ports_go() {
    let case = Case::new(
        "",
        "ports: [{name: a, containerPort: 1}, {name: b, containerPort: 2}],
         livenessProbe: {tcpSocket: {port: a}}, startupProbe: {httpGet: {port: b}},
         readinessProbe: {httpGet: {port: undeclared}}, lifecycle: {preStop: {httpGet: {port: b}}}",
    );
    let saved = case.saved();
    let main = saved.main();
    assert!(main.get("ports").is_none());
    assert_eq!(main["livenessProbe"]["tcpSocket"]["port"], 1);
    assert_eq!(main["startupProbe"]["httpGet"]["port"], 2);
    assert_eq!(main["lifecycle"]["preStop"]["httpGet"]["port"], 2);
    assert_eq!(saved.warnings(), ["spec.containers[main].readinessProbe.httpGet.port"]);
}

#[test]
fn requests_are_zero_wherever_a_limit_would_set_them() {
    let resources =
        "resources: {requests: {cpu: 1, memory: 1Gi}, limits: {memory: 2Gi, example.com/gpu: 0}}";
    let init = format!("{resources}, initContainers: [{{name: init, image: app, {resources}}}]");
    let saved = Case::new(&init, resources).saved();
    let expected = yaml(
        "{requests: {memory: '0', example.com/gpu: '0'}, limits: {memory: 2Gi, example.com/gpu: 0}}",
    );
    for holder in [saved.spec(), saved.main(), &saved.spec()["initContainers"][0]] {
        assert_eq!(holder["resources"], expected);
    }
}

#[test]
fn no_image_is_pulled_when_it_is_present() {
    for (policy, expected) in
        [("Always", "IfNotPresent"), ("null", "IfNotPresent"), ("Never", "Never")]
    {
        let volume =
            format!("volumes: [{{name: v, image: {{reference: data, pullPolicy: {policy}}}}}]");
        let saved = Case::new(&volume, &format!("imagePullPolicy: {policy}")).saved();
        assert_eq!(saved.main()["imagePullPolicy"], expected);
        assert_eq!(saved.spec()["volumes"][0]["image"]["pullPolicy"], expected);
    }
}

#[test]
fn what_cannot_run_without_the_api_is_refused_by_its_field() {
    for (spec, container, field) in [
        ("restartPolicy: Never", "", "spec.restartPolicy"),
        ("restartPolicy: OnFailure", "", "spec.restartPolicy"),
        ("activeDeadlineSeconds: 5", "", "spec.activeDeadlineSeconds"),
        ("runtimeClassName: kata", "", "spec.runtimeClassName"),
        ("resourceClaims: [{name: gpu}]", "", "spec.resourceClaims"),
        ("", "resources: {claims: [{name: gpu}]}", "[main].resources.claims"),
        ("", "resources: {limits: {hugepages-2Mi: 4Mi}}", "resources[hugepages-2Mi]"),
        ("", "resources: {limits: {example.com/gpu: 1}}", "resources[example.com/gpu]"),
    ] {
        Case::new(spec, container).assert_refused(field);
    }
}

#[test]
fn a_malformed_pod_is_refused_by_its_field() {
    for (path, value, words) in [
        ("spec", "[]", "spec: invalid type"),
        ("spec.containers", "[]", "at least one container"),
        ("spec.containers", "[null]", "spec.containers[0]"),
        ("spec.containers.0.name", "../up", "DNS label"),
        ("spec.containers.0.image", "null", "needs an image"),
        ("spec.containers.0.env", "[{name: PORT, value: 80}]", "spec.containers[0].env[0].value"),
        ("spec.containers.0.resources", "{limits: {memory: 1GB}}", "not a quantity"),
        (
            "spec.containers.0.volumeMounts",
            "[{name: typo, mountPath: /}]",
            "no volume of this name",
        ),
        ("metadata.name", "../up", "not a valid Kubernetes name"),
    ] {
        Case::new("", "").with(path, value).assert_refused(words);
    }
}

#[test]
fn a_refusal_is_told_before_what_waiting_could_clear() {
    let volumes =
        "volumes: [{name: a, secret: {secretName: unread}}, {name: b, secret: {secretName: gone}}]";
    assert!(
        matches!(Case::new(volumes, "").obstacle(), Obstacle::Missing(why) if !why.contains("unread"))
    );
    let refused = Case::new(volumes, "").with("spec.runtimeClassName", "kata").obstacle();
    assert!(matches!(refused, Obstacle::Refused(why) if !why.contains("Secret")));
}

#[test]
fn many_refusals_make_one_short_sentence() {
    let claims = |count| {
        let volumes = (0..count).map(|n| json!({"name": format!("v{n}"), "csi": {"driver": "d"}}));
        Case::new("", "").with("spec.volumes", &volumes.collect::<serde_json::Value>().to_string())
    };
    assert!(claims(3).obstacle().sentence().ends_with("hostPath"));
    assert!(claims(40).obstacle().sentence().ends_with("(and 37 more)"));
}

#[test]
fn what_may_not_work_in_an_outage_is_saved_with_a_warning() {
    let forwarded = "ports: [{containerPort: 80, hostPort: 80}]";
    for (spec, container, expected) in [
        ("dnsPolicy: ClusterFirst", forwarded, &[][..]),
        (
            "hostNetwork: false",
            "ports: [{containerPort: 80}]",
            &["spec.dnsPolicy", "spec.hostNetwork"],
        ),
        (
            "hostNetwork: false, dnsPolicy: Default",
            forwarded,
            &["spec.hostNetwork", "spec.containers[main].ports"],
        ),
        ("dnsPolicy: ClusterFirstWithHostNet", "", &["spec.dnsPolicy"]),
        ("imagePullSecrets: [{name: registry}]", "", &["spec.imagePullSecrets"]),
        (
            "volumes: [{name: a, emptyDir: {}}, {name: b}]",
            "",
            &["spec.volumes[a].emptyDir", "spec.volumes[b].emptyDir"],
        ),
        ("volumes: [{name: a, nfs: {server: s, path: /}}]", "", &["spec.volumes[a].nfs"]),
    ] {
        assert_eq!(Case::new(spec, container).saved().warnings(), expected, "{spec}");
    }
}

#[test]
fn a_stable_host_name_is_kept() {
    let hostname =
        |case: Case| case.with("spec.hostNetwork", "false").saved().spec()["hostname"].clone();
    assert_eq!(hostname(Case::new("", "")), "web");
    assert_eq!(hostname(Case::new("hostname: db-0, subdomain: db", "")), "db-0");
    let long = format!("{}-tail", "a".repeat(62));
    assert_eq!(hostname(Case::new("", "").with("metadata.name", &long)), "a".repeat(62));
    assert_eq!(hostname(Case::new("", "").with("metadata.name", "with.dots")), json!(null));
    assert_eq!(hostname(daemon_set_pod("aaaaa", 1)), json!(null));
}

#[test]
fn the_longest_name_fits_the_kubelets_log_folder() {
    let name = format!("{}a", "a.".repeat(126));
    let manifest = Case::new("", "").with("metadata.name", &name).saved().manifest();
    let log_folder = format!("default_{}-node_{}", pod::name(&manifest), "u".repeat(32));
    assert!(log_folder.len() <= 255 && !log_folder.contains(".-"), "{log_folder}");
}

#[test]
fn workloads_whose_joined_names_collide_get_different_revisions() {
    let revision = |namespace, name| {
        let case =
            Case::new("", "").with("metadata.namespace", namespace).with("metadata.name", name);
        RevisionId::of(&case.saved().draft.snapshot, "")
    };
    assert_ne!(revision("a-b", "c"), revision("a", "b-c"));
}

#[test]
fn only_annotations_that_the_node_reads_are_kept() {
    let kept = "io.kubernetes.cri-o.Devices: a, cpu-quota.crio.io: b, devices.nri.io/pod: c,
                k8s.v1.cni.cncf.io/networks: d";
    let all = format!("{{{kept}, k8s.v1.cni.cncf.io/networks-status: e, example.com/x.nri.io: f}}");
    let saved = Case::new("", "").with("metadata.annotations", &all).saved();
    assert_eq!(saved.draft.snapshot.pod["metadata"], yaml(&format!("annotations: {{{kept}}}")));
}

#[test]
fn values_that_only_the_apiserver_accepts_are_left_out() {
    let saved = Case::new(
        "dnsConfig: {searches: [_srv.example, ., plain.example.]},
         initContainers: [{name: sidecar, image: app, restartPolicy: Always,
                           resizePolicy: [{resourceName: cpu, restartPolicy: NotRequired}]}]",
        "lifecycle: {postStart: {sleep: {seconds: 1}}, preStop: {sleep: {seconds: 0}}}",
    )
    .saved();
    assert_eq!(saved.spec()["dnsConfig"], yaml("searches: [plain.example.]"));
    assert_eq!(saved.warnings(), ["spec.dnsConfig.searches"; 2]);
    assert!(saved.spec()["initContainers"][0].get("resizePolicy").is_none());
    assert_eq!(saved.main()["lifecycle"], yaml("postStart: {sleep: {seconds: 1}}"));
}

#[test]
fn a_bad_name_hides_no_other_refusal() {
    let case = Case::new("runtimeClassName: kata", "").with("metadata.namespace", "Upper");
    case.assert_refused("not a valid Kubernetes name");
    case.assert_refused("spec.runtimeClassName");
}

#[test]
fn a_field_that_says_nothing_gets_no_note() {
    let empty = "nodeSelector: {}, imagePullSecrets: [], schedulerName: '', affinity: null";
    assert_eq!(Case::new(empty, "").saved().notes, Case::new("", "").saved().notes);
}
