//! Hashes and checks users' passwords.

use std::sync::{Arc, LazyLock};

use argon2::Argon2;
use argon2::password_hash::phc::PasswordHash;
use argon2::password_hash::{PasswordHasher, PasswordVerifier};
use tokio::sync::Semaphore;

/// Each takes 19 MiB and a core for some tens of milliseconds, and anyone can ask for one.
const MAX_RUNNING: usize = 2;

pub(crate) struct Passwords(Arc<Semaphore>);

impl Default for Passwords {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(MAX_RUNNING)))
    }
}

impl Passwords {
    pub async fn hash(&self, password: String) -> String {
        self.run(move || hash(&password)).await
    }

    /// It takes as long without a hash, so that its time does not tell whether a user exists.
    pub async fn verify(&self, password: String, stored: Option<String>) -> bool {
        static DECOY: LazyLock<String> = LazyLock::new(|| hash(""));
        self.run(move || {
            let parsed = PasswordHash::new(stored.as_ref().unwrap_or(&DECOY)).expect("only hashes are stored");
            Argon2::default().verify_password(password.as_bytes(), &parsed).is_ok() && stored.is_some()
        })
        .await
    }

    async fn run<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> T {
        let turn = self.0.clone().acquire_owned().await;
        tokio::task::spawn_blocking(move || (work(), turn).0).await.expect("hashing does not panic")
    }
}

fn hash(password: &str) -> String {
    Argon2::default().hash_password(password.as_bytes()).expect("the system has random numbers").to_string()
}
