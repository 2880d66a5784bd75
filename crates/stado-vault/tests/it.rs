//! Tests of the credential stores, through the crate's interface.

#![allow(clippy::unwrap_used)]

use std::fs;
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::sync::{Barrier, LazyLock};

use stado_config::{Environment, Home, Profile};
use stado_core::credential::CredentialSource;
use stado_core::descriptor::PlatformIdentity;
use stado_core::registry::Registry;
use stado_core::{Descriptor, Error, ErrorKind};
use stado_vault::{Item, Role, Store, Vault, VaultError};
use tempfile::TempDir;

const SECRET: &str = "s3cret-value";

static ACME: LazyLock<Descriptor> = LazyLock::new(|| {
    let mut acme = Descriptor::new("acme", "Acme Cloud");
    acme.aliases = &["acme-cloud"];
    acme
});

fn role(typed: &str) -> Result<Role, VaultError> {
    let mut registry = Registry::default();
    registry.add(&ACME, |_, _| Err(Error::new(&ACME, ErrorKind::Unsupported, "never built")));
    Role::parse(typed, &registry)
}

fn item(typed_role: &str, key: &str) -> Item {
    let json = format!(r#"{{"api_key": "{key}"}}"#);
    Item::parse(&role(typed_role).unwrap(), "api-key", json.as_bytes()).unwrap()
}

fn vault() -> (TempDir, Home, Vault) {
    let folder = tempfile::tempdir().unwrap();
    let home = Home::at(folder.path().join("home"));
    let vault = Vault::new(&home);
    (folder, home, vault)
}

#[tokio::test]
async fn an_open_source_sees_an_item_stored_replaced_and_removed() {
    let (_folder, home, vault) = vault();
    let source = Store::Builtin(vault.clone());
    let missing = source.credential(&ACME).await.unwrap_err();
    assert_eq!(missing.kind(), ErrorKind::CredentialRefused);
    assert_eq!(
        missing.to_string(),
        "Acme Cloud: no live vault item tagged stado:role:cloud-acme carries a non-empty field \
         api_key; store the Acme Cloud credential with stado credentials item put --role \
         cloud-acme --type api-key and the JSON object on standard input"
    );
    assert!(!home.root().exists());

    for (key, replaces) in [("first", false), ("second", true)] {
        assert_eq!(vault.put(item("Cloud-Acme-Cloud", key)), Ok(replaces));
        let credential = source.credential(&ACME).await.unwrap();
        assert_eq!(credential.expose("api_key"), key);
        assert_eq!(credential.origin(), "vault role cloud-acme");
    }

    vault.remove(&role("cloud-acme").unwrap()).unwrap();
    assert_eq!(source.credential(&ACME).await.unwrap_err().to_string(), missing.to_string());
}

#[tokio::test]
async fn the_env_store_does_not_fall_back_to_the_vault() {
    let (_folder, _home, vault) = vault();
    vault.put(item("cloud-acme", SECRET)).unwrap();
    let error = Store::Env.credential(&ACME).await.unwrap_err();
    assert!(error.to_string().contains("ACME_API_KEY is not set"), "{error}");
}

#[tokio::test]
async fn only_a_host_that_never_had_a_grant_falls_back_to_its_platform_identity() {
    let (_folder, home, _) = vault();
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", server.local_addr().unwrap());
    std::thread::spawn(move || drop(server.accept()));
    let variables = [("STADO_CREDENTIALS_STORE", "skarbiec"), ("WC_SKARBIEC_URL", &url)];
    let environment = Environment::from_iter(variables);
    let profile = Profile::load(&home, &environment, &Registry::default()).unwrap();
    let store = Store::selected(&profile, &home);
    let token = &profile.skarbiec.token_file;
    let mut cloud = Descriptor::new("cloud", "A Cloud");
    cloud.platform_identity = Some(PlatformIdentity::fallback("unused"));
    let is_missing =
        async |vendor| store.credential(vendor).await.unwrap_err().is_missing_credential();

    assert!(is_missing(&cloud).await);
    assert!(!is_missing(&ACME).await);
    home.create().unwrap();
    fs::write(token, "token").unwrap();
    for mode in [0o644, 0o600] {
        fs::set_permissions(token, fs::Permissions::from_mode(mode)).unwrap();
        assert!(!is_missing(&cloud).await);
    }
    fs::remove_file(token).unwrap();
    assert!(!is_missing(&cloud).await);
}

#[test]
fn the_files_are_owner_only_and_hold_no_readable_value() {
    let (_folder, home, vault) = vault();
    let item = item("cloud-acme", SECRET);
    assert!(!format!("{item:?}").contains(SECRET));
    vault.put(item).unwrap();
    for path in [home.vault(), home.vault_key()] {
        assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o600);
        assert!(!String::from_utf8_lossy(&fs::read(&path).unwrap()).contains(SECRET));
    }
}

#[test]
fn concurrent_first_puts_share_one_key_and_lose_nothing() {
    let (_folder, _home, vault) = vault();
    let roles = ["a", "b", "c", "d", "e", "f"];
    let start = Barrier::new(roles.len());
    std::thread::scope(|scope| {
        for role in roles {
            scope.spawn(|| {
                start.wait();
                vault.put(item(role, SECRET)).unwrap();
            });
        }
    });
    let stored: Vec<_> = vault.list().unwrap().into_iter().map(|item| item.role).collect();
    assert_eq!(stored, roles);
}

#[test]
fn a_missing_damaged_or_wrong_key_leaves_the_vault_as_it_was() {
    let (_other_folder, other_home, other) = vault();
    other.put(item("other", SECRET)).unwrap();
    let wrong_key = fs::read(other_home.vault_key()).unwrap();
    let (_folder, home, vault) = vault();
    vault.put(item("cloud-acme", SECRET)).unwrap();
    let sealed = fs::read(home.vault()).unwrap();

    fs::remove_file(home.vault_key()).unwrap();
    for (key, cause) in [
        (None, "key is missing"),
        (Some(vec![]), "key is damaged"),
        (Some(wrong_key), "not its key"),
    ] {
        if let Some(key) = &key {
            fs::write(home.vault_key(), key).unwrap();
        }
        let error = vault.put(item("new", SECRET)).unwrap_err().to_string();
        assert!(error.contains(cause) && error.contains("restore it"), "{error}");
        assert_eq!(fs::read(home.vault()).unwrap(), sealed);
        assert_eq!(fs::read(home.vault_key()).ok(), key);
    }
}

#[test]
fn a_vault_of_another_format_is_neither_quoted_nor_overwritten() {
    let (_folder, home, vault) = vault();
    vault.put(item("cloud-acme", SECRET)).unwrap();
    let key: age::pq::Identity =
        fs::read_to_string(home.vault_key()).unwrap().trim().parse().unwrap();
    for (version, expected) in [
        ("2", "upgrade Stado"),
        ("1", "does not contain a Stado vault"),
        ("0", "version is not a whole number"),
        ("null", "version is not a whole number"),
        (r#""s3cret-value""#, "version is not a whole number"),
    ] {
        let plain = format!(r#"{{"version": {version}, "items": "{SECRET}"}}"#);
        let sealed = age::encrypt(&key.to_public(), plain.as_bytes()).unwrap();
        fs::write(home.vault(), &sealed).unwrap();
        let put = vault.put(item("new", "key")).map(drop);
        for refused in [put, vault.remove(&role("cloud-acme").unwrap())] {
            let error = refused.unwrap_err().to_string();
            assert!(error.contains(expected) && !error.contains(SECRET), "{error}");
        }
        assert_eq!(fs::read(home.vault()).unwrap(), sealed);
    }
}

#[test]
fn a_role_that_a_vendor_would_never_read_is_refused_with_the_right_one() {
    for typed in ["stado:role:cloud-acme", "CLOUD_ACME"] {
        assert_eq!(role(typed).unwrap().name(), "cloud-acme");
    }
    for (typed, meant) in
        [("acme", "cloud-acme"), ("clod-acme", "cloud-acme"), ("cloud-acne", "acme")]
    {
        let error = role(typed).unwrap_err().to_string();
        assert!(error.contains(&format!("did you mean `{meant}`?")), "{error}");
    }
}

#[test]
fn a_vendors_item_keeps_its_fields_under_their_proper_names_and_no_other() {
    let json = "\u{feff}{\r\n\"ApiKey\": \"k\", \"note\": 1}\r\n";
    let item = Item::parse(&role("cloud-acme").unwrap(), "api-key", json.as_bytes()).unwrap();
    assert_eq!(item.summary().fields, ["api_key"]);
}

fn utf16(text: &str) -> Vec<u8> {
    format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect()
}

#[test]
fn a_credential_and_a_key_saved_as_utf16_are_read_and_malformed_text_is_refused() {
    let parse = |json: &[u8]| Item::parse(&role("cloud-acme").unwrap(), "api-key", json);
    let item = parse(&utf16("{\"api_key\": \"clé\"}\r\n")).unwrap();
    assert_eq!(item.credential("a test").expose("api_key"), "clé");
    let error = parse(b"{\"api_key\": \"cl\xe9\"}").unwrap_err().to_string();
    assert!(error.contains("it is not UTF-8 text"), "{error}");

    let (_folder, home, vault) = vault();
    vault.put(item).unwrap();
    fs::write(home.vault_key(), utf16(&fs::read_to_string(home.vault_key()).unwrap())).unwrap();
    assert_eq!(vault.list().unwrap()[0].role, "cloud-acme");
}
