//! The user data of the vendors whose machines boot with cloud-init.

use conformance::Dialect;
use conformance::cloud_init::CloudConfig;
use serde_json::json;
use stado_core::gpu_cloud::{Launch, LaunchRequest};
use stado_core::{Need, Offer};

const KEY: &str = "ssh-ed25519 AAAAC3 stado";
const VENDORS: [&str; 9] =
    ["aws", "azure", "hyperstack", "lambda", "latitude", "nebius", "oracle", "scaleway", "vultr"];

fn request(offer: Offer, script: &str) -> LaunchRequest {
    let mut request = LaunchRequest::new("worker", offer);
    request.script = Some(script.to_owned());
    request.ssh_public_key = Some(KEY.to_owned());
    request
}

async fn user_data_sent_to(dialect: &Dialect, script: &str) -> Option<String> {
    let (vendor, _) = dialect.vendor();
    let server = (dialect.serve)(&vendor).unwrap();
    let cloud = dialect.connect(&server, Dialect::KEY, json!({})).unwrap().cloud;
    let request = request(cloud.offers(&Need::default()).await.unwrap().remove(0), script);
    if let Launch::Pending(machine) = cloud.launch(&request, None).await.unwrap() {
        cloud.launch(&request, Some(&machine)).await.unwrap();
    }
    vendor.machines().remove(0).user_data
}

#[tokio::test]
async fn each_gets_a_mapping_that_runs_the_script_and_installs_the_key() {
    let script = format!("#!/bin/sh\n{}", "echo \"$HOME\" \\\n".repeat(300));
    for id in VENDORS {
        let dialects = conformance::dialects();
        let dialect = dialects.iter().find(|it| (it.descriptor)().id == id).unwrap();
        let sent = CloudConfig::parse(&user_data_sent_to(dialect, &script).await.unwrap()).unwrap();
        assert_eq!(sent.script(), Some(&*script), "{id}");
        assert_eq!(sent.ssh_authorized_keys, [KEY], "{id}");
        assert!(sent.write_files.iter().all(|file| file.permissions == "0700"), "{id}");
        let logs_in_as_root = (dialect.descriptor)().ssh_user == "root";
        assert_eq!(sent.disable_root, logs_in_as_root.then_some(false), "{id}");
    }
}

#[test]
fn any_text_survives_and_a_second_header_does_no_harm() {
    let every_kind: String =
        ('\0'..='\u{17f}').chain("\u{2028}\u{feff}\u{ffff}🚀".chars()).collect();
    for script in ["", "  indented\n\n\n", "no", "0700", "a: b\n---\n# c\r\n\t", &every_kind] {
        let request = request(Offer::cpu("any"), script);
        let text = stado_core::cloud_config::CloudConfig::new(&request, "ubuntu").text().unwrap();
        assert!(text.is_ascii());
        for text in [format!("#cloud-config\n{text}"), text] {
            assert_eq!(CloudConfig::parse(&text).unwrap().script(), Some(script));
        }
    }
}
