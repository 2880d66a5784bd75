//! What a rented machine is sent as the working folder.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};

use super::fixture::Fixture;
use crate::support::assert_contains;

#[test]
#[ignore = "needs root, unshare, ip and curl"]
fn links_modes_and_variables_work_on_a_machine() {
    let Some(fixture) = Fixture::booting() else { return };
    let folder = fixture.stado.working_folder();
    let shared = folder.with_file_name("shared");
    fs::create_dir(&shared).unwrap();
    fs::write(shared.join("util"), "shared\n").unwrap();
    fs::write(folder.join("key"), "own\n").unwrap();
    fs::set_permissions(folder.join("key"), Permissions::from_mode(0o600)).unwrap();
    fs::write(folder.join(".env"), "HF_TOKEN=hf_Marker0fTheJob\nSEED=7\n").unwrap();
    symlink("../shared", folder.join("shared")).unwrap();
    symlink(folder.join("key"), folder.join("absolute")).unwrap();

    let line = "cat shared/util absolute; readlink absolute; stat -c %a key; echo $HF_TOKEN $SEED";
    let run = fixture.stado.run(&["run", "--vram=24", "--env-file=.env", "--", line]).success();
    assert_eq!(run.stdout, "shared\nown\nkey\n600\n[redacted] 7\n");
    assert_contains(&run.stderr, "Following the link shared to ");
}
