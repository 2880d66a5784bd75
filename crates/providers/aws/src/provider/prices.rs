//! On-demand and Spot prices, for offers and as the account's only billing figures.

use std::collections::BTreeMap;

use futures_util::future::{join, join_all};
use stado_core::account::{Billing, Figure, Subject};
use stado_core::prelude::*;

use crate::provider::calls::{Action, Form};
use crate::{Aws, descriptor};

/// Where the price list of every region is served.
const PRICING_REGION: &str = "us-east-1";
const ON_DEMAND: Action = Action::new("read price", "pricing:GetProducts");
const SPOT: Action = Action::new("read Spot prices", "ec2:DescribeSpotPriceHistory");

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct SpotPrice {
    instance_type: String,
    availability_zone: String,
    spot_price: String,
    timestamp: String,
}

/// Prices by machine type and, for Spot, by zone.
pub(crate) type Prices = BTreeMap<(String, Option<String>), Money>;

/// Cached prices. A failed read is cached too, so that a key without the permission is not refused
/// again for every job.
#[derive(Debug)]
pub(crate) struct PriceCache {
    on_demand: BTreeMap<String, Cached<Option<Money>>>,
    spot: Cached<Prices>,
}

impl PriceCache {
    pub(crate) fn new(offers: &[Offer]) -> Self {
        let entry = |it: &Offer| (it.instance_type.clone(), Cached::new(Duration::from_hours(1)));
        Self {
            on_demand: offers.iter().map(entry).collect(),
            spot: Cached::new(Duration::from_mins(5)),
        }
    }
}

impl Aws {
    /// The prices that can be read quickly, in the market that `need` requires.
    pub(crate) async fn prices_for(&self, need: &Need) -> Prices {
        if need.spot {
            let read =
                self.prices.spot.get(async { Ok(self.spot_prices().await.unwrap_or_default()) });
            return best_effort(read).await.unwrap_or_default();
        }
        let price = async |offer: &Offer| {
            let kind = &offer.instance_type;
            let read = async { Ok(self.on_demand_price(kind).await.ok()) };
            let price = best_effort(self.prices.on_demand.get(kind)?.get(read)).await;
            Some(((kind.clone(), None), price??))
        };
        let mut reads = Vec::new();
        for offer in &self.offers {
            if offer.covers(need) {
                reads.push(price(offer));
            }
        }
        join_all(reads).await.into_iter().flatten().collect()
    }

    async fn on_demand_price(&self, instance_type: &str) -> Result<Money> {
        let region = self.config.region.as_str();
        let terms = [
            ("instanceType", instance_type),
            ("regionCode", region),
            ("operatingSystem", "Linux"),
            ("tenancy", "Shared"),
            ("preInstalledSw", "NA"),
            ("capacitystatus", "Used"),
            ("marketoption", "OnDemand"),
        ];
        let filters = terms
            .map(|(field, value)| json!({"Type": "TERM_MATCH", "Field": field, "Value": value}));
        let body = json!({"ServiceCode": "AmazonEC2", "Filters": filters});
        let products: Vec<String> =
            self.all_json(&ON_DEMAND, PRICING_REGION, body, "PriceList").await?;
        products.iter().find_map(|product| hourly_price(product)).ok_or_else(|| {
            let problem = format!("the price list has no price for {instance_type} in {region}");
            descriptor().unexpected(problem)
        })
    }

    async fn spot_prices(&self) -> Result<Prices> {
        let form = Form::new("StartTime", format!("{:.0}", Timestamp::now()))
            .with("ProductDescription.1", "Linux/UNIX")
            .list("InstanceType", self.offers.iter().map(|offer| &offer.instance_type));
        let mut history = self.all::<SpotPrice>(&SPOT, form).await?;
        // Sort by time, so that each zone's latest price stays in the map.
        history.sort_by(|a, b| a.timestamp.cmp(&b.timestamp));
        let entry = |it: SpotPrice| {
            Some(((it.instance_type, Some(it.availability_zone)), it.spot_price.parse().ok()?))
        };
        Ok(history.into_iter().filter_map(entry).collect())
    }
}

/// Reads a product, which is itself a JSON document with generated keys. A price of zero marks a
/// product that is paid for in some other way.
fn hourly_price(product: &str) -> Option<Money> {
    let product: Value = serde_json::from_str(product).ok()?;
    let terms = product["terms"]["OnDemand"].as_object()?.values();
    let dimensions = terms.filter_map(|term| term["priceDimensions"].as_object()).flatten();
    let mut prices =
        dimensions.filter_map(|(_, it)| Number::deserialize(&it["pricePerUnit"]["USD"]).ok());
    prices.find_map(|Number(dollars)| nonzero_price(dollars))
}

#[async_trait]
impl Billing for Aws {
    async fn figures(&self) -> Vec<Figure> {
        let region = &self.config.region;
        let types = self.offers.iter().map(|it| &it.instance_type);
        let reads: Vec<_> = types.clone().map(|kind| self.on_demand_price(kind)).collect();
        let (on_demand, spot) = join(join_all(reads), self.spot_prices()).await;
        let figure = |label: String, price: Result<Money>| match price {
            Ok(price) => Figure::price(label, price),
            Err(error) => Figure::unknown(Subject::Price, label, error),
        };
        let lowest_spot = |kind: &String| {
            let zones =
                spot.as_ref().map_err(Clone::clone)?.iter().filter(|(key, _)| key.0 == *kind);
            zones.map(|(_, price)| *price).min().ok_or_else(|| {
                descriptor().unexpected(format!("no zone of {region} has a Spot price for {kind}"))
            })
        };
        let figures = types.zip(on_demand).flat_map(|(kind, price)| {
            [
                figure(format!("{kind} on demand in {region} (estimate)"), price),
                figure(format!("{kind} Spot in {region} (estimate)"), lowest_spot(kind)),
            ]
        });
        figures.collect()
    }
}
