//! Trying settings that a command has made, before it prints them.

use std::fs::File;
use std::io::Write as _;
use std::os::fd::AsRawFd as _;

use anyhow::Result;
use clap::FromArgMatches as _;
use nix::sys::memfd::{MFdFlags, memfd_create};

use crate::discovery::Discovered;
use crate::flags::Flags;
use crate::inputs::Inputs;
use crate::load::{Loaded, Machine};
use crate::settings::flags_of;

/// Why an agent would refuse `text` as its settings file, if it would. The text is put in a file in
/// memory, so that it goes the very way that a real one does.
pub fn try_settings(text: &str) -> Result<(), String> {
    let mut file = memfd_create("settings", MFdFlags::MFD_CLOEXEC)
        .map(File::from)
        .map_err(|error| error.to_string())?;
    let path = format!("/proc/self/fd/{}", file.as_raw_fd());
    let mut load = || -> Result<()> {
        file.write_all(text.as_bytes())?;
        let matches = flags_of::<Flags>().try_get_matches_from(["--config", &path])?;
        let flags = Flags::from_arg_matches(&matches)?;
        let loaded = Loaded::read(&flags, Machine::Elsewhere, &mut Inputs::default(), None)?;
        loaded.build(&Discovered::default()).map(drop)
    };
    load().map_err(|error| {
        // Nobody will see that file, or its lines.
        let cause = format!("{error:#}");
        let located = cause
            .strip_prefix(&path)
            .and_then(|rest| rest.split_once(": "));
        located.map_or(&*cause, |(_, cause)| cause).to_owned()
    })
}
