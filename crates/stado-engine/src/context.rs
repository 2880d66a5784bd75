//! What every part of the engine shares: the time, the policy and the outgoing effects.

use std::cell::RefCell;

use jiff::Timestamp;
use stado_core::names::{Mark, Naming};

use crate::call::Call;
use crate::clock::Clock;
use crate::event::Effect;
use crate::policy::Policy;
use crate::reasons::Unavailable;

/// The parts get a shared reference, through which they can only add an effect or set the timer.
pub(crate) struct Context {
    pub clock: Clock,
    pub policy: Policy,
    /// The deployment's secret, from which tokens and SSH keys are derived.
    pub secret: String,
    mark: Mark,
    effects: RefCell<Vec<Effect>>,
}

impl Context {
    pub fn new(policy: Policy, mark: Mark, secret: String, now: Timestamp) -> Self {
        Self { clock: Clock::new(now), policy, secret, mark, effects: RefCell::default() }
    }

    pub fn now(&self) -> Timestamp {
        self.clock.now
    }

    /// See [`Clock::reached`].
    pub fn reached(&self, deadline: Timestamp) -> bool {
        self.clock.reached(deadline)
    }

    pub fn naming(&self) -> Naming {
        Naming { prefix: self.policy.prefix.clone(), mark: self.mark.clone() }
    }

    pub fn emit(&self, effect: Effect) {
        self.effects.borrow_mut().push(effect);
    }

    /// Requests a vendor call, unless the provider is fenced or has no adapter.
    pub fn call(&self, provider: &str, call: Call) -> Result<(), Unavailable> {
        let (vendor, _) = self.policy.account(provider)?;
        self.emit(Effect::Call(vendor, call));
        Ok(())
    }

    pub fn take_effects(&mut self) -> Vec<Effect> {
        self.effects.take()
    }
}
