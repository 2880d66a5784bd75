//! The AWS adapter against other people's programs: the emulator moto, and AWS's SDK botocore.
//! moto's machines have invented addresses, which nothing here may dial.

use std::collections::BTreeSet;
use std::io::{Seek, Write};
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Bytes;
use axum::http::HeaderMap;
use conformance::Server;
use conformance::aws::{DIALECT, REGION, SECURITY_GROUP, secret_of, serve};
use serde_json::json;
use stado_aws::Config;
use stado_core::credential::Credential;
use stado_core::gpu_cloud::{MachineRef, MachineState, release_confirmed};
use stado_core::settings::ProviderSettings;
use stado_core::{GpuCloud, Need};

use crate::aws::{adapter, eager, launch, request};
use crate::aws_specs::use_every_service;

const MOTO_IMAGE: &str = "ami-12c6146b";

fn variable(name: &str) -> String {
    std::env::var(name).map_err(|_| format!("{name} is not set; .ci/run shows how")).unwrap()
}

/// Passes calls on to moto, asking for its smallest pages so that a few machines fill several.
fn moto() -> Server {
    let endpoint = variable("STADO_TEST_MOTO");
    assert!(endpoint.starts_with("http://127.0.0.1:"), "moto must be on loopback");
    let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
    let forward = async move |mut headers: HeaderMap, body: Bytes| {
        headers.remove("content-length");
        let body = String::from_utf8_lossy(&body).replace("MaxResults=1000", "MaxResults=5");
        let answer = client.post(endpoint).headers(headers).body(body).send().await.unwrap();
        (answer.status(), answer.bytes().await.unwrap())
    };
    Server::start(axum::Router::new().route("/", axum::routing::post(forward))).unwrap()
}

/// Calls EC2 as the account's owner would, and returns the text of the answer's first `element`.
async fn ask(moto: &Server, form: &str, element: &str) -> String {
    let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
    let scope = format!("AWS4-HMAC-SHA256 Credential=testing/20260101/{REGION}/ec2/aws4_request");
    let call = client
        .post(moto.endpoint())
        .header("authorization", scope)
        .header("content-type", "application/x-www-form-urlencoded")
        .body(format!("Version=2016-11-15&Action={form}"));
    let answer = call.send().await.unwrap().text().await.unwrap();
    let after = answer.split_once(&format!("<{element}>")).ok_or(&answer).unwrap().1;
    after.split('<').next().unwrap().to_owned()
}

#[tokio::test]
#[ignore = "needs moto, at STADO_TEST_MOTO"]
async fn moto_launches_lists_across_pages_and_releases() {
    let moto = moto();
    let prefix = format!("run-{}-", jiff::Timestamp::now().as_millisecond());
    let group = format!("CreateSecurityGroup&GroupName={prefix}&GroupDescription=test");
    let mut config = Config::new(ask(&moto, &group, "groupId").await);
    config.ami_id = Some(MOTO_IMAGE.into());
    let aws = adapter(&moto.endpoint(), config, ["testing", "testing", ""]);
    let ours = async || {
        let mut machines = aws.list().await.unwrap();
        machines.retain(|machine| machine.name.starts_with(&prefix));
        machines
    };

    let offers = aws.offers(&Need::default()).await.unwrap();
    let zones: Vec<_> = offers.into_iter().filter(|it| it.instance_type == "g4dn.xlarge").collect();
    assert!(zones.len() > 1 && zones.iter().all(|offer| offer.location.is_some()), "{zones:?}");
    let mut launched = BTreeSet::new();
    for (n, offer) in (0..7).zip(zones.iter().cycle()) {
        let mut request = request(&format!("{prefix}{n}"));
        (request.offer, request.spot) = (offer.clone(), n % 2 == 1);
        (request.script, request.lifetime) = (Some("#!/bin/sh\n".into()), Some(Duration::MAX));
        launched.insert(launch(&aws, &request).await.unwrap().reference.id);
    }

    let machines = ours().await;
    assert!(
        moto.exchanges()
            .iter()
            .any(|it| String::from_utf8_lossy(&it.request).contains("NextToken"))
    );
    assert_eq!(BTreeSet::from_iter(machines.iter().map(|it| it.reference.id.clone())), launched);
    assert!(machines.iter().all(|it| it.state == MachineState::Running && it.ssh.is_some()));
    assert_eq!(aws.find(&machines[3].name).await.unwrap(), machines[3..4]);
    let volumes = format!("DescribeVolumes&Filter.1.Name=tag:Name&Filter.1.Value.1={prefix}0");
    assert_eq!(ask(&moto, &volumes, "size").await, "100");

    for machine in &machines {
        release_confirmed(&aws, &machine.reference, eager()).await.unwrap();
    }
    let left = ours().await;
    assert!(left.len() == 7 && left.iter().all(|it| it.word == "terminated"), "{left:?}");
    assert_eq!(aws.get(&MachineRef::new("i-0123456789abcdef0")).await.unwrap(), None);

    let tags = "TagSpecification.1";
    let stray = format!(
        "CreateVolume&Size=1&AvailabilityZone={REGION}a&{tags}.ResourceType=volume&\
         {tags}.Tag.1.Key=Name&{tags}.Tag.1.Value={prefix}0&\
         {tags}.Tag.2.Key=stado-root-volume&{tags}.Tag.2.Value=true"
    );
    let id = ask(&moto, &stray, "volumeId").await;
    let leftover = ours().await.into_iter().find(|it| it.reference.id == id).unwrap();
    release_confirmed(&aws, &leftover.reference, eager()).await.unwrap();
    assert_eq!(ours().await, left);
}

#[tokio::test]
#[ignore = "needs a Python with botocore, at STADO_TEST_PYTHON"]
async fn signatures_equal_those_of_botocore() {
    for (id, token) in [("AKIADUMMY", None), ("ASIADUMMY", Some("dummy/token+="))] {
        let (vendor, secret) = (DIALECT.vendor().0, secret_of(id));
        vendor.add_key(id, "ours");
        let server = serve(&vendor).unwrap();
        let mut settings = ProviderSettings::default();
        settings.common = testkit::settings(&server.endpoint());
        settings.values.insert("security_group".into(), SECURITY_GROUP.into());
        let credential = Credential::new("the test")
            .with_field("access_key_id", id)
            .with_field("secret_access_key", &secret)
            .with_field("session_token", token.unwrap_or_default());
        use_every_service(&stado_aws::build(&settings, Arc::new(credential)).unwrap()).await;

        let (mut calls, mut ours) = (tempfile::tempfile().unwrap(), Vec::new());
        let mut services = BTreeSet::new();
        for exchange in server.exchanges() {
            let header = |name| exchange.headers.get(name).map(|value| value.to_str().unwrap());
            let host = header("host").unwrap();
            let service = host.trim_start_matches("api.").split('.').next().unwrap();
            let given = ["content-type", "x-amz-target"].into_iter();
            let call = json!({
                "url": format!("https://{host}/"),
                "headers": serde_json::Value::from_iter(given.filter_map(|it| Some((it, header(it)?)))),
                "body": str::from_utf8(&exchange.request).unwrap(),
                "date": header("x-amz-date"),
                "keys": [id, secret, token],
                "service": service,
                "region": REGION,
            });
            writeln!(calls, "{call}").unwrap();
            ours.push(header("authorization").unwrap().to_owned());
            services.insert(service.to_owned());
        }
        calls.rewind().unwrap();
        let botocore = Command::new(variable("STADO_TEST_PYTHON"))
            .args(["-c", include_str!("aws_botocore.py")])
            .env_clear()
            .env("AWS_EC2_METADATA_DISABLED", "true")
            .stdin(calls)
            .output()
            .unwrap();
        assert!(botocore.status.success(), "{}", String::from_utf8_lossy(&botocore.stderr));
        assert_eq!(ours, Vec::from_iter(str::from_utf8(&botocore.stdout).unwrap().lines()));
        assert_eq!(Vec::from_iter(services), ["ec2", "pricing", "servicequotas", "ssm"]);
    }
}
