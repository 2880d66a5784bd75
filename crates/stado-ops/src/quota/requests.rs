//! Asking a vendor for a higher limit.

use std::sync::Arc;

use futures_util::future::join_all;
use serde::Serialize;
use stado_core::account::{QuotaAsk, QuotaRequest, QuotaRequests};
use stado_protocol::{ApiError, ProviderStatus};

use crate::quota::quota_key;
use crate::{Operator, Result, refused};

/// A request that is not filed yet.
pub struct DraftRequest {
    provider: &'static str,
    desk: Arc<dyn QuotaRequests>,
    pub ask: QuotaAsk,
}

#[derive(Debug, Serialize)]
pub struct FiledRequest {
    pub provider: &'static str,
    #[serde(flatten)]
    pub request: QuotaRequest,
}

#[derive(Debug, Default, Serialize)]
pub struct FiledRequests {
    pub requests: Vec<FiledRequest>,
    /// The providers that could not be read.
    pub errors: Vec<ProviderStatus>,
    #[serde(skip)]
    pub first_error: Option<ApiError>,
}

impl Operator<'_> {
    /// For `machines` of the smallest type that carries `accelerator`.
    pub fn draft_quota_request(
        &self,
        provider: &str,
        accelerator: &str,
        machines: u32,
    ) -> Result<DraftRequest> {
        let provider = self.registry.admit(provider, &self.profile.selection)?.descriptor().id;
        self.renter(provider)?;
        let desk = self.adapter(provider)?.quota_requests.ok_or_else(|| no_desk(provider))?;
        let offers = self.offers(provider)?;
        let key = quota_key(provider, &offers, accelerator)?;
        let carrying = offers.into_iter().filter(|offer| offer.quota_key() == key);
        let offer = carrying.min_by_key(|offer| offer.gpus).ok_or_else(|| no_desk(provider))?;
        Ok(DraftRequest { provider, desk, ask: QuotaAsk::new(offer, machines) })
    }

    pub async fn quota_requests(&self, only: Option<&str>) -> Result<FiledRequests> {
        let read = async |provider| match self.adapter(provider)?.quota_requests {
            Some(desk) => Ok(desk.requests().await?),
            None if only.is_some() => Err(no_desk(provider)),
            None => Ok(Vec::new()),
        };
        let vendors = self.vendors(only)?;
        let answers = join_all(vendors.iter().map(|provider| read(provider))).await;
        let mut filed = FiledRequests::default();
        for (provider, answer) in vendors.into_iter().zip(answers) {
            match answer {
                Ok(requests) => filed
                    .requests
                    .extend(requests.into_iter().map(|request| FiledRequest { provider, request })),
                Err(error) => {
                    let status =
                        ProviderStatus { provider: provider.into(), error: error.to_string() };
                    filed.errors.push(status);
                    filed.first_error.get_or_insert(error);
                }
            }
        }
        Ok(filed)
    }
}

impl DraftRequest {
    /// What would be asked for, in the vendor's terms.
    pub async fn describe(&self) -> Result<String> {
        Ok(self.desk.describe(&self.ask).await?)
    }

    pub async fn file(self) -> Result<FiledRequest> {
        Ok(FiledRequest { provider: self.provider, request: self.desk.request(&self.ask).await? })
    }
}

fn no_desk(provider: &str) -> ApiError {
    refused(format!(
        "{provider} takes no quota request through its API; ask the vendor, then declare what it \
         allows with `stado quota set {provider} ACCEL --total N`"
    ))
}
