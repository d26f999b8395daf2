//! The memory to request, and how far to spread the first lists. `docs/performance.md` has the figures.

/// In the cluster that was measured.
const PODS_PER_SERVICE: u64 = 15;
const SPARE_API_CORES: u64 = 2;

fn weight(services: u64, pods: u64) -> u64 {
    services.max(pods / PODS_PER_SERVICE)
}

/// Whether the slices of every Service, for every node, would weigh on the API server.
pub(super) fn is_large(nodes: u64, services: u64, pods: u64) -> bool {
    nodes >= 500 || weight(services, pods) >= 2000
}

pub(super) fn memory_mib(services: u64, pods: u64) -> u64 {
    (24 + weight(services, pods) * 23 / 10_000).next_multiple_of(16)
}

/// With `watch: headless`, one node's lists cost the API server under 0.45 s for each 10,000 Services.
pub(super) fn list_spread_seconds(nodes: u64, services: u64, pods: u64) -> u64 {
    nodes * weight(services, pods) * 45 / 1_000_000 / SPARE_API_CORES
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_figures_are_those_of_the_docs() {
        let memory = [1000, 10_000, 100_000].map(|services| memory_mib(services, 0));
        assert_eq!(memory, [32, 48, 256]);
        assert_eq!(memory_mib(10, 150_000), 48);
        assert_eq!(list_spread_seconds(5000, 10_000, 0), 1125);
        assert!(is_large(500, 0, 0) && is_large(3, 2000, 0) && is_large(3, 0, 30_000));
        assert!(!is_large(499, 1999, 29_999));
        assert_eq!(list_spread_seconds(3, 50, 200), 0);
    }
}
