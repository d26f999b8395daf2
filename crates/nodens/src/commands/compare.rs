//! `nodens compare`.

mod differences;
mod scan;

use std::fmt;
use std::net::SocketAddr;
use std::num::NonZeroU32;
use std::path::Path;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context as _, Result, anyhow, bail};
use arc_swap::ArcSwap;
use nodens_config::{ClusterFlags, ServerAddress, ZoneSource, read_text};
use nodens_wire::Transport;
use serde::Serialize;

use self::scan::Comparison;
use super::Output;
use crate::corefile::{self, Translation};
use crate::{identity, zone_source};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The cluster's present DNS
    #[arg(long, value_name = "IP[:PORT]", required_unless_present = "corefile")]
    with: Option<ServerAddress>,
    /// Also translate this Corefile: a file, a ConfigMap's manifest, or a ConfigMap in the cluster, such as coredns or kube-system/node-local-dns
    #[arg(long, value_name = "FILE|CONFIGMAP")]
    corefile: Option<String>,
    /// Queries a second
    #[arg(long, value_name = "N", default_value = "200")]
    rate: NonZeroU32,
    /// Ask over TCP alone, as `kubectl port-forward` needs
    #[arg(long)]
    tcp: bool,
    #[command(flatten)]
    output: Output,
    /// A context of the kubeconfig [default: the current one]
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
    crate::logging::init_warnings();
    let config = args.cluster.build()?;
    let source = &config.startup.source;
    let context = args.context.as_deref();
    let mut report = Report {
        comparison: None,
        corefile: None,
    };
    if let Some(name) = &args.corefile {
        let text = corefile_text(name, source, context).await?;
        report.corefile = Some(
            corefile::translate(&text)
                .map_err(|(line, cause)| anyhow!("{name}, line {line}: {cause}"))?,
        );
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
        if let Ok(Some(who)) = identity::of_nodens(server, transport) {
            bail!(
                "{server} is {who}, and a comparison with itself would show nothing; \
                 the cluster's own DNS is at the cluster IP of the Service nodens-cluster-dns"
            );
        }
        let _reflector = zone_source::read(&config, context, &zone).await?;
        report.comparison =
            Some(scan::compare(&zone, &config.server.rules, server, args.rate, args.tcp).await?);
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

async fn corefile_text(name: &str, source: &ZoneSource, context: Option<&str>) -> Result<String> {
    let (namespace, map) = name
        .trim_start_matches("configmap/")
        .split_once('/')
        .unwrap_or(("kube-system", name.trim_start_matches("configmap/")));
    let could_be_map = [namespace, map].iter().all(|part| {
        !part.is_empty()
            && part
                .bytes()
                .all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'))
    });
    if could_be_map && !Path::new(name).is_file() {
        let fetched = async {
            zone_source::api(source, context)
                .await?
                .config_map(namespace, map, "Corefile")
                .await
                .map_err(|cause| anyhow!(cause))
        };
        return fetched.await.with_context(|| {
            format!("there is no file {name}, and the ConfigMap {namespace}/{map} cannot be read")
        });
    }
    let text = read_text(Path::new(name)).with_context(|| format!("cannot read {name}"))?;
    // A manifest has it under a key; as YAML, a Corefile itself is at best a string.
    let documents: Vec<serde_json::Value> = serde_saphyr::from_multiple(&text).unwrap_or_default();
    let mut objects = documents.iter().flat_map(|document| {
        document["items"]
            .as_array()
            .into_iter()
            .flatten()
            .chain([document])
    });
    Ok(objects
        .find_map(|object| object["data"]["Corefile"].as_str())
        .map_or_else(|| text.clone(), str::to_owned))
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts = [
            self.comparison.as_ref().map(ToString::to_string),
            self.corefile.as_ref().map(ToString::to_string),
        ];
        f.write_str(&parts.into_iter().flatten().collect::<Vec<_>>().join("\n"))
    }
}
