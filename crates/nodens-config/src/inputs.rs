//! Reading the files behind the settings, and noticing when one has changed.

use std::fs::{self, File};
use std::io::{self, Read as _};
use std::os::unix::fs::MetadataExt as _;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};
use encoding_rs_io::DecodeReaderBytesBuilder;

/// Large block lists in the form of a hosts file have a few megabytes.
const MAX_BYTES: u64 = 32 << 20;

/// A file's identity and last change, through any symlinks: a ConfigMap is updated by swapping one.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Fingerprint(Option<(u64, u64, i64, i64)>);

fn fingerprint(path: &Path) -> Fingerprint {
    Fingerprint(
        fs::metadata(path)
            .ok()
            .map(|file| (file.ino(), file.size(), file.ctime(), file.ctime_nsec())),
    )
}

/// The files that were read or looked for, as they were just before.
#[derive(Default)]
pub(crate) struct Inputs(Vec<(PathBuf, Fingerprint)>);

impl Inputs {
    pub(crate) fn read(&mut self, path: &Path) -> Result<String> {
        self.0.push((path.to_owned(), fingerprint(path)));
        read_text(path).with_context(|| format!("cannot read {}", path.display()))
    }

    /// Empty if it does not exist.
    pub(crate) fn read_optional(&mut self, path: &Path) -> Result<String> {
        self.read(path)
            .or_else(|error| match error.downcast_ref().map(io::Error::kind) {
                Some(io::ErrorKind::NotFound) => Ok(String::new()),
                _ => Err(error),
            })
    }

    /// How they are now, if that differs.
    pub(crate) fn changes(&self) -> Option<Vec<Fingerprint>> {
        let now: Vec<_> = self.0.iter().map(|(path, _)| fingerprint(path)).collect();
        (!now.iter().eq(self.0.iter().map(|(_, before)| before))).then_some(now)
    }
}

pub fn read_text(path: &Path) -> io::Result<String> {
    let mut bytes = Vec::new();
    DecodeReaderBytesBuilder::new()
        .strip_bom(true)
        .build(File::open(path)?)
        .take(MAX_BYTES + 1)
        .read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_BYTES {
        return Err(io::Error::other("it is over the limit of 32 MiB"));
    }
    // Other encodings can only stand in comments, since names and addresses are ASCII.
    Ok(String::from_utf8(bytes)
        .unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned()))
}
