//! `nodens check-config`.

use std::process::ExitCode;

use anyhow::Result;
use nodens_config::{ConfigWatcher, Flags};

pub(crate) fn run(flags: Flags) -> Result<ExitCode> {
    let settings = ConfigWatcher::load(flags)?;
    let config = &settings.config;
    if !config.startup.source.from.is_empty() {
        crate::logging::init_warnings();
        nodens_kube::read_files(&config.startup.source.from)?;
    }
    println!("The settings are valid.");
    for warning in &config.warnings {
        println!("warning: {warning}");
    }
    let listen: Vec<_> = config.listen.iter().map(ToString::to_string).collect();
    println!(
        "serve {} on {}",
        config.server.rules.domain,
        listen.join(", ")
    );
    println!(
        "answer {} aliases and {} hosts",
        config.server.aliases.count(),
        config.server.hosts.count()
    );
    for route in &config.forward.routes {
        let mut upstreams: Vec<_> = route.upstreams.iter().map(ToString::to_string).collect();
        upstreams.extend(
            settings
                .named_servers_of(&route.zone)
                .map(ToString::to_string),
        );
        let upstreams = if upstreams.is_empty() {
            "the cluster's DNS".to_owned()
        } else {
            upstreams.join(", ")
        };
        println!(
            "forward {} to {upstreams}, and cache for up to {}s",
            route.zone, route.cache.max_ttl
        );
    }
    Ok(ExitCode::SUCCESS)
}
