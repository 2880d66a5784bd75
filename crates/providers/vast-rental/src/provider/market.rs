//! Searches the hosts' offers, which Vast.ai calls asks, within a daily allowance of rows.

use std::collections::BTreeMap;
use std::time::Instant;

use stado_core::gpus::uncounted_name;
use stado_core::prelude::*;
use stado_core::{CudaVersion, format_duration};

use crate::wire::{self, Ask, AskRow};
use crate::{VastRental, descriptor};

/// With one row a type, quoting every type all day takes a fifth of a 20,000-row allowance.
const QUOTE_TTL: Duration = Duration::from_mins(5);
/// Below this many rows quotes are kept for longer, to leave the rest for launches.
const FEW_ROWS: u64 = 2000;
const QUOTE_TTL_WITH_FEW_ROWS: Duration = Duration::from_hours(1);
const FAILED_HOST_EXCLUSION: Duration = Duration::from_hours(6);
/// An instance is stopped when its ask runs out.
const MIN_ASK_DURATION: Duration = Duration::from_hours(72);
const MIN_RELIABILITY: f64 = 0.95;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Requirements {
    gpu_name: String,
    gpus: u32,
    vram: Size,
    cpus: Option<u32>,
    memory: Option<Size>,
    disk_gb: u64,
    cuda: Option<CudaVersion>,
}

impl Requirements {
    pub(crate) fn new(offer: &Offer, disk_gb: u64, cuda: Option<CudaVersion>) -> Self {
        Self {
            gpu_name: uncounted_name(offer).to_owned(),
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
            // A card reports up to a tenth less than it is sold with, and one name can be two
            // sizes.
            "gpu_ram": {"gte": self.vram.as_mib() / 10 * 9},
            "cpu_arch": {"eq": "amd64"},
            "direct_port_count": {"gte": 1},
            "duration": {"gte": MIN_ASK_DURATION.as_secs()},
            "reliability": {"gte": MIN_RELIABILITY},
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

/// The cached quotes, failed hosts and search allowance.
#[derive(Debug, Default)]
pub(crate) struct Market {
    /// The time of each search, and its cheapest ask if it found any.
    quotes: BTreeMap<Requirements, (Instant, Option<Ask>)>,
    failed_hosts: BTreeMap<u64, Instant>,
    has_few_rows: bool,
    no_search_until: Option<Instant>,
}

impl Market {
    fn remember(
        &mut self,
        requirements: &Requirements,
        cheapest: Option<Ask>,
        rows_left: Option<&str>,
    ) {
        let rows_left = rows_left.and_then(|rows| rows.parse::<u64>().ok());
        self.has_few_rows = rows_left.is_some_and(|rows| rows < FEW_ROWS);
        self.quotes.insert(requirements.clone(), (Instant::now(), cheapest));
    }

    fn recall(&mut self, requirements: &Requirements, now: Instant) -> Option<&Option<Ask>> {
        let ttl = if self.has_few_rows { QUOTE_TTL_WITH_FEW_ROWS } else { QUOTE_TTL };
        self.quotes.retain(|_, (at, _)| now < *at + ttl);
        self.quotes.get(requirements).map(|(_, cheapest)| cheapest)
    }
}

impl VastRental {
    /// The cheapest recent ask, or `None` if no host met the requirements.
    pub(crate) async fn quote(&self, requirements: &Requirements) -> Result<Option<Ask>> {
        if let Some(ask) = self.market.lock().recall(requirements, Instant::now()) {
            return Ok(*ask);
        }
        Ok(self.search(requirements, 1).await?.first().copied())
    }

    /// Searches for the cheapest asks, up to `rows`.
    pub(crate) async fn search(
        &self,
        requirements: &Requirements,
        rows: usize,
    ) -> Result<Vec<Ask>> {
        let renewed_at = self.market.lock().no_search_until;
        if let Some(wait) = renewed_at.and_then(|at| at.checked_duration_since(Instant::now())) {
            let time = format_duration(Duration::from_secs(wait.as_secs()));
            let problem = format!("{}: the allowance is spent for {time}", wire::SEARCH);
            let error = descriptor().error(ErrorKind::RateLimited, problem);
            return Err(error.with_retry(Retry::After(wait)));
        }
        let excluded = self.excluded_hosts();
        let mut body = requirements.filters();
        body["limit"] = json!(rows);
        if let Some(network) = self.config.network {
            body["inet_down"] = json!({"gte": network.min_download_mbps});
            body["inet_down_cost"] = json!({"lte": network.max_download_price.as_dollars()});
            body["inet_up_cost"] = json!({"lte": network.max_upload_price.as_dollars()});
        }
        if !excluded.is_empty() {
            body["machine_id"] = json!({"notin": excluded});
        }
        let request = self.request(wire::SEARCH, Method::POST, &["v0", "bundles"]).json(&body);
        let response = self.client.send(&request).await.inspect_err(|error| {
            if let (ErrorKind::RateLimited, Retry::After(wait)) = (error.kind(), error.retry()) {
                self.market.lock().no_search_until = Some(Instant::now() + wait);
            }
        })?;
        let found: Vec<AskRow> = self.client.decode_at(&request, &response, "offers")?;
        let mut asks: Vec<_> = found.iter().filter_map(AskRow::to_ask).collect();
        asks.retain(|ask| ask.host.is_none_or(|host| !excluded.contains(&host)));
        asks.sort_by_key(|ask| ask.price);
        asks.truncate(rows);

        let rows_left = response.header("x-ratelimit-remaining");
        self.market.lock().remember(requirements, asks.first().copied(), rows_left);
        Ok(asks)
    }

    /// Keeps a host out of searches for a while. Otherwise a cheap broken one would win them all.
    pub(crate) fn exclude_host(&self, host: Option<u64>) {
        self.market.lock().failed_hosts.extend(host.map(|host| (host, Instant::now())));
    }

    fn excluded_hosts(&self) -> Vec<u64> {
        let hosts = &mut self.market.lock().failed_hosts;
        hosts.retain(|_, failed_at| failed_at.elapsed() < FAILED_HOST_EXCLUSION);
        hosts.keys().copied().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_quote_is_kept_for_longer_when_few_rows_are_left() {
        let is_kept = |rows_left, minutes| {
            let mut market = Market::default();
            let requirements = Requirements::new(&Offer::cpu("any"), 100, None);
            market.remember(&requirements, None, Some(rows_left));
            market.recall(&requirements, Instant::now() + Duration::from_mins(minutes)).is_some()
        };
        assert_eq!([is_kept("19000", 2), is_kept("19000", 6)], [true, false]);
        assert_eq!([is_kept("900", 6), is_kept("900", 61)], [true, false]);
    }
}
