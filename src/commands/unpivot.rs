//! `unpivot`: the way out of a self-hosted control plane.

use std::process::ExitCode;

use anyhow::Result;

use super::pivot::SharedArgs;
use crate::commands::pivot;
use crate::observe::task;

pub(crate) fn run(args: &SharedArgs) -> Result<ExitCode> {
    task::block_on(pivot::unpivot(&args.options()?))?;
    Ok(ExitCode::SUCCESS)
}
