//! Users' files as text, and faults at a line of one.

use std::fs::File;
use std::io::{self, Read as _};
use std::path::Path;

use anyhow::{Context as _, Result, anyhow};
use encoding_rs_io::DecodeReaderBytesBuilder;

/// Large block lists in the form of a hosts file have a few megabytes.
const MAX_BYTES: u64 = 32 << 20;

/// Where the settings get the text of a file. [`read_text`] is the plain way; the agent also notes
/// which files were read, in order to follow their changes.
pub(crate) struct Files<'a>(pub &'a mut dyn FnMut(&Path) -> io::Result<String>);

impl Files<'_> {
    pub(crate) fn read(&mut self, path: &Path) -> Result<String> {
        self.0(path).with_context(|| format!("cannot read {}", path.display()))
    }

    /// Empty if it does not exist.
    pub(crate) fn read_optional(&mut self, path: &Path) -> Result<String> {
        self.read(path)
            .or_else(|error| match error.downcast_ref().map(io::Error::kind) {
                Some(io::ErrorKind::NotFound) => Ok(String::new()),
                _ => Err(error),
            })
    }
}

pub fn read_text(path: &Path) -> io::Result<String> {
    text_of(File::open(path)?)
}

pub fn text_of(file: File) -> io::Result<String> {
    let mut bytes = Vec::new();
    DecodeReaderBytesBuilder::new()
        .strip_bom(true)
        .build(file)
        .take(MAX_BYTES + 1)
        .read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_BYTES {
        return Err(io::Error::other("it is over the limit of 32 MiB"));
    }
    // Other encodings can only stand in comments, since names and addresses are ASCII.
    Ok(String::from_utf8(bytes)
        .unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned()))
}

/// Something wrong at a line of a file.
#[derive(Debug)]
pub(crate) struct LineError(pub u64, pub String);

impl LineError {
    pub(crate) fn in_file(self, path: &Path) -> anyhow::Error {
        anyhow!("{}, line {}: {}", path.display(), self.0, self.1)
    }
}
