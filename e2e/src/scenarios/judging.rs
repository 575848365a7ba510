//! What is taken for healthy, what for broken, and which revision then runs.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::changes::{self, BAD_FLAG, last_known_good};
use super::{Scenario, sample};
use crate::cluster::{
    APISERVER, CONTROLLER_MANAGER, Cluster, MANIFESTS, Node, Role, SCHEDULER, Start, push, set_flag,
};
use crate::wait;

/// Three handover timeouts and more, and long enough for an apiserver to give up on etcd twice.
const LONG: Duration = Duration::from_secs(70);

const EACH_MASTER_IN_TURN: Duration = Duration::from_mins(10);
const NO_DAEMON_SETS: &str = "--controllers=*,-daemonset";

pub(super) fn scenarios() -> Vec<Scenario> {
    let scenario = |name, run| Scenario::new(name, Start::SelfHosted, run);
    vec![
        scenario("judging_wrong_client_ca", wrong_client_ca).tidy().soak(),
        scenario("judging_kubelet_locked_out", kubelet_locked_out).tidy().soak(),
        scenario("judging_wrong_serving_certificate", wrong_serving_certificate)
            .three_masters()
            .soak(),
        scenario("judging_idle_controller_manager", idle_controller_manager).tidy().soak(),
        scenario("judging_idle_scheduler", idle_scheduler).soak(),
        scenario("judging_idle_standby", idle_standby).three_masters().soak(),
        scenario("judging_exec_probe", exec_probe).soak(),
        scenario("judging_grpc_probe", grpc_probe).soak(),
        scenario("judging_reloaded_key", reloaded_key).soak(),
        scenario("judging_slow_start", slow_start).soak(),
        scenario("judging_scheduler_without_api", scheduler_without_api).soak(),
        scenario("judging_late_etcd", late_etcd).soak(),
        scenario("judging_proven_then_crashing", proven_then_crashing).soak(),
        scenario("judging_ready_between_crashes", ready_between_crashes).soak(),
    ]
}

/// The apiserver is ready, and answers every client's certificate with a 401.
fn wrong_client_ca(cluster: &Cluster) -> Result<()> {
    bad_flag(cluster, APISERVER, "--client-ca-file=/etc/kubernetes/pki/etcd/ca.crt")
}

/// An administrator is served, but no kubelet would ever hear of an undo.
fn kubelet_locked_out(cluster: &Cluster) -> Result<()> {
    bad_flag(cluster, APISERVER, "--authorization-mode=RBAC")
}

/// The pod's probe verifies nothing, and the other masters keep answering the daemon.
fn wrong_serving_certificate(cluster: &Cluster) -> Result<()> {
    cluster.roll_out(APISERVER, |container| {
        set_flag(container, "--tls-cert-file=/etc/kubernetes/pki/etcd/server.crt");
        set_flag(container, "--tls-private-key-file=/etc/kubernetes/pki/etcd/server.key");
    })?;
    wait_until_a_master_falls_back(cluster, APISERVER)?;
    cluster.undo(APISERVER)?;
    cluster.wait_until_at_rest()
}

fn bad_flag(cluster: &Cluster, name: &str, flag: &str) -> Result<()> {
    let good = last_known_good(cluster, name)?;
    cluster.roll_out_flag(name, flag)?;
    falls_back_and_is_undone(cluster, name, &good)
}

fn wait_until_a_master_falls_back(cluster: &Cluster, name: &str) -> Result<()> {
    wait::within(EACH_MASTER_IN_TURN, "a master falls back", || {
        let has_fallen = |node: &Node| node.workload(name).is_ok_and(|w| w.state == "fellBack");
        ensure!(cluster.nodes().iter().any(has_fallen), "none has");
        Ok(())
    })
}

fn idle_controller_manager(cluster: &Cluster) -> Result<()> {
    bad_flag(cluster, CONTROLLER_MANAGER, NO_DAEMON_SETS)
}

/// It takes only pods that name another scheduler. With no port, nothing else keeps it off the Lease.
fn idle_scheduler(cluster: &Cluster) -> Result<()> {
    let good = last_known_good(cluster, SCHEDULER)?;
    let config = json!({
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "clientConnection": {"kubeconfig": "/etc/kubernetes/scheduler.conf"},
        "profiles": [{"schedulerName": "another"}],
    });
    let data = json!({"config": config.to_string()});
    cluster.apply(&[json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "idle"}, "data": data})])?;
    cluster.edit(&format!("daemonset/{SCHEDULER}"), |object| {
        let spec = &mut object["spec"]["template"]["spec"];
        push(&mut spec["volumes"], json!({"name": "idle", "configMap": {"name": "idle"}}));
        let container = &mut spec["containers"][0];
        push(&mut container["volumeMounts"], json!({"name": "idle", "mountPath": "/idle"}));
        set_flag(container, "--config=/idle/config");
        set_flag(container, "--secure-port=0");
        for probe in ["startupProbe", "livenessProbe", "readinessProbe"] {
            container[probe] = Value::Null;
        }
    })?;
    falls_back_and_is_undone(cluster, SCHEDULER, &good)
}

fn falls_back_and_is_undone(cluster: &Cluster, name: &str, good: &str) -> Result<()> {
    changes::wait_for_fallback(cluster, name, good)?;
    cluster.undo(name)?;
    cluster.wait_until_at_rest()?;
    let workload = cluster.node().workload(name)?;
    ensure!(workload.assigned.as_deref() == Some(good), "{workload:?}");
    Ok(())
}

/// The rollout reaches standbys, where nothing shows, until one of them gets the Lease.
fn idle_standby(cluster: &Cluster) -> Result<()> {
    let assigned = || -> Result<Vec<_>> {
        cluster.nodes().iter().map(|node| Ok(node.workload(CONTROLLER_MANAGER)?.assigned)).collect()
    };
    let good = assigned()?;
    cluster.roll_out_flag(CONTROLLER_MANAGER, NO_DAEMON_SETS)?;
    wait_until_a_master_falls_back(cluster, CONTROLLER_MANAGER)?;
    cluster.undo(CONTROLLER_MANAGER)?;
    wait::within(EACH_MASTER_IN_TURN, "the undo reaches every master", || {
        ensure!(assigned()? == good, "it has not");
        Ok(())
    })?;
    cluster.wait_until_at_rest()
}

fn exec_probe(cluster: &Cluster) -> Result<()> {
    let command = ["test", "$(ANSWER)", "=", "yes"];
    let answer = |value: &str| json!([{"name": "ANSWER", "value": value}]);
    sample::create_daemon_set(cluster, "probed", |spec| {
        spec["containers"][0]["env"] = answer("yes");
        spec["containers"][0]["readinessProbe"] = json!({"exec": {"command": command}});
    })?;
    falls_back_from(cluster, |container| container["env"] = answer("no"))
}

/// etcd has gRPC's health service.
fn grpc_probe(cluster: &Cluster) -> Result<()> {
    let etcd = &cluster.get("pod/etcd-n1")?["spec"]["containers"][0]["image"];
    let command = "etcd --data-dir=/data --listen-peer-urls=http://127.0.0.1:3380 \
                   --listen-client-urls=http://127.0.0.1:3379 --advertise-client-urls=http://127.0.0.1:3379";
    sample::create_daemon_set(cluster, "probed", |spec| {
        let container = &mut spec["containers"][0];
        (container["image"], container["command"]) =
            (etcd.clone(), command.split_whitespace().collect());
        container["readinessProbe"] = json!({"grpc": {"port": 3379}});
    })?;
    falls_back_from(cluster, |container| {
        container["readinessProbe"]["grpc"]["service"] = "absent".into();
    })
}

fn falls_back_from(cluster: &Cluster, change: impl Fn(&mut Value)) -> Result<()> {
    let good = last_known_good(cluster, "probed")?;
    cluster.roll_out("probed", change)?;
    changes::wait_for_fallback(cluster, "probed", &good)
}

/// The only proven revision has a key that can no longer read any Secret.
fn reloaded_key(cluster: &Cluster) -> Result<()> {
    let node = cluster.node();
    set_keys(cluster, "a")?;
    cluster.edit(&format!("daemonset/{APISERVER}"), |object| {
        let spec = &mut object["spec"]["template"]["spec"];
        push(&mut spec["volumes"], json!({"name": "keys", "secret": {"secretName": "keys"}}));
        let container = &mut spec["containers"][0];
        push(&mut container["volumeMounts"], json!({"name": "keys", "mountPath": "/keys"}));
        set_flag(container, "--encryption-provider-config=/keys/config");
        set_flag(container, "--encryption-provider-config-automatic-reload=true");
    })?;
    wait::until("the parent has its keys", || {
        node.running(APISERVER, Role::Parent)?.read("/keys/config")
    })?;
    cluster.wait_until_at_rest()?;
    let proven = last_known_good(cluster, APISERVER)?;

    set_keys(cluster, "ba")?;
    wait::within(Duration::from_mins(5), "the apiserver has reloaded them", || {
        let metrics = cluster.kubectl("get --raw /metrics")?;
        let mut reloads = metrics.lines().filter(|line| line.contains("automatic_reloads_total{"));
        reloads.find(|line| line.contains("success")).map(drop).context("it counts no reload")
    })?;
    cluster.kubectl("annotate secrets --all --all-namespaces written=again")?;
    let reloaded = node.workload(APISERVER)?.assigned.context("no revision")?;
    ensure!(reloaded != proven && last_known_good(cluster, APISERVER)? == proven);

    cluster.roll_out_flag(APISERVER, BAD_FLAG)?;
    changes::wait_for_fallback(cluster, APISERVER, &reloaded)?;
    changes::power_cut_while_broken(cluster)?;
    cluster.kubectl("get secrets --all-namespaces").map(drop)
}

/// Each letter is a key, and the first is written with.
fn set_keys(cluster: &Cluster, letters: &str) -> Result<()> {
    let key = |c: char| json!({"name": c, "secret": format!("{}A=", c.to_string().repeat(42))});
    let keys: Vec<_> = letters.chars().map(key).collect();
    let providers = json!([{"aescbc": {"keys": keys}}, {"identity": {}}]);
    let config = json!({
        "apiVersion": "apiserver.config.k8s.io/v1",
        "kind": "EncryptionConfiguration",
        "resources": [{"resources": ["secrets"], "providers": providers}],
    });
    let data = json!({"config": config.to_string()});
    cluster.apply(&[json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "keys"}, "stringData": data})])
}

fn slow_start(cluster: &Cluster) -> Result<()> {
    let (node, newest) = (cluster.node(), prove_another(cluster, "--v=2")?);
    node.power_cycle()?;
    let checkpoint = node.wait_for(APISERVER, Role::Checkpoint)?;
    node.freeze(&checkpoint)?;
    stays_active(cluster, &newest)?;
    node.thaw(&checkpoint)?;
    comes_back_unblamed(cluster)
}

/// kubeadm's readiness probe fails until the scheduler has seen the API. After a minute of refused
/// connections it waits up to another before it asks again.
fn scheduler_without_api(cluster: &Cluster) -> Result<()> {
    let (node, older) = (cluster.node(), last_known_good(cluster, SCHEDULER)?);
    let unblamed = || is_unblamed(cluster, SCHEDULER);
    changes::start_with_flag(cluster, SCHEDULER, "--v=2")?;
    let refuse = "INPUT --protocol tcp --dport 6443 --jump REJECT --reject-with tcp-reset";
    node.sh(&format!("iptables --insert {refuse}"))?;
    wait::throughout(LONG, "it is not blamed with the API away", unblamed)?;
    node.sh(&format!("iptables --delete {refuse}"))?;
    wait::throughout(LONG, "it is not blamed with the API back", unblamed)?;
    node.wait_for_status(SCHEDULER, "is proven", |w| w.last_known_good.as_ref() != Some(&older))?;
    comes_back_unblamed(cluster)
}

/// As for the first of three stacked masters.
fn late_etcd(cluster: &Cluster) -> Result<()> {
    let (node, newest) = (cluster.node(), prove_another(cluster, "--v=2")?);
    let path = format!("{MANIFESTS}/etcd.yaml");
    let etcd = node.read(&path)?;
    let member =
        "--initial-cluster=n1=https://{}:2380,n2=https://127.0.0.1:9,n3=https://127.0.0.1:10";
    let mut alone: Value = serde_saphyr::from_str(&etcd)?;
    let container = &mut alone["spec"]["containers"][0];
    set_flag(container, &member.replace("{}", &node.address()));
    set_flag(container, "--data-dir=/no-quorum");
    node.write(&path, alone.to_string())?;
    node.sync()?;
    node.power_cycle()?;
    node.wait_for(APISERVER, Role::Checkpoint)?;
    stays_active(cluster, &newest)?;
    let error = node.workload(APISERVER)?.error.context("it has no error")?;
    ensure!(error.message.starts_with("etcd does not answer"), "{error:?}");

    // A kubelet that has not seen the API replaces no pod, so the quorum comes with a boot.
    node.write(&path, etcd)?;
    node.sync()?;
    node.power_cycle()?;
    comes_back_unblamed(cluster)
}

/// The newer of two proven revisions needs a file that then goes.
fn proven_then_crashing(cluster: &Cluster) -> Result<()> {
    let (node, older) = (cluster.node(), last_known_good(cluster, APISERVER)?);
    let file = "/etc/kubernetes/pki/tokens.csv";
    node.write(file, "token,someone,1\n")?;
    let newer = prove_another(cluster, &format!("--token-auth-file={file}"))?;
    node.remove(file)?;
    node.kill(&node.only(APISERVER, Role::Parent)?)?;
    changes::wait_until_checkpoint_serves(cluster, APISERVER, &older)?;
    let workload = node.workload(APISERVER)?;
    ensure!(workload.failed_revisions() == [newer], "{workload:?}");
    Ok(())
}

/// Every copy of the newer of two proven revisions is ready for a while, and then crashes.
fn ready_between_crashes(cluster: &Cluster) -> Result<()> {
    let (node, older) = (cluster.node(), last_known_good(cluster, APISERVER)?);
    let newer = prove_another(cluster, "--v=2")?;
    wait::within(Duration::from_mins(5), "the older revision serves for good", || {
        let copy = node.copies(APISERVER).into_iter().find(|copy| copy.has_flag("--v=2"));
        if let Some(copy) = copy.filter(|_| node.api_ready().is_ok()) {
            wait::throughout(Duration::from_secs(2), "it is ready", || node.api_ready())?;
            node.crash(&copy)?;
        }
        ensure!(node.workload(APISERVER)?.state == "fellBack", "its parent may try again");
        changes::checkpoint_serves(cluster, APISERVER, &older)
    })?;
    let workload = node.workload(APISERVER)?;
    ensure!(workload.failed_revisions() == [newer], "{workload:?}");
    Ok(())
}

fn prove_another(cluster: &Cluster, flag: &str) -> Result<String> {
    changes::good_flag(cluster, flag)?;
    cluster.wait_until_at_rest()?;
    last_known_good(cluster, APISERVER)
}

fn stays_active(cluster: &Cluster, revision: &str) -> Result<()> {
    wait::throughout(LONG, "the newest revision is waited for", || {
        let active = cluster.node().active_revisions(APISERVER);
        ensure!(active == [revision], "{active:?} is active");
        Ok(())
    })
}

fn comes_back_unblamed(cluster: &Cluster) -> Result<()> {
    cluster.wait_for_api()?;
    cluster.node().wait_out_back_offs()?;
    cluster.wait_until_at_rest()?;
    [APISERVER, SCHEDULER].into_iter().try_for_each(|name| is_unblamed(cluster, name))
}

fn is_unblamed(cluster: &Cluster, name: &str) -> Result<()> {
    let workload = cluster.node().workload(name)?;
    ensure!(workload.failed_revisions().is_empty(), "{workload:?}");
    Ok(())
}
