//! A DaemonSet that was edited goes through `unpivot`, and comes back.

use tempfile::TempDir;

use super::super::manifests::StaticPod;
use super::super::unpivoted::{self, MARK, Unpivoted};
use super::*;

const EDIT: &str = "--encryption-provider-config=/keys/config";
const COMPONENT: Component = Component::Apiserver;

struct Trip {
    edited: Workload,
    /// As `unpivot` wrote it.
    manifest: StaticPod,
    folders: Folders,
    root: TempDir,
}

fn manifest(pod: Value, start: &str) -> StaticPod {
    let bytes = format!("{start}{pod}").into();
    StaticPod { component: COMPONENT, file: "kube-apiserver.yaml".into(), bytes, mode: 0o600, pod }
}

fn push(list: &mut Value, item: impl Into<Value>) {
    list.as_array_mut().unwrap().push(item.into());
}

impl Trip {
    /// The edit is a flag, and a Secret for it.
    fn begin() -> Self {
        let root = TempDir::new().unwrap();
        std::fs::create_dir(root.path().join("manifests")).unwrap();
        let folders = Folders::open(&options(&root)).unwrap();
        folders.back_up(&manifest(parse(APISERVER), "")).unwrap();
        let edit = |spec: &mut Value, mut volume: Value| {
            volume["name"] = "keys".into();
            push(&mut spec["volumes"], volume);
            push(&mut spec["containers"][0]["command"], EDIT);
            push(
                &mut spec["containers"][0]["volumeMounts"],
                json!({"name": "keys", "mountPath": "/keys"}),
            );
        };
        let mut object = sharing::enable(&pivoted(APISERVER, FIRST)).unwrap().object;
        edit(&mut object["spec"]["template"]["spec"], json!({"secret": {"secretName": "keys"}}));
        let mut pod = parse(APISERVER);
        edit(&mut pod["spec"], json!({"hostPath": {"path": folders.files_path("keys")}}));

        let (edited, manifest) = (Workload::new(object).unwrap(), manifest(pod, MARK));
        assert!(unpivoted::keep(&folders, &manifest, Some(&edited), &master(FIRST)).unwrap());
        Self { edited, manifest, folders, root }
    }

    fn patch(&self) -> Value {
        let path = self.root.path().join("pivot/patches/kube-apiserver+strategic.json");
        self.folders.read_json(&path).unwrap().unwrap_or_default()
    }

    /// Gives how the DaemonSet that returns differs from the one that left.
    fn end(&self, manifest: &StaticPod) -> Vec<String> {
        let (master, trial) = (master(FIRST), Duration::from_mins(1));
        let earlier = Unpivoted::read(&self.folders, manifest, &master).unwrap().unwrap();
        let convert = |pod: &Value| daemon_set::from_static_pod(COMPONENT, pod, &master, trial);
        let (plain, shared) = earlier.daemon_set(&self.folders, manifest, convert).unwrap();
        assert!(!sharing::surges(&plain.object) && !plain.pod.to_string().contains("port-sharing"));
        let shared = shared.unwrap();
        let difference = difference(&self.edited, &shared, FIRST);
        assert_eq!(shared.object == self.edited.object, difference.is_empty());
        assert!(sharing::surges(&shared.object));
        difference.iter().map(|line| line.replace("spec.containers[kube-apiserver].", "")).collect()
    }
}

#[test]
fn it_comes_back_as_it_was() {
    let trip = Trip::begin();
    assert_eq!(trip.end(&trip.manifest), [""; 0]);
    let mut other = master(FIRST);
    other.object["metadata"]["uid"] = "of another cluster".into();
    assert!(Unpivoted::read(&trip.folders, &trip.manifest, &other).unwrap().is_none());
}

#[test]
fn an_edit_of_the_static_pod_comes_with_it() {
    let trip = Trip::begin();
    let mut pod = trip.manifest.pod.clone();
    let words = pod["spec"]["containers"][0]["command"].as_array_mut().unwrap();
    words.retain(|word| word != EDIT);
    words.extend(["--v".into(), "3".into()]);
    assert_eq!(trip.end(&manifest(pod, MARK)), [&format!("- command: {EDIT}"), "+ command: --v 3"]);
}

#[test]
fn an_upgrade_by_kubeadm_comes_with_it_and_takes_no_edit_away() {
    let trip = Trip::begin();
    let image = trip.manifest.pod["spec"]["containers"][0]["image"].as_str().unwrap();
    for mut pod in [parse(APISERVER), trip.manifest.pod.clone()] {
        pod["spec"]["containers"][0]["image"] = "the/next:version".into();
        let mut difference = trip.end(&manifest(pod, ""));
        difference.sort();
        assert_eq!(difference, ["+ image: the/next:version", &format!("- image: {image}")]);
    }
}

#[test]
fn kubeadms_patch_holds_the_edits_and_no_image() {
    let trip = Trip::begin();
    let patch = trip.patch();
    let spec = &trip.manifest.pod["spec"];
    let [command, mounts] = ["command", "volumeMounts"].map(|field| &spec["containers"][0][field]);
    let container = json!({"name": "kube-apiserver", "command": command, "volumeMounts": mounts});
    let volume = spec["volumes"].as_array().unwrap().last();
    assert_eq!(patch, json!({"spec": {"containers": [container], "volumes": [volume]}}));
    assert_eq!(unpivoted::edits(&parse(APISERVER), &parse(APISERVER)), None);
}

#[test]
fn the_patch_has_no_image_when_kubeadms_manifest_is_lost() {
    let trip = Trip::begin();
    for folder in ["backup", "unpivoted"] {
        std::fs::remove_dir_all(trip.folders.path(folder)).unwrap();
    }
    unpivoted::keep(&trip.folders, &trip.manifest, None, &master(FIRST)).unwrap();
    let container = &trip.patch()["spec"]["containers"][0];
    assert!(container["image"].is_null() && container["command"].is_array(), "{container}");
}

#[test]
fn what_kubeadm_changed_is_no_edit_at_the_next_upgrade() {
    let trip = Trip::begin();
    let mut upgraded = parse(APISERVER);
    push(&mut upgraded["spec"]["containers"][0]["command"], "--new-in-this-version");
    trip.folders.back_up(&manifest(upgraded.clone(), "")).unwrap();
    unpivoted::forget(&trip.folders, COMPONENT, true).unwrap();
    let has_edits =
        |pod| unpivoted::keep(&trip.folders, &manifest(pod, MARK), None, &master(FIRST));
    assert!(!has_edits(upgraded).unwrap());
    assert!(has_edits(trip.manifest.pod.clone()).unwrap());
}

#[test]
fn a_volume_that_was_pointed_elsewhere_has_one_source() {
    let trip = Trip::begin();
    let mut pod = trip.manifest.pod.clone();
    let volume = pod["spec"]["volumes"].as_array_mut().unwrap().last_mut().unwrap();
    volume["hostPath"]["path"] = "/etc/keys".into();
    let expected = [
        "+ spec.volumes[keys].hostPath.path: /etc/keys",
        "- spec.volumes[keys].secret.secretName: keys",
    ];
    assert_eq!(trip.end(&manifest(pod, MARK)), expected);
}

#[test]
fn a_key_that_was_added_to_a_copy_is_not_traded_for_the_old_secret() {
    let trip = Trip::begin();
    let copy = trip.folders.files_path("keys");
    std::fs::create_dir_all(&copy).unwrap();
    std::fs::write(copy.join("config"), "old").unwrap();
    unpivoted::keep(&trip.folders, &trip.manifest, Some(&trip.edited), &master(FIRST)).unwrap();
    let returns =
        || Unpivoted::read(&trip.folders, &trip.manifest, &master(FIRST)).unwrap().is_some();
    assert!(returns());
    std::fs::write(copy.join("config"), "new, old").unwrap();
    assert!(!returns());
}

#[test]
fn a_daemon_set_of_an_older_kubernetes_is_not_joined() {
    let with = |tag: &str| {
        let mut pod = parse(APISERVER);
        pod["spec"]["containers"][0]["image"] = format!("example:5000/kube-apiserver:{tag}").into();
        pod
    };
    let workload = Workload { pod: with("v1.33.5"), ..pivoted(APISERVER, FIRST) };
    for (tag, is_refused) in
        [("v1.34.0", true), ("v1.33.9", false), ("v1.9.0", false), ("x", false)]
    {
        let checked = super::super::checks::check_no_downgrade(&workload, &manifest(with(tag), ""));
        assert_eq!(checked.is_err(), is_refused, "{tag}: {checked:?}");
    }
}
