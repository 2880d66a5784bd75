//! Which buckets and volumes a remote user may reach.

use std::net::TcpListener;

use serde_json::json;

use super::{remote_user, start_coordinator, token};
use crate::rented::fixture::Fixture;
use crate::support::assert_contains;

#[test]
fn a_remote_user_reaches_only_what_the_profile_allows_and_nothing_is_requested_for_the_rest() {
    let fixture = Fixture::new();
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let endpoint = format!("http://{}", server.local_addr().unwrap());
    fixture.set("data.s3.endpoint", &endpoint);
    let _coordinator = start_coordinator(&fixture.stado, fixture.address, "acting");
    let ana = remote_user(&[fixture.address], &token(&fixture.stado, "ana", "submit"));
    fixture.stado.json(&["queue", "pause"]);
    ana.json(&["submit", "--vram=24", "--", "true"]);
    fixture.set("data.allow_read", "s3://team/data");

    for wait in [&[][..], &["--after=b1"]] {
        for (flag, setting) in [
            ("--input=a=s3://team/database", "data.allow_read"),
            ("--mount=a=s3://other/data", "data.allow_read"),
            ("--output-to=s3://team/data", "data.allow_write"),
        ] {
            let submit = [&["submit", "--vram=24", flag], wait, &["--", "true"]].concat();
            assert_contains(&ana.refusal(&submit, ""), setting);
        }
    }
    ana.json(&["submit", "--vram=24", "--after=b1", "--input=a=s3://team/data/a", "--", "true"]);
    let web = format!("--input=a={endpoint}/file");
    let dry_run = ana.json(&["submit", "--dry-run", "--vram=24", &web, "--", "true"]);
    assert_eq!(
        dry_run["downloads"],
        json!([{"source": format!("{endpoint}/file"), "bytes": null}])
    );
    server.set_nonblocking(true).unwrap();
    assert!(server.accept().is_err() && fixture.vendor.history().is_empty());
}

#[test]
fn a_volume_is_its_creators_and_only_an_admin_also_reaches_it() {
    let fixture = Fixture::new();
    let _coordinator = start_coordinator(&fixture.stado, fixture.address, "acting");
    let user = |name, role| remote_user(&[fixture.address], &token(&fixture.stado, name, role));
    let [ana, bo, root] = [user("ana", "submit"), user("bo", "submit"), user("root", "admin")];
    for user in [&ana, &bo] {
        std::fs::write(user.working_folder().join("file"), "text").unwrap();
    }
    ana.json(&["volume", "put", "v", "file"]);

    assert_eq!(bo.json(&["volume", "ls"])["volumes"], json!([]));
    for args in [
        &["volume", "put", "v", "file"][..],
        &["volume", "get", "v", "out"],
        &["volume", "rm", "v"],
        &["submit", "--vram=24", "--input=a=volume:v", "--", "true"],
        &["submit", "--vram=24", "--mount=a=volume:v", "--", "true"],
    ] {
        assert_contains(&bo.run(args).stderr, "the volume v belongs to ana");
    }
    assert!(fixture.vendor.history().is_empty());
    assert_eq!(root.json(&["volume", "get", "v", "out"])["files"], 1);
    assert_eq!(fixture.stado.json(&["volume", "ls"])["volumes"][0]["user"], "ana");
}
