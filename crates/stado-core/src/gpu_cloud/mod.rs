//! The provider-neutral machine lifecycle.

mod machine;
mod rent;
mod repeatable;

use std::fmt;
use std::time::Duration;

use async_trait::async_trait;

pub use self::machine::{Failure, Machine, MachineRef, MachineState, Reach, SshAddress};
pub use self::rent::{Patience, RentError, Rented, release_confirmed, rent};
pub use self::repeatable::{release_by, start_by, stop_by};
use crate::credential::Credential;
use crate::descriptor::Boots;
use crate::{CudaVersion, Descriptor, Need, Offer, Result, Size};

/// One vendor's machines.
///
/// No call waits for the vendor. Work of many steps makes or deletes one resource a call and
/// returns `Pending`; the caller stores the reference and calls again, so that the work survives
/// a restart.
#[async_trait]
pub trait GpuCloud: Send + Sync {
    /// The vendor's names, settings and abilities.
    fn descriptor(&self) -> &'static Descriptor;

    /// The offers in order of preference, with live price and stock if the vendor reports them.
    /// A type that is sold out stays in the list. `need` is a hint for vendors that search or
    /// build to order; offers that do not cover it may be returned.
    async fn offers(&self, need: &Need) -> Result<Vec<Offer>>;

    /// Rents a machine, which costs money.
    ///
    /// Without `resume` this is not safe to repeat: after an error whose retry is
    /// [`OutcomeUnknown`](crate::Retry::OutcomeUnknown), look for the name with
    /// [`find`](Self::find). With the reference of an earlier [`Launch::Pending`] it takes the
    /// next step and is safe to repeat; if it then fails for good, release that reference.
    async fn launch(&self, request: &LaunchRequest, resume: Option<&MachineRef>) -> Result<Launch>;

    /// Reads one machine. `None` is the vendor's own response that it does not exist, and nothing
    /// else.
    async fn get(&self, machine: &MachineRef) -> Result<Option<Machine>>;

    /// Lists every machine that the credential can see, ours or not, and all
    /// [leftovers](Machine::leftover). An incomplete list is an error, never a shorter list.
    async fn list(&self) -> Result<Vec<Machine>>;

    /// Takes the next step in deleting a machine and all that was made for it. Safe to repeat.
    async fn release(&self, machine: &MachineRef) -> Result<Release>;

    /// Starts a stopped machine again with its disk, which costs money. Safe to repeat. Only a
    /// vendor that [restarts](Descriptor::restarts) machines supports it.
    async fn start(&self, _machine: &MachineRef) -> Result<()> {
        Err(self.descriptor().unsupported("a stopped machine cannot be started"))
    }

    /// Stops a machine so that only its disk is billed. Safe to repeat. Only a vendor that
    /// [restarts](Descriptor::restarts) machines supports it.
    async fn stop(&self, _machine: &MachineRef) -> Result<()> {
        Err(self.descriptor().unsupported("a machine cannot be stopped"))
    }

    /// The machines called `name`: several, where a vendor lets a launch be repeated.
    async fn find(&self, name: &str) -> Result<Vec<Machine>> {
        Ok(self.list().await?.into_iter().filter(|machine| machine.name == name).collect())
    }

    /// An ordinary host and port for the machine's SSH server, good while the value is kept. This
    /// makes no call to the vendor's API. It fails until [`Machine::ssh`] is known.
    async fn reach(&self, machine: &Machine) -> Result<Reach> {
        let pending = || self.descriptor().not_yet(format!("{} has no address yet", machine.name));
        machine.ssh.clone().map(Reach::direct).ok_or_else(pending)
    }

    /// The last lines that the machine's main process printed, oldest first; empty if the vendor
    /// keeps none. This is the only output of a container that failed before SSH started.
    async fn boot_log(&self, _machine: &MachineRef) -> Result<String> {
        Ok(String::new())
    }
}

/// A machine to rent.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct LaunchRequest {
    /// The name, never used before.
    pub name: String,
    /// The type and place, as [`GpuCloud::offers`] gave them.
    pub offer: Offer,
    /// The minimum disk size, if the vendor lets it be chosen.
    pub disk: Option<Size>,
    /// The minimum CUDA version of its driver, if the vendor can filter hosts by that.
    pub min_cuda: Option<CudaVersion>,
    /// Whether it is to be preemptible.
    pub spot: bool,
    /// Whether it must be able to reach other machines of the same launch. No vendor offers that.
    pub cluster: bool,
    /// The container image, instead of the vendor's `image` setting.
    pub image: Option<String>,
    /// The `username` and `password` for the image's registry, if it is private.
    pub registry_login: Option<Credential>,
    /// The one key that a container's SSH server accepts, as a line of `authorized_keys`. A
    /// machine with cloud-init is given it too. On other machines, `script` installs it.
    pub ssh_public_key: Option<String>,
    /// Whether it is useless unless the caller can reach its SSH server. A vendor that cannot
    /// promise that refuses the launch.
    pub needs_ssh: bool,
    /// A shell script for it to run as root when it boots. This may contain a secret.
    pub script: Option<String>,
    /// When a vendor that takes a deadline is to end it, counted from the launch.
    pub lifetime: Option<Duration>,
}

impl LaunchRequest {
    /// An on-demand machine with no script and no deadline.
    pub fn new(name: impl Into<String>, offer: Offer) -> Self {
        Self { name: name.into(), offer, ..Self::default() }
    }

    /// Refuses what `vendor` cannot do. An adapter calls this before any request.
    pub fn check(&self, vendor: &Descriptor) -> Result<()> {
        let problem = if vendor.boots == Boots::Never {
            format!(
                "the vendor's deploy API takes no startup script, so Stado cannot boot an agent on \
                 a machine it rents there; {} machines are listed, read and released but never \
                 dispatched",
                vendor.id
            )
        } else if self.spot && !vendor.spot {
            "machines are rented on demand only, so a preemptible request is refused".to_owned()
        } else if self.cluster {
            "its machines cannot reach each other, so a cluster is refused; rent independent ones"
                .to_owned()
        } else if self.image.is_some() && vendor.boots != Boots::Container {
            "its machines run no container image; leave the image out".to_owned()
        } else {
            return Ok(());
        };
        Err(vendor.unsupported(problem))
    }

    /// Like [`check`](Self::check), for a vendor whose launch is one call and so is never resumed.
    pub fn check_single_step(
        &self,
        vendor: &Descriptor,
        resume: Option<&MachineRef>,
    ) -> Result<()> {
        self.check(vendor)?;
        let problem = "a launch has one step, and resuming it would rent a second machine";
        resume.map_or(Ok(()), |_| Err(vendor.unsupported(problem)))
    }

    /// Returns the script. Fails if it is longer than `bytes`.
    pub fn script_within(&self, vendor: &Descriptor, bytes: usize) -> Result<Option<&str>> {
        if self.script.as_ref().is_some_and(|script| script.len() > bytes) {
            let problem =
                format!("the startup script is over {bytes} bytes; have it download the rest");
            return Err(vendor.unsupported(problem));
        }
        Ok(self.script.as_deref())
    }

    /// Returns the name. Fails if it is longer than `characters`.
    pub fn name_within(&self, vendor: &Descriptor, characters: usize) -> Result<&str> {
        let name = &self.name;
        if name.chars().count() > characters {
            let problem = format!("the name {name} is over {characters} characters; shorten it");
            return Err(vendor.unsupported(problem));
        }
        Ok(name)
    }

    /// Returns the name if it is a valid host name.
    pub fn hostname(&self) -> Option<&str> {
        let name = self.name.as_str();
        let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
        let fits = (2..=63).contains(&name.len()) && name.trim_matches('-') == name;
        (fits && name.chars().all(is_plain)).then_some(name)
    }

    /// The disk to order, where it can be chosen: the requested size, and 100 GiB at least.
    pub fn disk_gib(&self) -> u64 {
        crate::offer::ordered_gib(self.disk)
    }

    /// The result of a launch that the vendor has accepted, before any read has shown the machine.
    pub fn accepted(&self, reference: MachineRef) -> Launch {
        let mut machine = Machine::new(reference, &self.name, MachineState::Starting, "");
        machine.instance_type = Some(self.offer.instance_type.clone());
        Launch::Accepted(Box::new(machine))
    }
}

impl fmt::Debug for LaunchRequest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LaunchRequest")
            .field("name", &self.name)
            .field("instance_type", &self.offer.instance_type)
            .finish_non_exhaustive()
    }
}

/// The progress of a launch.
#[derive(Debug, Clone, PartialEq)]
pub enum Launch {
    /// The vendor has taken the order. The machine may still fail to start.
    Accepted(Box<Machine>),
    /// Steps remain, and something billable may exist. Store the reference and call again.
    Pending(MachineRef),
}

/// The progress of a release.
#[derive(Debug, Clone, PartialEq)]
pub enum Release {
    /// The vendor reports that nothing is left. It reports the same to another account's key, and
    /// while its reads still lag behind the launch.
    Gone,
    /// The vendor knew the machine, one of its resources, or its failed creation. That proves that
    /// the account is right and that reads have caught up, so a later `Gone` can be trusted
    /// immediately. Store the reference and call again.
    Pending(MachineRef),
}
