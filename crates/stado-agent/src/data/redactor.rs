//! Hides a job's secrets in its log, even one that is split between two reads.

use aho_corasick::{AhoCorasick, BuildError};
use stado_model::SecretValues;

const PLACEHOLDER: &[u8] = b"[redacted]";
/// A shorter line of a secret, such as the `}` of a key file, is too common to hide by itself.
const MIN_LINE_BYTES: usize = 8;

pub struct Redactor {
    secrets: Vec<String>,
    searcher: AhoCorasick,
    /// The end of the output, while it could be the start of a secret.
    pending: Vec<u8>,
    /// How many bytes of `pending` the last placeholder already covers.
    covered: usize,
}

impl Redactor {
    /// Returns `None` if there is nothing to hide. Each line of a value is also hidden by itself,
    /// since programs indent lines or change their endings.
    pub fn new(values: &SecretValues) -> Result<Option<Self>, BuildError> {
        let full_values = values.0.values().map(|value| value.trim()).filter(|it| !it.is_empty());
        let lines = full_values.clone().flat_map(str::lines).map(str::trim);
        let lines = lines.filter(|line| line.len() >= MIN_LINE_BYTES);
        let mut secrets: Vec<_> = full_values.chain(lines).map(str::to_owned).collect();
        secrets.sort();
        secrets.dedup();
        if secrets.is_empty() {
            return Ok(None);
        }
        let searcher = AhoCorasick::new(&secrets)?;
        Ok(Some(Self { secrets, searcher, pending: Vec::new(), covered: 0 }))
    }

    /// Takes the next `bytes` of output, and returns what is now safe to show.
    pub fn redact(&mut self, bytes: &[u8]) -> Vec<u8> {
        self.pending.extend_from_slice(bytes);
        let longest = self.secrets.iter().map(String::len).max().unwrap_or_default();
        let could_begin = |start: &usize| {
            let end = &self.pending[*start..];
            self.secrets.iter().any(|it| it.len() > end.len() && it.as_bytes().starts_with(end))
        };
        let length = self.pending.len();
        let undecided = (length.saturating_sub(longest)..length).find(could_begin);
        self.release(undecided.unwrap_or(length))
    }

    /// Returns what was still pending when the job ended.
    pub fn finish(&mut self) -> Vec<u8> {
        self.release(self.pending.len())
    }

    /// Redacts and returns the first `length` pending bytes. Overlapping secrets share a placeholder.
    fn release(&mut self, length: usize) -> Vec<u8> {
        let found = self.searcher.find_overlapping_iter(&self.pending).map(|it| it.range());
        let mut found: Vec<_> = found.filter(|secret| secret.start < length).collect();
        found.sort_by_key(|secret| secret.start);
        let mut shown = Vec::with_capacity(length);
        let mut done = self.covered;
        for secret in found {
            if secret.start >= done {
                shown.extend_from_slice(&self.pending[done..secret.start]);
                shown.extend_from_slice(PLACEHOLDER);
            }
            done = done.max(secret.end);
        }
        shown.extend_from_slice(self.pending.get(done..length).unwrap_or_default());
        self.covered = done.saturating_sub(length);
        self.pending.drain(..length);
        shown
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn redactor(secrets: &[&str]) -> Redactor {
        let values = secrets.iter().map(|secret| (secret.to_string(), secret.to_string()));
        Redactor::new(&SecretValues(values.collect())).unwrap().unwrap()
    }

    #[test]
    fn the_log_is_the_same_however_the_reads_are_split() {
        let key = "first line of it\n}\nsecond line\n";
        for (secrets, printed, expected) in [
            (&["hunter2"][..], "a hunter2hunter2 hunter", "a [redacted][redacted] hunter"),
            (&["abc", "abcdef"], "abcdef abcde", "[redacted] [redacted]de"),
            (&["abcd", "cdef"], "abcdef abcde", "[redacted] [redacted]e"),
            (&["aab", "żó"], "aaab żół", "a[redacted] [redacted]ł"),
            (&[key], key, "[redacted]\n"),
            (&[key], "> first line of it\r\n> }\r\n", "> [redacted]\r\n> }\r\n"),
        ] {
            for size in 1..=printed.len() {
                let mut redactor = redactor(secrets);
                let reads = printed.as_bytes().chunks(size);
                let mut log: Vec<u8> = reads.flat_map(|read| redactor.redact(read)).collect();
                log.extend(redactor.finish());
                assert_eq!(String::from_utf8(log).unwrap(), expected, "in reads of {size}");
            }
        }
    }

    #[test]
    fn only_what_could_begin_a_secret_is_held_back() {
        let mut redactor = redactor(&["hunter2"]);
        assert_eq!(redactor.redact(b"epoch 1\n"), b"epoch 1\n");
        assert_eq!(redactor.redact(b"a hunt"), b"a ");
        assert_eq!(redactor.redact(b"s"), b"hunts");
    }
}
