//! The types of record that the zone makes.

use nodens_wire::Type;

use crate::variants::enum_with_all;

enum_with_all! {
    /// Every match on it is exhaustive, so the compiler leads the way to add one. ANY is answered
    /// with the first of them that the name has.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub(crate) enum RecordType {
        A,
        Aaaa,
        Srv,
        Ptr,
        Txt,
        Soa,
        Ns,
    }
}

impl RecordType {
    #[inline]
    pub(crate) fn on_wire(self) -> Type {
        match self {
            Self::A => Type::A,
            Self::Aaaa => Type::AAAA,
            Self::Srv => Type::SRV,
            Self::Ptr => Type::PTR,
            Self::Txt => Type::TXT,
            Self::Soa => Type::SOA,
            Self::Ns => Type::NS,
        }
    }

    /// Whether a Service's own name can have one, so that `compare` asks for it there.
    pub(crate) fn is_at_services(self) -> bool {
        match self {
            Self::A | Self::Aaaa | Self::Srv => true,
            Self::Ptr | Self::Txt | Self::Soa | Self::Ns => false,
        }
    }
}
