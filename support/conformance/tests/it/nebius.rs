//! The Nebius adapter against Nebius's dialect, and both against Nebius's message definitions.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use conformance::nebius::{DIALECT, REGION, TENANT, serve};
use conformance::{Dialect, Server};
use serde_json::{Value, json};
use stado_core::gpu_cloud::{Failure, LaunchRequest, MachineState, Patience, rent};
use stado_core::{ErrorKind, Need, Size};
use stado_nebius::descriptor;
use stado_sim::{Fault, Operation};

use crate::openapi::spec_file;

fn request() -> LaunchRequest {
    LaunchRequest::new("worker", descriptor().offers[0].clone())
}

#[tokio::test]
async fn a_stock_out_leaves_a_machine_that_is_released_unless_stock_was_read() {
    for (settings, made) in [(json!({}), 2), (json!({"tenant_id": TENANT, "region": REGION}), 1)] {
        let (vendor, _) = DIALECT.vendor();
        let server = serve(&vendor).unwrap();
        let cloud = DIALECT.connect(&server, Dialect::KEY, settings).unwrap().cloud;
        vendor.set_stock(&request().offer.instance_type, 0);
        let mut patience = Patience::default();
        patience.poll = Duration::from_millis(1);
        let need = Need::vram(Size::gib(48));
        let rented = rent(&[&*cloud], &need, patience, |it| {
            LaunchRequest::new(&it.instance_type, it.clone())
        })
        .await;
        let billed = Vec::from_iter(vendor.machines().into_iter().map(|machine| machine.id));
        assert_eq!(billed, [rented.unwrap().machine.reference.id]);
        assert_eq!(vendor.history().len(), made);
    }
}

#[tokio::test]
async fn a_launch_whose_answer_was_lost_is_starting_while_stopped_and_then_out_of_stock() {
    let (vendor, clock) = DIALECT.vendor();
    let server = serve(&vendor).unwrap();
    let cloud = DIALECT.connect(&server, Dialect::KEY, json!({})).unwrap().cloud;
    vendor.set_boot_delay(Duration::from_mins(5));
    vendor.inject(Operation::Launch, [Fault::LoseAnswer, Fault::LateStockOut]);
    cloud.launch(&request(), None).await.unwrap_err();
    for state in [MachineState::Starting, MachineState::Failed(Failure::NoCapacity)] {
        let found = cloud.find("worker").await.unwrap().remove(0);
        assert_eq!((&*found.word, found.state), ("STOPPED", state));
        clock.advance(Duration::from_mins(5));
    }
}

#[tokio::test]
async fn a_repeated_launch_gives_the_same_machine() {
    let (vendor, _) = DIALECT.vendor();
    let server = serve(&vendor).unwrap();
    let cloud = DIALECT.connect(&server, Dialect::KEY, json!({})).unwrap().cloud;
    let first = cloud.launch(&request(), None).await.unwrap();
    assert_eq!(cloud.launch(&request(), None).await.unwrap(), first);
    assert_eq!(vendor.history().len(), 1);
}

#[tokio::test]
async fn a_wrong_setting_is_named_and_rents_nothing() {
    let (vendor, _) = DIALECT.vendor();
    let server = serve(&vendor).unwrap();
    for key in ["project_id", "subnet_id", "image_family"] {
        let cloud = DIALECT.connect(&server, Dialect::KEY, json!({key: "other"})).unwrap().cloud;
        let error = cloud.launch(&request(), None).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidConfig);
        assert!(error.to_string().contains(&format!("nebius.{key}")), "{error}");
    }
    assert_eq!(vendor.history(), []);
}

#[tokio::test]
#[ignore = "needs the vendors' API descriptions in STADO_VENDOR_SPECS"]
async fn requests_and_answers_agree_with_the_definitions_in_vendor_specs() {
    let types = Types::new(&serde_json::from_str(&spec_file("nebius/descriptors.json")).unwrap());
    let servers = DIALECT.run_suite(json!({"tenant_id": TENANT, "region": REGION})).await.unwrap();
    let mut checked = BTreeSet::new();
    for exchange in servers.iter().flat_map(Server::exchanges) {
        let path = Vec::from_iter(exchange.path.split('/').skip(3));
        let (request, answer) = match (&*exchange.method, &path[..]) {
            (_, ["exchange"]) => continue,
            ("POST", [_, action]) if action.ends_with(":stop") => {
                (Some("compute.v1.StopInstanceRequest"), "common.v1.Operation")
            }
            ("POST", [_, _]) => (Some("compute.v1.StartInstanceRequest"), "common.v1.Operation"),
            (_, [_, "operations"]) => (None, "common.v1.ListOperationsResponse"),
            ("POST", _) => (Some("compute.v1.CreateInstanceRequest"), "common.v1.Operation"),
            ("DELETE", _) | (_, [_, "operations", _]) => (None, "common.v1.Operation"),
            (_, ["resource-advice"]) => (
                Some("capacity.v1.ListResourceAdviceRequest"),
                "capacity.v1.ListResourceAdviceResponse",
            ),
            (_, [_]) => {
                (Some("compute.v1.ListInstancesRequest"), "compute.v1.ListInstancesResponse")
            }
            _ => (None, "compute.v1.Instance"),
        };
        if let Some(request) = request {
            let query = url::form_urlencoded::parse(exchange.query.as_bytes()).collect();
            let sent = serde_json::from_slice(&exchange.request).unwrap_or(query);
            types.check(&format!(".nebius.{request}"), &sent, true);
        }
        let text = String::from_utf8_lossy(&exchange.answer);
        if exchange.status == 200
            && !text.contains("levitating")
            && let Ok(body) = serde_json::from_str(&text)
        {
            types.check(&format!(".nebius.{answer}"), &body, false);
            checked.insert(answer);
        }
    }
    assert_eq!(checked.len(), 5, "{checked:?}");
    types.check(".nebius.compute.v1.Instance", &testkit::fixture("nebius", "instance"), false);
    types.check(
        ".nebius.common.v1.Operation",
        &testkit::fixture("nebius", "failed-creation"),
        false,
    );
}

/// The messages and enums of a protobuf `FileDescriptorSet`, by their full names.
struct Types(BTreeMap<String, Value>);

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

impl Types {
    fn new(set: &Value) -> Self {
        let mut types = Self(BTreeMap::new());
        for file in items(&set["file"]) {
            types.add(&format!(".{}", file["package"].as_str().unwrap()), file);
        }
        types
    }

    fn add(&mut self, scope: &str, parent: &Value) {
        for kind in ["messageType", "nestedType", "enumType"] {
            for child in items(&parent[kind]) {
                let name = format!("{scope}.{}", child["name"].as_str().unwrap());
                self.add(&name, child);
                self.0.insert(name, child.clone());
            }
        }
    }

    /// Every field and enum word must be defined, and a request must have the required fields.
    fn check(&self, name: &str, value: &Value, is_request: bool) {
        if name.starts_with(".google.") || self.0[name]["options"]["mapEntry"] == true {
            return;
        }
        if let Some(words) = self.0[name].get("value") {
            return assert!(items(words).iter().any(|it| it["name"] == *value), "{name}: {value}");
        }
        let fields = items(&self.0[name]["field"]);
        for field in fields.iter().filter(|_| is_request) {
            let is_required = field["options"]["[buf.validate.field]"]["required"] == true;
            let key = field["jsonName"].as_str().unwrap();
            assert!(!is_required || value.get(key).is_some(), "{name} lacks {key}");
        }
        for (key, given) in value.as_object().unwrap() {
            let field = fields.iter().find(|field| field["jsonName"] == *key);
            let Some(field) = field else { unreachable!("{name} has no field {key}") };
            let given = given.as_array().map_or(std::slice::from_ref(given), Vec::as_slice);
            if let Some(kind) = field["typeName"].as_str() {
                given.iter().for_each(|value| self.check(kind, value, is_request));
            }
        }
    }
}
