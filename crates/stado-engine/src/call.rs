//! Calls to vendors. The engine asks for them; whoever runs the engine makes them.

use stado_core::gpu_cloud::{Launch, LaunchRequest, Machine, MachineRef, Release};
use stado_core::{Error, GpuCloud, Need, Offer, Result};
use stado_model::MachineId;

#[derive(Debug, Clone)]
pub enum Call {
    List,
    Offers(Need),
    Launch { machine: MachineId, request: Box<LaunchRequest>, resume: Option<MachineRef> },
    Find { machine: MachineId, name: String },
    Get { machine: MachineId, reference: MachineRef },
    Release { machine: MachineId, reference: MachineRef },
}

#[derive(Debug)]
pub enum Answer {
    Listed(Result<Vec<Machine>>),
    Offered(Need, Result<Vec<Offer>>),
    Launched(MachineId, Result<Launch>),
    Found(MachineId, Result<Vec<Machine>>),
    Got(MachineId, Result<Option<Box<Machine>>>),
    Released(MachineId, Result<Release>),
}

pub async fn perform(cloud: &dyn GpuCloud, call: &Call) -> Answer {
    match call {
        Call::List => Answer::Listed(cloud.list().await),
        Call::Offers(need) => Answer::Offered(need.clone(), cloud.offers(need).await),
        Call::Launch { machine, request, resume } => {
            Answer::Launched(*machine, cloud.launch(request, resume.as_ref()).await)
        }
        Call::Find { machine, name } => Answer::Found(*machine, cloud.find(name).await),
        Call::Get { machine, reference } => {
            Answer::Got(*machine, cloud.get(reference).await.map(|found| found.map(Box::new)))
        }
        Call::Release { machine, reference } => {
            Answer::Released(*machine, cloud.release(reference).await)
        }
    }
}

impl Call {
    /// The answer to a call that was cut short.
    pub fn failed(&self, error: Error) -> Answer {
        match self {
            Self::List => Answer::Listed(Err(error)),
            Self::Offers(need) => Answer::Offered(need.clone(), Err(error)),
            Self::Launch { machine, .. } => Answer::Launched(*machine, Err(error)),
            Self::Find { machine, .. } => Answer::Found(*machine, Err(error)),
            Self::Get { machine, .. } => Answer::Got(*machine, Err(error)),
            Self::Release { machine, .. } => Answer::Released(*machine, Err(error)),
        }
    }
}
