//! Logs a fault when it begins, and not again while it lasts.

use std::collections::BTreeMap;

use anyhow::Result;

/// The present error of each piece of work that fails.
#[derive(Default)]
pub(crate) struct FaultLog(BTreeMap<String, String>);

impl FaultLog {
    /// `work` names what was tried. Once it has succeeded, the same fault is news again.
    pub(crate) fn check<T>(&mut self, work: &str, outcome: Result<T>) -> Option<T> {
        match &outcome {
            Ok(_) => drop(self.0.remove(work)),
            Err(error) => {
                let message = format!("{error:#}");
                if self.0.insert(work.to_owned(), message.clone()).as_ref() != Some(&message) {
                    tracing::warn!("{message}");
                }
            }
        }
        outcome.ok()
    }
}
