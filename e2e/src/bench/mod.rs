//! Measures the binary at default settings. Each sample comes from a freshly booted cluster.

mod cost;
mod picture;
mod requests;
mod rows;

use anyhow::{Context, Result, ensure};
use clap::Args;
use serde::{Deserialize, Serialize};

use self::rows::{POWER_ON, POWER_ON_STATIC, ROWS};
use crate::cluster::{Cluster, Pace, Second, Spec, cgroup};
use crate::sandbox::{Job, Launcher, Sandbox};
use crate::{Options, shell};

const PICTURE: &str = "docs/rollout.svg";

#[derive(Args)]
pub(crate) struct Selection {
    /// Only rows whose name contains one of these.
    filters: Vec<String>,
    /// How many samples of each.
    #[arg(long, default_value_t = 5)]
    repeat: u8,
}

#[derive(Serialize, Deserialize)]
struct Sample {
    /// What was measured, and in which unit.
    measure: String,
    value: f64,
    /// Only of a count of failed requests.
    timeline: Vec<Second>,
}

impl Sample {
    fn new(measure: impl Into<String>, value: f64) -> Self {
        Self { measure: measure.into(), value, timeline: Vec::new() }
    }
}

pub(crate) fn run(Selection { filters, repeat }: &Selection, options: &Options) -> Result<()> {
    let all: Vec<_> = ROWS.iter().map(|row| row.name).collect();
    for filter in filters {
        ensure!(all.iter().any(|name| name.contains(filter)), "{filter} is in none of {all:?}");
    }
    let wanted = |name: &&str| filters.is_empty() || filters.iter().any(|f| name.contains(f));
    let launcher = Launcher::new(options)?;
    let mut samples =
        vec![Sample::new("Binary, MiB", cost::mebibytes(options.binary.metadata()?.len()))];
    let mut failures = Vec::new();
    // Round by round, so that a busy spell on the machine touches all rows alike.
    for round in 1..=*repeat {
        for name in all.iter().copied().filter(wanted) {
            println!("measuring {name}, {round} of {repeat}");
            let ending =
                launcher.run(&format!("{name}-{round}"), &Job::Measure(name.to_owned()))?;
            for report in &ending.reports {
                samples.push(serde_json::from_str(report)?);
            }
            failures.extend((!ending.success).then_some(ending.logs));
        }
    }
    let cores = std::thread::available_parallelism()?;
    println!("\nKubernetes {}, cgroup {}, {cores} cores\n", options.kubernetes, cgroup::version());
    print_table(&samples);
    draw(&samples)?;
    ensure!(failures.is_empty(), "some samples are missing: see {failures:?}");
    Ok(())
}

/// Inside the sandbox: takes one row's samples.
pub(crate) fn measure(sandbox: &Sandbox, name: &str) -> Result<()> {
    let row = ROWS.iter().find(|row| row.name == name).context("no such row")?;
    let spec = Spec { pace: Pace::Default, ..Spec::new(row.start) };
    let samples = Cluster::with(sandbox, spec, row.measure)?;
    samples.iter().try_for_each(|sample| sandbox.report(&serde_json::to_string(sample)?))
}

fn sorted<'a>(samples: &'a [Sample], measure: &str) -> Vec<&'a Sample> {
    let mut matching: Vec<_> = samples.iter().filter(|sample| sample.measure == measure).collect();
    matching.sort_by(|a, b| a.value.total_cmp(&b.value));
    matching
}

/// From the median sample of each, if both were measured.
fn draw(samples: &[Sample]) -> Result<()> {
    let panels = requests::PANELS.iter().map(|(title, measure)| {
        let samples = sorted(samples, measure);
        Some((*title, samples.get(samples.len() / 2)?.timeline.as_slice()))
    });
    if let Some(panels) = panels.collect::<Option<Vec<_>>>() {
        shell::write(PICTURE, picture::svg(&panels)?)?;
        println!("\n{PICTURE} is drawn again.");
    }
    Ok(())
}

fn print_table(samples: &[Sample]) {
    let values =
        |measure: &str| sorted(samples, measure).iter().map(|it| it.value).collect::<Vec<_>>();
    println!("| Measure | Median | Least | Most | Samples |\n|---|---|---|---|---|");
    let mut printed = std::collections::BTreeSet::new();
    for Sample { measure, .. } in samples.iter().filter(|sample| printed.insert(&sample.measure)) {
        let values = values(measure);
        if let (Some(median), Some(least), Some(most)) =
            (median(&values), values.first(), values.last())
        {
            println!("| {measure} | {median:.1} | {least:.1} | {most:.1} | {} |", values.len());
        }
    }
    if let (Some(ours), Some(floor)) = (median(&values(POWER_ON)), median(&values(POWER_ON_STATIC)))
    {
        println!("\nPower-on takes {:.2} times as long as with static pods.", ours / floor);
    }
}

fn median(sorted: &[f64]) -> Option<f64> {
    let upper = sorted.get(sorted.len() / 2)?;
    Some(upper.midpoint(sorted[(sorted.len() - 1) / 2]))
}

#[cfg(test)]
mod tests {
    use super::median;

    #[test]
    fn the_median_of_an_even_count_lies_between_the_middle_two() {
        assert_eq!(median(&[]), None);
        assert_eq!(median(&[1.0, 2.0, 9.0]), Some(2.0));
        assert_eq!(median(&[1.0, 2.0, 4.0, 9.0]), Some(3.0));
    }
}
