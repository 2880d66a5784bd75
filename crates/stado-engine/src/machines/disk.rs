//! The disk that is ordered with a machine, and what is done when it proves too small.

use jiff::Timestamp;
use stado_core::{Need, Offer, Size};
use stado_model::{Capacity, MachineId, Rental};

use crate::state::State;

/// The room that an image was seen to need, where that was more than had been allowed for it.
#[derive(Clone, Copy)]
pub(crate) struct ImageSize {
    size: Size,
    seen_at: Timestamp,
}

impl State {
    pub(super) fn disk_to_order(
        &self,
        provider: &str,
        offer: &Offer,
        need: &Need,
        image: Option<&str>,
    ) -> Option<Size> {
        let seen = self.image_size(provider, image.unwrap_or_default());
        need.boot_disk_on(offer, seen.map(|seen| seen.size))
    }

    /// Notes that the machine's image is larger than its order allowed for, so that the next order
    /// has more room. Returns false if it is not, and a larger order would therefore not help.
    pub(super) fn note_large_image(&mut self, id: MachineId, capacity: &Capacity) -> bool {
        let Some(record) = self.machines.get(id) else { return false };
        let Some(Rental { need, .. }) = &record.rental else { return false };
        if let Some(seen) = self.image_size(&record.provider, record.image_key()) {
            return record.intended_at < seen.seen_at;
        }
        let used = capacity.disk.saturating_sub(capacity.disk_free);
        // The figure is the machine's own, so it may claim no more than was ordered.
        if used <= Need::IMAGE || used > Size::gib(need.disk_gib()) {
            return false;
        }
        // Blocks that are reserved for root count as used, and grow with the disk.
        let size = used.saturating_add(Size::mib(used.as_mib() / 10));
        let sizes = &mut self.vendors.of(&record.provider).waits.image_sizes;
        sizes.insert(record.image_key().to_owned(), ImageSize { size, seen_at: self.clock.now });
        true
    }

    fn image_size(&self, provider: &str, image: &str) -> Option<ImageSize> {
        self.vendors.get(provider)?.waits.image_sizes.get(image).copied()
    }
}
