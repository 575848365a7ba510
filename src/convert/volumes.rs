//! What becomes of each kind of volume. Unlike an unknown field, an unknown kind is refused: the
//! kubelet would refuse the whole manifest for it.

use std::collections::BTreeSet;

use serde_json::Value;

use super::NoteKind::Warning;
use super::fields::Fate;
use super::{Converter, is_dns_label, members, set_list};
use crate::model::pod::{containers_by_field, items, text};

const NEEDS_THE_API: Fate = Fate::Refuse(
    "this storage is attached or mounted through the API; mount it on the node and use a hostPath",
);
const RETIRED: Fate =
    Fate::Refuse("Kubernetes has retired this kind of volume; use a hostPath or an emptyDir");

pub(super) const KINDS: &[(&str, Fate)] = &[
    ("awsElasticBlockStore", NEEDS_THE_API),
    ("azureDisk", NEEDS_THE_API),
    ("azureFile", NEEDS_THE_API),
    ("cephfs", RETIRED),
    ("cinder", NEEDS_THE_API),
    ("configMap", Fate::Convert),
    ("csi", Fate::Refuse("a static pod may not use a CSI volume; use a Secret or a hostPath")),
    ("downwardAPI", Fate::Convert),
    ("emptyDir", Fate::Keep),
    ("ephemeral", Fate::Refuse("its claim is made through the API; use an emptyDir")),
    ("fc", NEEDS_THE_API),
    ("flexVolume", NEEDS_THE_API),
    ("flocker", RETIRED),
    ("gcePersistentDisk", NEEDS_THE_API),
    ("gitRepo", RETIRED),
    ("glusterfs", RETIRED),
    ("hostPath", Fate::Keep),
    ("image", Fate::Keep),
    ("iscsi", NEEDS_THE_API),
    ("nfs", Fate::Keep),
    ("persistentVolumeClaim", Fate::Refuse("a claim is resolved through the API; use a hostPath")),
    ("photonPersistentDisk", RETIRED),
    ("portworxVolume", NEEDS_THE_API),
    ("projected", Fate::Convert),
    ("quobyte", RETIRED),
    ("rbd", RETIRED),
    ("scaleIO", RETIRED),
    ("secret", Fate::Convert),
    ("storageos", RETIRED),
    ("vsphereVolume", NEEDS_THE_API),
];

impl Converter<'_, '_> {
    pub(super) fn volumes(&mut self, spec: &mut Value) {
        let volumes = &self.parent["spec"]["volumes"];
        self.check_mounts(spec);
        let (mut kept, mut names) = (Vec::new(), BTreeSet::new());
        for volume in items(volumes) {
            let name = text(&volume["name"]);
            let field = format!("spec.volumes[{name}]");
            if !is_dns_label(name) || !names.insert(name) {
                self.refuse(&field, "the name must be a DNS label that no other volume has");
                continue;
            }
            let kinds: Vec<&str> =
                members(volume).map(|(kind, _)| kind).filter(|kind| *kind != "name").collect();
            let kind = match kinds[..] {
                [] => "emptyDir",
                [kind] => kind,
                _ => {
                    self.refuse(&field, "a volume has exactly one source; remove the others");
                    continue;
                }
            };
            let field = format!("{field}.{kind}");
            match KINDS.iter().find(|(known, _)| *known == kind) {
                Some((_, Fate::Convert)) => {
                    kept.extend(self.save_volume(&field, volume, kind, spec));
                }
                Some((_, Fate::Keep)) => kept.push(self.keep_volume(field, volume.clone(), kind)),
                Some((_, Fate::Refuse(why) | Fate::Drop(why))) => self.refuse(&field, why),
                None => self.refuse(
                    &field,
                    "this kind of volume is unknown; use another, or a newer pod-checkpointer",
                ),
            }
        }
        set_list(spec, "volumes", kept);
    }

    fn keep_volume(&mut self, field: String, mut volume: Value, kind: &str) -> Value {
        match kind {
            "emptyDir" => {
                self.note(Warning, field, "the checkpoint gets its own, which starts empty");
            }
            "nfs" => {
                self.note(Warning, field, "the checkpoint cannot start unless the server answers");
            }
            "image" => self.prefer_local_image(&field, &mut volume["image"], "pullPolicy"),
            _ => {}
        }
        volume
    }

    fn check_mounts(&mut self, spec: &mut Value) {
        for (field, container) in containers_by_field(spec) {
            for name in items(&container["volumeMounts"]).map(|mount| text(&mount["name"])) {
                if !self.volume_names.contains(name) {
                    let field = format!("{field}.volumeMounts[{name}]");
                    self.refuse(&field, "the pod has no volume of this name; add it");
                }
            }
        }
    }
}
