//! A host of ours at a marketplace: listing it, taking it back, and when its GPUs are ours.

use std::collections::VecDeque;
use std::time::Duration;

use jiff::Timestamp;
use stado_core::marketplace::{Standing, Terms};
use stado_core::registry::LOCAL;
use stado_model::{Ask, JobSpec, MarketOrder, MarketplaceState, WorkerId};

use crate::planner::Room;
use crate::state::State;
use crate::{Call, Effect, Rejection, Reply, RequestId};

/// How long a job waits for its host to be taken back before a machine is rented for it.
const PATIENCE: Duration = Duration::from_secs(30);

/// The calls to one marketplace, of which one at a time is under way.
#[derive(Default)]
pub(crate) struct Stall {
    orders: VecDeque<(RequestId, MarketOrder)>,
    under_way: Option<UnderWay>,
    /// Whether the last call was a read that succeeded. Only then can the host be known to be free.
    is_current: bool,
    /// Whether a read has been made since the last tick and the last change.
    has_read: bool,
    /// After a change has failed, the next of our own waits for a tick.
    is_held_back: bool,
    idle_since: Option<Timestamp>,
    wanted_since: Option<Timestamp>,
}

#[derive(Clone, Copy)]
struct UnderWay {
    unlists: bool,
    asked_by: Option<RequestId>,
}

/// Why a host's GPUs cannot be used.
pub(crate) struct Withheld {
    pub reason: String,
    /// Whether they may be ours again in a moment.
    pub is_brief: bool,
}

impl Stall {
    pub fn tick(&mut self) {
        (self.has_read, self.is_held_back) = (false, false);
    }

    /// What was read under other settings may be of another machine.
    pub fn forget(&mut self) {
        self.is_current = false;
        self.tick();
    }
}

impl State {
    pub fn take_market_order(&mut self, id: RequestId, provider: &str, order: MarketOrder) {
        self.vendors.of(provider).stall.orders.push_back((id, order));
    }

    pub fn tend_stalls(&mut self) {
        for provider in self.vendors.ids() {
            let seller = self.policy.vendor(&provider).filter(|vendor| vendor.descriptor.sells);
            let sells = seller.is_some();
            let vendor = self.vendors.of(&provider);
            if let Some(seller) = seller.filter(|seller| seller.misconfigured.is_none()) {
                vendor.record.selling.host.clone_from(&seller.sold_host);
            }
            vendor.record.selling.offered_until.take_if(|until| self.clock.reached(*until));
            while self.stall(&provider).under_way.is_none()
                && let Some((id, order)) = self.stall(&provider).orders.pop_front()
            {
                if let Err(problem) = self.carry_out(&provider, id, order) {
                    self.effects.push(Effect::Reply(id, Err(Rejection::Refused(problem))));
                }
            }
            if sells && let Err(problem) = self.tend(&provider) {
                self.stall(&provider).is_current = false;
                self.vendors.of(&provider).list_error = Some(problem);
            }
        }
    }

    fn carry_out(
        &mut self,
        provider: &str,
        id: RequestId,
        order: MarketOrder,
    ) -> Result<(), String> {
        self.policy.account(provider)?;
        match order {
            MarketOrder::List(_) if self.gpus_are_wanted(self.sold_host(provider)?) => Err(
                "GPU jobs are running on the host or waiting for it, and would take it back at \
                     once; wait for them, or use auto-list"
                    .to_owned(),
            ),
            MarketOrder::List(ask) => self.list(provider, ask, Some(id)),
            MarketOrder::Unlist => {
                self.selling(provider).auto_list = None;
                self.trade(provider, Call::Unlist, Some(id))
            }
            MarketOrder::AutoList(auto_list) => {
                self.selling(provider).auto_list = auto_list;
                self.effects.push(Effect::Reply(id, Ok(Reply::Done)));
                Ok(())
            }
        }
    }

    fn tend(&mut self, provider: &str) -> Result<(), String> {
        let (host, now) = (self.sold_host(provider)?, self.clock.now);
        let (is_wanted, is_idle) = (self.gpus_are_wanted(host), self.host_is_idle(host));
        let selling = self.selling(provider).clone();
        let stall = self.stall(provider);
        // Listing again while it is rented would lengthen the renter's hold.
        let is_spare = is_idle && !is_wanted && !selling.may_be_listed() && !selling.is_rented();
        stall.idle_since = is_spare.then(|| stall.idle_since.unwrap_or(now).min(now));
        stall.wanted_since = is_wanted.then(|| stall.wanted_since.unwrap_or(now).min(now));
        let Stall { under_way, has_read, is_current, is_held_back, idle_since, .. } = *stall;
        if under_way.is_some() {
            Ok(())
        } else if is_wanted && selling.may_be_listed() && !is_held_back {
            self.trade(provider, Call::Unlist, None)
        } else if !has_read {
            self.trade(provider, Call::Standing, None)
        } else if let Some((auto_list, since)) = selling.auto_list.zip(idle_since)
            && self.clock.reached(since + auto_list.after)
            && is_current
            && !is_held_back
        {
            self.list(provider, auto_list.ask, None)
        } else {
            Ok(())
        }
    }

    fn list(&mut self, provider: &str, ask: Ask, by: Option<RequestId>) -> Result<(), String> {
        let until = self.clock.now + ask.lasts;
        self.trade(provider, Call::Sell(Terms::new(ask.price, until)), by)?;
        let offered_until = &mut self.selling(provider).offered_until;
        *offered_until = Some(until).max(*offered_until);
        Ok(())
    }

    fn trade(&mut self, provider: &str, call: Call, by: Option<RequestId>) -> Result<(), String> {
        let (reads, unlists) = (matches!(call, Call::Standing), matches!(call, Call::Unlist));
        self.call(provider, call)?;
        let stall = self.stall(provider);
        stall.under_way = Some(UnderWay { unlists, asked_by: by });
        stall.has_read = reads;
        stall.is_current &= reads;
        // One change of our own a tick, whatever a lagging read says of the last.
        stall.is_held_back |= !reads && by.is_none();
        Ok(())
    }

    pub fn stood(&mut self, provider: &str, account: &str, result: stado_core::Result<Standing>) {
        let is_ours = self.policy.is_present_account(provider, account);
        let vendor = self.vendors.of(provider);
        vendor.stall.under_way = None;
        vendor.stall.is_current = is_ours && result.is_ok();
        match result {
            _ if !is_ours => vendor.stall.has_read = false,
            Ok(standing) => {
                vendor.list_error.take_if(|_| !vendor.stall.is_held_back);
                vendor.record.selling.standing = Some(standing);
            }
            Err(error) => vendor.list_error = Some(error.to_string()),
        }
    }

    pub fn traded(&mut self, provider: &str, result: stado_core::Result<()>) {
        let vendor = self.vendors.of(provider);
        let Some(UnderWay { unlists, asked_by }) = vendor.stall.under_way.take() else { return };
        let result = result.map_err(|error| error.to_string());
        vendor.list_error = result.clone().err();
        if result.is_ok() {
            // A listing that has only just been made can be taken back at once.
            vendor.stall.is_held_back &= unlists;
            vendor.record.selling.offered_until.take_if(|_| unlists);
        }
        if let Some(id) = asked_by {
            let reply = result.map(|()| Reply::Done).map_err(Rejection::Refused);
            self.effects.push(Effect::Reply(id, reply));
        }
    }

    /// A renter's terms forbid any other use of the GPUs, so they are ours only while a read that
    /// followed our last change shows the host unlisted and not rented.
    pub fn gpus_withheld(&self, host: WorkerId) -> Option<Withheld> {
        self.vendors.all().find_map(|(provider, vendor)| {
            let (selling, stall) = (&vendor.record.selling, &vendor.stall);
            let is_enabled = self.policy.vendor(provider).is_some_and(|it| it.descriptor.sells);
            let state = if selling.is_rented() {
                "is rented out"
            } else if selling.may_be_listed() {
                "is listed"
            } else if is_enabled && !stall.is_current {
                "may be listed"
            } else {
                return None;
            };
            self.sold_host(provider).ok().filter(|sold| *sold == host)?;
            let trouble = match &vendor.list_error {
                _ if !is_enabled => {
                    format!("; enable {provider}, so that Stado can see it is free")
                }
                Some(error) => format!(" ({error})"),
                None => String::new(),
            };
            let name = selling.host.as_deref().unwrap_or("this host");
            Some(Withheld {
                reason: format!("local: {name} {state} at {provider}{trouble}"),
                is_brief: stall.wanted_since.is_some_and(|it| !self.clock.reached(it + PATIENCE))
                    && !selling.is_rented()
                    && vendor.list_error.is_none(),
            })
        })
    }

    /// Whether a coordinator must stay to list a host once it is idle.
    pub fn is_auto_listing(&self) -> bool {
        let mut sellers =
            self.policy.vendors.iter().filter_map(|v| self.vendors.get(v.descriptor.id));
        sellers.any(|vendor| vendor.record.selling.auto_list.is_some())
    }

    /// Whether the job would take GPUs of the host, if it were free.
    pub fn wants_gpus_of(&self, spec: &JobSpec, host: WorkerId) -> bool {
        spec.need.gpu.is_some()
            && spec.allows(LOCAL)
            && spec.image.is_none()
            && self
                .capacity_of(host)
                .is_some_and(|capacity| Room::of_host(capacity, None).could_ever_take(&spec.need))
    }

    fn gpus_are_wanted(&self, host: WorkerId) -> bool {
        let attempts = self.workers.get(&host).into_iter().flat_map(|worker| &worker.attempts);
        let mut running = attempts.filter_map(|attempt| self.queue.attempt(*attempt));
        running.any(|attempt| !attempt.gpus.is_empty())
            || (self.open_hosts().any(|open| open == host)
                && self.startable().any(|batch| self.wants_gpus_of(&batch.spec, host)))
    }

    /// Its owner may be using its GPUs outside Stado.
    fn host_is_idle(&self, host: WorkerId) -> bool {
        !self.is_working(host)
            && self.capacity_of(host).is_none_or(|it| Room::of_host(it, None).gpus_are_unused())
    }

    fn sold_host(&self, provider: &str) -> Result<WorkerId, String> {
        let name = self.vendors.get(provider).and_then(|it| it.record.selling.host.as_ref());
        let Some(name) = name else { return Ok(WorkerId::ThisHost) };
        let host = self.hosts.registered().find(|host| host.name == *name);
        host.map(|host| WorkerId::Host(host.id)).ok_or_else(|| {
            format!(
                "{provider}.host is `{name}`, and no such host is registered; see `stado fleet ls`"
            )
        })
    }

    fn stall(&mut self, provider: &str) -> &mut Stall {
        &mut self.vendors.of(provider).stall
    }

    fn selling(&mut self, provider: &str) -> &mut MarketplaceState {
        &mut self.vendors.of(provider).record.selling
    }
}
