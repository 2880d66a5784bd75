//! The one check that costs money: it rents a vendor's cheapest machine, runs a job on it and
//! releases it. The job is an ordinary one, so every rule against leaks holds for its machine.

mod privacy;
mod report;
mod watch;

use std::time::Duration;

use stado_coordinator::Session;
use stado_core::registry::LOCAL;
use stado_core::{Descriptor, Money, Need, Size};
use stado_model::{Command, JobSpec, Phase, Placement, RankedOffer};
use stado_protocol::{Page, SubmitRequest};

pub use self::report::LaunchReport;
use crate::{Operator, Result, refused};

const JOB_TIMEOUT: Duration = Duration::from_mins(1);
const MOST_REASONS: usize = 8;

/// Nothing here names the host, its account or its addresses.
const SHOW_SYSTEM: &str = r#"uname -srm
[ ! -r /etc/os-release ] || (. /etc/os-release; echo "$PRETTY_NAME")
echo "CPUs: $(nproc)""#;
const SHOW_GPUS: &str = r#"gpus=$(nvidia-smi --query-gpu=index,name,memory.total,memory.free,utilization.gpu --format=csv,noheader,nounits) || { echo "$gpus"; exit 1; }
echo "$gpus" | while IFS=, read -r index name mib rest; do echo "GPU $index:$name,$mib MiB"; done
nvidia-smi | grep -Eo '(Driver|CUDA) Version: [0-9.]+' || :"#;

pub enum LaunchPlan<'a> {
    Ready(Box<LaunchCheck<'a>>),
    /// The vendor has nothing to rent just now, and the report says why.
    Unavailable(Box<LaunchReport>),
}

/// A check that has rented nothing yet.
pub struct LaunchCheck<'a> {
    operator: &'a Operator<'a>,
    session: &'a Session,
    vendor: &'static Descriptor,
    pub prospect: RankedOffer,
    request: SubmitRequest,
}

impl<'a> Operator<'a> {
    /// Chooses the offer, with a GPU or without. This needs a coordinator, and rents nothing.
    pub async fn plan_launch_check(
        &'a self,
        session: &'a Session,
        provider: &str,
    ) -> Result<LaunchPlan<'a>> {
        if self.registry.canonical(provider)? == LOCAL {
            return Err(refused(
                "local rents no machine; try it with `stado run --provider local --no-workdir -- \
                 uname -a`",
            ));
        }
        let vendor = self.registry.descriptor(self.job_provider(provider)?)?;
        refuse_if_busy(session, vendor.id).await?;

        let (mut candidates, mut waiting) = (Vec::new(), Vec::new());
        let with_gpu = self.launch_request(vendor, Need::vram(Size::ZERO))?;
        let without = self.launch_request(vendor, Need::default())?;
        for request in [&with_gpu, &without] {
            let preview = session.consult(async |api| api.preview(request).await).await?;
            if !preview.offers.is_empty() {
                waiting.extend(preview.waiting);
            }
            candidates.extend(preview.offers.into_iter().map(|prospect| (prospect, request)));
        }
        if candidates.is_empty() {
            // Its refusal says what the vendor lacks.
            session.consult(async |api| api.check(&with_gpu).await).await?;
        }
        let has_offers = !candidates.is_empty();
        candidates.retain(|(prospect, _)| prospect.quota_left.is_some_and(|left| left > 0));
        if has_offers && candidates.is_empty() {
            return Err(refused(format!("no machine may be rented: {}", distinct(waiting))));
        }
        let open = candidates.iter().filter(|(prospect, _)| prospect.passed_over.is_none());
        match open.min_by_key(|(it, _)| (it.cost_per_job.is_none(), it.cost_per_job)) {
            Some((RankedOffer { offer, cost_per_job: None, .. }, _)) => Err(refused(format!(
                "{} has no known price, so no budget could bound the check; give it one in \
                 {}.offers",
                offer.instance_type, vendor.id
            ))),
            Some((prospect, request)) => {
                let (prospect, request) = (prospect.clone(), (*request).clone());
                let check = LaunchCheck { operator: self, session, vendor, prospect, request };
                Ok(LaunchPlan::Ready(Box::new(check)))
            }
            None => {
                let reasons = candidates.into_iter().filter_map(|(it, _)| it.passed_over);
                let report = self.report_without_offer(vendor, &distinct(reasons)).await;
                Ok(LaunchPlan::Unavailable(Box::new(report)))
            }
        }
    }

    fn launch_request(&self, vendor: &Descriptor, need: Need) -> Result<SubmitRequest> {
        let line = match need.gpu {
            Some(_) => format!("{SHOW_SYSTEM}\n{SHOW_GPUS}"),
            None => SHOW_SYSTEM.to_owned(),
        };
        let spec = JobSpec {
            need,
            provider: Some(vendor.id.to_owned()),
            placement: Some(Placement::Cheapest),
            timeout: Some(JOB_TIMEOUT),
            queue_timeout: Some(self.longest_check(vendor)),
            release_when_idle: true,
            ..JobSpec::new(Command::Shell(line))
        };
        Ok(SubmitRequest {
            request_key: Session::random_key()?,
            spec,
            secrets: Default::default(),
            range: Default::default(),
            steering: Default::default(),
            profile: Some(self.client_profile()),
        })
    }

    /// A budget rents a machine only if it can keep it for this long.
    fn least_rental(&self) -> Duration {
        self.profile.machines.launch_grace + self.profile.budgets.wind_down
    }

    fn longest_check(&self, vendor: &Descriptor) -> Duration {
        let boot = self.profile.machines.boot_timeout.unwrap_or(vendor.boot_timeout);
        boot + JOB_TIMEOUT + self.least_rental()
    }
}

impl LaunchCheck<'_> {
    /// What it costs if the boot takes all of its time. Its budget is never raised beyond this.
    pub fn most_cost(&self) -> Money {
        self.cost_of(self.operator.longest_check(self.vendor))
    }

    /// Never nothing, which is no budget.
    fn cost_of(&self, time: Duration) -> Money {
        let hourly = self.prospect.offer.price.unwrap_or_default();
        let hourly = hourly.saturating_add(self.prospect.beside);
        hourly.over(self.vendor.metering.billed(time)).max(Money::micros(1))
    }
}

/// A pause would hold the job up, and a machine that is held would take it in place of a new one.
async fn refuse_if_busy(session: &Session, provider: &str) -> Result<()> {
    let status = session.read(async |api| api.progress(None, Page::default()).await).await?;
    if let Some(hindrance) = status.queue.hindrance() {
        return Err(refused(hindrance));
    }
    let mut machines = status.machines.iter();
    match machines.find(|it| it.provider == provider && it.state <= Phase::Ready) {
        None => Ok(()),
        Some(machine) => Err(refused(format!(
            "{0} is held at {provider}, and could take the job in place of a new machine; wait \
             until it is released, or run `stado instances release {0}`",
            machine.name
        ))),
    }
}

fn distinct(reasons: impl IntoIterator<Item = String>) -> String {
    let mut distinct = Vec::new();
    for reason in reasons {
        if distinct.len() < MOST_REASONS && !distinct.contains(&reason) {
            distinct.push(reason);
        }
    }
    if distinct.is_empty() {
        "the vendor offers no machine".to_owned()
    } else {
        distinct.join("; ")
    }
}
