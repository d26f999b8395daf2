//! The table of metrics. A metric's doc comment is its help text, in `/metrics` and in the docs.
//!
//! Where a metric means what one of CoreDNS's does, it has that one's name and labels.

use std::marker::PhantomData;

use crate::{Counter, Gauge, Histogram, Metric};

macro_rules! metrics {
    ($($section:literal {
        $($(#[doc = $help:literal])+ $id:ident: $kind:ident $name:literal [$($label:ident),*];)+
    })+) => {
        $($(
            $(#[doc = $help])+
            pub const $id: Metric<$kind, { <[&str]>::len(&[$(stringify!($label)),*]) }> = Metric {
                name: $name,
                labels: [$(stringify!($label)),*],
                help: concat!($($help),+),
                kind: PhantomData,
            };
        )+)+

        /// Each section of `docs/metrics.md`, with the rows of its table.
        #[cfg(test)]
        pub(crate) fn sections() -> Vec<(&'static str, Vec<String>)> {
            vec![$(($section, vec![$($id.row()),+])),+]
        }
    };
}

metrics! {
    "Queries" {
        /// Queries that the agent answered, by the type of record asked for.
        DNS_REQUESTS: Counter "dns_requests" [server, zone, view, proto, family, type];
        /// Replies that the agent sent, by response code.
        DNS_RESPONSES: Counter "dns_responses" [server, zone, view, rcode];
        /// Replies with a failing response code, such as SERVFAIL or REFUSED, by the reason. NXDOMAIN is
        /// not a failure.
        DNS_FAILURES: Counter "dns_failures" [server, reason];
        /// Expired answers that the agent gave because it could not get a fresh one, by the reason.
        DNS_STALE_ANSWERS: Counter "dns_stale_answers" [server, reason];
        /// Queries that a DNS policy has stopped, or in audit mode would have, by the reason.
        DNS_POLICY_MATCHES: Counter "dns_policy_matches" [server, reason];
        /// Messages and connections that got no answer, by the reason.
        DNS_DROPPED: Counter "dns_dropped" [server, reason];
        /// The time from reading a query to sending its reply.
        DNS_REQUEST_DURATION: Histogram "dns_request_duration_seconds" [server, zone, view];
        /// The size of the queries.
        DNS_REQUEST_SIZE: Histogram "dns_request_size_bytes" [server, zone, view, proto];
        /// The size of the replies.
        DNS_RESPONSE_SIZE: Histogram "dns_response_size_bytes" [server, zone, view, proto];
        /// Queries that asked for DNSSEC records by setting the DO bit.
        DNS_DO_REQUESTS: Counter "dns_do_requests" [server, zone, view];
        /// Queries that were refused because the setting `allow` does not include the client's address.
        DNS_NOT_ALLOWED: Counter "dns_not_allowed" [];
    }
    // The label is not `namespace`, which Prometheus adds to every series of the agent's own pod.
    "Queries by namespace" {
        /// Replies that the agent sent, by the namespace of the pod that asked.
        NAMESPACE_RESPONSES: Counter "namespace_responses" [client_namespace, rcode];
        /// Queries that were left out of the counts by namespace, because they came faster than the
        /// agent could count them.
        NAMESPACE_MISSED: Counter "namespace_missed" [];
    }
    "The cache" {
        /// Queries for which the agent looked in the cache. This is the sum of the hits, the misses
        /// and the expired answers given.
        CACHE_REQUESTS: Counter "cache_requests" [server, zones, view];
        /// Queries that were answered from the cache with an entry that had not expired.
        CACHE_HITS: Counter "cache_hits" [server, zones, view, type];
        /// Queries that the cache could not answer, so that they needed an upstream.
        CACHE_MISSES: Counter "cache_misses" [server, zones, view];
        /// Queries that were answered from the cache with an expired entry.
        CACHE_SERVED_STALE: Counter "cache_served_stale" [server, zones, view];
        /// Popular answers that the agent fetched again shortly before they expired.
        CACHE_PREFETCH: Counter "cache_prefetch" [];
        /// The number of entries in the cache, including those that have expired.
        CACHE_ENTRIES: Gauge "cache_entries" [type];
        /// Entries that were removed from the cache to make room for others.
        CACHE_EVICTIONS: Counter "cache_evictions" [type];
        /// The memory that the cached answers take. The setting `cache-size` limits it.
        CACHE_SIZE: Gauge "cache_size_bytes" [];
    }
    "Upstreams" {
        /// 1 if the upstream replies to queries or to health checks, and 0 if it is down or forms a
        /// forwarding loop.
        FORWARD_UPSTREAM_UP: Gauge "forward_upstream_up" [to, zone];
        /// 1 if the upstream sends this zone's queries back to the agent. The agent does not use such
        /// an upstream.
        FORWARD_LOOP_DETECTED: Gauge "forward_loop_detected" [to, zone];
        /// The packets a second that the agent allows itself to send to the upstream, because of
        /// `max-rate` or because the upstream drops packets. It is 0 while there is no limit.
        FORWARD_RATE_LIMIT: Gauge "forward_rate_limit" [to];
        /// The time that the upstream took to reply.
        PROXY_REQUEST_DURATION: Histogram "proxy_request_duration_seconds" [proxy_name, to, rcode];
        /// Queries and health checks to which the upstream gave no usable reply.
        PROXY_HEALTHCHECK_FAILURES: Counter "proxy_healthcheck_failures" [proxy_name, to];
        /// Packets from the upstream that the agent ignored, because they were malformed or did not
        /// match its query.
        PROXY_BAD_REPLIES: Counter "proxy_bad_replies" [proxy_name, to];
        /// Lookups that began while all the upstreams for their name were down.
        FORWARD_HEALTHCHECK_BROKEN: Counter "forward_healthcheck_broken" [];
        /// Queries that the agent sent to another upstream while it still waited for a slow or silent one.
        FORWARD_HEDGED: Counter "forward_hedged" [];
        /// Queries that waited for a lookup of the same question which was already under way.
        FORWARD_JOINED: Counter "forward_joined" [];
    }
    "Limits" {
        /// The number of clients' queries that are waiting for an upstream, or for the first list.
        DNS_REQUESTS_IN_FLIGHT: Gauge "dns_requests_in_flight" [];
        /// The number of upstream lookups that are under way. Queries with the same question share one.
        FORWARD_IN_FLIGHT: Gauge "forward_in_flight" [];
        /// Queries that were not forwarded, because too many queries were already waiting for upstreams.
        FORWARD_MAX_CONCURRENT_REJECTS: Counter "forward_max_concurrent_rejects" [limit];
        /// Queries that were not forwarded, because `max-in-flight` upstream lookups were already under way.
        FORWARD_FLIGHT_REJECTS: Counter "forward_flight_rejects" [];
        /// The number of TCP connections that clients have open.
        TCP_CONNECTIONS: Gauge "tcp_connections" [];
        /// New TCP connections that the agent closed, because too many were already open.
        TCP_CONNECTION_REJECTS: Counter "tcp_connection_rejects" [limit];
        /// The size of the replies that wait for slow TCP clients to read them, in the agent and in the
        /// kernel's socket buffers.
        TCP_UNSENT: Gauge "tcp_unsent_bytes" [];
    }
    "The cluster's names" {
        /// 1 once the agent has received its first full list of the cluster's objects.
        INDEX_SYNCED: Gauge "index_synced" [];
        /// The number of objects of each kind that the agent holds.
        INDEX_OBJECTS: Gauge "index_objects" [kind];
        /// 1 if the agent has had no contact with the API server for longer than `max-stale`. It then
        /// asks the cluster's DNS for cluster names before it uses its own copy.
        INDEX_CUT_OFF: Gauge "index_cut_off" [];
        /// The time since the agent last heard from the API server about this resource.
        KUBERNETES_WATCH_AGE: Gauge "kubernetes_watch_age_seconds" [resource];
        /// Changes to objects that the agent received from the API server.
        KUBERNETES_WATCH_EVENTS: Counter "kubernetes_watch_events" [resource];
        /// Lists and watches that failed, by the reason.
        KUBERNETES_WATCH_FAILURES: Counter "kubernetes_watch_failures" [resource, reason];
        /// Full lists of the resource that the agent received from the API server.
        KUBERNETES_LISTS: Counter "kubernetes_lists" [resource];
        /// Objects that the agent ignored because it could not read them.
        KUBERNETES_SKIPPED_OBJECTS: Counter "kubernetes_skipped_objects" [resource];
        /// Requests that the agent sent to the API server, by HTTP status code.
        KUBERNETES_REQUESTS: Counter "kubernetes_rest_client_requests" [code, method, verb];
    }
    "Settings" {
        /// 1 if the agent could load its settings files as they are now, and 0 if it refused their last change.
        RELOAD_OK: Gauge "reload_ok" [];
        /// 1 if a setting has changed that takes effect only when the agent restarts.
        RELOAD_RESTART_NEEDED: Gauge "reload_restart_needed" [];
        /// Changes to the settings that the agent applied.
        RELOAD_SUCCEEDED: Counter "reload_succeeded" [];
        /// Changes to the settings that the agent refused. It keeps its previous settings then.
        RELOAD_FAILED: Counter "reload_failed" [];
        /// Always 1. The label is a hash of the settings in use, so agents with the same settings have the same label.
        SETTINGS_INFO: Gauge "settings_info" [digest];
    }
    "The node" {
        /// 1 if the agent's addresses and firewall rules are in place on the node.
        NODE_SETUP_OK: Gauge "node_setup_ok" [];
        /// 1 if pods would still get answers without the agent. It means that the cluster's DNS has
        /// answered a test query along that path in the last ten seconds.
        NODE_FAIL_OPEN: Gauge "node_fail_open" [family];
        /// 1 if a pod's query for the cluster IP of `take-service` has reached the agent in the last ten minutes.
        NODE_SERVICE_TAKEN: Gauge "node_service_taken" [];
        /// The number of the agent's addresses that have NOTRACK rules in iptables, such as NodeLocal
        /// DNSCache leaves behind when it is killed.
        NODE_LEFTOVER_NOTRACK: Gauge "node_leftover_notrack" [];
        /// The number of times that the agent has loaded its nftables table.
        NODE_RULESET_LOADS: Counter "node_ruleset_loads" [];
        /// Attempts to set up the node that failed, by the step that failed.
        NODE_SETUP_ERRORS: Counter "nodecache_setup_errors" [errortype];
    }
    "The process" {
        /// Always 1. The label is the agent's version.
        BUILD_INFO: Gauge "build_info" [version];
        /// Always 1. The label is the name of the agent's node, which the alerts add from here.
        AGENT_INFO: Gauge "agent_info" [node];
        /// The number of times that the supervisor has replaced the server, because that had `crashed` or was `frozen`.
        SERVER_RESTARTS: Counter "server_restarts" [cause];
        /// The time that the agent's threads spent ready to run but waiting for a CPU.
        CPU_WAIT: Counter "cpu_wait_seconds" [thread];
        /// Log lines that were dropped, because the agent could not write them fast enough or at all.
        LOG_LINES_DROPPED: Counter "log_lines_dropped" [];
        /// The CPU time that the agent has used, in user and system mode together.
        PROCESS_CPU: Counter "process_cpu_seconds" [];
        /// The agent's resident memory.
        PROCESS_RESIDENT_MEMORY: Gauge "process_resident_memory_bytes" [];
        /// The agent's virtual memory.
        PROCESS_VIRTUAL_MEMORY: Gauge "process_virtual_memory_bytes" [];
        /// The number of file descriptors that the agent has open.
        PROCESS_OPEN_FDS: Gauge "process_open_fds" [];
        /// The most file descriptors that the agent may have open.
        PROCESS_MAX_FDS: Gauge "process_max_fds" [];
        /// When the agent started, in seconds since the Unix epoch.
        PROCESS_START_TIME: Gauge "process_start_time_seconds" [];
    }
}
