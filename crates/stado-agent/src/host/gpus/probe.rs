//! One reading of the GPUs after another, and what is remembered between them.

use std::io::{self, ErrorKind};
use std::time::Duration;

use stado_model::{Device, Enrolment};
use tokio::time::Instant;

use super::allotment::Allotment;
use super::layout::Layout;
use super::readiness::{self, Readiness};
use super::smi::Smi;
use super::{Reading, listing};
use crate::process::Children;

/// The last figures stand until so many probes in a row have failed.
const MAX_FAILURES: u32 = 3;
/// How soon a card that is divided anew is noticed.
const LAYOUT_INTERVAL: Duration = Duration::from_mins(1);

pub struct Probe {
    smi: Smi,
    allotment: Allotment,
    readiness: Option<Readiness>,
    layout: Layout,
    /// When the layout was read, and the indexes of the cards that there were then.
    layout_read: Option<(Instant, Vec<u32>)>,
    /// A new driver takes a reboot, and so a new agent.
    has_read_cuda: bool,
    failures: u32,
    reading: Reading,
    last_warning: Option<String>,
}

impl Probe {
    pub fn new(children: Children, enrolment: Option<&Enrolment>) -> Self {
        Self {
            smi: Smi::new(children),
            allotment: Allotment::from_environment(),
            readiness: enrolment.and_then(Readiness::of),
            layout: Layout::default(),
            layout_read: None,
            has_read_cuda: false,
            failures: 0,
            reading: Reading::default(),
            last_warning: None,
        }
    }

    pub async fn read(&mut self) -> Reading {
        let lacking = match self.list_cards().await {
            Ok(cards) => {
                self.failures = 0;
                self.take_cards(&cards).await
            }
            Err(error) => self.take_failure(&error),
        };
        let is_awaited = self.readiness.as_ref().is_some_and(|wait| !wait.is_overdue());
        self.reading.waiting_for = lacking.filter(|_| is_awaited);
        self.reading.is_settled = self.failures == 0 && self.reading.waiting_for.is_none();
        if let Some(awaited) = &self.reading.waiting_for {
            self.warn(format!("waiting for {awaited}"));
        }
        self.reading.clone()
    }

    pub async fn close(&mut self) {
        self.smi.close().await;
    }

    /// Lists the cards, and brings what seldom changes about them up to date.
    async fn list_cards(&mut self) -> io::Result<Vec<Device>> {
        let output = match self.smi.query(listing::FIELDS).await {
            Err(error) if error.kind() == ErrorKind::NotFound && self.readiness.is_none() => {
                return Ok(Vec::new());
            }
            output => output?,
        };
        let cards = listing::parse(&output.text);
        // With one GPU off the bus it fails, and still lists the others.
        if cards.is_empty() {
            let complaint = output.text.lines().next().unwrap_or_default().trim();
            return match output.succeeded {
                true => Ok(cards),
                false => Err(io::Error::other(format!("it failed: {complaint}"))),
            };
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
            self.reading.cuda = listing::cuda_version(&summary.text);
            self.has_read_cuda = summary.succeeded || self.reading.cuda.is_some();
        }
        Ok(cards)
    }

    /// Returns what a rented machine lacks.
    async fn take_cards(&mut self, cards: &[Device]) -> Option<String> {
        let units = self.allotment.select(self.layout.units(cards)).unwrap_or_else(|reason| {
            self.warn(format!("no GPU of this host is used: {reason}"));
            Vec::new()
        });
        let needs_uuids = self.layout.needs_uuids(cards);
        let uuids = units.iter().filter_map(|unit| Some((unit.device.index, unit.uuid.clone()?)));
        self.reading.uuids = uuids.filter(|_| needs_uuids).collect();
        self.reading.devices = units.into_iter().map(|unit| unit.device).collect();

        let readiness = self.readiness.as_mut()?;
        if readiness.lacks_fabric(&mut self.smi, cards).await {
            self.reading.devices.clear();
            return Some(readiness::FABRIC.to_owned());
        }
        readiness.missing_cards(cards.len())
    }

    /// Returns what a rented machine lacks.
    fn take_failure(&mut self, error: &io::Error) -> Option<String> {
        self.failures = self.failures.saturating_add(1);
        if self.failures == 1 {
            tracing::warn!("cannot read the GPUs from nvidia-smi: {error}");
        }
        if self.failures >= MAX_FAILURES {
            self.reading.devices.clear();
        }
        self.reading.devices.is_empty().then(|| format!("the NVIDIA driver (nvidia-smi: {error})"))
    }

    fn warn(&mut self, warning: String) {
        if self.last_warning.as_ref() != Some(&warning) {
            tracing::warn!("{warning}");
            self.last_warning = Some(warning);
        }
    }
}
