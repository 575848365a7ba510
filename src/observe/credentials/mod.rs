//! Finds the certificates and keys that a boot depends on, and the revisions that live on a pod-bound token.

#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::Value;

use crate::convert::{SERVICE_ACCOUNT_PATH, input};
use crate::model::pod::{items, text};
use crate::model::{
    Certificate, Credentials, Digest, Draft, Entry, Records, RevisionId, WorkloadId, pod,
    revisions_at_boot,
};
use crate::observe::api::KUBELET_FILES;
use crate::observe::certificate::expiry;
use crate::observe::mounts::kubeconfig::{beside, configuration, flag, in_use, kubeconfig_path};
use crate::observe::mounts::{File, Files};
use crate::store::Layout;

/// With no `kubelet` kubeconfig, reads the first of the usual ones.
pub(crate) fn read(layout: &Layout, records: &Records, kubelet: Option<&Path>) -> Credentials {
    let mut credentials = Credentials::default();
    let usual = || KUBELET_FILES.into_iter().map(Path::new).find(|path| path.exists());
    let kubelet = kubelet.or_else(usual).map(Path::to_owned);
    credentials.follow(Files::Host, kubelet.into_iter().collect(), None);
    credentials.read = revisions_at_boot(records);
    for (id, revision) in credentials.read.clone() {
        // The verdict has a reason of its own for damage.
        if let Ok(draft) = layout.read_draft(&id, &revision) {
            credentials.inspect(&revision, &draft);
        }
    }
    credentials
}

impl Credentials {
    pub(super) fn inspect(&mut self, revision: &RevisionId, draft: &Draft) {
        let (snapshot, workload) = (&draft.snapshot, &draft.snapshot.workload);
        let owner = Some((workload, revision));
        for (path, entry) in &snapshot.entries {
            let Entry::File(_, digest) = entry else { continue };
            let bytes = draft.contents.get(digest).cloned().unwrap_or_default();
            self.note(&File::Saved(path.as_ref().to_owned(), bytes), owner);
        }
        for container in pod::containers(&snapshot.pod) {
            self.follow(Files::Container { draft, container }, named_paths(container), owner);
        }
        self.encryption_keys.extend(saved_encryption_keys(draft));
        if lives_on_bound_token(draft) {
            self.bound.insert((workload.clone(), revision.clone()));
        }
    }

    /// Notes the certificates in these files, and in those that they name.
    fn follow(&mut self, files: Files<'_>, mut paths: Vec<PathBuf>, owner: Owner<'_>) {
        let mut seen = BTreeSet::new();
        while let Some(path) = paths.pop() {
            let Some(file) = files.open(&path) else { continue };
            // By what was found, since `..` can spell one path in ever new ways.
            let (File::Host(_, bytes) | File::Saved(_, bytes)) = &file else { continue };
            if seen.insert(Digest::of(bytes)) {
                let named = self.note(&file, owner);
                paths.extend(named.iter().map(|name| beside(&path, name)));
            }
        }
    }

    /// Returns the files that this one names.
    fn note(&mut self, file: &File, owner: Owner<'_>) -> Vec<String> {
        let place = match (file, owner) {
            (File::Saved(path, _), Some((_, revision))) => {
                format!("{} of revision {revision}", path.display())
            }
            (File::Host(path, _) | File::Saved(path, _), _) => path.display().to_string(),
            (File::Live, _) => return Vec::new(),
        };
        let config = configuration(file);
        let [user, cluster] = ["user", "cluster"].map(|part| in_use(&config, part));
        let embedded = [&user["client-certificate-data"], &cluster["certificate-authority-data"]];
        let embedded = embedded.into_iter().flat_map(|data| STANDARD.decode(text(data).trim()));
        let expires = embedded.filter_map(|pem| expiry(&pem)).chain(expiry(file.bytes())).min();
        let workload = owner.map(|(workload, _)| workload.clone());
        self.certificates.extend(expires.map(|expires| Certificate { workload, place, expires }));

        let kubeconfig = &config["clientConnection"]["kubeconfig"];
        let named = [&user["client-certificate"], &cluster["certificate-authority"], kubeconfig];
        named.into_iter().filter_map(Value::as_str).map(str::to_owned).collect()
    }
}

type Owner<'a> = Option<(&'a WorkloadId, &'a RevisionId)>;

/// Every absolute path in a container's command and variables, and its mount points, which may be files.
pub(super) fn named_paths(container: &Value) -> Vec<PathBuf> {
    let variables = items(&container["env"]).map(|variable| text(&variable["value"]));
    let mounts = items(&container["volumeMounts"]).map(|mount| text(&mount["mountPath"]));
    let words = pod::command_line(container).chain(variables).chain(mounts);
    let parts = words.flat_map(|word| word.split(['=', ',', ':', ' ', '\n', '"', '\'']));
    parts.filter(|part| part.starts_with('/')).map(PathBuf::from).collect()
}

/// A provider without `keys`, such as a KMS, keeps its key elsewhere.
fn saved_encryption_keys(draft: &Draft) -> Vec<Digest> {
    let file = pod::containers(&draft.snapshot.pod).find_map(|container| {
        let path = flag(container, "encryption-provider-config")?;
        Files::Container { draft, container }.open(Path::new(&path))
    });
    let Some(File::Saved(_, bytes)) = file else { return Vec::new() };
    let config = input::first_document(&bytes).unwrap_or_default();
    let providers = items(&config["resources"]).flat_map(|resource| items(&resource["providers"]));
    let settings = providers.filter_map(Value::as_object).flat_map(|provider| provider.values());
    let keys = settings.flat_map(|settings| items(&settings["keys"]));
    keys.map(|key| Digest::of(text(&key["secret"]).as_bytes())).collect()
}

/// Admission gives a token even to a pod that has a kubeconfig and will never read it.
pub(crate) fn lives_on_bound_token(draft: &Draft) -> bool {
    let containers = items(&draft.snapshot.pod["spec"]["containers"]);
    let (mut by_kubeconfig, mut by_default) = (None, false);
    for container in containers {
        let files = Files::Container { draft, container };
        let is_live = |path: &Path| matches!(files.open(path), Some(File::Live));
        by_default |= is_live(&Path::new(SERVICE_ACCOUNT_PATH).join("token"));
        if let Some(path) = kubeconfig_path(files, container) {
            let config = files.open(&path).as_ref().map(configuration).unwrap_or_default();
            let token = in_use(&config, "user")["tokenFile"].as_str();
            *by_kubeconfig.get_or_insert(false) |=
                token.is_some_and(|t| is_live(&beside(&path, t)));
        }
    }
    !draft.snapshot.role.is_apiserver() && by_kubeconfig.unwrap_or(by_default)
}
