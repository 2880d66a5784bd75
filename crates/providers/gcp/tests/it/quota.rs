//! Tests of limits and quota requests.

use stado_core::account::{Limit, Limits, QuotaAsk, QuotaRequests, RequestState};

use super::*;

const QUOTAS: &str = "/v1/projects/lab/locations/global";
const L4: &str = "NVIDIA-L4-GPUS-per-project-region";
const BY_FAMILY: &str = "GPUS-PER-GPU-FAMILY-per-project-region";

async fn two_regions(project: ResponseTemplate, regions: [ResponseTemplate; 2]) -> Google {
    let names = ["us-central1", "us-west1"];
    let google = Google::with(|it| it.regions = names.map(String::from).into()).await;
    google.on("GET", PROJECT, [project]).await;
    for (name, region) in names.into_iter().zip(regions) {
        google.on("GET", &format!("{PROJECT}/regions/{name}"), [region]).await;
    }
    google
}

async fn on_info(google: &Google, id: &str, entries: Value) {
    let route = format!("{QUOTAS}/services/compute.googleapis.com/quotaInfos/{id}");
    google.on("GET", &route, [ok(json!({"dimensionsInfos": entries}))]).await;
}

async fn limit(google: &Google, key: &str, spot: bool) -> Limit {
    let mut limits = google.gcp.limits().await.into_iter();
    limits.find(|limit| limit.accelerator == key && limit.spot == spot).unwrap()
}

fn cap(gpus: f64) -> ResponseTemplate {
    place(&[("GPUS_ALL_REGIONS", gpus)])
}

fn l4(gpus: f64) -> ResponseTemplate {
    place(&[("NVIDIA_L4_GPUS", gpus)])
}

#[tokio::test]
async fn regions_are_summed_under_the_cap_where_the_project_has_one() {
    for (project, machines) in [(cap(0.0), 0), (cap(5.0), 5), (cap(-1.0), 7), (place(&[]), 7)] {
        let google = two_regions(project, [l4(3.0), l4(4.0)]).await;
        let limit = limit(&google, "nvidia-l4", false).await;
        assert_eq!(limit.machines, Ok(machines));
        assert_says(limit.detail, "NVIDIA_L4_GPUS in us-west1: 4, 1 in use");
    }
}

#[tokio::test]
async fn a_missing_metric_a_warning_or_a_denial_is_unknown_and_not_zero() {
    let quotas = [json!({"metric": "NVIDIA_L4_GPUS", "limit": 0.0})];
    let warned =
        json!({"name": "us-west1", "quotas": quotas, "quotaStatusWarning": {"message": "Later."}});
    for (project, region, reason) in [
        (cap(8.0), place(&[]), "reports no NVIDIA_L4_GPUS in us-west1"),
        (cap(8.0), ok(warned), "us-west1: Later."),
        (cap(8.0), denied(), "compute.regions.get"),
        (cap(8.0), missing("projects/lab/regions/us-west1"), "check gcp.regions"),
        (denied(), l4(4.0), "compute.projects.get"),
    ] {
        let google = two_regions(project, [l4(3.0), region]).await;
        assert_says(limit(&google, "nvidia-l4", false).await.machines.unwrap_err().reason, reason);
    }
    let capped = two_regions(cap(2.0), [l4(3.0), denied()]).await;
    assert_eq!(limit(&capped, "nvidia-l4", false).await.machines, Ok(2));
}

#[tokio::test]
async fn spot_uses_the_ordinary_quota_where_it_has_none_of_its_own() {
    let region = |spot| place(&[("NVIDIA_L4_GPUS", 2.0), ("PREEMPTIBLE_NVIDIA_L4_GPUS", spot)]);
    let google = two_regions(place(&[]), [region(16.0), region(0.0)]).await;
    assert_eq!(limit(&google, "nvidia-l4", true).await.machines, Ok(18));
}

#[tokio::test]
async fn a_newer_family_is_read_from_cloud_quotas_by_its_nearest_entry() {
    let google = two_regions(place(&[]), [place(&[]), place(&[])]).await;
    let entry = |family, value| json!({"dimensions": {"gpu_family": family, "region": "us-west1"}, "details": {"value": value}});
    let rest = json!({"details": {}, "applicableLocations": ["us-central1", "us-west1"]});
    let entries = json!([rest, entry("NVIDIA_H100", "64"), entry("NVIDIA_RTX_PRO_6000", "6")]);
    on_info(&google, BY_FAMILY, entries).await;
    assert_eq!(limit(&google, "nvidia-rtx-pro-6000", false).await.machines, Ok(6));
    limit(&google, "nvidia-rtx-pro-6000", true).await.machines.unwrap_err();
}

fn preference(id: &str, reconciling: bool, config: Value) -> Value {
    json!({
        "name": format!("projects/lab/locations/global/quotaPreferences/{id}"),
        "service": "compute.googleapis.com",
        "quotaId": L4,
        "dimensions": {"region": "us-central1"},
        "quotaConfig": config,
        "reconciling": reconciling,
        "etag": "e1",
    })
}

/// The project has 4 L4s in its region.
async fn asking(project: ResponseTemplate, preferences: &[Value]) -> Google {
    let google = Google::start().await;
    google.on("GET", PROJECT, [project]).await;
    on_info(&google, L4, json!([{"details": {"value": "4"}}])).await;
    let list = ok(json!({"quotaPreferences": preferences}));
    google.on("GET", &format!("{QUOTAS}/quotaPreferences"), [list]).await;
    let filed = ok(preference("filed", true, json!({"preferredValue": "6"})));
    Mock::given(method("PATCH")).respond_with(filed).mount(&google.server).await;
    google
}

fn ask(machines: u32) -> QuotaAsk {
    QuotaAsk::new(offer("g2-standard-4"), machines)
}

#[tokio::test]
async fn a_request_also_raises_the_project_cap_if_that_is_too_low() {
    let google = asking(cap(0.0), &[]).await;
    let mut ask = ask(6);
    ask.justification = Some("Training".into());
    ask.contact_email = Some("ops@lab.example".into());
    insta::assert_snapshot!(google.gcp.describe(&ask).await.unwrap(), @"raise NVIDIA-L4-GPUS-per-project-region (us-central1) from 4 to 6 GPUs, and GPUS-ALL-REGIONS-per-project from 0 to 6 GPUs in project lab");
    assert!(google.calls("PATCH").await.is_empty());
    assert_eq!(google.gcp.request(&ask).await.unwrap().state, RequestState::Pending);
    let bodies: String = google.bodies("PATCH").await.iter().map(|it| format!("{it}\n")).collect();
    insta::assert_snapshot!(bodies, @r#"
    {"contactEmail":"ops@lab.example","dimensions":{"region":"us-central1"},"justification":"Training","quotaConfig":{"preferredValue":"6"},"quotaId":"NVIDIA-L4-GPUS-per-project-region","service":"compute.googleapis.com"}
    {"contactEmail":"ops@lab.example","dimensions":{},"justification":"Training","quotaConfig":{"preferredValue":"6"},"quotaId":"GPUS-ALL-REGIONS-per-project","service":"compute.googleapis.com"}
    "#);
}

#[tokio::test]
async fn no_request_lowers_a_limit_or_a_pending_request_or_is_sent_without_reading_them() {
    let pending = preference("earlier", true, json!({"preferredValue": "16"}));
    let google = asking(cap(100.0), &[pending]).await;
    for (machines, reason) in [(2, "is already 4"), (4, "is already 4"), (8, "a request for 16")] {
        assert_says(google.gcp.request(&ask(machines)).await.unwrap_err(), reason);
    }
    let unread = QuotaAsk::new(offer("a2-highgpu-1g"), 8);
    assert_says(google.gcp.request(&unread).await.unwrap_err(), "read a quota");
    assert!(google.calls("PATCH").await.is_empty());

    google.gcp.request(&ask(32)).await.unwrap();
    assert!(google.calls("PATCH").await[0].url.path().ends_with("/quotaPreferences/earlier"));
    assert_eq!(google.bodies("PATCH").await[0]["etag"], "e1");
}

#[tokio::test]
async fn a_first_spot_grant_must_exceed_the_ordinary_quota_that_it_replaces() {
    let google = asking(cap(100.0), &[]).await;
    on_info(&google, &format!("PREEMPTIBLE-{L4}"), json!([{"details": {}}])).await;
    let describe = async |machines| {
        let mut ask = ask(machines);
        ask.spot = true;
        google.gcp.describe(&ask).await
    };
    assert_says(describe(2).await.unwrap_err(), "never lowers a limit");
    assert_says(describe(5).await.unwrap(), &format!("raise PREEMPTIBLE-{L4}"));
}

#[tokio::test]
async fn a_request_granted_in_part_is_refused_with_googles_message() {
    let settled = |granted: Value| {
        let config =
            json!({"preferredValue": "8", "grantedValue": granted, "stateDetail": "No history."});
        preference("id", false, config)
    };
    let mut of_cores = settled(json!("8"));
    of_cores["quotaId"] = json!("CPUS-per-project-region");
    let all = [settled(json!("4")), settled(json!("8")), settled(Value::Null), of_cores];
    let requests = asking(cap(8.0), &all).await.gcp.requests().await.unwrap();
    let states: Vec<_> = requests.iter().map(|request| request.state).collect();
    assert_eq!(states, [RequestState::Refused, RequestState::Granted, RequestState::Unknown]);
    assert_eq!((&*requests[0].words, &*requests[0].location), ("No history.", "us-central1"));
}
