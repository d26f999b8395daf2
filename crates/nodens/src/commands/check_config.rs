//! `nodens check-config`.

use std::process::ExitCode;

use anyhow::Result;
use nodens_config::{Current, Flags, targets};

pub(crate) fn run(flags: Flags) -> Result<ExitCode> {
    let resolved = Current::load(flags)?.resolved;
    if !resolved.fixed.source.from.is_empty() {
        crate::logging::init_warnings();
        nodens_kube::read_files(&resolved.fixed.source.from)?;
    }
    println!("The settings are valid.");
    for warning in &resolved.warnings {
        println!("warning: {warning}");
    }
    let listen: Vec<_> = resolved.listen.iter().map(ToString::to_string).collect();
    println!(
        "serve {} on {}",
        resolved.policy.rules.domain,
        listen.join(", ")
    );
    println!(
        "answer {} aliases and {} hosts",
        resolved.policy.aliases.count(),
        resolved.policy.hosts.count()
    );
    for route in &resolved.plan.routes {
        let upstreams = if route.upstreams.is_empty() {
            "the cluster's DNS".to_owned()
        } else {
            targets(&route.upstreams)
        };
        println!(
            "forward {} to {upstreams}, and cache for up to {}s",
            route.zone, route.cache.max_ttl
        );
    }
    Ok(ExitCode::SUCCESS)
}
