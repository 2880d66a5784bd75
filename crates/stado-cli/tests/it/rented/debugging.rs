//! The steps of a rental, and logging in to a failed job on the machine that is kept for it.

use super::fixture::Fixture;
use crate::support::{assert_contains, wait_until};

/// Installs a minimal `sudo -n`, like the one that a vendor's image gives its account.
const INSTALL_SUDO: &str = r#"cc -x c -o /usr/local/bin/sudo - <<'C' && chmod 4755 /usr/local/bin/sudo
#include <unistd.h>
int main(int count, char **words) { return setgid(0) || setuid(0) || execvp(words[2], words + 2); }
C"#;

#[test]
#[ignore = "needs root, unshare, ip, curl, sshd and cc"]
fn a_failed_jobs_machine_is_kept_even_under_rm_and_ssh_enters_the_job_as_root() {
    let Some(fixture) = Fixture::booting() else { return };
    std::fs::write(fixture.stado.working_folder().join("data"), "sent\n").unwrap();
    let flags = ["--rm", "--vram=24", "--keep-on-failure=1h", "--setup=echo made >file"];
    let run = fixture.stado.spawn(&[&["run"], &flags[..], &["--", "echo boom; exit 3"]].concat());
    let run = run.finish();
    assert_eq!(run.code, Some(3), "{run:?}");
    let name = fixture.machine(0).instance().name.clone();
    let mut rest = run.stderr.as_str();
    for step in [
        "renting ",
        " an hour [",
        &format!("booting {name} ["),
        &format!("b1.0: running on {name} (lambda) ["),
        "`stado ssh b1.0` opens the failed job's folder for ",
        &format!("{name} is kept for "),
        &format!(" an hour; `stado instances release {name}` ends that\n"),
        "b1.0 failed (exit code 3) after ",
    ] {
        assert_contains(rest, step);
        rest = rest.split_once(step).unwrap().1;
    }

    let ssh = |line| fixture.stado.run(&["ssh", "b1", "--", line]);
    wait_until("its address is listed", || ssh("true").code == Some(0));
    let plain = ssh("id -un");
    assert_eq!(plain.stdout, "ubuntu\n");
    assert_contains(&plain.stderr, "this account has no sudo");
    fixture.machine(0).run(INSTALL_SUDO).unwrap();
    let inside = ssh("id -un; cat data file; echo $STADO_JOB_ID $CUDA_VISIBLE_DEVICES").success();
    assert_eq!((&*inside.stdout, &*inside.stderr), ("root\nsent\nmade\nb1.0 0\n", ""));

    fixture.stado.run(&["instances", "release", &name, "--yes"]).success();
    assert_eq!(fixture.billed(), [""; 0]);
}
