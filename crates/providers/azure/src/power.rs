//! Stopping a machine's bill, from inside it or from outside, and starting it again.
//!
//! Only a deallocation ends the bill, and that is a call to Azure. So each machine gets an identity
//! of its own, with a role whose scope is that one machine.

use stado_core::prelude::*;
use stado_core::settings::IdentityEndpoint;
use stado_core::signing::derived_uuid;

use crate::arm::{COMPUTE_VERSION, Id};
use crate::rbac::{self, POWER_ROLE_ID};
use crate::wire::{KEEP_DISK_TAG, Vm};
use crate::{Azure, descriptor};

const TAGS_VERSION: &str = "2021-04-01";

impl Azure {
    pub(crate) fn deallocation_program(&self, name: &str) -> String {
        let id = self.vm_id(name).join(&["deallocate"]);
        let call = self.arm.request("deallocate", Method::POST, &id, COMPUTE_VERSION);
        // `off` applies to the coordinator's host only, not to a machine's own identity.
        let metadata = (self.config.common.identity_endpoint.address(descriptor()))
            .or_else(|| IdentityEndpoint::Cloud.address(descriptor()));
        let escaped = |url: &str| url.replace('\'', "%27");
        include_str!("deallocate.sh")
            .replace("@METADATA@", &escaped(&metadata.unwrap_or_default()))
            .replace("@URL@", &escaped(call.url().as_str()))
    }

    /// Lets the machine deallocate itself. It is usable without that, so a failure is only logged.
    pub(crate) async fn grant_self_stop(&self, vm: &Vm) {
        let Some(principal) = vm.self_stop_principal() else { return };
        let properties = rbac::properties(&self.config, POWER_ROLE_ID, principal);
        if let Err(error) = self.arm.assign_role(&self.role_of(&vm.name), properties).await {
            tracing::warn!(
                machine = vm.name,
                "it cannot stop its own bill; run `stado azure repair-rbac`: {error}"
            );
        }
    }

    /// Deletes the role assignment of a machine that is gone, if it had one.
    pub(crate) async fn revoke_self_stop(&self, name: &str) -> Result<()> {
        let id = self.role_of(name);
        let call = self.arm.request("delete role assignment", Method::DELETE, &id, rbac::VERSION);
        match self.arm.client.send(&call).await {
            Err(error) if error.retry() != Retry::Never => Err(error),
            // A principal that may not delete the assignment has made none.
            _ => Ok(()),
        }
    }

    fn role_of(&self, name: &str) -> Id {
        let scope = self.vm_id(name);
        let assignment = derived_uuid(&[&scope.to_string().to_lowercase(), POWER_ROLE_ID]);
        scope.with_provider(rbac::NAMESPACE, &["roleAssignments", &assignment])
    }

    /// Tags the machine before a start or a deallocation. If that call fails, the machine looks
    /// like a failed launch, which would be deleted with its disk.
    async fn keep_disk(&self, name: &str) -> Result<()> {
        let tags = self.vm_id(name).with_provider("Microsoft.Resources", &["tags", "default"]);
        let tag = (self.arm.request("tag virtual machine", Method::PATCH, &tags, TAGS_VERSION))
            .json(&json!({"operation": "Merge", "properties": {"tags": {KEEP_DISK_TAG: "true"}}}))
            .needing("Microsoft.Resources/tags/write");
        self.arm.client.send(&tag).await.map(|_| ())
    }

    pub(crate) async fn restart(&self, name: &str) -> Result<()> {
        self.keep_disk(name).await?;
        let id = self.vm_id(name).join(&["start"]);
        let start = (self.arm.action("start virtual machine", &id, COMPUTE_VERSION)?)
            .needing("Microsoft.Compute/virtualMachines/start/action");
        self.arm.client.send(&start).await.map(|_| ())
    }

    pub(crate) async fn deallocate(&self, name: &str) -> Result<()> {
        // A missing tag must not block the call that ends the bill.
        if let Err(error) = self.keep_disk(name).await {
            tracing::warn!("{name} is deallocated without the tag {KEEP_DISK_TAG}: {error}");
        }
        let id = self.vm_id(name).join(&["deallocate"]);
        let deallocate = (self.arm.action("deallocate virtual machine", &id, COMPUTE_VERSION)?)
            .needing("Microsoft.Compute/virtualMachines/deallocate/action");
        self.arm.client.send(&deallocate).await.map(|_| ())
    }
}
