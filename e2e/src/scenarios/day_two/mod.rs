//! The jobs of `docs/day-two.md` and the runbook's drills, each by the manual's own commands.

mod backups;
mod encryption;
mod laptop;
mod masters;
mod upgrade;

use super::Scenario;
use crate::cluster::Start;

pub(super) fn scenarios() -> Vec<Scenario> {
    let pivoted = |name, run| Scenario::new(name, Start::Pivoted, run);
    vec![
        pivoted("day_two_git", laptop::git).tidy().soak(),
        Scenario::new("day_two_helm", Start::Static, laptop::helm),
        Scenario::new("day_two_helm_service_account", Start::Static, laptop::helm_with_account)
            .soak(),
        Scenario::new("day_two_helm_adoption", Start::Installed, laptop::upgrade_and_uninstall)
            .soak(),
        pivoted("day_two_lost_disk", backups::lost_disk),
        pivoted("day_two_etcd_restore", backups::etcd_restore).soak(),
        pivoted("day_two_etcd_restore_three_masters", backups::etcd_restore).three_masters().soak(),
        pivoted("day_two_lost_disk_three_masters", backups::lost_disk).three_masters().soak(),
        pivoted("day_two_remove_and_add_master", masters::remove_and_add).three_masters().soak(),
        pivoted("day_two_round_trip", upgrade::round_trip).soak(),
        pivoted("day_two_upgrade", upgrade::with_kubeadm)
            .upgrading(upgrade::FROM, upgrade::TO)
            .soak(),
        Scenario::new("day_two_default_timers", Start::Static, upgrade::there_and_gone)
            .at_default_pace()
            .soak(),
    ]
}
