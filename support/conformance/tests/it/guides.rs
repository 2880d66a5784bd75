//! What each vendor lists for its settings, and the SSH keys that it is given.

use std::sync::Arc;

use conformance::{Dialect, Server, dialects};
use serde_json::{Map, Value, json};
use stado_core::descriptor::{Boots, SettingKind};
use stado_core::gpu_cloud::LaunchRequest;
use stado_core::guide::{Guide, SshKey};
use stado_core::settings::ProviderSettings;
use stado_core::{ErrorKind, Result};

const PUBLIC_KEY: &str = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIGuide";

/// The first value of each list, which is the one that a person is offered.
const FIRST: &[(&str, &[(&str, &str)])] = &[
    ("crusoe", &[("location", "us-east1-a")]),
    (
        "cudo",
        &[
            ("data_center", "ca-montreal-3"),
            ("image_id", "ubuntu-2204-nvidia-535-docker-v20241017"),
        ],
    ),
    ("gcp", &[("regions", "us-central1")]),
    (
        "hyperstack",
        &[
            ("environment", conformance::hyperstack::ENVIRONMENT),
            ("image", conformance::hyperstack::IMAGE),
            ("key_name", "stado-test"),
        ],
    ),
    (
        "lambda",
        &[
            ("region", "us-east-1"),
            ("ssh_key_name", "stado-test"),
            ("image_family", "gpu-base-24-04"),
        ],
    ),
    ("latitude", &[("site", "DAL")]),
    ("oblivus", &[("location", "MON1")]),
    ("voltage-park", &[("location", conformance::voltage_park::LOCATION)]),
    ("vultr", &[("region", "ewr")]),
];

fn guide(dialect: &Dialect, server: &Server, key: &str, values: &Value) -> Box<dyn Guide> {
    let mut settings = ProviderSettings::default();
    settings.common = testkit::settings(&server.endpoint());
    settings.values.extend(values.as_object().unwrap().clone());
    let build = (dialect.descriptor)().guide.unwrap();
    build(&settings, Arc::new(dialect.credential_of(key).unwrap())).unwrap()
}

/// Asks for each setting in turn, knowing only those before it.
async fn first_values(dialect: &Dialect, server: &Server) -> Result<Vec<(&'static str, String)>> {
    let (accepted, mut known, mut firsts) = ((dialect.settings)(), json!({}), Vec::new());
    for setting in &(dialect.descriptor)().settings {
        let choices = guide(dialect, server, Dialect::KEY, &known).choices(setting.key).await?;
        if let Some(choices) = choices {
            let value = accepted[setting.key].as_str();
            assert!(value.is_none_or(|value| choices.lists(value)), "{value:?}: {choices:?}");
            firsts.push((setting.key, choices.values[0].value.clone()));
        }
        if let Some(value) = accepted.get(setting.key) {
            known[setting.key] = value.clone();
        }
    }
    Ok(firsts)
}

fn registered_key(dialect: &Dialect) -> Option<&'static str> {
    let mut settings = (dialect.descriptor)().settings.iter();
    settings.find(|setting| setting.ssh_key == Some(SshKey::Registered)).map(|setting| setting.key)
}

/// A server that has answered every call of the vendor's guide.
pub async fn guided(dialect: &Dialect) -> Server {
    let server = (dialect.serve)(&dialect.vendor().0).unwrap();
    first_values(dialect, &server).await.unwrap();
    if registered_key(dialect).is_some() {
        let guide = guide(dialect, &server, Dialect::KEY, &(dialect.settings)());
        guide.register_ssh_key("laptop", PUBLIC_KEY).await.unwrap();
    }
    server
}

fn with_guides() -> impl Iterator<Item = &'static Dialect> {
    dialects().into_iter().filter(|dialect| (dialect.descriptor)().guide.is_some())
}

#[tokio::test]
async fn each_list_holds_what_a_launch_accepts_with_the_most_useful_first() {
    let ids = Vec::from_iter(with_guides().map(|dialect| (dialect.descriptor)().id));
    assert_eq!(ids, Vec::from_iter(FIRST.iter().map(|(id, _)| *id)));
    for (dialect, (id, expected)) in with_guides().zip(FIRST) {
        let server = (dialect.serve)(&dialect.vendor().0).unwrap();
        let firsts = first_values(dialect, &server).await.unwrap();
        let firsts = Vec::from_iter(firsts.iter().map(|(key, value)| (*key, value.as_str())));
        assert_eq!(firsts, *expected, "{id}");
    }
}

#[tokio::test]
async fn a_list_that_cannot_be_read_is_an_error_and_never_empty() {
    for (dialect, (id, lists)) in with_guides().zip(FIRST) {
        let server = (dialect.serve)(&dialect.vendor().0).unwrap();
        server.damage(|status, _| (status, b"{}".into()));
        let guide = guide(dialect, &server, Dialect::KEY, &(dialect.settings)());
        for (key, _) in *lists {
            assert!(guide.choices(key).await.is_err(), "{id}.{key}");
        }
    }
}

#[tokio::test]
async fn a_list_that_depends_on_a_missing_setting_makes_no_call() {
    use conformance::{gcp, hyperstack, lambda};
    let cases = [
        (lambda::DIALECT, "image_family"),
        (hyperstack::DIALECT, "image"),
        (gcp::DIALECT, "regions"),
    ];
    for (dialect, key) in cases {
        let server = (dialect.serve)(&dialect.vendor().0).unwrap();
        let choices = guide(&dialect, &server, Dialect::KEY, &json!({})).choices(key).await;
        assert_eq!((choices.unwrap(), server.exchanges().len()), (None, 0), "{key}");
    }
}

#[tokio::test]
async fn a_key_is_registered_once_and_a_launch_accepts_it() {
    let mut registering = Vec::new();
    for (dialect, setting) in
        dialects().into_iter().filter_map(|it| Some((it, registered_key(it)?)))
    {
        let (vendor, descriptor) = (dialect.vendor().0, (dialect.descriptor)());
        let server = (dialect.serve)(&vendor).unwrap();
        let register = async |key, name, line: &str| {
            guide(dialect, &server, key, &(dialect.settings)()).register_ssh_key(name, line).await
        };
        let refused = register("stranger", "laptop", PUBLIC_KEY).await.unwrap_err();
        assert_eq!(refused.kind(), ErrorKind::CredentialRefused, "{refused}");
        let value = register(Dialect::KEY, "laptop", PUBLIC_KEY).await.unwrap();
        let again = register(Dialect::KEY, "other", &format!("{PUBLIC_KEY} me@laptop")).await;
        assert_eq!(again.unwrap(), value);

        let request = LaunchRequest::new("worker", descriptor.offers[0].clone());
        let launch = async |value: &str| {
            let settings = Map::from_iter([(setting.to_owned(), json!(value))]);
            let provider = dialect.connect(&server, Dialect::KEY, settings.into()).unwrap();
            provider.cloud.launch(&request, None).await
        };
        assert_eq!(launch("ssh_9").await.unwrap_err().kind(), ErrorKind::InvalidConfig);
        launch(&value).await.unwrap();
        registering.push(descriptor.id);
    }
    assert_eq!(registering, ["hyperstack", "lambda", "latitude", "vultr"]);
}

#[test]
fn an_adapter_takes_what_is_proposed_and_container_vendors_propose_pytorch() {
    for dialect in dialects() {
        let (descriptor, mut proposed) = ((dialect.descriptor)(), json!({}));
        for setting in &descriptor.settings {
            let Some(text) = setting.proposal else { continue };
            proposed[setting.key] = match setting.kind {
                SettingKind::Count => json!(text.parse::<u32>().unwrap()),
                SettingKind::List => text.split(',').collect(),
                _ => json!(text),
            };
        }
        let is_pytorch = proposed["image"].as_str().is_some_and(|it| it.starts_with("pytorch/"));
        assert_eq!(is_pytorch, descriptor.boots == Boots::Container, "{}", descriptor.id);
        let server = (dialect.serve)(&dialect.vendor().0).unwrap();
        dialect.connect(&server, Dialect::KEY, proposed).unwrap();
    }
}
