//! `stado billing`: shows the vendors' own billing figures.

use anyhow::Result;
use clap::Args;
use stado_core::account::Reading;
use stado_protocol::Statement;

use crate::context::Context;
use crate::output;

#[derive(Args)]
pub struct Command {
    /// Only this provider, which must be enabled
    #[arg(long)]
    provider: Option<String>,
}

impl Command {
    pub async fn run(self, context: &Context) -> Result<()> {
        let provider = self.provider.as_deref();
        let billing = context.session()?.operate(async |api| api.billing(provider).await).await?;
        context.report(&billing, || {
            output::join(billing.providers.iter().map(section), "\n\n")
                .unwrap_or("No vendor is enabled.".into())
        })
    }
}

fn section(Statement { provider, figures }: &Statement) -> String {
    if figures.is_empty() {
        return format!("{provider}: Stado reads no billing from this vendor; see its console.");
    }
    let rows = figures.iter().map(|figure| {
        let value = match &figure.reading {
            Reading::Amount { amount, currency } => format!("{amount:.2} {currency}"),
            Reading::Text { text } => text.clone(),
            Reading::Unknown { reason } => format!("unknown: {reason}"),
            _ => "unknown".to_owned(),
        };
        [output::variant_name(&figure.subject), figure.label.clone(), value]
    });
    output::table([provider, "", ""], rows)
}
