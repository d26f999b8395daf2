//! Noticing that a file behind the settings has changed.

use std::os::unix::fs::MetadataExt as _;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use nodens_config::read_text;

/// A file that changes within this time is still being written.
const WRITE_PAUSE: Duration = Duration::from_millis(100);

/// A file's identity and last change, through any symlinks: a ConfigMap is updated by swapping one.
type Version = Option<(u64, u64, i64, i64)>;

fn version(path: &Path) -> Version {
    let file = fs::metadata(path).ok()?;
    Some((file.ino(), file.size(), file.ctime(), file.ctime_nsec()))
}

/// The files that were read or looked for, as they were just before.
#[derive(Default)]
pub(crate) struct WatchedFiles(Vec<(PathBuf, Version)>);

impl WatchedFiles {
    pub(crate) fn read(&mut self, path: &Path) -> io::Result<String> {
        self.0.push((path.to_owned(), version(path)));
        read_text(path)
    }

    pub(super) fn have_changed(&self) -> bool {
        self.0.iter().any(|(path, before)| version(path) != *before)
    }

    pub(super) async fn are_complete(&self) -> bool {
        let versions = || -> Vec<_> { self.0.iter().map(|(path, _)| version(path)).collect() };
        let before = versions();
        tokio::time::sleep(WRITE_PAUSE).await;
        versions() == before
    }
}
