//! Searching the hosts' asks, within a daily allowance of rows.

use std::collections::BTreeMap;
use std::sync::{MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use http::Method;
use serde_json::{Value, json};
use stado_core::{CudaVersion, ErrorKind, Offer, Result, Retry, Size, format_duration};

use crate::descriptor;
use crate::wire::{self, Ask, Asks};
use crate::{VastRental, offers};

/// With one row a type, quoting every type all day takes a fifth of a 20,000-row allowance.
const QUOTE_LIFE: Duration = Duration::from_mins(5);
/// Below this many rows quotes are kept for longer, to leave the rest for launches.
const FEW_ROWS: u64 = 2000;
const QUOTE_LIFE_WITH_FEW_ROWS: Duration = Duration::from_hours(1);
const FAILED_HOST_SHUNNED_FOR: Duration = Duration::from_hours(6);
/// An instance is stopped when its ask runs out.
const LEAST_ASK_LIFE: Duration = Duration::from_hours(72);
const LEAST_RELIABILITY: f64 = 0.95;

/// What a host must have.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Wanted {
    gpu_name: String,
    gpus: u32,
    vram: Size,
    cpus: Option<u32>,
    memory: Option<Size>,
    disk_gb: u64,
    cuda: Option<CudaVersion>,
}

impl Wanted {
    pub(crate) fn new(offer: &Offer, disk_gb: u64, cuda: Option<CudaVersion>) -> Self {
        Self {
            gpu_name: offers::gpu_name(offer).to_owned(),
            gpus: offer.gpus,
            vram: offer.accelerator.as_ref().map_or(Size::ZERO, |gpu| gpu.memory),
            cpus: offer.cpus,
            memory: offer.memory,
            disk_gb,
            cuda,
        }
    }

    fn filters(&self) -> Value {
        let mut filters = json!({
            "type": "ondemand",
            "verified": {"eq": true},
            "rentable": {"eq": true},
            "rented": {"eq": false},
            "external": {"eq": false},
            "gpu_name": {"eq": self.gpu_name},
            "num_gpus": {"eq": self.gpus},
            // A card reports up to a tenth less than it is sold with, and one name can be two sizes.
            "gpu_ram": {"gte": self.vram.as_mib() / 10 * 9},
            "cpu_arch": {"eq": "amd64"},
            "direct_port_count": {"gte": 1},
            "duration": {"gte": LEAST_ASK_LIFE.as_secs()},
            "reliability": {"gte": LEAST_RELIABILITY},
            "disk_space": {"gte": self.disk_gb},
            // Without this the price includes 8 GB of disk.
            "allocated_storage": self.disk_gb,
            "order": [["dph_total", "asc"], ["reliability", "desc"]],
        });
        if let Some(cpus) = self.cpus {
            filters["cpu_cores_effective"] = json!({"gte": cpus});
        }
        if let Some(memory) = self.memory {
            filters["cpu_ram"] = json!({"gte": memory.as_mib()});
        }
        // Vast.ai compares versions as numbers.
        if let Some(version) = self.cuda.and_then(|it| it.to_string().parse::<f64>().ok()) {
            filters["cuda_max_good"] = json!({"gte": version});
        }
        filters
    }
}

/// What earlier answers have shown.
#[derive(Default)]
pub(crate) struct Market {
    /// When each search was made, and its cheapest ask if it found any.
    quotes: BTreeMap<Wanted, (Instant, Option<Ask>)>,
    failed_hosts: BTreeMap<u64, Instant>,
    has_few_rows: bool,
    no_search_until: Option<Instant>,
}

impl Market {
    fn remember(&mut self, wanted: &Wanted, cheapest: Option<Ask>, rows_left: Option<&str>) {
        let rows_left = rows_left.and_then(|rows| rows.parse::<u64>().ok());
        self.has_few_rows = rows_left.is_some_and(|rows| rows < FEW_ROWS);
        self.quotes.insert(wanted.clone(), (Instant::now(), cheapest));
    }

    fn recall(&mut self, wanted: &Wanted, now: Instant) -> Option<Option<Ask>> {
        let life = if self.has_few_rows { QUOTE_LIFE_WITH_FEW_ROWS } else { QUOTE_LIFE };
        self.quotes.retain(|_, (at, _)| now < *at + life);
        self.quotes.get(wanted).map(|(_, cheapest)| *cheapest)
    }
}

impl VastRental {
    /// The cheapest ask of late, or none if no host had what is wanted.
    pub(crate) async fn quote(&self, wanted: &Wanted) -> Result<Option<Ask>> {
        if let Some(ask) = self.market().recall(wanted, Instant::now()) {
            return Ok(ask);
        }
        Ok(self.search(wanted, 1).await?.first().copied())
    }

    /// The cheapest asks of the moment, `rows` at most.
    pub(crate) async fn search(&self, wanted: &Wanted, rows: usize) -> Result<Vec<Ask>> {
        let renewed_at = self.market().no_search_until;
        if let Some(wait) = renewed_at.and_then(|at| at.checked_duration_since(Instant::now())) {
            let time = format_duration(Duration::from_secs(wait.as_secs()));
            let problem = format!("{}: the allowance is spent for {time}", wire::SEARCH);
            return Err(descriptor()
                .error(ErrorKind::RateLimited, problem)
                .with_retry(Retry::After(wait)));
        }
        let shunned = self.shunned_hosts();
        let mut body = wanted.filters();
        body["limit"] = json!(rows);
        if let Some(network) = self.config.network {
            body["inet_down"] = json!({"gte": network.min_download_mbps});
            body["inet_down_cost"] = json!({"lte": network.max_download_price.as_dollars()});
            body["inet_up_cost"] = json!({"lte": network.max_upload_price.as_dollars()});
        }
        if !shunned.is_empty() {
            body["machine_id"] = json!({"notin": shunned});
        }
        let request = self.request(wire::SEARCH, Method::POST, &["v0", "bundles"]).json(&body);
        let response = self.client.send(&request).await.inspect_err(|error| {
            if let (ErrorKind::RateLimited, Retry::After(wait)) = (error.kind(), error.retry()) {
                self.market().no_search_until = Some(Instant::now() + wait);
            }
        })?;
        let mut asks = self.client.decode::<Asks>(&request, &response)?.priced();
        asks.retain(|ask| ask.host.is_none_or(|host| !shunned.contains(&host)));
        asks.sort_by_key(|ask| ask.price);
        asks.truncate(rows);

        let cheapest = asks.first().copied();
        self.market().remember(wanted, cheapest, response.header("x-ratelimit-remaining"));
        Ok(asks)
    }

    /// Keeps a host out of searches for a while. Otherwise a cheap broken one would win them all.
    pub(crate) fn shun(&self, host: Option<u64>) {
        self.market().failed_hosts.extend(host.map(|host| (host, Instant::now())));
    }

    fn shunned_hosts(&self) -> Vec<u64> {
        let hosts = &mut self.market().failed_hosts;
        hosts.retain(|_, failed_at| failed_at.elapsed() < FAILED_HOST_SHUNNED_FOR);
        hosts.keys().copied().collect()
    }

    fn market(&self) -> MutexGuard<'_, Market> {
        self.market.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_quote_is_kept_for_longer_when_few_rows_are_left() {
        let is_kept = |rows_left, minutes| {
            let (mut market, wanted) =
                (Market::default(), Wanted::new(&Offer::cpu("any"), 100, None));
            market.remember(&wanted, None, Some(rows_left));
            market.recall(&wanted, Instant::now() + Duration::from_mins(minutes)).is_some()
        };
        assert_eq!([is_kept("19000", 2), is_kept("19000", 6)], [true, false]);
        assert_eq!([is_kept("900", 6), is_kept("900", 61)], [true, false]);
    }
}
