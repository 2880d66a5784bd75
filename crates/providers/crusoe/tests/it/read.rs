//! Tests of reading and listing machines.

use stado_core::gpu_cloud::{Failure, MachineRef, MachineState, SshAddress};
use stado_core::{ErrorKind, GpuCloud, Need, Stock};
use stado_crusoe::{Config, Crusoe};
use testkit::{answer, fixture};
use wiremock::Mock;
use wiremock::matchers::path;

use crate::{ID, config, connect, connect_with, credential, listing, on, refusal, requests};

#[tokio::test]
async fn a_machine_is_read_from_the_list_with_its_public_address() {
    let (server, crusoe) = connect().await;
    on(&server, "GET", "", listing(&["STATE_RUNNING"])).await;
    let machine = crusoe.get(&MachineRef::new(ID)).await.unwrap().unwrap();
    assert_eq!(machine.ssh, SshAddress::of("203.0.113.9", "ubuntu"));
    assert_eq!(machine.created_at, "2026-11-02T09:30:00Z".parse().ok());
    insta::assert_snapshot!(requests(&server).await, @"GET /v1/projects/[project]/compute/vms/instances?limit=100&ids=[id]");
    assert_eq!(crusoe.get(&MachineRef::new("another")).await.unwrap(), None);
}

#[tokio::test]
async fn a_missing_project_is_not_a_missing_machine() {
    let (server, crusoe) = connect().await;
    on(&server, "GET", "", refusal(404, "not_found")).await;
    let error = crusoe.get(&MachineRef::new(ID)).await.unwrap_err();
    assert!(error.to_string().contains("check crusoe.project_id"), "{error}");
}

#[tokio::test]
async fn statuses_are_mapped_with_and_without_their_prefix() {
    let failed = |word: &str| MachineState::Failed(Failure::Other(word.to_owned()));
    for (words, state) in [
        (&["STATE_INITIALIZING", "STARTING"][..], MachineState::Starting),
        (&["STATE_RUNNING", "RUNNING"], MachineState::Running),
        (&["STOPPED", "SHUTOFF", "SHUTDOWN", "POWER_SUSPENDED"], MachineState::Stopped),
        (&["STATE_PMSUSPENDED"], MachineState::Stopped),
        (&["STATE_ERROR"], failed("STATE_ERROR")),
        (&["CRASHED"], failed("CRASHED")),
        (&["STATE_DELETING"], MachineState::Ending),
        (&["STATE_DELETED"], MachineState::Ended),
        (&["STATE_BLOCKED", "STATE_UNDEFINED", ""], MachineState::Unknown),
    ] {
        let (server, crusoe) = connect().await;
        on(&server, "GET", "", listing(words)).await;
        let states: Vec<_> = crusoe.list().await.unwrap().into_iter().map(|it| it.state).collect();
        assert_eq!(states, vec![state; words.len()], "{words:?}");
    }
}

#[tokio::test]
async fn one_positive_row_in_the_location_is_stock_and_an_unknown_location_is_named() {
    let offers = async |location: &str| {
        let mut config = config();
        config.location = location.to_owned();
        let (server, crusoe) = connect_with(config).await;
        let rows = answer(200, fixture("crusoe", "capacities"));
        Mock::given(path("/v1/capacities")).respond_with(rows).mount(&server).await;
        crusoe.offers(&Need::default()).await
    };
    let mut stocked = offers("US-East1-a").await.unwrap();
    stocked.retain(|offer| offer.stock != Stock::SoldOut);
    let types: Vec<_> = stocked.iter().map(|offer| &offer.instance_type).collect();
    assert_eq!(types, ["l40s-48gb.1x", "l40s-48gb.2x"]);
    let error = offers("us-east1").await.unwrap_err().to_string();
    assert!(error.contains("set crusoe.location to one of eu-iceland1-a, us-east1-a"), "{error}");
}

#[test]
fn an_invalid_setting_is_named() {
    let check = |setting: &str, adjust: fn(&mut Config)| {
        let mut config = config();
        adjust(&mut config);
        let error = Crusoe::new(config, credential("AAAA")).unwrap_err();
        assert!(error.to_string().contains(setting), "{error}");
    };
    check("crusoe.project_id", |config| config.project_id = "default".into());
    check("crusoe.location", |config| config.location = " ".into());
    check("crusoe.ssh_public_key", |config| config.ssh_public_key = "~/.ssh/id.pub".into());
}

#[tokio::test]
async fn a_secret_that_is_not_base64_is_rejected_without_being_sent_or_shown() {
    let server = wiremock::MockServer::start().await;
    let mut config = config();
    config.common = testkit::settings(&server.uri());
    let error = Crusoe::new(config, credential("hunter2!")).unwrap().list().await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::CredentialRefused);
    assert!(!error.to_string().contains("hunter2"), "{error}");
    assert_eq!(requests(&server).await, "");
}
