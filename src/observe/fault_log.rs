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

#[cfg(test)]
mod tests {
    use anyhow::anyhow;

    use super::FaultLog;

    #[test]
    fn a_fault_is_forgotten_when_its_own_work_succeeds() {
        let mut log = FaultLog::default();
        log.check::<()>("write", Err(anyhow!("the disk is full")));
        log.check("read", Ok(()));
        assert!(log.0.contains_key("write"));
        log.check("write", Ok(()));
        assert!(log.0.is_empty());
    }
}
