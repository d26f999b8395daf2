//! Users' files as text, and faults at a line of one.

use std::fs::{self, File};
use std::io::{self, Read as _};
use std::path::Path;

use anyhow::{Context as _, Result, anyhow};
use encoding_rs_io::DecodeReaderBytesBuilder;

/// Large block lists in the form of a hosts file have a few megabytes.
const MAX_BYTES: u64 = 32 << 20;

/// Where the settings get their files. [`Disk`] is the plain way; the agent also notes what was
/// read, in order to follow its changes.
pub trait FileSystem {
    fn read(&mut self, path: &Path) -> io::Result<String>;
    fn list(&mut self, folder: &Path) -> io::Result<Vec<String>>;
}

pub struct Disk;

impl FileSystem for Disk {
    fn read(&mut self, path: &Path) -> io::Result<String> {
        read_text(path)
    }

    fn list(&mut self, folder: &Path) -> io::Result<Vec<String>> {
        file_names(folder)
    }
}

/// The settings file as text in memory, with all other files on the disk.
pub(crate) struct WithText<'a>(pub &'a Path, pub &'a str);

impl FileSystem for WithText<'_> {
    fn read(&mut self, path: &Path) -> io::Result<String> {
        if path == self.0 {
            Ok(self.1.to_owned())
        } else {
            read_text(path)
        }
    }

    fn list(&mut self, folder: &Path) -> io::Result<Vec<String>> {
        file_names(folder)
    }
}

pub fn file_names(folder: &Path) -> io::Result<Vec<String>> {
    let name = |entry: io::Result<fs::DirEntry>| Ok(entry?.file_name().display().to_string());
    fs::read_dir(folder)?.map(name).collect()
}

/// A [`FileSystem`] whose errors name the file.
pub(crate) struct Files<'a>(pub &'a mut dyn FileSystem);

impl Files<'_> {
    pub(crate) fn read(&mut self, path: &Path) -> Result<String> {
        (self.0.read(path)).with_context(|| format!("cannot read {}", path.display()))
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
