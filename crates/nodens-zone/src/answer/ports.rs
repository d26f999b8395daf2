//! Which ports an SRV name stands for.

use crate::Port;
use crate::index::budget::Budget;

#[derive(Clone, Copy)]
pub(crate) enum PortFilter<'a> {
    All,
    /// The named ports of one protocol.
    Protocol(&'a [u8]),
    Named {
        name: &'a [u8],
        protocol: &'a [u8],
    },
}

impl PortFilter<'_> {
    fn passes(self, port: &Port) -> bool {
        let named_for = |protocol: &[u8]| {
            !port.name.is_empty() && port.protocol.as_str().as_bytes() == protocol
        };
        match self {
            Self::All => true,
            Self::Protocol(protocol) => named_for(protocol),
            Self::Named { name, protocol } => named_for(protocol) && port.name.as_bytes() == name,
        }
    }

    /// The numbers of the ports that pass. TCP and UDP often share one.
    pub(crate) fn numbers(self, ports: &[Port], budget: &Budget) -> impl Iterator<Item = u16> {
        budget
            .meter(ports.iter())
            .filter(move |port| self.passes(port))
            .map(|port| port.number)
    }

    /// From the first port that passes to the last, which spares each endpoint a search of the rest.
    pub(super) fn narrow<'p>(self, ports: &'p [Port], budget: &Budget) -> &'p [Port] {
        let passes = |port| self.passes(port);
        let first = budget.meter(ports.iter()).position(passes);
        let after = budget.meter(ports.iter().rev()).position(passes);
        first
            .zip(after)
            .map_or(&[], |(first, after)| &ports[first..ports.len() - after])
    }
}
