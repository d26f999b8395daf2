//! How much clients may ask at once.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limit {
    pub total: usize,
    pub per_client: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// Queries that wait for an upstream.
    pub in_flight: Limit,
    pub tcp_connections: Limit,
}
