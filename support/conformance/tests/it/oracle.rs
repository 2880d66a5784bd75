//! The Oracle adapter against Oracle's dialect, and against Oracle's signing vector.

use std::net::Ipv4Addr;

use aws_lc_rs::signature::{RSA_PKCS1_1024_8192_SHA256_FOR_LEGACY_USE_ONLY, UnparsedPublicKey};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use conformance::Dialect;
use conformance::oracle::{DIALECT, ORACLE_LINUX_IMAGE, PRIVATE_SUBNET, serve};
use serde_json::{Value, json};
use stado_core::client::Request;
use stado_core::gpu_cloud::{LaunchRequest, MachineState, Release};
use stado_core::{ErrorKind, Need, Stock};
use stado_oracle::{descriptor, signing_string};
use stado_sim::{Fault, Operation};

use crate::openapi::spec_file;

fn request() -> LaunchRequest {
    LaunchRequest::new("worker", descriptor().offers[0].clone())
}

#[tokio::test]
async fn a_lost_right_is_not_a_machine_that_is_gone() {
    let (vendor, _) = DIALECT.vendor();
    let server = serve(&vendor).unwrap();
    let cloud = DIALECT.connect(&server, Dialect::KEY, json!({})).unwrap().cloud;
    cloud.launch(&request(), None).await.unwrap();
    let machine = cloud.list().await.unwrap().remove(0).reference;
    vendor.inject_until_lifted(Operation::ALL, Fault::Refuse(ErrorKind::NotFound));
    assert_eq!(cloud.get(&machine).await.unwrap_err().kind(), ErrorKind::CredentialRefused);
    assert_eq!(cloud.release(&machine).await.unwrap_err().kind(), ErrorKind::CredentialRefused);
}

#[tokio::test]
async fn a_terminated_machine_is_read_as_ended_but_not_found_by_name() {
    let (vendor, _) = DIALECT.vendor();
    let server = serve(&vendor).unwrap();
    let cloud = DIALECT.connect(&server, Dialect::KEY, json!({})).unwrap().cloud;
    cloud.launch(&request(), None).await.unwrap();
    let machine = cloud.find("worker").await.unwrap().remove(0).reference;
    assert_eq!(cloud.release(&machine).await.unwrap(), Release::Pending(machine.clone()));
    assert_eq!(cloud.get(&machine).await.unwrap().unwrap().state, MachineState::Ended);
    assert_eq!(cloud.find("worker").await.unwrap(), []);
}

#[tokio::test]
async fn a_repeated_launch_gives_the_same_machine_and_a_private_one_has_its_private_address() {
    let (vendor, _) = DIALECT.vendor();
    let server = serve(&vendor).unwrap();
    let private = json!({"subnet_id": PRIVATE_SUBNET});
    let cloud = DIALECT.connect(&server, Dialect::KEY, private).unwrap().cloud;
    let first = cloud.launch(&request(), None).await.unwrap();
    assert_eq!(cloud.launch(&request(), None).await.unwrap(), first);
    vendor.set_address(&vendor.machines()[0].id, Ipv4Addr::LOCALHOST.into());
    assert_eq!(cloud.list().await.unwrap().remove(0).ssh.unwrap().host, "127.0.0.1");
}

#[tokio::test]
async fn the_image_decides_the_shapes_on_offer_and_the_login() {
    let (vendor, _) = DIALECT.vendor();
    let server = serve(&vendor).unwrap();
    let settings = json!({"image_id": ORACLE_LINUX_IMAGE});
    let cloud = DIALECT.connect(&server, Dialect::KEY, settings).unwrap().cloud;
    let offers = cloud.offers(&Need::default()).await.unwrap();
    let (a10, v100) = (&offers[0], &offers[1]);
    assert_eq!([a10.stock, v100.stock], [Stock::Available, Stock::SoldOut]);
    let refused = cloud.launch(&LaunchRequest::new("worker", v100.clone()), None).await;
    assert_eq!(refused.unwrap_err().kind(), ErrorKind::OfferUnusable);

    cloud.launch(&request(), None).await.unwrap();
    vendor.set_address(&vendor.machines()[0].id, Ipv4Addr::LOCALHOST.into());
    assert_eq!(cloud.list().await.unwrap().remove(0).ssh.unwrap().user, "opc");
}

#[tokio::test]
async fn a_wrong_setting_is_named_and_rents_nothing() {
    let (vendor, _) = DIALECT.vendor();
    let server = serve(&vendor).unwrap();
    for key in ["compartment_id", "availability_domain", "subnet_id", "image_id"] {
        let cloud = DIALECT.connect(&server, Dialect::KEY, json!({key: "other"})).unwrap().cloud;
        let error = cloud.launch(&request(), None).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidConfig);
        assert!(error.to_string().contains(&format!("oracle.{key}")), "{error}");
    }
    assert_eq!(vendor.history(), []);
}

#[tokio::test]
async fn the_dialect_refuses_a_request_that_differs_from_what_was_signed() {
    let (vendor, _) = DIALECT.vendor();
    let server = serve(&vendor).unwrap();
    let cloud = DIALECT.connect(&server, Dialect::KEY, json!({})).unwrap().cloud;
    assert_eq!(cloud.offers(&Need::default()).await.unwrap()[0].stock, Stock::Available);
    let report = server.exchanges().pop().unwrap();
    let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
    let body = String::from_utf8(report.request.to_vec()).unwrap();
    let other = body.replace("AD-1", "AD-2");
    for (query, body, status) in [("", &body, 200), ("?limit=1", &body, 401), ("", &other, 401)] {
        let again = client.post(format!("{}{}{query}", server.endpoint(), report.path));
        let answer = again.headers(report.headers.clone()).body(body.clone()).send().await;
        assert_eq!(answer.unwrap().status(), status);
    }
}

#[test]
#[ignore = "needs the vendors' test values in STADO_VENDOR_SPECS"]
fn signing_strings_are_those_of_the_vector_in_vendor_specs() {
    let vector: Value = serde_json::from_str(&spec_file("oracle/signing-vector.json")).unwrap();
    let pem = vector["public_key_pem"].as_str().unwrap().lines();
    let key = STANDARD.decode(String::from_iter(pem.filter(|line| !line.starts_with('-'))));
    let key = UnparsedPublicKey::new(&RSA_PKCS1_1024_8192_SHA256_FOR_LEGACY_USE_ONLY, key.unwrap());
    for case in [&vector["cases"][0], &vector["cases"][1]] {
        let text = |field: &str| case[field].as_str().unwrap();
        let (method, url) = (text("method").parse().unwrap(), text("url").parse().unwrap());
        let mut request = Request::new("sign a vector", method, &url, &[]);
        if let Some(body) = case["body"].as_str() {
            request = request.with_body("application/json", body);
        }
        let ours = signing_string(&request, text("date"));
        assert_eq!(ours, text("signing_string"));
        key.verify(ours.as_bytes(), &STANDARD.decode(text("signature")).unwrap()).unwrap();
    }
}
