use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::{Result, anyhow};
use stado_sim::{Event, Status, Vendor};

use super::{Machine, Network};
use crate::{lock, wait_for};

/// Each machine that has powered on, or why it could not.
type Booted = Mutex<Vec<Result<Arc<Machine>, String>>>;

/// Powers machines on and off as a vendor does, and tells the vendor their addresses. It takes all
/// of the vendor's events. Dropping it ends every machine.
pub struct Machines {
    booted: Arc<Booted>,
    running: Option<(mpsc::Sender<()>, JoinHandle<()>)>,
}

impl Machines {
    pub fn start(network: &Network, vendor: &Vendor) -> Self {
        let booted = Arc::<Booted>::default();
        let (stop, stopped) = mpsc::channel();
        let (network, vendor, shared) = (network.clone(), vendor.clone(), booted.clone());
        let thread = std::thread::spawn(move || {
            while stopped.recv_timeout(Duration::from_millis(10)) == Err(RecvTimeoutError::Timeout)
            {
                for event in vendor.drain_events() {
                    follow(event, &network, &vendor, &shared);
                }
                tend(&vendor, &shared);
            }
        });
        Self { booted, running: Some((stop, thread)) }
    }

    pub fn running(&self) -> Vec<Arc<Machine>> {
        lock(&self.booted).iter().flatten().filter(|machine| machine.is_on()).cloned().collect()
    }

    /// Waits for the machine that is the `index`th to power on, counting from zero.
    pub fn nth(&self, index: usize) -> Result<Arc<Machine>> {
        wait_for(&format!("machine {index} to power on"), || {
            lock(&self.booted).get(index).cloned().transpose().map_err(|problem| anyhow!(problem))
        })
    }
}

impl Drop for Machines {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.running.take() {
            drop(stop);
            let _ = thread.join();
        }
        lock(&self.booted).iter().flatten().for_each(|machine| machine.power_off());
    }
}

fn tend(vendor: &Vendor, booted: &Booted) {
    for machine in lock(booted).iter().flatten() {
        let id = &machine.instance().id;
        match machine.tend() {
            Ok(printed) if printed.is_empty() => {}
            Ok(printed) => vendor.append_log(id, &printed),
            Err(error) => eprintln!("container {id} did not start again: {error:#}"),
        }
    }
}

fn follow(event: Event, network: &Network, vendor: &Vendor, booted: &Booted) {
    let find = |id: &str| lock(booted).iter().flatten().find(|m| m.instance().id == id).cloned();
    match event {
        Event::PoweredOn(instance) if instance.restarts > 0 => {
            let Some(machine) = find(&instance.id) else { return };
            match machine.reboot() {
                Ok(()) => vendor.set_address(&instance.id, machine.address().into()),
                Err(error) => eprintln!("machine {} did not start again: {error:#}", instance.id),
            }
        }
        Event::PoweredOn(instance) => {
            let id = instance.id.clone();
            let machine = Machine::power_on(network, instance)
                .inspect(|machine| vendor.set_address(&id, machine.address().into()))
                .map_err(|error| format!("machine {id} did not power on: {error:#}"))
                .inspect_err(|problem| eprintln!("{problem}"));
            lock(booted).push(machine.map(Arc::new));
        }
        Event::PoweredOff(instance) => match find(&instance.id) {
            Some(machine) if instance.status == Status::Stopped => machine.halt(),
            Some(machine) => machine.power_off(),
            None => {}
        },
    }
}
