//! Every card that a vendor offers, against what its driver really reports.

use stado_core::{Accelerator, GpuName, GpuNeed, Need, Offer, Size, ladder};

const CARDS: &str = include_str!("../../../../fixtures/nvidia-smi/cards.txt");

struct Row {
    quota_key: &'static str,
    variant: &'static str,
    name: &'static str,
    card: Accelerator,
}

fn rows() -> Vec<Row> {
    let row = |line: &'static str| {
        let cells: Vec<_> = line.split('|').map(str::trim).collect();
        let (name, mib) = cells[2].rsplit_once(", ").unwrap();
        let card = Accelerator::from_device(name, Size::mib(mib.parse().unwrap()));
        Row { quota_key: cells[0], variant: cells[1], name, card }
    };
    CARDS.lines().filter(|line| !line.starts_with('#')).map(row).collect()
}

/// The agent cannot use AMD's cards, so none is ever rented.
fn nvidia_offers() -> impl Iterator<Item = (&'static str, &'static Offer)> {
    let vendors = conformance::dialects().into_iter().map(|dialect| (dialect.descriptor)());
    let offers = vendors.flat_map(|vendor| vendor.offers.iter().map(|offer| (vendor.id, offer)));
    offers
        .filter(|(_, offer)| offer.accelerator.is_some() && !offer.quota_key().starts_with("amd-"))
}

fn need(name: &str) -> Need {
    let mut need = Need::default();
    need.gpu = Some(GpuNeed::new(Some(name.parse().unwrap()), Size::ZERO, 1));
    need.spot = true;
    need
}

#[test]
fn every_offered_card_is_read_as_the_model_and_size_that_it_is_sold_as() {
    let rows = rows();
    for (vendor, offer) in nvidia_offers() {
        let sold = offer.accelerator.as_ref().unwrap();
        let mut reports = rows.iter().filter(|row| row.quota_key == sold.id).peekable();
        assert!(reports.peek().is_some(), "{vendor} offers {}; add it to cards.txt", sold.id);
        for Row { name, card, .. } in reports {
            assert_eq!(card.memory, sold.memory, "{name}");
            assert!(sold.id.parse::<GpuName>().unwrap().matches(card), "{name} is no {}", sold.id);
        }
    }
}

#[test]
fn a_card_is_only_the_variant_that_its_driver_names() {
    let rows = rows();
    let with_variant = || rows.iter().filter(|row| !row.variant.is_empty());
    for row in with_variant() {
        for other in with_variant().filter(|other| other.card.model() == row.card.model()) {
            let name = format!("{}-{}", row.card.model().unwrap(), row.variant);
            let is_match = name.parse::<GpuName>().unwrap().matches(&other.card);
            assert_eq!(is_match, row.variant == other.variant, "{name} and {}", other.name);
        }
    }
}

#[test]
fn every_offer_of_a_model_with_variants_is_exactly_one_of_them() {
    let rows = rows();
    let mut unknown = Vec::new();
    for (vendor, offer) in nvidia_offers() {
        if rows.iter().all(|row| row.quota_key != offer.quota_key() || row.variant.is_empty()) {
            continue;
        }
        let model = offer.accelerator.as_ref().unwrap().model().unwrap();
        let variants = ["sxm", "pcie", "nvl", "server", "workstation"];
        // Every RTX PRO is a PCIe card.
        let variants = if model.ends_with("-pro") { &variants[3..] } else { &variants[..3] };
        match variants.iter().filter(|it| offer.covers(&need(&format!("{model}-{it}")))).count() {
            0 => unknown.push((vendor, offer.instance_type.as_str())),
            count => assert_eq!(count, 1, "{vendor}: {}", offer.instance_type),
        }
    }
    // No source says which these are, so a job that names a variant is never sold them.
    assert_eq!(unknown, [("cudo", "intel-broadwell-v100"), ("latitude", "g3.h100.large")]);
}

#[test]
fn the_ladder_starts_at_the_variant_or_the_models_named() {
    let lambda = &(conformance::lambda::DIALECT.descriptor)().offers;
    for (name, first) in [
        ("h100-sxm", Some("gpu_1x_h100_sxm5")),
        ("h100-pcie", Some("gpu_1x_h100_pcie")),
        ("h100-nvl", None),
        ("a100-pcie", Some("gpu_1x_a100")),
        ("a100-sxm4-80gb", Some("gpu_8x_a100_80gb_sxm4")),
        ("h100,a10", Some("gpu_1x_a10")),
        ("l4,a100", Some("gpu_1x_a100_sxm4")),
    ] {
        let rungs = ladder::rungs(lambda, &need(name));
        assert_eq!(rungs.first().map(|offer| offer.instance_type.as_str()), first, "{name}");
    }
}
