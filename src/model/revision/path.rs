//! A path that cannot leave its folder.

use std::fmt;
use std::path::Path;

use anyhow::ensure;
use serde::{Deserialize, Serialize};

/// Relative and normalised: no element is empty, `.` or `..`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct RelativePath(String);

impl RelativePath {
    pub(crate) fn as_str(&self) -> &str {
        &self.0
    }
}

impl TryFrom<String> for RelativePath {
    type Error = anyhow::Error;

    fn try_from(path: String) -> anyhow::Result<Self> {
        for element in path.split('/') {
            ensure!(
                !matches!(element, "" | "." | ".."),
                "the path {path:?} could leave its folder"
            );
            ensure!(element.len() <= 255, "the path {path:?} has an element of over 255 bytes");
        }
        ensure!(!path.contains('\0'), "the path {path:?} holds a NUL byte");
        Ok(Self(path))
    }
}

impl AsRef<Path> for RelativePath {
    fn as_ref(&self) -> &Path {
        Path::new(&self.0)
    }
}

impl fmt::Display for RelativePath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
