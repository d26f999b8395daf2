//! Credentials and CA certificates that only root may read.
//!
//! kube reads tokens and certificates by their paths, and again when they are renewed. So it is given
//! the path of a copy in memory, which follows the real file through the supervisor.

use std::fs::File;
use std::io::{self, Read as _, Write as _};
use std::os::fd::{AsRawFd as _, OwnedFd};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use nodens_kube::Api;
use rustix::fs::{MemfdFlags, memfd_create};

use crate::privileges::SupervisorLink;
use crate::threads::off_main_thread;

/// The kubelet renews a token minutes before it expires, and kube keeps one for a minute.
const INTERVAL: Duration = Duration::from_secs(5);

struct Copy {
    original: PathBuf,
    content: Vec<u8>,
    file: OwnedFd,
}

fn in_memory(content: &[u8]) -> io::Result<OwnedFd> {
    let mut file = File::from(memfd_create("credential", MemfdFlags::CLOEXEC)?);
    file.write_all(content)?;
    Ok(file.into())
}

impl Copy {
    fn new(original: PathBuf) -> io::Result<Self> {
        Ok(Self {
            original,
            content: Vec::new(),
            file: in_memory(&[])?,
        })
    }

    fn path(&self) -> String {
        format!("/proc/self/fd/{}", self.file.as_raw_fd())
    }

    fn update(&mut self, link: &SupervisorLink) -> io::Result<()> {
        let mut content = Vec::new();
        link.open(&self.original)?.read_to_end(&mut content)?;
        if content != self.content {
            // In one step, so that kube never reads half of it.
            rustix::io::dup2(in_memory(&content)?, &mut self.file)?;
            self.content = content;
        }
        Ok(())
    }
}

/// The variable that names a file of CA certificates in place of the system's.
pub(crate) const CA_VARIABLE: &str = "SSL_CERT_FILE";

/// Points `api` and [`CA_VARIABLE`] at copies of their files, and keeps those up to date from then on.
/// Call it straight after entering the sandbox, while there is only one thread.
pub(crate) fn follow(api: Option<&mut Api>, link: &SupervisorLink) -> Result<()> {
    let mut copies = Vec::new();
    if let Some(original) = std::env::var_os(CA_VARIABLE) {
        let mut copy = Copy::new(original.into())?;
        // Only TLS needs it, and that reports a missing file itself.
        let _ = copy.update(link);
        #[expect(
            unsafe_code,
            reason = "the TLS libraries take this path from nowhere else"
        )]
        // SAFETY: no other thread has started, so none can be reading the environment.
        unsafe {
            std::env::set_var(CA_VARIABLE, copy.path());
        }
        copies.push(copy);
    }
    if let Some(api) = api {
        ensure!(
            !api.runs_a_program(),
            "the kubeconfig gets its credentials from a program, which the server may not run; give it a tokenFile or a client certificate"
        );
        for original in api.credential_files() {
            let mut copy = Copy::new(original)?;
            copy.update(link)
                .with_context(|| format!("cannot read {}", copy.original.display()))?;
            api.replace_credential_file(&copy.original, &copy.path());
            copies.push(copy);
        }
    }
    let link = link.clone();
    tokio::spawn(async move {
        while !copies.is_empty() {
            tokio::time::sleep(INTERVAL).await;
            let link = link.clone();
            copies = off_main_thread(move || {
                for copy in &mut copies {
                    // As kube does, keep the last content while the file cannot be read.
                    let _ = copy.update(&link);
                }
                copies
            })
            .await;
        }
    });
    Ok(())
}
