//! Reads the commands of a `--batch` file, one to a line.

use stado_spec::{Command, IndexRange};

use crate::text_file::{FileError, TextFile};

#[derive(Debug, thiserror::Error)]
enum BatchError {
    #[error("this is more than 1,000,000 jobs; split the file")]
    TooManyJobs,
    #[error("the command is longer than 128 KB; put it in a script")]
    TooLong,
    #[error("the line ends with a backslash, but each line is a job of its own; join the lines")]
    Continuation,
}

/// The lines that are neither blank nor comments. There is at least one.
pub fn commands(file: &TextFile) -> Result<Vec<&str>, FileError> {
    let mut commands = Vec::new();
    let mut next_offset = 0;
    for line in file.text.split_inclusive('\n') {
        let offset = next_offset;
        next_offset += line.len();
        // Files that were concatenated can have a byte-order mark at the start of any line.
        let command = line.trim_start_matches('\u{feff}').trim();
        if command.is_empty() || command.starts_with('#') {
            continue;
        }
        let error = if commands.len() >= IndexRange::MAX_JOBS as usize {
            BatchError::TooManyJobs
        } else if command.len() > Command::MAX_BYTES {
            BatchError::TooLong
        } else if (command.len() - command.trim_end_matches('\\').len()) % 2 == 1 {
            BatchError::Continuation
        } else {
            commands.push(command);
            continue;
        };
        return Err(file.error_at(offset, error).into());
    }
    if commands.is_empty() {
        return Err(FileError::NoCommands(file.name.clone()));
    }
    Ok(commands)
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::*;

    fn random_text(random: &mut Rng, pieces: &[&str], max: usize) -> String {
        (0..random.usize(0..=max)).filter_map(|_| random.choice(pieces).copied()).collect()
    }

    #[test]
    fn a_file_gives_its_commands_whatever_its_encoding_line_endings_and_blank_lines() {
        for seed in 0..300 {
            let mut random = Rng::with_seed(seed);
            let pieces = [" ", "é", "'", "#", "$x", "\t", "🚀"];
            let command = |_| format!("echo{}.", random_text(&mut random, &pieces, 6));
            let expected = Vec::from_iter((0..1 + seed % 5).map(command));
            let end = random.choice(["\n", "\r\n"]).unwrap();
            let start = random.choice(["", "\u{feff}", end]).unwrap();
            let lines = expected.join(&end.repeat(random.usize(1..3)));
            let text = format!("{start}{lines}{}", random_text(&mut random, &[end], 2));
            let utf16 = || [0xfeff].into_iter().chain(text.encode_utf16());
            for bytes in [
                text.as_bytes().to_vec(),
                utf16().flat_map(u16::to_le_bytes).collect(),
                utf16().flat_map(u16::to_be_bytes).collect(),
            ] {
                let file = TextFile::decode(String::new(), &bytes).unwrap();
                assert_eq!(commands(&file).unwrap(), expected, "seed {seed}");
            }
        }
    }
}
