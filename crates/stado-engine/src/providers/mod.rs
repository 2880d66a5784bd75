//! The state of each provider: its lists, quotes and failures, and whether it can be rented from.

mod provider;

use std::collections::BTreeMap;

use stado_core::descriptor::Ceiling;
use stado_core::{Error, ErrorKind, Need, Retry, format_duration};
use stado_model::{Changes, ProviderRecord};

pub(crate) use self::provider::{ImageSize, LIST_TIMEOUT, Provider, QUOTE_TIMEOUT, Quote};
use crate::call::Quotation;
use crate::context::Context;
use crate::policy::{Policy, VendorPolicy};
use crate::reasons::{Obstacle, WaitReason, join};

pub(crate) struct Providers {
    by_id: BTreeMap<String, Provider>,
    /// The records as last committed.
    stored: BTreeMap<String, ProviderRecord>,
}

impl Providers {
    pub fn new(records: Vec<ProviderRecord>) -> Self {
        let stored: BTreeMap<_, _> = records.into_iter().map(|it| (it.id.clone(), it)).collect();
        let by_id = stored.iter().map(|(id, it)| (id.clone(), Provider::new(it.clone()))).collect();
        Self { by_id, stored }
    }

    pub fn get(&self, id: &str) -> Option<&Provider> {
        self.by_id.get(id)
    }

    /// The provider with this id, which is added if it is new.
    pub fn entry(&mut self, id: &str) -> &mut Provider {
        let new = || Provider::new(ProviderRecord { id: id.to_owned(), ..Default::default() });
        self.by_id.entry(id.to_owned()).or_insert_with(new)
    }

    /// Forgets what was learnt under settings that `new` changes.
    pub fn change_policy(&mut self, old: &Policy, new: &Policy) {
        for id in new.vendors_changed_since(old) {
            self.entry(id).reset();
        }
    }

    pub fn clock_went_back(&mut self) {
        self.by_id.values_mut().for_each(Provider::clock_went_back);
    }

    /// Drops the cached facts that have expired, and the boot pauses that are over.
    pub fn expire(&mut self, cx: &Context) {
        for vendor in &cx.policy.vendors {
            self.entry(vendor.descriptor.id).expire(cx, vendor);
        }
    }

    /// Marks a list as due at each vendor that agents can boot at. Any other vendor's machines
    /// belong to people, and are never reaped.
    pub fn tick(&mut self, cx: &Context) {
        for vendor in cx.policy.rental_vendors() {
            let id = vendor.descriptor.id;
            self.entry(id).set_list_due(cx.policy.account(id).is_ok());
        }
    }

    pub fn on_offers(
        &mut self,
        cx: &Context,
        id: &str,
        account: &str,
        need: Need,
        result: stado_core::Result<Quotation>,
    ) {
        match result {
            Ok(quotation) => self.entry(id).set_quote(need, quotation, cx.now()),
            Err(error) => {
                self.entry(id).remove_quote(&need);
                self.skip(cx, id, account, &error);
            }
        }
    }

    /// Rents nothing from the vendor for a while, after an error that its other offers would get
    /// too.
    pub fn skip(&mut self, cx: &Context, id: &str, account: &str, error: &Error) {
        if !cx.policy.is_current_account(id, account) {
            return;
        }
        let wait = match (error.kind(), error.retry()) {
            (ErrorKind::RateLimited, Retry::After(wait)) => wait,
            _ => cx.policy.quote_ttl(),
        };
        tracing::warn!("{error}; not renting from {id} for {}", format_duration(wait));
        self.entry(id).skip(WaitReason::Reported(error.to_string()), cx.now() + wait);
    }

    /// Why nothing can be rented from the vendor now. A failing list is such a reason, because a
    /// machine that cannot be listed cannot be reaped.
    pub fn closed_reason(&self, policy: &Policy, vendor: &VendorPolicy) -> Option<WaitReason> {
        let provider = vendor.descriptor.id;
        let overlay = policy.overlay.as_ref().ok();
        let no_quota_section = || {
            policy.rental_vendors().find(|it| it.descriptor.id == provider)?;
            let message = overlay?.missing_section(vendor.descriptor)?;
            Some(WaitReason::NoQuotaSection { provider, message })
        };
        // Where the vendor's limits are the ceiling, a misspelt key would leave a type unlimited.
        let unknown_quota_key = || {
            let overlay = overlay.filter(|_| vendor.descriptor.ceiling == Ceiling::Limits)?;
            overlay.unknown_keys(vendor.descriptor, &vendor.offers).pop().map(WaitReason::Reported)
        };
        let misconfiguration = policy.misconfiguration(vendor).or(vendor.account.as_ref().err());
        (misconfiguration.cloned().map(WaitReason::Misconfigured))
            .or_else(|| self.get(provider)?.recent_failure())
            .or_else(no_quota_section)
            .or_else(unknown_quota_key)
    }

    /// Writes each provider's current problems into its record.
    pub fn publish_errors(&mut self, cx: &Context) {
        for id in Vec::from_iter(self.by_id.keys().cloned()) {
            let vendor = cx.policy.vendor(&id);
            let closed = vendor.and_then(|vendor| self.closed_reason(&cx.policy, vendor));
            let provider = self.entry(&id);
            let unresponsive = || {
                provider.is_unresponsive(cx).then(|| Obstacle::Unresponsive(LIST_TIMEOUT).at(&id))
            };
            let mut problems = Vec::from_iter(closed.or_else(unresponsive));
            problems.extend(provider.failing_images().filter_map(|(_, pause)| pause));
            problems.extend(provider.undecidable().iter().cloned().map(WaitReason::Reported));
            provider.set_error((vendor.is_some() && !problems.is_empty()).then(|| join(problems)));
        }
    }

    pub fn collect_changes(&mut self, changes: &mut Changes) {
        for (id, provider) in &self.by_id {
            if self.stored.get(id) != Some(provider.record()) {
                self.stored.insert(id.clone(), provider.record().clone());
                changes.providers.push(provider.record().clone());
            }
        }
    }
}
