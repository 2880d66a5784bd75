use std::fs::File;
use std::io::Read;
use std::process::{Child, Command};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use anyhow::Result;
use stado_sim::Container;

use super::image;
use crate::lock;

const LEAST_TIME_BETWEEN_STARTS: Duration = Duration::from_secs(1);

/// A container's command, and what all its runs have printed.
pub(super) struct MainProcess {
    writer: File,
    reader: File,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    child: Option<Child>,
    /// When to start it again if it has ended; never, while a reboot is under way.
    due_from: Option<Instant>,
}

impl MainProcess {
    pub(super) fn new() -> Result<Self> {
        let log = tempfile::NamedTempFile::new()?;
        let writer = File::options().append(true).open(log.path())?;
        Ok(Self { writer, reader: log.into_file(), state: Mutex::default() })
    }

    /// Runs the command under `setpriv`. Any earlier run must have been killed.
    pub(super) fn start(&self, mut setpriv: Command, container: &Container) -> Result<()> {
        if container.image == image::NOT_ROOT {
            setpriv.args(["--reuid=1000", "--regid=1000", "--clear-groups"]);
        }
        // By way of `env`, so that the variables do not act on the programs that lead into it.
        let variables = container.environment.iter().map(|(name, value)| format!("{name}={value}"));
        setpriv.args(["setsid", "--wait", "env", "--"]).args(variables).args(&container.command);
        let child = setpriv.stdout(self.writer.try_clone()?).stderr(self.writer.try_clone()?);
        let due_from = Some(Instant::now() + LEAST_TIME_BETWEEN_STARTS);
        *lock(&self.state) = State { child: Some(child.spawn()?), due_from };
        Ok(())
    }

    pub(super) fn expect_end(&self) {
        lock(&self.state).due_from = None;
    }

    pub(super) fn is_due_again(&self) -> Result<bool> {
        let mut state = lock(&self.state);
        let ended = state.child.as_mut().map(Child::try_wait).transpose()?.flatten().is_some();
        Ok(ended && state.due_from.is_some_and(|from| from <= Instant::now()))
    }

    pub(super) fn new_output(&self) -> Result<String> {
        let mut printed = Vec::new();
        (&self.reader).read_to_end(&mut printed)?;
        Ok(String::from_utf8_lossy(&printed).into_owned())
    }
}

impl Drop for State {
    fn drop(&mut self) {
        if let Some(child) = &mut self.child {
            let _ = child.wait();
        }
    }
}
