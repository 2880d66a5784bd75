//! What a limit has to spare for more machines.

use std::time::Duration;

use stado_core::{Metering, Money};
use stado_model::JobSpec;

/// How long a limit must be able to keep a machine for it to be rented.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Runway {
    /// The only machine that it pays for.
    pub brief: Duration,
    /// One of several.
    pub lasting: Duration,
}

/// What one more machine costs.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Outlay {
    pub hourly: Money,
    pub brief: Money,
    pub lasting: Money,
}

impl Outlay {
    pub fn of_launch(hourly: Money, metering: Metering, runway: Runway) -> Self {
        let cost = |time| hourly.over(metering.billed(time));
        Self { hourly, brief: cost(runway.brief), lasting: cost(runway.lasting) }
    }
}

#[derive(Debug, Clone)]
pub(crate) struct Purse {
    name: String,
    /// The one user whose jobs it limits.
    user: Option<String>,
    /// It holds no changing figure, since each change of a batch's reason is stored and shown.
    refusal: String,
    spare: Money,
    measure: Measure,
}

#[derive(Debug, Clone, Copy)]
enum Measure {
    Rate,
    FirstMachine,
    FurtherMachine,
}

impl Purse {
    pub fn on_rate(name: &str, remedy: &str, spare: Money) -> Self {
        let refusal =
            format!("budget: {name} has no room for another machine; raise it with `{remedy}`");
        Self { name: name.to_owned(), user: None, refusal, spare, measure: Measure::Rate }
    }

    pub fn on_sum(name: &str, remedy: &str, spare: Money, has_machines: bool) -> Self {
        let measure = if has_machines { Measure::FurtherMachine } else { Measure::FirstMachine };
        let refusal = format!(
            "budget: what is left of {name} pays for no more machines; raise it with `{remedy}`"
        );
        Self { name: name.to_owned(), user: None, refusal, spare, measure }
    }

    pub fn of_user(self, user: Option<&str>) -> Self {
        Self { user: user.map(str::to_owned), ..self }
    }

    pub fn limits(&self, spec: &JobSpec) -> bool {
        self.user.is_none() || self.user == spec.user
    }

    /// Its name and refusal, if a refusal would mean that it is used up, and not merely spread
    /// over as many machines as is worthwhile.
    pub fn if_used_up(&self) -> Option<(String, String)> {
        (!matches!(self.measure, Measure::FurtherMachine))
            .then(|| (self.name.clone(), self.refusal.clone()))
    }

    pub fn refusal(&self, outlay: Outlay) -> Option<&str> {
        let needed = match self.measure {
            Measure::Rate => outlay.hourly,
            Measure::FirstMachine => outlay.brief,
            Measure::FurtherMachine => outlay.lasting,
        };
        (needed > self.spare).then_some(&self.refusal)
    }

    pub fn pay(&mut self, outlay: Outlay) {
        let paid;
        (paid, self.measure) = match self.measure {
            Measure::Rate => (outlay.hourly, Measure::Rate),
            _ => (outlay.lasting, Measure::FurtherMachine),
        };
        self.spare = self.spare.saturating_sub(paid);
    }
}
