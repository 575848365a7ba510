//! A volume that the kubelet fills from the API becomes a read-only folder of the revision.
//!
//! A file that changes without making a revision is a link into a second volume, which is mounted
//! beside the link. A mount of the file alone would go on showing a token that has been replaced.

use serde_json::{Value, json};

use super::NoteKind::Rewritten;
use super::mounts::{Place, inside};
use super::projection::{Content, cleaned};
use super::{Converter, ENTRY_BYTES};
use crate::model::pod::{items, text};
use crate::model::{Access, Digest, Entry, LiveContent, LiveFile, Mount, RelativePath};

/// What the ServiceAccount admission plugin calls its volume, before five random characters.
const API_ACCESS: &str = "kube-api-access";

/// A file that is a link into another volume. Paths are within the saved volume.
struct Linked {
    path: String,
    mount_point: String,
    volume: String,
}

impl Converter<'_, '_> {
    /// Saves a volume and redirects its mounts in `spec`. Gives the volumes left to the kubelet.
    pub(super) fn save_volume(
        &mut self,
        field: &str,
        volume: &Value,
        kind: &str,
        spec: &mut Value,
    ) -> Vec<Value> {
        let parents_name = text(&volume["name"]);
        let name = self.stable_name(parents_name, kind);
        let root = format!("volumes/{name}");
        let folder = self.folder_access();
        self.add_entry(field, "volumes", Entry::Folder(Access::mode(0o755)), folder);
        self.add_entry(field, &root, Entry::Folder(folder), folder);

        let mut files = self.project(field, volume, kind);
        let mut folders = Vec::new();
        for (path, is_folder) in self.needed_paths(field, parents_name) {
            if is_folder {
                let hidden: Vec<String> = inside(&files, &path).map(|it| it.0.clone()).collect();
                hidden.iter().chain([&path]).for_each(|file| drop(files.remove(file)));
            }
            let mut above = path.match_indices('/').map(|(end, _)| &path[..end]).chain([&*path]);
            if !above.any(|file| files.contains_key(file)) {
                folders.push(path.clone());
            }
        }

        let (mut linked, mut kubelets) = (Vec::new(), Vec::new());
        for (path, (access, content)) in files {
            let target = match content {
                Content::Bytes(bytes) | Content::TrustAnchors(bytes) => {
                    let file = self.file(access, bytes);
                    self.add_entry(field, &format!("{root}/{path}"), file, folder);
                    continue;
                }
                Content::Live(content) => self.live_volume(LiveFile { access, content }),
                Content::Kubelet(item) => {
                    kubelets.push(self.kubelet_volume(&format!("{root}/{path}"), item, access));
                    text(&kubelets[kubelets.len() - 1]["name"]).to_owned()
                }
            };
            let beside = format!("..live-{}", linked.len());
            let link = Entry::Link(format!("{beside}/{}", LiveFile::NAME));
            self.add_entry(field, &format!("{root}/{path}"), link, folder);
            let mount_point =
                cleaned(&format!("{}/{beside}", path.rsplit_once('/').unzip().0.unwrap_or("")));
            folders.push(mount_point.clone());
            linked.push(Linked { path, mount_point, volume: target });
        }
        for path in folders.iter().filter(|path| !path.is_empty()) {
            self.add_entry(field, &format!("{root}/{path}"), Entry::Folder(folder), folder);
        }

        for place in self.mounts.of_volume(parents_name) {
            self.redirect_mount(spec, place, &name, &linked);
        }
        if let Ok(root) = RelativePath::try_from(root) {
            self.draft.snapshot.mounts.insert(name, Mount::Revision(root));
        }
        self.note(Rewritten, field, "a read-only host folder holds the same files");
        kubelets
    }

    /// Without the random suffix, which would make each pod a revision of its own.
    fn stable_name(&self, name: &str, kind: &str) -> String {
        let is_generated = |name: &str| {
            let suffix = name.strip_prefix(API_ACCESS).and_then(|rest| rest.strip_prefix('-'));
            suffix.is_some_and(|suffix| suffix.len() == 5)
        };
        // Admission appends its volume, so an earlier one of this shape is the pod's own.
        let volumes = items(&self.parent["spec"]["volumes"]).map(|volume| text(&volume["name"]));
        let mut names = volumes.rev();
        let mut is_last = || names.find(|name| is_generated(name)) == Some(name);
        if kind == "projected" && is_generated(name) && is_last() {
            self.free_volume_name(API_ACCESS)
        } else {
            name.to_owned()
        }
    }

    /// The paths that must exist in a volume, which is read-only by the time that they are wanted:
    /// each `subPath`, and each point where another volume is mounted inside it. With each, whether
    /// it is certainly a folder, which then hides a key of that name as it does in the parent.
    fn needed_paths(&mut self, field: &str, volume: &str) -> Vec<(String, bool)> {
        let mut needed = Vec::new();
        for place in self.mounts.of_volume(volume) {
            if !self.has_room() {
                break;
            }
            let Some(base) = self.inner_path(field, text(&place.mount["subPath"])) else {
                continue;
            };
            let nested = self.mounts.nested_in(place).map(|(rest, other)| {
                let is_whole =
                    ["subPath", "subPathExpr"].iter().all(|f| text(&other[f]).is_empty());
                (cleaned(&format!("{base}/{rest}")), is_whole)
            });
            let before = needed.len();
            needed.extend(nested);
            needed.push((base, false));
            self.may_copy(field, (needed.len() - before) * ENTRY_BYTES);
        }
        needed
    }

    /// Revisions of a workload share their live files, so a folder is named after all that it holds.
    fn live_volume(&mut self, file: LiveFile) -> String {
        let kind = match file.content {
            LiveContent::Token(_) => "token",
            LiveContent::ParentName => "name",
            LiveContent::ParentUid => "uid",
        };
        let folder = format!("{kind}-{}", Digest::of(json!(file).to_string().as_bytes()).short());
        let volume = self.free_volume_name(&format!("checkpoint-{folder}"));
        self.draft.snapshot.mounts.insert(volume.clone(), Mount::LiveFolder(folder.clone()));
        self.draft.snapshot.live.insert(folder, file);
        volume
    }

    fn kubelet_volume(&self, path: &str, mut item: Value, access: Access) -> Value {
        item["path"] = LiveFile::NAME.into();
        item["mode"] = access.mode.into();
        if let Some(user) = access.user {
            item["user"] = user.into();
        }
        let name = format!("checkpoint-limit-{}", Digest::of(path.as_bytes()).short());
        json!({"name": self.free_volume_name(&name), "downwardAPI": {"items": [item]}})
    }

    fn redirect_mount(&mut self, spec: &mut Value, place: Place<'_>, to: &str, linked: &[Linked]) {
        let field = place.field();
        if !linked.is_empty() && !text(&place.mount["subPathExpr"]).is_empty() {
            self.refuse(
                &format!("{field}.subPathExpr"),
                "it cannot select from a volume with a token, a name, a UID or a limit; use subPath",
            );
        }
        let has_room = self.may_copy(&field, linked.len() * ENTRY_BYTES);
        let Some(mounts) = place.list_in(spec).filter(|_| has_room) else { return };
        let (mut mount, base) = (place.mount.clone(), cleaned(text(&place.mount["subPath"])));
        mount["name"] = to.into();
        mount["readOnly"] = true.into();
        for file in linked {
            if file.path == base {
                mount["name"] = file.volume.as_str().into();
                mount["subPath"] = LiveFile::NAME.into();
            } else if let Some(rest) = below(&base, &file.mount_point) {
                let path = format!("{}/{rest}", text(&mount["mountPath"]).trim_end_matches('/'));
                mounts.push(json!({"name": file.volume, "mountPath": path, "readOnly": true}));
            }
        }
        if let Some(slot) = mounts.get_mut(place.index) {
            *slot = mount;
        }
    }
}

/// What is left of a cleaned path below a cleaned folder. A folder is below itself.
fn below<'a>(folder: &str, path: &'a str) -> Option<&'a str> {
    let rest = path.strip_prefix(folder)?;
    if folder.is_empty() || rest.is_empty() { Some(rest) } else { rest.strip_prefix('/') }
}
