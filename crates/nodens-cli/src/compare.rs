//! `nodens compare`.

mod corefile_source;
mod differences;
mod scan;
pub(crate) mod translation;

use std::fmt;
use std::net::SocketAddr;
use std::num::NonZeroU32;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Result, anyhow, bail};
use arc_swap::ArcSwap;
use nodens_config::{ClusterFlags, ServerAddress};
use nodens_wire::Transport;
use serde::Serialize;

use self::scan::Comparison;
use crate::identity::Way;
use crate::output::Output;
use nodens_corefile::Translation;
use nodens_kube::source;

#[derive(clap::Args)]
pub struct Args {
    /// The address of the cluster's present DNS server
    #[arg(long, value_name = "IP[:PORT]", required_unless_present = "corefile")]
    with: Option<ServerAddress>,
    /// Translate this Corefile into settings. Give a file, a ConfigMap's manifest, or a ConfigMap in the cluster, such as coredns or kube-system/node-local-dns
    #[arg(long, value_name = "FILE|CONFIGMAP")]
    corefile: Option<String>,
    /// How many queries to send each second
    #[arg(long, value_name = "N", default_value = "200")]
    rate: NonZeroU32,
    /// Query only over TCP, which `kubectl port-forward` requires
    #[arg(long)]
    tcp: bool,
    #[command(flatten)]
    output: Output,
    /// The kubeconfig context to use [default: the current one]
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
    #[command(flatten)]
    cluster: ClusterFlags,
}

#[derive(Serialize)]
struct Report {
    #[serde(flatten)]
    comparison: Option<Comparison>,
    corefile: Option<Translation>,
}

pub(crate) async fn run(args: Args) -> Result<ExitCode> {
    crate::output::show_warnings();
    let config = args.cluster.build()?;
    let source = &config.startup.source;
    let context = args.context.as_deref();
    let mut report = Report {
        comparison: None,
        corefile: None,
    };
    if let Some(name) = &args.corefile {
        let corefile = corefile_source::read(name, source, context).await?;
        let translation = translation::translate(&corefile, &config.server.zone.domain);
        report.corefile = Some(translation.map_err(|fault| anyhow!("{name}, {fault}"))?);
    }
    if let Some(server) = args.with {
        let zone = Arc::new(ArcSwap::default());
        let server: SocketAddr = server.0;
        let transport = if args.tcp {
            Transport::Tcp
        } else {
            Transport::Udp
        };
        // A server that does not reply is reported by the comparison.
        if let Ok(Some(who)) = (Way {
            server,
            transport,
            ttl: None,
        })
        .nodens()
        {
            bail!(
                "{server} is {who}, and a comparison with itself would show nothing; \
                 the cluster's own DNS is at the cluster IP of the Service nodens-cluster-dns"
            );
        }
        let _reflector = source::read(&config, context, &zone).await?;
        report.comparison =
            Some(scan::compare(&zone, &config.server.zone, server, args.rate, args.tcp).await?);
    }
    args.output.print(&report)?;
    let surprises = report
        .comparison
        .is_some_and(|comparison| !comparison.unexpected.is_empty())
        || report
            .corefile
            .is_some_and(|translation| !translation.bypassed.is_empty());
    Ok(ExitCode::from(u8::from(surprises)))
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts = [
            self.comparison.as_ref().map(ToString::to_string),
            self.corefile.as_ref().map(translation::settings_file),
        ];
        f.write_str(&parts.into_iter().flatten().collect::<Vec<_>>().join("\n"))
    }
}
