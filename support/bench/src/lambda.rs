//! A simulated Lambda whose machines, by default, never finish booting.

use std::time::Duration;

use anyhow::{Context, Result};
use conformance::Server;
use jiff::Timestamp;
use stado_core::{Need, Offer, Size, ladder};
use stado_sim::{Operation, SystemClock, Vendor};

use crate::measure::wait_until;

pub const KEY: &str = "key-of-the-benchmark";

pub struct Lambda {
    pub vendor: Vendor,
    /// The one type on sale, which has a GPU of 24 GB.
    pub offer: Offer,
    server: Server,
}

impl Lambda {
    pub fn start() -> Result<Self> {
        let offers = &(conformance::lambda::DIALECT.descriptor)().offers;
        let rungs = ladder::rungs(offers, &Need::vram(Size::gib(24)));
        let offer = Offer::clone(rungs.first().context("Lambda has no such GPU")?);
        let vendor = Vendor::new(vec![offer.clone()], SystemClock);
        vendor.add_key(KEY, "benchmark");
        vendor.set_boot_delay(Duration::from_hours(1));
        Ok(Self { server: conformance::lambda::serve(&vendor)?, vendor, offer })
    }

    pub fn endpoint(&self) -> String {
        self.server.endpoint()
    }

    /// From the start of `submit` until the vendor has received `count` more launches.
    pub fn time_launches<T>(
        &self,
        count: usize,
        submit: impl FnOnce() -> Result<T>,
    ) -> Result<Duration> {
        let started = Timestamp::now();
        Ok(self.last_of_launches(count, submit)?.1.duration_since(started).try_into()?)
    }

    /// What `submit` returns, and when the last of its `count` launches was received.
    pub fn last_of_launches<T>(
        &self,
        count: usize,
        submit: impl FnOnce() -> Result<T>,
    ) -> Result<(T, Timestamp)> {
        let launched = || self.vendor.call_count(Operation::Launch);
        let wanted = launched() + count;
        let submitted = submit()?;
        wait_until("the launches arrive", || Ok(launched() >= wanted))?;
        let calls = self.vendor.calls().into_iter();
        let last = calls.filter(|call| call.operation == Operation::Launch).nth(wanted - 1);
        Ok((submitted, last.context("a launch has no record")?.at))
    }

    pub fn call_count(&self) -> usize {
        self.server.exchanges().len()
    }

    pub fn calls_in_the_next_minute(&self) -> usize {
        let before = self.call_count();
        std::thread::sleep(Duration::from_mins(1));
        self.call_count() - before
    }
}
