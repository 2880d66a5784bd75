//! The public price list.

use std::collections::BTreeMap;

use futures_util::future::join_all;
use stado_core::credential::NoCredentials;
use stado_core::prelude::*;

use crate::descriptor;
use crate::vendor_api::AzureApi;

const URL: &str = "https://prices.azure.com/api/retail/prices";
const LIST: &str = "list prices";
const CACHE_TTL: Duration = Duration::from_mins(10);

#[derive(Debug)]
pub(crate) struct Prices {
    /// A separate client, so that a rate limit here delays no release.
    client: Client,
    sizes: Vec<String>,
    list: Cached<Arc<PriceList>>,
}

/// The rows of each size, in all locations, or why they could not be read.
#[derive(Default)]
pub(crate) struct PriceList(BTreeMap<String, Result<Vec<Row>>>);

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Row {
    arm_region_name: String,
    meter_name: String,
    product_name: String,
    unit_of_measure: String,
    retail_price: f64,
}

impl Prices {
    pub(crate) fn new(common: &CommonSettings) -> Result<Self> {
        let sizes = common.all_offers(descriptor()).into_iter().map(|offer| offer.instance_type);
        Ok(Self {
            client: Client::new(descriptor(), common, Arc::new(NoCredentials), AzureApi)?,
            sizes: sizes.collect(),
            list: Cached::new(CACHE_TTL),
        })
    }

    pub(crate) async fn read(&self) -> Arc<PriceList> {
        let read = async {
            let rows = join_all(self.sizes.iter().map(|size| self.rows(size))).await;
            Ok(Arc::new(PriceList(self.sizes.iter().cloned().zip(rows).collect())))
        };
        self.list.get(read).await.unwrap_or_default()
    }

    /// Returns an empty list if the service is slow. The read continues for the next caller.
    pub(crate) async fn best_effort(self: &Arc<Self>) -> Arc<PriceList> {
        let prices = self.clone();
        let read = tokio::spawn(async move { prices.read().await });
        best_effort(async { Ok(read.await.unwrap_or_default()) }).await.unwrap_or_default()
    }

    async fn rows(&self, size: &str) -> Result<Vec<Row>> {
        let base = &descriptor().url(URL)?;
        let filter = &format!(
            "serviceName eq 'Virtual Machines' and priceType eq 'Consumption' and armSkuName eq '{}'",
            size.replace('\'', "''")
        );
        let page = |link: Option<String>| async move {
            let request = match link {
                Some(link) => Request::following(descriptor(), LIST, base, &link)?,
                None => Request::get(LIST, base, &[]).query("$filter", filter),
            };
            let request = request.anonymous();
            let response = self.client.send(&request).await?;
            let rows = self.client.decode_at(&request, &response, "Items")?;
            Ok((rows, self.client.decode_at(&request, &response, "NextPageLink")?))
        };
        self.client.pages(LIST, page).await
    }
}

impl PriceList {
    /// The hourly price under Linux, if the list has one.
    pub(crate) fn price(&self, size: &str, location: &str, spot: bool) -> Result<Option<Money>> {
        let Some(rows) = self.0.get(size) else { return Ok(None) };
        let rows = rows.as_ref().map_err(Clone::clone)?;
        let row = rows.iter().find(|row| {
            row.arm_region_name == location
                && row.meter_name.contains("Spot") == spot
                && row.retail_price > 0.0
                && row.unit_of_measure == "1 Hour"
                && !row.meter_name.contains("Low Priority")
                && !["Windows", "Dedicated"].iter().any(|word| row.product_name.contains(word))
        });
        Ok(row.and_then(|row| Money::dollars(row.retail_price)))
    }

    pub(crate) fn quote(&self, offer: &mut Offer, location: &str, spot: bool) {
        offer.quote(self.price(&offer.instance_type, location, spot).ok().flatten());
        let is_here = |rows: &Vec<Row>| rows.iter().any(|row| row.arm_region_name == location);
        // If the list does not know the location at all, a launch reports it as invalid.
        if let Some(Ok(rows)) = self.0.get(&offer.instance_type)
            && !rows.is_empty()
            && !is_here(rows)
            && self.0.values().flatten().any(is_here)
        {
            offer.stock = Stock::SoldOut;
        }
    }
}
