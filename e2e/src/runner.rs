//! Picks scenarios, runs them on as few clusters as it can, and counts the results.

use std::collections::VecDeque;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use clap::{Args, ValueEnum};

use crate::cluster::{Cluster, cgroup};
use crate::sandbox::{Job, Launcher, Sandbox};
use crate::scenarios::{self, Scenario};
use crate::{Options, install, released};

#[derive(Args)]
pub(crate) struct Selection {
    /// Only scenarios whose name contains one of these, from either suite.
    filters: Vec<String>,
    /// The suite, which is `ci` unless there are filters.
    #[arg(long)]
    suite: Option<Suite>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(crate) enum Suite {
    Ci,
    Soak,
}

impl Selection {
    /// In the order to run them: those that can share a cluster are neighbours.
    fn scenarios(&self) -> Result<VecDeque<Scenario>> {
        let mut scenarios = scenarios::all();
        for filter in &self.filters {
            ensure!(
                scenarios.iter().any(|s| s.name.contains(filter)),
                "no scenario matches {filter}"
            );
        }
        if !self.filters.is_empty() {
            scenarios.retain(|s| self.filters.iter().any(|filter| s.name.contains(filter)));
        }
        if let Some(suite) = self.suite.or(self.filters.is_empty().then_some(Suite::Ci)) {
            scenarios.retain(|scenario| scenario.suite == suite);
        }
        ensure!(!scenarios.is_empty(), "no scenario is selected");
        scenarios.sort_by_key(|scenario| (scenario.spec, !scenario.tidy, scenario.has_control));
        Ok(scenarios.into())
    }
}

pub(crate) fn list(selection: &Selection) -> Result<()> {
    for scenario in selection.scenarios()? {
        println!("{}", scenario.name);
    }
    Ok(())
}

pub(crate) fn run(selection: &Selection, options: &Options) -> Result<()> {
    let mut queue = selection.scenarios()?;
    let launcher = Launcher::new(options)?;
    for version in queue.iter().flat_map(|s| [s.spec.kubernetes, s.upgrades_to]).flatten() {
        install::everything(version)?;
    }
    if queue.iter().any(|scenario| scenario.needs_release) {
        released::build()?;
    }
    println!("Kubernetes {}, cgroup {}", options.kubernetes, cgroup::version());

    let (mut passed, mut failures) = (0, Vec::new());
    while let Some(first) = queue.front() {
        let chain = chain(&queue);
        let length = chain.len();
        let ending = launcher.run(first.name, &Job::Scenarios(chain))?;
        passed += queue.drain(..ending.reports.len()).count();
        if ending.reports.len() < length {
            let name = queue.pop_front().context("no scenario to blame")?.name;
            println!("FAILED {name}");
            failures.push(format!("{name}: logs in {}", ending.logs.display()));
        } else {
            ensure!(ending.success, "the cluster did not end well: see {}", ending.logs.display());
        }
    }
    for failure in &failures {
        println!("FAILED {failure}");
    }
    println!("{passed} passed, {} failed", failures.len());
    if !failures.is_empty() {
        // The count is the last line, with no error after it.
        drop(launcher);
        std::process::exit(1);
    }
    Ok(())
}

/// The scenarios at the head of the queue that can follow one another on one cluster.
fn chain(queue: &VecDeque<Scenario>) -> Vec<String> {
    let pairs = queue.iter().zip(queue.iter().skip(1));
    let followers = pairs
        .take_while(|(last, next)| last.tidy && last.spec == next.spec && !next.has_control)
        .count();
    queue.iter().take(1 + followers).map(|scenario| scenario.name.to_owned()).collect()
}

/// Inside the sandbox: runs the scenarios on one cluster, up to the first failure.
pub(crate) fn run_chain(sandbox: &Sandbox, names: &[String]) -> Result<()> {
    let all = scenarios::all();
    let find = |name| all.iter().find(|s| s.name == name).context("no such scenario");
    let chain = names.iter().map(find).collect::<Result<Vec<_>>>()?;
    let first = chain.first().context("no scenario to run")?;
    let run = |scenario: &Scenario, work: &dyn Fn() -> Result<()>| {
        println!("running {}", scenario.name);
        let start = Instant::now();
        work()?;
        println!("ok {} ({:.0?})", scenario.name, start.elapsed());
        sandbox.report(scenario.name)
    };
    if first.has_control {
        return run(first, &|| Cluster::beside_control(sandbox, first.spec, first.run));
    }
    println!("starting {}", first.spec);
    Cluster::with(sandbox, first.spec, |cluster| {
        for (index, scenario) in chain.iter().enumerate() {
            if index > 0 && cluster.is_self_hosted() {
                cluster.reset_back_offs()?;
            }
            run(scenario, &|| (scenario.run)(cluster))?;
        }
        Ok(())
    })
}
