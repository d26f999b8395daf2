//! `nodens check-config`.

use std::process::ExitCode;

use anyhow::Result;
use nodens_config::{ActiveSettings, Disk, Flags, Machine};

use crate::output::print;
use nodens_control::client::{Agent, default_socket_path, is_listening};
use nodens_control::protocol::Request;
use nodens_control::status::RunningSettings;

pub(crate) async fn run(flags: Flags) -> Result<ExitCode> {
    let socket = flags.socket().unwrap_or_else(default_socket_path);
    if flags.has_no_settings() && is_listening(&socket) {
        return show_running(&Agent::Here(socket)).await;
    }
    // Windows has no resolv.conf, and that of a Mac says nothing about a node's.
    let machine = if cfg!(target_os = "linux") {
        Machine::Node
    } else {
        Machine::Elsewhere
    };
    let settings = ActiveSettings::load(flags, machine, &mut Disk)?;
    let from = &settings.config.startup.source.from;
    if !from.is_empty() {
        crate::output::show_warnings();
        nodens_kube::read_files(from, None)?;
    }
    let summary = RunningSettings::of(&settings).summary;
    print(&format!("The settings are valid.\n{summary}\n"))?;
    if machine == Machine::Elsewhere {
        print(
            "No resolv.conf was read. If the settings name no upstream for the zone \".\", an agent \
             uses those in its node's resolv.conf, and not the cluster's DNS as shown here.\n",
        )?;
    }
    Ok(ExitCode::SUCCESS)
}

async fn show_running(agent: &Agent) -> Result<ExitCode> {
    let RunningSettings {
        digest,
        typed,
        summary,
        refusal,
    } = agent.ask(&Request::Settings).await?;
    print(&format!(
        "The agent here runs these settings, with the digest {digest}.\n"
    ))?;
    for (setting, values) in typed {
        print(&format!("set {setting} to {}\n", values.join(", ")))?;
    }
    print(&format!("{summary}\n"))?;
    let Some(cause) = refusal else {
        return Ok(ExitCode::SUCCESS);
    };
    print(&format!(
        "It has refused its files as they are now, and would not start with them: {cause}\n"
    ))?;
    Ok(ExitCode::FAILURE)
}
