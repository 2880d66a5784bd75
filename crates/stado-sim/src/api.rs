use jiff::Timestamp;
use stado_core::{ErrorKind, Offer};

use crate::books::Books;
use crate::{Fault, Instance, Operation, Order, Vendor};

/// The vendor as the holder of one key sees it. Each call is logged and meets the injected
/// faults, and none waits unless its answer is [held](Fault::HoldAnswer).
#[derive(Clone)]
pub struct Api {
    pub(crate) vendor: Vendor,
    pub(crate) key: String,
}

/// A call that was made to the vendor, whatever came of it.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Call {
    /// When it was made.
    pub at: Timestamp,
    /// What was asked.
    pub operation: Operation,
    /// The name to launch, or the id of the machine concerned; otherwise empty.
    pub subject: String,
}

/// What a caller gets in place of an answer. A server must show each, so none will be added.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Rejection {
    /// A refusal, with the vendor's words. For a bad key or a server error these repeat the key,
    /// and for a launch its registry password, as a careless vendor's do.
    Refused(ErrorKind, String),
    /// No connection.
    Unreachable,
    /// A connection that dropped.
    Lost,
    /// A success without its content.
    Garbled,
}

impl Api {
    /// The account of the key. This is not logged and meets no fault.
    pub fn account(&self) -> Result<String, Rejection> {
        self.account_in(&self.vendor.books())
    }

    /// The catalogue, with the prices and stock of the moment.
    pub async fn offers(&self) -> Result<Vec<Offer>, Rejection> {
        self.call(Operation::Offers, "", |books, _, _| Ok(books.offers())).await
    }

    /// Makes a machine, or only its disk where disks are separate. Names may repeat.
    pub async fn launch(&self, order: Order) -> Result<Instance, Rejection> {
        let launched = self.call(Operation::Launch, &order.name, |books, account, faults| {
            let first = books.launch(account, &order, faults)?;
            if faults.contains(&Fault::Twin) {
                // Without stock for it there is no twin, and the first machine stands.
                let _ = books.launch(account, &order, faults);
            }
            Ok(first)
        });
        match (launched.await, order.container.as_ref().and_then(|it| it.login.as_ref())) {
            (Err(Rejection::Refused(kind, words)), Some((_, password))) => {
                Err(Rejection::Refused(kind, format!("{words} (registry password {password})")))
            }
            (answer, _) => answer,
        }
    }

    /// Makes the machine for a disk that [`launch`](Self::launch) made. Safe to repeat.
    pub async fn resume(&self, id: &str) -> Result<Instance, Rejection> {
        self.call(Operation::Resume, id, |books, account, _| books.resume(account, id)).await
    }

    /// One machine, if the account's reads show it.
    pub async fn get(&self, id: &str) -> Result<Option<Instance>, Rejection> {
        self.call(Operation::Get, id, |books, account, _| {
            Ok(books.shown(account).find(|instance| instance.id == id).cloned())
        })
        .await
    }

    /// The machines that the account's reads show, oldest first.
    pub async fn list(&self) -> Result<Vec<Instance>, Rejection> {
        self.call(Operation::List, "", |books, account, _| {
            Ok(books.shown(account).cloned().collect())
        })
        .await
    }

    /// Deletes a machine or, once that has ended, its disk. `None` says that the account's reads
    /// show nothing to delete.
    pub async fn release(&self, id: &str) -> Result<Option<Instance>, Rejection> {
        self.call(Operation::Release, id, |books, account, _| Ok(books.release(account, id))).await
    }

    /// Boots a stopped machine again. One that is booting or running is left as it is. A
    /// [halted](Vendor::halt) machine gave up its place, and needs stock.
    pub async fn start(&self, id: &str) -> Result<Instance, Rejection> {
        self.call(Operation::Start, id, |books, account, _| books.start(account, id)).await
    }

    /// [Halts](Vendor::halt) a machine. One that is halted already is left as it is.
    pub async fn stop(&self, id: &str) -> Result<Instance, Rejection> {
        self.call(Operation::Stop, id, |books, account, _| books.stop(account, id)).await
    }

    async fn call<T>(
        &self,
        operation: Operation,
        subject: &str,
        effect: impl FnOnce(&mut Books, &str, &[Fault]) -> Result<T, Rejection>,
    ) -> Result<T, Rejection> {
        let (faults, mut answer) = {
            let mut books = self.vendor.books();
            let call = Call { at: books.now, operation, subject: subject.to_owned() };
            books.calls.push(call);
            let faults = books.faults.take(operation);
            for fault in &faults {
                match fault {
                    Fault::Refuse(kind) => return Err(self.refusal(*kind)),
                    Fault::Unreachable => return Err(Rejection::Unreachable),
                    _ => {}
                }
            }
            let account = self.account_in(&books)?;
            let answer = effect(&mut books, &account, &faults);
            (faults, answer)
        };
        for fault in faults {
            match fault {
                Fault::HoldAnswer(gate) => gate.pass().await,
                Fault::LoseAnswer => answer = Err(Rejection::Lost),
                Fault::GarbleAnswer => answer = Err(Rejection::Garbled),
                Fault::FailAfterEffect => answer = Err(self.refusal(ErrorKind::Unexpected)),
                _ => {}
            }
        }
        answer
    }

    fn account_in(&self, books: &Books) -> Result<String, Rejection> {
        let account = books.accounts_by_key.get(&self.key).cloned();
        account.ok_or_else(|| self.refusal(ErrorKind::CredentialRefused))
    }

    fn refusal(&self, kind: ErrorKind) -> Rejection {
        let words = match kind {
            ErrorKind::NoCapacity => "the type is out of stock".to_owned(),
            ErrorKind::QuotaExceeded => "the account may run no more machines".to_owned(),
            ErrorKind::NoCredit => "the account has no credit".to_owned(),
            ErrorKind::RateLimited => "too many requests".to_owned(),
            ErrorKind::CredentialRefused => format!("the key {} is not valid", self.key),
            ErrorKind::Unexpected => format!("internal error in a call with the key {}", self.key),
            _ => "the request cannot be served".to_owned(),
        };
        Rejection::Refused(kind, words)
    }
}
