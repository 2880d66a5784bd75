use anyhow::Result;

use crate::context::Context;
use crate::output;
use crate::signals::Signals;

pub async fn run(context: &Context) -> Result<()> {
    let mut signals = Signals::catch()?;
    let tell = |line: &str| match context.output.json {
        true => output::note(line),
        // The demo must clean up whether or not anyone still reads.
        false => drop(output::print(&format!("{line}\n"))),
    };
    let summary = stado_demo::run(tell, async { _ = signals.next().await }).await?;
    context.output.report(&summary, String::new)
}
