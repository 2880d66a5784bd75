//! What spend limits and placement rest on: prices, and the hosts that a job rules out.

use conformance::{Dialect, dialects, runpod, vast_rental};
use serde_json::{Value, json};
use stado_core::gpu_cloud::LaunchRequest;
use stado_core::{ErrorKind, GpuNeed, Money, Need, Size, Stock, ladder};

fn need_of(count: u32, min_cuda: Option<&str>) -> Need {
    let mut gpu = GpuNeed::new(None, Size::ZERO, count);
    gpu.min_cuda = min_cuda.map(|version| version.parse().unwrap());
    let mut need = Need::default();
    need.gpu = Some(gpu);
    need
}

#[tokio::test]
async fn a_machine_with_several_gpus_is_quoted_and_listed_at_the_price_of_them_all() {
    const EACH: u64 = 300;
    let (need, mut quoting) = (need_of(2, None), Vec::new());
    for dialect in dialects() {
        let (vendor, id) = (dialect.vendor().0, (dialect.descriptor)().id);
        for offer in vendor.catalogue() {
            vendor.set_price(&offer.instance_type, Money::cents(EACH * u64::from(offer.gpus)));
        }
        let server = (dialect.serve)(&vendor).unwrap();
        let cloud = dialect.connect(&server, Dialect::KEY, json!({})).unwrap().cloud;
        let offers = cloud.offers(&need).await.unwrap();
        let Some(&offer) = ladder::rungs(&offers, &need).first() else { continue };
        let whole = Some(Money::cents(EACH * u64::from(offer.gpus)));
        if offer.price.is_some() && offer.price_date.is_none() {
            assert_eq!(offer.price, whole, "{id}: {offer:?}");
            quoting.push(id);
        }
        let sold =
            vendor.catalogue().into_iter().find(|it| it.instance_type == offer.instance_type);
        vendor.plant("ours", "worker", &sold.unwrap());
        let listed = cloud.list().await.unwrap()[0].price;
        assert!(listed.is_none() || listed == whole, "{id}: {listed:?}");
    }
    let expected =
        ["aws", "azure", "hyperstack", "lambda", "runpod", "vast-rental", "voltage-park"];
    assert_eq!(quoting, expected);
}

#[tokio::test]
async fn the_stricter_cuda_version_and_the_count_reach_the_vendors_filter() {
    // The hosts of both dialects stop at CUDA 12.8.
    let cases = [
        (None, None, true),
        (Some("12.8"), Some("12.6"), true),
        (None, Some("13"), false),
        (Some("12.4"), Some("13.0"), false),
        (Some("13.0"), Some("12.4"), false),
    ];
    for dialect in [runpod::DIALECT, vast_rental::DIALECT] {
        for (setting, job, is_met) in cases {
            let case = format!("{}: {setting:?} and {job:?}", (dialect.descriptor)().id);
            let vendor = dialect.vendor().0;
            let server = (dialect.serve)(&vendor).unwrap();
            let settings = json!({"min_cuda_version": Value::from(setting)});
            let cloud = dialect.connect(&server, Dialect::KEY, settings).unwrap().cloud;
            // What is quoted for a job that takes any driver must not answer for this one.
            cloud.offers(&need_of(2, None)).await.unwrap();

            let need = need_of(2, job);
            let offers = cloud.offers(&need).await.unwrap();
            let offer = ladder::rungs(&offers, &need)[0];
            assert_eq!(offer.stock, Stock::from(is_met), "{case}");
            let mut request = LaunchRequest::new("worker", offer.clone());
            request.min_cuda = need.gpu.unwrap().min_cuda;
            let refusal = cloud.launch(&request, None).await.err().map(|error| error.kind());
            assert_eq!(refusal, (!is_met).then_some(ErrorKind::NoCapacity), "{case}");
            let rented = Vec::from_iter(vendor.machines().iter().map(|it| it.offer.gpus));
            assert_eq!(rented, Vec::from_iter(is_met.then_some(2)), "{case}");
        }
    }
}
