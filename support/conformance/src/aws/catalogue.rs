//! What an account has before it launches: a VPC, images, and types with their Spot prices.

use jiff::SignedDuration;
use serde_json::{Value, json};

use super::Call;
use super::wire::{Answer, Form, Stop};

/// The one region with a VPC or a machine.
pub const REGION: &str = "us-east-1";
/// The last sells no GPUs.
pub const ZONES: [&str; 3] = ["us-east-1a", "us-east-1b", "us-east-1c"];
/// The public subnet of each zone.
pub const SUBNETS: [&str; 3] = ["subnet-0a", "subnet-0b", "subnet-0c"];
/// In the first zone, with no route to the internet.
pub const PRIVATE_SUBNET: &str = "subnet-0d";
/// It lets SSH in.
pub const SECURITY_GROUP: &str = "sg-0123456789abcdef0";
/// It lets nothing in.
pub const CLOSED_GROUP: &str = "sg-0c105ed";
/// The newest Deep Learning Base image.
pub const IMAGE: &str = "ami-0d1";

pub(super) const IMAGES: [(&str, &str); 2] = [(IMAGE, "2026-11-20"), ("ami-0d0", "2026-03-02")];
pub(super) const ROOT_DEVICE: &str = "/dev/sda1";
pub(super) const SNAPSHOT_GIB: u64 = 75;
pub(super) const GPU_ZONES: [&str; 2] = [ZONES[0], ZONES[1]];

const VPC: &str = "vpc-01";
const PUBLISHER: &str = "898082745236";

pub(super) fn zone_of(subnet: &str) -> Answer<&'static str> {
    let mut known = SUBNETS.into_iter().zip(ZONES).chain([(PRIVATE_SUBNET, ZONES[0])]);
    let zone = known.find_map(|(id, zone)| (id == subnet).then_some(zone));
    zone.ok_or_else(|| Stop::bad("InvalidSubnetID.NotFound", format!("No subnet is {subnet}.")))
}

pub(super) fn check_group(call: &Call, id: &str) -> Answer<()> {
    if call.region == REGION && [SECURITY_GROUP, CLOSED_GROUP].contains(&id) {
        return Ok(());
    }
    Err(Stop::bad("InvalidGroup.NotFound", format!("No security group is {id}.")))
}

pub(super) fn check_image(id: &str) -> Answer<()> {
    if IMAGES.iter().any(|(known, _)| *known == id) {
        return Ok(());
    }
    Err(Stop::bad("InvalidAMIID.NotFound", format!("No image is {id}.")))
}

pub(super) fn groups(call: &Call, form: &Form) -> Answer<Value> {
    call.api.account()?;
    let group = |id| check_group(call, id).map(|()| json!({"groupId": id, "vpcId": VPC}));
    let groups = form.list("GroupId").into_iter().map(group).collect::<Answer<_>>()?;
    form.page("securityGroupInfo", groups)
}

pub(super) fn subnets(call: &Call, form: &Form) -> Answer<Value> {
    call.api.account()?;
    let subnet = |id| {
        Ok(json!({
            "subnetId": id,
            "vpcId": VPC,
            "state": "available",
            "availabilityZone": zone_of(id)?,
            "mapPublicIpOnLaunch": id != PRIVATE_SUBNET,
            "availableIpAddressCount": if id == PRIVATE_SUBNET { 8187 } else { 251 },
        }))
    };
    let ids = [PRIVATE_SUBNET].into_iter().chain(SUBNETS.into_iter().rev());
    let subnets = ids.map(subnet).collect::<Answer<_>>()?;
    form.page("subnetSet", form.filtered(subnets, &[("vpc-id", "vpcId")])?)
}

pub(super) fn images(call: &Call, form: &Form) -> Answer<Value> {
    call.api.account()?;
    let (ids, owners) = (form.list("ImageId"), form.list("Owner"));
    ids.iter().try_for_each(|id| check_image(id))?;
    let image = |(id, day): (&str, &str)| {
        let ebs = json!({"volumeSize": SNAPSHOT_GIB, "deleteOnTermination": false});
        json!({
            "imageId": id,
            "imageState": "available",
            "imageOwnerId": PUBLISHER,
            "name": format!("Deep Learning Base OSS Nvidia Driver GPU AMI (Ubuntu 22.04) {day}"),
            "creationDate": format!("{day}T00:00:00.000Z"),
            "rootDeviceName": ROOT_DEVICE,
            "blockDeviceMapping": [
                {"deviceName": "/dev/sdb", "virtualName": "ephemeral0"},
                {"deviceName": ROOT_DEVICE, "ebs": ebs},
            ],
        })
    };
    let asked =
        IMAGES.into_iter().filter(|(id, _)| ids.contains(id) || owners.contains(&PUBLISHER));
    form.page("imagesSet", form.filtered(asked.map(image).collect(), &[("name", "name")])?)
}

pub(super) async fn offerings(call: &Call<'_>, form: &Form) -> Answer<Value> {
    let by_zone = form.get("LocationType") == Some("availability-zone");
    let places: &[&str] = if by_zone { &GPU_ZONES } else { &[REGION] };
    let offers = call.api.offers().await?;
    let offerings = offers.iter().flat_map(|offer| {
        places.iter().map(|place| json!({"instanceType": offer.instance_type, "location": place}))
    });
    let offerings = form.filtered(offerings.collect(), &[("instance-type", "instanceType")])?;
    form.page("instanceTypeOfferingSet", offerings)
}

/// 40% of the price on demand in the first zone, and half in the second. Each was 90% a day ago.
pub(super) fn spot_prices(call: &Call, form: &Form) -> Answer<Value> {
    call.api.account()?;
    if !call.cloud.all_rights {
        let words = "You are not authorized to perform this operation.";
        return Err(Stop::Refused(403, "UnauthorizedOperation", words.to_owned()));
    }
    let (types, vendor) = (form.list("InstanceType"), &call.cloud.vendor);
    let mut history = Vec::new();
    for offer in vendor.catalogue().iter().filter(|offer| types.contains(&&*offer.instance_type)) {
        for (zone, latest) in GPU_ZONES.into_iter().zip([0.4, 0.5]) {
            history.extend([(latest, 1), (0.9, 24)].map(|(share, hours_ago)| {
                let price = offer.price.unwrap_or_default().as_dollars() * share;
                json!({
                    "instanceType": offer.instance_type,
                    "productDescription": "Linux/UNIX",
                    "availabilityZone": zone,
                    "spotPrice": format!("{price:.6}"),
                    "timestamp": format!("{:.3}", vendor.now() - SignedDuration::from_hours(hours_ago)),
                })
            }));
        }
    }
    form.page("spotPriceHistorySet", history)
}
