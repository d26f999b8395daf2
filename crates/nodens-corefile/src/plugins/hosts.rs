//! `hosts`: its own lines, and those of its file.

use std::net::IpAddr;

use super::{Directive, Draft, Files, Read, Scope, Zone, Zones};
use crate::files::Mount;

/// Of a file that is copied. A block list belongs in `hosts-file`.
const MAX_BYTES: usize = 256 << 10;
/// A file counts as at least one name for so many bytes, since even comments take time to read.
const BYTES_PER_NAME: usize = 64;

pub(crate) struct Hosts<'a> {
    pub directive: &'a Directive,
    pub scope: Scope,
    pub inline: Vec<(Zone, IpAddr)>,
    pub in_file: Vec<(Zone, IpAddr)>,
    /// Where the agents could read that file themselves.
    pub mount: Option<Mount>,
}

impl<'a> Hosts<'a> {
    pub(super) fn read(
        directive: &'a Directive,
        zones: &Zones,
        files: &Files,
        draft: &mut Draft<'a>,
    ) -> Read<Self> {
        let arguments = directive.arguments();
        let (&path, named) = arguments.split_first().unwrap_or((&"/etc/hosts", &[]));
        let mut hosts = Self {
            directive,
            scope: Scope::read(directive, named, zones, draft)?,
            inline: Vec::new(),
            in_file: Vec::new(),
            mount: None,
        };
        for option in &directive.block {
            match option.lower_case().words()[..] {
                [
                    "fallthrough" | "fallthrough_unsupported" | "ttl" | "reload",
                    ..,
                ] => {}
                ["no_reverse"] => draft.remarks.minor(option, "nodens gives each host a PTR"),
                ref words if read_line(words, &mut hosts.inline) => {}
                _ => draft
                    .remarks
                    .lost(option, "this is not an address and plain names"),
            }
        }
        draft.mention(hosts.inline.len())?;
        if let Err(why) = hosts.read_file(path, files, draft) {
            let why = format!("{why}; mount it in the agents' pods, and set hosts-file");
            draft.remarks.lost(directive, why);
        }
        Ok(hosts)
    }

    fn read_file(
        &mut self,
        path: &str,
        files: &Files,
        draft: &mut Draft<'a>,
    ) -> Result<(), String> {
        let file = files.locate(path, "");
        let text = file.as_ref().map(|file| files.read(file));
        let text = match text.unwrap_or_else(|| Err("its file is in CoreDNS's pods".to_owned())) {
            Ok(text) => text,
            Err(_) if path == "/dev/null" => return Ok(()),
            // The pod's own has nothing that a client would ask for.
            Err(_) if path == "/etc/hosts" && !self.inline.is_empty() => return Ok(()),
            // Zones can only follow a file's name, so people make one up.
            Err(_) if !path.contains('/') && !self.inline.is_empty() => {
                let why = "its file is not here, and is taken for a made-up name";
                draft.remarks.note(self.directive, why);
                return Ok(());
            }
            Err(why) => return Err(why),
        };
        if text.len() > MAX_BYTES {
            draft.mention(MAX_BYTES / BYTES_PER_NAME)?;
            return Err("its file is too large to copy".to_owned());
        }
        let mut is_sound = true;
        for line in text.split(['\n', '\r']) {
            let (code, _comment) = line.split_once('#').unwrap_or((line, ""));
            let words: Vec<_> = code.split_whitespace().collect();
            is_sound &= words.is_empty() || read_line(&words, &mut self.in_file);
        }
        draft.mention(self.in_file.len().max(text.len() / BYTES_PER_NAME))?;
        if is_sound {
            self.mount = file.and_then(|file| files.mount(&file));
        } else {
            let why = "some lines of its file are not an address and plain names, and are left out";
            draft.remarks.minor(self.directive, why);
        }
        Ok(())
    }
}

/// Returns whether all of the line could be read.
fn read_line(words: &[&str], into: &mut Vec<(Zone, IpAddr)>) -> bool {
    let [address, names @ ..] = words else {
        return false;
    };
    let Ok(address) = address.parse::<IpAddr>() else {
        return false;
    };
    let before = into.len();
    let parsed = names.iter().filter_map(|name| Zone::parse(name));
    into.extend(parsed.map(|name| (name, address.to_canonical())));
    !names.is_empty() && into.len() - before == names.len()
}
