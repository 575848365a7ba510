//! A master's files in one archive, and from there onto a fresh disk. `docs/store.md` has the format.

mod archive;
mod collect;
mod restore;
mod view;

pub(crate) use self::archive::Archive;
pub(crate) use self::collect::Selection;
pub(crate) use self::restore::{Change, Restore};
