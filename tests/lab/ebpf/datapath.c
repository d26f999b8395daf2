// The stand-in's datapath: where an eBPF network plugin translates and delivers packets, for IPv4 on one node.
// bpf.py packs the keys and values of the first three maps, so keep the two files in step.
#include <linux/bpf.h>
#include <linux/if_ether.h>
#include <linux/in.h>
#include <linux/ip.h>
#include <linux/pkt_cls.h>
#include <linux/tcp.h>
#include <linux/udp.h>
#include <stdbool.h>
#include <stddef.h>

#include <bpf/bpf_endian.h>
#include <bpf/bpf_helpers.h>

#define MAX_BACKENDS 4
// On a packet that a pod sent, and that is passed to the host's stack.
#define FROM_POD_MARK 0xf00
// A pod drops a packet from its own address, so one that reaches itself through a Service sees 169.254.42.1.
#define HAIRPIN_IP bpf_htonl(0xa9fe2a01)
// Nothing in the lab sends IP options.
#define IP_FIELD(name) (ETH_HLEN + offsetof(struct iphdr, name))
#define PORTS (ETH_HLEN + sizeof(struct iphdr))

enum verdict { REFUSE, ALLOW };

struct config {
  __u32 translate_packets;
  // With host routing, the index of the node's network card. Otherwise 0.
  __u32 uplink;
};

struct address {
  __be32 ip;
  __be16 port;
  __u16 protocol;
};

struct backends {
  __u32 count;
  struct address at[MAX_BACKENDS];
};

struct endpoint {
  // The host's end of a pod's link, or 0 for an address of the host.
  __u32 link;
  __u8 macs[2 * ETH_ALEN];
};

struct socket_peer {
  __u64 cookie;
  struct address backend;
};

struct flow {
  struct address client, server;
};

#define MAP(name, kind, Key, Value, size) \
  struct {                                \
    __uint(type, kind);                   \
    __uint(max_entries, size);            \
    __type(key, Key);                     \
    __type(value, Value);                 \
  } name SEC(".maps")

MAP(config, BPF_MAP_TYPE_ARRAY, __u32, struct config, 1);
MAP(services, BPF_MAP_TYPE_HASH, struct address, struct backends, 256);
MAP(endpoints, BPF_MAP_TYPE_HASH, __be32, struct endpoint, 256);
MAP(service_of_socket, BPF_MAP_TYPE_LRU_HASH, struct socket_peer, struct address, 65536);
MAP(service_of_flow, BPF_MAP_TYPE_LRU_HASH, struct flow, struct address, 65536);
MAP(backend_of_flow, BPF_MAP_TYPE_LRU_HASH, struct flow, struct address, 65536);

static __always_inline struct address pick(const struct backends *backends, __u32 number) {
  __u32 slot = number % backends->count;
  // The verifier has to see the mask, which the compiler could otherwise move.
  asm volatile("" : "+r"(slot));
  return backends->at[slot & (MAX_BACKENDS - 1)];
}

// Translation at the socket. No packet ever carries the cluster IP.

static __always_inline struct address peer_of(const struct bpf_sock_addr *call) {
  // The verifier allows only a load of the whole field.
  volatile __u32 port = call->user_port;
  return (struct address){call->user_ip4, port, call->protocol};
}

static __always_inline void set_peer(struct bpf_sock_addr *call, struct address peer) {
  call->user_ip4 = peer.ip;
  call->user_port = peer.port;
}

static __always_inline enum verdict to_backend(struct bpf_sock_addr *call) {
  struct address service = peer_of(call);
  struct backends *backends = bpf_map_lookup_elem(&services, &service);
  if (!backends) return ALLOW;
  if (!backends->count) return REFUSE;
  __u64 cookie = bpf_get_socket_cookie(call);
  // An unconnected UDP socket comes here for each datagram, and keeps its backend.
  struct socket_peer peer = {cookie, pick(backends, service.protocol == IPPROTO_TCP ? bpf_get_prandom_u32() : cookie)};
  bpf_map_update_elem(&service_of_socket, &peer, &service, BPF_ANY);
  set_peer(call, peer.backend);
  return ALLOW;
}

static __always_inline enum verdict to_service(struct bpf_sock_addr *call) {
  struct socket_peer peer = {bpf_get_socket_cookie(call), peer_of(call)};
  struct address *service = bpf_map_lookup_elem(&service_of_socket, &peer);
  if (service) set_peer(call, *service);
  return ALLOW;
}

SEC("cgroup/connect4") int connect4(struct bpf_sock_addr *call) { return to_backend(call); }
SEC("cgroup/sendmsg4") int sendmsg4(struct bpf_sock_addr *call) { return to_backend(call); }
SEC("cgroup/recvmsg4") int recvmsg4(struct bpf_sock_addr *call) { return to_service(call); }
SEC("cgroup/getpeername4") int getpeername4(struct bpf_sock_addr *call) { return to_service(call); }

// Translation and delivery on the host's end of each pod's link.

// False unless the packet is UDP or TCP over IPv4.
static __always_inline bool parse(struct __sk_buff *packet, struct address *source, struct address *destination) {
  struct {
    struct iphdr ip;
    __be16 source, destination;
  } head;
  if (packet->protocol != bpf_htons(ETH_P_IP) || bpf_skb_load_bytes(packet, ETH_HLEN, &head, sizeof head)) return false;
  *source = (struct address){head.ip.saddr, head.source, head.ip.protocol};
  *destination = (struct address){head.ip.daddr, head.destination, head.ip.protocol};
  return head.ip.protocol == IPPROTO_TCP || head.ip.protocol == IPPROTO_UDP;
}

enum side { SOURCE, DESTINATION };

static __always_inline void rewrite(struct __sk_buff *packet, enum side side, struct address old, struct address new) {
  bool is_udp = old.protocol == IPPROTO_UDP;
  __u32 checksum = PORTS + (is_udp ? offsetof(struct udphdr, check) : offsetof(struct tcphdr, check));
  __u64 flags = is_udp ? BPF_F_MARK_MANGLED_0 : 0;
  bpf_l4_csum_replace(packet, checksum, old.ip, new.ip, flags | BPF_F_PSEUDO_HDR | sizeof new.ip);
  bpf_l4_csum_replace(packet, checksum, old.port, new.port, flags | sizeof new.port);
  bpf_l3_csum_replace(packet, IP_FIELD(check), old.ip, new.ip, sizeof new.ip);
  bpf_skb_store_bytes(packet, side == SOURCE ? IP_FIELD(saddr) : IP_FIELD(daddr), &new.ip, sizeof new.ip, 0);
  bpf_skb_store_bytes(packet, side == SOURCE ? PORTS : PORTS + sizeof new.port, &new.port, sizeof new.port, 0);
}

static __always_inline struct address with_ip(struct address address, __be32 ip) {
  address.ip = ip;
  return address;
}

// A flow keeps its backend for as long as the Service lists it.
static __always_inline struct address backend_for(const struct flow *flow, const struct backends *backends) {
  struct address *last = bpf_map_lookup_elem(&backend_of_flow, flow);
  for (__u32 slot = 0; last && slot < MAX_BACKENDS; slot++)
    if (slot < backends->count && backends->at[slot].ip == last->ip) return *last;
  return pick(backends, bpf_get_prandom_u32());
}

SEC("tc") int from_pod(struct __sk_buff *packet) {
  __u32 first = 0;
  struct config *mode = bpf_map_lookup_elem(&config, &first);
  struct flow flow;
  if (!mode || !parse(packet, &flow.client, &flow.server)) return TC_ACT_OK;

  struct backends *backends = mode->translate_packets ? bpf_map_lookup_elem(&services, &flow.server) : NULL;
  if (backends) {
    if (!backends->count) return TC_ACT_SHOT;
    struct flow translated = {flow.client, backend_for(&flow, backends)};
    bpf_map_update_elem(&backend_of_flow, &flow, &translated.server, BPF_ANY);
    bpf_map_update_elem(&service_of_flow, &translated, &flow.server, BPF_ANY);
    rewrite(packet, DESTINATION, flow.server, translated.server);
    flow = translated;
    if (flow.server.ip == flow.client.ip) rewrite(packet, SOURCE, flow.client, with_ip(flow.client, HAIRPIN_IP));
  } else if (flow.server.ip == HAIRPIN_IP) {
    rewrite(packet, DESTINATION, flow.server, with_ip(flow.server, flow.client.ip));
    flow.server.ip = flow.client.ip;
  }

  // Netfilter sees neither of the two redirects.
  struct endpoint *endpoint = bpf_map_lookup_elem(&endpoints, &flow.server.ip);
  if (endpoint && endpoint->link) {
    bpf_skb_store_bytes(packet, 0, endpoint->macs, sizeof endpoint->macs, 0);
    return bpf_redirect(endpoint->link, 0);
  }
  if (!endpoint && mode->uplink) return bpf_redirect_neigh(mode->uplink, NULL, 0, 0);
  packet->mark = FROM_POD_MARK;
  return TC_ACT_OK;
}

SEC("tc") int to_pod(struct __sk_buff *packet) {
  struct flow flow;
  if (!parse(packet, &flow.server, &flow.client)) return TC_ACT_OK;
  struct address *service = bpf_map_lookup_elem(&service_of_flow, &flow);
  if (service) rewrite(packet, SOURCE, flow.server, *service);
  return TC_ACT_OK;
}

char licence[] SEC("license") = "Apache-2.0";
