//! `nodens preflight`: `survey` reads the cluster, and `advise` turns that into values and findings.

mod advise;
mod agent_pod;
mod install_check;
mod listen;
mod network;
mod node_cache;
mod pod_spec;
mod policies;
mod report;
mod rules;
mod sizing;
mod survey;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;

use self::policies::Check;
use self::report::{Level, Report};
use crate::fleet::Access;
use crate::output::{self, Output, print};

#[derive(clap::Args)]
pub struct Args {
    /// Print the network policies that keep every pod's DNS as it is, in place of the values
    #[arg(long)]
    policies: bool,
    /// The image for the dry run of the agent's pod, if admission depends on it
    #[arg(long, value_name = "NAME", default_value = concat!("nodens:", env!("CARGO_PKG_VERSION")))]
    image: String,
    /// For the chart: check only the network policies, for the values in this JSON file
    #[arg(long, value_name = "FILE", hide = true, conflicts_with = "policies")]
    check_values: Option<PathBuf>,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    access: Access,
}

pub(crate) async fn run(args: Args) -> Result<ExitCode> {
    let api = args.access.connect().await?;
    let survey = survey::survey(&api).await?;
    let report = if let Some(path) = &args.check_values {
        let values = serde_json::from_slice(&std::fs::read(path)?)?;
        let report = install_check::check(&survey, values);
        print(&report.to_string())?;
        report
    } else if args.policies {
        print_policies(&survey, args.output)?
    } else {
        let mut report = advise::advise(&survey);
        agent_pod::try_admission(&api, &args.image, &mut report).await;
        report.findings.sort_by_key(|finding| finding.level);
        if args.output.is_json() {
            args.output.print(&report)?;
        } else {
            print(&report.values_file()?)?;
            output::write_stderr(&report.to_string());
        }
        report
    };
    Ok(ExitCode::from(u8::from(report.count(Level::Harm) > 0)))
}

/// The findings are those that would be left with the policies applied.
fn print_policies(survey: &survey::Survey, output: Output) -> Result<Report> {
    let mut report = Report::new();
    let mut objects = Vec::new();
    if let Some(agent) = advise::advise(survey).wanted {
        objects = Check::new(survey, &agent).fix(&agent, &mut report);
    }
    let count = objects.len();
    let list = serde_json::json!({"apiVersion": "v1", "kind": "List", "items": objects});
    if output.is_json() {
        output.print(&list)?;
    } else {
        print(&serde_saphyr::to_string(&list)?)?;
    }
    output::write_stderr(&format!(
        "Policies to add: {count}. With those applied:\n{report}"
    ));
    Ok(report)
}
