//! A Corefile as a settings file, with all else as its comments.

use std::fmt::Write as _;

use nodens_config::{is_valid, try_settings};
use nodens_corefile::{Agent, Corefile, Remark, Source, Translation};
use nodens_wire::Name;

/// The Corefile, as an agent with no settings of its own reads it.
pub(crate) fn rules(source: &Source, domain: &Name) -> Result<Corefile, String> {
    let agent = Agent {
        domain,
        has_upstreams: false,
        accepts: &is_valid,
    };
    Corefile::new(source, agent).map_err(|fault| fault.to_string())
}

/// `domain` is the one in pods' search paths. The settings are known to load.
pub(crate) fn translate(source: &Source, domain: &Name) -> Result<Translation, String> {
    let mut corefile = rules(source, domain)?;
    if !corefile.cluster_domains().any(|own| own == *domain)
        && let Some(own) = { corefile.cluster_domains().find(|own| *own != Name::ROOT) }
    {
        corefile = rules(source, &own)?;
    }
    let translation = nodens_corefile::translate(&corefile, &is_valid);
    let settings = serde_json::to_string(&translation.settings).map_err(|it| it.to_string());
    let loaded = settings.and_then(|settings| try_settings(&settings));
    loaded.map_err(|cause| format!("nodens would refuse its translation: {cause}"))?;
    Ok(translation)
}

pub(super) fn settings_file(translation: &Translation) -> String {
    let mut text = String::new();
    if translation.bypassed.is_empty() {
        text += "# With these settings, nothing in the Corefile would be bypassed.\n";
    }
    let lists: [(_, Vec<_>); 3] = [
        (
            "These would be BYPASSED",
            translation.reported(false).collect(),
        ),
        (
            "These would differ in part",
            translation.reported(true).collect(),
        ),
        ("Notes", translation.notes.iter().collect()),
    ];
    for (heading, remarks) in lists.into_iter().filter(|(_, list)| !list.is_empty()) {
        let _ = writeln!(text, "# {heading}:");
        for Remark {
            file,
            line,
            directive,
            why,
        } in remarks
        {
            let file = file.as_ref().map(|file| format!("{file}, "));
            let file = file.unwrap_or_default();
            let _ = writeln!(text, "#   {file}line {line}: {directive}\n#     {why}");
        }
    }
    let settings = serde_saphyr::to_string(&translation.settings).unwrap_or_default();
    text + "# If this is CoreDNS's own Corefile, the setting corefile follows it and needs none of these:\n"
        + &settings
}
