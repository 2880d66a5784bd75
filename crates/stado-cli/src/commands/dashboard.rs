use anyhow::Result;
use clap::Args;
use serde_json::json;
use stado_client::DashboardProxy;

use crate::context::Context;
use crate::jobs::read;
use crate::output;
use crate::signals::Signals;

#[derive(Args)]
pub struct Command {
    /// The port on 127.0.0.1, in place of any that is free
    #[arg(long)]
    port: Option<u16>,
}

impl Command {
    pub async fn run(self, context: &Context) -> Result<()> {
        let session = context.session()?;
        // A wrong address or token is told here, and not in the browser.
        read::brief(&session, None).await?;
        let dashboard = DashboardProxy::bind(self.port.unwrap_or(0)).await?;
        let (url, mut signals) = (dashboard.url(), Signals::catch()?);
        output::note("Open this address, which works until you press Ctrl-C:");
        context.output.report(&json!({"url": url}), || url.clone())?;
        tokio::select! {
            () = dashboard.serve(&session, stado_coordinator::dashboard_page()) => {}
            _ = signals.next() => {}
        }
        Ok(())
    }
}
