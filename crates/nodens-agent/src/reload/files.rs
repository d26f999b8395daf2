//! Noticing that a file behind the settings has changed.

use std::collections::BTreeSet;
use std::fs::{File, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt as _;
use std::path::{Path, PathBuf};
use std::time::Duration;

use nodens_config::{FileSystem, file_names, text_of};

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
    versions: Vec<Seen>,
}

/// Reads files, and notes each.
pub(crate) struct Reader {
    /// `None` while the process still has its own.
    pub privileges: Option<Privileges>,
    pub files: WatchedFiles,
}

impl FileSystem for Reader {
    fn read(&mut self, path: &Path) -> io::Result<String> {
        let file = (self.privileges.as_ref()).map_or_else(|| File::open(path), |it| it.open(path));
        let metadata = (file.as_ref()).map_or_else(|_| path.metadata(), File::metadata);
        self.files
            .note(path, Seen::File(Version::of(metadata.ok())));
        text_of(file?)
    }

    fn list(&mut self, folder: &Path) -> io::Result<Vec<String>> {
        let names =
            (self.privileges.as_ref()).map_or_else(|| file_names(folder), |it| it.list(folder));
        self.files.note(folder, Seen::folder(&names));
        names
    }
}

#[derive(Clone, PartialEq, Eq)]
pub(super) enum Seen {
    File(Version),
    /// The names in it.
    Folder(Option<BTreeSet<String>>),
}

impl Seen {
    fn folder(names: &io::Result<Vec<String>>) -> Self {
        let names = names.as_ref().ok();
        Self::Folder(names.map(|names| names.iter().cloned().collect()))
    }
}

impl WatchedFiles {
    fn note(&mut self, path: &Path, seen: Seen) {
        self.paths.push(path.to_owned());
        self.versions.push(seen);
    }

    /// How they are now, if that differs.
    pub(super) async fn changes(&self, privileges: &Privileges) -> Option<Vec<Seen>> {
        let mut now = Vec::new();
        for (path, seen) in self.paths.iter().zip(&self.versions) {
            if let Seen::Folder(_) = seen {
                let mut names = file_names(path);
                if names
                    .as_ref()
                    .is_err_and(|error| error.kind() == io::ErrorKind::PermissionDenied)
                {
                    let (path, privileges) = (path.clone(), privileges.clone());
                    names = off_main_thread(move || privileges.list(&path)).await;
                }
                now.push(Seen::folder(&names));
                continue;
            }
            let metadata = match path.metadata() {
                // It is in a folder that only root may look into.
                Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                    let (path, privileges) = (path.clone(), privileges.clone());
                    off_main_thread(move || privileges.open(&path)?.metadata()).await
                }
                seen => seen,
            };
            now.push(Seen::File(Version::of(metadata.ok())));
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
