//! The rules of ARCHITECTURE.md about who may import whom.
#![cfg(test)]

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use syn::visit::{self, Visit};
use syn::{Item, ItemEnum, ItemFn, ItemMod, ItemStruct, ItemType, ItemUse, Signature, UseTree};

/// An import points only down this list.
const LAYERS: [&str; 8] =
    ["commands", "daemon", "report", "observe", "store", "plan", "convert", "model"];

/// From the crate's root.
type ItemPath = Vec<String>;

#[derive(Default)]
struct Crate {
    modules: BTreeSet<ItemPath>,
    /// Types and functions.
    items: BTreeSet<ItemPath>,
    /// Each module with a path that it names.
    mentions: Vec<(ItemPath, ItemPath)>,
    /// What each imported name stands for.
    imports: BTreeMap<ItemPath, ItemPath>,
}

struct Reader<'a> {
    module: ItemPath,
    found: &'a mut Crate,
}

impl Crate {
    /// Unit tests and the simulation are left out.
    fn read() -> Self {
        let mut found = Self::default();
        let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
        for layer in LAYERS {
            found.read_module(&source, vec![layer.to_owned()]);
        }
        let root = syn::parse_file(&fs::read_to_string(source.join("lib.rs")).unwrap()).unwrap();
        for item in root.items {
            if let Item::Mod(ItemMod { ident, .. }) = item {
                let is_known = ident == "simulation" || LAYERS.iter().any(|layer| ident == layer);
                assert!(is_known, "{ident} is in no layer");
            }
        }
        found
    }

    fn read_module(&mut self, source: &Path, module: ItemPath) {
        let stem = source.join(PathBuf::from_iter(&module));
        let file = if stem.is_dir() { stem.join("mod.rs") } else { stem.with_extension("rs") };
        let syntax = syn::parse_file(&fs::read_to_string(file).unwrap()).unwrap();
        self.modules.insert(module.clone());
        for item in &syntax.items {
            match item {
                Item::Mod(ItemMod { ident, content: None, .. }) if ident != "tests" => {
                    self.read_module(source, join(&module, ident));
                }
                Item::Struct(ItemStruct { ident, .. })
                | Item::Enum(ItemEnum { ident, .. })
                | Item::Type(ItemType { ident, .. })
                | Item::Fn(ItemFn { sig: Signature { ident, .. }, .. }) => {
                    self.items.insert(join(&module, ident));
                }
                _ => {}
            }
        }
        Reader { module, found: self }.visit_file(&syntax);
    }

    /// The module that defines what a path names, however often that was exported again.
    fn home(&self, path: &[String]) -> ItemPath {
        let depth = (0..=path.len()).rfind(|depth| self.modules.contains(&path[..*depth]));
        let depth = depth.unwrap_or_default();
        match path.get(..=depth).and_then(|item| self.imports.get(item)) {
            Some(original) => self.home(original),
            None => path[..depth].to_vec(),
        }
    }

    /// Between the modules of one folder. A module's own folder is not one of them.
    fn arrows(&self) -> BTreeSet<(ItemPath, ItemPath)> {
        let arrows = self.mentions.iter().filter_map(|(from, path)| {
            let to = self.home(path);
            let fork = from.iter().zip(&to).position(|(from, to)| from != to)?;
            Some((from[..=fork].to_vec(), to[..=fork].to_vec()))
        });
        arrows.collect()
    }
}

impl Reader<'_> {
    /// Returns it from the crate's root, if it is ours.
    fn mention(&mut self, path: &[String]) -> Option<ItemPath> {
        let is_child = self.found.modules.contains(&join(&self.module, path.first()?));
        let is_relative = ["crate", "self", "super"].contains(&path[0].as_str());
        let mut absolute = (is_relative || is_child).then(|| self.module.clone())?;
        for segment in path {
            match segment.as_str() {
                "crate" => absolute.clear(),
                "super" => drop(absolute.pop()),
                "self" => {}
                name => absolute.push(name.to_owned()),
            }
        }
        self.found.mentions.push((self.module.clone(), absolute.clone()));
        Some(absolute)
    }

    fn import(&mut self, prefix: &[String], tree: &UseTree) {
        match tree {
            UseTree::Path(path) => self.import(&join(prefix, &path.ident), &path.tree),
            UseTree::Group(group) => group.items.iter().for_each(|tree| self.import(prefix, tree)),
            UseTree::Name(name) => self.bind(&name.ident, &join(prefix, &name.ident)),
            UseTree::Rename(name) => self.bind(&name.rename, &join(prefix, &name.ident)),
            UseTree::Glob(_) => {
                let Some(module) = self.mention(prefix) else { return };
                for item in self.found.items.clone() {
                    if let Some([name]) = item.strip_prefix(&module[..]) {
                        self.bind(name, &join(prefix, name));
                    }
                }
            }
        }
    }

    fn bind(&mut self, name: &impl ToString, path: &[String]) {
        if let Some(original) = self.mention(path) {
            self.found.imports.insert(join(&self.module, name), original);
        }
    }
}

impl Visit<'_> for Reader<'_> {
    fn visit_item_use(&mut self, item: &ItemUse) {
        self.import(&[], &item.tree);
    }

    fn visit_path(&mut self, path: &syn::Path) {
        let segments: Vec<_> = path.segments.iter().map(|part| part.ident.to_string()).collect();
        if segments.len() > 1 {
            self.mention(&segments);
        }
        visit::visit_path(self, path);
    }

    /// Only unit tests are written inline.
    fn visit_item_mod(&mut self, _: &ItemMod) {}
}

fn join(path: &[String], name: &impl ToString) -> ItemPath {
    [path, &[name.to_string()]].concat()
}

#[test]
fn every_import_points_down() {
    let height = |module: &ItemPath| LAYERS.iter().position(|layer| *layer == module[0]);
    let arrows = Crate::read().arrows();
    assert!(arrows.contains(&(vec!["plan".into()], vec!["model".into()])), "nothing was read");
    let upward: Vec<_> = arrows.iter().filter(|(from, to)| height(to) < height(from)).collect();
    assert!(upward.is_empty(), "{upward:?}");
}

#[test]
fn the_modules_of_a_folder_import_each_other_in_no_circle() {
    let mut arrows = Crate::read().arrows();
    // An arrow is in no circle if none leads to it, or none leads on from it.
    loop {
        let before = arrows.clone();
        arrows.retain(|(from, to)| {
            before.iter().any(|(_, end)| end == from) && before.iter().any(|(start, _)| start == to)
        });
        if arrows == before {
            break;
        }
    }
    let circles: Vec<_> = arrows
        .iter()
        .map(|(from, to)| format!("{} -> {}", from.join("::"), to.join("::")))
        .collect();
    assert!(circles.is_empty(), "{circles:#?}");
}

#[test]
fn the_transition_function_has_the_rows_of_the_documented_table() {
    let numbers = |text: &str, before: &str, after: char| -> Vec<u32> {
        let rests = text.lines().filter_map(|line| line.trim().strip_prefix(before));
        rests.filter_map(|rest| rest.split(after).next()?.parse().ok()).collect()
    };
    let rows = numbers(include_str!("../docs/states.md"), "| ", ' ');
    assert!(!rows.is_empty() && rows.iter().copied().eq((1..).take(rows.len())), "{rows:?}");
    assert_eq!(numbers(include_str!("../src/plan/transition.rs"), "// ", '.'), rows);
}
