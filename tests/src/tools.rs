//! The commands that tell an operator what is going on.

mod compare;
mod corefile;
mod differential;
mod exit_status;
mod explain;
mod preflight;
mod status;
mod who;

use crate::support::{nodens, output, repo, text};

/// The exit status and standard output of a command, run in the repository.
fn tool(arguments: &str, input: &str) -> (i32, String) {
    let done = output(
        nodens().current_dir(repo("")).args(arguments.split(' ')),
        input,
    );
    eprint!("{}", text(&done.stderr));
    (done.status.code().unwrap(), text(&done.stdout))
}
