//! What commands print.

use std::fmt::Display;
use std::io::{self, ErrorKind, Write};

use anyhow::{Context, Result};
use serde_json::Value;

use crate::model::printable;

/// A rescue goes on when its terminal has gone.
pub(super) fn line(mut to: impl Write, text: impl Display) {
    let _unheard = writeln!(to, "{}", printable(text));
}

/// For what people read.
pub(super) fn print_lines(lines: impl IntoIterator<Item = impl Display>) -> Result<()> {
    print(lines.into_iter().map(|line| printable(line) + "\n").collect::<String>())
}

/// For documents, whose bytes must not change. A reader that stops early, as `head` does, must
/// not change the exit code.
pub(super) fn print(text: impl AsRef<[u8]>) -> Result<()> {
    match io::stdout().write_all(text.as_ref()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error).context("cannot print"),
        _ => Ok(()),
    }
}

/// With each flag on one line, as people edit it.
pub(super) fn to_yaml(object: &Value) -> Result<String> {
    let unwrapped = serde_saphyr::ser_options! { folded_wrap_chars: usize::MAX };
    Ok(serde_saphyr::to_string_with_options(object, unwrapped)?)
}
