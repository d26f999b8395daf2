//! Every setting. An unset one takes its default when it is resolved.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use clap::{ArgMatches, Args, Command, FromArgMatches};

use crate::values::{
    AdminAddress, ClusterDomain, Destination, ListenAddress, MetricsPrefix, Network, NodeName,
    Order, PodNames, ProtocolName, Seconds, ServerAddress, ServiceName, Size, Span, Switch, Watch,
};
use crate::values::{LogFormat, LogLevel};

/// The command line, kept as it was given so that it can be laid over each new version of the file.
#[derive(Clone)]
pub struct Flags(pub(crate) ArgMatches);

#[derive(Clone, Debug, Default, Args)]
pub(crate) struct Settings {
    /// A YAML file in which any flag of `serve` can stand, with routes, hosts and aliases. Flags beat it
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
    #[command(flatten)]
    pub answers: AnswerSettings,
    #[command(flatten)]
    pub route: RouteSettings,
    #[command(flatten)]
    pub startup: StartupSettings,
}

#[derive(Clone, Debug, Default, Args)]
#[command(next_help_heading = "Answers")]
pub(crate) struct AnswerSettings {
    /// The TTL of cluster names, hosts and their denials [default: 5]
    #[arg(long, value_name = "TIME")]
    pub ttl: Option<Seconds>,
    /// Whether pod names resolve (alias), and also stand in SRV and PTR records (canonical) [default: canonical]
    #[arg(long, value_name = "MODE", ignore_case = true)]
    pub pod_names: Option<PodNames>,
    /// Whether <dashed-address>.<namespace>.pod resolves [default: on]
    #[arg(long, value_name = "on|off")]
    pub pod_records: Option<Switch>,
    /// The cluster's own DNS, asked about what nodens cannot know. Repeatable
    #[arg(long, value_name = "IP[:PORT]")]
    pub cluster_dns: Vec<ServerAddress>,
    /// Ask the cluster's DNS about cluster names that do not exist here [default: off]
    #[arg(long, value_name = "on|off", num_args = 0..=1, default_missing_value = "on")]
    pub fallthrough: Option<Switch>,
    /// After this long without the API, ask the cluster's DNS first [default: 5m]
    #[arg(long, value_name = "TIME")]
    pub max_stale: Option<Span>,
    /// Walk a pod's search list at its first question. It needs --watch-pods [default: off]
    #[arg(long, value_name = "on|off", num_args = 0..=1, default_missing_value = "on")]
    pub search_shortcut: Option<Switch>,
    /// Static names, in the form of /etc/hosts. Repeatable
    #[arg(long, value_name = "FILE")]
    pub hosts_file: Vec<PathBuf>,
    /// The kube-dns ConfigMap, mounted, for its stubDomains and upstreamNameservers
    #[arg(long, value_name = "DIR")]
    pub kube_dns_config: Option<PathBuf>,
    /// Where upstreams come from if nothing else names any [default: /etc/resolv.conf]
    #[arg(long, value_name = "FILE")]
    pub resolv_conf: Option<PathBuf>,
    /// Refuse clients outside these networks. Repeatable [default: refuse nobody]
    #[arg(long, value_name = "CIDR", value_delimiter = ',')]
    pub allow: Vec<Network>,
}

/// For the root, and in the file for each route.
#[derive(Clone, Debug, Default, Args)]
#[command(next_help_heading = "Forwarding (a route in the file can set each of these)")]
pub(crate) struct RouteSettings {
    /// A resolver, or the word cluster-dns. Repeatable [default: those of --resolv-conf]
    #[arg(long, value_name = "IP[:PORT]", value_delimiter = ',')]
    pub upstream: Vec<Destination>,
    /// Which healthy upstream is asked first [default: sequential]
    #[arg(long, ignore_case = true)]
    pub order: Option<Order>,
    /// [default: udp]
    #[arg(long, ignore_case = true)]
    pub protocol: Option<ProtocolName>,
    /// The name in the upstreams' certificates
    #[arg(long, value_name = "NAME")]
    pub tls_server_name: Option<String>,
    /// PEM certificates to trust [default: the system's]
    #[arg(long, value_name = "FILE")]
    pub tls_ca: Option<PathBuf>,
    /// For one question, over all upstreams [default: 4s]
    #[arg(long, value_name = "TIME")]
    pub timeout: Option<Span>,
    /// When a TCP or TLS connection is replaced [default: 30s]
    #[arg(long, value_name = "TIME")]
    pub max_connection_age: Option<Span>,
    /// Shorter TTLs are raised to this [default: 0]
    #[arg(long, value_name = "TIME")]
    pub min_ttl: Option<Seconds>,
    /// Longer TTLs are cut to this; 0 turns the cache off [default: 1h]
    #[arg(long, value_name = "TIME")]
    pub max_ttl: Option<Seconds>,
    /// The same for denials [default: 30m, or max-ttl if that is less]
    #[arg(long, value_name = "TIME")]
    pub max_negative_ttl: Option<Seconds>,
    /// How long a failure is remembered [default: 2s]
    #[arg(long, value_name = "TIME")]
    pub failure_ttl: Option<Seconds>,
    /// How long an expired answer may stand in for a failure; 0 for never [default: 1h]
    #[arg(long, value_name = "TIME")]
    pub serve_stale: Option<Seconds>,
    /// Fetch popular names again before they expire [default: on]
    #[arg(long, value_name = "on|off")]
    pub prefetch: Option<Switch>,
}

#[derive(Clone, Debug, Default, Args)]
#[command(next_help_heading = "Read at start-up only")]
pub(crate) struct StartupSettings {
    /// Read Services, EndpointSlices and Namespaces from a file, a folder or `-`, in place of the API. Repeatable
    #[arg(long, value_name = "PATH", conflicts_with = "kubeconfig")]
    pub from: Vec<PathBuf>,
    /// [default: the pod's service account, or else as kubectl]
    #[arg(long, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// The API server's own address, where its cluster IP cannot be relied on
    #[arg(long, value_name = "URL")]
    pub api_server: Option<http::Uri>,
    /// With services, names that need endpoints are left to the cluster's DNS [default: all]
    #[arg(long, value_name = "WHAT", ignore_case = true)]
    pub watch: Option<Watch>,
    /// Wait a random part of this before the first list, so that nodes do not all list at once. Skipped if the --socket exists, as after a container restarts [default: 0]
    #[arg(long, value_name = "TIME")]
    pub list_spread: Option<Span>,
    /// The longest that one watch request lasts; silence is noticed within 10 s of its end [default: 60s]
    #[arg(long, value_name = "TIME")]
    pub watch_timeout: Option<Span>,
    /// Also watch the Pods on this node, to know who asks
    #[arg(long, value_name = "NODE")]
    pub watch_pods: Option<NodeName>,
    /// [default: cluster.local]
    #[arg(long, value_name = "NAME")]
    pub cluster_domain: Option<ClusterDomain>,
    /// A Service whose cluster IPs are the --cluster-dns
    #[arg(long, value_name = "NAMESPACE/NAME")]
    pub cluster_dns_service: Option<ServiceName>,
    /// Stay unready if the cluster's DNS does not know the cluster domain [default: on with --node-setup or --cluster-dns-service]
    #[arg(long, value_name = "on|off")]
    pub check_cluster_domain: Option<Switch>,
    /// Memory for cached answers [default: 8Mi]
    #[arg(long, value_name = "BYTES")]
    pub cache_size: Option<Size>,
    /// Where to serve UDP and TCP. Repeatable [default: 127.0.0.1:1053; with --node-setup, the link-local addresses]
    #[arg(long, value_name = "IP:PORT", value_delimiter = ',')]
    pub listen: Vec<ListenAddress>,
    /// UDP threads for each address [default: 1]
    #[arg(long, value_name = "N")]
    pub workers: Option<NonZeroUsize>,
    /// Queries that may wait for upstreams [default: 4096]
    #[arg(long, value_name = "N")]
    pub max_in_flight: Option<NonZeroUsize>,
    /// The same, from one address [default: 1024]
    #[arg(long, value_name = "N")]
    pub max_in_flight_per_client: Option<NonZeroUsize>,
    /// Clients' TCP connections [default: 2048]
    #[arg(long, value_name = "N")]
    pub max_tcp_connections: Option<NonZeroUsize>,
    /// The same, from one address [default: 512]
    #[arg(long, value_name = "N")]
    pub max_tcp_connections_per_client: Option<NonZeroUsize>,
    /// Own the listen addresses and the nftables rules, so that queries fail open to port 5300 of the --cluster-dns
    #[arg(long, value_name = "on|off", num_args = 0..=1, default_missing_value = "on")]
    pub node_setup: Option<Switch>,
    /// Also listen on this Service's cluster IPs, such as kube-system/kube-dns
    #[arg(long, value_name = "NAMESPACE/NAME")]
    pub take_service: Option<ServiceName>,
    /// Let conntrack see UDP to the agent, for network plugins that need it [default: off]
    #[arg(long, value_name = "on|off", num_args = 0..=1, default_missing_value = "on")]
    pub conntrack: Option<Switch>,
    /// Where to serve /metrics, /livez and /readyz [default: 127.0.0.1:9253]
    #[arg(long, value_name = "IP:PORT")]
    pub admin: Option<AdminAddress>,
    /// What metric names start with [default: nodens]
    #[arg(long, value_name = "WORD")]
    pub metrics_prefix: Option<MetricsPrefix>,
    /// The private socket, for probes and the other commands [default: /run/nodens/control.sock]
    #[arg(long, value_name = "PATH", env = "NODENS_SOCKET")]
    pub socket: Option<PathBuf>,
    /// Count replies by the client's namespace [default: off]
    #[arg(long, value_name = "on|off", num_args = 0..=1, default_missing_value = "on")]
    pub namespace_metrics: Option<Switch>,
    /// Log every query [default: off]
    #[arg(long, value_name = "on|off", num_args = 0..=1, default_missing_value = "on")]
    pub query_log: Option<Switch>,
    /// [default: text]
    #[arg(long, value_name = "FORMAT", ignore_case = true)]
    pub log_format: Option<LogFormat>,
    /// [default: info]
    #[arg(long, value_name = "LEVEL", ignore_case = true)]
    pub log_level: Option<LogLevel>,
}

impl FromArgMatches for Flags {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        Ok(Self(matches.clone()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        self.0 = matches.clone();
        Ok(())
    }
}

impl Args for Flags {
    fn augment_args(command: Command) -> Command {
        Settings::augment_args(command)
    }

    fn augment_args_for_update(command: Command) -> Command {
        Settings::augment_args_for_update(command)
    }
}
