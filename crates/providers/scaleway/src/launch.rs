//! Launching: a server is created stopped, then given its script, then powered on.

use stado_core::prelude::*;

use crate::wire::{self, OneServer};
use crate::{Scaleway, descriptor};

const MAX_USER_DATA_BYTES: usize = 127_998;
const GB: u64 = 1_000_000_000;
/// The size that the GPU images need. The default is only 20 GB.
const MIN_DISK_GB: u64 = 125;

impl Scaleway {
    pub(crate) async fn launch_next_step(
        &self,
        request: &LaunchRequest,
        resume: Option<&MachineRef>,
    ) -> Result<Launch> {
        request.check(descriptor())?;
        let user_data = CloudConfig::new(request, descriptor().ssh_user)
            .text_within(descriptor(), MAX_USER_DATA_BYTES)?;
        match resume {
            None => self.create(request).await.map(Launch::Pending),
            Some(machine) => self.power_on(request, user_data, machine).await,
        }
    }

    async fn create(&self, request: &LaunchRequest) -> Result<MachineRef> {
        let kind = &request.offer.instance_type;
        let zone = &self.config.zone;
        if kind.starts_with("B300") && self.config.image.contains("_gpu_os_12") {
            let problem = format!(
                "the driver of {} is too old for {kind}; set scaleway.image to \
                 ubuntu_noble_gpu_os_13_nvidia",
                self.config.image
            );
            return Err(descriptor().error(ErrorKind::OfferUnusable, problem));
        }
        // Check stock first, since a stock-out may only show at power-on, once a volume is billed.
        if let Ok(stock) = self.stock().await
            && stock.get(kind).is_none_or(|stock| *stock == Stock::SoldOut)
        {
            return Err(descriptor().no_capacity(format!("{kind} is out of stock in {zone}")));
        }
        let gb = request.disk_gib().saturating_mul(1 << 30).div_ceil(GB).max(MIN_DISK_GB);
        let body = json!({
            "name": request.name,
            "commercial_type": kind,
            "project": self.config.project_id,
            "image": self.config.image,
            "dynamic_ip_required": true,
            "volumes": {"0": {"size": gb.saturating_mul(GB), "volume_type": "sbs_volume"}},
            "tags": Vec::from_iter(request.ssh_public_key.as_deref().map(key_tag)),
        });
        let call = self.instance_call(wire::CREATE, Method::POST, zone, &["servers"]);
        let created: OneServer = self.client.json(&call.json(&body).launching()).await?;
        Ok(created.server.reference(zone))
    }

    /// Creates nothing and reads the state first, so it is safe to repeat.
    async fn power_on(
        &self,
        request: &LaunchRequest,
        user_data: Option<String>,
        machine: &MachineRef,
    ) -> Result<Launch> {
        let zone = self.zone_of(machine);
        let server = self.server(machine).await?.ok_or_else(|| {
            let problem = format!("{} was deleted before it was powered on", request.name);
            descriptor().error(ErrorKind::NotFound, problem)
        })?;
        if server.state != "stopped" {
            return Ok(Launch::Accepted(Box::new(server.into_machine(zone))));
        }
        self.label_volume(zone, &server).await?;
        if let Some(text) = user_data {
            let path = ["servers", &server.id, "user_data", "cloud-init"];
            let call = self.instance_call("set startup script", Method::PATCH, zone, &path);
            self.client.send(&call.with_body("text/plain", text)).await?;
        }
        // A second power-on would be refused, which would end a launch that has succeeded.
        self.client.send(&self.action("power on server", machine, "poweron").once()).await?;
        Ok(request.accepted(server.reference(zone)))
    }
}

/// Scaleway's images rewrite root's keys at each boot, from the project's and from such tags.
fn key_tag(public_key: &str) -> String {
    let words: Vec<_> = public_key.split_whitespace().take(2).collect();
    format!("AUTHORIZED_KEY={}", words.join("_"))
}
