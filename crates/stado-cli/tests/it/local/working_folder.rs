//! What is sent as the working folder.

use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, PermissionsExt, symlink};
use std::path::Path;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, UNIX_EPOCH};

use super::{local, shared, write, write_program};
use crate::support::{Finished, Stado, assert_contains, write_random_bytes};

const LIST: &str = "find . ! -type d | cut -c3- | LC_ALL=C sort | tr '\\n' ' '";

/// Each file holds its own name.
fn write_all(folder: &Path, names: &str) {
    for name in names.split_whitespace() {
        write(&folder.join(name), &format!("{name}\n"));
    }
}

fn link(path: &Path, target: impl AsRef<Path>) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    symlink(target, path).unwrap();
}

#[track_caller]
fn run(stado: &Stado, flags: &[&str], line: &str) -> Finished {
    stado.run(&[&["run"], flags, &["--", line]].concat()).success()
}

#[track_caller]
fn refusal(stado: &Stado, flags: &[&str]) -> String {
    let refused = stado.run(&[&["submit"], flags, &["--", "true"]].concat());
    assert_eq!(refused.code, Some(1), "{refused:?}");
    refused.stderr
}

#[track_caller]
fn git(folder: &Path, line: &str) {
    let settings = ["user.name=t", "user.email=t@example.com", "protocol.file.allow=always"];
    let output = Command::new("git")
        .envs([("GIT_CONFIG_GLOBAL", "/dev/null"), ("GIT_CONFIG_NOSYSTEM", "1")])
        .args(settings.iter().flat_map(|setting| ["-c", setting]))
        .args(line.split(' '))
        .current_dir(folder)
        .output()
        .unwrap();
    assert!(output.status.success(), "{line}: {output:?}");
}

#[test]
#[ignore = "needs git"]
fn files_tracked_by_git_are_sent_even_if_ignored() {
    let stado = local();
    let folder = stado.working_folder();
    write_all(&folder, "pkg/logging.py configs/base.json logs/README big.json .env.example");
    git(&folder, "init");
    git(&folder, "add .");
    write_all(&folder, "logs/run.txt other.json mine.txt new.py");
    write(&folder.join(".gitignore"), "log*\n*.json\n");
    write(&folder.join(".stadoignore"), "big.json\n");
    write(&folder.join(".git/info/exclude"), "mine.txt\n");
    let monitor = shared(&stado, "monitor");
    let mark = shared(&stado, "ran");
    write_program(&monitor, &format!("touch '{}'", mark.display()));
    git(&folder, &format!("config core.fsmonitor {}", monitor.display()));

    let sent = ".gitignore .stadoignore configs/base.json logs/README new.py pkg/logging.py ";
    assert_eq!(run(&stado, &[], LIST).stdout, sent);
    assert_eq!(run(&stado, &["--workdir=pkg"], LIST).stdout, "logging.py ");
    assert!(!mark.exists());
}

#[test]
#[ignore = "needs git"]
fn submodules_worktrees_and_linked_folders_keep_what_git_tracks() {
    let stado = local();
    let [library, main] = ["library", "main"].map(|name| shared(&stado, name));
    for (folder, names) in [(&library, "logging.py"), (&main, "app/log.py common/login.py")] {
        write_all(folder, names);
        write(&folder.join(".gitignore"), "log*\nvendor/\n");
        git(folder, "init");
        git(folder, "add -f .");
        git(folder, "commit -m first");
    }
    git(&main, "worktree add ../tree");
    let tree = shared(&stado, "tree");
    git(&tree, &format!("submodule add -f {} app/vendor/library", library.display()));
    write(&main.join(".git/info/exclude"), "mine.txt\n");
    write_all(&tree, "app/mine.txt app/vendor/junk app/vendor/library/log.txt common/log.txt");
    link(&tree.join("app/common"), "../common");

    let sent = "common/login.py log.py vendor/library/.gitignore vendor/library/logging.py ";
    assert_eq!(run(&stado, &["--workdir=../tree/app"], LIST).stdout, sent);
}

#[test]
fn a_submit_says_when_git_cannot_tell_what_it_tracks() {
    let stado = local();
    write_all(&stado.working_folder(), ".git/index a.log a.py");
    write(&stado.working_folder().join(".gitignore"), "*.log");
    let run = run(&stado, &[], LIST);
    assert_eq!(run.stdout, ".gitignore a.py ");
    assert_contains(&run.stderr, "Cannot tell which files git tracks in ");
}

#[test]
fn a_folder_that_its_repository_ignores_entirely_is_sent() {
    let stado = local();
    let folder = stado.working_folder();
    write_all(&folder, ".git/HEAD job/a.py job/sub/b.txt job/a.key");
    for (rules, rule) in [("*", "*"), ("job/**", "job/**"), ("*\n!*.py", "*")] {
        write(&folder.join(".gitignore"), &format!("{rules}\n*.key"));
        let run = run(&stado, &["--workdir=job"], LIST);
        assert_eq!(run.stdout, "a.py sub/b.txt ");
        assert_contains(&run.stderr, &format!("although `{rule}` in "));
    }

    // These files hold the ignore rules.
    write(&folder.join(".gitignore"), "*\n!*/\n!*.py");
    assert_eq!(run(&stado, &["--workdir=job"], LIST).stdout, "a.py ");
    write(&folder.join(".gitignore"), "*.*");
    let emptied = run(&stado, &["--workdir=job"], LIST);
    assert_eq!(emptied.stdout, "");
    assert_contains(&emptied.stderr, "Every file of the working folder is ignored, ");
    assert_contains(&emptied.stderr, "`*.*` in ");
}

#[test]
fn a_link_within_the_folder_is_sent_as_a_link() {
    let stado = local();
    let folder = stado.working_folder();
    write_all(&folder, "runs/3/model secret.txt");
    write(&folder.join(".stadoignore"), "secret.txt");
    link(&folder.join("latest"), "runs/3");
    link(&folder.join("sub/chain"), "../latest/model");
    link(&folder.join("sub/absolute"), folder.join("latest"));
    link(&folder.join("around"), "../work/runs");
    link(&folder.join("later"), folder.join("outputs/model"));
    link(&folder.join("sub/top"), &folder);
    link(&folder.join("circle"), "circle");
    link(&folder.join("ignored"), "secret.txt");

    let line = "readlink latest sub/chain sub/absolute around later sub/top circle
        cat sub/absolute/model; test ! -e ignored";
    let run = run(&stado, &[], line);
    let texts = "runs/3\n../latest/model\n../latest\nruns\noutputs/model\n..\ncircle\n";
    assert_eq!(run.stdout, format!("{texts}runs/3/model\n"));
    assert_contains(&run.stderr, "The link ignored leads to secret.txt, which is not sent.");
    assert_eq!(run.stderr.matches(" link ").count(), 1, "{}", run.stderr);
}

#[test]
fn a_link_out_of_the_folder_is_followed_and_reported() {
    let stado = local();
    let folder = stado.working_folder();
    let outside = shared(&stado, "outside");
    write_all(&outside, "lib/a.py lib/.env lib/.git/HEAD lib/skip.tmp far/b.py single ignored/big");
    write(&folder.join(".stadoignore"), "*.tmp\ndata/");
    link(&folder.join("a"), "../outside/lib");
    link(&folder.join("again"), outside.join("lib"));
    link(&folder.join("data"), "../outside/ignored");
    link(&folder.join("file"), "../outside/hop");
    link(&folder.join("gone"), "/no/such/data");
    link(&folder.join("null"), "/dev/null");
    link(&outside.join("hop"), "single");
    link(&outside.join("lib/far"), "../far");
    link(&outside.join("far/circle"), "../lib");
    link(&outside.join("far/back"), &folder);

    let line =
        format!("cat again/a.py a/far/circle/far/b.py a/far/back/file; readlink gone null; {LIST}");
    let run = run(&stado, &[], &line);
    let sent = ".stadoignore a/a.py a/far/b.py a/far/back a/far/circle again file gone null ";
    assert_eq!(run.stdout, format!("lib/a.py\nfar/b.py\nsingle\n/no/such/data\n/dev/null\n{sent}"));
    let outside = outside.canonicalize().unwrap();
    for (name, target) in [("a", "lib"), ("a/far", "far"), ("file", "single")] {
        let target = outside.join(target);
        assert_contains(
            &run.stderr,
            &format!("Following the link {name} to {}.", target.display()),
        );
    }
    assert_contains(&run.stderr, "The link gone leads to /no/such/data, which cannot be found");
}

#[test]
fn a_link_to_a_folder_above_sends_neither_the_working_folder_again_nor_stados_home() {
    let stado = local();
    write_all(&stado.working_folder(), "a.py ../beside");
    link(&stado.working_folder().join("up"), "..");
    let run = run(&stado, &[], &format!("cat up/work/a.py; {LIST}"));
    assert_eq!(run.stdout, "a.py\na.py up/beside up/work ");
}

#[test]
fn a_links_target_counts_towards_the_size_limit() {
    let stado = local();
    write_random_bytes(&shared(&stado, "set/large"), 3, 1);
    link(&stado.working_folder().join("data"), "../set");
    let message = refusal(&stado, &["--max-workdir=2MB"]);
    assert_contains(&message, "data/large (3 MB)");
    assert_contains(&message, "The link \"data\" counts for all that it leads to");
}

#[test]
fn a_link_into_the_hidden_part_of_the_home_is_refused() {
    let mut stado = local();
    let home = shared(&stado, "user");
    stado.env("HOME", &home);
    write_all(&home, ".ssh/id .netrc dotfiles/aws/key open/file");
    link(&home.join(".aws"), "dotfiles/aws");
    link(&home.join("open/deep"), "../.ssh/id");
    link(&shared(&stado, "hop"), home.join(".ssh"));
    let keys = stado.working_folder().join("keys");
    for target in [".ssh", ".ssh/id", ".netrc", ".aws/key", "open", "../hop/id", "", ".."] {
        link(&keys, home.join(target));
        assert_contains(&refusal(&stado, &[]), "hidden files of your home are never sent");
        fs::remove_file(&keys).unwrap();
    }

    link(&keys, home.join(".ssh"));
    write(&stado.working_folder().join(".stadoignore"), "keys");
    assert_eq!(run(&stado, &[], LIST).stdout, ".stadoignore ");

    // A project that is itself in a hidden folder keeps its own links.
    write_all(&home, ".src/project/a.py");
    link(&home.join(".src/project/b.py"), home.join(".src/project/a.py"));
    assert_eq!(run(&stado, &["--workdir=../user/.src/project"], LIST).stdout, "a.py b.py ");
}

#[test]
fn a_link_brings_in_no_env_file_repository_input_or_interpreter() {
    let mut stado = local();
    let folder = stado.working_folder();
    let home = shared(&stado, "user");
    stado.env("HOME", &home);
    write_all(&home, "project/.env project/.git/config .cache/set/a .pyenv/python");
    write_all(&folder, "venv/pyvenv.cfg");
    link(&folder.join("settings"), home.join("project/.env"));
    link(&folder.join("config"), home.join("project/.git/config"));
    link(&folder.join("state"), stado.home());
    link(&folder.join("data"), home.join(".cache/set"));
    link(&folder.join("venv/bin/python"), home.join(".pyenv/python"));

    let line = format!("cat $STADO_INPUT_DIR/set/a; test -L venv/bin/python && {LIST}");
    let run = run(&stado, &["--input=set=data"], &line);
    assert_eq!(run.stdout, ".cache/set/a\nvenv/bin/python venv/pyvenv.cfg ");
    for name in ["settings", "config", "state", "data"] {
        assert_contains(&run.stderr, &format!("Left out the link {name}, since "));
    }
}

#[test]
fn modes_times_empty_folders_and_odd_names_survive() {
    let stado = local();
    let folder = stado.working_folder();
    write_all(&folder, "key private/a frozen/a");
    write_random_bytes(&folder.join("frozen/large"), 1, 1);
    fs::create_dir(folder.join("empty")).unwrap();
    write(&folder.join(OsStr::from_bytes(b"-\xff\n odd")), "odd\n");
    let modes = [
        ("key", 0o600),
        ("private", 0o700),
        ("empty", 0o775),
        ("frozen/a", 0o555),
        ("frozen/large", 0o440),
        ("frozen", 0o555),
    ];
    let mut expected = String::new();
    for (nanos, (name, mode)) in (1..).zip(modes) {
        let file = File::open(folder.join(name)).unwrap();
        file.set_modified(UNIX_EPOCH + Duration::new(1_700_000_000, nanos)).unwrap();
        file.set_permissions(Permissions::from_mode(mode)).unwrap();
        expected += &format!("{name} {mode:o} 1700000000.{nanos:09}\n");
    }
    let line = format!("stat -c '%n %a %.9Y' {}; cat ./-*odd", modes.map(|it| it.0).join(" "));
    assert_eq!(run(&stado, &[], &line).stdout, format!("{expected}odd\n"));
    assert_eq!(run(&stado, &["--array=1-2"], &line).stdout, format!("{expected}odd\n").repeat(2));
    fs::set_permissions(folder.join("frozen"), Permissions::from_mode(0o755)).unwrap();
}

#[test]
fn a_submit_succeeds_while_another_program_works_in_the_folder() {
    let stado = local();
    let folder = stado.working_folder();
    write_all(&folder, "code");
    write_random_bytes(&folder.join("database"), 2, 1);
    let is_done = AtomicBool::new(false);
    let work = |change: &dyn Fn(u64)| {
        for round in (0..).take_while(|_| !is_done.load(Ordering::Relaxed)) {
            change(round);
            std::thread::sleep(Duration::from_micros(200));
        }
    };
    let churn = |round: u64| {
        write_all(&folder, "tmp/a tmp/sub/b");
        fs::write(folder.join("rewritten"), "text".repeat(round as usize % 9000)).unwrap();
        fs::remove_dir_all(folder.join(if round.is_multiple_of(2) { "tmp" } else { "tmp/sub" }))
            .unwrap();
        let database = File::options().write(true).open(folder.join("database")).unwrap();
        database.write_all_at(&round.to_le_bytes(), 0).unwrap();
    };
    let save = |round: u64| {
        write_random_bytes(&folder.join(format!("model-{}", round + 1)), 1, round);
        let _ = fs::remove_file(folder.join(format!("model-{round}")));
    };
    let submits = std::thread::scope(|scope| {
        scope.spawn(|| work(&churn));
        scope.spawn(|| work(&save));
        let line = "cat code; wc -c <database";
        let submits: Vec<_> = (0..12).map(|_| stado.run(&["submit", "--", line])).collect();
        is_done.store(true, Ordering::Relaxed);
        submits
    });
    for submit in submits {
        let batch = submit.success().stdout;
        stado.run(&["wait", batch.trim()]).success();
        assert_eq!(super::logs(&stado, batch.trim()), "code\n2097152\n");
    }
}
