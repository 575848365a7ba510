//! One pass: gather observations, call the plan, apply its actions. Also the lock, which says who
//! may make one.

mod address;
mod admission;
mod holder;
mod host;
mod housekeeping;
mod inquiries;
mod launcher;
mod leader;
mod lock;
mod machine;
mod own_apiserver;
mod ports;
mod reuseport;
mod saver;
mod spares;
mod tokens;
mod writers;

pub(crate) use self::host::Host;
#[cfg(test)]
pub(crate) use self::host::{ApiView, Relist, RuntimeQuery, RuntimeView, Wants};
pub(crate) use self::housekeeping::Housekeeping;
pub(crate) use self::inquiries::Inquiries;
pub(crate) use self::leader::Leader;
pub(crate) use self::lock::LockFiles;
pub(crate) use self::machine::Machine;
pub(crate) use self::writers::Writers;
