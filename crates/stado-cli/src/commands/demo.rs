//! `stado demo`: runs a sweep on simulated vendors.

use anyhow::Result;

use crate::context::Context;
use crate::output;
use crate::signals::Signals;

pub async fn run(context: &Context) -> Result<()> {
    let mut signals = Signals::catch()?;
    let print = |line: &str| match context.json {
        true => output::note(line),
        // The demo must clean up even if its output cannot be written.
        false => output::print(&format!("{line}\n")).unwrap_or_default(),
    };
    let summary = stado_demo::run(print, async { _ = signals.next().await }).await?;
    context.report(&summary, String::new)
}
