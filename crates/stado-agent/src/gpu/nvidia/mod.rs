//! NVIDIA GPUs, read through `nvidia-smi`, since a static agent cannot load the driver's library.

mod allocation;
mod layout;
mod readiness;
mod smi;

use std::io::{self, ErrorKind};
use std::time::Duration;

use async_trait::async_trait;
use stado_model::{Device, Enrolment};
use tokio::time::Instant;

use self::allocation::Allocation;
use self::layout::Layout;
use self::readiness::Readiness;
use self::smi::Smi;
use super::{Maker, Probe, Reading};
use crate::runtime::Children;
use crate::util::warn_once;

/// The last reading is kept until this many probes in a row have failed.
const MAX_FAILURES: u32 = 3;
/// How often the layout is read again, to notice a card whose MIG slices have changed.
const LAYOUT_INTERVAL: Duration = Duration::from_mins(1);

pub struct Nvidia;

impl Maker for Nvidia {
    fn probe(&self, children: Children, enrolment: Option<&Enrolment>) -> Box<dyn Probe> {
        Box::new(SmiProbe {
            smi: Smi::new(children),
            allocation: Allocation::from_environment(),
            readiness: enrolment.and_then(Readiness::new),
            layout: Layout::default(),
            layout_read: None,
            has_read_cuda: false,
            failures: 0,
            reading: Reading::default(),
            last_warning: String::new(),
        })
    }

    fn job_variables(&self, devices: &[String]) -> Vec<(&'static str, String)> {
        let visible = devices.join(",");
        vec![("CUDA_VISIBLE_DEVICES", visible), ("CUDA_DEVICE_ORDER", "PCI_BUS_ID".into())]
    }

    fn out_of_memory_errors(&self) -> &[&str] {
        &["CUDA out of memory", "CUDA error: out of memory", "CUDA_ERROR_OUT_OF_MEMORY"]
    }
}

struct SmiProbe {
    smi: Smi,
    allocation: Allocation,
    readiness: Option<Readiness>,
    layout: Layout,
    /// When the layout was read, and the indexes of the cards that there were then.
    layout_read: Option<(Instant, Vec<u32>)>,
    /// The CUDA version is read once, since a new driver needs a reboot.
    has_read_cuda: bool,
    failures: u32,
    reading: Reading,
    last_warning: String,
}

#[async_trait]
impl Probe for SmiProbe {
    async fn read(&mut self) -> Reading {
        let missing = match self.list_cards().await {
            Ok(cards) => {
                self.failures = 0;
                self.record_cards(&cards).await
            }
            Err(error) => self.record_failure(&error),
        };
        let is_awaited = self.readiness.as_ref().is_some_and(|wait| !wait.is_overdue());
        self.reading.waiting_for = missing.filter(|_| is_awaited);
        self.reading.is_settled = self.failures == 0 && self.reading.waiting_for.is_none();
        if let Some(awaited) = &self.reading.waiting_for {
            warn_once(format!("waiting for {awaited}"), &mut self.last_warning);
        }
        self.reading.clone()
    }

    async fn close(&mut self) {
        self.smi.close().await;
    }
}

impl SmiProbe {
    /// Lists the cards, and refreshes their layout and CUDA version when due.
    async fn list_cards(&mut self) -> io::Result<Vec<Device>> {
        let output = match self.smi.query(smi::DEVICE_FIELDS).await {
            Err(error) if error.kind() == ErrorKind::NotFound && self.readiness.is_none() => {
                return Ok(Vec::new());
            }
            output => output?,
        };
        let cards = smi::parse_devices(&output.text);
        // With one GPU off the bus, `nvidia-smi` fails but still lists the others.
        if cards.is_empty() {
            let message = output.text.lines().next().unwrap_or_default().trim();
            let failure = io::Error::other(format!("it failed: {message}"));
            return if output.succeeded { Ok(cards) } else { Err(failure) };
        }
        let indexes: Vec<_> = cards.iter().map(|card| card.index).collect();
        let is_fresh =
            |(at, known): &(Instant, _)| at.elapsed() < LAYOUT_INTERVAL && *known == indexes;
        if !self.layout_read.as_ref().is_some_and(is_fresh) {
            self.layout = Layout::read(&mut self.smi, &cards).await?;
            self.layout_read = Some((Instant::now(), indexes));
        }
        if !self.has_read_cuda
            && let Ok(summary) = self.smi.run(&[]).await
        {
            self.reading.cuda = smi::cuda_version(&summary.text);
            self.has_read_cuda = summary.succeeded || self.reading.cuda.is_some();
        }
        Ok(cards)
    }

    /// Updates the reading, and returns what a rented machine must still wait for.
    async fn record_cards(&mut self, cards: &[Device]) -> Option<String> {
        let units = self.allocation.select(self.layout.units(cards)).unwrap_or_else(|reason| {
            warn_once(format!("no GPU of this host is used: {reason}"), &mut self.last_warning);
            Vec::new()
        });
        let needs_uuids = self.layout.needs_uuids(cards);
        let uuids =
            units.iter().filter_map(|it| Some((it.device.index, it.uuids.first()?.clone())));
        self.reading.uuids = uuids.filter(|_| needs_uuids).collect();
        self.reading.devices = units.into_iter().map(|unit| unit.device).collect();

        let readiness = self.readiness.as_mut()?;
        if readiness.lacks_fabric(&mut self.smi, cards).await {
            self.reading.devices.clear();
            return Some(readiness::FABRIC.to_owned());
        }
        readiness.missing_cards(cards.len())
    }

    /// Counts a failed probe, and returns what a rented machine must still wait for.
    fn record_failure(&mut self, error: &io::Error) -> Option<String> {
        self.failures = self.failures.saturating_add(1);
        if self.failures == 1 {
            tracing::warn!("cannot read the GPUs from nvidia-smi: {error}");
        }
        if self.failures >= MAX_FAILURES {
            self.reading.devices.clear();
        }
        self.reading.devices.is_empty().then(|| format!("the NVIDIA driver (nvidia-smi: {error})"))
    }
}
