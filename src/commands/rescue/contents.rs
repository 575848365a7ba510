//! What a backup holds and what it leaves out, as `backup` and `restore` both say it.

use super::list;
use crate::store::Store;
use crate::store::backup::Archive;

/// `store` is the archive's.
pub(crate) fn describe_backup(
    archive: &Archive,
    store: &mut Store,
) -> impl Iterator<Item = String> {
    let index = &archive.index;
    let mut lines = vec![format!("Checkpoints: {}", list(store.records().keys())), "Paths:".into()];
    lines.extend(index.paths().map(|path| format!("  {}", path.display())));
    lines.push("Left out:".into());
    lines.push("  etcd's data: that needs a snapshot of its own".into());
    lines.push(format!("  the images: {}, and the sandbox image", list(&index.images)));
    lines.extend(index.left_out.iter().map(|(path, why)| format!("  {}: {why}", path.display())));

    let mut warnings = store.take_damage();
    if !store.on_disk().manifests.iter().any(|manifest| manifest.intact) {
        warnings.push(
            "the checkpointer had no static copy, so after a restore only `rollback` starts a \
             checkpoint"
                .into(),
        );
    }
    lines.into_iter().chain(warnings.into_iter().map(|warning| format!("warning: {warning}")))
}
