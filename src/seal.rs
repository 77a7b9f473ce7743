//! Encrypts what must outlive a restart and yet stay out of the store: webhooks, and headers that are kept.

use std::io::{self, Write as _};
use std::path::Path;
use std::{fs, process};

use aws_lc_rs::aead::{AES_256_GCM, Aad, NONCE_LEN, Nonce, RandomizedNonceKey};
use aws_lc_rs::digest::{SHA256, digest};
use uuid::Uuid;

use crate::error::{Error, Reason, Result};

pub(crate) struct Seal(RandomizedNonceKey);

impl Seal {
    pub(crate) fn with(secret: &[u8]) -> Result<Seal> {
        RandomizedNonceKey::new(&AES_256_GCM, digest(&SHA256, secret).as_ref()).map(Seal).map_err(|_| unsealable())
    }

    /// It opens only under the same `label`, so it cannot be moved to another task.
    pub(crate) fn close(&self, label: &str, mut bytes: Vec<u8>) -> Result<Vec<u8>> {
        let nonce = self.0.seal_in_place_append_tag(Aad::from(label), &mut bytes).map_err(|_| unsealable())?;
        Ok([&nonce.as_ref()[..], &bytes].concat())
    }

    pub(crate) fn open(&self, label: &str, sealed: &[u8]) -> Option<Vec<u8>> {
        let (nonce, bytes) = sealed.split_first_chunk::<NONCE_LEN>()?;
        let mut bytes = bytes.to_vec();
        Some(self.0.open_in_place(Nonce::from(nonce), Aad::from(label), &mut bytes).ok()?.to_vec())
    }
}

fn unsealable() -> Error {
    Error::new(Reason::Internal, "a secret could not be sealed")
}

/// The secret in a file of the state folder, which stands in for `setting`. On first need, `spell` makes it of random bytes.
pub(crate) fn secret_in(
    state_dir: Option<&Path>,
    name: &str,
    setting: &str,
    spell: fn([u8; 32]) -> Vec<u8>,
) -> Result<Vec<u8>> {
    let failed = |why: String| Error::new(Reason::JournalUnavailable, format!("no key: {why}; set {setting}"));
    let folder = state_dir.ok_or_else(|| failed("there is no state folder".into()))?;
    read_or_make(folder, name, spell).map_err(|error| failed(format!("{name} in the state folder: {error}")))
}

fn read_or_make(folder: &Path, name: &str, spell: fn([u8; 32]) -> Vec<u8>) -> io::Result<Vec<u8>> {
    let path = folder.join(name);
    if !path.exists() {
        let mut key = [0; 32];
        aws_lc_rs::rand::fill(&mut key).map_err(io::Error::other)?;
        fs::create_dir_all(folder)?;
        // Linked into place, so that racing writers agree and no reader sees half a key.
        let draft = folder.join(format!("{name}.{}.{}", process::id(), Uuid::new_v4()));
        let mut options = fs::File::options();
        #[cfg(unix)]
        std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
        let mut file = options.write(true).create_new(true).open(&draft)?;
        let linked =
            file.write_all(&spell(key)).and_then(|()| file.sync_all()).and_then(|()| fs::hard_link(&draft, &path));
        fs::remove_file(draft)?;
        linked.or_else(|error| if path.exists() { Ok(()) } else { Err(error) })?;
    }
    fs::read(path)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_seal_opens_only_with_its_key_and_label() {
        let folder = tempfile::tempdir().unwrap();
        let seal = || Seal::with(&secret_in(Some(folder.path()), "key", "key", Vec::from)?);
        let sealed = seal().unwrap().close("task", b"secret".to_vec()).unwrap();
        assert_eq!(seal().unwrap().open("task", &sealed).unwrap(), b"secret");
        assert_eq!(seal().unwrap().open("other task", &sealed), None);
        assert_eq!(Seal::with(b"other key").unwrap().open("task", &sealed), None);
    }
}
