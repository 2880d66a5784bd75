//! `<provider>.offers`: machine types that the profile adds to a vendor's declared ones.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::str::FromStr;

use serde_json::{Value, json};
use stado_core::{Accelerator, Money, Offer, Size, text};

use crate::fold;
use crate::kind::{count, exact_size, is_blank, scalar};

const EXAMPLE: &str =
    r#"[{"instance_type": "gpu_1x_b200", "accelerator": "nvidia-b200-180gb", "vram": "180GB"}]"#;

const KEYS: [&str; 7] = ["instance_type", "accelerator", "vram", "gpus", "cpus", "memory", "price"];

pub(crate) fn parse(json: &str) -> Result<Vec<Offer>, String> {
    list(&text::parse_json(json.as_bytes()).map_err(|e| format!("{e}; write it as {EXAMPLE}"))?)
}

/// A list of offers, or the text of one, in one spelling.
pub(crate) fn canonical(value: &Value) -> Result<Value, String> {
    let offers = value.as_str().map_or_else(|| list(value), parse)?;
    Ok(offers.iter().map(to_json).collect())
}

fn list(value: &Value) -> Result<Vec<Offer>, String> {
    let items = value.as_array().ok_or_else(|| format!("write a list, such as {EXAMPLE}"))?;
    let numbered = items.iter().zip(1..);
    numbered.map(|(item, n)| offer(item).map_err(|error| format!("offer {n}: {error}"))).collect()
}

fn offer(item: &Value) -> Result<Offer, String> {
    let fields = Fields::of(item)?;
    let instance_type: String = fields.required("instance_type")?;
    let accelerator: String = fields.required("accelerator")?;
    let vram = fields.required("vram")?;
    if vram == Size::ZERO {
        return Err("vram cannot be zero; write the memory of one GPU".into());
    }
    let gpus = fields.count("gpus")?.unwrap_or(1);
    let accelerator = Accelerator::new(accelerator.to_lowercase(), vram);
    if accelerator.model().is_none() {
        let id = &accelerator.id;
        return Err(format!(
            "accelerator: `{id}` names no GPU model; write one such as a10, l40s or h100"
        ));
    }
    let mut offer = Offer::gpu(instance_type, gpus, accelerator);
    offer.cpus = fields.count("cpus")?;
    offer.memory = fields.optional("memory")?;
    offer.price = fields.optional("price")?;
    // A price without a date would pass for the vendor's live quote.
    offer.price_date = offer.price.map(|_| "undated".to_owned());
    Ok(offer)
}

fn to_json(offer: &Offer) -> Value {
    let values = [
        json!(offer.instance_type),
        json!(offer.quota_key()),
        json!(offer.accelerator.as_ref().map(|accelerator| exact_size(accelerator.memory))),
        json!(offer.gpus),
        json!(offer.cpus),
        json!(offer.memory.map(exact_size)),
        json!(offer.price.map(Money::as_dollars)),
    ];
    KEYS.into_iter().zip(values).filter(|(_, value)| !value.is_null()).collect()
}

struct Fields(BTreeMap<&'static str, String>);

impl Fields {
    fn of(item: &Value) -> Result<Self, String> {
        let object = item.as_object().ok_or_else(|| format!("write an object, as in {EXAMPLE}"))?;
        let mut fields = BTreeMap::new();
        for (typed, value) in object.iter().filter(|(_, value)| !is_blank(value)) {
            let key = KEYS.into_iter().find(|key| fold(key) == fold(typed)).ok_or_else(|| {
                let near = text::suggestion(typed, KEYS);
                format!("`{typed}` is not a field{near}; the fields are {}", KEYS.join(", "))
            })?;
            let text = scalar(value).map_err(|problem| format!("{key}: {problem}"))?;
            if fields.insert(key, text).is_some() {
                return Err(format!("{key} is given twice; keep one"));
            }
        }
        Ok(Self(fields))
    }

    fn optional<T: FromStr<Err: Display>>(&self, key: &str) -> Result<Option<T>, String> {
        self.0.get(key).map(|text| text.parse()).transpose().map_err(|e| format!("{key}: {e}"))
    }

    fn required<T: FromStr<Err: Display>>(&self, key: &str) -> Result<T, String> {
        self.optional(key)?.ok_or_else(|| format!("{key} is missing; add it, as in {EXAMPLE}"))
    }

    fn count(&self, key: &str) -> Result<Option<u32>, String> {
        self.0.get(key).map(|text| count(text)).transpose().map_err(|e| format!("{key}: {e}"))
    }
}
