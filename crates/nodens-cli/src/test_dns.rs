//! `nodens test`, which `helm test` runs in a pod.

use std::io::ErrorKind;
use std::net::SocketAddr;
use std::process::ExitCode;

use anyhow::{Context as _, Result, bail, ensure};
use nodens_config::ServerAddress;
use nodens_wire::{Answer, AnswerKind, Edns, Name, Question, Transport, Type};

use crate::identity;
use crate::output::print;

#[derive(clap::Args)]
pub struct Args {
    /// The addresses that pods query. An address to which this pod has no route is skipped
    #[arg(value_name = "IP[:PORT]", required = true)]
    servers: Vec<ServerAddress>,
    /// The cluster's domain
    #[arg(long, value_name = "NAME", default_value = "cluster.local")]
    cluster_domain: Name,
}

pub(crate) fn run(args: &Args) -> Result<ExitCode> {
    // No setting and no address family takes this name away.
    let name: Name = format!("dns-version.{}", args.cluster_domain).parse()?;
    let mut tested = 0;
    for server in &args.servers {
        tested += usize::from(test(server.0, &name).with_context(|| server.0.to_string())?);
    }
    ensure!(tested > 0, "there is no route to any of these addresses");
    Ok(ExitCode::SUCCESS)
}

/// False if there is no route.
fn test(server: SocketAddr, name: &Name) -> Result<bool> {
    const NO_ROUTE: [ErrorKind; 2] = [ErrorKind::NetworkUnreachable, ErrorKind::AddrNotAvailable];
    let question = Question::new(name.clone(), Type::TXT);
    for (transport, label) in [(Transport::Udp, "UDP"), (Transport::Tcp, "TCP")] {
        let who = match identity::of_nodens(server, transport) {
            Ok(Some(who)) => who,
            Ok(None) => bail!("another server than nodens answers over {label}"),
            Err(error) if NO_ROUTE.contains(&error.kind()) => return Ok(false),
            Err(error) => bail!("no reply over {label} ({error}); does a NetworkPolicy block it?"),
        };
        let reply = identity::exchange(server, transport, &question.encode(1, Edns::On))?;
        let answer = Answer::parse(&reply, 1, &question)?;
        ensure!(
            answer.kind == AnswerKind::Positive,
            "{who} does not resolve {name} ({})",
            answer.rcode
        );
        print(&format!("{server}: {who} resolves {name} over {label}\n"))?;
    }
    Ok(true)
}
