//! Every setting, with its help and its default. The flag, the key in the file, the table in
//! `docs/settings.md` and the chart's list all come from here: after a change, run `scripts/manifests`.
//!
//! A setting is an `Option` only if it has no default, or one that depends on other settings.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::num::NonZeroUsize;
use std::path::PathBuf;

use anyhow::Result;
use nodens_zone::{PodNames, Selector};

use crate::declare::{Field, Layer, Setting, settings};
use crate::plain::forward::Order;
use crate::query_log::QueryLogTerm;
use crate::values::{
    AdminAddress, ByteSize, ClusterDomain, Destination, Dns64, EmptyServices, ExternalDomain,
    Fallthrough, ListenAddress, LogFormat, LogLevel, MaxRate, MetricsPrefix, Multicluster,
    NamespaceName, Network, NodeName, NodeZone, PodRecords, PrivateReverse, ProtocolName, SameZone,
    Seconds, ServerAddress, ServiceName, Span, Switch, UdpSize, Watch,
};

pub(crate) const DEFAULT_LISTEN: SocketAddr =
    SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 1053);
pub(crate) const DEFAULT_MAX_NEGATIVE_TTL: u32 = 1800;

#[derive(Clone, Debug, Default)]
pub(crate) struct Settings {
    pub answers: AnswerSettings,
    pub route: RouteSettings,
    pub startup: StartupSettings,
}

impl Settings {
    /// The defaults, and over them each layer in turn.
    pub(crate) fn from_layers(layers: &[&Layer]) -> Result<Self> {
        let mut settings = Self::default();
        for layer in layers {
            settings.answers.apply(layer)?;
            settings.route.apply(layer)?;
            settings.startup.apply(layer)?;
        }
        Ok(settings)
    }

    /// Each group, with its heading in the help and the docs.
    pub(crate) fn groups() -> [(&'static str, &'static [Setting]); 3] {
        [
            ("Answers", AnswerSettings::declarations()),
            (
                "Forwarding (a route in the file can set each of these)",
                RouteSettings::declarations(),
            ),
            ("Read at start-up only", StartupSettings::declarations()),
        ]
    }

    pub(crate) fn declarations() -> impl Iterator<Item = &'static Setting> + Clone {
        Self::groups().into_iter().flat_map(|(_, group)| group)
    }
}

settings! {
    struct AnswerSettings {
        /// The TTL of cluster names and hosts, and of negative answers about them
        ttl: Seconds, "TIME", default "5";
        /// With alias, a pod's name resolves under its headless Services. With canonical, SRV and PTR records also
        /// point to that name
        pod_names: PodNames, "MODE", default "canonical";
        /// Whether <dashed-address>.<namespace>.pod resolves. With verified, it does only if a pod has that address
        pod_records: PodRecords, "on|off|verified", default "on";
        /// Give names only to Services in these namespaces. Repeatable [default: all]
        namespaces: Vec<NamespaceName>, "NAME";
        /// Give names only to Services in namespaces with these labels. Repeatable
        namespace_labels: Vec<Selector>, "SELECTOR";
        /// Give names only to Services with these labels. Repeatable
        service_labels: Vec<Selector>, "SELECTOR";
        /// Whether a Service with a cluster IP but no ready endpoint resolves
        empty_services: EmptyServices, "MODE", default "resolve";
        /// Answer <service>.<namespace>.<this domain> with the Service's external IPs and load balancer addresses
        external_domain: Option<ExternalDomain>, "NAME";
        /// Watch ServiceImports, and answer for them in this domain. The word on means clusterset.local
        multicluster: Option<Multicluster>, "NAME";
        /// Give headless Services the extra names <zone>.pin._zone and <zone>.prefer._zone
        zonal: Switch, "on|off", default "off";
        /// With prefer, a headless Service that sets its traffic distribution resolves to the endpoints in this
        /// node's zone or on this node
        same_zone: SameZone, "MODE", default "off";
        /// The topology zone of this node [default: `$NODE_ZONE`, or the Node's label, or else what the EndpointSlices say]
        node_zone: Option<NodeZone>, "ZONE";
        /// The cluster's own DNS server, which is asked about names that nodens cannot answer itself. Repeatable
        cluster_dns: Vec<ServerAddress>, "IP[:PORT]";
        /// CoreDNS's Corefile. Names that it has rules for go to the cluster's DNS, its acl applies on the node, and
        /// its options are the defaults of these settings
        corefile: Option<PathBuf>, "FILE";
        /// Ask the cluster's DNS before saying that a cluster name does not exist: always, or only in these zones.
        /// Repeatable
        fallthrough: Vec<Fallthrough>, "on|off|ZONE", default "off";
        /// What to do with the reverse lookup of a private address that is not in the cluster and has no route
        /// of its own
        private_reverse: PrivateReverse, "MODE", default "forward";
        /// After this long without contact with the API server, ask the cluster's DNS first
        max_stale: Span, "TIME", default "5m";
        /// When the first name on a pod's search path does not exist, try the others for the pod, so that it sends
        /// fewer queries. It needs --watch-pods
        search_shortcut: Switch, "on|off", default "off";
        /// A file of names with fixed addresses, in the format of /etc/hosts. Repeatable
        hosts_file: Vec<PathBuf>, "FILE";
        /// The folder where the kube-dns ConfigMap is mounted, for its stubDomains and upstreamNameservers
        kube_dns_config: Option<PathBuf>, "DIR";
        /// The file that gives the upstreams if no other setting names any
        resolv_conf: PathBuf, "FILE", default "/etc/resolv.conf";
        /// Refuse clients outside these networks. Repeatable [default: refuse nobody]
        allow: Vec<Network>, "CIDR";
        /// The largest UDP reply that the agent sends, even if a client offers more. The agent always offers
        /// upstreams 1232 bytes
        max_udp_size: UdpSize, "BYTES", default "8192";
        /// Log every query, or those that pass the filters rcodes=LIST, names=LIST, slower-than=TIME and
        /// sample=SHARE. Repeatable
        query_log: Vec<QueryLogTerm>, "on|off|FILTER", default "off";
    }
}

settings! {
    /// For the root zone, and in the file for each route.
    struct RouteSettings {
        /// A resolver's address, or the word cluster-dns. The words nxdomain and refuse give that answer and ask
        /// nobody. Repeatable [default: those of --resolv-conf]
        upstream: Vec<Destination>, "IP[:PORT]";
        /// Which healthy upstream is asked first
        order: Order, "ORDER", default "sequential";
        /// The protocol for queries to the upstreams
        protocol: ProtocolName, "PROTOCOL", default "udp";
        /// The name that the upstreams' certificates must have
        tls_server_name: Option<String>, "NAME";
        /// A PEM file of the certificate authorities to trust [default: the system's]
        tls_ca: Option<PathBuf>, "FILE";
        /// How long one query may take, over all upstreams
        timeout: Span, "TIME", default "4s";
        /// The most packets a second that the agent sends to each upstream, shared fairly among clients
        max_rate: MaxRate, "NUMBER|off", default "off";
        /// The age at which a TCP or TLS connection is replaced
        max_connection_age: Span, "TIME", default "30s";
        /// Shorter TTLs are raised to this
        min_ttl: Seconds, "TIME", default "0";
        /// Longer TTLs are cut to this. 0 turns the cache off
        max_ttl: Seconds, "TIME", default "1h";
        /// The longest that a negative answer is cached [default: 30m, or max-ttl if that is less]
        max_negative_ttl: Option<Seconds>, "TIME";
        /// Negative answers are cached for at least this long, even without an SOA record
        min_negative_ttl: Seconds, "TIME", default "0";
        /// How long a failure is cached
        failure_ttl: Seconds, "TIME", default "2s";
        /// How long after it expires an answer may be given in place of a failure. 0 means never
        serve_stale: Seconds, "TIME", default "1h";
        /// Fetch popular names again before they expire
        prefetch: Switch, "on|off", default "on";
        /// Start each reply at a random one of its addresses. With off, the upstream's order is kept
        rotate: Switch, "on|off", default "on";
        /// With off, AAAA queries get an empty answer, and no upstream is asked
        aaaa: Switch, "on|off", default "on";
        /// Make AAAA records in this NAT64 prefix for names that have only A records
        dns64: Dns64, "PREFIX|off", default "off";
        /// With off, queries to upstreams have no OPT record
        edns: Switch, "on|off", default "on";
    }
}

settings! {
    #[derive(PartialEq)]
    struct StartupSettings {
        /// Read Services, EndpointSlices and Namespaces from a file, a folder or `-`, in place of the API server.
        /// Repeatable
        from: Vec<PathBuf>, "PATH";
        /// How to reach the API server [default: the pod's service account, or else as kubectl does]
        kubeconfig: Option<PathBuf>, "FILE";
        /// The API server's own address, for clusters where its cluster IP cannot be relied on
        api_server: Option<http::Uri>, "URL";
        /// Watch the EndpointSlices of all Services, of headless ones, or of none. The cluster's DNS is asked about
        /// names that need the others
        watch: Watch, "WHAT", default "all";
        /// Wait a random time, up to this long, before first listing the cluster's objects, so that nodes do not all
        /// list at once. An agent whose container has restarted finds its old --socket, and does not wait
        list_spread: Span, "TIME", default "0";
        /// The longest that one watch request lasts. The agent notices a silent API server within 75 s through HTTP/2
        /// pings and watch bookmarks. Without those, it can take this long plus 10 s
        watch_timeout: Span, "TIME", default "10m";
        /// Also watch the Pods on this node, to know which pod sends each query
        watch_pods: Option<NodeName>, "NODE";
        /// The cluster's domain, which must be the kubelet's clusterDomain
        cluster_domain: ClusterDomain, "NAME", default "cluster.local";
        /// A Service whose cluster IPs are used as --cluster-dns
        cluster_dns_service: Option<ServiceName>, "NAMESPACE/NAME";
        /// Stay unready if the cluster's DNS does not know the cluster domain
        /// [default: on with --node-setup or --cluster-dns-service]
        check_cluster_domain: Option<Switch>, "on|off";
        /// The memory for cached answers
        cache_size: ByteSize, "BYTES", default "8Mi";
        /// Where to serve DNS, over UDP and TCP. Repeatable
        /// [default: 127.0.0.1:1053; with --node-setup, the link-local addresses]
        listen: Vec<ListenAddress>, "IP:PORT";
        /// The number of UDP threads for each listen address
        workers: NonZeroUsize, "N", default "1";
        /// How many queries may wait for upstreams at once
        max_in_flight: NonZeroUsize, "N", default "4096";
        /// How many queries from one address may wait for upstreams at once
        max_in_flight_per_client: NonZeroUsize, "N", default "1024";
        /// How many TCP connections clients may have open
        max_tcp_connections: NonZeroUsize, "N", default "2048";
        /// How many TCP connections one address may have open
        max_tcp_connections_per_client: NonZeroUsize, "N", default "512";
        /// Add the listen addresses to the node, with nftables rules that send queries to port 5300 of --cluster-dns
        /// while no agent listens
        node_setup: Switch, "on|off", default "off";
        /// Run as two processes: a supervisor that keeps the sockets, and a sandboxed server that it restarts after
        /// a crash. --node-setup always does this
        supervise: Switch, "on|off", default "off";
        /// Also listen on the cluster IPs of this Service, such as kube-system/kube-dns
        take_service: Option<ServiceName>, "NAMESPACE/NAME";
        /// The Service that a network plugin redirects to this agent. The agent checks that it does, and serves on
        /// for 5 s after SIGTERM, until the plugin has seen that it is not ready
        redirected_service: Option<ServiceName>, "NAMESPACE/NAME";
        /// Any text. If the flag and the settings file both give one, and they differ, the agent refuses the file. The
        /// chart sets both, so that a new rollout's settings do not reach the agents that it replaces
        rollout_id: Option<String>, "TEXT";
        /// Let conntrack track UDP queries to the agent, for network plugins that need it
        conntrack: Switch, "on|off", default "off";
        /// Remove the rules and the link that a killed node-local-dns left behind, once nothing else listens on its
        /// addresses
        remove_nodelocaldns: Switch, "on|off", default "off";
        /// Where to serve /metrics, /livez and /readyz
        admin: AdminAddress, "IP:PORT", default "127.0.0.1:9253";
        /// The word that metric names start with
        metrics_prefix: MetricsPrefix, "WORD", default "nodens";
        /// The private socket that probes and the other commands use
        /// [default: /run/nodens/control.sock; without root, in the user's runtime folder]
        socket: Option<PathBuf>, "PATH";
        /// Count replies by the client's namespace
        namespace_metrics: Switch, "on|off", default "off";
        /// The format of log lines
        log_format: LogFormat, "FORMAT", default "text";
        /// The lowest level that is logged
        log_level: LogLevel, "LEVEL", default "info";
    }
}
