//! Tests of offers, prices and stock.

use stado_core::{GpuCloud, Money, Need, Offer, Size, Stock, ladder};
use stado_salad::{Config, Priority};

use crate::connect;

async fn offers(adjust: impl FnOnce(&mut Config)) -> Vec<Offer> {
    let (_server, salad) = connect(adjust).await;
    salad.offers(&Need::default()).await.unwrap()
}

async fn classes(cpus: u32, memory_gib: u64) -> String {
    let offers = offers(|it| (it.cpus, it.memory) = (cpus, Size::gib(memory_gib))).await;
    let describe = |it: &Offer| {
        let cpus = it.cpus.unwrap();
        let memory = it.memory.unwrap();
        let name = &it.instance_type;
        let key = it.quota_key();
        let price = it.price.map(Money::as_dollars);
        format!("{name}: {} x {key}, {cpus} vCPUs, {memory}, {price:?}, {:?}\n", it.gpus, it.stock)
    };
    offers.iter().filter(|offer| offer.accelerator.is_some()).map(describe).collect()
}

#[tokio::test]
async fn classes_are_trimmed_to_their_maximum_and_the_declared_ones_come_first() {
    insta::assert_snapshot!(classes(8, 32).await);
}

#[tokio::test]
async fn a_class_whose_minimum_is_higher_is_left_out() {
    assert!(classes(8, 32).await.contains("L40S"));
    assert!(!classes(7, 32).await.contains("L40S"));
    assert!(!classes(8, 31).await.contains("L40S"));
}

#[tokio::test]
async fn the_priority_selects_a_classs_price_and_leaves_a_cpu_nodes_alone() {
    use Priority::{Batch, High, Low, Medium};
    for (priority, cents) in [(High, 18), (Medium, 15), (Low, 12), (Batch, 10)] {
        let offers = offers(|config| config.priority = priority).await;
        assert_eq!((offers[0].price, &offers[0].price_date), (Some(Money::cents(cents)), &None));
        assert_eq!(offers.last().unwrap().price, Some(Money::micros(16 * 5000 + 32 * 1000)));
    }
}

#[tokio::test]
async fn each_of_the_512_cpu_sizes_is_the_first_rung_for_a_job_of_that_size() {
    let rates = (Money::micros(4000), Money::micros(1500));
    let offers = offers(|config| (config.vcpu_price, config.memory_price) = rates).await;
    assert_eq!(offers.iter().filter(|offer| offer.accelerator.is_none()).count(), 512);
    for (cpus, gib) in (1..=16).flat_map(|cpus| (1..=32).map(move |gib| (cpus, gib))) {
        let mut need = Need::default();
        need.cpus = cpus;
        need.memory = Size::gib(gib);
        let first = ladder::rungs(&offers, &need)[0];
        let price = Money::micros(u64::from(cpus) * 4000 + gib * 1500);
        assert_eq!(
            (first.gpus, first.cpus, first.memory, first.price, first.stock),
            (0, Some(cpus), Some(need.memory), Some(price), Stock::Unknown)
        );
    }
}
