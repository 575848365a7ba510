//! What the daemon's flags come to.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::path::PathBuf;

use crate::observe::cri;
use crate::plan::Settings;
use crate::store::Layout;

pub(super) struct Config {
    pub(super) node_name: String,
    pub(super) kubeconfig: Option<PathBuf>,
    pub(super) namespaces: BTreeSet<String>,
    pub(super) layout: Layout,
    pub(super) lock_file: PathBuf,
    pub(super) runtime: cri::Endpoints,
    pub(super) listen: SocketAddr,
    pub(super) settings: Settings,
}
