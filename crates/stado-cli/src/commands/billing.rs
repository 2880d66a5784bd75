//! `stado billing`: shows the vendors' own billing figures.

use anyhow::Result;
use stado_client::routes;
use stado_core::account::Reading;
use stado_protocol::{ProviderQuery, Statement};

use crate::context::Context;
use crate::output;

pub async fn billing(context: &Context, provider: Option<String>) -> Result<()> {
    let billing = context.session()?.call(routes::BILLING, &ProviderQuery { provider }).await?;
    let tables = output::join(billing.providers.iter().map(statement_table), "\n\n");
    context.report(&billing, || tables.unwrap_or("No vendor is enabled.".into()))
}

fn statement_table(Statement { provider, figures }: &Statement) -> String {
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
