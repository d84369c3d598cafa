//! A *preset* is a configuration file that is built into the program.

use serde::{Deserialize, Serialize};

use super::Layer;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Preset {
    Broodnet,
    Skribly,
}

impl Preset {
    /// The preset as the text of a configuration file.
    pub fn text(self) -> String {
        match self {
            Self::Broodnet => include_str!("../../presets/broodnet.toml").into(),
            Self::Skribly => {
                // Three of its schemas contain the same schema of an issue. Neither TOML nor a
                // schema can refer to a part of another, so it is pasted in here.
                let issue_schema = include_str!("../../presets/skribly-issue.json").trim_end();
                include_str!("../../presets/skribly.toml").replace("@issue", issue_schema)
            }
        }
    }

    pub(crate) fn layer(self) -> Layer {
        toml::from_str(&self.text()).expect("the presets are valid configuration files")
    }
}
