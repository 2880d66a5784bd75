//! `stado dashboard`: serves the dashboard on loopback.

use anyhow::Result;
use clap::Args;
use serde_json::json;
use stado_client::DashboardProxy;

use crate::context::Context;
use crate::output;
use crate::signals::Signals;

#[derive(Args)]
pub struct Command {
    /// The port on 127.0.0.1, instead of any free one
    #[arg(long)]
    port: Option<u16>,
}

impl Command {
    pub async fn run(self, context: &Context) -> Result<()> {
        let session = context.session()?;
        // Report a wrong address or token here rather than in the browser.
        session.summary(None).await?;
        let dashboard = DashboardProxy::bind(self.port.unwrap_or(0)).await?;
        let url = dashboard.url();
        let mut signals = Signals::catch()?;
        output::note("Open this address, which works until you press Ctrl-C:");
        context.report(&json!({"url": url}), || url.clone())?;
        tokio::select! {
            () = dashboard.serve(&session, stado_coordinator::dashboard_page()) => {}
            _ = signals.next() => {}
        }
        Ok(())
    }
}
