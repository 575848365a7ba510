//! `restore`: puts a backup's files in place, so that the kubelet boots the control plane.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::rc::Rc;

use anyhow::{Context, Result, ensure};

use super::node::{NodeArgs, absolute};
use crate::commands::rescue;
use crate::daemon::LockFiles;
use crate::store::Layout;
use crate::store::backup::{Archive, Change, Restore};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  pod-checkpointer restore --from master.tar --dry-run
  pod-checkpointer restore --from master.tar")]
pub(crate) struct Args {
    /// The archive, or - for standard input
    #[arg(long, value_name = "FILE")]
    from: PathBuf,

    /// Verify the archive, print what would be written, and change nothing
    #[arg(long)]
    dry_run: bool,

    /// Overwrite files that differ from the backup's
    #[arg(long)]
    force: bool,

    /// Where the disk to restore is mounted
    #[arg(long, value_name = "DIR", default_value = "/", value_parser = absolute)]
    root: PathBuf,

    #[command(flatten)]
    node: NodeArgs,
}

pub(crate) fn run(args: &Args) -> Result<ExitCode> {
    let unusable = || format!("nothing was changed: cannot use {}", args.from.display());
    let archive = Rc::new(read(&args.from).with_context(unusable)?);
    let mut store = archive.store().with_context(unusable)?;
    let (index, given) = (&archive.index, args.node.layout());
    ensure!(
        given == Layout::default() || given == index.layout,
        "the backup's store is {} and its manifest folder {}. Its manifests name those paths, so \
         it cannot be restored to others",
        index.layout.store.display(),
        index.layout.manifests.display()
    );
    say!("This is a backup of node {}, made at {:.0}.", index.node, index.created);
    rescue::describe_backup(&archive, &mut store).for_each(|line| say!("{line}"));

    let disk = archive.disk_at(&args.root)?;
    let restore = Restore::plan(&archive, &store, &disk, &args.root)?;
    for step in &restore.steps {
        let verb = match step.change {
            Change::Create if args.dry_run => "create",
            Change::SetAccess => "set the mode and owner of",
            Change::Replace if args.force => "overwrite",
            Change::Replace => "differs:",
            Change::Keep | Change::Create => continue,
        };
        say!("  {verb} {}", step.path.display());
    }
    let [kept, differing] = [Change::Keep, Change::Replace].map(|it| restore.paths(it).count());
    let changed = restore.steps.len() - kept;
    ensure!(
        args.force || differing == 0,
        "nothing was changed, as this disk differs from the backup at {differing} of its paths. \
         Move what is there away, or use --force"
    );
    if args.dry_run {
        say!("Would write {changed} paths; {kept} are in place.");
        return Ok(ExitCode::SUCCESS);
    }
    ensure!(
        changed == 0 || args.root != Path::new("/") || !LockFiles::is_led(&args.node.lock_file)?,
        "nothing was changed: a checkpointer runs here, and writes the store. Stop the kubelet, \
         and run `pod-checkpointer purge` first"
    );
    restore.carry_out().context("the restore is unfinished, and running it again carries on")?;
    say!("Wrote {changed} paths; {kept} were in place.");
    say!("See to etcd's data and the images, and only then start the kubelet.");
    Ok(ExitCode::SUCCESS)
}

fn read(path: &Path) -> Result<Archive> {
    if path == "-" {
        return Archive::read(std::io::stdin().lock());
    }
    let file = File::open(path)?;
    Archive::check_size(file.metadata()?.len())?;
    Archive::read(file)
}
