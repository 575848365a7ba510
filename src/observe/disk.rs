//! Whether a boot could write its manifests.

use anyhow::anyhow;
use rustix::fs::{StatVfsMountFlags, statvfs};

use crate::model::Problem;
use crate::store::{self, Layout};

/// Of what any user may use. Root's own share says nothing: ext4 reports some that nobody can have.
const LEAST_BYTES: u64 = 1 << 20;
const LEAST_FILES: u64 = 64;

pub(crate) fn fault(layout: &Layout) -> Option<Problem> {
    [&layout.store, &layout.manifests].into_iter().find_map(|folder| {
        let disk = statvfs(folder).ok()?;
        let is_read_only = disk.f_flag.contains(StatVfsMountFlags::RDONLY);
        // A file system with no such limit reports a total of zero.
        let is_full = (disk.f_blocks > 0
            && disk.f_bavail.saturating_mul(disk.f_frsize) < LEAST_BYTES)
            || (disk.f_files > 0 && disk.f_favail < LEAST_FILES);
        let fault = if is_read_only { "read-only" } else { is_full.then_some("full")? };
        Some(store::fault(&anyhow!("The file system of {} is {fault}", folder.display())))
    })
}
