//! HAProxy finds its servers by DNS over UDP alone, and takes down those that a reply lacks.

use std::fs::{self, File};
use std::io::{self, Write as _};
use std::os::unix::net::UnixStream;
use std::process::Command;

use crate::support::{Launch, Process, eventually, headless, slice};

/// No server has a health check, so HAProxy sends them nothing.
const CONFIG: &str = "
global
  stats socket unix@haproxy.sock
  maxconn 10
defaults
  timeout connect 1s
  timeout client 1s
  timeout server 1s
  default-server init-addr none resolve-prefer ipv4
resolvers large
  nameserver nodens AGENT
  accepted_payload_size 8192
  timeout resolve 100ms
  hold valid 100ms
resolvers small
  nameserver nodens AGENT
  accepted_payload_size 1232
  timeout resolve 100ms
  hold valid 100ms
frontend unused
  bind unix@unused.sock
backend by_address
  server-template s 200 wide.shop.svc.cluster.local:80 resolvers large
backend by_srv
  server-template s 40 _peer._tcp.some.shop.svc.cluster.local resolvers large
backend truncated
  server-template s 40 _peer._tcp.cut.shop.svc.cluster.local resolvers small
";

#[test]
#[ignore = "needs haproxy; scripts/test runs it"]
fn haproxy_keeps_200_servers_by_address_and_40_by_srv() {
    let services = [("wide", 1, 200), ("some", 2, 40), ("cut", 3, 40)].map(|(name, net, count)| {
        headless(name) + &slice(name, 1, (1..=count).map(|n| format!("10.1.{net}.{n}")))
    });
    let agent = Launch::new().objects(&services.concat()).start();
    let path = |name| agent.dir.path().join(name);
    let config = CONFIG.replace("AGENT", &agent.address.to_string());
    fs::write(path("haproxy.cfg"), config).unwrap();
    let _haproxy = Process::spawn(
        Command::new("haproxy")
            .args(["-db", "-f", "haproxy.cfg"])
            .current_dir(&agent.dir)
            .stderr(File::create(path("haproxy.log")).unwrap()),
    );
    eventually("HAProxy has polled many times", || {
        agent.find_metric("nodens_dns_requests_total type=\"SRV\"") > Some(60)
    });

    let mut socket = UnixStream::connect(path("haproxy.sock")).unwrap();
    socket.write_all(b"show stat\n").unwrap();
    let stats = io::read_to_string(socket).unwrap();
    let in_service = |backend: &str| {
        let servers = stats
            .lines()
            .filter(|line| line.starts_with(&format!("{backend},s")));
        servers.filter(|line| line.contains(",no check,")).count()
    };
    assert_eq!(["by_address", "by_srv"].map(in_service), [200, 40]);
    assert!((10..40).contains(&in_service("truncated")), "{stats}");
    let log = fs::read_to_string(path("haproxy.log")).unwrap();
    assert!(log.contains("is UP"), "{log}");
    assert!(!log.contains("DOWN"), "{log}");
}
