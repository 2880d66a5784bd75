use super::*;

fn parse(text: &str) -> RemoteUrl {
    text.parse().unwrap()
}

#[test]
fn an_address_is_shown_in_one_form_that_parses_to_the_same() {
    let unchanged = [
        "s3://bucket",
        "gs://my_bucket.example/a b/100%+#?é@x",
        "az://container/folder/",
        "hf://org/model",
        "hf://org/model/file@1.txt",
        "hf://datasets/org/name@refs/convert/parquet/default/",
        "hf://org/model@feature%2Fx%25/a.bin",
        "hf://org/model@%72efs/pr/1",
        "https://example.com/a%20b?sig=1",
        "https://huggingface.co/org/model/resolve/main/a.bin",
        "http://127.0.0.1:8000/file",
    ];
    let changed = [
        ("S3://bucket/", "s3://bucket"),
        ("hf://models/org/model/", "hf://org/model"),
        ("hf://org/model@refs%2Fpr%2F7/a", "hf://org/model@refs/pr/7/a"),
        ("https://Example.com/a b#top", "https://example.com/a%20b"),
    ];
    for (text, shown) in unchanged.map(|text| (text, text)).into_iter().chain(changed) {
        assert_eq!(parse(text).to_string(), shown);
        assert_eq!(parse(shown), parse(text));
    }
}

#[test]
fn a_revision_is_told_from_the_path() {
    for (text, revision, path) in [
        ("hf://o/m@v1/a/b", Some("v1"), "a/b"),
        ("hf://o/m@refs/pr/7/a", Some("refs/pr/7"), "a"),
        ("hf://o/m@a%2Fb", Some("a/b"), ""),
        ("hf://o/m/a@b", None, "a@b"),
    ] {
        let Location::HuggingFace(url) = parse(text).0 else { panic!("{text}") };
        assert_eq!((url.revision.as_deref(), url.path.as_str()), (revision, path));
    }
}

#[test]
fn a_bad_address_is_refused_with_its_cause_and_without_its_secret() {
    for (text, cause) in [
        ("ftp://host/file", "is not a source"),
        ("s3://", "names no bucket"),
        ("s3:///key", "names no bucket"),
        ("s3://../key", "bucket's name"),
        ("s3://host:9000/bucket", "data.s3.endpoint"),
        ("s3://id:hunter2@bucket/key", "a password"),
        ("s3://id:hunter2/more@bucket/key", "a password"),
        ("s3://bucket/a/../b", "`..`"),
        ("az://bucket/a\\..\\b", "`..`"),
        ("s3://bucket//a", "doubled slash"),
        ("s3://bucket/a\nb", "control character"),
        ("hf://gpt2", "hf://ORG/MODEL"),
        ("hf://datasets/squad", "hf://ORG/MODEL"),
        ("hf://dataset/org/name", "hf://ORG/MODEL"),
        ("hf://org/..", "hf://ORG/MODEL"),
        ("hf://me:hunter2@org/model", "a password"),
        ("hf://org/model@", "revision"),
        ("hf://org/model@%2E%2E/a", "revision"),
        ("hf://buckets/org/name", "buckets are not supported"),
        ("https://hunter2@example.com/a", "a password"),
        ("https://example.com/%2e%2E/a?hunter2", "`..`"),
        ("https://example.com", "names no file"),
        ("https://", "empty host"),
        ("https://huggingface.co/org/model/blob/main/a.bin", "web page"),
        ("http://example.com/a?hunter2", "use https"),
        ("http://localhost.example.com/a", "use https"),
    ] {
        let message = text.parse::<RemoteUrl>().unwrap_err().to_string();
        assert!(message.contains(cause) && !message.contains("hunter2"), "{text}: {message}");
    }
    assert!(!format!("{:?}", parse("https://example.com/a?hunter2")).contains("hunter2"));
}

#[test]
fn a_joined_path_stays_below_the_folder() {
    for folder in ["s3://bucket/data", "s3://bucket/data/"] {
        assert_eq!(parse(folder).join("a/b %.txt"), Ok(parse("s3://bucket/data/a/b %.txt")));
        assert_eq!(parse(folder).join(""), Ok(parse(folder)));
    }
    assert_eq!(parse("hf://o/m@v1").join("a"), Ok(parse("hf://o/m@v1/a")));
    for relative in ["..", "../other", "/absolute", "/", "a//b", "./a", "a\0"] {
        assert!(parse("s3://bucket/data").join(relative).is_err(), "{relative}");
        assert!(parse("s3://bucket").join(relative).is_err(), "{relative}");
    }
    assert!(parse("https://example.com/a").join("b").is_err());
}

#[test]
fn a_file_name_is_decoded_and_safe() {
    assert_eq!(parse("https://example.com/x/a%20b?c").file_name().unwrap(), "a b");
    assert_eq!(parse("s3://bucket/x/a%20b").file_name().unwrap(), "a%20b");
    for text in ["s3://bucket", "https://example.com/?a", "https://example.com/a%2Fb"] {
        assert_eq!(parse(text).file_name(), None, "{text}");
    }
}
