//! What each vendor has lately said, and whether it is to be rented from.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::Timestamp;
use stado_core::descriptor::Ceiling;
use stado_core::{Error, ErrorKind, Money, Need, Offer, Retry, format_duration};
use stado_model::Changes;
use stado_model::{FailedBoots, ProviderRecord};

use crate::selling::Stall;
use crate::state::State;
use crate::{Policy, Quotation, VendorPolicy};

const FAILED_BOOTS_TO_PAUSE: u32 = 3;
/// Doubles with each further failed boot, so that the money lost grows ever more slowly.
const FIRST_PAUSE: Duration = Duration::from_mins(15);

/// How long a list may be under way before its vendor is said not to answer.
const SILENCE: Duration = Duration::from_secs(10);

pub(crate) struct Vendors {
    by_id: BTreeMap<String, Vendor>,
    stored: BTreeMap<String, ProviderRecord>,
}

#[derive(Default)]
pub(crate) struct Vendor {
    pub record: ProviderRecord,
    /// When the list that is under way was asked for.
    pub listing_since: Option<Timestamp>,
    pub has_answered_a_list: bool,
    /// Whether a tick has come since a list was last answered.
    pub is_list_due: bool,
    pub list_error: Option<String>,
    /// The machines in the last list whose state cannot be decided.
    pub undecidable: Vec<String>,
    /// When each agent machine without a record or an age was first listed.
    pub first_listed: BTreeMap<String, Timestamp>,
    /// The ids confirmed released since the last list was asked for, which it may still show.
    pub just_released: BTreeSet<String>,
    /// The ids that it still lists as ended, and whose release was confirmed at any time.
    pub lingering: BTreeSet<String>,
    pub waits: Waits,
    pub stall: Stall,
}

/// What the passing of time lifts.
#[derive(Default)]
pub(crate) struct Waits {
    pub next_launch: Option<Timestamp>,
    pub last_list: Option<LastList>,
    /// By type, how many launches in a row have failed without making a machine.
    pub failed_launches: BTreeMap<String, u32>,
    /// A refusal that other rungs would meet too.
    pub refusal: Option<Hold>,
    pub stock_outs: BTreeMap<(String, Option<String>), Hold>,
    /// The types that turned out too small for a need, which their offer did not show.
    /// The empty text stands for every type.
    pub misfits: BTreeMap<(Need, String), Hold>,
    /// By image, where that is larger than a disk's order allows for by default.
    pub image_sizes: BTreeMap<String, crate::machines::ImageSize>,
    pub quotes: BTreeMap<Need, Quote>,
    /// What a type was lately billed at, above its quote, and until when that is remembered.
    surcharges: BTreeMap<String, (Money, Timestamp)>,
}

#[derive(Clone, Copy)]
pub(crate) struct LastList {
    pub asked_at: Timestamp,
    pub took: Duration,
    pub has_failed: bool,
}

pub(crate) struct Hold {
    pub until: Timestamp,
    pub reason: String,
}

pub(crate) struct Quote {
    /// When it was asked for, or once answered, when it was.
    pub at: Timestamp,
    pub answer: Option<Quotation>,
}

impl Vendors {
    pub fn new(records: Vec<ProviderRecord>) -> Self {
        let stored: BTreeMap<_, _> = records.into_iter().map(|r| (r.id.clone(), r)).collect();
        let vendor =
            |record: &ProviderRecord| Vendor { record: record.clone(), ..Vendor::default() };
        Self { by_id: stored.iter().map(|(id, r)| (id.clone(), vendor(r))).collect(), stored }
    }

    pub fn get(&self, id: &str) -> Option<&Vendor> {
        self.by_id.get(id)
    }

    pub fn ids(&self) -> Vec<String> {
        self.by_id.keys().cloned().collect()
    }

    pub fn all(&self) -> impl Iterator<Item = (&str, &Vendor)> {
        self.by_id.iter().map(|(id, vendor)| (id.as_str(), vendor))
    }

    pub fn tick(&mut self) {
        self.by_id.values_mut().for_each(|vendor| vendor.stall.tick());
    }

    pub fn of(&mut self, id: &str) -> &mut Vendor {
        self.by_id.entry(id.to_owned()).or_insert_with(|| Vendor {
            record: ProviderRecord { id: id.to_owned(), ..ProviderRecord::default() },
            ..Vendor::default()
        })
    }

    pub fn forget_waits(&mut self) {
        for vendor in self.by_id.values_mut() {
            vendor.waits = Waits::default();
            // A list under way can no longer be placed in time, so it counts as older than all.
            vendor.listing_since = vendor.listing_since.map(|_| Timestamp::MIN);
        }
    }

    pub fn collect_changes(&mut self, changes: &mut Changes) {
        for (id, Vendor { record, .. }) in &self.by_id {
            if self.stored.get(id) != Some(record) {
                self.stored.insert(id.clone(), record.clone());
                changes.providers.push(record.clone());
            }
        }
    }
}

impl Vendor {
    pub fn boot_succeeded(&mut self, image: &str) {
        self.record.failed_boots.remove(image);
    }

    pub fn boot_failed(&mut self, image: &str, reason: &str, now: Timestamp) {
        let failed = self.record.failed_boots.entry(image.to_owned()).or_default();
        reason.clone_into(&mut failed.last_reason);
        // Machines that were already booting when the pause began do not lengthen it.
        if failed.paused_until.is_none() {
            failed.count += 1;
            let beyond = failed.count.checked_sub(FAILED_BOOTS_TO_PAUSE);
            failed.paused_until = beyond.map(|n| now + FIRST_PAUSE * 2_u32.pow(n.min(12)));
        }
    }

    /// The images that have failed to boot too often, each with why it is paused if it still is.
    /// After a pause, one machine must boot before a second is risked.
    pub fn distrusted_images(&self) -> impl Iterator<Item = (&str, Option<String>)> {
        let failed = self.record.failed_boots.iter();
        failed.filter(|(_, failed)| failed.count >= FAILED_BOOTS_TO_PAUSE).map(|(image, failed)| {
            let FailedBoots { count, last_reason, paused_until } = failed;
            let scope =
                if image.is_empty() { String::new() } else { format!(" for the image {image}") };
            let pause = paused_until.map(|until| {
                format!(
                    "{}: paused{scope} until {until:.0}, or until its settings change, after \
                     {count} failed boots; the last: {last_reason}",
                    self.record.id
                )
            });
            (image.as_str(), pause)
        })
    }

    pub fn surcharge(&mut self, offer: &Offer, billed: Money, until: Timestamp) {
        self.waits.surcharges.insert(offer.instance_type.clone(), (billed, until));
        self.waits.quotes.retain(|_, quote| quote.answer.is_none());
    }

    pub fn stock_out(&mut self, offer: &Offer, reason: String, until: Timestamp) {
        let key = (offer.instance_type.clone(), offer.location.clone());
        self.waits.stock_outs.insert(key, Hold { until, reason });
    }

    /// Skips the offer's type in every location that is quoted.
    pub fn skip_type(&mut self, offer: &Offer, reason: &str, until: Timestamp) {
        let answers = self.waits.quotes.values().filter_map(|quote| quote.answer.as_ref());
        let quoted = answers.flat_map(|answer| &answer.offers).chain([offer]);
        let alike = quoted.filter(|other| other.instance_type == offer.instance_type);
        for offer in Vec::from_iter(alike.cloned()) {
            self.stock_out(&offer, reason.to_owned(), until);
        }
    }
}

impl State {
    pub fn adopt_policy(&mut self, policy: Policy) {
        for new in &policy.vendors {
            let old = self.policy.vendor(new.descriptor.id);
            let same = |old: &VendorPolicy| {
                (&old.account, &old.boot_settings, &old.offers)
                    == (&new.account, &new.boot_settings, &new.offers)
            };
            if !old.is_some_and(same) {
                let vendor = self.vendors.of(new.descriptor.id);
                vendor.waits = Waits { next_launch: vendor.waits.next_launch, ..Waits::default() };
                vendor.list_error = None;
                vendor.stall.forget();
            }
        }
        self.policy = policy;
    }

    /// Lifts the holds that have run out, and the pauses whose cause may have been mended.
    pub fn refresh_vendors(&mut self) {
        let (clock, quote_life) = (&self.clock, self.policy.short_memory());
        for policy in &self.policy.vendors {
            let vendor = self.vendors.of(policy.descriptor.id);
            if vendor.record.boot_settings != policy.boot_settings && policy.misconfigured.is_none()
            {
                vendor.record.boot_settings.clone_from(&policy.boot_settings);
                vendor.record.failed_boots.clear();
            }
            for failed in vendor.record.failed_boots.values_mut() {
                failed.paused_until.take_if(|until| clock.reached(*until));
            }
            let waits = &mut vendor.waits;
            waits.next_launch.take_if(|moment| clock.reached(*moment));
            waits.refusal.take_if(|hold| clock.reached(hold.until));
            waits.stock_outs.retain(|_, hold| !clock.reached(hold.until));
            waits.misfits.retain(|_, hold| !clock.reached(hold.until));
            waits.surcharges.retain(|_, (_, until)| !clock.reached(*until));
            waits.quotes.retain(|_, q| q.answer.is_none() || !clock.reached(q.at + quote_life));
        }
    }

    pub fn offered(
        &mut self,
        provider: &str,
        account: &str,
        need: Need,
        result: stado_core::Result<Quotation>,
    ) {
        let Waits { quotes, surcharges, .. } = &mut self.vendors.of(provider).waits;
        match result {
            Ok(mut answer) => {
                for offer in &mut answer.offers {
                    let billed = surcharges.get(&offer.instance_type).map(|(billed, _)| *billed);
                    offer.price = offer.price.max(billed);
                }
                quotes.insert(need, Quote { at: self.clock.now, answer: Some(answer) });
            }
            Err(error) => {
                quotes.remove(&need);
                self.pass_over(provider, account, &error);
            }
        }
    }

    /// Rents nothing from the vendor for a while, so that its rungs are not climbed in vain.
    pub fn pass_over(&mut self, provider: &str, account: &str, error: &Error) {
        if !self.policy.is_present_account(provider, account) {
            return;
        }
        let wait = match (error.kind(), error.retry()) {
            (ErrorKind::RateLimited, Retry::After(wait)) => wait,
            _ => self.policy.short_memory(),
        };
        let reason = error.to_string();
        tracing::warn!("{reason}; not renting from {provider} for {}", format_duration(wait));
        self.vendors.of(provider).waits.refusal =
            Some(Hold { until: self.clock.now + wait, reason });
    }

    /// Why nothing can be rented from the vendor now. That includes a list that cannot be read,
    /// since a machine that cannot be seen cannot be reaped.
    pub fn closed(&self, policy: &VendorPolicy) -> Option<String> {
        let id = policy.descriptor.id;
        let lately = || {
            let vendor = self.vendors.get(id)?;
            let refusal = || Some(vendor.waits.refusal.as_ref()?.reason.clone());
            vendor.list_error.clone().or_else(refusal)
        };
        let no_quota = || {
            self.policy.dispatchers().find(|vendor| vendor.descriptor.id == id)?;
            let sentence = self.policy.overlay.as_ref().ok()?.missing_section(policy.descriptor)?;
            Some(format!(
                "{sentence}; declare one with `stado quota set {id} ACCELERATOR --total N`"
            ))
        };
        let misspelt_bar = || {
            let overlay = self.policy.overlay.as_ref().ok();
            let overlay = overlay.filter(|_| policy.descriptor.ceiling == Ceiling::Limits)?;
            overlay.unknown_keys(policy.descriptor, &policy.offers).pop()
        };
        let standing = self.policy.misconfiguration(policy).or(policy.account.as_ref().err());
        standing.cloned().or_else(lately).or_else(no_quota).or_else(misspelt_bar)
    }

    /// Whether its calls hang, which their timeouts would take minutes to tell.
    pub fn is_silent(&self, provider: &str) -> bool {
        let since = self.vendors.get(provider).and_then(|vendor| vendor.listing_since);
        since.is_some_and(|since| since != Timestamp::MIN && self.clock.reached(since + SILENCE))
    }

    pub fn publish_vendor_errors(&mut self) {
        for id in self.vendors.ids() {
            let policy = self.policy.vendor(&id);
            let (enabled, closed) = (policy.is_some(), policy.and_then(|p| self.closed(p)));
            let silence = (closed.is_none() && self.is_silent(&id)).then(|| {
                format!("{id}: has not listed its machines in {}", format_duration(SILENCE))
            });
            let vendor = self.vendors.of(&id);
            let pauses = vendor.distrusted_images().filter_map(|(_, pause)| pause);
            let troubles: Vec<_> = closed
                .or(silence)
                .into_iter()
                .chain(pauses)
                .chain(vendor.undecidable.clone())
                .collect();
            let error = (enabled && !troubles.is_empty()).then(|| troubles.join("; "));
            if let Some(error) = error.as_ref().filter(|_| error != vendor.record.error) {
                tracing::warn!(provider = id, "{error}");
            }
            vendor.record.error = error;
        }
    }
}
