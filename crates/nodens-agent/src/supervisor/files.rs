//! Opening files for the server. It gets only those that the operator's own settings name.

use std::collections::HashSet;
use std::fs::{self, OpenOptions};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::OpenOptionsExt as _;
use std::path::{Path, PathBuf};

use nix::libc;
use nodens_config::{Flags, ZoneSource, file_names, named_by_corefile, named_files};
use nodens_kube::{Api, source};

use crate::credentials::CA_VARIABLE;
use crate::memory;
use crate::reload::Version;
use crate::threads::off_main_thread;

const NOT_NAMED: &str = "the supervisor does not find this file in the settings";

#[derive(Default)]
pub(super) struct NamedFiles {
    /// By the settings, with the version of the settings file that named them.
    settings: Option<(Version, nodens_config::NamedFiles)>,
    /// By the Corefile, when it was last read.
    of_corefile: HashSet<PathBuf>,
    /// By the kubeconfig, or as the pod's service account.
    credentials: Option<Vec<PathBuf>>,
}

impl NamedFiles {
    pub(super) async fn open(
        &mut self,
        path: PathBuf,
        flags: &Flags,
        cluster: &ZoneSource,
    ) -> io::Result<OwnedFd> {
        if !self.is_setting(&path, flags).await && !self.is_credential(&path, cluster).await {
            return Err(io::Error::other(NOT_NAMED));
        }
        // It must not wait for a pipe's writer.
        let flags = libc::O_NONBLOCK | libc::O_NOCTTY;
        let file = OpenOptions::new()
            .read(true)
            .custom_flags(flags)
            .open(path)?;
        // Through a folder's descriptor, the server could open all that is in it.
        if file.metadata()?.is_dir() {
            return Err(nix::errno::Errno::EISDIR.into());
        }
        Ok(file.into())
    }

    pub(super) async fn list(&mut self, folder: &Path, flags: &Flags) -> io::Result<Vec<String>> {
        if !self.is_setting(folder, flags).await || !self.of_corefile.contains(folder) {
            return Err(io::Error::other(NOT_NAMED));
        }
        file_names(folder)
    }

    async fn is_setting(&mut self, path: &Path, flags: &Flags) -> bool {
        let config = flags.config();
        if config.as_deref() == Some(path) {
            return true;
        }
        let version = Version::of(config.and_then(|config| fs::metadata(config).ok()));
        if self
            .settings
            .as_ref()
            .is_none_or(|(known, _)| *known != version)
        {
            let flags = flags.clone();
            self.settings = Some((version, off_main_thread(move || named_files(&flags)).await));
            memory::trim();
        }
        let Some((_, named)) = &self.settings else {
            return false;
        };
        if named.others.contains(path) {
            return true;
        }
        let Some(corefile) = named.corefile.clone() else {
            return false;
        };
        // Each reload starts with the Corefile, and any of its imports may name more by then.
        if path == corefile || !self.of_corefile.contains(path) {
            self.of_corefile = off_main_thread(move || named_by_corefile(&corefile)).await;
        }
        self.of_corefile.contains(path)
    }

    async fn is_credential(&mut self, path: &Path, cluster: &ZoneSource) -> bool {
        if std::env::var_os(CA_VARIABLE).is_some_and(|file| file == path) {
            return true;
        }
        if self.credentials.is_none() && cluster.from.is_empty() {
            // This reads the kubeconfig, and connects to nothing.
            let api = source::unchecked_api(cluster, None).await;
            self.credentials = api.as_ref().map(Api::credential_files).ok();
        }
        self.credentials.iter().flatten().any(|file| file == path)
    }
}
