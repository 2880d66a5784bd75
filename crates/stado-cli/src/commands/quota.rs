use anyhow::Result;
use clap::{Args, Subcommand};
use stado_ops::QuotaRow;

use crate::context::Context;
use crate::output;

#[derive(Args)]
pub struct Command {
    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(Subcommand)]
enum Action {
    /// List each limit and how much of it is used (the default)
    Show,
    /// Declare how many machines with one accelerator may run at once
    Set {
        /// A vendor, such as lambda
        provider: String,
        /// Such as nvidia-a10, or a10 where that can mean only one
        accel: String,
        /// What your agreement with the vendor allows, in machines
        #[arg(long, value_name = "N")]
        total: u32,
        /// How much of that is committed elsewhere; unchanged if left out
        #[arg(long, value_name = "N")]
        reserved: Option<u32>,
    },
}

impl Command {
    pub async fn run(self, context: &Context) -> Result<()> {
        let operator = context.operator()?;
        let mut saved = None;
        if let Some(Action::Set { provider, accel, total, reserved }) = self.action {
            saved = Some(operator.set_quota(&provider, &accel, total, reserved).await?);
        }
        let mut report = operator.quota().await?;
        if let Some((provider, accel)) = saved {
            report.quotas.retain(|row| row.provider == provider && row.accel == accel);
        }
        report.warnings.iter().for_each(output::warn);
        context.output.report(&report, || table(&report.quotas))
    }
}

fn table(quotas: &[QuotaRow]) -> String {
    if quotas.is_empty() {
        return "No quota is declared. Declare some with `stado quota set PROVIDER ACCEL --total N`.".into();
    }
    let rows = quotas.iter().map(|row| {
        let [total, reserved, used, available] =
            [row.total, row.reserved, row.used, row.available].map(|count| count.to_string());
        [row.provider.clone(), row.accel.clone(), total, reserved, used, available]
    });
    output::table(["PROVIDER", "ACCEL", "TOTAL", "RESERVED", "USED", "AVAILABLE"], rows)
}
