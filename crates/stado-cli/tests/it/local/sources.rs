//! How `--input`, `--mount` and `--output-to` are read, checked and shown.

use serde_json::json;

use super::{gate, local, write};
use crate::support::assert_contains;

#[test]
fn a_waiting_batch_shows_its_sources_mounts_and_bucket() {
    let stado = local();
    write(&stado.working_folder().join("volume:x/file"), "local");
    stado.run(&["submit", "--no-workdir", "--", &gate(&stado)]).success();
    let job = "command = 'true'\ninput = { a = 'results:b1', b = './volume:x' }\n\
               [mount]\n'./data/' = 'volume:old'\n'~/.cache' = 'volume:cache'\n'/mnt/x' = './volume:x'";
    write(&stado.working_folder().join("job.toml"), job);
    stado.run(&["submit", "-f", "job.toml", "--mount", "data=volume:new"]).success();

    let batch = stado.json(&["status", "b2"])["batches"][0].take();
    assert_eq!((&batch["after"], &batch["inputs"]), (&json!(["b1"]), &json!(["a", "b"])));
    assert_eq!(batch["input_sources"], json!({"a": "results:b1"}));
    let mounts = json!({"data": "volume:new", "~/.cache": "volume:cache", "/mnt/x": null});
    assert_eq!(batch["mounts"], mounts);
    let status = stado.run(&["status", "b2"]).stdout;
    assert_contains(&status, "after b1\ninput a: results:b1\nmount /mnt/x: uploaded\n");
    stado.run(&["cancel", "b1"]).success();
}

#[test]
fn a_wrong_source_or_mount_is_refused_before_anything_starts() {
    let stado = local();
    let cases: [(&[&str], &str); 12] = [
        (&["--input=a=ftp://example.com/x"], "ftp://"),
        (&["--input=a=volume:../x"], "cannot name a volume"),
        (&["--input=a=volume:x", "--input=a=."], "--input a: the name is given twice"),
        (&["--mount=data"], "write PATH=SOURCE"),
        (&["--mount=../data=volume:x"], "contains `..`"),
        (&["--mount=.=volume:x"], "is the whole working folder"),
        (&["--mount=~=volume:x"], "is the whole home folder"),
        (&["--mount=a=volume:x", "--mount=./a/=volume:y"], "\"a\" is given twice"),
        (&["--mount=/a=volume:x", "--mount=/a/b=volume:y"], "is inside the mount"),
        (&["--mount=a=volume:x", "--checkpoint=a/b"], "overlaps --checkpoint"),
        (&["--mount=a=gone"], "--mount a: cannot read gone"),
        (&["--output-to=https://example.com/x"], "only to a bucket"),
    ];
    for (flags, words) in cases {
        let refused = stado.run(&[&["submit"], flags, &["--", "true"]].concat());
        assert_ne!(refused.code, Some(0));
        assert_contains(&refused.stderr, words);
    }
    assert!(!stado.home().exists());
}

#[test]
fn a_mount_under_this_computers_home_is_taken_for_a_tilde_that_the_shell_expanded() {
    let mut stado = local();
    stado.env("HOME", "/home/ana");
    let dry_run = stado.run(&["submit", "--dry-run", "--mount=/home/ana/.cache=.", "--", "true"]);
    assert_contains(&dry_run.success().stderr, "quote it, as in --mount '~/.cache=");
}
