//! What one provider has recently answered, and which of its offers are skipped as a result.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use stado_core::{Money, Need, Offer, Size};
use stado_model::{MarketplaceState, ProviderRecord};

use crate::call::{Call, Quotation};
use crate::context::Context;
use crate::policy::VendorPolicy;
use crate::reasons::{Obstacle, WaitReason};

/// How long a preferred vendor may take to quote before the next one is tried.
pub(crate) const QUOTE_TIMEOUT: Duration = Duration::from_secs(3);
/// How long a list may be in flight before its vendor counts as unresponsive.
pub(crate) const LIST_TIMEOUT: Duration = Duration::from_secs(10);
/// Just over five seconds, so that there are at most twelve lists in any minute.
const MIN_LIST_INTERVAL: Duration = Duration::from_millis(5250);
const FAILED_BOOTS_TO_PAUSE: u32 = 3;
/// The pause doubles with each further failed boot, so that money is lost ever more slowly.
const FIRST_BOOT_PAUSE: Duration = Duration::from_mins(15);
const MAX_SKIP_DOUBLINGS: u32 = 4;

#[derive(Default)]
pub(crate) struct Provider {
    record: ProviderRecord,
    /// When the list that is in flight was requested.
    listing_since: Option<Timestamp>,
    has_answered_a_list: bool,
    /// Whether there has been a tick since the last list was answered.
    is_list_due: bool,
    list_error: Option<String>,
    /// A message for each machine in the last list whose state cannot be decided.
    undecidable: Vec<String>,
    next_launch: Option<Timestamp>,
    cache: Cache,
}

/// The facts that are dropped when the provider's settings change or the clock is set back.
#[derive(Default)]
struct Cache {
    last_list: Option<LastList>,
    quotes: BTreeMap<Need, Quote>,
    /// Set after an error that all of the provider's offers would get.
    skip_all: Option<Skip>,
    /// Keyed by instance type and location.
    skipped_offers: BTreeMap<(String, Option<String>), Skip>,
    /// The instance types that proved too small for a need. `None` stands for every type.
    undersized: BTreeMap<(Need, Option<String>), Skip>,
    /// For each instance type, how many launches in a row failed without creating a machine.
    failed_launches: BTreeMap<String, u32>,
    image_sizes: BTreeMap<String, ImageSize>,
    /// For each instance type that was billed above its quote, that price and when it is forgotten.
    billed_prices: BTreeMap<String, (Money, Timestamp)>,
}

#[derive(Clone, Copy)]
struct LastList {
    requested_at: Timestamp,
    took: Duration,
    has_failed: bool,
}

/// A list that has just been answered.
pub(crate) struct AnsweredList {
    pub requested_at: Timestamp,
    /// Whether it is a tick's list. The lists between ticks only look for addresses.
    pub is_for_tick: bool,
}

struct Skip {
    reason: WaitReason,
    until: Timestamp,
}

pub(crate) struct Quote {
    /// When the quote was requested or, once it is answered, when the answer came.
    pub at: Timestamp,
    pub answer: Option<Quotation>,
}

/// The disk space that an image was seen to use, if that was more than the default allows for.
#[derive(Clone, Copy)]
pub(crate) struct ImageSize {
    pub size: Size,
    pub seen_at: Timestamp,
}

/// The record, and the expiry of cached facts.
impl Provider {
    pub(super) fn new(record: ProviderRecord) -> Self {
        Self { record, ..Self::default() }
    }

    pub(super) fn record(&self) -> &ProviderRecord {
        &self.record
    }

    pub(super) fn set_error(&mut self, error: Option<String>) {
        if let Some(error) = error.as_ref().filter(|_| error != self.record.error) {
            tracing::warn!(provider = self.record.id, "{error}");
        }
        self.record.error = error;
    }

    /// Copies the marketplace's state into the record, which is where it is stored.
    pub fn store_marketplace_state(&mut self, state: &MarketplaceState) {
        self.record.selling.clone_from(state);
    }

    pub(super) fn reset(&mut self) {
        self.cache = Cache::default();
        self.list_error = None;
    }

    pub(super) fn clock_went_back(&mut self) {
        self.cache = Cache::default();
        self.next_launch = None;
        // The age of a list in flight is no longer known, so it counts as older than everything.
        self.listing_since = self.listing_since.map(|_| Timestamp::MIN);
    }

    pub(super) fn expire(&mut self, cx: &Context, vendor: &VendorPolicy) {
        // New settings may have fixed whatever made the boots fail.
        if self.record.boot_settings != vendor.boot_settings && vendor.misconfigured.is_none() {
            self.record.boot_settings.clone_from(&vendor.boot_settings);
            self.record.failed_boots.clear();
        }
        for failed in self.record.failed_boots.values_mut() {
            failed.paused_until.take_if(|until| cx.reached(*until));
        }
        self.next_launch.take_if(|at| cx.reached(*at));
        let cache = &mut self.cache;
        cache.skip_all.take_if(|skip| cx.reached(skip.until));
        cache.skipped_offers.retain(|_, skip| !cx.reached(skip.until));
        cache.undersized.retain(|_, skip| !cx.reached(skip.until));
        cache.billed_prices.retain(|_, (_, until)| !cx.reached(*until));
        let ttl = cx.policy.quote_ttl();
        cache.quotes.retain(|_, quote| quote.answer.is_none() || !cx.reached(quote.at + ttl));
    }

    pub(super) fn recent_failure(&self) -> Option<WaitReason> {
        let skipped = || Some(self.cache.skip_all.as_ref()?.reason.clone());
        self.list_error.clone().map(WaitReason::Reported).or_else(skipped)
    }
}

/// Lists of the provider's machines.
impl Provider {
    pub(super) fn set_list_due(&mut self, is_due: bool) {
        self.is_list_due = is_due;
    }

    /// Requests a list once a tick, and sooner while `needs_address`. Returns whether it did.
    pub fn list_if_due(&mut self, cx: &Context, needs_address: impl Fn() -> bool) -> bool {
        let is_due = match self.cache.last_list {
            _ if self.listing_since.is_some() => false,
            None => self.is_list_due,
            Some(last) if self.is_list_due => {
                cx.reached(last.requested_at + MIN_LIST_INTERVAL.min(cx.policy.tick))
            }
            // A list that takes many paced calls must leave time for the vendor's other calls.
            Some(last) => {
                !last.has_failed
                    && needs_address()
                    && cx.reached(last.requested_at + MIN_LIST_INTERVAL.max(last.took * 2))
            }
        };
        let is_requested = is_due && cx.call(&self.record.id, Call::List).is_ok();
        if is_requested {
            self.listing_since = Some(cx.now());
        }
        is_requested
    }

    /// Returns `None` if no list was in flight.
    pub fn on_list(
        &mut self,
        cx: &Context,
        account: &str,
        error: Option<String>,
    ) -> Option<AnsweredList> {
        let requested_at = self.listing_since.take()?;
        self.has_answered_a_list = true;
        let took = cx.clock.since(requested_at).min(cx.policy.tick);
        self.cache.last_list = Some(LastList { requested_at, took, has_failed: error.is_some() });
        if cx.policy.is_current_account(&self.record.id, account) {
            self.list_error = error;
        }
        Some(AnsweredList { requested_at, is_for_tick: std::mem::take(&mut self.is_list_due) })
    }

    /// Whether the last list succeeded, and was requested at or after `moment`.
    pub fn has_listed_since(&self, moment: Timestamp) -> bool {
        self.cache.last_list.is_some_and(|list| !list.has_failed && list.requested_at >= moment)
    }

    /// Whether the vendor's calls hang. Their own timeouts would take minutes to show that.
    pub fn is_unresponsive(&self, cx: &Context) -> bool {
        self.listing_since.is_some_and(|at| at != Timestamp::MIN && cx.reached(at + LIST_TIMEOUT))
    }

    pub fn awaits_first_list(&self) -> bool {
        !self.has_answered_a_list && self.listing_since.is_some()
    }

    pub fn list_error(&self) -> Option<&String> {
        self.list_error.as_ref()
    }

    pub fn set_list_error(&mut self, error: Option<String>) {
        self.list_error = error;
    }

    pub(super) fn undecidable(&self) -> &[String] {
        &self.undecidable
    }

    pub fn set_undecidable(&mut self, messages: Vec<String>) {
        self.undecidable = messages;
    }
}

/// Quotes, and the offers that are skipped.
impl Provider {
    pub fn quotes(&self) -> &BTreeMap<Need, Quote> {
        &self.cache.quotes
    }

    pub fn request_quote(&mut self, cx: &Context, need: Need) {
        if cx.call(&self.record.id, Call::Offers(need.clone())).is_ok() {
            self.cache.quotes.insert(need, Quote { at: cx.now(), answer: None });
            // This sets the timer, so that the next vendor is tried in time.
            cx.reached(cx.now() + QUOTE_TIMEOUT);
        }
    }

    pub(super) fn set_quote(&mut self, need: Need, mut quotation: Quotation, now: Timestamp) {
        for offer in &mut quotation.offers {
            let billed = self.cache.billed_prices.get(&offer.instance_type);
            offer.price = offer.price.max(billed.map(|(price, _)| *price));
        }
        self.cache.quotes.insert(need, Quote { at: now, answer: Some(quotation) });
    }

    pub(super) fn remove_quote(&mut self, need: &Need) {
        self.cache.quotes.remove(need);
    }

    /// Raises later quotes for the offer's type to the price that it was really billed at.
    pub fn note_billed_price(&mut self, offer: &Offer, price: Money, until: Timestamp) {
        self.cache.billed_prices.insert(offer.instance_type.clone(), (price, until));
        self.cache.quotes.retain(|_, quote| quote.answer.is_none());
    }

    pub fn is_skipped(&self) -> bool {
        self.cache.skip_all.is_some()
    }

    pub(super) fn skip(&mut self, reason: WaitReason, until: Timestamp) {
        self.cache.skip_all = Some(Skip { reason, until });
    }

    pub fn skip_offer(&mut self, offer: &Offer, reason: WaitReason, until: Timestamp) {
        let key = (offer.instance_type.clone(), offer.location.clone());
        self.cache.skipped_offers.insert(key, Skip { reason, until });
    }

    /// Skips the offer's type in every location that is quoted.
    pub fn skip_type(&mut self, offer: &Offer, reason: &WaitReason, until: Timestamp) {
        let answers = self.cache.quotes.values().filter_map(|quote| quote.answer.as_ref());
        let quoted = answers.flat_map(|answer| &answer.offers).chain([offer]);
        let same_type = quoted.filter(|other| other.instance_type == offer.instance_type);
        for offer in Vec::from_iter(same_type.cloned()) {
            self.skip_offer(&offer, reason.clone(), until);
        }
    }

    /// Skips `instance_type`, or with `None` every type, for jobs with this need.
    pub fn skip_undersized(
        &mut self,
        need: Need,
        instance_type: Option<String>,
        reason: WaitReason,
        until: Timestamp,
    ) {
        self.cache.undersized.insert((need, instance_type), Skip { reason, until });
    }

    /// Why the offer is skipped for jobs with this need.
    pub fn skip_reason(&self, offer: &Offer, need: &Need) -> Option<&WaitReason> {
        let Cache { skipped_offers, undersized, .. } = &self.cache;
        if skipped_offers.is_empty() && undersized.is_empty() {
            return None;
        }
        let skip = (skipped_offers.get(&(offer.instance_type.clone(), offer.location.clone())))
            .or_else(|| undersized.get(&(need.clone(), Some(offer.instance_type.clone()))))
            .or_else(|| undersized.get(&(need.clone(), None)))?;
        Some(&skip.reason)
    }
}

/// Launches and boots.
impl Provider {
    pub fn is_pacing_launches(&self) -> bool {
        self.next_launch.is_some()
    }

    pub fn set_next_launch(&mut self, at: Option<Timestamp>) {
        self.next_launch = at;
    }

    pub fn launch_succeeded(&mut self, offer: &Offer) {
        self.cache.failed_launches.remove(&offer.instance_type);
    }

    /// Counts a launch that created nothing, and returns how long its type should be skipped. The
    /// time doubles from `first` with each failure, so that every other offer gets its turn.
    pub fn launch_failed(&mut self, offer: &Offer, first: Duration) -> Duration {
        let failures = self.cache.failed_launches.entry(offer.instance_type.clone()).or_default();
        let time = first * 2_u32.pow(*failures);
        *failures = MAX_SKIP_DOUBLINGS.min(*failures + 1);
        time
    }

    pub fn boot_succeeded(&mut self, image: &str) {
        self.record.failed_boots.remove(image);
    }

    pub fn boot_failed(&mut self, image: &str, reason: String, now: Timestamp) {
        let failed = self.record.failed_boots.entry(image.to_owned()).or_default();
        failed.last_reason = reason;
        // Machines that were already booting when the pause began do not lengthen it.
        if failed.paused_until.is_none() {
            failed.count += 1;
            let excess = failed.count.checked_sub(FAILED_BOOTS_TO_PAUSE);
            failed.paused_until = excess.map(|n| now + FIRST_BOOT_PAUSE * 2_u32.pow(n.min(12)));
        }
    }

    /// The images that have failed to boot too often, each with its pause if that is not over.
    /// After a pause, one machine must boot before a second is rented.
    pub fn failing_images(&self) -> impl Iterator<Item = (&str, Option<WaitReason>)> {
        let failed = self.record.failed_boots.iter();
        failed.filter(|(_, failed)| failed.count >= FAILED_BOOTS_TO_PAUSE).map(|(image, failed)| {
            let pause = failed.paused_until.map(|until| Obstacle::BootsPaused {
                image: (!image.is_empty()).then(|| image.clone()),
                until,
                count: failed.count,
                last: failed.last_reason.clone(),
            });
            (image.as_str(), pause.map(|pause| pause.at(&self.record.id)))
        })
    }

    pub fn image_size(&self, image: &str) -> Option<ImageSize> {
        self.cache.image_sizes.get(image).copied()
    }

    pub fn set_image_size(&mut self, image: &str, size: ImageSize) {
        self.cache.image_sizes.insert(image.to_owned(), size);
    }
}
