//! A number that stands for the settings, so that nodes can be compared.
//!
//! It is made from what was set, as text, with a hash of fixed keys. So it does not depend on the
//! build, its defaults or the machine.

use std::collections::BTreeMap;
use std::hash::Hasher as _;

use siphasher::sip::SipHasher13;

use crate::declare::Layer;

/// These differ from node to node, change no answer, or name a file whose content is what counts.
const LEFT_OUT: [&str; 11] = [
    "admin",
    "config",
    "corefile",
    "hosts-file",
    "kube-dns-config",
    "listen",
    "node-zone",
    "resolv-conf",
    "socket",
    "supervise",
    "watch-pods",
];

#[derive(Clone, Copy, Default)]
pub(crate) struct Digest(SipHasher13);

impl Digest {
    pub(crate) fn add(&mut self, part: impl AsRef<[u8]>) {
        let part = part.as_ref();
        self.0.write(&(part.len() as u64).to_le_bytes());
        self.0.write(part);
    }

    /// The order of the settings, and which layer sets one, make no difference.
    pub(crate) fn add_settings<'a>(&mut self, layers: impl IntoIterator<Item = &'a Layer>) {
        let settings: BTreeMap<_, _> = layers.into_iter().flatten().collect();
        for (key, values) in settings {
            if !LEFT_OUT.contains(key) {
                // With underscores, as every release has hashed it.
                let field = key.replace('-', "_");
                self.add(format!("{field}={}", values.join(",")));
            }
        }
    }

    pub(crate) fn value(&self) -> u64 {
        self.0.finish()
    }
}
