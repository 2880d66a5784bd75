//! The settings and roles for data outside Stado.

use std::time::Duration;

use serde_json::json;
use stado_config::is_credential_variable;

use crate::support::{Fixture, assert_refused};

#[test]
fn remote_users_are_allowed_nothing_by_default() {
    let data = Fixture::new().load().unwrap().data;
    assert!(data.allow_read.is_empty() && data.allow_write.is_empty());
    assert_eq!(data.url_lifetime, Duration::from_mins(15));
}

#[test]
fn a_list_keeps_a_space_in_a_folder_and_a_variable_is_split() {
    let file = json!({"data": {"allow_read": ["s3://bucket/my data", "hf://org/model"]}});
    let fixture = Fixture::with_file(file.to_string());
    let data = fixture.env(&[("STADO_DATA_ALLOW_WRITE", "s3://a/x, gs://b")]).load().unwrap().data;
    assert_eq!(json!(data.allow_read), file["data"]["allow_read"]);
    assert_eq!(json!(data.allow_write), json!(["s3://a/x", "gs://b"]));
}

#[test]
fn a_bad_value_is_refused_with_its_fix() {
    for (variable, value, fix) in [
        ("STADO_DATA_ALLOW_READ", "https://example.com/a", "a list of buckets and repositories"),
        ("STADO_DATA_ALLOW_READ", "s3://bucket/my data", "a list of buckets and repositories"),
        ("STADO_DATA_ALLOW_READ", "s3://bucket/../a", "`..`"),
        ("STADO_DATA_ALLOW_WRITE", "hf://org/model", "a list of buckets,"),
        ("STADO_DATA_URL_LIFETIME", "500ms", "from 1s to 7d"),
        ("STADO_DATA_URL_LIFETIME", "8d", "from 1s to 7d"),
        ("STADO_DATA_S3_ENDPOINT", "http://example.com", "use https"),
    ] {
        assert_refused(Fixture::new().env(&[(variable, value)]).load(), &[variable, fix]);
    }
}

#[test]
fn no_job_is_given_a_key_for_data() {
    let with_role = |role| Fixture::new().env(&[("WC_AGENT_SKARBIEC_ROLES", role)]).load();
    for role in ["data-s3", "data_gcs", "data-azure", "Data-HuggingFace"] {
        assert_refused(with_role(role), &["no job may be given"]);
    }
    assert!(with_role("data-warehouse").is_ok());
    for variable in ["DATA_S3_SECRET_ACCESS_KEY", "DATA_HUGGINGFACE_TOKEN"] {
        assert!(is_credential_variable(variable, Fixture::new().source().registry), "{variable}");
    }
}
