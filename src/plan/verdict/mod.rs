//! Whether a node is safe to reboot. It is when each clause has its evidence, so what cannot be told
//! is not safe. The command, the condition and the metrics all come here, and `docs/status.md` has
//! the clauses in prose.

mod components;
mod facts;
pub(crate) mod images;
mod node;
mod warnings;
mod workload;

pub(crate) use self::components::components;
pub(crate) use self::facts::{Daemon, Facts};
use crate::model::{Finding, Problem};

pub(crate) struct Verdict {
    /// It is safe if there are none.
    pub(crate) reasons: Vec<Finding>,
    pub(crate) warnings: Vec<Finding>,
}

impl Verdict {
    pub(crate) fn of(facts: &Facts<'_>) -> Self {
        let of_node = node::CLAUSES.iter().filter_map(|clause| clause(facts).err());
        let mut reasons: Vec<_> = of_node.map(Problem::about_node).collect();
        reasons.extend(node::lost_node(facts));
        reasons.extend(node::static_copy_not_running(facts));
        reasons.extend(components::missing(facts));
        for (id, record) in facts.records.iter().filter(|(_, record)| record.is_in_service()) {
            reasons.extend(workload::problems(facts, id, record).map(|problem| problem.about(id)));
        }
        reasons.extend(node::unsaved_pods(facts));
        reasons.extend(node::expired_certificates(facts));
        Self { reasons, warnings: warnings::of(facts) }
    }
}
