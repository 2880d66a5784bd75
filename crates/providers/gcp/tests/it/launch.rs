//! Tests of launches.

use std::time::Duration;

use stado_core::gpu_cloud::{Launch, LaunchRequest, MachineState};
use stado_core::{Error, ErrorKind, GpuCloud, Retry};

use super::*;

fn request() -> LaunchRequest {
    LaunchRequest::new("worker", offer("g2-standard-4"))
}

fn in_progress() -> MachineRef {
    worker().with_note("creation", "op-create")
}

async fn on_insert(google: &Google, response: ResponseTemplate) {
    google.on("POST", &format!("{ZONE}/instances"), [response]).await;
}

async fn sent(request: &LaunchRequest, adjust: impl FnOnce(&mut Config)) -> Value {
    let google = Google::with(adjust).await;
    on_insert(&google, operation("op-create", "PENDING")).await;
    assert_eq!(google.gcp.launch(request, None).await.unwrap(), Launch::Pending(in_progress()));
    google.bodies("POST").await.remove(0)
}

async fn refused_with(response: ResponseTemplate) -> Error {
    let google = Google::start().await;
    on_insert(&google, response).await;
    google.gcp.launch(&request(), None).await.unwrap_err()
}

#[tokio::test]
async fn a_launch_sends_the_plain_script_the_key_and_a_deadline_that_stops() {
    let mut request = LaunchRequest::new("worker", offer("n1-standard-4"));
    request.script = Some("#!/bin/sh\necho 'hi'".into());
    request.ssh_public_key = Some("ssh-ed25519 AAAA\n".into());
    request.lifetime = Some(Duration::from_hours(2));
    insta::assert_snapshot!(format!("{:#}", sent(&request, |_| {}).await), @r##"
    {
      "disks": [
        {
          "autoDelete": true,
          "boot": true,
          "initializeParams": {
            "diskSizeGb": "100",
            "diskType": "zones/us-central1-a/diskTypes/pd-balanced",
            "sourceImage": "projects/deeplearning-platform-release/global/images/family/common-cu129-ubuntu-2404-nvidia-580"
          }
        }
      ],
      "guestAccelerators": [
        {
          "acceleratorCount": 1,
          "acceleratorType": "zones/us-central1-a/acceleratorTypes/nvidia-tesla-t4"
        }
      ],
      "machineType": "zones/us-central1-a/machineTypes/n1-standard-4",
      "metadata": {
        "items": [
          {
            "key": "startup-script",
            "value": "#!/bin/sh\necho 'hi'"
          },
          {
            "key": "ssh-keys",
            "value": "ubuntu:ssh-ed25519 AAAA"
          }
        ]
      },
      "name": "worker",
      "networkInterfaces": [
        {
          "accessConfigs": [
            {
              "type": "ONE_TO_ONE_NAT"
            }
          ],
          "network": "global/networks/default"
        }
      ],
      "scheduling": {
        "automaticRestart": false,
        "instanceTerminationAction": "STOP",
        "maxRunDuration": {
          "seconds": "7200"
        },
        "onHostMaintenance": "TERMINATE"
      },
      "tags": {
        "items": [
          "stado-agent"
        ]
      }
    }
    "##);
}

#[tokio::test]
async fn a_spot_machine_is_stopped_when_preempted_and_the_settings_arrive_as_values() {
    let mut request = LaunchRequest::new("worker", offer("g4-standard-48"));
    request.spot = true;
    let body = sent(&request, |config| {
        config.image = Some("projects/lab/global/images/a\"b".into());
        config.subnetwork = Some("gpus".into());
        config.service_account = Some("vm@lab.example".into());
    })
    .await;
    assert_eq!(body["scheduling"]["provisioningModel"], "SPOT");
    assert_eq!(body["scheduling"]["instanceTerminationAction"], "STOP");
    let disk = &body["disks"][0]["initializeParams"];
    assert_eq!(disk["diskType"], "zones/us-central1-a/diskTypes/hyperdisk-balanced");
    assert_eq!(disk["sourceImage"], "projects/lab/global/images/a\"b");
    assert_eq!(body["networkInterfaces"][0]["subnetwork"], "regions/us-central1/subnetworks/gpus");
    assert_eq!(body["serviceAccounts"][0]["email"], "vm@lab.example");
    assert_eq!(body.get("guestAccelerators"), None);
}

#[tokio::test]
async fn a_deadline_out_of_googles_range_never_ends_a_machine_early() {
    for (seconds, expected) in [(1, json!("30")), (121 * 86_400, Value::Null)] {
        let mut request = request();
        request.lifetime = Some(Duration::from_secs(seconds));
        assert_eq!(
            sent(&request, |_| {}).await["scheduling"]["maxRunDuration"]["seconds"],
            expected
        );
    }
}

#[tokio::test]
async fn a_stock_out_shows_only_in_the_operation_while_the_machine_seems_to_start() {
    let google = Google::start().await;
    let answers = [operation("op-create", "RUNNING"), ok(fixture("operation-stock-out"))];
    google.on_operation("op-create", answers).await;
    google.on_worker("GET", [ok(fixture("instance"))]).await;
    let resume = async || google.gcp.launch(&request(), Some(&in_progress())).await;
    assert_eq!(resume().await.unwrap(), Launch::Pending(in_progress()));
    let error = resume().await.unwrap_err();
    assert_eq!((error.kind(), error.retry()), (ErrorKind::NoCapacity, Retry::Never));
    assert_says(error, "The zone has no g2-standard-4 to spare.");
    assert!(google.calls("POST").await.is_empty());
}

#[tokio::test]
async fn a_failed_operation_is_classified_by_its_code() {
    for (status, code, kind) in [
        (503, "ZONE_RESOURCE_POOL_EXHAUSTED", ErrorKind::NoCapacity),
        (400, "IP_SPACE_EXHAUSTED_WITH_DETAILS", ErrorKind::NoCapacity),
        (403, "QUOTA_EXCEEDED", ErrorKind::QuotaExceeded),
        (412, "CONDITION_NOT_MET", ErrorKind::InvalidConfig),
        (503, "INTERNAL_ERROR", ErrorKind::Unexpected),
    ] {
        let error = refused_with(failed("op-create", status, code, "No.")).await;
        assert_eq!((error.kind(), error.retry()), (kind, Retry::Never), "{code}");
    }
}

#[tokio::test]
async fn a_403_is_classified_by_its_reason_and_not_by_its_message() {
    for (reason, kind) in [
        ("rateLimitExceeded", ErrorKind::RateLimited),
        ("quotaExceeded", ErrorKind::QuotaExceeded),
        ("accessNotConfigured", ErrorKind::InvalidConfig),
        ("billingNotEnabled", ErrorKind::NoCredit),
        ("forbidden", ErrorKind::CredentialRefused),
    ] {
        let error = refused_with(refusal(403, reason, "Quota exceeded")).await;
        assert_eq!(error.kind(), kind, "{reason}");
        let names_it = error.to_string().contains("needs the permission compute.instances.create");
        assert_eq!(names_it, reason == "forbidden", "{error}");
    }
}

#[tokio::test]
async fn a_404_on_a_launch_names_the_setting() {
    for (resource, setting) in [
        ("projects/other/global/images/family/old", "gcp.image"),
        ("projects/lab/global/networks/default", "gcp.subnetwork"),
        ("projects/lab", "gcp.project"),
    ] {
        let error = refused_with(missing(resource)).await;
        assert_eq!(error.kind(), ErrorKind::InvalidConfig);
        assert_says(error, &format!("check {setting}:"));
    }
}

#[tokio::test]
async fn a_machine_that_already_has_the_name_is_adopted() {
    let google = Google::start().await;
    on_insert(&google, refusal(409, "alreadyExists", "It exists.")).await;
    google.on_worker("GET", [no_worker(), ok(fixture("instance"))]).await;
    let launch = async || google.gcp.launch(&request(), None).await;
    assert_eq!(launch().await.unwrap_err().retry(), Retry::OutcomeUnknown);
    assert!(matches!(launch().await, Ok(Launch::Accepted(it)) if it.reference == worker()));
}

#[tokio::test]
async fn a_finished_creation_is_accepted_before_any_read_shows_the_machine() {
    let google = Google::start().await;
    google.on_operation("op-create", [operation("op-create", "DONE")]).await;
    google.on_worker("GET", [no_worker()]).await;
    let launch = google.gcp.launch(&request(), Some(&in_progress())).await.unwrap();
    assert!(matches!(launch, Launch::Accepted(it) if it.state == MachineState::Starting));
}

#[tokio::test]
async fn once_the_operation_has_expired_the_machine_itself_decides() {
    let google = Google::start().await;
    google.on_operation("op-create", [expired("op-create")]).await;
    google.on_worker("GET", [ok(fixture("instance")), no_worker()]).await;
    let resume = async || google.gcp.launch(&request(), Some(&in_progress())).await;
    assert!(matches!(resume().await, Ok(Launch::Accepted(it)) if it.ssh.is_some()));
    assert_eq!(resume().await.unwrap_err().retry(), Retry::Never);
}
