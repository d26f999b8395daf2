//! An API server behind a company's proxy.

use std::io::{self, BufRead as _, BufReader, Write as _};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::mpsc::{Receiver, channel};
use std::thread::spawn;

use crate::support::{ControlPlane, Launch, assert_has, loopback};

const API_SERVICE: (&str, &str) = ("kubernetes.default.svc A", "A 10.96.0.1");

/// A proxy that answers CONNECT, and leads to `server` whatever is asked for. It reports the head
/// of each request.
fn tunnel_to(server: SocketAddr) -> (SocketAddr, Receiver<String>) {
    let address = loopback(3128);
    let listener = TcpListener::bind(address).unwrap();
    let (report, heads) = channel();
    spawn(move || {
        for mut client in listener.incoming().flatten() {
            let lines = BufReader::new(&client).lines().map_while(Result::ok);
            let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            let _ = report.send(head.join("\n"));
            let server = TcpStream::connect(server).unwrap();
            client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").unwrap();
            let onward = (client.try_clone().unwrap(), server.try_clone().unwrap());
            for (mut from, mut to) in [onward, (server, client)] {
                spawn(move || io::copy(&mut from, &mut to));
            }
        }
    });
    (address, heads)
}

#[test]
#[ignore = "needs Kubernetes; scripts/test runs it"]
fn the_proxy_is_used_where_kubectl_would_use_it() {
    let plane = ControlPlane::shared();
    let (kubeconfig, server) = plane.kubeconfig_and_server();
    let (proxy, heads) = tunnel_to(server.parse().unwrap());
    let start = |kubeconfig: &str, no_proxy: &str| {
        Launch::new()
            .file("kubeconfig", kubeconfig)
            .flags("--kubeconfig kubeconfig")
            .env("HTTPS_PROXY", &format!("me:secret@{proxy}"))
            .env("NO_PROXY", no_proxy)
            .start()
    };

    start(&kubeconfig, "other.example,").expect(&[API_SERVICE]);
    assert!(heads.try_recv().is_err(), "loopback went through the proxy");

    // Only the proxy knows the way to this name.
    let remote = kubeconfig.replace(
        &server,
        "api.invalid:6443\n    tls-server-name: kubernetes.default.svc",
    );
    let agent = start(&remote, "other.example,");
    agent.expect(&[API_SERVICE]);
    assert_has(
        &heads.try_recv().unwrap(),
        &["CONNECT api.invalid:6443 ", "Basic bWU6c2VjcmV0"],
    );
    assert!(!agent.log().contains("secret"));

    let (own_proxy, heads) = tunnel_to(server.parse().unwrap());
    let with_own = kubeconfig.replace(
        &server,
        &format!("{server}\n    proxy-url: http://{own_proxy}"),
    );
    start(&with_own, "*").expect(&[API_SERVICE]);
    assert_has(&heads.try_recv().unwrap(), &[&format!("CONNECT {server} ")]);
}
