//! The routes that release machines, manage registered hosts, and list a host at a marketplace.

use std::time::Duration;

use axum::Json;
use axum::extract::Path;
use stado_engine::{Reply, Request};
use stado_model::{AutoList, MachineId, MarketOrder, Role, Target};
use stado_protocol::{
    ApiError, FleetRequest, MAX_DURATION, ReleaseRequest, Releasing, check_host_name,
};

use super::{Caller, JsonResult, Leader};
use crate::http_error::HttpError;
use crate::settings::Settings;

pub async fn release(
    leader: Leader,
    caller: Caller,
    Json(request): Json<ReleaseRequest>,
) -> JsonResult<Releasing> {
    let ReleaseRequest { recorded, strays, left_by, same_account, all, requeue: _ } = &request;
    if !recorded.is_empty() || !strays.is_empty() || *same_account || *all {
        caller.check_role(Role::Admin)?;
    }
    if let Some(batch) = *left_by {
        leader.find_own_batch(&caller, Target::Batch(batch)).await?;
    }
    Settings::reload_with_credentials(&leader.settings).await;
    match leader.state.request(Request::Release(request)).await? {
        Reply::Releasing { machines, paused } => Ok(Json(Releasing { machines, paused })),
        other => Err(ApiError::broken(format!("a release was answered with {other:?}")).into()),
    }
}

pub async fn report_login(leader: Leader, caller: Caller, Path(id): Path<u32>) -> JsonResult<()> {
    if caller.role < Role::Admin {
        let machine = leader.state.records.store.machine(MachineId(id)).await?;
        if machine.is_none_or(|machine| machine.user() != caller.user.as_deref()) {
            return Err(HttpError::forbidden(format!("machine {id} was not rented for you")));
        }
    }
    leader.apply(Request::ReportLogin(MachineId(id))).await
}

pub async fn change_host(
    leader: Leader,
    Path(host): Path<String>,
    Json(order): Json<FleetRequest>,
) -> JsonResult<()> {
    check_host_name(&host)?;
    leader.reload_and_apply(Request::Fleet { host, order }).await
}

pub async fn order_listing(
    leader: Leader,
    Path(provider): Path<String>,
    Json(order): Json<MarketOrder>,
) -> JsonResult<()> {
    if longest_duration(order) > MAX_DURATION {
        return Err(ApiError::refused("a listing's times may be ten years at most").into());
    }
    leader.reload_and_apply(Request::Market { provider, order }).await
}

fn longest_duration(order: MarketOrder) -> Duration {
    match order {
        MarketOrder::List(ask) => ask.duration,
        MarketOrder::AutoList(Some(AutoList { ask, after })) => ask.duration.max(after),
        MarketOrder::AutoList(None) | MarketOrder::Unlist => Duration::ZERO,
    }
}

#[cfg(test)]
mod tests {
    use stado_core::Money;
    use stado_model::ListingTerms;

    use super::*;

    #[test]
    fn every_duration_of_an_order_counts_against_the_limit() {
        let ask = |duration| ListingTerms { price: Money::cents(50), duration };
        let auto =
            |duration, after| MarketOrder::AutoList(Some(AutoList { ask: ask(duration), after }));
        let (max, over) = (MAX_DURATION, Duration::from_secs(1 << 40));
        let orders =
            [auto(max, max), auto(max, over), auto(over, max), MarketOrder::List(ask(over))];
        assert_eq!(orders.map(longest_duration), [max, over, over, over]);
    }
}
