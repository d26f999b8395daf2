//! What `nodens serve` can be told.

mod current;
mod resolv;
mod resolve;
mod text;
mod values;

use std::num::NonZeroUsize;
use std::path::PathBuf;

pub(crate) use self::current::Current;
use self::resolve::Resolved;
use self::values::{
    Admin, Domain, Listen, PodNames, Prefix, Seconds, ServiceName, Size, Span, Switch, Upstream,
};
use crate::logging::{Format, Verbosity};

/// An unset value takes its default in [`Settings::resolve`].
#[derive(Clone, Debug, Default, PartialEq, clap::Args)]
pub(crate) struct Settings {
    /// Read Services, EndpointSlices and Namespaces from a file, a folder or `-`, in place of the API. Repeatable
    #[arg(long, value_name = "PATH", conflicts_with = "kubeconfig", help_heading = "The cluster")]
    from: Vec<PathBuf>,
    /// [default: the pod's service account, or else as kubectl]
    #[arg(long, value_name = "FILE", help_heading = "The cluster")]
    kubeconfig: Option<PathBuf>,
    /// The API server's own address, where its cluster IP cannot be relied on
    #[arg(long, value_name = "URL", help_heading = "The cluster")]
    api_server: Option<http::Uri>,
    /// The longest that one watch request lasts; silence is noticed within 10 s of its end [default: 60s]
    #[arg(long, value_name = "TIME", help_heading = "The cluster")]
    watch_timeout: Option<Span>,

    /// [default: cluster.local]
    #[arg(long, value_name = "NAME", help_heading = "Cluster names")]
    cluster_domain: Option<Domain>,
    /// The TTL of answers and denials [default: 5]
    #[arg(long, value_name = "SECONDS", help_heading = "Cluster names")]
    ttl: Option<Seconds>,
    /// What a pod's name does under a headless Service [default: canonical]
    #[arg(long, value_name = "MODE", ignore_case = true, help_heading = "Cluster names")]
    pod_names: Option<PodNames>,
    /// Whether <dashed-address>.<namespace>.pod resolves [default: on]
    #[arg(long, value_name = "on|off", help_heading = "Cluster names")]
    pod_records: Option<Switch>,
    /// The cluster's own DNS, asked about what nodens cannot know. Repeatable
    #[arg(long, value_name = "IP[:PORT]", help_heading = "Cluster names")]
    cluster_dns: Vec<Upstream>,
    /// A Service whose cluster IPs are the --cluster-dns
    #[arg(long, value_name = "NAMESPACE/NAME", help_heading = "Cluster names")]
    cluster_dns_service: Option<ServiceName>,
    /// Stay unready if the cluster's DNS does not know the cluster domain [default: on with --node-setup or --cluster-dns-service]
    #[arg(long, value_name = "on|off", help_heading = "Cluster names")]
    check_cluster_domain: Option<Switch>,

    /// A resolver for all other names. Repeatable [default: those of --resolv-conf]
    #[arg(long, value_name = "IP[:PORT]", help_heading = "Other names")]
    upstream: Vec<Upstream>,
    /// [default: /etc/resolv.conf]
    #[arg(long, value_name = "FILE", help_heading = "Other names")]
    resolv_conf: Option<PathBuf>,
    /// Memory for cached answers [default: 8Mi]
    #[arg(long, value_name = "BYTES", help_heading = "Other names")]
    cache_size: Option<Size>,

    /// Where to serve UDP and TCP. Repeatable [default: 127.0.0.1:1053; with --node-setup, the link-local addresses]
    #[arg(long, value_name = "IP:PORT", value_delimiter = ',', help_heading = "Listening")]
    listen: Vec<Listen>,
    /// UDP threads for each address [default: 1]
    #[arg(long, value_name = "N", help_heading = "Listening")]
    workers: Option<NonZeroUsize>,
    /// Queries that may wait for upstreams [default: 4096]
    #[arg(long, value_name = "N", help_heading = "Listening")]
    max_in_flight: Option<NonZeroUsize>,
    /// The same, from one address [default: 1024]
    #[arg(long, value_name = "N", help_heading = "Listening")]
    max_in_flight_per_client: Option<NonZeroUsize>,
    /// Clients' TCP connections [default: 2048]
    #[arg(long, value_name = "N", help_heading = "Listening")]
    max_tcp_connections: Option<NonZeroUsize>,
    /// The same, from one address [default: 512]
    #[arg(long, value_name = "N", help_heading = "Listening")]
    max_tcp_connections_per_client: Option<NonZeroUsize>,

    /// Own the listen addresses and the nftables rules, so that queries fail open to port 5300 of the --cluster-dns
    #[arg(long, value_name = "on|off", num_args = 0..=1, default_missing_value = "on", help_heading = "The node")]
    node_setup: Option<Switch>,
    /// Also listen on this Service's cluster IPs, such as kube-system/kube-dns
    #[arg(long, value_name = "NAMESPACE/NAME", help_heading = "The node")]
    take_service: Option<ServiceName>,
    /// Let conntrack see UDP to the agent, for network plugins that need it [default: off]
    #[arg(long, value_name = "on|off", num_args = 0..=1, default_missing_value = "on", help_heading = "The node")]
    conntrack: Option<Switch>,

    /// Where to serve /metrics, /livez and /readyz [default: 127.0.0.1:9253]
    #[arg(long, value_name = "IP:PORT", help_heading = "Watching the agent")]
    admin: Option<Admin>,
    /// What metric names start with [default: nodens]
    #[arg(long, value_name = "WORD", help_heading = "Watching the agent")]
    metrics_prefix: Option<Prefix>,
    /// The private socket, for probes and the other commands [default: /run/nodens/control.sock]
    #[arg(long, value_name = "PATH", env = "NODENS_SOCKET", help_heading = "Watching the agent")]
    socket: Option<PathBuf>,
    /// [default: text]
    #[arg(long, value_name = "FORMAT", ignore_case = true, help_heading = "Watching the agent")]
    pub log_format: Option<Format>,
    /// [default: info]
    #[arg(long, value_name = "LEVEL", ignore_case = true, help_heading = "Watching the agent")]
    pub log_level: Option<Verbosity>,
}
