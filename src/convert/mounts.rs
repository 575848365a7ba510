//! A pod's mounts by volume and by path, so that no volume has to look through all of them.

use std::collections::BTreeMap;

use serde_json::Value;

use super::projection::cleaned;
use crate::model::pod::{items, text};

#[derive(Default)]
pub(super) struct Mounts<'a> {
    by_volume: BTreeMap<&'a str, Vec<Place<'a>>>,
    /// For each container, by cleaned mount path.
    by_path: BTreeMap<(&'a str, usize), BTreeMap<String, &'a Value>>,
}

/// One mount of the parent, and where it stands in the spec.
#[derive(Clone, Copy)]
pub(super) struct Place<'a> {
    pub(super) mount: &'a Value,
    pub(super) index: usize,
    container_name: &'a str,
    /// Its list, and its index there.
    container: (&'a str, usize),
}

impl<'a> Mounts<'a> {
    pub(super) fn of(parent: &'a Value) -> Self {
        let mut all = Self::default();
        for list in ["containers", "initContainers"] {
            for (position, holder) in items(&parent["spec"][list]).enumerate() {
                let (container, container_name) = ((list, position), text(&holder["name"]));
                for (index, mount) in items(&holder["volumeMounts"]).enumerate() {
                    let place = Place { mount, index, container_name, container };
                    all.by_volume.entry(text(&mount["name"])).or_default().push(place);
                    let path = cleaned(text(&mount["mountPath"]));
                    all.by_path.entry(container).or_default().insert(path, mount);
                }
            }
        }
        all
    }

    pub(super) fn of_volume(&self, name: &str) -> Vec<Place<'a>> {
        self.by_volume.get(name).cloned().unwrap_or_default()
    }

    /// The container's mounts inside this one, each with the rest of its path.
    pub(super) fn nested_in(&self, place: Place<'a>) -> impl Iterator<Item = (&str, &'a Value)> {
        let outer = cleaned(text(&place.mount["mountPath"]));
        let start = if outer.is_empty() { 0 } else { outer.len() + 1 };
        let nested = self.by_path.get(&place.container).map(|mounts| inside(mounts, &outer));
        nested.into_iter().flatten().map(move |(path, mount)| (&path[start..], *mount))
    }
}

impl Place<'_> {
    pub(super) fn field(&self) -> String {
        let (list, volume) = (self.container.0, text(&self.mount["name"]));
        format!("spec.{list}[{}].volumeMounts[{volume}]", self.container_name)
    }

    /// Its container's mounts, in a copy of the parent's spec.
    pub(super) fn list_in<'s>(&self, spec: &'s mut Value) -> Option<&'s mut Vec<Value>> {
        let (list, position) = self.container;
        spec.get_mut(list)?.get_mut(position)?.get_mut("volumeMounts")?.as_array_mut()
    }
}

/// Of things by cleaned path, those below a folder.
pub(super) fn inside<'m, T>(
    by_path: &'m BTreeMap<String, T>,
    folder: &str,
) -> impl Iterator<Item = (&'m String, &'m T)> + use<'m, T> {
    let start = if folder.is_empty() { String::new() } else { format!("{folder}/") };
    let from = by_path.range(start.clone()..).filter(|(path, _)| !path.is_empty());
    from.take_while(move |(path, _)| path.starts_with(&start))
}
