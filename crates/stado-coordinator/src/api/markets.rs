//! The route that lists one of our hosts at a marketplace.

use std::time::Duration;

use axum::Json;
use axum::extract::Path;
use stado_engine::Request;
use stado_model::{AutoList, MarketOrder};
use stado_protocol::{ApiError, MAX_DURATION};

use super::{JsonResult, Leader};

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
