//! Releasing: the server is deleted first, with its dynamic address, and then its boot volume.

use stado_core::prelude::*;

use crate::Scaleway;
use crate::wire::{Server, VOLUME, Volume};

impl Scaleway {
    pub(crate) async fn release_server(
        &self,
        machine: &MachineRef,
        server: &Server,
    ) -> Result<MachineRef> {
        let zone = self.zone_of(machine);
        // Have the caller store the volume's id first, since only the server reveals it.
        if machine.note(VOLUME).is_none() && server.boot_volume().is_some() {
            return Ok(server.reference(zone));
        }
        if server.is_changing() {
            return Ok(machine.clone());
        }
        let call = if server.state == "stopped" {
            // Its launch may have ended before the label. The note is enough if this fails.
            let _ = self.label_volume(zone, server).await;
            self.instance_call("delete server", Method::DELETE, zone, &["servers", &server.id])
        } else {
            self.action("terminate server", machine, "terminate")
        };
        if let Err(error) = self.client.send_if_found(&call).await {
            // The retry of a call whose response was lost is refused.
            let read = self.server(machine).await;
            if !read.is_ok_and(|server| server.is_none_or(|server| server.is_changing())) {
                return Err(error);
            }
        }
        Ok(machine.clone())
    }

    pub(crate) async fn release_volume(&self, machine: &MachineRef) -> Result<Release> {
        let Some(volume) = self.volume_of(machine).await? else { return Ok(Release::Gone) };
        let reused = volume.references.iter().any(|it| it.product_resource_id != machine.id);
        if reused || volume.status == "deleted" {
            return Ok(Release::Gone);
        }
        if volume.references.is_empty() && volume.status != "deleting" {
            let zone = self.zone_of(machine);
            let call = self.volume_call("delete volume", Method::DELETE, zone, &[&volume.id]);
            self.client.send_if_found(&call).await?;
        }
        Ok(Release::Pending(machine.clone().with_note(VOLUME, volume.id)))
    }

    async fn volume_of(&self, machine: &MachineRef) -> Result<Option<Volume>> {
        let zone = self.zone_of(machine);
        let Some(id) = machine.note(VOLUME) else {
            let mut volumes = self.volumes(zone).await?.into_iter();
            return Ok(volumes.find(|volume| volume.server() == Some(&machine.id)));
        };
        self.client.json_if_found(&self.volume_call("read volume", Method::GET, zone, &[id])).await
    }
}
