//! Plain data, and what can be read from it. No I/O, no clock.

mod cpu_share;
mod credentials;
mod decision;
mod images;
pub(crate) mod keys;
pub(crate) mod launcher;
pub(crate) mod node_address;
mod observed;
pub(crate) mod pod;
mod probe;
mod progress;
mod reason;
mod record;
mod rehearsal;
mod revision;
mod shape;
mod shared_port;
mod text;
mod token;
mod workload;

pub(crate) use self::credentials::*;
pub(crate) use self::decision::*;
pub(crate) use self::images::*;
pub(crate) use self::observed::*;
pub(crate) use self::probe::*;
pub(crate) use self::progress::*;
pub(crate) use self::reason::*;
pub(crate) use self::record::*;
pub(crate) use self::rehearsal::*;
pub(crate) use self::revision::*;
pub(crate) use self::shape::*;
pub(crate) use self::shared_port::*;
pub(crate) use self::text::*;
pub(crate) use self::token::*;
pub(crate) use self::workload::*;
