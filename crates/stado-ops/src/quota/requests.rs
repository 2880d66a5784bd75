//! Files and lists requests to vendors for a higher limit.

use std::sync::Arc;

use futures_util::future::join_all;
use stado_core::account::{QuotaAsk, QuotaRequest, QuotaRequests};
use stado_protocol::{
    ApiError, FiledRequest, FiledRequests, Partial, ProviderStatus, QuotaIncrease,
};

use super::quota_key;
use crate::{Operator, Result};

impl Operator {
    /// What would be requested, in the vendor's terms.
    pub async fn describe_quota_request(&self, increase: QuotaIncrease) -> Result<String> {
        let (_, vendor, request) = self.draft(increase)?;
        Ok(vendor.describe(&request).await?)
    }

    pub async fn file_quota_request(&self, increase: QuotaIncrease) -> Result<FiledRequest> {
        let (provider, vendor, request) = self.draft(increase)?;
        Ok(FiledRequest { provider, request: vendor.request(&request).await? })
    }

    pub async fn quota_requests(&self, only: Option<&str>) -> Result<Partial<FiledRequests>> {
        let vendors = self.vendors(only)?;
        let reads = vendors.iter().map(|provider| self.requests_at(provider, only.is_some()));
        let results = join_all(Vec::from_iter(reads)).await;
        let mut filed = Partial::new(FiledRequests::default(), None);
        for (provider, result) in vendors.into_iter().map(str::to_owned).zip(results) {
            match result {
                Ok(requests) => {
                    let to_row = |request| FiledRequest { provider: provider.clone(), request };
                    filed.report.requests.extend(requests.into_iter().map(to_row));
                }
                Err(error) => {
                    filed.report.errors.push(ProviderStatus { provider, error: error.to_string() });
                    filed.error.get_or_insert(error);
                }
            }
        }
        Ok(filed)
    }

    async fn requests_at(&self, provider: &str, was_named: bool) -> Result<Vec<QuotaRequest>> {
        match self.adapter(provider)?.quota_requests {
            Some(vendor) => Ok(vendor.requests().await?),
            None if was_named => Err(unsupported(provider)),
            None => Ok(Vec::new()),
        }
    }

    /// Returns the provider's id, its adapter, and the request in the adapter's terms.
    fn draft(&self, increase: QuotaIncrease) -> Result<(String, Arc<dyn QuotaRequests>, QuotaAsk)> {
        let admitted = self.registry.admit(&increase.provider, &self.profile.selection)?;
        let provider = self.refuse_marketplace(admitted.descriptor().id)?;
        if !(1..=QuotaIncrease::MAX_MACHINES).contains(&increase.machines) {
            return Err(ApiError::refused("a request must be for 1 to 100,000 machines"));
        }
        let vendor = self.adapter(provider)?.quota_requests.ok_or_else(|| unsupported(provider))?;
        let offers = self.offers(provider)?;
        let key = quota_key(provider, &offers, &increase.accel)?;
        let matching = offers.into_iter().filter(|offer| offer.quota_key() == key);
        let offer = matching.min_by_key(|offer| offer.gpus).ok_or_else(|| unsupported(provider))?;
        let mut request = QuotaAsk::new(offer, increase.machines);
        request.spot = increase.spot || request.offer.spot_only;
        request.location = increase.location;
        request.justification = increase.justification;
        request.contact_email = increase.contact_email;
        Ok((provider.to_owned(), vendor, request))
    }
}

fn unsupported(provider: &str) -> ApiError {
    ApiError::refused(format!(
        "{provider} takes no quota request through its API; ask the vendor, then declare what it \
         allows with `stado quota set {provider} ACCEL --total N`"
    ))
}
