//! What the Corefile has to do with an answer.

use nodens_cache::Via;
use nodens_resolve::{ServerConfig, Source};
use nodens_wire::Name;
use nodens_zone::Cause;

use crate::Trace;

pub(crate) const ACL: &str = "corefile-acl";

/// `cause` comes in as the zone's.
pub(crate) fn by_corefile(trace: &Trace, cause: &mut Option<Cause>, notes: &mut Vec<String>) {
    let is_stopped = matches!(trace.reply, Some((_, Source::Acl)));
    match &trace.corefile_line {
        Some(line) if is_stopped => {
            let why = format!("an acl does not let this query pass: {line}");
            *cause = Some(Cause::new(
                ACL,
                why,
                "change that list in CoreDNS's ConfigMap",
            ));
        }
        Some(line) => {
            notes.push(format!("the name goes to CoreDNS, since {line}"));
            cause.take_if(|_| matches!(trace.forwarded, Some((Via::Corefile, _))));
        }
        None => {}
    }
    let defaults = trace.config.corefile.iter().flat_map(|it| &it.defaults);
    for setting in defaults {
        let names_it = |text: &str| text.split([' ', ',', ':']).any(|word| word == setting.key);
        if (cause.as_ref()).is_some_and(|cause| names_it(&cause.why) || names_it(&cause.fix)) {
            let (key, line) = (setting.key, &setting.line);
            notes.push(format!("the setting {key} comes from the Corefile: {line}"));
        }
    }
}

/// For a name that some clients may not ask for, when the client is not known.
pub(crate) fn unjudged(config: &ServerConfig, name: &Name) -> Option<String> {
    let line = config.corefile.as_ref()?.rules.acl_for_some_clients(name)?;
    Some(format!(
        "{line}, which may stop some clients; give --pod to see what it does for one"
    ))
}
