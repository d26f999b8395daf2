//! A watch that lasts minutes, over a connection that dies without a word.

use std::io::{Read as _, Write as _};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::spawn;
use std::time::{Duration, Instant};

use crate::support::{ControlPlane, Launch, eventually, loopback};

/// Like a load balancer that has lost its back end, it goes on acknowledging what it is sent.
fn load_balancer(server: SocketAddr) -> (SocketAddr, Arc<AtomicBool>) {
    let address = loopback(6443);
    let listener = TcpListener::bind(address).unwrap();
    let is_lost = Arc::new(AtomicBool::new(false));
    let shared = Arc::clone(&is_lost);
    spawn(move || {
        for client in listener.incoming().flatten() {
            let Ok(server) = TcpStream::connect(server) else {
                continue;
            };
            let onward = (client.try_clone().unwrap(), server.try_clone().unwrap());
            for (mut from, mut to) in [onward, (server, client)] {
                let is_lost = Arc::clone(&shared);
                spawn(move || {
                    let mut buffer = [0; 16 << 10];
                    while let Ok(len @ 1..) = from.read(&mut buffer) {
                        if !is_lost.load(Relaxed) {
                            let _ = to.write_all(&buffer[..len]);
                        }
                    }
                });
            }
        }
    });
    (address, is_lost)
}

#[test]
#[ignore = "needs Kubernetes; scripts/test runs it"]
fn silence_is_noticed_by_a_ping_long_before_the_watch_would_end() {
    let plane = ControlPlane::shared();
    let (kubeconfig, server) = plane.kubeconfig_and_server();
    let (front, is_lost) = load_balancer(server.parse().unwrap());
    let through = format!("{front}\n    tls-server-name: kubernetes.default.svc");
    let start = Instant::now();
    let agent = Launch::new()
        .file("kubeconfig", kubeconfig.replace(&server, &through))
        .flags("--kubeconfig kubeconfig")
        .start();
    let watches = "nodens_kubernetes_rest_client_requests_total verb=\"watch\"";
    eventually("all three are watched", || {
        agent.find_metric(watches) == Some(3)
    });
    is_lost.store(true, Relaxed);
    drop(plane);
    agent.await_log("a ping got no reply");
    // The ping goes after 30 s of silence, and its reply may take as long again.
    assert!(start.elapsed() >= Duration::from_mins(1));
}
