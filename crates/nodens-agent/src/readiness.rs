//! Whether this agent can be relied on, and if not, why.

use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use nodens_kube::Reflector;
use nodens_zone::Zone;

pub(crate) struct Readiness {
    zone: Arc<ArcSwap<Zone>>,
    reflector: Option<Reflector>,
    /// What the main loop has found.
    problems: ArcSwap<Vec<String>>,
}

impl Readiness {
    pub(crate) fn new(zone: Arc<ArcSwap<Zone>>, reflector: Option<Reflector>) -> Arc<Self> {
        Arc::new(Self {
            zone,
            reflector,
            problems: ArcSwap::from_pointee(vec!["starting".to_owned()]),
        })
    }

    pub(crate) fn set(&self, problems: Vec<String>) {
        self.problems.store(Arc::new(problems));
    }

    pub(crate) async fn synced(&self) {
        if let Some(reflector) = &self.reflector {
            reflector.synced().await;
        }
    }

    pub(crate) fn outage(&self) -> Option<Duration> {
        self.reflector.as_ref()?.outage()
    }

    pub(crate) fn is_synced(&self) -> bool {
        self.zone.load().is_synced()
    }

    pub(crate) fn since_contact(&self) -> Option<Duration> {
        self.reflector.as_ref()?.since_contact()
    }

    pub(crate) fn watch_problems(&self) -> Vec<String> {
        self.reflector
            .iter()
            .flat_map(Reflector::problems)
            .collect()
    }

    pub(crate) fn watch_imports(&self, is_wanted: bool) {
        if let Some(reflector) = &self.reflector {
            reflector.watch_imports(is_wanted);
        }
    }

    pub(crate) fn learn_node_zone(&self) {
        self.reflector.iter().for_each(Reflector::learn_node_zone);
    }

    pub(crate) fn import_problem(&self) -> Option<String> {
        self.reflector.as_ref()?.import_problem()
    }

    /// Empty when ready. Losing the API later does not count: the last snapshot serves.
    pub(crate) fn not_ready_reasons(&self) -> Vec<String> {
        let mut not_ready_reasons = Vec::new();
        if !self.is_synced() {
            not_ready_reasons.push("the first full list from the API has not arrived".to_owned());
            not_ready_reasons.extend(self.watch_problems());
        }
        not_ready_reasons.extend(self.problems.load().iter().cloned());
        not_ready_reasons
    }
}
