//! The behaviour suite passes a correct provider and catches a faulty one.

use std::sync::LazyLock;

use async_trait::async_trait;
use stado_core::descriptor::Boots;
use stado_core::gpu_cloud::{Launch, LaunchRequest, Machine, MachineRef, Release};
use stado_core::registry::Provider;
use stado_core::{Descriptor, GpuCloud, Money, Need, Offer, Result, Retry};
use stado_sim::{SimProvider, suite};

use crate::ACME;

#[tokio::test]
async fn the_provider_in_memory_passes_with_each_ability() {
    static SPOT: LazyLock<Descriptor> = LazyLock::new(|| {
        let mut spot = ACME.clone();
        spot.spot = true;
        spot.restarts = true;
        spot
    });
    static NO_SCRIPT: LazyLock<Descriptor> = LazyLock::new(|| {
        let mut no_script = Descriptor::new("plain", "Plain");
        no_script.boots = Boots::Never;
        no_script
    });
    static CONTAINERS: LazyLock<Descriptor> = LazyLock::new(|| {
        let mut containers = ACME.clone();
        containers.boots = Boots::Container;
        containers
    });
    for descriptor in [&*ACME, &*SPOT, &*CONTAINERS, &*NO_SCRIPT] {
        suite::run(descriptor, |vendor, key| {
            Provider::new(SimProvider::new(descriptor, vendor, key))
        })
        .await
        .unwrap();
    }
}

#[tokio::test]
async fn the_provider_in_memory_passes_with_launches_and_releases_of_several_steps() {
    let outcome = suite::run(&ACME, |vendor, key| {
        vendor.set_separate_disks(Money::cents(1));
        Provider::new(SimProvider::new(&ACME, vendor, key))
    });
    outcome.await.unwrap();
}

#[tokio::test]
async fn each_mistake_fails_the_case_that_checks_for_it() {
    for (mistake, case) in [
        (Mistake::ResendsLaunch, "a_launch_without_an_answer_rents_one_machine_that_is_found"),
        (Mistake::TrimsScript, "the_script_arrives_intact"),
        (Mistake::IgnoresSpot, "a_spot_launch_is_refused_before_any_call"),
        (Mistake::IgnoresCluster, "a_cluster_is_refused_before_any_call"),
        (Mistake::IgnoresImage, "an_image_is_refused_before_any_call"),
        (Mistake::FailedReadIsNone, "a_failed_read_is_not_a_missing_machine"),
        (Mistake::FailedListIsEmpty, "an_unreadable_list_is_an_error_and_never_empty"),
        (Mistake::ReadsOnePage, "a_long_list_is_whole"),
        (Mistake::AcceptedIsGone, "a_release_is_pending_until_the_machine_has_ended"),
    ] {
        let connect = |vendor: &_, key: &_| {
            Provider::new(FaultyProvider(SimProvider::new(&ACME, vendor, key), mistake))
        };
        let failures = suite::run(&ACME, connect).await.unwrap_err();
        assert!(failures.cases().contains(&case), "{mistake:?}: {failures}");
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Mistake {
    ResendsLaunch,
    TrimsScript,
    IgnoresSpot,
    IgnoresCluster,
    IgnoresImage,
    FailedReadIsNone,
    FailedListIsEmpty,
    ReadsOnePage,
    AcceptedIsGone,
}

struct FaultyProvider(SimProvider, Mistake);

#[async_trait]
impl GpuCloud for FaultyProvider {
    fn descriptor(&self) -> &'static Descriptor {
        self.0.descriptor()
    }

    async fn offers(&self, need: &Need) -> Result<Vec<Offer>> {
        self.0.offers(need).await
    }

    async fn launch(&self, request: &LaunchRequest, resume: Option<&MachineRef>) -> Result<Launch> {
        let mut request = request.clone();
        match self.1 {
            Mistake::TrimsScript => request.script = request.script.map(|s| s.trim().to_owned()),
            Mistake::IgnoresSpot => request.spot = false,
            Mistake::IgnoresCluster => request.cluster = false,
            Mistake::IgnoresImage => request.image = None,
            _ => {}
        }
        match (self.0.launch(&request, resume).await, self.1) {
            (Err(error), Mistake::ResendsLaunch) if error.retry() == Retry::OutcomeUnknown => {
                self.0.launch(&request, resume).await
            }
            (answer, _) => answer,
        }
    }

    async fn get(&self, machine: &MachineRef) -> Result<Option<Machine>> {
        match (self.0.get(machine).await, self.1) {
            (Err(_), Mistake::FailedReadIsNone) => Ok(None),
            (answer, _) => answer,
        }
    }

    async fn list(&self) -> Result<Vec<Machine>> {
        match (self.0.list().await, self.1) {
            (Err(_), Mistake::FailedListIsEmpty) => Ok(Vec::new()),
            (Ok(all), Mistake::ReadsOnePage) => Ok(all.into_iter().take(100).collect()),
            (answer, _) => answer,
        }
    }

    async fn release(&self, machine: &MachineRef) -> Result<Release> {
        match (self.0.release(machine).await, self.1) {
            (Ok(_), Mistake::AcceptedIsGone) => Ok(Release::Gone),
            (answer, _) => answer,
        }
    }
}
