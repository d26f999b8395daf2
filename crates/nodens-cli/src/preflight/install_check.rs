//! What the chart runs before an install or an upgrade: the test of the policies, for its own values.

use serde_json::Value;

use super::policies::{self, Agent, Check};
use super::report::{Level, Report};
use super::survey::Survey;
use super::{agent_pod, listen};
use crate::objects::{items, text};

/// The chart has decided `redirect`, and adds `searchShortcut`.
pub(super) fn check(survey: &Survey, values: Value) -> Report {
    let mut report = Report::new();
    let cluster_ips = survey.dns_addresses();
    let is_in_a_pod = values["network"] == "pod";
    let given =
        items(&values["listen"]).flat_map(|it| text(it).parse::<nodens_config::ServerAddress>());
    let mut addresses: Vec<_> = given.map(|address| address.0.ip()).collect();
    if addresses.is_empty() {
        addresses.extend(cluster_ips.iter().map(listen::usual_address));
    }
    let takes = values["takeClusterIP"] == true;
    addresses.extend(cluster_ips.iter().filter(|_| takes));
    // What agents or a node cache serve on every node already does not change.
    let held = listen::served_everywhere(survey);
    addresses.retain(|address| !held.contains(address));
    let moves_pods = if is_in_a_pod {
        values["redirect"] == true && !listen::is_redirected(survey)
    } else {
        addresses
            .iter()
            .any(|address| cluster_ips.contains(address))
    };

    if moves_pods || !is_in_a_pod && !addresses.is_empty() {
        let agent = if is_in_a_pod {
            Agent::InAPod(agent_pod::from_values(&values, ""))
        } else {
            Agent::OnTheNode(addresses)
        };
        Check::new(survey, &agent).report(Level::Harm, "the agent", &mut report);
    }
    if moves_pods && report.count(Level::Unchecked) > 0 {
        let text = "these values move running pods to the agents, and not every network policy could be checked";
        report.say(Level::Harm, "values", text);
    }
    policies::check_search_shortcut(survey, values["searchShortcut"] == true, &mut report);
    if report.count(Level::Harm) > 0 {
        report.say(
            Level::Change,
            "values",
            "to install all the same, set acceptPolicyHarm=true",
        );
    }
    report.values = values;
    report
}
