//! The simulated vendor's API, as a customer calls it.

use stado_core::{ErrorKind, Offer};

use crate::state::State;
use crate::{Call, Fault, Instance, Operation, Order, Rejection, Vendor};

/// The vendor's API for the holder of one key. Each call is logged and is subject to injected
/// faults. A call never waits unless its response is [held](Fault::HoldAnswer).
#[derive(Clone)]
pub struct Api {
    vendor: Vendor,
    key: String,
}

impl Vendor {
    /// The API for the holder of `key`, whether or not the key is valid.
    pub fn api(&self, key: &str) -> Api {
        Api { vendor: self.clone(), key: key.to_owned() }
    }
}

impl Api {
    /// The account of the key. This call is not logged, and no fault affects it.
    pub fn account(&self) -> Result<String, Rejection> {
        self.account_in(&self.vendor.state())
    }

    /// The catalogue, with current prices and stock.
    pub async fn offers(&self) -> Result<Vec<Offer>, Rejection> {
        self.call(Operation::Offers, "", |state, _, _| Ok(state.offers())).await
    }

    /// Makes a machine, or only its disk where disks are separate. Names may repeat.
    pub async fn launch(&self, order: Order) -> Result<Instance, Rejection> {
        let launched = self.call(Operation::Launch, &order.name, |state, account, faults| {
            let first = state.launch(account, &order, faults)?;
            if faults.contains(&Fault::Twin) {
                // If there is no stock for a duplicate, the first machine is kept.
                let _ = state.launch(account, &order, faults);
            }
            Ok(first)
        });
        match (launched.await, order.container.as_ref().and_then(|it| it.login.as_ref())) {
            (Err(Rejection::Refused(kind, summary)), Some((_, password))) => {
                Err(Rejection::Refused(kind, format!("{summary} (registry password {password})")))
            }
            (response, _) => response,
        }
    }

    /// Makes the machine for a disk that [`launch`](Self::launch) made. Safe to repeat.
    pub async fn resume(&self, id: &str) -> Result<Instance, Rejection> {
        self.call(Operation::Resume, id, |state, account, _| state.resume(account, id)).await
    }

    /// One machine, if the account's reads show it.
    pub async fn get(&self, id: &str) -> Result<Option<Instance>, Rejection> {
        self.call(Operation::Get, id, |state, account, _| {
            Ok(state.shown(account).find(|instance| instance.id == id).cloned())
        })
        .await
    }

    /// The machines that the account's reads show, oldest first.
    pub async fn list(&self) -> Result<Vec<Instance>, Rejection> {
        self.call(Operation::List, "", |state, account, _| {
            Ok(state.shown(account).cloned().collect())
        })
        .await
    }

    /// Deletes a machine or, once that has ended, its disk. `None` means that the account's reads
    /// show nothing to delete.
    pub async fn release(&self, id: &str) -> Result<Option<Instance>, Rejection> {
        self.call(Operation::Release, id, |state, account, _| Ok(state.release(account, id))).await
    }

    /// Boots a stopped machine again. A booting or running machine is unchanged. A
    /// [halted](Vendor::halt) machine needs stock to start.
    pub async fn start(&self, id: &str) -> Result<Instance, Rejection> {
        self.call(Operation::Start, id, |state, account, _| state.start(account, id)).await
    }

    /// [Halts](Vendor::halt) a machine. A halted machine is unchanged.
    pub async fn stop(&self, id: &str) -> Result<Instance, Rejection> {
        self.call(Operation::Stop, id, |state, account, _| state.stop(account, id)).await
    }

    async fn call<T>(
        &self,
        operation: Operation,
        subject: &str,
        effect: impl FnOnce(&mut State, &str, &[Fault]) -> Result<T, Rejection>,
    ) -> Result<T, Rejection> {
        let (faults, mut response) = {
            let mut state = self.vendor.state();
            let call = Call { at: state.now, operation, subject: subject.to_owned() };
            state.calls.push(call);
            let faults = state.faults.take(operation);
            for fault in &faults {
                match fault {
                    Fault::Refuse(kind) => return Err(self.refusal(*kind)),
                    Fault::Unreachable => return Err(Rejection::Unreachable),
                    _ => {}
                }
            }
            let account = self.account_in(&state)?;
            let response = effect(&mut state, &account, &faults);
            (faults, response)
        };
        for fault in faults {
            match fault {
                Fault::HoldAnswer(gate) => gate.pass().await,
                Fault::LoseAnswer => response = Err(Rejection::Lost),
                Fault::GarbleAnswer => response = Err(Rejection::Garbled),
                Fault::FailAfterEffect => response = Err(self.refusal(ErrorKind::Unexpected)),
                _ => {}
            }
        }
        response
    }

    fn account_in(&self, state: &State) -> Result<String, Rejection> {
        let account = state.accounts_by_key.get(&self.key).cloned();
        account.ok_or_else(|| self.refusal(ErrorKind::CredentialRefused))
    }

    fn refusal(&self, kind: ErrorKind) -> Rejection {
        let summary = match kind {
            ErrorKind::NoCapacity => "the type is out of stock".to_owned(),
            ErrorKind::QuotaExceeded => "the account may run no more machines".to_owned(),
            ErrorKind::NoCredit => "the account has no credit".to_owned(),
            ErrorKind::RateLimited => "too many requests".to_owned(),
            ErrorKind::CredentialRefused => format!("the key {} is not valid", self.key),
            ErrorKind::Unexpected => format!("internal error in a call with the key {}", self.key),
            _ => "the request cannot be served".to_owned(),
        };
        Rejection::Refused(kind, summary)
    }
}
