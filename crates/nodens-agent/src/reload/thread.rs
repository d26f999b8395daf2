//! The thread for work on the settings. It starts with the agent, since a node that has run out of
//! process ids later could not start one.

use std::sync::mpsc;

use anyhow::{Context as _, Result};
use tokio::runtime::Handle;
use tokio::sync::oneshot;

pub(super) struct SettingsThread(mpsc::Sender<Box<dyn FnOnce() + Send>>);

impl SettingsThread {
    pub(super) fn start() -> Result<Self> {
        let (sender, jobs) = mpsc::channel::<Box<dyn FnOnce() + Send>>();
        let runtime = Handle::current();
        let work = move || {
            // Tasks that a job starts, such as probes, run on the main thread.
            let _entered = runtime.enter();
            for job in jobs {
                job();
            }
        };
        let thread = std::thread::Builder::new().name("settings".to_owned());
        thread.spawn(work).context("cannot start a thread")?;
        Ok(Self(sender))
    }

    pub(super) async fn run<T: Send + 'static>(
        &self,
        job: impl FnOnce() -> T + Send + 'static,
    ) -> T {
        let (done, outcome) = oneshot::channel();
        let _ = self.0.send(Box::new(move || drop(done.send(job()))));
        outcome
            .await
            .expect("the thread lasts as long as the agent")
    }
}
