//! Sets whose members are each described in a file of their own and chosen by name, such as the
//! formats and the signature schemes.

use std::{fmt, ops::Deref, str::FromStr};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};

/// Describes one member of such a set.
pub trait Descriptor: Sized + 'static {
    /// Every member, in the order in which help texts and forms show them.
    const ALL: &'static [Listed<Self>];

    /// The member's one spelling in JSON, flags and the database.
    fn name(&self) -> &'static str;
}

/// A handle on a member. It is read, written and compared as the member's name.
pub struct Listed<D: 'static>(pub &'static D);

impl<D: Descriptor> Listed<D> {
    pub const ALL: &'static [Self] = D::ALL;

    pub fn find(name: &str) -> Option<Self> {
        Self::ALL
            .iter()
            .copied()
            .find(|member| member.as_str() == name)
    }

    pub fn as_str(self) -> &'static str {
        self.0.name()
    }
}

impl<D> Clone for Listed<D> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<D> Copy for Listed<D> {}

impl<D> Deref for Listed<D> {
    type Target = D;

    fn deref(&self) -> &D {
        self.0
    }
}

impl<D: Descriptor> PartialEq for Listed<D> {
    fn eq(&self, other: &Self) -> bool {
        self.as_str() == other.as_str()
    }
}

impl<D: Descriptor> Eq for Listed<D> {}

impl<D: Descriptor> fmt::Display for Listed<D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

impl<D: Descriptor> fmt::Debug for Listed<D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

impl<D: Descriptor> FromStr for Listed<D> {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        Self::find(name).ok_or_else(|| {
            let names: Vec<_> = Self::ALL.iter().map(|member| member.as_str()).collect();
            format!("must be one of: {}", names.join(", "))
        })
    }
}

impl<D: Descriptor> Serialize for Listed<D> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.as_str())
    }
}

impl<'de, D: Descriptor> Deserialize<'de> for Listed<D> {
    fn deserialize<R: Deserializer<'de>>(deserializer: R) -> Result<Self, R::Error> {
        let name = String::deserialize(deserializer)?;
        name.parse().map_err(R::Error::custom)
    }
}
