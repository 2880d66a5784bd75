//! Offers a host of ours for rent at a marketplace, and unlists it when a job needs its GPUs.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use jiff::Timestamp;
use stado_core::marketplace::{Standing, Terms};
use stado_core::registry::LOCAL;
use stado_model::{
    BatchSpec, ListingTerms, MarketOrder, MarketplaceState, ProviderRecord, WorkerId,
};

use crate::allocatable::Allocatable;
use crate::call::Call;
use crate::context::Context;
use crate::event::{Effect, Reply, RequestId};
use crate::policy::Policy;
use crate::providers::Providers;
use crate::reasons::{ListingState, Obstacle, Rejection};
use crate::workers::Workers;
use crate::workloads::Workloads;

/// How long a job waits for its host to be unlisted before a machine is rented for it.
const UNLIST_TIMEOUT: Duration = Duration::from_secs(30);

/// Our listing at each marketplace, by provider.
pub(crate) struct Marketplaces(BTreeMap<String, Listing>);

#[derive(Default)]
struct Listing {
    provider: String,
    /// The part that is stored, in the provider's record.
    state: MarketplaceState,
    requests: VecDeque<(RequestId, MarketOrder)>,
    /// At most one call to a marketplace is in flight.
    in_flight: Option<InFlight>,
    /// Whether the last call was a read that succeeded. Only then can the host be known to be free.
    is_current: bool,
    /// Whether a read has been made since the last tick and the last change.
    has_read: bool,
    /// Whether the next automatic change must wait for a tick.
    is_throttled: bool,
    idle_since: Option<Timestamp>,
    wanted_since: Option<Timestamp>,
}

#[derive(Clone, Copy)]
struct InFlight {
    is_unlist: bool,
    /// The client that waits for the answer.
    request: Option<RequestId>,
}

/// Why our jobs cannot use a host's GPUs.
pub(crate) struct GpusWithheld {
    pub obstacle: Obstacle,
    /// Whether the GPUs may be ours again in a moment.
    pub is_brief: bool,
}

impl Marketplaces {
    pub fn new(records: &[ProviderRecord], policy: &Policy) -> Self {
        let mut marketplaces = Self(BTreeMap::new());
        for record in records {
            marketplaces.entry(&record.id).state = record.selling.clone();
        }
        for vendor in &policy.vendors {
            marketplaces.entry(vendor.descriptor.id);
        }
        marketplaces
    }

    /// A read made under the old settings may have been about another host.
    pub fn change_policy(&mut self, old: &Policy, new: &Policy) {
        for provider in new.vendors_changed_since(old) {
            let listing = self.entry(provider);
            listing.is_current = false;
            listing.tick();
        }
    }

    pub fn tick(&mut self) {
        self.0.values_mut().for_each(Listing::tick);
    }

    /// Queues a client's request. It is answered once the marketplace has answered.
    pub fn request(&mut self, id: RequestId, provider: &str, request: MarketOrder) {
        self.entry(provider).requests.push_back((id, request));
    }

    /// Carries out clients' requests, and lists or unlists each host as its use requires.
    pub fn reconcile(
        &mut self,
        cx: &Context,
        providers: &mut Providers,
        workers: &Workers,
        workloads: &Workloads,
    ) {
        for (provider, listing) in &mut self.0 {
            let vendor = cx.policy.vendor(provider).filter(|vendor| vendor.descriptor.sells);
            if let Some(vendor) = vendor.filter(|vendor| vendor.misconfigured.is_none()) {
                listing.state.host.clone_from(&vendor.sold_host);
            }
            listing.state.offered_until.take_if(|until| cx.reached(*until));
            while listing.in_flight.is_none()
                && let Some((id, request)) = listing.requests.pop_front()
            {
                if let Err(rejection) = listing.serve(cx, workers, workloads, id, request) {
                    cx.emit(Effect::Reply(id, Err(rejection)));
                }
            }
            let provider = providers.entry(provider);
            if vendor.is_some()
                && let Err(error) = listing.follow_demand(cx, workers, workloads)
            {
                listing.is_current = false;
                provider.set_list_error(Some(error.to_string()));
            }
            provider.store_marketplace_state(&listing.state);
        }
    }

    pub fn on_read(
        &mut self,
        cx: &Context,
        providers: &mut Providers,
        provider: &str,
        account: &str,
        result: stado_core::Result<Standing>,
    ) {
        let is_current_account = cx.policy.is_current_account(provider, account);
        let listing = self.entry(provider);
        listing.in_flight = None;
        listing.is_current = is_current_account && result.is_ok();
        match result {
            _ if !is_current_account => listing.has_read = false,
            Ok(standing) => {
                // The error of a failed change stays until that change may be tried again.
                if !listing.is_throttled {
                    providers.entry(provider).set_list_error(None);
                }
                listing.state.standing = Some(standing);
            }
            Err(error) => providers.entry(provider).set_list_error(Some(error.to_string())),
        }
    }

    pub fn on_change(
        &mut self,
        cx: &Context,
        providers: &mut Providers,
        provider: &str,
        result: stado_core::Result<()>,
    ) {
        let listing = self.entry(provider);
        let Some(InFlight { is_unlist, request }) = listing.in_flight.take() else { return };
        let error = result.err().map(|error| error.to_string());
        providers.entry(provider).set_list_error(error.clone());
        if error.is_none() {
            // A listing that has only just been made can be withdrawn immediately.
            listing.is_throttled &= is_unlist;
            listing.state.offered_until.take_if(|_| is_unlist);
        }
        if let Some(id) = request {
            let reply = error.map_or(Ok(Reply::Done), |error| Err(Rejection::Vendor(error)));
            cx.emit(Effect::Reply(id, reply));
        }
    }

    /// A renter's terms forbid any other use of the GPUs. So they are ours only while a read that
    /// followed our last change shows the host as neither listed nor rented.
    pub fn gpus_withheld(
        &self,
        cx: &Context,
        providers: &Providers,
        workers: &Workers,
        host: WorkerId,
    ) -> Option<GpusWithheld> {
        self.0.iter().find_map(|(provider, listing)| {
            let is_enabled = cx.policy.vendor(provider).is_some_and(|it| it.descriptor.sells);
            let state = if listing.state.is_rented() {
                ListingState::Rented
            } else if listing.state.may_be_listed() {
                ListingState::Listed
            } else if is_enabled && !listing.is_current {
                ListingState::Unknown
            } else {
                return None;
            };
            listing.host(workers).ok().filter(|listed| *listed == host)?;
            let error = providers.get(provider).and_then(|provider| provider.list_error()).cloned();
            let is_brief = listing.wanted_since.is_some_and(|it| !cx.reached(it + UNLIST_TIMEOUT))
                && state != ListingState::Rented
                && error.is_none();
            let host = listing.state.host.as_deref().unwrap_or("this host").to_owned();
            let marketplace = provider.clone();
            let obstacle = match is_enabled {
                true => Obstacle::AtMarketplace { host, state, marketplace, error },
                false => Obstacle::AtDisabledMarketplace { host, state, marketplace },
            };
            Some(GpusWithheld { obstacle, is_brief })
        })
    }

    /// Whether the coordinator must keep running, to list a host once it is idle.
    pub fn is_auto_listing(&self, policy: &Policy) -> bool {
        let mut listings = policy.vendors.iter().filter_map(|it| self.0.get(it.descriptor.id));
        listings.any(|listing| listing.state.auto_list.is_some())
    }

    fn entry(&mut self, provider: &str) -> &mut Listing {
        let new = || Listing { provider: provider.to_owned(), ..Listing::default() };
        self.0.entry(provider.to_owned()).or_insert_with(new)
    }
}

impl Listing {
    fn tick(&mut self) {
        self.has_read = false;
        self.is_throttled = false;
    }

    fn host(&self, workers: &Workers) -> Result<WorkerId, Rejection> {
        let Some(name) = &self.state.host else { return Ok(WorkerId::ThisHost) };
        workers.host_named(name).map(WorkerId::Host).ok_or_else(|| {
            Rejection::UnknownMarketplaceHost {
                provider: self.provider.clone(),
                host: name.clone(),
            }
        })
    }

    fn serve(
        &mut self,
        cx: &Context,
        workers: &Workers,
        workloads: &Workloads,
        id: RequestId,
        request: MarketOrder,
    ) -> Result<(), Rejection> {
        cx.policy.account(&self.provider)?;
        match request {
            MarketOrder::List(_)
                if gpus_are_wanted(cx, workers, workloads, self.host(workers)?) =>
            {
                Err(Rejection::GpusNeeded)
            }
            MarketOrder::List(ask) => self.list(cx, ask, Some(id)),
            MarketOrder::Unlist => {
                self.state.auto_list = None;
                self.call(cx, Call::Unlist, Some(id))
            }
            MarketOrder::AutoList(auto_list) => {
                self.state.auto_list = auto_list;
                cx.emit(Effect::Reply(id, Ok(Reply::Done)));
                Ok(())
            }
        }
    }

    /// Unlists the host when jobs want its GPUs, and auto-lists it once it has been idle.
    fn follow_demand(
        &mut self,
        cx: &Context,
        workers: &Workers,
        workloads: &Workloads,
    ) -> Result<(), Rejection> {
        let host = self.host(workers)?;
        let now = cx.now();
        let is_wanted = gpus_are_wanted(cx, workers, workloads, host);
        // The host's owner may be using its GPUs outside Stado.
        let is_idle = !workloads.is_using(cx, workers, host)
            && workers
                .capacity(host)
                .is_none_or(|it| Allocatable::from_capacity(it, None).gpus_are_unused());
        // Listing the host again while it is rented would let the renter keep it for longer.
        let is_spare =
            is_idle && !is_wanted && !self.state.may_be_listed() && !self.state.is_rented();
        self.idle_since = is_spare.then(|| self.idle_since.unwrap_or(now).min(now));
        self.wanted_since = is_wanted.then(|| self.wanted_since.unwrap_or(now).min(now));
        if self.in_flight.is_some() {
            Ok(())
        } else if is_wanted && self.state.may_be_listed() && !self.is_throttled {
            self.call(cx, Call::Unlist, None)
        } else if !self.has_read {
            self.call(cx, Call::Standing, None)
        } else if let Some((auto_list, since)) = self.state.auto_list.zip(self.idle_since)
            && cx.reached(since + auto_list.after)
            && self.is_current
            && !self.is_throttled
        {
            self.list(cx, auto_list.ask, None)
        } else {
            Ok(())
        }
    }

    fn list(
        &mut self,
        cx: &Context,
        ask: ListingTerms,
        request: Option<RequestId>,
    ) -> Result<(), Rejection> {
        let until = cx.now() + ask.duration;
        self.call(cx, Call::Sell(Terms::new(ask.price, until)), request)?;
        self.state.offered_until = self.state.offered_until.max(Some(until));
        Ok(())
    }

    fn call(
        &mut self,
        cx: &Context,
        call: Call,
        request: Option<RequestId>,
    ) -> Result<(), Rejection> {
        let is_read = matches!(call, Call::Standing);
        let is_unlist = matches!(call, Call::Unlist);
        cx.call(&self.provider, call)?;
        self.in_flight = Some(InFlight { is_unlist, request });
        self.has_read = is_read;
        self.is_current &= is_read;
        // There is one automatic change a tick, whatever a lagging read says about the last one.
        self.is_throttled |= !is_read && request.is_none();
        Ok(())
    }
}

/// Whether the job would use the host's GPUs if they were free.
pub(crate) fn wants_gpus_of(workers: &Workers, spec: &BatchSpec, host: WorkerId) -> bool {
    let fits = |capacity| Allocatable::from_capacity(capacity, None).could_ever_take(&spec.need);
    spec.need.gpu.is_some()
        && spec.allows(LOCAL)
        && spec.image.is_none()
        && workers.capacity(host).is_some_and(fits)
}

fn gpus_are_wanted(cx: &Context, workers: &Workers, workloads: &Workloads, host: WorkerId) -> bool {
    workloads.attempts_on(host).any(|attempt| !attempt.gpus_on(host).is_empty())
        || (workers.schedulable_hosts(cx).any(|id| id == host)
            && workloads.startable_specs().any(|spec| wants_gpus_of(workers, spec, host)))
}
