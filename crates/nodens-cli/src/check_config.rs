//! `nodens check-config`.

use std::os::unix::net::UnixStream;
use std::process::ExitCode;

use anyhow::Result;
use nodens_config::{ConfigWatcher, Flags};

use nodens_control::client::Agent;
use nodens_control::protocol::Request;
use nodens_control::status::RunningSettings;

pub(crate) async fn run(flags: Flags) -> Result<ExitCode> {
    if let Some(socket) = flags.only_socket()
        && UnixStream::connect(&socket).is_ok()
    {
        return show_running(&Agent::Here(socket)).await;
    }
    let settings = ConfigWatcher::load(flags)?;
    let from = &settings.config.startup.source.from;
    if !from.is_empty() {
        crate::output::show_warnings();
        nodens_kube::read_files(from, None)?;
    }
    println!("The settings are valid.");
    println!("{}", RunningSettings::of(&settings).summary);
    Ok(ExitCode::SUCCESS)
}

async fn show_running(agent: &Agent) -> Result<ExitCode> {
    let RunningSettings {
        digest,
        typed,
        summary,
        refusal,
    } = agent.ask(&Request::Settings).await?;
    println!("The agent here runs these settings, with the digest {digest}.");
    for (setting, values) in typed {
        println!("set {setting} to {}", values.join(", "));
    }
    println!("{summary}");
    let Some(cause) = refusal else {
        return Ok(ExitCode::SUCCESS);
    };
    println!("It has refused its files as they are now, and would not start with them: {cause}");
    Ok(ExitCode::FAILURE)
}
