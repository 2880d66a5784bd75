//! The declared machine types and their estimated prices.

use stado_core::gpus::{H100, H200};
use stado_core::prelude::*;

const PRICE_DATE: &str = "2026-08-25";
const CENTS_PER_H100: u64 = 199;

pub(crate) fn declared() -> Vec<Offer> {
    let h100 = |gpus| {
        let price = Money::cents(CENTS_PER_H100 * u64::from(gpus));
        H100.offer(&instance_type("h100-sxm5-80gb", gpus), gpus).with_estimate(price, PRICE_DATE)
    };
    let mut one = h100(1).with_host(26, 116);
    one.disk = Some(Size::gib(2400));
    vec![one, H200.offer("h200-sxm5-141gb", 1), h100(2), h100(4), h100(8)]
}

/// Voltage Park names only the GPU. We use that name for one GPU, and add `.4x` for four.
pub(crate) fn instance_type(gpu_key: &str, gpus: u32) -> String {
    if gpus == 1 { gpu_key.to_owned() } else { format!("{gpu_key}.{gpus}x") }
}

pub(crate) fn gpu_key(offer: &Offer) -> &str {
    let name = offer.instance_type.as_str();
    name.strip_suffix(&format!(".{}x", offer.gpus)).unwrap_or(name)
}
