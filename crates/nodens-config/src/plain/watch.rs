//! What is watched through the API.

use std::time::Duration;

use nodens_zone::Id;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct WatchOptions {
    pub slices: Slices,
    /// The node whose Pods are watched too, if any.
    pub pods_on: Option<String>,
    /// The longest that one watch request lasts.
    pub timeout: Duration,
    /// The first lists begin at a random moment within this time.
    pub list_spread: Duration,
}

/// The EndpointSlices that are watched.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Slices {
    All,
    /// Those that may belong to a headless Service.
    Headless,
    Of(Id),
    None,
}
