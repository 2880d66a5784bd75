//! The settings that name a database or a bucket.

use super::free_address;
use crate::rented::fixture::Fixture;
use crate::support::{Stado, assert_contains};

#[test]
fn a_secret_in_a_url_is_never_printed() {
    let mut stado = Stado::new();
    stado.force_sqlite();
    let nobody = free_address();
    let mut printed = Vec::new();
    for (setting, url) in [
        ("webhook.url", "https://hooks.example.com/T1/s3cret".to_owned()),
        ("database.url", format!("postgresql://me@{nobody}/db?password=s3cret")),
        ("database.url", format!("postgres://me:s3cret@{nobody}/db")),
    ] {
        printed.push(stado.run(&["config", "set", setting, &url]).success());
        printed.push(stado.run(&["--json", "config", "get", setting]).success());
    }
    for command in [&["config", "show"][..], &["status"], &["doctor"], &["coordinator"]] {
        printed.push(stado.run(command));
    }
    printed.push(stado.run(&["config", "set", "database.url", "mysql://me:s3cret@db/db"]));
    printed.push(stado.run(&["config", "set", "storage.url", "https://me:s3cret@host/bucket"]));
    assert!(!format!("{printed:?}").contains("s3cret"), "{printed:?}");
    let status = stado.run(&["status"]);
    assert_contains(&status.stderr, &format!("postgres://me:***@{nobody}/db could not be opened"));
    assert_eq!(status.code, Some(69));
}

#[test]
fn a_backend_and_a_url_that_disagree_are_refused_with_the_fix() {
    for (backend, url, words) in [
        (
            "s3",
            "",
            "the s3 backend needs a bucket; set storage.url to one, such as s3://NAME/stado",
        ),
        ("local", "s3://bucket", "it names a bucket; set storage.backend"),
        ("gcs", "s3://bucket", "the gcs backend takes a gs:// or https:// URL"),
        ("s3", "https://minio.example.com", "it names no bucket"),
        ("azure", "http://127.0.0.1:9/account", "it names no bucket"),
        ("s3", "http://minio.example.com/bucket", "plain HTTP is accepted on loopback only"),
        ("s3", "s3://bucket/a b", "write the bucket and its folder in letters"),
    ] {
        let mut stado = Stado::new();
        stado.env("WC_STORAGE_BACKEND", backend);
        stado.env("STADO_STORAGE_URL", url);
        assert_contains(&stado.refusal(&["config", "validate"], ""), words);
    }
}

#[test]
fn a_bucket_takes_its_key_from_the_credential_store_alone_and_no_job_may_have_it() {
    for backend in ["s3", "gcs", "azure"] {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let mut stado = Stado::new();
        let address = listener.local_addr().unwrap();
        stado.env("WC_STORAGE_BACKEND", backend);
        stado.env("STADO_STORAGE_URL", format!("http://{address}/account/bucket"));
        for variable in ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AZURE_STORAGE_ACCESS_KEY"] {
            stado.env(variable, "a2V5");
        }
        let fix = format!("`stado credentials item put --role storage-{backend} --type bundle`");
        assert_contains(&stado.run(&["doctor"]).stdout, &fix);
        assert!(listener.accept().is_err(), "{backend} was called without a key");
        stado.env("WC_AGENT_SKARBIEC_ROLES", format!("storage-{backend}"));
        assert_contains(&stado.refusal(&["config", "validate"], ""), "no job may be given");
    }
}

#[test]
fn switching_databases_is_refused_while_sqlite_holds_machines() {
    let mut fixture = Fixture::new();
    fixture.stado.force_sqlite();
    fixture.submit("true");
    let machine = fixture.launched(0);
    fixture.stado.json(&["coordinator", "stop"]);
    fixture.stado.env("STADO_DATABASE_URL", format!("postgres://{}/db", free_address()));
    assert_contains(
        &fixture.stado.run(&["coordinator"]).stderr,
        &format!("still has {}", machine.name),
    );
}
