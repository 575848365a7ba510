//! Power cuts at random moments, among rollouts and rotations.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use serde_json::{Value, json};

use super::Scenario;
use super::changes::{BAD_FLAG, MISSING_IMAGE};
use crate::cluster::{
    APISERVER, CHECKPOINTER, CONTROLLER_MANAGER, Cluster, MANIFESTS, Node, SCHEDULER, STORE, Start,
    Status,
};
use crate::install::CONTROL_PLANE;
use crate::shell::{self, Run};
use crate::wait;

/// A change that is bad, or follows a bad one, may never be safe.
const LONGEST_WAIT_FOR_SAFE: Duration = Duration::from_secs(45);

pub(super) fn scenarios() -> Vec<Scenario> {
    vec![
        Scenario::new("power_cuts_pivoted", Start::Pivoted, |cluster| {
            cluster.serve_from_secret()?;
            power_cuts(cluster)
        })
        .soak(),
        Scenario::new("power_cuts_unshared", Start::SelfHosted, power_cuts).soak(),
    ]
}

#[derive(Clone, Copy, Debug)]
enum Change {
    Rollout(&'static str),
    /// A new certificate and key in the apiserver's Secret. It also mends a ruined key.
    Rotation,
    BadFlag(&'static str),
    MissingImage(&'static str),
    RuinedKey,
    Undo(&'static str),
}

/// The operator, who has at most one bad change in place.
struct Operator<'a> {
    cluster: &'a Cluster,
    images: BTreeMap<&'static str, Value>,
    remedy: Option<Change>,
}

fn power_cuts(cluster: &Cluster) -> Result<()> {
    let (node, options) = (cluster.node(), cluster.options());
    let seed = options.seed.unwrap_or_else(|| fastrand::u64(..));
    wait::note(format!("the changes and the moments come from the seed {seed}"));
    let (luck, mut operator) = (&mut Rng::with_seed(seed), Operator::new(cluster)?);
    let mut verdicts = BTreeMap::<_, u32>::new();
    for cut in 1..=options.cuts {
        // Otherwise the cut strikes the boot, unless the last one's check has waited for that.
        if luck.u8(0..4) > 0 {
            let change = operator.choose(luck);
            operator.make(change, cut)?;
        }
        wait_for_a_moment(node, luck);
        let before = node.status()?;
        node.power_off()?;
        let verdict = before.reasons.first().map_or("safe", |fault| &fault.reason);
        wait::note(format!("the verdict before cut {cut} was {verdict}"));
        *verdicts.entry(verdict.to_owned()).or_default() += 1;
        require_revisions(cluster, &before)?;
        node.power_on()?;
        if before.safe_to_reboot {
            cluster.wait_until_pods_are_scheduled().context("it was said to be safe")?;
        }
    }
    operator.remedy.map_or(Ok(()), |remedy| operator.make(remedy, 0))?;
    node.wait_out_back_offs()?;
    wait::note(format!("the verdicts were {verdicts:?}"));
    cluster.wait_until_pods_are_scheduled()
}

fn wait_for_a_moment(node: &Node, luck: &mut Rng) {
    if luck.u8(0..3) == 0 {
        let _may_stay_unsafe = wait::within(LONGEST_WAIT_FOR_SAFE, "it is safe", || {
            ensure!(node.status()?.safe_to_reboot);
            Ok(())
        });
    } else {
        let longest = [500, 4_000, 15_000][luck.usize(0..3)];
        std::thread::sleep(Duration::from_millis(luck.u64(..longest)));
    }
}

/// Reads the disk with the power off, before any daemon can mend it.
fn require_revisions(cluster: &Cluster, before: &Status) -> Result<()> {
    let node = cluster.node();
    for name in CONTROL_PLANE.into_iter().chain([CHECKPOINTER]) {
        let workload = before.workloads.iter().find(|workload| workload.name == name);
        let workload = workload.with_context(|| format!("status did not list {name}"))?;
        let history = cmd!(cluster.binary(), "history", name, "--output=json")
            .args(["--checkpoint-path".into(), node.path(STORE)])
            .args(["--pod-manifest-path".into(), node.path(MANIFESTS)])
            .run()?;
        let rows: Vec<Value> =
            serde_json::from_value(serde_json::from_str::<Value>(&history)?["revisions"].take())?;
        let is_damaged = |row: &Value| row["notes"].to_string().contains("damaged");
        ensure!(!rows.iter().any(is_damaged), "a revision is damaged: {history}");
        let row = |id: &str| rows.iter().find(|row| row["id"] == id);

        // Others may rightly have been pruned between the look and the cut.
        let good = workload.last_known_good.as_deref().context("none was proven")?;
        ensure!(row(good).is_some_and(|it| it["verdict"] == "proven"), "{workload:?} {history}");
        let is_new = |row: &Value| workload.revisions.iter().all(|old| row["id"] != old.id);
        let newest = workload.assigned.as_deref().context("none was saved")?;
        ensure!(row(newest).is_some() || rows.iter().any(is_new), "{workload:?} {history}");
    }
    Ok(())
}

impl<'a> Operator<'a> {
    fn new(cluster: &'a Cluster) -> Result<Self> {
        let image = |name| {
            let mut daemon_set = cluster.get(&format!("daemonset/{name}"))?;
            Ok((name, daemon_set["spec"]["template"]["spec"]["containers"][0]["image"].take()))
        };
        let images = CONTROL_PLANE.into_iter().map(image).collect::<Result<_>>()?;
        Ok(Self { cluster, images, remedy: None })
    }

    fn choose(&mut self, luck: &mut Rng) -> Change {
        let component = [APISERVER, APISERVER, SCHEDULER, CONTROLLER_MANAGER][luck.usize(0..4)];
        if let Some(remedy) = self.remedy.take_if(|_| luck.bool()) {
            return remedy;
        }
        let (change, remedy) = match luck.u8(0..if self.remedy.is_some() { 7 } else { 10 }) {
            0..=3 => (Change::Rollout(component), None),
            4 => (Change::Rollout(CHECKPOINTER), None),
            5 | 6 => (Change::Rotation, None),
            7 => (Change::BadFlag(component), Some(Change::Undo(component))),
            8 => (Change::MissingImage(component), Some(Change::Undo(component))),
            _ => (Change::RuinedKey, Some(Change::Rotation)),
        };
        self.remedy = self.remedy.or(remedy);
        change
    }

    /// It goes through only if the API has come back, whatever was cut short.
    fn make(&self, change: Change, serial: u32) -> Result<()> {
        let cluster = self.cluster;
        wait::note(format!("the next change is {change:?}"));
        match change {
            Change::Rollout(name) => {
                let flag =
                    if name == CHECKPOINTER { "trial-period" } else { "log-flush-frequency" };
                cluster.roll_out_flag(name, &format!("--{flag}={}ms", 5000 + serial))
            }
            Change::BadFlag(name) => cluster.roll_out_flag(name, BAD_FLAG),
            Change::MissingImage(name) => {
                cluster.roll_out(name, |container| container["image"] = MISSING_IMAGE.into())
            }
            Change::Undo(name) => cluster.roll_out(name, |container| {
                container["image"] = self.images[name].clone();
                if let Some(words) = container["command"].as_array_mut() {
                    words.retain(|word| word != BAD_FLAG);
                }
            }),
            Change::RuinedKey => self.patch_secret(&json!({"tls.key": "ruined"})),
            Change::Rotation => self.patch_secret(&new_certificate(cluster)?),
        }
    }

    fn patch_secret(&self, values: &Value) -> Result<()> {
        let patch = json!({"stringData": values}).to_string();
        let words = format!("patch secret/{APISERVER} --patch-file=/dev/stdin");
        wait::until("the Secret is edited", || self.cluster.kubectl_command(&words).feed(&patch))
            .map(drop)
    }
}

/// The apiserver's, with a new key.
fn new_certificate(cluster: &Cluster) -> Result<Value> {
    let key = cluster.scratch().join("rotated.key");
    let curve = "-algorithm EC -pkeyopt ec_paramgen_curve:P-256";
    cmd!("openssl", "genpkey", "-out", key).words(curve).run()?;
    let script = r#"openssl x509 -x509toreq -in apiserver.crt -key "$0" -copy_extensions copyall |
        openssl x509 -req -copy_extensions copyall -CA ca.crt -CAkey ca.key -days 365"#;
    let pki = cluster.node().path("/etc/kubernetes/pki");
    let certificate = cmd!("sh", "-c", script, key).current_dir(pki).run()?;
    Ok(json!({"tls.crt": certificate, "tls.key": shell::read(key)?}))
}
