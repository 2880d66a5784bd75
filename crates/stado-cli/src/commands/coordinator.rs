use anyhow::Result;
use clap::{Args, Subcommand};
use serde_json::json;
use stado_coordinator::{Coordinator, Lifetime};

use crate::context::Context;
use crate::daemon;
use crate::jobs::unattended;
use crate::signals::Signals;

#[derive(Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct Command {
    /// Do one tick and exit
    #[arg(long)]
    once: bool,
    /// Take over a shared database although this host lacks its object store or a vendor's credential
    #[arg(long)]
    force: bool,
    /// Leave the terminal, and exit once idle
    #[arg(long, hide = true, conflicts_with = "once")]
    background: bool,
    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(Subcommand)]
enum Action {
    /// Stop the coordinator; running jobs go on, and rented machines go on billing
    Stop,
    /// Print the certificate that its port presents, in PEM, for curl or Prometheus
    Certificate,
}

impl Command {
    pub fn is_host_only(&self) -> bool {
        !matches!(self.action, Some(Action::Certificate))
    }

    pub async fn run(self, context: &Context) -> Result<()> {
        if let Some(Action::Certificate) = self.action {
            let pem = context.session()?.read(async |api| api.certificate().await).await?;
            return context.output.report(&json!({"certificate": pem}), || pem.clone());
        }
        if let Some(Action::Stop) = self.action {
            let stopped = context.session()?.stop_coordinator().await?;
            let text =
                if stopped { "Stopped the coordinator." } else { "No coordinator is running." };
            context.output.report(&json!({"stopped": stopped}), || text.to_owned())?;
            return warn_of_what_is_left(context).await;
        }
        let lifetime = match (self.once, self.background) {
            (true, _) => Lifetime::OneTick,
            (_, true) => Lifetime::UntilIdle,
            _ => Lifetime::UntilStopped,
        };
        if self.background {
            daemon::detach();
        }
        crate::logging::start(context.profile().is_ok_and(|it| it.coordinator.logs_json));
        daemon::allow_many_connections();
        let mut signals = Signals::catch()?;
        let (home, environment) = (context.home()?.clone(), context.environment.clone());
        let coordinator =
            Coordinator::start(home, environment, context.registry.clone(), self.force).await?;
        coordinator.run(lifetime, async { _ = signals.next().await }).await?;
        context.output.report(&json!({"stopped": true}), String::new)?;
        if self.background { Ok(()) } else { warn_of_what_is_left(context).await }
    }
}

/// The stop stands even if the records cannot be read.
async fn warn_of_what_is_left(context: &Context) -> Result<()> {
    let _ = unattended::warn(&context.session()?).await;
    Ok(())
}
