//! `doctor --launch`: rents a vendor's cheapest machine, runs a job on it and releases it. The job
//! is an ordinary one, so every rule against leaks applies to its machine.

mod run;

use std::time::Duration;

use stado_core::{Money, Need, Size};
use stado_model::{Command, JobSpec, Phase, Placement, RankedOffer};
use stado_protocol::{
    ApiError, ClientProfile, LaunchHistory, LaunchReport, LaunchTerms, Page, SubmitRequest,
    random_key,
};

use crate::Result;
use crate::session::Session;

const MAX_REASONS: usize = 8;

/// The job prints nothing that names the host, its account or its addresses.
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
    session: &'a Session,
    provider: &'a str,
    terms: LaunchTerms,
    pub offer: RankedOffer,
    request: SubmitRequest,
}

impl<'a> LaunchCheck<'a> {
    /// Chooses the cheapest offer, with or without a GPU. This rents nothing.
    pub async fn plan(
        session: &'a Session,
        provider: &'a str,
        profile: Option<ClientProfile>,
    ) -> Result<LaunchPlan<'a>> {
        let terms = session.operate(async |api| api.launch_terms(provider).await).await?;
        refuse_if_busy(session, provider).await?;

        let request = |need| submit_request(provider, need, terms.timeout, profile.clone());
        let (mut candidates, mut waiting) = (Vec::new(), Vec::new());
        let with_gpu = request(Need::vram(Size::ZERO))?;
        let without_gpu = request(Need::default())?;
        for request in [&with_gpu, &without_gpu] {
            let preview = session.query(async |api| api.preview(request).await).await?;
            if !preview.offers.is_empty() {
                waiting.extend(preview.waiting);
            }
            candidates.extend(preview.offers.into_iter().map(|ranked| (ranked, request)));
        }
        if candidates.is_empty() {
            // The refusal of this check says what the vendor lacks.
            session.query(async |api| api.check(&with_gpu).await).await?;
        }
        let has_offers = !candidates.is_empty();
        candidates.retain(|(ranked, _)| ranked.quota_left.is_some_and(|left| left > 0));
        if has_offers && candidates.is_empty() {
            return Err(ApiError::refused(format!(
                "no machine may be rented: {}",
                distinct(waiting)
            )));
        }
        let open = candidates.iter().filter(|(ranked, _)| ranked.skip_reason.is_none());
        match open.min_by_key(|(it, _)| (it.cost_per_job.is_none(), it.cost_per_job)) {
            Some((RankedOffer { offer, cost_per_job: None, .. }, _)) => {
                Err(ApiError::refused(format!(
                    "{} has no known price, so no budget could bound the check; give it one in \
                 {}.offers",
                    offer.instance_type, provider
                )))
            }
            Some((ranked, request)) => {
                let (offer, request) = (ranked.clone(), (*request).clone());
                let check = LaunchCheck { session, provider, terms, offer, request };
                Ok(LaunchPlan::Ready(Box::new(check)))
            }
            None => {
                let reasons = candidates.into_iter().filter_map(|(it, _)| it.skip_reason);
                let history = LaunchHistory::NoOffer(distinct(reasons));
                let report = session
                    .operate(async |api| api.launch_report(provider, &history).await)
                    .await?;
                Ok(LaunchPlan::Unavailable(Box::new(report)))
            }
        }
    }

    /// The cost if the boot takes all of its time. The budget is never raised above this.
    pub fn max_cost(&self) -> Money {
        self.cost_of(self.terms.max_billed)
    }

    /// Never zero, which is not a valid budget.
    fn cost_of(&self, billed: Duration) -> Money {
        let hourly =
            self.offer.offer.price.unwrap_or_default().saturating_add(self.offer.extra_price);
        hourly.over(billed).max(Money::micros(1))
    }
}

fn submit_request(
    provider: &str,
    need: Need,
    timeout: Duration,
    profile: Option<ClientProfile>,
) -> Result<SubmitRequest> {
    let line = match need.gpu {
        Some(_) => format!("{SHOW_SYSTEM}\n{SHOW_GPUS}"),
        None => SHOW_SYSTEM.to_owned(),
    };
    let spec = JobSpec {
        need,
        provider: Some(provider.to_owned()),
        placement: Some(Placement::Cheapest),
        timeout: Some(LaunchTerms::JOB_TIMEOUT),
        queue_timeout: Some(timeout),
        release_when_idle: true,
        ..JobSpec::new(Command::Shell(line))
    };
    Ok(SubmitRequest {
        request_key: random_key()?,
        spec,
        secrets: Default::default(),
        range: Default::default(),
        limits: Default::default(),
        profile,
    })
}

/// A paused queue would hold the job, and an existing machine would take it instead of a new one.
async fn refuse_if_busy(session: &Session, provider: &str) -> Result<()> {
    let status = session.read(async |api| api.progress(None, Page::default()).await).await?;
    if let Some(pause_message) = status.queue.pause_message() {
        return Err(ApiError::refused(pause_message));
    }
    let mut machines = status.machines.iter();
    match machines.find(|it| it.provider == provider && it.state <= Phase::Ready) {
        None => Ok(()),
        Some(machine) => Err(ApiError::refused(format!(
            "{0} is held at {provider}, and could take the job in place of a new machine; wait \
             until it is released, or run `stado instances release {0}`",
            machine.name
        ))),
    }
}

fn distinct(reasons: impl IntoIterator<Item = String>) -> String {
    let mut distinct = Vec::new();
    for reason in reasons {
        if distinct.len() < MAX_REASONS && !distinct.contains(&reason) {
            distinct.push(reason);
        }
    }
    if distinct.is_empty() {
        "the vendor offers no machine".to_owned()
    } else {
        distinct.join("; ")
    }
}
