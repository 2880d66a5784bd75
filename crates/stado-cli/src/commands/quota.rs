//! `stado quota`: shows, declares and requests how many machines may run concurrently.

use std::collections::BTreeSet;

use anyhow::Result;
use clap::{Args, Subcommand, value_parser};
use stado_client::{Session, routes};
use stado_core::account::RequestState;
use stado_protocol::{
    FiledRequest, Partial, ProviderQuery, QuotaChange, QuotaIncrease, QuotaReport, VendorLimit,
};

use crate::context::Context;
use crate::failure::{self, refused};
use crate::output::{self, or_dash};
use crate::{input, tables};

#[derive(Subcommand)]
pub enum Action {
    /// List each limit, how much of it is used, and the vendor's own limit if it reports one (the default)
    Show {
        /// Only this provider, which must be enabled, with its limits in its own terms
        #[arg(long)]
        provider: Option<String>,
    },
    /// Declare how many machines with one accelerator may run concurrently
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
    /// Request a higher limit from a cloud, after showing the request
    Request(Request),
    /// List the requests for a higher limit, with each cloud's answer
    Requests {
        /// Only this provider, which must be enabled
        #[arg(long)]
        provider: Option<String>,
    },
}

pub async fn run(context: &Context, action: Option<Action>) -> Result<()> {
    let session = context.session()?;
    match action.unwrap_or(Action::Show { provider: None }) {
        Action::Show { provider } => {
            let query = ProviderQuery { provider };
            show(context, &session.call(routes::QUOTA, &query).await?, query.provider.is_some())
        }
        Action::Set { provider, accel, total, reserved } => {
            let change = QuotaChange { provider, accel, total, reserved };
            show(context, &session.call(routes::SET_QUOTA, &change).await?, false)
        }
        Action::Request(request) => request.run(context, &session).await,
        Action::Requests { provider } => {
            let Partial { report, error, .. } =
                session.call(routes::QUOTA_REQUESTS, &ProviderQuery { provider }).await?;
            context.report(&report, || match (&*report.requests, &*report.errors) {
                ([], []) => "No quota requests.".to_owned(),
                ([], _) => String::new(),
                (requests, _) => table(requests),
            })?;
            for unreadable in report.errors.iter().filter(|_| !context.json) {
                output::note(format!("error: {}", unreadable.error));
            }
            failure::exit_after(error)
        }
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

#[derive(Args)]
pub struct Request {
    /// gcp, azure or aws
    provider: String,
    /// Such as nvidia-l4, or l4 where that can mean only one
    accel: String,
    /// The total number of such machines to allow concurrently
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=i64::from(QuotaIncrease::MAX_MACHINES)))]
    to: u32,
    /// Raise the limit on preemptible machines
    #[arg(long)]
    spot: bool,
    /// The region, in place of the first configured one
    #[arg(long, alias = "region")]
    location: Option<String>,
    /// What the machines are for, if the cloud asks
    #[arg(long, value_name = "TEXT")]
    justification: Option<String>,
    /// A contact address, if the cloud asks
    #[arg(long, value_name = "ADDRESS")]
    email: Option<String>,
    /// Do not ask first
    #[arg(long, short)]
    yes: bool,
}

impl Request {
    async fn run(self, context: &Context, session: &Session) -> Result<()> {
        let increase = QuotaIncrease {
            provider: self.provider,
            accel: self.accel,
            machines: self.to,
            spot: self.spot,
            location: self.location,
            justification: self.justification,
            contact_email: self.email,
        };
        let description = session.call(routes::DESCRIBE_QUOTA_REQUEST, &increase).await?;
        output::note(format!("The request is to {description}."));
        input::confirm(self.yes, "File it?", "file that request").await?;

        let filed = session.call(routes::FILE_QUOTA_REQUEST, &increase).await?;
        let FiledRequest { provider, request } = &filed;
        if request.state == RequestState::Refused {
            let id = &request.id;
            return Err(refused(format!("{provider} refused the request {id}: {}", request.words)));
        }
        context.report(&filed, || table(std::slice::from_ref(&filed)))
    }
}

fn table(filed: &[FiledRequest]) -> String {
    let rows = filed.iter().map(|FiledRequest { provider, request }| {
        [
            provider.clone(),
            request.id.clone(),
            request.quota.clone(),
            request.location.clone(),
            or_dash(request.requested),
            output::variant_name(&request.state),
            request.words.clone(),
        ]
    });
    output::table(["PROVIDER", "ID", "QUOTA", "LOCATION", "ASKED", "STATE", "ANSWER"], rows)
}
