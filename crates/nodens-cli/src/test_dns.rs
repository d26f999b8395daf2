//! `nodens test`, which `helm test` runs in a pod.

use std::io::ErrorKind;
use std::net::SocketAddr;
use std::process::ExitCode;

use anyhow::{Context as _, Result, bail, ensure};
use nodens_config::{FAIL_OPEN_TTL, ServerAddress};
use nodens_wire::{Answer, AnswerKind, Edns, Name, Question, Transport, Type};

use crate::identity::Way;
use crate::output::print;

#[derive(clap::Args)]
pub struct Args {
    /// The addresses that pods query. An address to which this pod has no route is skipped
    #[arg(value_name = "IP[:PORT]", required = true)]
    servers: Vec<ServerAddress>,
    /// The cluster's domain
    #[arg(long, value_name = "NAME", default_value = "cluster.local")]
    cluster_domain: Name,
    /// Also check that the node would fail open at each address. The agent keeps running
    #[arg(long)]
    fails_open: bool,
    /// Also check that the cluster's DNS answers at this address
    #[arg(long, value_name = "IP[:PORT]")]
    cluster_dns: Option<ServerAddress>,
}

pub(crate) fn run(args: &Args) -> Result<ExitCode> {
    // No setting and no address family takes this name away.
    let name: Name = format!("dns-version.{}", args.cluster_domain).parse()?;
    let mut tested = 0;
    for &ServerAddress(server) in &args.servers {
        if !ask_agent(server, &name).with_context(|| server.to_string())? {
            continue;
        }
        tested += 1;
        if args.fails_open {
            let outcome = ask_cluster_dns(server, Some(FAIL_OPEN_TTL), &name);
            outcome.with_context(|| format!("{server} would not fail open"))?;
        }
    }
    ensure!(tested > 0, "there is no route to any of these addresses");
    if let Some(ServerAddress(server)) = args.cluster_dns {
        let outcome = ask_cluster_dns(server, None, &name);
        outcome.with_context(|| format!("the cluster's DNS at {server}"))?;
    }
    Ok(ExitCode::SUCCESS)
}

const TRANSPORTS: [(Transport, &str); 2] = [(Transport::Udp, "UDP"), (Transport::Tcp, "TCP")];

/// False if there is no route.
fn ask_agent(server: SocketAddr, name: &Name) -> Result<bool> {
    const NO_ROUTE: [ErrorKind; 2] = [ErrorKind::NetworkUnreachable, ErrorKind::AddrNotAvailable];
    for (transport, label) in TRANSPORTS {
        let way = Way {
            server,
            transport,
            ttl: None,
        };
        let who = match way.nodens() {
            Ok(Some(who)) => who,
            Ok(None) => bail!("another server than nodens answers over {label}"),
            Err(error) if NO_ROUTE.contains(&error.kind()) => return Ok(false),
            Err(error) => bail!("no reply over {label} ({error}); does a NetworkPolicy block it?"),
        };
        resolve(way, name, &who)?;
        print(&format!("{server}: {who} resolves {name} over {label}\n"))?;
    }
    Ok(true)
}

fn ask_cluster_dns(server: SocketAddr, ttl: Option<u32>, name: &Name) -> Result<()> {
    for (transport, label) in TRANSPORTS {
        let way = Way {
            server,
            transport,
            ttl,
        };
        resolve(way, name, "the cluster's DNS").with_context(|| format!("over {label}"))?;
        // Other servers may drop that question.
        ensure!(
            !matches!(way.nodens(), Ok(Some(_))),
            "the agent answered over {label}, and not the cluster's DNS"
        );
        print(&format!(
            "{server}: without the agent, the cluster's DNS resolves {name} over {label}\n"
        ))?;
    }
    Ok(())
}

fn resolve(way: Way, name: &Name, who: &str) -> Result<()> {
    let question = Question::new(name.clone(), Type::TXT);
    let reply = way
        .exchange(&question.encode(1, Edns::On))
        .context("no reply")?;
    let answer = Answer::parse(&reply, 1, &question)?;
    ensure!(
        answer.kind == AnswerKind::Positive,
        "{who} does not resolve {name} ({})",
        answer.rcode
    );
    Ok(())
}
