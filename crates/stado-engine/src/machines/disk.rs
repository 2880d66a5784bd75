//! The size of the disk that is ordered with a machine, and how it grows for a large image.

use stado_core::{Need, Offer, Size};
use stado_model::{Capacity, MachineRecord, Rental};

use super::MachineController;
use crate::providers::ImageSize;

impl MachineController<'_> {
    pub(super) fn disk_to_order(
        &self,
        provider: &str,
        offer: &Offer,
        need: &Need,
        image: Option<&str>,
    ) -> Option<Size> {
        let provider = self.providers.get(provider);
        let seen = provider.and_then(|provider| provider.image_size(image.unwrap_or_default()));
        need.boot_disk_on(offer, seen.map(|seen| seen.size))
    }

    /// Records that the machine's image is larger than its order allowed for, so that the next disk
    /// is larger. Returns false if that is not so, and a larger disk would therefore not help.
    pub(super) fn note_large_image(&mut self, record: &MachineRecord, capacity: &Capacity) -> bool {
        let Some(Rental { need, .. }) = &record.rental else { return false };
        let provider = self.providers.entry(&record.provider);
        if let Some(seen) = provider.image_size(record.image_key()) {
            return record.intended_at < seen.seen_at;
        }
        let used = capacity.disk.saturating_sub(capacity.disk_free);
        // The figure comes from the machine, so it is not trusted beyond what was ordered.
        if used <= Need::IMAGE || used > Size::gib(need.disk_gib()) {
            return false;
        }
        // Blocks that are reserved for root count as used, and grow with the disk.
        let size = used.saturating_add(Size::mib(used.as_mib() / 10));
        provider.set_image_size(record.image_key(), ImageSize { size, seen_at: self.cx.now() });
        true
    }
}
