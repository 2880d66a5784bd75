//! `stado quota`: shows and declares how many machines may run at once.

mod request;

use std::collections::BTreeSet;
use std::process::ExitCode;

use anyhow::Result;
use clap::{Args, Subcommand};
use stado_protocol::{QuotaChange, QuotaReport, VendorLimit};

use self::request::Request;
use crate::context::Context;
use crate::{output, tables};

#[derive(Args)]
pub struct Command {
    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(Subcommand)]
enum Action {
    /// List each limit, how much of it is used, and the vendor's own limit if it reports one (the default)
    Show {
        /// Only this provider, which must be enabled, with its limits in its own terms
        #[arg(long)]
        provider: Option<String>,
    },
    /// Declare how many machines with one accelerator may run at once
    Set {
        /// A vendor, such as lambda
        provider: String,
        /// Such as nvidia-a10, or a10 where that can mean only one
        accel: String,
        /// What your agreement with the vendor allows, in machines; unchanged if left out
        #[arg(long, value_name = "N", required_unless_present = "reserved")]
        total: Option<u32>,
        /// How much of that is committed elsewhere; unchanged if left out
        #[arg(long, value_name = "N")]
        reserved: Option<u32>,
    },
    /// Ask a cloud for a higher limit, after showing what would be asked
    Request(Request),
    /// List the requests for a higher limit, with each cloud's answer
    Requests {
        /// Only this provider, which must be enabled
        #[arg(long)]
        provider: Option<String>,
    },
}

impl Command {
    pub async fn run(self, context: &Context) -> Result<ExitCode> {
        let session = context.session()?;
        match self.action.unwrap_or(Action::Show { provider: None }) {
            Action::Show { provider } => {
                let report =
                    session.operate(async |api| api.quota(provider.as_deref()).await).await?;
                show(context, &report, provider.is_some())?;
            }
            Action::Set { provider, accel, total, reserved } => {
                let change = QuotaChange { provider, accel, total, reserved };
                let report = session.operate(async |api| api.set_quota(&change).await).await?;
                show(context, &report, false)?;
            }
            Action::Request(request) => request.run(context).await?,
            Action::Requests { provider } => {
                return request::list(context, provider.as_deref()).await;
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn show(context: &Context, report: &QuotaReport, in_detail: bool) -> Result<()> {
    report.warnings.iter().for_each(output::warn);
    let note = |limit: &VendorLimit| match limit.machines {
        None => Some(format!("\nunknown: {}", limit.detail)),
        Some(_) => in_detail.then(|| format!("\n{}", limit.detail)),
    };
    let limits = report.quotas.iter().flat_map(|row| &row.vendor_limits);
    let notes = String::from_iter(BTreeSet::from_iter(limits.filter_map(note)));
    context.report(report, || tables::quota(&Vec::from_iter(&report.quotas)) + &notes)
}
