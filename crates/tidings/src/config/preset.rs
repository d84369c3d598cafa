//! The configurations that are built in.

use serde::{Deserialize, Serialize};

use super::Layer;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Preset {
    Broodnet,
    Skribly,
}

impl Preset {
    pub fn text(self) -> String {
        match self {
            Self::Broodnet => include_str!("../../presets/broodnet.toml").into(),
            // Three schemas have the same issue in them, and neither TOML nor a schema can refer to
            // another's part.
            Self::Skribly => include_str!("../../presets/skribly.toml").replace(
                "@issue",
                include_str!("../../presets/skribly-issue.json").trim_end(),
            ),
        }
    }

    pub(crate) fn layer(self) -> Layer {
        toml::from_str(&self.text()).expect("the presets are valid configuration files")
    }
}
