//! `<provider>.offers`: machine types that the profile adds to a vendor's built-in ones.

use std::collections::BTreeMap;
use std::str::FromStr;

use serde_json::{Value, json};
use stado_core::text::{parse_json, suggestion};
use stado_core::{Accelerator, Invalid, Money, Offer, Size};

use crate::Problem;
use crate::text::{exact_size, is_blank, normalize, parse_count, scalar};

const KEYS: [&str; 7] = ["instance_type", "accelerator", "vram", "gpus", "cpus", "memory", "price"];

type Fields = BTreeMap<&'static str, String>;

/// Reads a JSON list of offers, or a string that contains one.
pub(crate) fn parse(value: &Value) -> Result<Vec<Offer>, Problem> {
    let list = match value {
        Value::String(json) => &parse_json(json.as_bytes()).map_err(Problem::OffersNotJson)?,
        list => list,
    };
    let items = list.as_array().ok_or(Problem::OffersNotList)?.iter().zip(1..);
    items.map(|(item, n)| offer(item).map_err(|error| error.within(format!("offer {n}")))).collect()
}

pub(crate) fn to_json(offer: &Offer) -> Value {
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

fn offer(item: &Value) -> Result<Offer, Problem> {
    let fields = fields(item)?;
    let required = |key| fields.get(key).ok_or(Problem::MissingField(key));
    let count = |key| {
        fields.get(key).map(|text| parse_count(text).map_err(|error| error.within(key))).transpose()
    };
    let instance_type = required("instance_type")?;
    let accelerator = required("accelerator")?;
    let vram = amount(&fields, "vram")?.ok_or(Problem::MissingField("vram"))?;
    if vram == Size::ZERO {
        return Err(Problem::ZeroVram);
    }
    let gpus = count("gpus")?.unwrap_or(1);
    let accelerator = Accelerator::new(accelerator.to_lowercase(), vram);
    if accelerator.model().is_none() {
        return Err(Problem::UnknownGpu(accelerator.id.to_string()));
    }
    let mut offer = Offer::gpu(instance_type.clone(), gpus, accelerator);
    offer.cpus = count("cpus")?;
    offer.memory = amount(&fields, "memory")?;
    offer.price = amount(&fields, "price")?;
    // A price without a date would be taken for the vendor's live quote.
    offer.price_date = offer.price.map(|_| "undated".to_owned());
    Ok(offer)
}

fn fields(item: &Value) -> Result<Fields, Problem> {
    let object = item.as_object().ok_or(Problem::OfferNotObject)?;
    let mut fields = Fields::new();
    for (name, value) in object.iter().filter(|(_, value)| !is_blank(value)) {
        let Some(key) = KEYS.into_iter().find(|key| normalize(key) == normalize(name)) else {
            let hint = suggestion(name, KEYS);
            return Err(Problem::UnknownField { name: name.clone(), hint, fields: &KEYS });
        };
        if fields.insert(key, scalar(value).map_err(|error| error.within(key))?).is_some() {
            return Err(Problem::FieldTwice(key));
        }
    }
    Ok(fields)
}

fn amount<T: FromStr<Err = Invalid>>(fields: &Fields, key: &str) -> Result<Option<T>, Problem> {
    let amount = fields.get(key).map(|text| text.parse());
    amount.transpose().map_err(|error| Problem::Invalid(error).within(key))
}
