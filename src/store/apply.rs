//! Carries out a plan's actions on disk.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result};

use super::Store;
use crate::model::{Action, OurManifest, Problem, Reason, Records, WorkloadId};

#[derive(Debug, Default)]
pub(crate) struct Outcome {
    /// The containers to stop, with their grace. Their manifests are gone.
    pub(crate) stops: Vec<(String, Duration)>,
    /// The exited containers to remove, by pod UID and name.
    pub(crate) exits: Vec<(String, String)>,
    pub(crate) faults: BTreeMap<WorkloadId, Problem>,
    /// Nothing of ours is left, and nothing more may be written.
    pub(crate) uninstalled: bool,
}

impl Store {
    /// Manifests go before state, so that a handover never waits for a sync. A cut in between is
    /// harmless: the next plan makes the manifests agree with whichever state it finds.
    pub(crate) fn apply(
        &mut self,
        actions: &[(WorkloadId, Action)],
        records: &mut Records,
    ) -> Outcome {
        let mut outcome = Outcome::default();
        for (id, action) in actions {
            if outcome.faults.contains_key(id) || outcome.uninstalled {
                continue;
            }
            if let Err(error) = self.perform(id, action, records, &mut outcome) {
                outcome.faults.insert(id.clone(), fault(&error));
            }
        }
        outcome
    }

    /// Stores every record that has changed.
    pub(crate) fn write_records(&mut self, records: &Records, outcome: &mut Outcome) {
        for (id, record) in records {
            if let Err(error) = self.write_record(id, record) {
                outcome.faults.entry(id.clone()).or_insert_with(|| fault(&error));
            }
        }
    }

    fn perform(
        &mut self,
        id: &WorkloadId,
        action: &Action,
        records: &mut Records,
        outcome: &mut Outcome,
    ) -> Result<()> {
        match action {
            Action::Activate(revision) => {
                self.activate(id, revision, records.get(id).context("it has no record")?)?;
            }
            Action::Withdraw(revision) => self.withdraw(id, revision)?,
            Action::Stop { container, grace } => outcome.stops.push((container.clone(), *grace)),
            Action::ForgetExits { pod, name } => outcome.exits.push((pod.clone(), name.clone())),
            Action::Erase => {
                self.erase(id)?;
                records.remove(id);
            }
            Action::Uninstall => {
                self.uninstall()?;
                records.clear();
                outcome.uninstalled = true;
            }
        }
        Ok(())
    }

    /// The static copy's manifest goes last, so that after a cut it starts again and finishes. One
    /// that mounts from the store could not start, and goes first.
    fn uninstall(&mut self) -> Result<()> {
        let (last, first): (Vec<_>, Vec<_>) =
            self.on_disk.manifests.iter().cloned().partition(|manifest| {
                let snapshot = self.snapshot(&manifest.workload, &manifest.revision);
                snapshot.is_none_or(|snapshot| snapshot.mounts.is_empty())
            });
        let withdraw = |store: &mut Self, manifests: &[OurManifest]| {
            manifests.iter().try_for_each(|m| store.withdraw(&m.workload, &m.revision))?;
            store.settle_withdrawals()
        };
        withdraw(self, &first)?;
        self.empty()?;
        withdraw(self, &last)
    }
}

pub(crate) fn fault(error: &anyhow::Error) -> Problem {
    Reason::StoreFailed
        .because(format!("{error:#}. Check the disk: its space, and that it is writable."))
}
