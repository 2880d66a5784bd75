//! The vendor's machines, and how they change with calls and with time.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use stado_core::{ErrorKind, Money, Offer};

use crate::clock::after;
use crate::fault::Faults;
use crate::{Call, Event, Fault, Instance, Order, Rejection, Status};

#[derive(Default)]
pub(crate) struct State {
    pub(crate) now: Timestamp,
    pub(crate) settings: Settings,
    pub(crate) catalogue: Vec<Offer>,
    pub(crate) stock: BTreeMap<String, usize>,
    pub(crate) accounts_by_key: BTreeMap<String, String>,
    pub(crate) faults: Faults,
    pub(crate) calls: Vec<Call>,
    pub(crate) events: Vec<Event>,
    pub(crate) records: Vec<Record>,
    last_id: u32,
}

/// The delays and prices that a test can configure.
#[derive(Default)]
pub(crate) struct Settings {
    pub(crate) boot_delay: Duration,
    pub(crate) release_delay: Duration,
    pub(crate) read_lag: Duration,
    pub(crate) ended_shown_for: Duration,
    pub(crate) billing_increment: Duration,
    pub(crate) disk_price: Option<Money>,
    pub(crate) halted_price: Money,
}

pub(crate) struct Record {
    pub(crate) instance: Instance,
    /// The next status that the passing of time will bring, and when.
    pub(crate) next: Option<(Timestamp, Status)>,
    /// The status at the end of its boot.
    boots_to: Status,
    shown_from: Timestamp,
    /// When it started running, or was halted.
    billed_from: Option<Timestamp>,
    /// The cost before `billed_from`.
    billed_earlier: Money,
    disk_price: Money,
    disk_deleted_at: Option<Timestamp>,
}

impl State {
    /// Applies the changes that are due, oldest first.
    pub(crate) fn advance_to(&mut self, now: Timestamp) {
        self.now = self.now.max(now);
        let mut due: Vec<_> = (self.records.iter().enumerate())
            .filter_map(|(index, record)| record.next.map(|(at, status)| (at, index, status)))
            .filter(|(at, ..)| *at <= self.now)
            .collect();
        due.sort_by_key(|(at, ..)| *at);
        for (at, index, status) in due {
            self.change(index, status, at);
        }
    }

    pub(crate) fn change(&mut self, index: usize, status: Status, at: Timestamp) {
        let record = &mut self.records[index];
        let was = std::mem::replace(&mut record.instance.status, status);
        record.next = match status {
            Status::Booting => Some((after(at, self.settings.boot_delay), record.boots_to)),
            Status::Ending => Some((after(at, self.settings.release_delay), Status::Ended)),
            _ => None,
        };
        match status {
            Status::Booting if record.boots_to == Status::Running => record.billed_from = Some(at),
            Status::Ended | Status::Preempted => {
                record.instance.ended_at.get_or_insert(at);
            }
            _ => {}
        }
        match (was, status) {
            _ if record.instance.planted => {}
            (_, Status::Running) => self.events.push(Event::PoweredOn(record.instance.clone())),
            (Status::Running, _) => self.events.push(Event::PoweredOff(record.instance.clone())),
            _ => {}
        }
    }

    pub(crate) fn offers(&self) -> Vec<Offer> {
        let quote = |offer: &Offer| {
            let mut offer = offer.clone();
            offer.price_date = None;
            offer.stock = self.in_stock(&offer).into();
            offer
        };
        self.catalogue.iter().map(quote).collect()
    }

    fn in_stock(&self, offer: &Offer) -> bool {
        let taken = self.records.iter().filter(|Record { instance, billed_from, .. }| {
            instance.offer.instance_type == offer.instance_type
                && !instance.planted
                && !instance.is_halted
                && billed_from.is_some()
                && instance.ended_at.is_none()
        });
        self.stock.get(&offer.instance_type).is_none_or(|stock| taken.count() < *stock)
    }

    pub(crate) fn launch(
        &mut self,
        account: &str,
        order: &Order,
        faults: &[Fault],
    ) -> Result<Instance, Rejection> {
        let sold = self.catalogue.iter().find(|offer| offer.instance_type == order.instance_type);
        let separate_disk = self.settings.disk_price.is_some();
        let offer = sold.filter(|offer| separate_disk || self.in_stock(offer)).cloned();
        let offer = offer.ok_or_else(|| sold_out(&order.instance_type))?;
        let mut record = self.record(account, order, offer);
        record.shown_from = after(self.now, self.settings.read_lag);
        if faults.contains(&Fault::LateStockOut) {
            record.boots_to = Status::OutOfStock;
        }
        if faults.contains(&Fault::Phantom) {
            return Ok(Instance { status: Status::Booting, ..record.instance });
        }
        let index = self.records.len();
        self.records.push(record);
        if !separate_disk {
            self.change(index, Status::Booting, self.now);
        }
        Ok(self.records[index].instance.clone())
    }

    pub(crate) fn resume(&mut self, account: &str, id: &str) -> Result<Instance, Rejection> {
        let index = self.position_in(account, id)?;
        let instance = &self.records[index].instance;
        if instance.status == Status::DiskOnly {
            if !self.in_stock(&instance.offer) {
                return Err(sold_out(&instance.offer.instance_type));
            }
            self.change(index, Status::Booting, self.now);
        }
        Ok(self.records[index].instance.clone())
    }

    pub(crate) fn start(&mut self, account: &str, id: &str) -> Result<Instance, Rejection> {
        let index = self.position_in(account, id)?;
        let instance = &self.records[index].instance;
        match instance.status {
            Status::Booting | Status::Running => {}
            Status::Stopped if instance.is_halted && !self.in_stock(&instance.offer) => {
                return Err(sold_out(&instance.offer.instance_type));
            }
            Status::Stopped => {
                self.set_halted(index, false);
                self.records[index].instance.restarts += 1;
                self.change(index, Status::Booting, self.now);
            }
            _ => {
                let summary = format!("{id} is not stopped");
                return Err(Rejection::Refused(ErrorKind::Unsupported, summary));
            }
        }
        Ok(self.records[index].instance.clone())
    }

    pub(crate) fn stop(&mut self, account: &str, id: &str) -> Result<Instance, Rejection> {
        let index = self.position_in(account, id)?;
        self.halt(index);
        Ok(self.records[index].instance.clone())
    }

    pub(crate) fn halt(&mut self, index: usize) {
        if matches!(self.records[index].instance.status, Status::Booting | Status::Running) {
            self.change(index, Status::Stopped, self.now);
        }
        if self.records[index].instance.status == Status::Stopped {
            self.set_halted(index, true);
            self.records[index].instance.address = None;
        }
    }

    /// Records the cost so far, since the rate may change.
    fn set_halted(&mut self, index: usize, is_halted: bool) {
        let billed = self.machine_bill(&self.records[index]);
        let record = &mut self.records[index];
        record.billed_earlier = billed;
        record.billed_from = Some(self.now);
        record.instance.is_halted = is_halted;
    }

    fn position_in(&self, account: &str, id: &str) -> Result<usize, Rejection> {
        let index = self.position(id).filter(|index| {
            let instance = &self.records[*index].instance;
            instance.account == account && instance.ended_at.is_none()
        });
        index.ok_or_else(|| Rejection::Refused(ErrorKind::NotFound, format!("no {id}")))
    }

    pub(crate) fn plant(&mut self, account: &str, name: &str, offer: &Offer) -> String {
        let order = Order::new(name, &offer.instance_type);
        let mut record = self.record(account, &order, offer.clone());
        record.instance.planted = true;
        record.instance.status = Status::Running;
        record.billed_from = Some(self.now);
        let id = record.instance.id.clone();
        self.records.push(record);
        id
    }

    fn record(&mut self, account: &str, order: &Order, offer: Offer) -> Record {
        self.last_id += 1;
        let id = format!("i-{:04}", self.last_id);
        let instance = Instance {
            container: order.container.clone().map(|container| container.with_id(&id)),
            access: order.access.clone(),
            log: String::new(),
            id,
            account: account.to_owned(),
            name: order.name.clone(),
            offer,
            spot: order.spot,
            script: order.script.clone(),
            user_data: order.user_data.clone(),
            labels: order.labels.clone(),
            planted: false,
            status: Status::DiskOnly,
            word: None,
            address: None,
            has_disk: self.settings.disk_price.is_some(),
            is_halted: false,
            restarts: 0,
            traffic_cost: None,
            launched_at: self.now,
            ended_at: None,
        };
        Record {
            instance,
            next: None,
            boots_to: Status::Running,
            shown_from: self.now,
            billed_from: None,
            billed_earlier: Money::ZERO,
            disk_price: self.settings.disk_price.unwrap_or_default(),
            disk_deleted_at: None,
        }
    }

    /// What the reads of `account` show.
    pub(crate) fn shown<'a>(&'a self, account: &'a str) -> impl Iterator<Item = &'a Instance> {
        let lingers = |instance: &Instance| {
            let is_recent = |at| self.now < after(at, self.settings.ended_shown_for);
            instance.status == Status::Preempted || instance.ended_at.is_some_and(is_recent)
        };
        (self.records.iter())
            .filter(|record| record.shown_from <= self.now)
            .map(|record| &record.instance)
            .filter(move |i| i.account == account && (i.exists() || lingers(i)))
    }

    pub(crate) fn release(&mut self, account: &str, id: &str) -> Option<Instance> {
        let shown = self.shown(account).find(|instance| instance.id == id)?;
        let status = shown.status;
        let has_disk = shown.has_disk;
        let index = self.position(id)?;
        match status {
            Status::Ending => {}
            Status::Ended if !has_disk => return None,
            Status::Ended | Status::DiskOnly => {
                self.records[index].instance.has_disk = false;
                self.records[index].disk_deleted_at = Some(self.now);
                self.change(index, Status::Ended, self.now);
            }
            Status::Preempted => self.change(index, Status::Ended, self.now),
            _ => self.change(index, Status::Ending, self.now),
        }
        Some(self.records[index].instance.clone())
    }

    pub(crate) fn position(&self, id: &str) -> Option<usize> {
        self.records.iter().position(|record| record.instance.id == id)
    }

    pub(crate) fn bill(&self, record: &Record) -> Money {
        let Instance { launched_at, traffic_cost, .. } = record.instance;
        let disk = self.charge(record.disk_price, launched_at, record.disk_deleted_at);
        [self.machine_bill(record), disk].into_iter().chain(traffic_cost).sum()
    }

    fn machine_bill(&self, record: &Record) -> Money {
        let Instance { offer, is_halted, ended_at, .. } = &record.instance;
        let price =
            if *is_halted { self.settings.halted_price } else { offer.price.unwrap_or_default() };
        let latest = record.billed_from.map(|from| self.charge(price, from, *ended_at));
        record.billed_earlier.saturating_add(latest.unwrap_or_default())
    }

    fn charge(&self, price: Money, from: Timestamp, until: Option<Timestamp>) -> Money {
        let millis = until.unwrap_or(self.now).duration_since(from).unsigned_abs().as_millis();
        let billed = millis.next_multiple_of(self.settings.billing_increment.as_millis().max(1));
        price.over(Duration::from_millis(billed.try_into().unwrap_or(u64::MAX)))
    }
}

fn sold_out(instance_type: &str) -> Rejection {
    Rejection::Refused(ErrorKind::NoCapacity, format!("{instance_type} is out of stock"))
}
