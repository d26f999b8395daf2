//! Asking the cluster's DNS about a name that nodens has no record for. Its Corefile may have a rule
//! for the name.

use std::sync::Arc;
use std::time::Duration;

use nodens_cache::Via;
use nodens_forward::{Caller, Forwarder};
use nodens_wire::Question;

use super::diagnose::{answers, verdict};
use nodens_control::explanation::{Explanation, Verdict};

/// How long to wait for the cluster's DNS, for each name of a search path.
const CLUSTER_DNS_TIMEOUT: Duration = Duration::from_secs(1);

pub(super) async fn cross_check(
    forwarder: &Arc<Forwarder>,
    question: &Question,
    explanation: &mut Explanation,
) {
    let route = forwarder.report(question, Via::ClusterDns);
    if !matches!(explanation.verdict, Verdict::Nxdomain | Verdict::Nodata)
        || route.is_none_or(|route| route.upstreams.is_empty())
    {
        return;
    }
    let asking = forwarder.resolve(question, Via::ClusterDns, Caller::default());
    let served = tokio::time::timeout(CLUSTER_DNS_TIMEOUT, asking).await.ok();
    let answer = served.as_ref().map(nodens_cache::Served::answer);
    match answer.map(|answer| (verdict(answer, question), answer)) {
        Some((Verdict::Resolves, answer)) => {
            let records = answers(answer, question).map(|record| record.to_string());
            explanation.cluster_dns = records.collect();
        }
        Some((Verdict::Nxdomain | Verdict::Nodata, _)) => {
            let note = "the cluster's DNS denies it too";
            explanation.notes.push(note.to_owned());
        }
        _ => {
            let note = "the cluster's DNS was asked too, and gave no answer";
            explanation.notes.push(note.to_owned());
        }
    }
}
