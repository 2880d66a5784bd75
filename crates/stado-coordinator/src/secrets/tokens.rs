//! Guesses whether an `--env` value is a credential. Masking an ordinary value would garble a log.

const PREFIXES: [&str; 25] = [
    "hf_",
    "sk-",
    "sk_live_",
    "sk_test_",
    "ghp_",
    "gho_",
    "ghs_",
    "ghu_",
    "ghr_",
    "github_pat_",
    "glpat-",
    "AKIA",
    "ASIA",
    "AIza",
    "xoxb-",
    "xoxp-",
    "xapp-",
    "pypi-",
    "npm_",
    "dckr_pat_",
    "nvapi-",
    "gsk_",
    "r8_",
    "wandb_v1_",
    "eyJ",
];
const PASSWORD_WORDS: [&str; 3] = ["PASSWORD", "PASSWD", "PASSPHRASE"];
/// Words that make a `*_KEY` a credential, unlike `SORT_KEY`.
const KEY_KINDS: [&str; 9] =
    ["API", "ACCESS", "ACCOUNT", "AUTH", "ENCRYPTION", "LICENSE", "PRIVATE", "SECRET", "SIGNING"];
/// Last words of a name whose value is about a credential, and is not one.
const DESCRIPTIONS: [&str; 9] =
    ["FILE", "PATH", "DIR", "NAME", "ID", "LENGTH", "URL", "COMMAND", "POLICY"];
const PATH_STARTS: [&str; 7] = ["/", "./", "../", "~/", "$HOME/", "$PWD/", "$STADO_"];
const MIN_PASSWORD_LENGTH: usize = 6;
const MIN_TOKEN_LENGTH: usize = 8;

pub(super) fn is_token(name: &str, value: &str) -> bool {
    let value = value.trim();
    looks_like_token(value) || (!is_path(value) && is_named_as_token(name, value))
}

fn looks_like_token(value: &str) -> bool {
    let has_prefix = |word: &str| {
        let mut rests = PREFIXES.iter().filter_map(|prefix| word.strip_prefix(prefix));
        rests.any(|rest| alphanumeric_runs(rest).any(is_random))
    };
    let mut words = value.split(|c: char| !c.is_ascii_alphanumeric() && !"_-".contains(c));
    words.any(has_prefix) || has_url_with_password(value) || value.contains("PRIVATE KEY-----")
}

fn has_url_with_password(value: &str) -> bool {
    value.split("://").skip(1).any(|rest| {
        let authority = rest.split(['/', ' ']).next().unwrap_or_default();
        let login = authority.rsplit_once('@').and_then(|(login, _)| login.split_once(':'));
        login.is_some_and(|(_, password)| !password.is_empty())
    })
}

fn is_named_as_token(name: &str, value: &str) -> bool {
    let name = name.to_ascii_uppercase();
    let words: Vec<_> = alphanumeric_runs(&name).collect();
    let last = words.last().copied().unwrap_or_default();
    if DESCRIPTIONS.contains(&last) || is_switch(value) {
        return false;
    }
    if PASSWORD_WORDS.iter().any(|word| name.contains(word)) || last == "SECRET" {
        return value.len() >= MIN_PASSWORD_LENGTH;
    }
    // A tokenizer's tokens look like `<pad>` and `[UNK]`.
    let is_trivial = value.len() < MIN_TOKEN_LENGTH
        || value.starts_with(['<', '['])
        || (value.len() < 16 && value.parse::<f64>().is_ok());
    !is_trivial
        && match last {
            "TOKEN" | "APIKEY" | "PAT" | "AUTHORIZATION" => true,
            "KEY" if words.iter().any(|word| KEY_KINDS.contains(word)) => true,
            "KEY" | "PASS" | "PWD" | "CREDENTIALS" => !alphanumeric_runs(value).all(is_word),
            _ => words.contains(&"SECRET") && !alphanumeric_runs(value).all(is_word),
        }
}

fn is_switch(value: &str) -> bool {
    ["enabled", "disabled", "default", "required"].iter().any(|it| value.eq_ignore_ascii_case(it))
}

/// A base64 key can start with a slash too.
fn is_path(value: &str) -> bool {
    let is_base64 = value.len() >= 32
        && value.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"+/=".contains(&byte))
        && value.bytes().filter(u8::is_ascii_uppercase).count() >= value.len() / 5;
    !is_base64 && PATH_STARTS.iter().any(|start| value.starts_with(start))
}

fn alphanumeric_runs(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_ascii_alphanumeric()).filter(|run| !run.is_empty())
}

fn is_random(run: &str) -> bool {
    run.len() >= 20 || (run.len() >= 12 && !run.bytes().all(|byte| byte.is_ascii_lowercase()))
}

/// Such as `loss`, `Accuracy`, `BLEU`, `resnet50` or `2024`.
fn is_word(run: &str) -> bool {
    let letters = run.trim_end_matches(|c: char| c.is_ascii_digit());
    run.len() < 16
        && run.len() - letters.len() <= 4
        && (letters.bytes().skip(1).all(|byte| byte.is_ascii_lowercase())
            || letters.bytes().all(|byte| byte.is_ascii_uppercase()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_masked(variable: &str) -> bool {
        let (name, value) = variable.split_once('=').unwrap();
        is_token(name, value)
    }

    #[test]
    fn tokens_are_known_by_their_value_or_their_name() {
        for variable in [
            "A=hf_QpLmZxCvBnRtYuIoKjHg",
            "A=sk-proj-4fT9_k2LmQ8sXw7ZpB3n",
            "A=AKIAIOSFODNN7EXAMPLE",
            "A=--token ghp_a1B2c3D4e5F6g7H8",
            "A=postgres://ana:pw@db/name",
            "A=-----BEGIN RSA PRIVATE KEY-----\nabc",
            "HF_TOKEN=hf_short1",
            "WANDB_API_KEY=notveryrandom",
            "AWS_SECRET_ACCESS_KEY=/JalrXUtnFEMI/K7MDENG/bPxRfiCYEXAMPLEKEY",
            "KAGGLE_KEY=0f3a9c1e77b2",
            "PGPASSWORD=hunter2",
            "client_secret=opensesame",
        ] {
            assert!(is_masked(variable), "{variable}");
        }
    }

    #[test]
    fn ordinary_values_are_not() {
        for variable in [
            "TOKENIZERS_PARALLELISM=false",
            "MAX_TOKENS=512",
            "LAST_TOKEN=100000000",
            "EOS_TOKEN=<|endoftext|>",
            "USE_AUTH_TOKEN=true",
            "HF_TOKEN=",
            "METRIC_KEY=validation_accuracy",
            "S3_KEY=data/resnet50/train.csv",
            "SSH_PRIVATE_KEY=/root/.ssh/id_ed25519",
            "METRIC_KEY=eval/BLEU4",
            "OUT_KEY=$STADO_OUTPUT_DIR/a1b2",
            "PASSWORD_FILE=passwords.txt",
            "BACKEND=hf_transformers",
            "RUN=sk-classification-v2",
            "COMMIT=c62a4ab0f3a9c1e77b20f3a9c1e77b20f3a9c1e7",
            "REMOTE=ssh://git@example.com:22/a@b",
            "PATH=/opt/x:$PATH",
        ] {
            assert!(!is_masked(variable), "{variable}");
        }
    }
}
