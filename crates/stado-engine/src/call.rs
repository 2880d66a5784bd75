//! Calls to vendors, and their answers. The engine requests a call, and its driver makes it.

use stado_core::account::Limit;
use stado_core::gpu_cloud::{
    Failure, Launch, LaunchRequest, Machine, MachineRef, MachineState, Release,
};
use stado_core::marketplace::{Standing, Terms};
use stado_core::{Error, Need, Offer, Result};
use stado_model::MachineId;

use crate::secrets;

#[derive(Debug, Clone)]
pub enum Call {
    List,
    Offers(Need),
    Launch {
        machine: MachineId,
        request: Box<LaunchRequest>,
        resume: Option<MachineRef>,
    },
    /// Searches for the machine by its name.
    Find(MachineId, String),
    Get(MachineId, MachineRef),
    BootLog(MachineId, MachineRef),
    Release(MachineId, MachineRef),
    Start(MachineId, MachineRef),
    Stop(MachineId, MachineRef),
    /// Reads the state of our host at a marketplace.
    Standing,
    Sell(Terms),
    Unlist,
}

#[derive(Debug)]
pub enum Answer {
    Listed(Result<Vec<Machine>>),
    Offered(Need, Result<Quotation>),
    Launched(MachineId, Result<Launch>),
    Found(MachineId, Result<Vec<Machine>>),
    Got(MachineId, Result<Option<Box<Machine>>>),
    BootLog(MachineId, Result<String>),
    Released(MachineId, Result<Release>),
    Started(MachineId, Result<()>),
    Stopped(MachineId, Result<()>),
    ListingRead(Result<Standing>),
    ListingChanged(Result<()>),
}

/// A vendor's current offers.
#[derive(Debug)]
pub struct Quotation {
    pub offers: Vec<Offer>,
    /// It is empty unless the vendor's own limits are the ceiling.
    pub limits: Vec<Limit>,
}

impl Answer {
    /// A vendor may quote a startup script back, and its messages are stored and shown.
    pub(crate) fn redact_tokens(&mut self) {
        let machines = match self {
            Self::Listed(Err(error))
            | Self::Offered(_, Err(error))
            | Self::Launched(_, Err(error))
            | Self::Found(_, Err(error))
            | Self::Got(_, Err(error))
            | Self::Started(_, Err(error))
            | Self::Stopped(_, Err(error))
            | Self::Released(_, Err(error)) => {
                *error =
                    secrets::tokens_in(&error.to_string()).fold(error.clone(), Error::redacting);
                return;
            }
            Self::Listed(Ok(machines)) | Self::Found(_, Ok(machines)) => machines,
            Self::Got(_, Ok(Some(machine))) => std::slice::from_mut(&mut **machine),
            _ => return,
        };
        for machine in machines {
            if let MachineState::Failed(Failure::Other(cause)) = &mut machine.state {
                *cause = secrets::without_tokens(cause);
            }
        }
    }
}

impl Call {
    /// The answer for a call that failed before the vendor answered.
    pub fn failed(&self, error: Error) -> Answer {
        match self {
            Self::List => Answer::Listed(Err(error)),
            Self::Offers(need) => Answer::Offered(need.clone(), Err(error)),
            Self::Launch { machine, .. } => Answer::Launched(*machine, Err(error)),
            Self::Find(machine, ..) => Answer::Found(*machine, Err(error)),
            Self::Get(machine, ..) => Answer::Got(*machine, Err(error)),
            Self::BootLog(machine, ..) => Answer::BootLog(*machine, Err(error)),
            Self::Release(machine, ..) => Answer::Released(*machine, Err(error)),
            Self::Start(machine, ..) => Answer::Started(*machine, Err(error)),
            Self::Stop(machine, ..) => Answer::Stopped(*machine, Err(error)),
            Self::Standing => Answer::ListingRead(Err(error)),
            Self::Sell(_) | Self::Unlist => Answer::ListingChanged(Err(error)),
        }
    }
}
