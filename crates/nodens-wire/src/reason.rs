//! Why a client did not get a current answer.

use std::fmt;

use crate::Rcode;

/// Makes [`Reason`] from one table, so that no reason can lack a column.
macro_rules! reasons {
    ($($variant:ident => $label:literal, $rcode:expr, $text:literal;)*) => {
        /// The cause of a failure, of a stale answer in place of one, or of no reply at all.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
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

reasons! {
    UpstreamTimeout => "upstream_timeout", SERVFAIL, "no upstream replied in time";
    UpstreamSlow => "upstream_slow", SERVFAIL, "the upstream has not replied yet";
    UpstreamUnreachable => "upstream_unreachable", SERVFAIL, "the upstream cannot be reached";
    UpstreamBadReply => "upstream_bad_reply", SERVFAIL, "the upstream's reply is unusable";
    UpstreamReferral => "upstream_referral", SERVFAIL, "the upstream does not recurse";
    UpstreamFailed => "upstream_failed", SERVFAIL, "the upstream failed on this name";
    UpstreamRefused => "upstream_refused", REFUSED, "the upstream refused this name";
    UpstreamNotImplemented => "upstream_not_implemented", NOTIMP, "the upstream lacks this kind of query";
    UpstreamsDown => "upstreams_down", SERVFAIL, "every upstream of the route is down";
    NoUpstream => "no_upstream", SERVFAIL, "the route has no upstream";
    ForwardingLoop => "forwarding_loop", SERVFAIL, "the upstream leads back to nodens";
    LoopProbe => "loop_probe", REFUSED, "nodens's own check for a loop came back";
    NoSocket => "no_socket", SERVFAIL, "nodens could not open a socket";
    NotSynced => "not_synced", SERVFAIL, "not synced yet, and the cluster's DNS failed";
    CnameLoop => "cname_loop", SERVFAIL, "the CNAMEs loop, or their chain is too long";
    TooManyLookups => "too_many_lookups", SERVFAIL, "the query needs too many upstream answers";
    TooManyInFlight => "too_many_in_flight", REFUSED, "too many queries wait for upstreams";
    ClientLimit => "client_limit", REFUSED, "too many of this client's queries wait for upstreams";
    NotAllowed => "not_allowed", REFUSED, "the client is not in allow";
    ZoneTransfer => "zone_transfer", REFUSED, "zone transfers are not served";
    ForeignClass => "foreign_class", REFUSED, "only class IN is served";
    Malformed => "malformed", FORMERR, "the query is malformed";
    NotImplemented => "not_implemented", NOTIMP, "this kind of message is not served";
    EdnsVersion => "edns_version", BADVERS, "only EDNS version 0 is served";
    NotAQuery => "not_a_query", DROPPED, "the message is a response, or shorter than a header";
    SendFailed => "send_failed", DROPPED, "the reply could not be sent";
    QueueFull => "queue_full", DROPPED, "the socket's queue was full";
    TooManyConnections => "too_many_connections", DROPPED, "too many TCP connections are open";
    NotReading => "not_reading", DROPPED, "the client does not take its TCP replies";
    OverShare => "over_share", DROPPED, "the client has had its share of a busy worker";
    SendBufferFull => "send_buffer_full", DROPPED, "the socket has no room for a large reply";
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.text())
    }
}
