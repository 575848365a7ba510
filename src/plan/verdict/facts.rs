//! What a verdict is made from.

use crate::model::{
    Credentials, Hold, Images, Now, OnDisk, Problem, Progress, Records, Role, RuntimePod,
};

#[derive(Clone, Copy)]
pub(crate) struct Facts<'a> {
    pub(crate) records: &'a Records,
    pub(crate) disk: &'a OnDisk,
    /// `Err` says why the runtime did not answer.
    pub(crate) runtime: Result<&'a [RuntimePod], &'a str>,
    pub(crate) images: &'a Images,
    pub(crate) holds: &'a [Hold],
    pub(crate) credentials: &'a Credentials,
    /// The file system of the store or of the manifest folder is full or read-only.
    pub(crate) disk_fault: Option<&'a Problem>,
    pub(crate) daemon: Daemon<'a>,
    pub(crate) now: Now,
}

#[derive(Clone, Copy)]
pub(crate) enum Daemon<'a> {
    /// Nobody holds the lock.
    Absent,
    /// Somebody does, and has not shown that it makes progress.
    Silent,
    Answers(&'a Progress),
}

/// `Ok` when there is evidence for it.
pub(super) type Clause = Result<(), Problem>;

pub(super) fn require(holds: bool, otherwise: impl FnOnce() -> Problem) -> Clause {
    if holds { Ok(()) } else { Err(otherwise()) }
}

impl Facts<'_> {
    pub(super) fn has_static_pod(&self, role: Role) -> bool {
        self.disk.foreign.iter().any(|m| m.has_role(role, self.runtime.unwrap_or_default()))
    }
}
