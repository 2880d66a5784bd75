//! Makes the vendor calls that the engine requests.

use stado_core::descriptor::Ceiling;
use stado_core::marketplace::Marketplace;
use stado_core::registry::Provider;
use stado_core::{ErrorKind, Need, Result};
use stado_engine::{Answer, Call, Quotation};

/// Makes one call through the provider's adapter.
pub async fn perform(provider: &Provider, call: &Call) -> Answer {
    let cloud = &provider.cloud;
    match call {
        Call::List => Answer::Listed(cloud.list().await),
        Call::Offers(need) => Answer::Offered(need.clone(), quotation(provider, need).await),
        Call::Launch { machine, request, resume } => {
            Answer::Launched(*machine, cloud.launch(request, resume.as_ref()).await)
        }
        Call::Find(machine, name) => Answer::Found(*machine, cloud.find(name).await),
        Call::Get(machine, reference) => {
            Answer::Got(*machine, cloud.get(reference).await.map(|found| found.map(Box::new)))
        }
        Call::BootLog(machine, reference) => {
            Answer::BootLog(*machine, cloud.boot_log(reference).await)
        }
        Call::Release(machine, reference) => {
            Answer::Released(*machine, cloud.release(reference).await)
        }
        Call::Start(machine, reference) => Answer::Started(*machine, cloud.start(reference).await),
        Call::Stop(machine, reference) => Answer::Stopped(*machine, cloud.stop(reference).await),
        Call::Standing => {
            Answer::ListingRead(async { marketplace(provider)?.standing().await }.await)
        }
        Call::Sell(terms) => {
            Answer::ListingChanged(async { marketplace(provider)?.list(terms).await }.await)
        }
        Call::Unlist => {
            Answer::ListingChanged(async { marketplace(provider)?.unlist().await }.await)
        }
    }
}

async fn quotation(provider: &Provider, need: &Need) -> Result<Quotation> {
    let offers = provider.cloud.offers(need).await?;
    let limits = match &provider.limits {
        Some(vendor) if provider.cloud.descriptor().ceiling == Ceiling::Limits => {
            vendor.limits().await
        }
        _ => Vec::new(),
    };
    Ok(Quotation { offers, limits })
}

fn marketplace(provider: &Provider) -> Result<&dyn Marketplace> {
    let none = || provider.cloud.descriptor().error(ErrorKind::Unsupported, "it is no marketplace");
    provider.marketplace.as_deref().ok_or_else(none)
}
