//! `acl`, where it treats all clients alike, or lets some networks in and refuses the rest.

use super::{Directive, Draft, Effect, Intercept, Plugins, Read, Zones};

pub(crate) struct AllowList<'a> {
    pub directive: &'a Directive,
    pub zones: Zones,
    pub networks: Vec<String>,
}

const NO_EQUIVALENT: &str =
    "nodens can refuse a zone, empty its AAAA, or refuse all but some networks";

/// A line such as `block type AAAA net 10.0.0.0/8`. An empty list stands for all.
struct Policy {
    action: String,
    types: Vec<String>,
    networks: Vec<String>,
}

impl Policy {
    fn read(line: &Directive) -> Option<Self> {
        let (mut types, mut networks) = (Vec::new(), Vec::new());
        let mut section = None;
        for word in line.lower_case().words().into_iter().skip(1) {
            match word {
                "type" => section = Some(&mut types),
                "net" => section = Some(&mut networks),
                _ => section.as_mut()?.push(word.to_owned()),
            }
        }
        for list in [&mut types, &mut networks] {
            if list.iter().any(|word| word == "*") {
                list.clear();
            }
        }
        Some(Self {
            action: line.name(),
            types,
            networks,
        })
    }

    fn is_for_all(&self, action: &str, types: &[&str]) -> bool {
        self.action == action && self.types == types && self.networks.is_empty()
    }
}

pub(super) fn read<'a>(
    directive: &'a Directive,
    zones: &Zones,
    plugins: &mut Plugins<'a>,
    draft: &mut Draft<'a>,
) -> Read<()> {
    let zones = draft.zones(&directive.arguments(), zones)?;
    let policies: Option<Vec<_>> = directive.block.iter().map(Policy::read).collect();
    let policies = policies.ok_or(NO_EQUIVALENT)?;
    let meets = |inner: &Zones, outer| inner.iter().any(|zone| zone.is_in(outer));
    let mut allowed = plugins.allow_lists.iter().map(|list| &list.zones);
    if allowed.any(|earlier| meets(earlier, &zones) || meets(&zones, earlier)) {
        return Err("an earlier acl decides some of its names");
    }
    let effect = match &policies[..] {
        [first, ..] if first.is_for_all("block", &[]) => Effect::Block("refuse"),
        [only] if only.is_for_all("filter", &["aaaa"]) => Effect::NoAaaa,
        [allowed @ .., last] if last.is_for_all("block", &[]) => {
            let mut networks = Vec::new();
            for policy in allowed {
                if policy.action != "allow"
                    || !policy.types.is_empty()
                    || policy.networks.is_empty()
                {
                    return Err(NO_EQUIVALENT);
                }
                networks.extend_from_slice(&policy.networks);
            }
            networks.sort();
            plugins.allow_lists.push(AllowList {
                directive,
                zones,
                networks,
            });
            return Ok(());
        }
        _ => return Err(NO_EQUIVALENT),
    };
    (plugins.intercepts).extend(Intercept::each(directive, &zones, &effect));
    Ok(())
}
