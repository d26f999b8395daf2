//! Noticing that a file behind the settings has changed.

use std::fs::{File, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt as _;
use std::path::{Path, PathBuf};
use std::time::Duration;

use nodens_config::text_of;

use crate::privileges::Privileges;
use crate::threads::off_main_thread;

/// A file that changes within this time is still being written.
const WRITE_PAUSE: Duration = Duration::from_millis(100);

/// A file's identity and last change, through any symlinks: a ConfigMap is updated by swapping one.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Version(Option<(u64, u64, i64, i64)>);

impl Version {
    pub(crate) fn of(file: Option<Metadata>) -> Self {
        Self(file.map(|file| (file.ino(), file.size(), file.ctime(), file.ctime_nsec())))
    }
}

/// The files that were read or looked for, as they were just before.
#[derive(Default)]
pub(crate) struct WatchedFiles {
    paths: Vec<PathBuf>,
    versions: Vec<Version>,
}

impl WatchedFiles {
    pub(crate) fn read(&mut self, path: &Path, file: io::Result<File>) -> io::Result<String> {
        let metadata = file
            .as_ref()
            .map_or_else(|_| path.metadata(), File::metadata);
        self.paths.push(path.to_owned());
        self.versions.push(Version::of(metadata.ok()));
        text_of(file?)
    }

    /// How they are now, if that differs.
    pub(super) async fn changes(&self, privileges: &Privileges) -> Option<Vec<Version>> {
        let mut now = Vec::new();
        for path in &self.paths {
            let metadata = match path.metadata() {
                // It is in a folder that only root may look into.
                Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                    let (path, privileges) = (path.clone(), privileges.clone());
                    off_main_thread(move || privileges.open(&path)?.metadata()).await
                }
                seen => seen,
            };
            now.push(Version::of(metadata.ok()));
        }
        (now != self.versions).then_some(now)
    }

    pub(super) async fn have_settled_after_a_change(&self, privileges: &Privileges) -> bool {
        let Some(seen) = self.changes(privileges).await else {
            return false;
        };
        tokio::time::sleep(WRITE_PAUSE).await;
        self.changes(privileges).await == Some(seen)
    }
}
