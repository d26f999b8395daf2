//! Why a client did not get a current answer.

use std::fmt;

use crate::{ExtendedError, Rcode};

/// Makes [`Reason`] from one table, so that no reason can lack a column.
macro_rules! reasons {
    ($($variant:ident => $label:literal, $rcode:expr, $extended:expr, $text:literal;)*) => {
        /// The cause of a failure, of a stale answer in place of one, or of no reply at all.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum Reason {
            $(#[doc = $text] $variant,)*
        }

        impl Reason {
            /// In the order of their discriminants.
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            /// Its name in metrics, logs and JSON.
            pub fn label(self) -> &'static str {
                match self {
                    $(Self::$variant => $label,)*
                }
            }

            /// The code of a reply that fails for this reason. `None` if no reply is sent.
            pub fn rcode(self) -> Option<Rcode> {
                match self {
                    $(Self::$variant => $rcode,)*
                }
            }

            fn extended_code(self) -> u16 {
                match self {
                    $(Self::$variant => $extended,)*
                }
            }

            /// Its text in a reply. The prefix sets it apart from an upstream's text.
            fn prefixed_text(self) -> &'static str {
                match self {
                    $(Self::$variant => concat!("nodens: ", $text),)*
                }
            }

            /// A few words for a person.
            pub fn text(self) -> &'static str {
                match self {
                    $(Self::$variant => $text,)*
                }
            }
        }
    };
}

const FORMERR: Option<Rcode> = Some(Rcode::FORMERR);
const SERVFAIL: Option<Rcode> = Some(Rcode::SERVFAIL);
const NOTIMP: Option<Rcode> = Some(Rcode::NOTIMP);
const REFUSED: Option<Rcode> = Some(Rcode::REFUSED);
const BADVERS: Option<Rcode> = Some(Rcode::BADVERS);
const DROPPED: Option<Rcode> = None;

// Extended DNS Errors (RFC 8914, 4).
const OTHER: u16 = 0;
const STALE_ANSWER: u16 = 3;
const NOT_READY: u16 = 14;
const BLOCKED: u16 = 15;
const PROHIBITED: u16 = 18;
const STALE_NXDOMAIN: u16 = 19;
const UNSUPPORTED: u16 = 21;
const NO_AUTHORITY: u16 = 22;
const NETWORK: u16 = 23;

reasons! {
    UpstreamTimeout => "upstream_timeout", SERVFAIL, NO_AUTHORITY, "no upstream replied in time";
    UpstreamSlow => "upstream_slow", SERVFAIL, NO_AUTHORITY, "the upstream has not replied yet";
    UpstreamUnreachable => "upstream_unreachable", SERVFAIL, NETWORK, "the upstream cannot be reached";
    UpstreamBadReply => "upstream_bad_reply", SERVFAIL, NETWORK, "the upstream's reply is unusable";
    UpstreamReferral => "upstream_referral", SERVFAIL, NO_AUTHORITY, "the upstream does not recurse";
    UpstreamFailed => "upstream_failed", SERVFAIL, OTHER, "the upstream failed on this name";
    UpstreamRefused => "upstream_refused", REFUSED, OTHER, "the upstream refused this name";
    UpstreamNotImplemented => "upstream_not_implemented", NOTIMP, UNSUPPORTED, "the upstream lacks this kind of query";
    UpstreamsDown => "upstreams_down", SERVFAIL, NO_AUTHORITY, "every upstream of the route is down";
    UpstreamRateLimit => "upstream_rate_limit", REFUSED, OTHER, "the client has had its share of the upstream's rate";
    NoUpstream => "no_upstream", SERVFAIL, NO_AUTHORITY, "the route has no upstream";
    ForwardingLoop => "forwarding_loop", SERVFAIL, OTHER, "the upstream leads back to nodens";
    LoopProbe => "loop_probe", REFUSED, OTHER, "nodens's own check for a loop came back";
    NoSocket => "no_socket", SERVFAIL, NETWORK, "nodens could not open a socket";
    NotSynced => "not_synced", SERVFAIL, NOT_READY, "not synced yet, and the cluster's DNS failed";
    SyncTimeout => "sync_timeout", SERVFAIL, NOT_READY, "not synced in time, and the cluster's DNS may not know this name";
    StaleSnapshot => "stale_snapshot", SERVFAIL, OTHER, "no contact with the API server for longer than max-stale";
    CnameLoop => "cname_loop", SERVFAIL, OTHER, "the CNAMEs loop, or their chain is too long";
    TooManyLookups => "too_many_lookups", SERVFAIL, OTHER, "the query needs too many upstream answers";
    TooManyInFlight => "too_many_in_flight", REFUSED, OTHER, "too many queries wait for upstreams";
    ClientLimit => "client_limit", REFUSED, OTHER, "too many of this client's queries wait for upstreams";
    RouteRefuses => "route_refuses", REFUSED, BLOCKED, "the route for this name is set to refuse";
    AclBlocks => "acl_blocks", REFUSED, BLOCKED, "an acl in the Corefile blocks this query";
    NotAllowed => "not_allowed", REFUSED, PROHIBITED, "the client is not in allow";
    ZoneTransfer => "zone_transfer", REFUSED, UNSUPPORTED, "zone transfers are not served";
    ForeignClass => "foreign_class", REFUSED, UNSUPPORTED, "only class IN is served";
    Malformed => "malformed", FORMERR, OTHER, "the query is malformed";
    NotImplemented => "not_implemented", NOTIMP, UNSUPPORTED, "this kind of message is not served";
    EdnsVersion => "edns_version", BADVERS, UNSUPPORTED, "only EDNS version 0 is served";
    AclDrops => "acl_drops", DROPPED, OTHER, "an acl in the Corefile drops this query";
    NotAQuery => "not_a_query", DROPPED, OTHER, "the message is a response, or shorter than a header";
    SendFailed => "send_failed", DROPPED, OTHER, "the reply could not be sent";
    QueueFull => "queue_full", DROPPED, OTHER, "the socket's queue was full";
    TooManyConnections => "too_many_connections", DROPPED, OTHER, "too many TCP connections are open";
    NotReading => "not_reading", DROPPED, OTHER, "the client does not take its TCP replies";
    OverShare => "over_share", DROPPED, OTHER, "the client has had its share of a busy worker";
    SendBufferFull => "send_buffer_full", DROPPED, OTHER, "earlier replies still wait for this client's link";
}

impl Reason {
    /// Whether an upstream itself gave the failing code.
    pub fn is_upstreams_reply(self) -> bool {
        matches!(
            self,
            Self::UpstreamFailed | Self::UpstreamRefused | Self::UpstreamNotImplemented
        )
    }

    /// Whether no upstream of the route gave a reply that could be used.
    pub fn is_unreachable_upstream(self) -> bool {
        matches!(
            self,
            Self::UpstreamTimeout
                | Self::UpstreamSlow
                | Self::UpstreamUnreachable
                | Self::UpstreamBadReply
                | Self::UpstreamsDown
                | Self::ForwardingLoop
        )
    }

    /// The Extended DNS Error for a reply with `rcode`. NOERROR and NXDOMAIN mean a stale answer.
    pub fn extended_error(self, rcode: Rcode) -> ExtendedError<'static> {
        let code = match rcode {
            Rcode::NOERROR => STALE_ANSWER,
            Rcode::NXDOMAIN => STALE_NXDOMAIN,
            _ => self.extended_code(),
        };
        ExtendedError {
            code,
            text: self.prefixed_text(),
        }
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.text())
    }
}
