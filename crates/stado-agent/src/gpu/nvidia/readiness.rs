//! What a rented machine waits for before its GPUs can be used.

use std::fs;
use std::path::Path;
use std::time::Duration;

use stado_core::Accelerator;
use stado_model::{Device, Enrolment};
use tokio::time::Instant;

use super::smi::Smi;
use crate::boot::HostKind;
use crate::util::dir_entries;

/// A container gets its driver from its host, so little is gained by waiting.
const CONTAINER_TIMEOUT: Duration = Duration::from_mins(2);
/// A driver finds all of its cards at about the same time.
const MISSING_CARDS_TIMEOUT: Duration = Duration::from_mins(1);
/// The models that NVSwitches can join. CUDA fails on them until the fabric is up.
const NVSWITCH_MODELS: [&str; 10] =
    ["a100", "a800", "h20", "h100", "h800", "h200", "b200", "b300", "gb200", "gb300"];

pub const FABRIC: &str = "the NVSwitch fabric, which nvidia-fabricmanager starts";

pub struct Readiness {
    gpus: usize,
    is_container: bool,
    began: Instant,
    timeout: Duration,
    first_card_at: Option<Instant>,
    has_fabric: bool,
}

impl Readiness {
    /// Returns `None` if no GPU was rented.
    pub fn new(enrolment: &Enrolment) -> Option<Self> {
        let mut timeout = Duration::from_secs(enrolment.boot_timeout_seconds);
        let is_container = HostKind::current() == Some(HostKind::Container);
        if is_container {
            timeout = timeout.min(CONTAINER_TIMEOUT);
        }
        (enrolment.gpus > 0).then(|| Self {
            gpus: enrolment.gpus as usize,
            is_container,
            began: Instant::now(),
            timeout,
            first_card_at: None,
            has_fabric: false,
        })
    }

    pub fn is_overdue(&self) -> bool {
        self.began.elapsed() >= self.timeout
    }

    /// Describes the rented cards that are missing, for as long as they are worth waiting for.
    pub fn missing_cards(&mut self, found: usize) -> Option<String> {
        if found == 0 {
            return Some("its GPUs (nvidia-smi lists none)".to_owned());
        }
        let since = *self.first_card_at.get_or_insert_with(Instant::now);
        (found < self.gpus && since.elapsed() < MISSING_CARDS_TIMEOUT)
            .then(|| format!("its GPUs (nvidia-smi lists {found} of {})", self.gpus))
    }

    /// Whether the cards have an NVSwitch fabric that is not up yet. Once it is up, it is not
    /// checked again.
    pub async fn lacks_fabric(&mut self, smi: &mut Smi, devices: &[Device]) -> bool {
        let has_nvswitch = |device: &Device| {
            let model = Accelerator::from_device(&device.name, device.memory).model();
            model.is_some_and(|model| NVSWITCH_MODELS.contains(&model.as_str()))
        };
        if self.has_fabric || !devices.iter().any(has_nvswitch) {
            return false;
        }
        let Ok(query) = smi.query("fabric.state").await else { return true };
        let mut is_up = is_completed(query.text.lines());
        if is_up.is_none() {
            // Some drivers have the state only in their full report.
            let Ok(report) = smi.run(&["-q"]).await else { return true };
            is_up = is_completed(states_in_report(&report.text));
        }
        // An A100 has no such state. A container cannot see its host's processes.
        self.has_fabric = is_up
            .unwrap_or_else(|| self.is_container || !has_unmanaged_switches(Path::new("/proc")));
        !self.has_fabric
    }
}

/// Returns `None` if no card has a fabric state.
fn is_completed<'a>(states: impl Iterator<Item = &'a str>) -> Option<bool> {
    let known = states.filter_map(|state| match state.trim() {
        "Completed" => Some(true),
        "In Progress" | "Not Started" => Some(false),
        _ => None,
    });
    known.min()
}

fn states_in_report(report: &str) -> impl Iterator<Item = &str> {
    let pairs = report.lines().zip(report.lines().skip(1));
    pairs.filter(|(heading, _)| heading.trim() == "Fabric").filter_map(|(_, line)| {
        let (name, state) = line.split_once(':')?;
        (name.trim() == "State").then_some(state)
    })
}

fn has_unmanaged_switches(proc: &Path) -> bool {
    let is_manager = |process: fs::DirEntry| {
        let name = fs::read_to_string(process.path().join("comm"));
        name.is_ok_and(|name| name.starts_with("nv-fabricmanage"))
    };
    dir_entries(&proc.join("driver/nvidia-nvswitch/devices")).next().is_some()
        && !dir_entries(proc).any(is_manager)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_fabric_is_up_once_every_card_has_joined_it() {
        let is_up = |states: &[&str]| {
            let card = |state| format!("GPU 0\n    Fabric\n        State    : {state}\n");
            is_completed(states_in_report(&states.iter().map(card).collect::<String>()))
        };
        assert_eq!(is_up(&["Completed", "Completed"]), Some(true));
        assert_eq!(is_up(&["Completed", "In Progress"]), Some(false));
        assert_eq!(is_up(&["N/A"]), None);
    }

    #[test]
    fn switches_without_a_state_wait_for_their_manager() {
        let proc = tempfile::tempdir().unwrap();
        let proc = proc.path();
        assert!(!has_unmanaged_switches(proc));
        fs::create_dir_all(proc.join("driver/nvidia-nvswitch/devices/0000:80:1a.0")).unwrap();
        assert!(has_unmanaged_switches(proc));
        fs::create_dir(proc.join("812")).unwrap();
        fs::write(proc.join("812/comm"), "nv-fabricmanage\n").unwrap();
        assert!(!has_unmanaged_switches(proc));
    }
}
