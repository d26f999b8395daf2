//! Gathering what `nodens status` and `check-config` show of a running agent.

use std::collections::{BTreeMap, VecDeque};
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use nodens_config::CorefileState;
use nodens_forward::Forwarder;
use nodens_node::NodeFindings;
use nodens_server::Totals;
use parking_lot::Mutex;

use crate::protocol::Restarts;
use crate::readiness::Readiness;
use crate::sandbox::Sandbox;
use nodens_control::status::{AgentStatus, CorefileStatus, RunningSettings};

const SAMPLE_INTERVAL: Duration = Duration::from_secs(10);
const SAMPLES: usize = 7;
/// A dead resolver of each of thousands of routes would bury the other problems.
const MAX_REPORTED_UPSTREAMS: usize = 5;

/// What only the main loop and the supervisor know.
#[derive(Default)]
pub(crate) struct StatusBoard {
    pub settings: Mutex<RunningSettings>,
    pub corefile: Mutex<Option<CorefileState>>,
    /// `None` without `--node-setup`.
    pub node: Mutex<Option<NodeFindings>>,
    pub redirect_problem: Mutex<Option<String>>,
    pub traffic: Mutex<Traffic>,
    pub restarts: Mutex<Option<Restarts>>,
    pub supervisor_metrics: Mutex<String>,
    sandbox_warning: OnceLock<&'static str>,
}

/// The server's counts over the last minute.
#[derive(Default)]
pub(crate) struct Traffic(VecDeque<(Instant, Totals)>);

impl Traffic {
    pub(crate) fn sample(&mut self, now: Instant, totals: impl FnOnce() -> Totals) {
        let last = self.0.back();
        if last.is_none_or(|(at, _)| *at + SAMPLE_INTERVAL <= now) {
            if self.0.len() == SAMPLES {
                self.0.pop_front();
            }
            self.0.push_back((now, totals()));
        }
    }

    /// Queries a second, and the share of them that failed.
    #[expect(clippy::cast_precision_loss, reason = "a minute's counts are small")]
    fn rates(&self, now: Instant, totals: Totals) -> (f64, f64) {
        let (since, before) = self.0.front().copied().unwrap_or((now, totals));
        let queries = totals.queries.saturating_sub(before.queries) as f64;
        let failures = totals.failures.saturating_sub(before.failures) as f64;
        let seconds = (now - since).as_secs_f64();
        (queries / seconds.max(1.0), failures / queries.max(1.0))
    }
}

impl StatusBoard {
    pub(crate) fn show_sandbox(&self, sandbox: &Sandbox) {
        tracing::info!(
            root = sandbox.is_root,
            landlock = sandbox.has_landlock,
            "the server is in its sandbox"
        );
        if sandbox.is_root {
            let warning = "the server still runs as root, though with no capabilities; to let it change its user, add SETUID, SETGID and KILL to the container's capabilities";
            tracing::warn!("{warning}");
            self.sandbox_warning.get_or_init(|| warning);
        }
    }

    fn own_warnings(&self) -> impl Iterator<Item = String> {
        let restarts = self.restarts.lock().clone().map(
            |Restarts {
                 count,
                 last_at,
                 last_cause,
             }| {
                let at = humantime::format_rfc3339_seconds(last_at);
                format!("restarts of the server: {count}; the last time, at {at}, it {last_cause}")
            },
        );
        restarts
            .into_iter()
            .chain(self.sandbox_warning.get().map(ToString::to_string))
    }

    pub(crate) fn status(
        &self,
        readiness: &Readiness,
        forwarder: &Forwarder,
        totals: Totals,
    ) -> AgentStatus {
        let mut problems = readiness.not_ready_reasons();
        let ready = problems.is_empty();
        if readiness.is_synced() {
            problems.extend(readiness.watch_problems());
            problems.extend(readiness.import_problem());
        }
        let settings = self.settings.lock();
        let refusal = settings.refusal.iter();
        problems.extend(refusal.map(|cause| format!("new settings are refused: {cause}")));
        let corefile = self.corefile.lock().clone();
        problems.extend(corefile.as_ref().and_then(CorefileState::problem));
        problems.extend(self.redirect_problem.lock().clone());
        let node = self.node.lock().clone();
        let fails_open = node.as_ref().map(|node| node.fail_open.is_empty());
        let node = node.unwrap_or_default();
        problems.extend(node.fail_open.into_iter().chain(node.take_service));

        let mut upstreams = BTreeMap::new();
        for upstream in forwarder.upstreams() {
            let fault: &mut Option<_> = upstreams.entry(upstream.target.to_string()).or_default();
            *fault = fault.take().or(upstream.fault);
        }
        let down: Vec<_> = (upstreams.iter())
            .filter_map(|(target, fault)| Some(format!("{target} is down: {}", fault.as_ref()?)))
            .collect();
        let upstreams_up = upstreams.len() - down.len();
        problems.extend(down.into_iter().take(MAX_REPORTED_UPSTREAMS));

        let (queries_per_second, failure_share) = self.traffic.lock().rates(Instant::now(), totals);
        AgentStatus {
            version: env!("CARGO_PKG_VERSION").to_owned(),
            ready,
            synced: readiness.is_synced(),
            seconds_since_contact: readiness.since_contact().map(|since| since.as_secs()),
            settings_digest: settings.digest.clone(),
            corefile: corefile.map(|state| CorefileStatus {
                path: state.path.display().to_string(),
                digest: state.digest.map(|digest| format!("{digest:016x}")),
            }),
            fails_open,
            upstreams: upstreams.len(),
            upstreams_up,
            queries_per_second,
            failure_share,
            problems,
            warnings: self.own_warnings().chain(node.warnings).collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rates_are_those_of_the_last_minute() {
        let start = Instant::now();
        // A thousand a second for a minute, all failing. Then 100 a second, of which 25 fail.
        let totals = |second: u64| Totals {
            queries: 1000 * second.min(60) + 100 * second.saturating_sub(60),
            failures: 1000 * second.min(60) + 25 * second.saturating_sub(60),
        };
        let mut traffic = Traffic::default();
        assert_eq!(traffic.rates(start, totals(0)), (0.0, 0.0));
        for second in 0..=125 {
            traffic.sample(start + Duration::from_secs(second), || totals(second));
        }
        let end = start + Duration::from_secs(125);
        assert_eq!(traffic.rates(end, totals(125)), (100.0, 0.25));
    }
}
