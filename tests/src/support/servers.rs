//! Real DNS servers, on loopback.

use std::fs;
use std::net::SocketAddr;
use std::process::{Command, Stdio};

use tempfile::TempDir;

use super::{Client, Process, eventually, loopback, query, run, sh};

pub(crate) struct Server {
    pub address: SocketAddr,
    _process: Process,
    pub dir: TempDir,
}

impl Server {
    /// `command` is run in `dir`. It is ready when it takes a TCP connection.
    pub(crate) fn start(address: SocketAddr, dir: TempDir, command: &str) -> Self {
        let mut shell = Command::new("bash");
        shell
            .current_dir(&dir)
            .args(["-c", &format!("exec {command}")])
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        let process = Process::spawn(&mut shell);
        eventually(&format!("{command} listens"), || {
            Client::new(address).connect().is_ok()
        });
        Self {
            address,
            _process: process,
            dir,
        }
    }

    /// nsd, with the signed zone `signed.test`: `www` has one address and `wide` has 200.
    pub(crate) fn nsd() -> Self {
        let address = loopback(1054);
        let dir = TempDir::new().unwrap();
        let wide = (1..=200)
            .map(|n| format!("wide A 192.0.2.{n}\n"))
            .collect::<Vec<_>>()
            .concat();
        fs::write(dir.path().join("zone"), format!("$ORIGIN signed.test.\n$TTL 300\n@ SOA ns admin 1 1 1 1 60\n@ NS ns\nns A 192.0.2.53\nwww A 192.0.2.80\n{wide}")).unwrap();
        let sign = "ldns-signzone zone $(ldns-keygen -a RSASHA256 -b 2048 signed.test)";
        run(
            Command::new("bash").current_dir(&dir).args(["-c", sign]),
            "",
        );
        let config = format!(
            "server:\n ip-address: {}@1054\n username: \"\"\n pidfile: \"\"\n database: \"\"\n xfrdfile: \"\"\n zonelistfile: \"\"\n \
             xfrdir: .\n zonesdir: .\nremote-control:\n control-enable: no\nzone:\n name: signed.test\n zonefile: zone.signed\n",
            address.ip()
        );
        fs::write(dir.path().join("nsd.conf"), config).unwrap();
        let server = Self::start(address, dir, "nsd -d -c nsd.conf");
        Client::new(address).tcp(&query("www.signed.test. A"));
        server
    }

    /// unbound, on TLS alone, as `dns.test` under the authority `ca.pem`. Every name in
    /// `secure.test` has the address 192.0.2.85.
    pub(crate) fn unbound() -> Self {
        let address = loopback(1853);
        let dir = TempDir::new().unwrap();
        sh(&format!(
            "cd {}; new='openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2'
             for ca in ca other; do $new -keyout $ca.key -out $ca.pem -subj /CN=$ca; done
             $new -keyout dns.key -out dns.pem -subj /CN=dns.test -CA ca.pem -CAkey ca.key \
               -addext basicConstraints=CA:FALSE -addext subjectAltName=DNS:dns.test",
            dir.path().display()
        ));
        let config = format!(
            "server:\n interface: {}@1853\n tls-port: 1853\n tls-service-key: dns.key\n tls-service-pem: dns.pem\n do-udp: no\n \
             username: \"\"\n chroot: \"\"\n directory: .\n pidfile: \"\"\n use-syslog: no\n module-config: iterator\n \
             local-zone: . refuse\n local-zone: secure.test redirect\n local-data: \"secure.test A 192.0.2.85\"\n",
            address.ip()
        );
        fs::write(dir.path().join("unbound.conf"), config).unwrap();
        Self::start(address, dir, "unbound -d -c unbound.conf")
    }
}
