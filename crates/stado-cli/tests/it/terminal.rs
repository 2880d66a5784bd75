//! Answering the binary's questions on a terminal.

use std::io::{Read, Write};
use std::process::{Command, Stdio};

use crate::support::Stado;

/// All that a terminal shows of a command when each answer is typed after its prompt.
pub fn at_a_terminal(stado: &Stado, arguments: &str, dialogue: &[(&str, &str)]) -> String {
    let line = format!("'{}' {arguments}; stty -a", env!("CARGO_BIN_EXE_stado"));
    let mut script = Command::new("timeout");
    script.args(["60", "script", "-qc", &format!("trap : INT; {line}"), "/dev/null"]);
    script.env_clear().env("PATH", "/usr/bin:/bin").env("STADO_HOME", stado.home());
    let mut script = script.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut keys = script.stdin.take().unwrap();
    let mut screen = script.stdout.take().unwrap();
    let mut shown = String::new();
    let mut byte = [0];
    for (prompt, answer) in dialogue {
        let before = shown.len();
        while !shown[before..].ends_with(prompt) {
            assert_eq!(screen.read(&mut byte).unwrap(), 1, "`{prompt}` never came:\n{shown}");
            shown.push(byte[0].into());
        }
        keys.write_all(answer.as_bytes()).unwrap();
    }
    screen.read_to_string(&mut shown).unwrap();
    script.wait().unwrap();
    shown
}
