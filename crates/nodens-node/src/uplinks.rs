//! Which links are known to bring packets from other machines.
//!
//! The rules name these, and never the pods' links. So a pod that starts while the agent is dead
//! can ask, and so can one behind a kind of link that nobody has thought of.

/// These hand on what a network card or a tunnel has received. A network card itself has no kind.
const OUTWARD_KINDS: [&str; 13] = [
    "",
    "bond",
    "team",
    "vlan",
    "vxlan",
    "geneve",
    "ipip",
    "sit",
    "ip6tnl",
    "gre",
    "ip6gre",
    "wireguard",
    "xfrm",
];

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Uplink {
    pub name: String,
    /// An ipvlan pod shares this address, and the kernel hands its packets in through this link.
    pub mac: Option<[u8; 6]>,
}

/// A veth is a pod's link, except on a node that is itself a container. A bridge may have both
/// pods and the network card as its ports, so even a default route proves nothing there.
pub(crate) fn is_uplink(kind: &str, has_default_route: impl FnOnce() -> bool) -> bool {
    OUTWARD_KINDS.contains(&kind) || (kind == "veth" && has_default_route())
}

/// The kernel allows names that would end a string in a rule, or be a pattern there.
pub(crate) fn can_be_quoted(name: &str) -> bool {
    (name.bytes()).all(|byte| byte.is_ascii_graphic() && !b"\"\\*".contains(&byte))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_link_that_may_have_pods_behind_it_is_no_uplink() {
        for (kind, has_default_route, expected) in [
            ("", false, true),
            ("bond", false, true),
            ("vxlan", false, true),
            ("veth", true, true),
            ("veth", false, false),
            ("bridge", true, false),
            ("openvswitch", true, false),
            ("ipvlan", true, false),
            ("macvlan", true, false),
            ("netkit", false, false),
            ("tun", true, false),
        ] {
            assert_eq!(is_uplink(kind, || has_default_route), expected, "{kind}");
        }
    }

    #[test]
    fn a_name_stays_text() {
        let names = ["eth0.7", "wg-a_b;c", "a\"b", "eth*"];
        assert_eq!(names.map(can_be_quoted), [true, true, false, false]);
    }
}
