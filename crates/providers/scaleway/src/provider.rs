use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use http::Method;
use serde_json::json;
use stado_core::cache::Cached;
use stado_core::client::{Client, Request};
use stado_core::credential::CredentialSource;
use stado_core::gpu_cloud::{Launch, LaunchRequest, Machine, MachineRef, Release};
use stado_core::{Descriptor, GpuCloud, Need, Offer, Result, Stock};
use url::Url;

use crate::wire::{
    self, Availability, ByType, OneServer, Page, Product, ScalewayApi, Server, Servers, Volume,
    Volumes,
};
use crate::{Config, descriptor, offers};

const BASE_URL: &str = "https://api.scaleway.com";
const PAGE_SIZE: usize = 100;

/// The servers of one Scaleway project in one zone.
pub struct Scaleway {
    pub(crate) client: Client,
    pub(crate) config: Config,
    base: Url,
    products: Cached<BTreeMap<String, Product>>,
}

impl Scaleway {
    /// Builds the adapter. This makes no call and reads no credential.
    pub fn new(config: Config, credentials: Arc<dyn CredentialSource>) -> Result<Self> {
        let config = config.checked()?;
        Ok(Self {
            client: Client::new(descriptor(), &config.common, credentials, ScalewayApi)?,
            base: descriptor().url(BASE_URL)?,
            config,
            products: Cached::new(Duration::from_hours(1)),
        })
    }

    pub(crate) fn zone_of<'a>(&'a self, machine: &'a MachineRef) -> &'a str {
        machine.note(wire::ZONE).unwrap_or(&self.config.zone)
    }

    pub(crate) fn instance_call(
        &self,
        operation: &'static str,
        method: Method,
        zone: &str,
        path: &[&str],
    ) -> Request {
        let path = [&["instance", "v1", "zones", zone], path].concat();
        Request::new(operation, method, &self.base, &path).needing("InstancesFullAccess")
    }

    /// The Instance API has volumes too, but answers 404 for a block volume that exists.
    pub(crate) fn volume_call(
        &self,
        operation: &'static str,
        method: Method,
        zone: &str,
        path: &[&str],
    ) -> Request {
        let path = [&["block", "v1", "zones", zone, "volumes"], path].concat();
        Request::new(operation, method, &self.base, &path).needing("BlockStorageFullAccess")
    }

    pub(crate) fn action(&self, operation: &'static str, on: &MachineRef, action: &str) -> Request {
        let path = ["servers", &on.id, "action"];
        self.instance_call(operation, Method::POST, self.zone_of(on), &path)
            .json(&json!({"action": action}))
    }

    pub(crate) async fn server(&self, machine: &MachineRef) -> Result<Option<Server>> {
        let path = ["servers", &machine.id];
        let call = self.instance_call("read server", Method::GET, self.zone_of(machine), &path);
        Ok(self.client.json_if_found::<OneServer>(&call).await?.map(|found| found.server))
    }

    pub(crate) async fn volumes(&self, zone: &str) -> Result<Vec<Volume>> {
        let call = self.volume_call("list volumes", Method::GET, zone, &[]);
        self.all::<Volumes>(&call.query("project_id", &self.config.project_id)).await
    }

    /// Scaleway names a boot volume after its image, and nothing ties it to a server that is gone.
    pub(crate) async fn label_volume(&self, zone: &str, server: &Server) -> Result<()> {
        let Some(volume) = server.boot_volume() else { return Ok(()) };
        let tag = format!("{}{}", wire::SERVER_TAG, server.id);
        let call = self.volume_call("label volume", Method::PATCH, zone, &[volume]);
        self.client.send(&call.json(&json!({"name": server.name, "tags": [tag]}))).await.map(drop)
    }

    /// The stock of each type that the zone sells.
    pub(crate) async fn stock(&self) -> Result<BTreeMap<String, Stock>> {
        let path = ["products", "servers", "availability"];
        let call = self.instance_call("read stock", Method::GET, &self.config.zone, &path);
        let types = self.all::<ByType<Availability>>(&call).await?;
        Ok(types.into_iter().map(|(name, it)| (name, it.stock())).collect())
    }

    async fn read_products(&self) -> Result<BTreeMap<String, Product>> {
        let path = ["products", "servers"];
        let call = self.instance_call("read prices", Method::GET, &self.config.zone, &path);
        Ok(self.all::<ByType<Product>>(&call).await?.into_iter().collect())
    }

    /// Counts pages itself, since the links in `Link` lack the start of their path.
    async fn all<P: Page>(&self, list: &Request) -> Result<Vec<P::Item>> {
        let seen = &AtomicUsize::new(0);
        let page = |number: usize| async move {
            let call = list.clone().query("page", &number.to_string());
            let call = call.query(P::SIZE, &PAGE_SIZE.to_string());
            let answer = self.client.send(&call).await?;
            let (items, total) = self.client.decode::<P>(&call, &answer)?.open();
            let total = total.or_else(|| answer.header("x-total-count")?.parse().ok());
            let seen = seen.fetch_add(items.len(), Ordering::Relaxed) + items.len();
            let more = total.map_or(items.len() >= PAGE_SIZE, |total| seen < total);
            if more && items.is_empty() {
                return Err(self.client.unreadable(&call, &answer, "it ends before its total"));
            }
            Ok((items, more))
        };
        self.client.numbered_pages(list.operation(), page).await
    }
}

#[async_trait]
impl GpuCloud for Scaleway {
    fn descriptor(&self) -> &'static Descriptor {
        descriptor()
    }

    async fn offers(&self, _: &Need) -> Result<Vec<Offer>> {
        let stock = self.stock().await?;
        let products = self.products.get(self.read_products()).await.unwrap_or_default();
        let rate = self.config.usd_per_eur;
        let mut offers = offers::declared(rate);
        offers.extend_from_slice(&self.config.common.offers);
        for offer in &mut offers {
            offer.stock = stock.get(&offer.instance_type).copied().unwrap_or(Stock::SoldOut);
            let Some(product) = products.get(&offer.instance_type) else { continue };
            if product.end_of_service {
                offer.stock = Stock::SoldOut;
            }
            if let Some(euros) = product.hourly_price {
                offers::convert(offer, euros, "live", rate);
            }
        }
        Ok(offers)
    }

    async fn launch(&self, request: &LaunchRequest, resume: Option<&MachineRef>) -> Result<Launch> {
        self.launch_step(request, resume).await
    }

    async fn get(&self, machine: &MachineRef) -> Result<Option<Machine>> {
        Ok(self.server(machine).await?.map(|server| server.into_machine(self.zone_of(machine))))
    }

    async fn list(&self) -> Result<Vec<Machine>> {
        let zone = &self.config.zone;
        let call = self.instance_call("list servers", Method::GET, zone, &["servers"]);
        let servers = self.all::<Servers>(&call.query("project", &self.config.project_id)).await?;
        let ids: BTreeSet<_> = servers.iter().map(|server| server.id.clone()).collect();
        let volumes = self.volumes(zone).await?;
        let leftovers = volumes.iter().filter_map(|volume| volume.leftover(zone));
        let leftovers = leftovers.filter(|leftover| !ids.contains(&leftover.reference.id));
        Ok(servers.into_iter().map(|server| server.into_machine(zone)).chain(leftovers).collect())
    }

    async fn release(&self, machine: &MachineRef) -> Result<Release> {
        match self.server(machine).await {
            Ok(Some(server)) => self.release_server(machine, &server).await.map(Release::Pending),
            Ok(None) => self.release_volume(machine).await,
            // A failed read must not hold up the call that stops the bill, once the volume is known.
            Err(error) if machine.note(wire::VOLUME).is_some() => {
                let call = self.action("terminate server", machine, "terminate");
                self.client
                    .send(&call)
                    .await
                    .map(|_| Release::Pending(machine.clone()))
                    .or(Err(error))
            }
            Err(error) => Err(error),
        }
    }
}

impl fmt::Debug for Scaleway {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scaleway").field("config", &self.config).finish_non_exhaustive()
    }
}
