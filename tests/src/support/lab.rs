//! The folder of one of the scripts in `tests/lab`.

use std::os::unix::process::CommandExt as _;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use tempfile::TempDir;

use super::repo;

/// What the script starts here is stopped when this is dropped, or else when the tests' process
/// ends in any way. So it may be kept in a static, which Rust never drops.
pub(crate) struct Lab {
    script: PathBuf,
    dir: TempDir,
    /// Waits for the end of its standard input, and then cleans up.
    cleaner: Child,
}

impl Lab {
    pub(crate) fn new(script: &str) -> Self {
        let script = repo("tests/lab").join(script);
        let dir = TempDir::new().unwrap();
        let cleaner = Command::new("bash")
            .args(["-c", r#"read -r; "$0" down "$1" && rm -rf "$1""#])
            .args([&script, dir.path()])
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            // Out of the reach of Ctrl-C.
            .process_group(0)
            .spawn()
            .unwrap();
        Self {
            script,
            dir,
            cleaner,
        }
    }

    pub(crate) fn path(&self) -> &Path {
        self.dir.path()
    }

    pub(crate) fn script(&self, verb: &str) -> Command {
        let mut command = Command::new(&self.script);
        command.current_dir(repo("")).arg(verb).arg(self.path());
        command
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        // This closes its standard input first.
        let _ = self.cleaner.wait();
    }
}
