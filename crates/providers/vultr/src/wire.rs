//! Vultr's response types, machine states and errors.

use stado_core::prelude::*;

use crate::descriptor;

pub(crate) const STOCK: &str = "read availability";
pub(crate) const LAUNCH: &str = "create instance";
pub(crate) const READ: &str = "read instance";
pub(crate) const DELETE: &str = "delete instance";

/// Our code for a deletion that was refused for now. Vultr has no codes.
pub(crate) const LOCKED: &str = "locked";

#[derive(Deserialize)]
pub(crate) struct Instance {
    pub(crate) id: String,
    label: Lenient<String>,
    plan: Lenient<Option<String>>,
    status: Lenient<String>,
    server_status: Lenient<String>,
    power_status: Lenient<String>,
    main_ip: Lenient<String>,
    date_created: Lenient<Option<Timestamp>>,
}

impl Instance {
    pub(crate) fn into_machine(self) -> Machine {
        let statuses = [self.status.as_str(), &self.server_status, &self.power_status];
        let state_name = match statuses {
            ["active" | "resizing", ..] => statuses.join("/"),
            [status, ..] => status.to_owned(),
        };
        let mut machine =
            Machine::new(MachineRef::new(self.id), &self.label, state(statuses), &state_name);
        machine.instance_type = self.plan.into_inner();
        machine.created_at = self.date_created.into_inner();
        if self.main_ip != "0.0.0.0" {
            machine.ssh = SshAddress::of(&self.main_ip, descriptor().ssh_user);
        }
        machine
    }
}

/// Combines `status`, `server_status` and `power_status`. A machine is powered off during part of
/// its installation, so `stopped` counts only once the server is `ok`.
fn state(statuses: [&str; 3]) -> MachineState {
    match statuses {
        ["pending" | "installing", ..]
        | ["active" | "resizing", "locked" | "installingbooting" | "isomounting", _]
        | ["active" | "resizing", "none", "stopped"]
        | ["resizing", "ok", "stopped"] => MachineState::Starting,
        ["active" | "resizing", "ok" | "none", "running"] => MachineState::Running,
        ["active", "ok", "stopped"] | ["suspended", ..] => MachineState::Stopped,
        ["failed", ..] => MachineState::Failed(Failure::Other("its status is failed".to_owned())),
        ["closed", ..] => MachineState::Ended,
        _ => MachineState::Unknown,
    }
}

/// A plan. Its `gpu_*` fields are unreliable and count a slice as `"1/3"`, so they are not used.
#[derive(Clone, Deserialize)]
pub(crate) struct Plan {
    pub(crate) id: String,
    pub(crate) locations: Lenient<Vec<String>>,
    hourly_cost: Lenient<Option<Number>>,
    deploy_ondemand: Lenient<Option<bool>>,
    vcpu_count: Lenient<Option<u32>>,
    #[serde(rename = "ram")]
    memory_mib: Lenient<Option<u32>>,
    #[serde(rename = "disk")]
    disk_gib: Lenient<Option<u32>>,
}

impl Plan {
    pub(crate) fn quote(&self, offer: &mut Offer) {
        offer.quote(self.hourly_cost.and_then(|cost| nonzero_price(cost.0)));
        if self.deploy_ondemand == Some(false) {
            offer.stock = Stock::SoldOut;
        }
        offer.cpus = self.vcpu_count.or(offer.cpus);
        offer.memory = self.memory_mib.map(|mib| Size::mib(mib.into())).or(offer.memory);
        offer.disk = self.disk_gib.map(|gib| Size::gib(gib.into())).or(offer.disk);
    }
}

pub(crate) const API: KeyApi = KeyApi::new(descriptor, classify);

fn classify(request: &Request, response: &Response) -> Refusal {
    let Some(summary) = response.json_at::<String>("error") else {
        return Refusal::foreign(response);
    };
    let contains = |phrase| mentions(&summary, &[phrase]);
    let with_advice = |kind, advice| Refusal::new(kind, format!("{advice}: {summary}"));
    match (request.operation(), response.status()) {
        // This is often a 500, but an immediate retry would not help.
        (DELETE, _) if contains("currently locked") => {
            Refusal::new(ErrorKind::Unsupported, summary).with_code(LOCKED)
        }
        // Whatever it contains, a launch may have taken effect.
        (_, 500..) => Refusal::vendor_fault(summary),
        // A retired route returns a bare "Not found."
        (READ | DELETE, 400 | 404)
            if contains("instance not found") || contains("invalid instance id") =>
        {
            Refusal::new(ErrorKind::NotFound, summary)
        }
        _ if contains("unauthorized ip address") => {
            with_advice(ErrorKind::CredentialRefused, "add this host to the key's allow list")
        }
        _ if contains("minimum deposit") || contains("additional credit") => {
            Refusal::new(ErrorKind::NoCredit, summary)
        }
        _ if contains("maximum monthly fee limit") || contains("maximum number of") => {
            with_advice(ErrorKind::QuotaExceeded, "ask for a higher limit in Vultr's portal")
        }
        _ if contains("support request") => with_advice(
            ErrorKind::QuotaExceeded,
            "a new account cannot rent GPUs; open a support request in Vultr's portal for \
             access to Cloud GPU",
        ),
        (LAUNCH, 400) if contains("plan") && contains("not available") => {
            Refusal::new(ErrorKind::NoCapacity, summary)
        }
        (LAUNCH, 400 | 404) => with_advice(
            ErrorKind::InvalidConfig,
            "check vultr.region, vultr.os_id and vultr.ssh_key_id",
        ),
        (STOCK, 400 | 404) => with_advice(ErrorKind::InvalidConfig, "check vultr.region"),
        _ => Refusal::by_status(response, summary),
    }
}
