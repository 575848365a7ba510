//! `backup`: one archive from which this master's control plane can boot on a fresh disk.

use std::io::{self, IsTerminal, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::rc::Rc;

use anyhow::{Context, Result, ensure};
use k8s_openapi::jiff::Timestamp;

use super::node::{NodeArgs, absolute};
use crate::commands::rescue;
use crate::observe::host_paths;
use crate::store::backup::Archive;
use crate::store::{PRIVATE_FILE, Store};

/// The daemon seldom saves or prunes a revision in just the moment that it is read.
const TRIES: usize = 3;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  pod-checkpointer backup --to /root/master.tar
  ssh master-1 pod-checkpointer backup --to - >master-1.tar")]
pub(crate) struct Args {
    /// The archive, or - for standard output. A file of that name is replaced
    #[arg(long, value_name = "FILE")]
    to: PathBuf,

    /// A file or folder of the host's to leave out. May be repeated
    #[arg(long, value_name = "PATH", value_parser = absolute)]
    exclude: Vec<PathBuf>,

    /// Where the kubelet has its configuration and certificates
    #[arg(long, value_name = "DIR", default_value = host_paths::KUBELET_ROOT, value_parser = absolute)]
    kubelet_root_dir: PathBuf,

    #[command(flatten)]
    node: NodeArgs,
}

pub(crate) fn run(args: &Args) -> Result<ExitCode> {
    let mut store = rescue::open(args.node.layout())?;
    let file = (args.to != Path::new("-")).then(|| destination(&store, &args.to)).transpose()?;
    ensure!(file.is_some() || !io::stdout().is_terminal(), "standard output is a terminal");

    let collect = || args.collect(file.as_deref());
    let archive = (1..TRIES).fold(collect(), |outcome, _| outcome.or_else(|_| collect()))?;
    let bytes = archive.to_bytes()?;
    match &file {
        Some(file) => store.disk().put(file, &bytes, PRIVATE_FILE)?,
        None => to_standard_output(&bytes).context("cannot write the backup")?,
    }

    let mut copy = archive.store()?;
    let name = file.map_or("standard output".into(), |file| file.display().to_string());
    tell!("Backed up node {} to {name}.", archive.index.node);
    rescue::describe_backup(&archive, &mut copy).for_each(|line| tell!("{line}"));
    tell!("It holds the cluster's keys, unencrypted. Keep it safe, and off this node.");
    let keys = copy.on_disk().orders.backed_up_keys.clone();
    if let Err(error) = store.amend_orders(|orders| orders.backed_up_keys = keys) {
        tell!("warning: status will not know of this backup: {error:#}");
    }
    Ok(ExitCode::SUCCESS)
}

impl Args {
    fn collect(&self, destination: Option<&Path>) -> Result<Rc<Archive>> {
        let store = rescue::open(self.node.layout())?;
        let mut selection = host_paths::select(&store, &self.kubelet_root_dir);
        for excluded in &self.exclude {
            store.check_outside(excluded).context("--exclude")?;
            selection.paths.retain(|path| !path.starts_with(excluded));
            selection.left_out.insert(excluded.clone(), "--exclude names it".into());
        }
        let earlier = destination.filter(|file| {
            file.exists() && selection.paths.iter().any(|path| file.starts_with(path))
        });
        selection.left_out.extend(earlier.map(|it| (it.into(), "it is the last backup".into())));
        store.back_up(&selection, Timestamp::now())
    }
}

fn destination(store: &Store, file: &Path) -> Result<PathBuf> {
    let file = std::path::absolute(file)?;
    store.check_outside(&file)?;
    let is_replaceable = file.symlink_metadata().ok().is_none_or(|found| found.is_file());
    ensure!(is_replaceable, "{} is not an ordinary file; - is standard output", file.display());
    Ok(file)
}

/// A shell creates the file of a redirection for all to read.
fn to_standard_output(bytes: &[u8]) -> io::Result<()> {
    let mut output = std::fs::File::from(io::stdout().as_fd().try_clone_to_owned()?);
    if !output.metadata()?.is_file() {
        return output.write_all(bytes);
    }
    output.set_permissions(PermissionsExt::from_mode(PRIVATE_FILE.mode))?;
    output.write_all(bytes)?;
    output.sync_all()
}
