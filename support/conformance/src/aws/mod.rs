//! AWS's dialect: EC2, and the parameter, price and quota services.

mod catalogue;
mod instances;
mod launch;
mod services;
mod signature;
mod volumes;
mod wire;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use axum::Router;
use axum::body::Bytes;
use axum::extract::State;
use axum::http::HeaderMap;
use axum::response::Response;
use axum::routing::post;
use serde_json::{Value, json};
use stado_sim::{Api, Instance, Vendor};

pub use self::catalogue::{
    CLOSED_GROUP, IMAGE, PRIVATE_SUBNET, REGION, SECURITY_GROUP, SUBNETS, ZONES,
};
pub use self::launch::ZONE_LABEL;
use self::wire::{Answer, Form, Protocol, Stop};
use crate::server::header_text;
use crate::{Dialect, Server};

pub const DIALECT: Dialect = Dialect {
    settings: || json!({"security_group": SECURITY_GROUP}),
    credential: |key| json!({"access_key_id": key, "secret_access_key": secret_of(key)}),
    ..Dialect::new(stado_aws::descriptor, stado_aws::build, serve)
};

/// The secret that goes with an access key id, which is the model's key.
pub fn secret_of(key: &str) -> String {
    format!("secret/{}+", key.chars().rev().collect::<String>())
}

/// Serves `vendor` to keys that may do everything.
pub fn serve(vendor: &Vendor) -> anyhow::Result<Server> {
    start(vendor, true)
}

/// Serves `vendor` to keys that may rent machines, but not read prices or touch quotas.
pub fn serve_with_few_rights(vendor: &Vendor) -> anyhow::Result<Server> {
    start(vendor, false)
}

/// Does what EC2 does when the guest of `machine` powers off.
pub fn power_off(vendor: &Vendor, machine: &Instance) {
    if machine.labels.contains_key(launch::TERMINATES_LABEL) {
        vendor.lose(&machine.id);
    } else {
        vendor.halt(&machine.id);
    }
}

struct Cloud {
    vendor: Vendor,
    all_rights: bool,
    /// The instances that EC2 ended for lack of stock, by id.
    failed_starts: Mutex<BTreeMap<String, Instance>>,
    /// With the account and region of each.
    quota_requests: Mutex<Vec<(String, String, Value)>>,
}

/// One signed request.
struct Call<'a> {
    cloud: &'a Cloud,
    api: Api,
    region: &'a str,
}

fn start(vendor: &Vendor, all_rights: bool) -> anyhow::Result<Server> {
    let cloud = Cloud {
        vendor: vendor.clone(),
        all_rights,
        failed_starts: Mutex::default(),
        quota_requests: Mutex::default(),
    };
    let server = Server::start(Router::new().route("/", post(handle)).with_state(Arc::new(cloud)))?;
    let vendor = vendor.clone();
    Ok(server.keeping(move || volumes::never_deleted(&vendor)))
}

async fn handle(State(cloud): State<Arc<Cloud>>, headers: HeaderMap, body: Bytes) -> Response {
    let is_ec2 = header_text(&headers, "host").starts_with("ec2.");
    let protocol = if is_ec2 { Protocol::Ec2 } else { Protocol::Json };
    let signer = match signature::verify(&headers, &body) {
        Ok(signer) => signer,
        Err(problem) => return protocol.bad_signature(problem),
    };
    let call = Call { cloud: &cloud, api: cloud.vendor.api(signer.key), region: signer.region };
    let answer = match protocol {
        Protocol::Ec2 => ec2(&call, &Form::parse(&body)).await,
        Protocol::Json => services::handle(&call, signer.service, &headers, &body),
    };
    answer.unwrap_or_else(|stop| match (stop, call.api.account()) {
        // A key that is not valid learns nothing else.
        (Stop::Refused(..), Err(rejection)) => protocol.stop(rejection.into()),
        (stop, _) => protocol.stop(stop),
    })
}

async fn ec2(call: &Call<'_>, form: &Form) -> Answer {
    if form.get("Version") != Some("2016-11-15") {
        return Err(Stop::bad("NoSuchVersion", "The version is not known."));
    }
    let action = form.required("Action")?;
    let content = match action {
        "RunInstances" => launch::run(call, form).await?,
        "DescribeInstances" => instances::describe(call, form).await?,
        "StartInstances" => instances::start(call, form).await?,
        "StopInstances" => instances::stop(call, form).await?,
        "TerminateInstances" => instances::terminate(call, form).await?,
        "DescribeVolumes" => volumes::describe(call, form)?,
        "DeleteVolume" => volumes::delete(call, form).await?,
        "DescribeInstanceTypeOfferings" => catalogue::offerings(call, form).await?,
        "DescribeSecurityGroups" => catalogue::groups(call, form)?,
        "DescribeSubnets" => catalogue::subnets(call, form)?,
        "DescribeImages" => catalogue::images(call, form)?,
        "DescribeSpotPriceHistory" => catalogue::spot_prices(call, form)?,
        _ => return Err(Stop::bad("InvalidAction", format!("There is no action {action}."))),
    };
    Ok(wire::xml_answer(action, &content))
}
