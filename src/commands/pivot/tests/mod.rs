mod round_trip;

use std::collections::BTreeMap;
use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

use super::cluster::Master;
use super::manifests::Folders;
use super::workloads::{self, Workload};
use super::{Options, address, daemon_set, diff, sharing, static_pod};
use crate::convert::input::template;
use crate::convert::{self, Context, Lookup, input};
use crate::model::{Component, Parent, Record, Snapshot};
use crate::observe::cri;
use crate::store::Layout;

const APISERVER: &str = include_str!("kube-apiserver.yaml");
const FIRST: &str = "192.0.2.11";
const SECOND: &str = "192.0.2.12";

fn master(address: &str) -> Master {
    Master::new(json!({
        "metadata": {"name": "n1", "labels": {"node-role.kubernetes.io/control-plane": ""}},
        "status": {
            "addresses": [
                {"type": "Hostname", "address": "n1"},
                {"type": "InternalIP", "address": address},
            ],
            "allocatable": {"cpu": "1", "memory": "1Gi"},
        },
    }))
}

fn parse(yaml: &str) -> Value {
    input::parse("manifest", yaml.as_bytes()).unwrap().remove(0).value
}

fn pivoted(yaml: &str, address: &str) -> Workload {
    let (pod, trial) = (parse(yaml), Duration::from_mins(1));
    let made = daemon_set::from_static_pod(Component::Apiserver, &pod, &master(address), trial);
    Workload::new(made).unwrap()
}

fn saved(pod: &Value) -> Snapshot {
    let root = json!({"data": {"ca.crt": "certificate"}});
    let context = Context {
        objects: &|_| Lookup::Found(&root),
        images: &BTreeMap::new(),
        api_server: Some((FIRST, 6443)),
    };
    convert::convert(pod, &context).unwrap().draft.snapshot
}

fn difference(old: &Workload, new: &Workload, address: &str) -> Vec<String> {
    diff::between(&old.pod["spec"], &new.pod["spec"], address.parse().ok())
}

fn options(root: &tempfile::TempDir) -> Options {
    let path = |name| root.path().join(name);
    Options {
        kubeconfig: path("kubeconfig"),
        node_name: None,
        layout: Layout { store: path("store"), manifests: path("manifests") },
        pivot_path: path("pivot"),
        runtime: cri::Endpoints { runtime: None, images: None, timeout: Duration::ZERO },
        lock_file: path("lock"),
        timeout: Duration::ZERO,
        dry_run: false,
    }
}

#[test]
fn a_static_pod_becomes_a_daemon_set_for_any_master() {
    let made = pivoted(APISERVER, FIRST);
    assert!(made.is_made_by_pivot() && !made.object.to_string().contains(FIRST));
    assert_eq!(made.object, pivoted(&APISERVER.replace(FIRST, SECOND), SECOND).object);
    let mut shared = sharing::enable(&made).unwrap().object;
    insta::assert_json_snapshot!(shared);
    sharing::disable(&mut shared["spec"]["template"]);
    shared["spec"]["updateStrategy"]["rollingUpdate"] = json!({"maxUnavailable": 1, "maxSurge": 0});
    assert_eq!(made.object, shared);
}

#[test]
fn the_parent_is_the_pod_that_came_to_the_node_last() {
    let workload = pivoted(APISERVER, FIRST);
    let pods = ["a", "b", "c"].map(|name| {
        let mut pod = workload.pod.clone();
        (pod["metadata"]["name"], pod["metadata"]["uid"]) = (name.into(), name.into());
        pod
    });
    let came =
        |second| Parent { created: Timestamp::from_second(second).unwrap(), ..<_>::default() };
    let parents = [("a".to_owned(), came(2)), ("b".to_owned(), came(1))].into();
    let records = [(workload.id.clone(), Record { parents, ..<_>::default() })].into();
    assert_eq!(workload.parent_in(&pods[..2], &records), Some(&pods[0]));
    assert_eq!(workload.parent_in(&pods, &records), Some(&pods[2]));
}

#[test]
fn a_terminating_pod_has_yet_to_leave_the_node() {
    let workload = pivoted(APISERVER, FIRST);
    let deleted = |grace: u8| {
        let mut pod = workload.pod.clone();
        pod["metadata"]["deletionTimestamp"] = "2026-01-01T00:00:00Z".into();
        pod["metadata"]["deletionGracePeriodSeconds"] = grace.into();
        pod
    };
    let pods = [workload.pod.clone(), deleted(30), deleted(0), parse(APISERVER)];
    assert_eq!(workload.pods_to_delete(&pods), [&pods[0], &pods[1]]);
}

#[test]
fn only_the_whole_address_is_replaced() {
    for (address, word, expected) in [
        (FIRST, "--a=192.0.2.11", "--a=$(HOST_IP)"),
        (FIRST, "192.0.2.11", "$(HOST_IP)"),
        (FIRST, "--a=https://192.0.2.11:2379/x", "--a=https://$(HOST_IP):2379/x"),
        ("2001:db8::1", "--a=2001:db8::1", "--a=$(HOST_IP)"),
        ("2001:db8::1", "--a=https://[2001:db8::1]:2379", "--a=https://[$(HOST_IP)]:2379"),
        ("2001:db8::1", "--a=2001:db8::1:2", ""),
        ("10.0.0.1", "--a=110.0.0.1", ""),
        (FIRST, "--a=192.0.2.110", ""),
        (FIRST, "--a=192.0.2.11.example.org", ""),
        (FIRST, "--a=192.0.2.11/24", ""),
        (FIRST, "--a=/pki/192.0.2.11", ""),
        (FIRST, "--a=https://192.0.2.11:2379,https://192.0.2.12:2379", ""),
    ] {
        let original = json!({"args": [word]});
        let (mut container, address) = (original.clone(), address.parse().unwrap());
        address::generalise(&mut container, address);
        assert_eq!(container["args"][0], if expected.is_empty() { word } else { expected });
        address::localise(&mut container, address);
        assert_eq!(container, original);
    }
}

#[test]
fn a_variable_of_the_same_name_keeps_its_meaning() {
    let original = json!({"args": [FIRST], "env": [{"name": "HOST_IP", "value": "other"}]});
    let mut container = original.clone();
    address::generalise(&mut container, FIRST.parse().unwrap());
    assert_eq!(container, original);
}

#[test]
fn a_reference_that_the_launcher_expands_keeps_its_variable() {
    let mut container = json!({"args": [FIRST]});
    address::generalise(&mut container, FIRST.parse().unwrap());
    container["args"] = json!(["$$(HOST_IP)"]);
    let launched = container.clone();
    address::localise(&mut container, FIRST.parse().unwrap());
    assert_eq!(container, launched);
}

#[test]
fn the_difference_names_each_flag_and_field() {
    let other = (APISERVER.replace(FIRST, SECOND).replace("--secure-port=6443", "--v=2"))
        .replace("v1.34.3", "v1.34.4");
    assert_eq!(
        difference(&pivoted(APISERVER, FIRST), &pivoted(&other, SECOND), SECOND),
        [
            "- spec.containers[kube-apiserver].command: --secure-port=6443",
            "+ spec.containers[kube-apiserver].command: --v=2",
            "- spec.containers[kube-apiserver].image: localhost/kube-apiserver:v1.34.3",
            "+ spec.containers[kube-apiserver].image: localhost/kube-apiserver:v1.34.4",
        ]
    );
}

#[test]
fn the_order_of_flags_is_no_difference_but_that_of_their_values_is() {
    let between = |old: &[&str], new: &[&str]| {
        let spec = |args| json!({"containers": [{"name": "c", "args": args}]});
        diff::between(&spec(old), &spec(new), None).len()
    };
    assert_eq!(between(&["--a", "1", "--b=2"], &["--b=2", "--a", "1"]), 0);
    assert_eq!(between(&["--a", "1", "--b", "2"], &["--a", "2", "--b", "1"]), 4);
}

#[test]
fn a_flag_that_names_the_first_master_on_every_node_is_refused_on_the_second() {
    let first = APISERVER.replace("127.0.0.1", FIRST);
    let second = APISERVER.replace(FIRST, SECOND).replace("127.0.0.1", FIRST);
    let (mut daemon_set, second) = (pivoted(&first, FIRST), pivoted(&second, SECOND));
    assert_eq!(difference(&daemon_set, &second, SECOND).len(), 2);

    let literal = format!("--etcd-servers=https://{FIRST}:2379");
    daemon_set.pod["spec"]["containers"][0]["command"][2] = literal.into();
    assert!(difference(&daemon_set, &second, SECOND).is_empty());
}

#[test]
fn there_and_back_loses_only_the_declared_ports() {
    let mut parent = sharing::enable(&pivoted(APISERVER, FIRST)).unwrap().pod;
    template::admit(&mut parent, &Value::Null);
    let (checkpoint, master) = (saved(&parent).pod, master(FIRST));
    let back = |template| {
        static_pod::from_export(Component::Apiserver, checkpoint.clone(), template, &master)
    };

    let mut original = parse(&APISERVER.replace("port: probe-port", "port: 6443"));
    original.as_object_mut().unwrap().remove("status");
    original["spec"]["containers"][0].as_object_mut().unwrap().remove("ports");
    assert_eq!(back(&parent), original);
    // With the DaemonSet gone only the requests are lost.
    let mut alone = back(&Value::Null);
    let resources = "/spec/containers/0/resources";
    alone["spec"]["containers"][0]["resources"] = original.pointer(resources).unwrap().clone();
    assert_eq!(alone, original);
}

#[test]
fn sharing_adds_only_what_is_missing_and_takes_away_only_that() {
    let own_flag = APISERVER.replace("--secure-port=6443", "--permit-port-sharing=true");
    for yaml in [APISERVER, &own_flag] {
        let mut edited = pivoted(yaml, FIRST).object;
        edited["spec"]["minReadySeconds"] = 5.into();
        edited["spec"]["template"]["spec"]["readinessGates"] = json!([{"conditionType": "theirs"}]);
        let edited = Workload::new(edited).unwrap();
        let mut shared = sharing::enable(&edited).unwrap();
        assert_eq!(sharing::enable(&shared).unwrap().object, shared.object);
        assert!(sharing::surges(&shared.object) && !sharing::surges(&edited.object));
        assert_eq!(shared.object["spec"]["minReadySeconds"], 5);
        sharing::disable(&mut shared.pod);
        assert_eq!(shared.pod["spec"], edited.pod["spec"]);
    }
}

#[test]
fn a_pod_that_could_not_run_twice_does_not_surge() {
    let container = "/spec/template/spec/containers/0";
    for (pointer, field, value, cause) in [
        (container, "args", json!(["--permit-port-sharing=false"]), "--permit-port-sharing=true"),
        (container, "command", json!(["kube-scheduler", "--leader-elect=false"]), "--leader-elect"),
        (container, "command", json!(["sh", "-c", "kube-apiserver --v=2"]), "its command"),
        (container, "ports", json!([{"containerPort": 6443}]), "`ports`"),
        (container, "livenessProbe", json!({"tcpSocket": {"port": 1}}), "a probe names"),
        (container, "securityContext", json!({"runAsUser": 7}), "root"),
        ("/spec/template/spec", "initContainers", json!([{"restartPolicy": "Always"}]), "other"),
        ("/spec/updateStrategy", "type", json!("OnDelete"), "OnDelete"),
    ] {
        let mut object = pivoted(APISERVER, FIRST).object;
        object.pointer_mut(pointer).unwrap()[field] = value;
        let error = sharing::enable(&Workload::new(object).unwrap()).err().unwrap().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn requests_go_only_where_two_copies_do_not_fit() {
    let asking = |cpu, memory| {
        let resources = json!({"requests": {"cpu": cpu}, "limits": {"memory": memory}});
        json!({"spec": {"containers": [{"resources": resources}]}})
    };
    let fit = |neighbour: Value| {
        let mut pod = asking("500m", "512Mi");
        let gone = static_pod::make_fit(&mut pod, &[neighbour], &master(FIRST));
        (gone, pod["spec"]["containers"][0]["resources"]["requests"].take())
    };
    assert_eq!(fit(asking("500m", "512Mi")), (vec![], json!({"cpu": "500m"})));
    assert_eq!(fit(asking("501m", "1Mi")), (vec!["cpu"], json!({})));
    assert_eq!(fit(asking("1m", "513Mi")), (vec!["memory"], json!({"cpu": "500m", "memory": "0"})));
}

#[test]
fn every_term_of_an_installers_affinity_gets_the_rule_once() {
    const TERMS: &str = "/spec/template/spec/affinity/nodeAffinity/\
        requiredDuringSchedulingIgnoredDuringExecution/nodeSelectorTerms";
    let rule = json!({"key": "pod-checkpointer/kube-scheduler", "operator": "NotIn", "values": ["static"]});
    let mut object = workloads::exclusion(&json!({}), Component::Scheduler).unwrap();
    assert_eq!(object.pointer(TERMS).unwrap(), &json!([{"matchExpressions": [rule]}]));
    assert_eq!(workloads::exclusion(&object, Component::Scheduler), None);

    *object.pointer_mut(TERMS).unwrap() =
        json!([{"matchExpressions": ["a"]}, {"matchFields": ["b"]}]);
    assert_eq!(
        workloads::exclusion(&object, Component::Scheduler).unwrap().pointer(TERMS).unwrap(),
        &json!([{"matchExpressions": ["a", rule]}, {"matchFields": ["b"], "matchExpressions": [rule]}])
    );
}

#[test]
fn of_two_workloads_the_one_with_a_pod_here_is_used() {
    let ours = pivoted(APISERVER, FIRST);
    let mut theirs = ours.object.clone();
    theirs["metadata"] = json!({"name": "theirs", "namespace": "kube-system"});
    let all = [ours, Workload::new(theirs).unwrap()];
    let find = |pods: &[Value]| Workload::find(&all, Component::Apiserver, pods);

    assert!(find(&[]).err().unwrap().to_string().contains("delete all but one"));
    let found = find(&[all[1].pod.clone()]).unwrap().unwrap();
    assert!(found.id.name == "theirs" && !found.is_made_by_pivot());
    assert!(Workload::find(&all, Component::Scheduler, &[]).unwrap().is_none());
}

#[test]
fn what_a_killed_run_left_half_done_is_cleared_except_by_a_dry_run() {
    let host = tempfile::tempdir().unwrap();
    let path = |name: &str| host.path().join(name);
    let folders = ["pivot", "pivot/unfinished", "pivot/backup", "pivot/files"].map(path);
    let leftovers = folders.clone().map(|folder| folder.join(".pod-checkpointer-tmp-0123456789"));
    for folder in leftovers.iter().chain([&path("manifests")]) {
        std::fs::create_dir_all(folder).unwrap();
    }
    let unfinished = path("pivot/unfinished/kube-apiserver.yaml");
    std::fs::write(&unfinished, APISERVER).unwrap();
    for dry_run in [true, false] {
        Folders::open(&Options { dry_run, ..options(&host) }).unwrap();
        assert_eq!(leftovers.each_ref().map(|leftover| leftover.exists()), [dry_run; 4]);
        assert!(unfinished.exists() && folders.iter().all(|folder| folder.exists()));
    }
}
