//! Why an SRV name does not exist.

use super::cause::{Cause, list, text};
use super::endpoints;
use crate::answer::endpoints::Endpoints;

pub(super) fn why_no_port(all: Endpoints<'_, '_>, name: Option<&[u8]>, protocol: &[u8]) -> Cause {
    let headless = all.service.is_headless();
    if headless && all.live_slices().next().is_none() {
        return endpoints::why_none_served(all);
    }
    let id = &all.service.id;
    let protocol = text(protocol);
    let ports: Vec<_> = if headless {
        all.live_slices()
            .flat_map(|slice| all.budget.meter(slice.ports.iter()))
            .collect()
    } else {
        all.service.ports.iter().collect()
    };
    if let Some(port) = ports
        .iter()
        .find(|port| port.name.is_empty() && port.protocol.as_str() == protocol)
    {
        let itself = all
            .name(None)
            .map(|name| name.to_string())
            .unwrap_or_default();
        return Cause::new(
            "unnamed-port",
            format!(
                "port {} of {id} is unnamed, and only a named port has an SRV name",
                port.number
            ),
            format!("give the port a name, or ask for the SRV records of {itself}"),
        );
    }
    let named = list(
        ports
            .iter()
            .filter(|port| !port.name.is_empty())
            .map(|port| format!("_{}._{}", port.name, port.protocol.as_str())),
    );
    let wanted = name.map_or_else(
        || "named port".to_owned(),
        |name| format!("port named {}", text(name)),
    );
    let fix = if named.is_empty() {
        "add a named port to the Service".to_owned()
    } else {
        format!("it has {named}")
    };
    Cause::new(
        "no-such-port",
        format!("{id} has no {wanted} for {protocol}"),
        fix,
    )
}
