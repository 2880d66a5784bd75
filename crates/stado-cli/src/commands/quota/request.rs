//! `stado quota request` and `requests`: asks a cloud for a higher limit, and lists the answers.

use std::process::ExitCode;

use anyhow::Result;
use clap::{Args, value_parser};
use stado_core::account::RequestState;
use stado_protocol::{FiledRequest, Partial, QuotaIncrease};

use crate::context::Context;
use crate::failure::{self, refused};
use crate::input;
use crate::output::{self, or_dash};

#[derive(Args)]
pub struct Request {
    /// gcp, azure or aws
    provider: String,
    /// Such as nvidia-l4, or l4 where that can mean only one
    accel: String,
    /// The total number of such machines to allow at once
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
    pub async fn run(self, context: &Context) -> Result<()> {
        let session = context.session()?;
        let increase = QuotaIncrease {
            provider: self.provider,
            accel: self.accel,
            machines: self.to,
            spot: self.spot,
            location: self.location,
            justification: self.justification,
            contact_email: self.email,
        };
        let description =
            session.operate(async |api| api.describe_quota_request(&increase).await).await?;
        output::note(format!("The request is to {description}."));
        input::confirm(self.yes, "File it?", "file that request").await?;

        let filed = session.operate(async |api| api.file_quota_request(&increase).await).await?;
        if filed.request.state == RequestState::Refused {
            let FiledRequest { provider, request } = filed;
            let problem =
                format!("{provider} refused the request {}: {}", request.id, request.words);
            return Err(refused(problem));
        }
        context.report(&filed, || table(std::slice::from_ref(&filed)))
    }
}

pub async fn list(context: &Context, provider: Option<&str>) -> Result<ExitCode> {
    let Partial { report: filed, error, .. } =
        context.session()?.operate(async |api| api.quota_requests(provider).await).await?;
    context.report(&filed, || match (&*filed.requests, &*filed.errors) {
        ([], []) => "No quota requests.".to_owned(),
        ([], _) => String::new(),
        (requests, _) => table(requests),
    })?;
    for unreadable in filed.errors.iter().filter(|_| !context.json) {
        output::note(format!("error: {}", unreadable.error));
    }
    Ok(failure::exit_after(error.as_ref()))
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
