//! Every setting, with its help and its default. The flag, the key in the file, the table in
//! `docs/settings.md` and the chart's list all come from here: after a change, run `scripts/manifests`.
//!
//! A setting is an `Option` or a `Vec` only if it has no default, or one that depends on others.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Command, FromArgMatches};
use nodens_zone::Selector;

use crate::query_log::QueryLogTerm;
use crate::values::{
    AdminAddress, ByteSize, ClusterDomain, Destination, Dns64, EmptyServices, ExternalDomain,
    Fallthrough, ListenAddress, MetricsPrefix, Multicluster, NamespaceName, Network, NodeName,
    NodeZone, Order, PodNames, PodRecords, PrivateReverse, ProtocolName, SameZone, Seconds,
    ServerAddress, ServiceName, Span, Switch, UdpSize, Watch,
};
use crate::values::{LogFormat, LogLevel};

pub(crate) const DEFAULT_LISTEN: SocketAddr =
    SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 1053);
pub(crate) const DEFAULT_MAX_NEGATIVE_TTL: u32 = 1800;

#[derive(Clone, Debug, Args)]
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

#[derive(Clone, Debug, Args)]
#[command(next_help_heading = "Answers")]
pub(crate) struct AnswerSettings {
    /// The TTL of cluster names, hosts and their denials
    #[arg(long, value_name = "TIME", default_value = "5")]
    pub ttl: Seconds,
    /// Whether pod names resolve (alias), and also stand in SRV and PTR records (canonical)
    #[arg(
        long,
        value_name = "MODE",
        ignore_case = true,
        default_value = "canonical"
    )]
    pub pod_names: PodNames,
    /// Whether <dashed-address>.<namespace>.pod resolves; with verified, only for a pod that has that address
    #[arg(long, value_name = "on|off|verified", default_value = "on")]
    pub pod_records: PodRecords,
    /// Give names only to these namespaces. Repeatable [default: all]
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    pub namespaces: Vec<NamespaceName>,
    /// The same, by their labels. Repeatable
    #[arg(long, value_name = "SELECTOR")]
    pub namespace_labels: Vec<Selector>,
    /// Give names only to Services with these labels. Repeatable
    #[arg(long, value_name = "SELECTOR")]
    pub service_labels: Vec<Selector>,
    /// What becomes of a cluster IP with no ready endpoint
    #[arg(
        long,
        value_name = "MODE",
        ignore_case = true,
        default_value = "resolve"
    )]
    pub empty_services: EmptyServices,
    /// Give Services' external and load balancers' addresses as <service>.<namespace>.<this>
    #[arg(long, value_name = "NAME")]
    pub external_domain: Option<ExternalDomain>,
    /// Watch ServiceImports, and answer for them in this domain; on means clusterset.local
    #[arg(long, value_name = "NAME")]
    pub multicluster: Option<Multicluster>,
    /// Give headless Services the names <zone>.pin._zone and <zone>.prefer._zone
    #[arg(long, value_name = "on|off", num_args = 0..=1, default_missing_value = "on", default_value = "off")]
    pub zonal: Switch,
    /// With prefer, a headless Service that has a traffic distribution answers with the endpoints near this node
    #[arg(long, value_name = "MODE", ignore_case = true, default_value = "off")]
    pub same_zone: SameZone,
    /// This node's zone [default: `$NODE_ZONE`, or else as the slices give it]
    #[arg(long, value_name = "ZONE")]
    pub node_zone: Option<NodeZone>,
    /// The cluster's own DNS, asked about what nodens cannot know. Repeatable
    #[arg(long, value_name = "IP[:PORT]")]
    pub cluster_dns: Vec<ServerAddress>,
    /// Ask the cluster's DNS about cluster names that do not exist here, or only about those in these zones. Repeatable
    #[arg(long, value_name = "on|off|ZONE", num_args = 0..=1, value_delimiter = ',', default_missing_value = "on", default_value = "off")]
    pub fallthrough: Vec<Fallthrough>,
    /// What becomes of a private address that neither the cluster nor a route of its own knows
    #[arg(
        long,
        value_name = "MODE",
        ignore_case = true,
        default_value = "forward"
    )]
    pub private_reverse: PrivateReverse,
    /// After this long without the API, ask the cluster's DNS first
    #[arg(long, value_name = "TIME", default_value = "5m")]
    pub max_stale: Span,
    /// Walk a pod's search list at its first question. It needs --watch-pods
    #[arg(long, value_name = "on|off", num_args = 0..=1, default_missing_value = "on", default_value = "off")]
    pub search_shortcut: Switch,
    /// Static names, in the form of /etc/hosts. Repeatable
    #[arg(long, value_name = "FILE")]
    pub hosts_file: Vec<PathBuf>,
    /// The kube-dns ConfigMap, mounted, for its stubDomains and upstreamNameservers
    #[arg(long, value_name = "DIR")]
    pub kube_dns_config: Option<PathBuf>,
    /// Where upstreams come from if nothing else names any
    #[arg(long, value_name = "FILE", default_value = "/etc/resolv.conf")]
    pub resolv_conf: PathBuf,
    /// Refuse clients outside these networks. Repeatable [default: refuse nobody]
    #[arg(long, value_name = "CIDR", value_delimiter = ',')]
    pub allow: Vec<Network>,
    /// The largest UDP reply, for a client that offers as much. Upstreams are asked with 1232
    #[arg(long, value_name = "BYTES", default_value = "8192")]
    pub max_udp_size: UdpSize,
    /// Log every query, or those that pass rcodes=LIST, names=LIST, slower-than=TIME and sample=SHARE. Repeatable
    #[arg(long, value_name = "on|off|FILTER", num_args = 0..=1, default_missing_value = "on", default_value = "off")]
    pub query_log: Vec<QueryLogTerm>,
}

/// For the root, and in the file for each route.
#[derive(Clone, Debug, Args)]
#[command(next_help_heading = "Forwarding (a route in the file can set each of these)")]
pub(crate) struct RouteSettings {
    /// A resolver, or the word cluster-dns; or else nxdomain or refuse, which ask nobody. Repeatable [default: those of --resolv-conf]
    #[arg(long, value_name = "IP[:PORT]", value_delimiter = ',')]
    pub upstream: Vec<Destination>,
    /// Which healthy upstream is asked first
    #[arg(long, ignore_case = true, default_value = "sequential")]
    pub order: Order,
    /// How upstreams are spoken to
    #[arg(long, ignore_case = true, default_value = "udp")]
    pub protocol: ProtocolName,
    /// The name in the upstreams' certificates
    #[arg(long, value_name = "NAME")]
    pub tls_server_name: Option<String>,
    /// PEM certificates to trust [default: the system's]
    #[arg(long, value_name = "FILE")]
    pub tls_ca: Option<PathBuf>,
    /// For one question, over all upstreams
    #[arg(long, value_name = "TIME", default_value = "4s")]
    pub timeout: Span,
    /// When a TCP or TLS connection is replaced
    #[arg(long, value_name = "TIME", default_value = "30s")]
    pub max_connection_age: Span,
    /// Shorter TTLs are raised to this
    #[arg(long, value_name = "TIME", default_value = "0")]
    pub min_ttl: Seconds,
    /// Longer TTLs are cut to this; 0 turns the cache off
    #[arg(long, value_name = "TIME", default_value = "1h")]
    pub max_ttl: Seconds,
    #[arg(long, value_name = "TIME", help = format!(
        "The same for denials [default: {}, or max-ttl if that is less]",
        humantime::format_duration(Duration::from_secs(DEFAULT_MAX_NEGATIVE_TTL.into())),
    ))]
    pub max_negative_ttl: Option<Seconds>,
    /// Denials are kept at least this long, even without an SOA
    #[arg(long, value_name = "TIME", default_value = "0")]
    pub min_negative_ttl: Seconds,
    /// How long a failure is remembered
    #[arg(long, value_name = "TIME", default_value = "2s")]
    pub failure_ttl: Seconds,
    /// How long an expired answer may be given in place of a failure; 0 for never
    #[arg(long, value_name = "TIME", default_value = "1h")]
    pub serve_stale: Seconds,
    /// Fetch popular names again before they expire
    #[arg(long, value_name = "on|off", default_value = "on")]
    pub prefetch: Switch,
    /// Start each reply at a random one of the addresses; off keeps the upstream's order
    #[arg(long, value_name = "on|off", default_value = "on")]
    pub rotate: Switch,
    /// With off, no upstream is asked for AAAA records, and there are none
    #[arg(long, value_name = "on|off", default_value = "on")]
    pub aaaa: Switch,
    /// Make AAAA records in this NAT64 prefix for names that have only A records
    #[arg(long, value_name = "PREFIX|off", default_value = "off")]
    pub dns64: Dns64,
    /// With off, queries to upstreams have no OPT record
    #[arg(long, value_name = "on|off", default_value = "on")]
    pub edns: Switch,
}

#[derive(Clone, Debug, Args)]
#[command(next_help_heading = "Read at start-up only")]
pub(crate) struct StartupSettings {
    /// Read Services, EndpointSlices and Namespaces from a file, a folder or `-`, in place of the API. Repeatable
    #[arg(long, value_name = "PATH", conflicts_with = "kubeconfig")]
    pub from: Vec<PathBuf>,
    /// How to reach the API [default: the pod's service account, or else as kubectl]
    #[arg(long, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// The API server's own address, where its cluster IP cannot be relied on
    #[arg(long, value_name = "URL")]
    pub api_server: Option<http::Uri>,
    /// The slices of all Services, of headless ones, or none. Names that need the others are left to the cluster's DNS
    #[arg(long, value_name = "WHAT", ignore_case = true, default_value = "all")]
    pub watch: Watch,
    /// Wait a random part of this before the first list, so that nodes do not all list at once. Skipped if the --socket exists, as after a container restarts
    #[arg(long, value_name = "TIME", default_value = "0")]
    pub list_spread: Span,
    /// The longest that one watch request lasts. Pings and bookmarks show silence within 75 s; else it shows within 10 s of the end
    #[arg(long, value_name = "TIME", default_value = "10m")]
    pub watch_timeout: Span,
    /// Also watch the Pods on this node, to know who asks
    #[arg(long, value_name = "NODE")]
    pub watch_pods: Option<NodeName>,
    /// The cluster's domain, as the kubelet has it
    #[arg(long, value_name = "NAME", default_value = "cluster.local")]
    pub cluster_domain: ClusterDomain,
    /// A Service whose cluster IPs are the --cluster-dns
    #[arg(long, value_name = "NAMESPACE/NAME")]
    pub cluster_dns_service: Option<ServiceName>,
    /// Stay unready if the cluster's DNS does not know the cluster domain [default: on with --node-setup or --cluster-dns-service]
    #[arg(long, value_name = "on|off")]
    pub check_cluster_domain: Option<Switch>,
    /// Memory for cached answers
    #[arg(long, value_name = "BYTES", default_value = "8Mi")]
    pub cache_size: ByteSize,
    #[arg(long, value_name = "IP:PORT", value_delimiter = ',', help = format!(
        "Where to serve UDP and TCP. Repeatable [default: {DEFAULT_LISTEN}; with --node-setup, the link-local addresses]"
    ))]
    pub listen: Vec<ListenAddress>,
    /// UDP threads for each address
    #[arg(long, value_name = "N", default_value = "1")]
    pub workers: NonZeroUsize,
    /// Queries that may wait for upstreams
    #[arg(long, value_name = "N", default_value = "4096")]
    pub max_in_flight: NonZeroUsize,
    /// The same, from one address
    #[arg(long, value_name = "N", default_value = "1024")]
    pub max_in_flight_per_client: NonZeroUsize,
    /// Clients' TCP connections
    #[arg(long, value_name = "N", default_value = "2048")]
    pub max_tcp_connections: NonZeroUsize,
    /// The same, from one address
    #[arg(long, value_name = "N", default_value = "512")]
    pub max_tcp_connections_per_client: NonZeroUsize,
    /// Own the listen addresses and the nftables rules, so that queries fail open to port 5300 of the --cluster-dns
    #[arg(long, value_name = "on|off", num_args = 0..=1, default_missing_value = "on", default_value = "off")]
    pub node_setup: Switch,
    /// Also listen on this Service's cluster IPs, such as kube-system/kube-dns
    #[arg(long, value_name = "NAMESPACE/NAME")]
    pub take_service: Option<ServiceName>,
    /// Let conntrack see UDP to the agent, for network plugins that need it
    #[arg(long, value_name = "on|off", num_args = 0..=1, default_missing_value = "on", default_value = "off")]
    pub conntrack: Switch,
    /// Remove the rules and the link that a killed node-local-dns left behind, once nothing else listens on its addresses
    #[arg(long, value_name = "on|off", num_args = 0..=1, default_missing_value = "on", default_value = "off")]
    pub remove_nodelocaldns: Switch,
    /// Where to serve /metrics, /livez and /readyz
    #[arg(long, value_name = "IP:PORT", default_value_t = AdminAddress::DEFAULT)]
    pub admin: AdminAddress,
    /// What metric names start with
    #[arg(long, value_name = "WORD", default_value = "nodens")]
    pub metrics_prefix: MetricsPrefix,
    #[arg(long, value_name = "PATH", env = "NODENS_SOCKET", help = socket_help("The private socket, for probes and the other commands"))]
    pub socket: Option<PathBuf>,
    /// Count replies by the client's namespace
    #[arg(long, value_name = "on|off", num_args = 0..=1, default_missing_value = "on", default_value = "off")]
    pub namespace_metrics: Switch,
    /// The form of log lines
    #[arg(
        long,
        value_name = "FORMAT",
        ignore_case = true,
        default_value = "text"
    )]
    pub log_format: LogFormat,
    /// The least that is logged
    #[arg(long, value_name = "LEVEL", ignore_case = true, default_value = "info")]
    pub log_level: LogLevel,
}

/// The flags of one group of settings.
pub(crate) fn flags_of<T: Args>() -> Command {
    T::augment_args(Command::new(""))
        .no_binary_name(true)
        .disable_help_flag(true)
}

/// A group of settings with nothing set.
pub(crate) fn defaults<T: Args + FromArgMatches>() -> Result<T, clap::Error> {
    T::from_arg_matches(&flags_of::<T>().try_get_matches_from([""; 0])?)
}

const RUNTIME_FOLDER: &str = "/run";
const SOCKET_IN_RUNTIME_FOLDER: &str = "nodens/control.sock";

pub fn default_socket_path() -> PathBuf {
    let own = std::env::var_os("XDG_RUNTIME_DIR").filter(|_| !nix::unistd::geteuid().is_root());
    PathBuf::from(own.unwrap_or_else(|| RUNTIME_FOLDER.into())).join(SOCKET_IN_RUNTIME_FOLDER)
}

/// The help of a `--socket` flag.
pub fn socket_help(purpose: &str) -> String {
    format!(
        "{purpose} [default: {RUNTIME_FOLDER}/{SOCKET_IN_RUNTIME_FOLDER}; without root, in the user's runtime folder]"
    )
}
