//! The sandbox, seen from inside. It binds a whole process, so the test runs itself in another.

use std::fs::{self, File};
use std::net::{TcpListener, UdpSocket};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt as _;
use std::process::Command;

use nix::sched::{CloneFlags, unshare};
use nix::sys::signal::kill;
use nix::sys::socket::{AddressFamily, SockFlag, SockProtocol, SockType, socket};
use nix::unistd::getppid;
use nodens_config::{LOCAL_V4, NodeConfig};
use nodens_metrics::Registry;
use nodens_node::{Node, Role};

use super::*;

fn can_open(family: AddressFamily, kind: SockType, protocol: Option<SockProtocol>) -> bool {
    socket(family, kind, SockFlag::empty(), protocol).is_ok()
}

/// Each is done as root first, which shows that it fails only because of the sandbox.
fn attempts(folder: &Path) -> Vec<(&'static str, bool)> {
    let config = NodeConfig {
        listen: vec![(LOCAL_V4, 53).into()],
        cluster_domain: "cluster.local".to_owned(),
        ..NodeConfig::default()
    };
    let set_up = Node::new(&mut Registry::default(), &config).reconcile(&config, &[], Role::Owner);
    let removed = nodens_node::teardown().is_ok_and(|removed| !removed.is_empty());
    let secret = folder.join("secret");
    vec![
        ("add an address and rules", set_up.errors.is_empty()),
        ("remove them", removed),
        (
            "open netfilter",
            can_open(
                AddressFamily::Netlink,
                SockType::Raw,
                Some(SockProtocol::NetlinkNetFilter),
            ),
        ),
        (
            "open a raw socket",
            can_open(AddressFamily::Inet, SockType::Raw, Some(SockProtocol::Udp)),
        ),
        (
            "open a packet socket",
            can_open(AddressFamily::Packet, SockType::Datagram, None),
        ),
        (
            "open a Unix socket",
            can_open(AddressFamily::Unix, SockType::Stream, None) || UnixStream::pair().is_ok(),
        ),
        ("bind port 53", UdpSocket::bind("0.0.0.0:53").is_ok()),
        ("listen", TcpListener::bind("0.0.0.0:0").is_ok()),
        ("run a program", Command::new("true").status().is_ok()),
        (
            "become another program",
            Command::new("/none").exec().kind() == std::io::ErrorKind::NotFound,
        ),
        ("signal its supervisor", kill(getppid(), None).is_ok()),
        ("outlive its supervisor", prctl::set_pdeathsig(None).is_ok()),
        (
            "make a namespace",
            unshare(CloneFlags::CLONE_NEWUTS).is_ok(),
        ),
        (
            "become root",
            setresuid(0.into(), 0.into(), 0.into()).is_ok(),
        ),
        ("read root's file", File::open(secret).is_ok()),
    ]
}

#[test]
#[ignore = "needs root; scripts/test runs it"]
fn the_sandbox_denies_all_control_of_the_node() {
    const FOLDER: &str = "NODENS_TEST_FOLDER";
    let Some(folder) = std::env::var_os(FOLDER).map(PathBuf::from) else {
        let folder = tempfile::tempdir().unwrap();
        let script = "ip link set lo up; chmod 777 $0; (umask 077; touch $0/secret); touch $0/public; exec \"$@\"";
        let inside = Command::new("unshare")
            .args(["--net", "sh", "-ec", script])
            .args([folder.path(), &std::env::current_exe().unwrap()])
            .args(["--ignored", "--nocapture", "the_sandbox_denies"])
            .env(FOLDER, folder.path())
            .output()
            .unwrap();
        let shown = String::from_utf8_lossy(&[inside.stdout, inside.stderr].concat()).into_owned();
        assert!(
            inside.status.success() && shown.contains("1 passed"),
            "{shown}"
        );
        return;
    };
    for (attempt, works) in attempts(&folder) {
        assert!(works, "even root cannot {attempt}");
    }
    // The test harness has a thread of its own.
    assert!(enter().is_err());
    let sandbox = enter_with_this_thread().unwrap();
    assert!(!sandbox.is_root);
    for (attempt, works) in attempts(&folder) {
        assert!(!works, "the server can {attempt}");
    }
    assert_eq!(
        File::open(folder.join("public")).is_err(),
        sandbox.has_landlock
    );
    assert_eq!(
        fs::write(folder.join("new"), "").is_err(),
        sandbox.has_landlock
    );

    // What it needs.
    assert!(UdpSocket::bind("127.0.0.1:0").is_ok());
    assert!(fs::read_to_string("/proc/self/status").is_ok());
    assert!(std::thread::spawn(|| ()).join().is_ok());
}
