//! The built-in issuer, and the file that holds a deployment's secrets.
//!
//! Invariant: the file appears whole, synced and readable only by its owner, or not at all.
//! Processes that race to create it all end up with the winner's keys. Only a rotation replaces it,
//! and that keeps the secret.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write as _};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use aws_lc_rs::error::Unspecified;
use aws_lc_rs::rand::{self, SystemRandom};
use aws_lc_rs::signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair, KeyPair as _};
use base64::Engine as _;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use buslane_bus::Org;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::access::Claim;
use super::jwks::{KeySet, PublicKey};
use super::key_pair::{KeyPair, PairKey, UnverifiedId};
use super::revocation::ID_BYTES;
use super::{Access, Grant, Minted, TokenId, jwt, operator, unix_seconds, without_byte_order_mark};

/// The `iss` claim of built-in tokens.
pub(super) const ISSUER: &str = "buslane";
const FORMAT_VERSION: u32 = 1;

/// Why the key file could not be used, or a token not be made.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum KeyringError {
    /// The file could not be read or created.
    #[error("cannot open the signing key {0}: {1}")]
    Io(PathBuf, io::Error),
    /// The file is damaged, of another kind, or from a newer release. It was left as it is.
    #[error("cannot use the signing key {0}: {1}")]
    Unusable(PathBuf, String),
    /// The cryptography library failed, which it does only without a source of randomness.
    #[error("the system gave no randomness to sign with")]
    Crypto,
}

impl From<Unspecified> for KeyringError {
    fn from(_: Unspecified) -> Self {
        Self::Crypto
    }
}

/// The file's content. Binary values are unpadded base64url.
#[derive(Serialize, Deserialize)]
struct Stored {
    version: u32,
    /// Every key verifies, and the first one signs.
    signing_keys: Vec<StoredKey>,
    secret: String,
}

#[derive(Serialize, Deserialize)]
struct StoredKey {
    kid: String,
    alg: String,
    pkcs8: String,
}

#[derive(Clone)]
struct SigningKey {
    id: String,
    pair: Arc<EcdsaKeyPair>,
    pair_key: PairKey,
}

/// The secrets that all instances of one deployment share.
#[derive(Clone)]
pub struct Keyring {
    path: PathBuf,
    current: SigningKey,
    retired: Vec<SigningKey>,
    secret: [u8; 32],
    is_new: bool,
}

impl Keyring {
    /// Reads the key file at `path`, first creating it and its directory if they are missing.
    pub fn open(path: &Path) -> Result<Self, KeyringError> {
        let io_error = |error| KeyringError::Io(path.to_owned(), error);
        let missing = !path.try_exists().map_err(io_error)?;
        let is_new = missing && create(path, &Stored::generate()?).map_err(io_error)?;
        Ok(Self {
            is_new,
            ..Self::read(path)?
        })
    }

    /// Adds a signing key to the file at `path`. It signs from now on, and the others still verify.
    pub fn rotate(path: &Path) -> Result<Self, KeyringError> {
        let fresh = Stored::generate()?.signing_keys;
        Self::edit(path, |keys| drop(keys.splice(..0, fresh)))
    }

    /// Removes all signing keys but the newest from the file at `path`, which voids their tokens.
    pub fn retire_old_keys(path: &Path) -> Result<Self, KeyringError> {
        Self::edit(path, |keys| keys.truncate(1))
    }

    fn edit(path: &Path, change: impl FnOnce(&mut Vec<StoredKey>)) -> Result<Self, KeyringError> {
        Self::read(path)?;
        replace(path, change).map_err(|error| KeyringError::Io(path.to_owned(), error))?;
        Self::read(path)
    }

    fn read(path: &Path) -> Result<Self, KeyringError> {
        let content = fs::read(path).map_err(|error| KeyringError::Io(path.to_owned(), error))?;
        let keyring = Self::decode(without_byte_order_mark(&content))
            .map_err(|problem| KeyringError::Unusable(path.to_owned(), problem))?;
        Ok(Self {
            path: path.to_owned(),
            ..keyring
        })
    }

    pub(super) fn read_again(&self) -> Result<Self, KeyringError> {
        Self::read(&self.path)
    }

    /// The `kid` of each signing key, newest first.
    pub fn key_ids(&self) -> impl Iterator<Item = &str> {
        self.keys().map(|key| key.id.as_str())
    }

    fn keys(&self) -> impl Iterator<Item = &SigningKey> {
        std::iter::once(&self.current).chain(&self.retired)
    }

    /// Whether this very call to [`Keyring::open`] created the file.
    pub fn is_new(&self) -> bool {
        self.is_new
    }

    /// The secret for delivery tokens and stored credentials, which outlives the signing keys.
    /// Derive a key from it for each purpose.
    pub fn secret(&self) -> &[u8; 32] {
        &self.secret
    }

    /// Signs a token that speaks for `org` from now until `lifetime` has passed.
    pub fn mint(&self, org: &Org, lifetime: Duration) -> Result<String, KeyringError> {
        self.mint_with(org, lifetime, Access::default())
    }

    /// The same, reaching only as far as `access`.
    pub fn mint_with(
        &self,
        org: &Org,
        lifetime: Duration,
        access: Access,
    ) -> Result<String, KeyringError> {
        Ok(self.current.sign(Grant::new(org, lifetime, access))?.token)
    }

    /// Signs a token for the operator's routes, which speaks for no org.
    pub fn mint_operator(&self, lifetime: Duration) -> Result<String, KeyringError> {
        let claims = json!({
            "sub": operator::TYPE,
            "type": operator::TYPE,
            "exp": unix_seconds().saturating_add(lifetime.as_secs()),
        });
        Ok(self.current.sign_claims(claims)?.0)
    }

    /// Like [`Self::mint_with`], as a key pair for the SQS endpoint.
    pub fn mint_key_pair(
        &self,
        org: &Org,
        lifetime: Duration,
        access: Access,
    ) -> Result<KeyPair, KeyringError> {
        self.current.key_pair(Grant::new(org, lifetime, access))
    }

    /// Signs with the key that the grant names, or else the newest. `None` if that key is gone.
    pub(super) fn sign(&self, grant: Grant) -> Option<Minted> {
        self.key_for(&grant)?.sign(grant).ok()
    }

    /// The same, as a key pair.
    pub(super) fn key_pair(&self, grant: Grant) -> Option<KeyPair> {
        self.key_for(&grant)?.key_pair(grant).ok()
    }

    fn key_for(&self, grant: &Grant) -> Option<&SigningKey> {
        let wanted = grant.built_in_key.as_ref().unwrap_or(&self.current.id);
        self.keys().find(|key| key.id == *wanted)
    }

    /// What a genuine access key id says, and its secret.
    pub(super) fn open_key_pair(&self, id: &UnverifiedId) -> Option<(Grant, String)> {
        self.keys().find_map(|key| {
            let (mut grant, secret) = key.pair_key.open(id)?;
            grant.built_in_key = Some(key.id.clone());
            Some((grant, secret))
        })
    }

    pub(super) fn public_keys(&self) -> KeySet {
        let keys = self.keys();
        keys.map(|key| {
            let point = key.pair.public_key().as_ref().to_vec();
            (key.id.clone(), PublicKey::p256(point).into())
        })
        .collect()
    }

    /// The problems it reports never quote the file, which is secret.
    fn decode(content: &[u8]) -> Result<Self, String> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }
        const DAMAGED: &str = "it is damaged, or not a buslane key file; \
                               restore it, or name a file that does not exist yet";

        let Versioned { version } = serde_json::from_slice(content).map_err(|_| DAMAGED)?;
        if version != FORMAT_VERSION {
            return Err(format!(
                "it has format {version}, and this release reads format {FORMAT_VERSION}"
            ));
        }
        let stored: Stored = serde_json::from_slice(content).map_err(|_| DAMAGED)?;
        let secret = URL_SAFE_NO_PAD.decode(stored.secret).map_err(|_| DAMAGED)?;
        let mut keys = stored
            .signing_keys
            .into_iter()
            .map(|key| key.decode(&secret));
        Ok(Self {
            current: keys.next().flatten().ok_or(DAMAGED)?,
            retired: keys.collect::<Option<_>>().ok_or(DAMAGED)?,
            secret: secret.try_into().map_err(|_| DAMAGED)?,
            is_new: false,
            path: PathBuf::new(),
        })
    }
}

impl SigningKey {
    fn key_pair(&self, grant: Grant) -> Result<KeyPair, KeyringError> {
        let id = TokenId(random_text::<ID_BYTES>()?);
        Ok(self.pair_key.mint(grant, id))
    }

    /// The grant's lineage becomes the new token's parents.
    fn sign(&self, grant: Grant) -> Result<Minted, KeyringError> {
        let mut claims = json!({
            "sub": grant.subject,
            "type": "application",
            "owner": grant.org.as_str(),
            "exp": grant.expires_at,
        });
        if grant.access != Access::default() || !grant.lineage.is_empty() {
            let Access { scopes, prefix } = grant.access.clone();
            claims["buslane"] = json!(Claim {
                scopes,
                prefix,
                parents: grant.lineage
            });
        }
        let (token, id) = self.sign_claims(claims)?;
        Ok(Minted {
            token,
            id,
            expires_at: grant.expires_at,
            access: grant.access,
        })
    }

    /// Adds the claims that every token has.
    fn sign_claims(&self, mut claims: Value) -> Result<(String, TokenId), KeyringError> {
        let id = random_text::<ID_BYTES>()?;
        let header = json!({"alg": "ES256", "typ": "JWT", "kid": self.id});
        claims["iss"] = ISSUER.into();
        claims["iat"] = unix_seconds().into();
        claims["jti"] = id.as_str().into();
        let sign = |text: &[u8]| self.pair.sign(&SystemRandom::new(), text);
        Ok((jwt::encode(&header, &claims, sign)?, TokenId(id)))
    }
}

impl Stored {
    fn generate() -> Result<Self, Unspecified> {
        let pair = EcdsaKeyPair::generate(&ECDSA_P256_SHA256_FIXED_SIGNING)?;
        Ok(Self {
            version: FORMAT_VERSION,
            signing_keys: vec![StoredKey {
                kid: random_text::<9>()?,
                alg: "ES256".into(),
                pkcs8: URL_SAFE_NO_PAD.encode(pair.to_pkcs8v1()?),
            }],
            secret: random_text::<32>()?,
        })
    }
}

impl StoredKey {
    fn decode(self, secret: &[u8]) -> Option<SigningKey> {
        let pkcs8 = URL_SAFE_NO_PAD.decode(self.pkcs8).ok()?;
        let pair = EcdsaKeyPair::from_pkcs8(&ECDSA_P256_SHA256_FIXED_SIGNING, &pkcs8).ok()?;
        (self.alg == "ES256").then_some(SigningKey {
            pair_key: PairKey::new(secret, &self.kid, &pkcs8),
            id: self.kid,
            pair: pair.into(),
        })
    }
}

fn random_text<const BYTES: usize>() -> Result<String, Unspecified> {
    let mut bytes = [0; BYTES];
    rand::fill(&mut bytes)?;
    Ok(URL_SAFE_NO_PAD.encode(bytes))
}

/// Returns false if another process created the file first.
fn create(path: &Path, content: &Stored) -> io::Result<bool> {
    let path = std::path::absolute(path)?;
    let directory = path.parent().ok_or(ErrorKind::IsADirectory)?;
    create_directory(directory)?;
    let created = match draft(directory, content)?.persist_noclobber(&path) {
        Ok(_) => true,
        Err(refusal) if refusal.error.kind() == ErrorKind::AlreadyExists => false,
        Err(refusal) => return Err(refusal.error),
    };
    File::open(directory)?.sync_all()?;
    Ok(created)
}

/// Changes the signing keys, in the file that a link leads to, and for the same owner.
fn replace(path: &Path, change: impl FnOnce(&mut Vec<StoredKey>)) -> io::Result<()> {
    use std::os::unix::fs::{MetadataExt as _, fchown};

    let path = fs::canonicalize(path)?;
    let directory = path.parent().ok_or(ErrorKind::IsADirectory)?;
    // Two rotations at once would lose one's key. The file itself is replaced, so it cannot be locked.
    let mut lock_path = path.clone().into_os_string();
    lock_path.push(".lock");
    let lock = File::create(lock_path)?;
    lock.lock()?;
    let mut stored: Stored = serde_json::from_slice(without_byte_order_mark(&fs::read(&path)?))?;
    change(&mut stored.signing_keys);
    let (draft, old) = (draft(directory, &stored)?, fs::metadata(&path)?);
    fchown(draft.as_file(), Some(old.uid()), Some(old.gid()))?;
    draft.as_file().set_permissions(old.permissions())?;
    draft.persist(&path)?;
    File::open(directory)?.sync_all()
}

/// A temporary file has mode 0600 from its first moment.
fn draft(directory: &Path, content: &Stored) -> io::Result<tempfile::NamedTempFile> {
    let mut draft = tempfile::NamedTempFile::new_in(directory)?;
    writeln!(draft, "{}", serde_json::to_string_pretty(content)?)?;
    draft.as_file().sync_all()?;
    Ok(draft)
}

/// Like `create_dir_all`, but private and durable: this is usually the data directory, and a power
/// loss that forgot its name would take the store along.
fn create_directory(directory: &Path) -> io::Result<()> {
    use std::os::unix::fs::DirBuilderExt as _;

    let Some(parent) = directory.parent().filter(|_| !directory.is_dir()) else {
        return Ok(());
    };
    create_directory(parent)?;
    let mut builder = fs::DirBuilder::new();
    builder.recursive(true).mode(0o700).create(directory)?;
    File::open(parent)?.sync_all()
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt as _;
    use std::sync::Barrier;

    use super::super::Authenticator;
    use super::*;

    const HOUR: Duration = Duration::from_secs(3600);

    #[test]
    fn racing_creators_agree_on_one_private_file() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("not/there/yet/key.json");
        let start = Barrier::new(8);
        let open = || {
            start.wait();
            Keyring::open(&path).unwrap()
        };
        let keyrings = std::thread::scope(|scope| {
            [(); 8]
                .map(|()| scope.spawn(open))
                .map(|racer| racer.join().unwrap())
        });
        assert_eq!(keyrings.iter().filter(|one| one.is_new()).count(), 1);
        assert!(keyrings.iter().all(|one| one.secret == keyrings[0].secret));
        assert_eq!(
            fs::metadata(&path).unwrap().permissions().mode() & 0o777,
            0o600
        );
        assert_eq!(fs::read_dir(path.parent().unwrap()).unwrap().count(), 1);
    }

    #[test]
    fn an_unusable_file_is_refused_and_left_alone() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("key.json");
        for (content, problem) in [
            ("", "damaged"),
            (r#"{"version": 1, "signing_keys": "hunter2"}"#, "damaged"),
            (
                r#"{"version": 1, "signing_keys": [], "secret": ""}"#,
                "damaged",
            ),
            (r#"{"version": 2}"#, "format 2"),
        ] {
            fs::write(&path, content).unwrap();
            let error = Keyring::open(&path).err().unwrap().to_string();
            assert!(
                error.contains(problem) && !error.contains("hunter2"),
                "{error}"
            );
            assert_eq!(fs::read_to_string(&path).unwrap(), content);
        }
    }

    #[tokio::test]
    async fn a_retired_key_still_verifies() {
        let decode = |stored: &Stored| Keyring::decode(&serde_json::to_vec(stored).unwrap());
        let mut stored = Stored::generate().unwrap();
        let before = decode(&stored).unwrap();
        stored
            .signing_keys
            .splice(..0, Stored::generate().unwrap().signing_keys);
        let after = decode(&stored).unwrap();
        assert_ne!(before.current.id, after.current.id);
        assert_eq!(before.secret(), after.secret());

        let authenticator = Authenticator::new(&after, Vec::new()).await.unwrap();
        for keyring in [before, after] {
            let token = keyring
                .mint(&buslane_bus::org("acme").unwrap(), HOUR)
                .unwrap();
            let principal = authenticator.authenticate(&token).await.unwrap();
            assert_eq!(principal.org().as_str(), "acme");
        }
    }
}
