//! Renting and releasing for programs that embed adapters and keep no database.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::{Failure, GpuCloud, Launch, LaunchRequest, Machine, MachineRef, MachineState, Release};
use crate::{Error, ErrorKind, Need, Offer, Retry, Stock, ladder};

/// The polling interval and timeouts of [`rent`] and [`release_confirmed`].
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct Patience {
    /// The polling interval.
    pub poll: Duration,
    /// How long a vendor's reads may lag behind a launch.
    pub grace: Duration,
    /// How long a launch or a release may take.
    pub deadline: Duration,
}

impl Default for Patience {
    fn default() -> Self {
        let grace = Duration::from_mins(5);
        let deadline = Duration::from_mins(15);
        Self { poll: Duration::from_secs(5), grace, deadline }
    }
}

/// A machine that now bills until it is released.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Rented {
    /// The position of its vendor in the list given to [`rent`].
    pub cloud: usize,
    /// The offer that was rented.
    pub offer: Offer,
    /// The machine, which may still be starting.
    pub machine: Machine,
}

/// Why [`rent`] returned no machine.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum RentError {
    /// Nothing was rented. These are the vendors' refusals; there are none if no offer was in
    /// stock.
    #[error("no vendor had a machine{}", .0.iter().map(|e| format!("; {e}")).collect::<String>())]
    NoMachine(Vec<Error>),
    /// A machine may exist and bill, so no other was tried. Keep looking for the name with
    /// [`GpuCloud::find`], and release what turns up.
    #[error("{name} may have been rented: {cause}")]
    #[non_exhaustive]
    Unsettled {
        /// The name that the machine would have.
        name: String,
        /// Why the outcome is unknown.
        cause: Error,
    },
}

/// Rents one machine for `need`: vendors in the order given, and within each the
/// [ladder](crate::ladder::rungs).
///
/// `request` is called for each offer tried and must give a new name each time. A stock-out moves
/// to the next rung; any other refusal moves to the next vendor. No quota overlay is applied.
/// Dropping the future midway can leave a machine behind under the last name.
pub async fn rent(
    clouds: &[&dyn GpuCloud],
    need: &Need,
    patience: Patience,
    mut request: impl FnMut(&Offer) -> LaunchRequest,
) -> Result<Rented, RentError> {
    let mut refusals = Vec::new();
    for (index, &cloud) in clouds.iter().enumerate() {
        let offers = cloud.offers(need).await.unwrap_or_else(|error| {
            refusals.push(error);
            Vec::new()
        });
        for offer in ladder::rungs(&offers, need).into_iter().filter(|o| o.stock != Stock::SoldOut)
        {
            let mut request = request(offer);
            request.spot |= need.spot;
            request.disk = request.disk.max(need.boot_disk_on(offer, None));
            request.min_cuda = request.min_cuda.max(need.gpu.as_ref().and_then(|gpu| gpu.min_cuda));
            match launch(cloud, &request, patience).await {
                Ok(machine) => return Ok(Rented { cloud: index, offer: offer.clone(), machine }),
                Err(cause) if cause.retry() == Retry::OutcomeUnknown => {
                    return Err(RentError::Unsettled { name: request.name, cause });
                }
                Err(refusal) => {
                    let try_next_offer = refusal.kind() == ErrorKind::NoCapacity;
                    refusals.push(refusal);
                    if !try_next_offer {
                        break;
                    }
                }
            }
        }
    }
    Err(RentError::NoMachine(refusals))
}

/// Runs a launch to its end. Unless the error's outcome is unknown, a failure leaves nothing
/// behind.
async fn launch(
    cloud: &dyn GpuCloud,
    request: &LaunchRequest,
    patience: Patience,
) -> crate::Result<Machine> {
    let mut pending = match cloud.launch(request, None).await {
        Ok(Launch::Accepted(machine)) => return Ok(*machine),
        Ok(Launch::Pending(reference)) => reference,
        Err(error) if error.retry() == Retry::OutcomeUnknown => {
            return adopt(cloud, &request.name, patience, error).await;
        }
        Err(error) => return Err(error),
    };
    let started = Instant::now();
    let failure = loop {
        sleep(patience.poll).await;
        match cloud.launch(request, Some(&pending)).await {
            Ok(Launch::Accepted(machine)) => return Ok(*machine),
            Ok(Launch::Pending(reference)) => pending = reference,
            Err(error) if error.retry() == Retry::Never => break error,
            Err(_) => {}
        }
        if started.elapsed() >= patience.deadline {
            let problem = format!("the launch of {} did not finish in time", request.name);
            break cloud.descriptor().unexpected(problem);
        }
    };
    release_confirmed(cloud, &pending, patience).await?;
    Err(failure)
}

/// Finds the machines that a launch with an `unknown` outcome created, keeps one usable machine,
/// and releases the rest.
async fn adopt(
    cloud: &dyn GpuCloud,
    name: &str,
    patience: Patience,
    unknown: Error,
) -> crate::Result<Machine> {
    let started = Instant::now();
    let mut found = Vec::new();
    while found.is_empty() {
        if started.elapsed() >= patience.grace {
            return Err(unknown);
        }
        sleep(patience.poll).await;
        found = cloud.find(name).await.unwrap_or_default();
    }
    let usable = found.iter().position(|machine| {
        use MachineState::{Running, Starting, Unknown};
        matches!(machine.state, Starting | Running | Unknown)
    });
    let adopted = usable.map(|index| found.remove(index));
    for other in &found {
        release_confirmed(cloud, &other.reference, patience).await?;
    }
    adopted.ok_or_else(|| {
        let sold_out = found.iter().any(|m| m.state == MachineState::Failed(Failure::NoCapacity));
        let kind = if sold_out { ErrorKind::NoCapacity } else { ErrorKind::Unexpected };
        Error::new(cloud.descriptor(), kind, format!("{name} did not start, and was released"))
    })
}

/// Releases a machine and returns once the vendor confirms that nothing is left.
///
/// A vendor that reports no such machine may only be lagging, so that response is trusted only
/// after [`Patience::grace`]. After an error, whose retry is
/// [`OutcomeUnknown`](Retry::OutcomeUnknown), the machine may still be billed: call again.
pub async fn release_confirmed(
    cloud: &dyn GpuCloud,
    machine: &MachineRef,
    patience: Patience,
) -> crate::Result<()> {
    let started = Instant::now();
    let mut reference = machine.clone();
    let mut seen = matches!(cloud.get(machine).await, Ok(Some(_)));
    loop {
        let mut failure = None;
        match cloud.release(&reference).await {
            Ok(Release::Gone) if seen || started.elapsed() >= patience.grace => return Ok(()),
            Ok(Release::Gone) => {}
            Ok(Release::Pending(next)) => {
                reference = next;
                seen = true;
            }
            Err(error) => failure = Some(error),
        }
        if started.elapsed() >= patience.deadline {
            let error = failure.unwrap_or_else(|| {
                let problem = format!("the release of {} is not confirmed yet", machine.id);
                cloud.descriptor().unexpected(problem)
            });
            return Err(error.with_retry(Retry::OutcomeUnknown));
        }
        sleep(patience.poll).await;
    }
}
