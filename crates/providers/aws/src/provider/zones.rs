//! The zones that machines can be rented in: a subnet each, and the types that each sells.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use futures_util::future::try_join;
use stado_core::prelude::*;

use crate::provider::calls::{Action, Form};
use crate::{Aws, descriptor};

const GROUP: Action = Action::new("read security group", "ec2:DescribeSecurityGroups");
const SUBNETS: Action = Action::new("list subnets", "ec2:DescribeSubnets");
const OFFERINGS: Action = Action::new("list instance types", "ec2:DescribeInstanceTypeOfferings");

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Group {
    vpc_id: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Subnet {
    subnet_id: String,
    availability_zone: String,
    #[serde(default)]
    map_public_ip_on_launch: String,
    #[serde(default)]
    available_ip_address_count: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Offering {
    instance_type: String,
    location: String,
}

#[derive(Clone)]
pub(crate) struct Zone {
    pub(crate) name: String,
    pub(crate) subnet_id: String,
    pub(crate) types: BTreeSet<String>,
}

impl Aws {
    /// The usable zones, in order of preference.
    pub(crate) async fn zones(&self) -> Result<Vec<Zone>> {
        self.zones.get(self.read_zones()).await
    }

    async fn read_zones(&self) -> Result<Vec<Zone>> {
        let form = Form::new("LocationType", "availability-zone")
            .filter("instance-type", self.offers.iter().map(|offer| &offer.instance_type));
        let (subnets, offerings) =
            try_join(self.subnets(), self.all::<Offering>(&OFFERINGS, form)).await?;
        let zone = |subnet: Subnet| {
            let sold = offerings.iter().filter(|it| it.location == subnet.availability_zone);
            let types = sold.map(|offering| offering.instance_type.clone()).collect();
            Zone { name: subnet.availability_zone, subnet_id: subnet.subnet_id, types }
        };
        Ok(subnets.into_iter().map(zone).collect())
    }

    /// Chooses one subnet in each zone, from the security group's VPC.
    async fn subnets(&self) -> Result<Vec<Subnet>> {
        let group = &self.config.security_group;
        let groups = self.all::<Group>(&GROUP, Form::new("GroupId.1", group)).await?;
        let Some(Group { vpc_id: vpc }) = groups.into_iter().next() else {
            let problem = format!("there is no security group {group}; check aws.security_group");
            return Err(descriptor().invalid_config(problem));
        };
        let subnets =
            self.all::<Subnet>(&SUBNETS, Form::default().filter("vpc-id", [&vpc])).await?;
        if subnets.is_empty() {
            let problem =
                format!("{vpc}, the VPC of aws.security_group, has no subnet; create one");
            return Err(descriptor().invalid_config(problem));
        }
        match &self.config.subnet_ids[..] {
            [] => Ok(best_of_each_zone(subnets)),
            ids => configured_subnets(subnets, ids, &vpc),
        }
    }
}

/// A subnet that assigns public addresses is assumed to route to the internet. If the VPC has such
/// subnets, the others are assumed not to.
fn best_of_each_zone(mut subnets: Vec<Subnet>) -> Vec<Subnet> {
    let is_public = |subnet: &Subnet| subnet.map_public_ip_on_launch == "true";
    if subnets.iter().any(is_public) {
        subnets.retain(is_public);
    }
    subnets.sort_by_key(|subnet| {
        let free: u64 = subnet.available_ip_address_count.parse().unwrap_or_default();
        (subnet.availability_zone.clone(), Reverse(free))
    });
    subnets.dedup_by(|a, b| a.availability_zone == b.availability_zone);
    subnets
}

fn configured_subnets(mut subnets: Vec<Subnet>, ids: &[String], vpc: &str) -> Result<Vec<Subnet>> {
    let mut chosen: Vec<Subnet> = Vec::new();
    for id in ids {
        if chosen.iter().any(|subnet| subnet.subnet_id == *id) {
            continue;
        }
        let index = subnets.iter().position(|subnet| subnet.subnet_id == *id).ok_or_else(|| {
            descriptor().invalid_config(format!(
                "{id} is not a subnet of {vpc}, the VPC of aws.security_group; check aws.subnet_ids"
            ))
        })?;
        let subnet = subnets.swap_remove(index);
        let zone = &subnet.availability_zone;
        if chosen.iter().any(|other| other.availability_zone == *zone) {
            let problem = format!("aws.subnet_ids names two subnets in {zone}; keep one of them");
            return Err(descriptor().invalid_config(problem));
        }
        chosen.push(subnet);
    }
    Ok(chosen)
}
