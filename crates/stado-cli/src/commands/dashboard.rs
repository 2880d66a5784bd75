//! `stado dashboard`: serves the dashboard on loopback.

use anyhow::Result;
use serde_json::json;
use stado_client::serve_dashboard;
use stado_coordinator::dashboard_page;

use crate::context::Context;
use crate::output;
use crate::signals::Signals;

pub async fn run(context: &Context, port: Option<u16>) -> Result<()> {
    let session = context.session()?;
    // Report a wrong address or token here rather than in the browser.
    session.summary(None).await?;
    let (url, server) = serve_dashboard(session, dashboard_page(), port.unwrap_or(0)).await?;
    let mut signals = Signals::catch()?;
    output::note("Open this address, which works until you press Ctrl-C:");
    context.report(&json!({"url": url}), || url.clone())?;
    tokio::select! {
        _ = server => {}
        _ = signals.next() => {}
    }
    Ok(())
}
