//! Running the programs that change the node's rules.

use std::io::Write as _;
use std::process::{Command, Stdio};

use crate::Error;

/// The most that is quoted of a program's complaint.
const MAX_QUOTED_WORDS: usize = 60;

pub(crate) fn run(program: &'static str, arguments: &[&str], input: &str) -> Result<(), Error> {
    let attempt = || {
        let mut child = Command::new(program)
            .args(arguments)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::piped())
            .spawn()?;
        // If it ends without reading, its own words say more than the broken pipe.
        let _ = child
            .stdin
            .take()
            .map(|mut stdin| stdin.write_all(input.as_bytes()));
        child.wait_with_output()
    };
    let output = attempt().map_err(Error::system(format!("run {program}")))?;
    let stderr = String::from_utf8_lossy(&output.stderr);
    let words = stderr
        .split_whitespace()
        .filter(|word| !word.starts_with('^'))
        .take(MAX_QUOTED_WORDS);
    if output.status.success() {
        Ok(())
    } else {
        Err(Error::Program {
            program,
            stderr: words.collect::<Vec<_>>().join(" "),
        })
    }
}
