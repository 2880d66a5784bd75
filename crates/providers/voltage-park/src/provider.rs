//! The [`GpuCloud`] implementation: offers, launches, reads and releases.

use std::collections::HashSet;
use std::sync::atomic::{AtomicUsize, Ordering};

use base64::prelude::*;
use stado_core::prelude::*;

use crate::wire::{self, API, Instance, Location, Page, Preset};
use crate::{Config, descriptor};

const BASE_URL: &str = "https://cloud-api.voltagepark.com/api/v1/virtual-machines";
/// No limit is known. This fits the usual 64 KiB of user data after base64 twice over.
const MAX_SCRIPT_BYTES: usize = 32_000;
const SCRIPT_PATH: &str = "/root/stado-startup.sh";

/// The virtual machines of one Voltage Park organization.
#[derive(Debug)]
pub struct VoltagePark {
    client: RestClient,
    config: Config,
}

impl VoltagePark {
    /// Builds the adapter. This makes no call and reads no credential.
    pub fn new(config: Config, credentials: SharedCredentials) -> Result<Self> {
        let config = config.validated()?;
        let client = RestClient::new(descriptor(), BASE_URL, &config.common, credentials, API)?;
        Ok(Self { client, config })
    }

    /// Lists all pages. No `limit` is sent, since the maximum is not known.
    async fn all<T: DeserializeOwned>(
        &self,
        call: &'static str,
        path: &[&str],
        id: fn(&T) -> &String,
    ) -> Result<Vec<T>> {
        let offset = &AtomicUsize::new(0);
        let page = |_| async move {
            let from = offset.load(Ordering::Relaxed).to_string();
            let request = self.client.get(call, path).query("offset", &from);
            let response = self.client.send(&request).await?;
            let page: Page<T> = self.client.decode(&request, &response)?;
            offset.fetch_add(page.results.len(), Ordering::Relaxed);
            // Use the last id as the cursor, so that a repeated page is detected as a loop.
            let next = page.results.last().filter(|_| page.has_next).map(|last| id(last).clone());
            if page.has_next && next.as_ref().is_none_or(String::is_empty) {
                let problem = "more follows an empty page";
                return Err(self.client.unreadable(&request, &response, problem));
            }
            Ok((vec![page], next))
        };
        let pages = self.client.pages(call, page).await?;
        // If a row was deleted between two pages, another row was skipped.
        if !pages.is_sorted_by_key(|page| page.total_result_count) {
            let problem = format!("{call}: the list shrank while it was read");
            let error = descriptor().unexpected(problem);
            return Err(error.with_retry(Retry::After(Duration::ZERO)));
        }
        Ok(pages.into_iter().flat_map(|page| page.results).collect())
    }

    pub(crate) async fn locations(&self) -> Result<Vec<Location>> {
        self.all("list presets", &["instant", "locations"], |it: &Location| &it.id).await
    }

    /// The presets of the configured location, or of all: those in stock first, cheapest first.
    async fn presets(&self) -> Result<Vec<Preset>> {
        let mut locations = self.locations().await?;
        let wanted = self.config.location.as_ref();
        locations.retain(|it| wanted.is_none_or(|id| id.eq_ignore_ascii_case(&it.id)));
        let mut presets: Vec<_> =
            locations.into_iter().flat_map(|it| it.available_presets).collect();
        presets.sort_by_key(|it| (!it.in_stock(), it.price().is_none(), it.price()));
        Ok(presets)
    }

    fn out_of_stock(&self, offer: &Offer) -> Error {
        let place = self.config.location.as_ref().map_or("", |_| " at voltage-park.location");
        let problem = format!("{}: {} is out of stock{place}", wire::LAUNCH, offer.instance_type);
        descriptor().no_capacity(problem)
    }

    fn launch_call(
        &self,
        request: &LaunchRequest,
        preset: &Preset,
        script: Option<&str>,
    ) -> Request {
        let mut body = json!({
            "config_id": preset.id,
            "name": request.name,
            // Every member's key would otherwise open a machine that has the agent's token.
            "organization_ssh_keys": {"mode": "none"},
        });
        if let Some(key) = &request.ssh_public_key {
            body["ssh_keys"] = json!([key]);
        }
        set_opt(&mut body, "location_id", self.config.location.as_deref());
        let script = script.map(|script| BASE64_STANDARD.encode(script));
        if let Some(script) = &script {
            let file = json!({
                "content": script,
                "encoding": "b64",
                "path": SCRIPT_PATH,
                "permissions": "0600",
            });
            let run = format!("bash {SCRIPT_PATH}");
            body["cloud_init"] = json!({"runcmd": [run], "write_files": [file]});
        }
        // A refusal of invalid input can repeat the input.
        let secret =
            script.as_deref().map(|it| Credential::new("the script").with_field("text", it));
        let call = self.client.post(wire::LAUNCH, &["instant"]);
        call.json(&body).carrying(secret.as_ref()).launching().select("vm_id")
    }

    /// A stock-out has no known status or wording, so this checks the presets for one.
    async fn explain(&self, refusal: Error, offer: &Offer, preset: &str) -> Error {
        let unexplained =
            matches!(refusal.kind(), ErrorKind::InvalidConfig | ErrorKind::Unexpected);
        let still_there = |it: &Preset| it.id == preset && it.in_stock();
        if unexplained
            && refusal.retry() == Retry::Never
            && self.presets().await.is_ok_and(|presets| !presets.iter().any(still_there))
        {
            return self.out_of_stock(offer);
        }
        refusal
    }

    /// An empty id, or dots, would address all machines.
    fn machine_request(
        &self,
        call: &'static str,
        method: Method,
        machine: &MachineRef,
    ) -> Result<Request> {
        let id = &machine.id;
        if id.trim_matches('.').is_empty() {
            let problem = format!("{call}: `{id}` is not a machine's id");
            return Err(descriptor().invalid_config(problem));
        }
        Ok(self.client.request(call, method, &[id]))
    }
}

#[async_trait]
impl GpuCloud for VoltagePark {
    fn descriptor(&self) -> &'static Descriptor {
        descriptor()
    }

    async fn offers(&self, _: &Need) -> Result<Vec<Offer>> {
        let presets = self.presets().await?;
        let mut offers = self.config.common.all_offers(descriptor());
        for offer in &mut offers {
            let preset = presets.iter().find(|preset| preset.matches(offer));
            offer.update_from(preset, Preset::quote);
        }
        Ok(offers)
    }

    async fn launch(&self, request: &LaunchRequest, resume: Option<&MachineRef>) -> Result<Launch> {
        request.check_single_step(descriptor(), resume)?;
        let script = request.script_within(descriptor(), MAX_SCRIPT_BYTES)?;
        let offer = &request.offer;
        let presets = self.presets().await?;
        let has_room = |it: &Preset| it.disk().is_none_or(|disk| Some(disk) >= request.disk);
        let preset = presets.iter().find(|it| it.matches(offer) && it.in_stock() && has_room(it));
        let preset = preset.ok_or_else(|| self.out_of_stock(offer))?;
        let call = self.launch_call(request, preset, script);
        let response = match self.client.send(&call).await {
            Ok(response) => response,
            Err(refusal) => return Err(self.explain(refusal, offer, &preset.id).await),
        };
        Ok(request.accepted(self.client.decode_id(&call, &response, Some)?))
    }

    async fn get(&self, machine: &MachineRef) -> Result<Option<Machine>> {
        let request = self.machine_request("read instance", Method::GET, machine)?;
        match self.client.json::<Instance>(&request).await {
            Err(error) if error.code() == Some(wire::MAY_BE_GONE) => {
                Ok(self.list().await?.into_iter().find(|it| it.reference.id == machine.id))
            }
            read => Ok(Some(read?.into_machine())),
        }
    }

    async fn list(&self) -> Result<Vec<Machine>> {
        let mut instances = self.all("list instances", &[""], |it: &Instance| &it.id).await?;
        // A launch between two pages can show a machine on both.
        let mut seen = HashSet::new();
        instances.retain(|instance| seen.insert(instance.id.clone()));
        Ok(instances.into_iter().map(Instance::into_machine).collect())
    }

    async fn release(&self, machine: &MachineRef) -> Result<Release> {
        let call = self.machine_request("delete instance", Method::DELETE, machine)?;
        release_by(self, machine, self.client.send(&call)).await
    }
}
