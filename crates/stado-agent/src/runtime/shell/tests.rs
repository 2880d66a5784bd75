//! Tests of the checks, run in real shells.

use std::collections::BTreeMap;

use super::*;

/// Returns the exit code and the log.
fn run(shell: Option<&str>, text: &str) -> (i32, String) {
    let folder = tempfile::tempdir().unwrap();
    let log = folder.path().join("log");
    fs::write(folder.path().join("lax.sh"), "false\nfalse | true\nf() { false; echo f; }\n")
        .unwrap();
    let environment = BTreeMap::from([("PATH".into(), std::env::var_os("PATH").unwrap())]);
    let script_file = folder.path().join("script");
    let program = shell.map(str::to_owned);
    let options = Options { program, log: log.clone(), script_file, variables_file: None };
    let file = fs::File::create(&log).unwrap();
    let mut command = command(text, &options, &environment).unwrap();
    command.current_dir(&folder).stdout(file.try_clone().unwrap()).stderr(file);
    (command.status().unwrap().code().unwrap(), fs::read_to_string(log).unwrap())
}

#[test]
fn a_script_stops_at_its_first_failing_line_and_names_it() {
    for (text, printed, line) in [
        ("(exit 3)\necho no", "", "line 1: (exit 3)"),
        ("echo a; (exit 3) # it's why\necho no", "a\n", "line 1: echo a; (exit 3) # it's why"),
        ("\n(exit 3) && echo no\necho no", "", "line 2: (exit 3) && echo no"),
        ("[ 1 ] && (exit 3)\necho no", "", "line 1: [ 1 ] && (exit 3)"),
        ("false ||\n  (exit 3);\necho no", "", "line 1: false ||"),
        ("for i in 1 2; do\n  echo $i\n  (exit 3)\ndone", "1\n", "line 3: (exit 3)"),
        ("if true; then\n  (exit 3)\n  echo no\nfi\necho no", "", "line 2: (exit 3)"),
        ("case a in\n  a|b) (exit 3) ;;\nesac\necho no", "", "line 2: a|b) (exit 3) ;;"),
        ("f() {\n  (exit 3)\n  echo no\n}\nf\necho no", "", "line 5: f"),
        ("(\n  sh -c 'exit 3'\n  echo no\n)\necho no", "", "line 2: sh -c 'exit 3'"),
        (
            "for f in a; do [ $f ] && (exit 3); done\necho no",
            "",
            "line 1: for f in a; do [ $f ] && (exit 3); done",
        ),
        ("x=$(exit 3)\necho no", "", "line 1: x=$(exit 3)"),
        ("sh <<E\necho a\nexit 3\nE\necho no", "a\n", "line 1: sh <<E"),
        ("set +e\nfalse\nset -e\n(exit 3) && :\necho no", "", "line 4: (exit 3) && :"),
    ] {
        for shell in [None, Some("sh")] {
            let log = format!("{printed}stado: exit code 3 from {line}\n");
            assert_eq!(run(shell, text), (3, log), "{text}");
        }
    }
}

#[test]
fn a_failure_before_a_pipe_counts() {
    for (text, code, printed) in [
        ("(exit 3) | tee out", 3, ""),
        ("(exit 3) | cat | cat && echo no", 3, ""),
        ("(echo a; exit 1) | head -1", 1, "a\n"),
        ("(exit 3) | (exit 4)", 4, ""),
        ("(exit 3) 2>&1 | cat || echo handled $?", 0, "handled 3\n"),
        ("if (exit 3) | cat; then echo no; else echo yes; fi", 0, "yes\n"),
        ("x=$( (exit 3) | cat)", 3, ""),
        ("{ (exit 3) | cat; } >out", 3, ""),
        ("f() { (exit 3) | cat; }; f", 3, ""),
    ] {
        for shell in [None, Some("sh")] {
            assert_eq!(run(shell, text), (code, printed.to_owned()), "{text}");
        }
    }
    assert_eq!(run(Some("sh"), "yes | head -1 && echo ok"), (0, "y\nok\n".to_owned()));
}

#[test]
fn a_bare_wait_fails_if_a_background_command_did() {
    for (text, code, printed) in [
        ("(exit 3) & (sleep 0.1; echo b) & wait", 3, "b\n"),
        ("for i in 0 4; do (exit $i) | cat & done; sleep 0.1; wait", 4, ""),
        ("false & wait || echo handled; true & wait", 0, "handled\n"),
        ("(exit 3) & (true & wait; echo $?); wait", 3, "0\n"),
        ("sleep 9 & kill $!; wait 2>/dev/null", 0, ""),
        ("sh -c 'exit 3' --n_jobs --skill & wait", 3, ""),
        ("(exit 3) | cat & wait $!", 3, ""),
        ("nothing 2>/dev/null & wait", 127, ""),
        ("case a in a) false &;; esac; wait", 1, ""),
    ] {
        assert_eq!(run(None, text), (code, printed.to_owned()), "{text}");
    }
}

#[test]
fn ordinary_scripts_run_as_they_do_in_bash() {
    for text in [
        "false; echo b",
        "false; echo b\necho c",
        "yes | head -1 && echo ok",
        "x=$(yes | head -2 | wc -l)\necho $x",
        "if yes | grep -q y; then\n echo found\nfi",
        "echo a | grep b | wc -l\necho ok",
        "last=$(ls *.pt 2>/dev/null | head -1)\nlast=$(cat no 2> /dev/null | head -1)\necho [$last]",
        "for f in a b; do [ -f $f ] && echo $f; done\necho done",
        "set +e\n(exit 3)\necho $?\nf() {\n (exit 4)\n echo $?\n}\nf",
        "set +o errexit\nfalse\necho on",
        "[ -f nothing ] && echo no\n[[ a == b ]] && echo no\ncommand -v nothing && echo no\necho ok",
        "for i in 1 2; do\n  [ $i = 1 ] && echo one\ndone\necho ok",
        "for i in 1 2; do\n  (exit $((2 - i))) && break\n  echo again\ndone",
        "while\n false\ndo :; done\nuntil true; do\n :\ndone\n! true\ni=0\n((i++))\necho $i",
        "{\n false\n echo a\n} || echo no\necho b",
        "ready() {\n  test -f nothing\n}\nif ready; then echo no; else echo $?; fi",
        "source lax.sh\nf\nbash lax.sh\necho ok",
        "mkdir d\ncd $_\nbasename $PWD",
        "(exit 3) | cat\necho ${PIPESTATUS[0]}",
        "set +o pipefail\nfalse | true\necho ok",
        "sleep 9 | sleep 9 &\nkill %1\necho {1..3} $'a\\'b' \"it's\" '$(' `echo \\`echo x\\``",
        "cat <<-'A' | tr a b; cat <<B\n\ta ) \"\n\tA\n$(echo c)\nB\necho $(cat <<C\nd\nC\n)",
        "a=(\n 1 # one's\n 2\n)\necho ${#a[@]} ${a[0]#1} $# a#b $((1 << 2)) \\\n  é\n# end",
        "[[ a =~ ^(a|b)$ &&\n b > a ]]\ncat <(echo a | cat) 2>&1 &>out\ncat <out",
        "function f {\n echo $1\n}\nfunction g() ( f b )\nfor ((i = 0; i < 1; i++))\ndo g\ndone",
        "f() {\n echo a | cat\n}\nexport -f f\nbash -c f",
        "echo $(case a in a) echo b ;; esac)\necho $LINENO\ntrap 'echo bye' EXIT\nexit 0",
        "set -euo pipefail\n[ -f nothing ] && echo no\necho a | cat",
        "set -x\necho a\nf() {\n true\n}\nf",
    ] {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("lax.sh"), "false\nfalse | true\nf() { false; echo f; }\n")
            .unwrap();
        let mut bash = Command::new("bash");
        let plain = bash.args(["-c", &format!("exec 2>&1; {text}")]).current_dir(&folder).output();
        let expected = String::from_utf8(plain.unwrap().stdout).unwrap();
        assert!(add_checks(text, Dialect::Bash, false).is_some(), "{text}");
        assert_eq!(run(None, text), (0, expected), "{text}");
    }
}

#[test]
fn one_command_is_left_as_it_is() {
    for text in ["python train.py &> log", "a && b; c", "python -c '\nprint(1)\n' \\\n  x\n"] {
        assert_eq!(add_checks(text, Dialect::Bash, false).as_deref(), Some(text));
    }
}

#[test]
fn a_long_or_unparsed_script_still_stops_at_a_failure() {
    let (code, log) = run(None, &format!("{}(exit 3)\necho no", "true\n".repeat(5000)));
    assert_eq!((code, &*log), (3, "stado: exit code 3 from line 5001: (exit 3)\n"));
    assert_eq!(run(None, "coproc true\n(exit 3) | cat\necho no"), (3, String::new()));
}

#[test]
fn no_text_makes_the_parser_panic_or_lose_any_of_it() {
    let pieces = [
        "a",
        "é",
        " ",
        "\n",
        ";",
        "&",
        "|",
        "(",
        ")",
        "{",
        "}",
        "$",
        "'",
        "\"",
        "`",
        "\\",
        "<",
        ">",
        "#",
        "=",
        "if ",
        "then ",
        "fi",
        "for ",
        "do ",
        "done",
        "case ",
        " in ",
        "esac",
        "[[ ",
        "]]",
        "set +e",
        "function ",
        "!",
    ];
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..20_000 {
        let length = random.usize(..12);
        let text: String = (0..length).map(|_| pieces[random.usize(..pieces.len())]).collect();
        if let Some(checked) = add_checks(&text, Dialect::Bash, false) {
            let mut rest = checked.chars();
            assert!(text.chars().all(|wanted| rest.any(|found| found == wanted)), "{text}");
            assert_eq!(checked.matches('\n').count(), text.matches('\n').count(), "{text}");
        }
    }
    assert_eq!(add_checks(&"$(".repeat(100_000), Dialect::Bash, false), None);
}
