//! References to built-in functions, which stored expressions name by signature.

use std::sync::OnceLock;

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use tarn_types::{Function, Registry};

static REGISTRY: OnceLock<Registry> = OnceLock::new();

/// Sets the functions that SQL can call. The executor does this, adding its own, before anything is bound.
pub fn install(build: impl FnOnce() -> Registry) {
    REGISTRY.get_or_init(build);
}

pub fn registry() -> &'static Registry {
    REGISTRY.get().expect("the executor installs the registry at start-up")
}

#[derive(Clone, Copy)]
pub struct Builtin(pub &'static Function);

impl std::ops::Deref for Builtin {
    type Target = Function;

    fn deref(&self) -> &Function {
        self.0
    }
}

impl PartialEq for Builtin {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self.0, other.0)
    }
}

impl std::fmt::Debug for Builtin {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.signature)
    }
}

impl Serialize for Builtin {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.signature)
    }
}

impl<'de> Deserialize<'de> for Builtin {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let signature = String::deserialize(deserializer)?;
        let function = registry().by_signature(&signature);
        function.map(Builtin).ok_or_else(|| serde::de::Error::custom(format!("unknown function {signature}")))
    }
}
