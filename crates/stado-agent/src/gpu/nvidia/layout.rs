//! The UUIDs of the cards, and the MIG slices that they are divided into.

use std::collections::BTreeMap;
use std::io;

use stado_model::Device;

use super::smi::{Smi, unreported_memory};

#[derive(Default)]
pub struct Layout {
    /// The cards, by index.
    cards: BTreeMap<u32, Card>,
}

#[derive(Default)]
struct Card {
    uuid: Option<String>,
    /// In MIG mode only its slices can be used, and it may have none.
    is_mig_enabled: bool,
    slices: Vec<Slice>,
}

struct Slice {
    number: u32,
    /// The MIG profile, such as `1g.10gb`.
    profile: String,
    uuid: String,
    /// The ids of the slice's GPU instance and compute instance.
    instances: Option<(u32, u32)>,
}

/// What one job can be given: an entire card or a slice of one.
pub struct Unit {
    pub device: Device,
    /// The index of its card.
    pub card: u32,
    /// The slice's number on that card, or `None` for an entire card.
    pub slice: Option<u32>,
    /// Its own UUID, first. A slice also has its card's, and the older form of its own:
    /// `MIG-GPU-<card>/<GPU instance>/<compute instance>`.
    pub uuids: Vec<String>,
}

impl Layout {
    pub async fn read(smi: &mut Smi, devices: &[Device]) -> io::Result<Self> {
        let mut layout = Self::parse(&smi.run(&["-L"]).await?.text);
        // A card in MIG mode reports no utilization.
        if devices.iter().any(|device| device.utilization_percent.is_none()) {
            layout.add_modes(&smi.query("index,mig.mode.current").await?.text);
        }
        if layout.cards.values().any(|card| !card.slices.is_empty()) {
            layout.add_instances(&smi.run(&[]).await?.text);
        }
        Ok(layout)
    }

    /// Reads `nvidia-smi -L`, in which a card's slices follow it.
    pub fn parse(list: &str) -> Self {
        let mut layout = Self::default();
        let mut index = None;
        for line in list.lines() {
            let Some((label, uuid)) = line.split_once("(UUID:") else { continue };
            let uuid = uuid.trim().trim_end_matches(')').to_owned();
            let number = |word: &str| word.trim_end_matches(':').parse::<u32>().ok();
            match label.split_whitespace().collect::<Vec<_>>()[..] {
                ["GPU", word, ..] => {
                    index = number(word);
                    let card = Card { uuid: Some(uuid), ..Card::default() };
                    layout.cards.extend(index.map(|index| (index, card)));
                }
                ["MIG", profile, "Device", word] => {
                    let card = index.and_then(|index| layout.cards.get_mut(&index));
                    if let Some((card, number)) = card.zip(number(word)) {
                        let profile = profile.to_owned();
                        card.is_mig_enabled = true;
                        card.slices.push(Slice { number, profile, uuid, instances: None });
                    }
                }
                _ => {}
            }
        }
        layout
    }

    fn add_modes(&mut self, rows: &str) {
        for (index, mode) in rows.lines().filter_map(|row| row.split_once(',')) {
            if let (Ok(index), "Enabled") = (index.trim().parse(), mode.trim()) {
                self.cards.entry(index).or_default().is_mig_enabled = true;
            }
        }
    }

    /// In the summary's table of slices, each row starts with the card, the two instances and the
    /// slice's number.
    pub fn add_instances(&mut self, summary: &str) {
        for cell in summary.lines().filter_map(|line| line.split('|').nth(1)) {
            let numbers: Result<Vec<u32>, _> = cell.split_whitespace().map(str::parse).collect();
            if let Ok(&[card, gpu, compute, number]) = numbers.as_deref()
                && let Some(card) = self.cards.get_mut(&card)
                && let Some(slice) = card.slices.iter_mut().find(|slice| slice.number == number)
            {
                slice.instances = Some((gpu, compute));
            }
        }
    }

    /// Whether CUDA numbers the devices differently from `nvidia-smi`. It skips a card that is in
    /// MIG mode or has failed.
    pub fn needs_uuids(&self, devices: &[Device]) -> bool {
        self.cards.values().any(|card| card.is_mig_enabled)
            || devices.iter().zip(0..).any(|(device, position)| device.index != position)
    }

    pub fn units(&self, devices: &[Device]) -> Vec<Unit> {
        let mut units = Vec::new();
        for device in devices {
            let card = self.cards.get(&device.index);
            let uuid = card.and_then(|card| card.uuid.as_ref());
            if let Some(card) = card.filter(|card| card.is_mig_enabled) {
                units.extend(card.slices.iter().map(|slice| slice.unit(device, uuid)));
            } else {
                let uuids = Vec::from_iter(uuid.cloned());
                units.push(Unit { device: device.clone(), card: device.index, slice: None, uuids });
            }
        }
        units
    }
}

impl Slice {
    fn unit(&self, card: &Device, card_uuid: Option<&String>) -> Unit {
        let name = format!("{} MIG {}", card.name, self.profile);
        let memory = unreported_memory(&name);
        let index = card.index.saturating_add(1).saturating_mul(100).saturating_add(self.number);
        let device = Device { index, name, memory, memory_free: memory, utilization_percent: None };
        let legacy = card_uuid.zip(self.instances);
        let legacy = legacy.map(|(uuid, (gpu, compute))| format!("MIG-{uuid}/{gpu}/{compute}"));
        let uuids = [&self.uuid].into_iter().chain(card_uuid).cloned().chain(legacy).collect();
        Unit { device, card: card.index, slice: Some(self.number), uuids }
    }
}
