//! The hosts file. A line that cannot be read is skipped, and costs none of the others.

use std::{collections::HashMap, net::IpAddr};

pub(super) struct Hosts(HashMap<String, Vec<IpAddr>>);

impl Hosts {
    pub fn parse(bytes: &[u8]) -> Self {
        let text = String::from_utf8_lossy(bytes);
        let mut by_name = HashMap::<_, Vec<IpAddr>>::new();
        for line in text.trim_start_matches('\u{feff}').lines() {
            let entry = line.split_once('#').map_or(line, |(entry, _)| entry);
            let mut words = entry.split_whitespace();
            let Some(Ok(address)) = words.next().map(str::parse) else {
                continue;
            };
            for name in words {
                let addresses = by_name.entry(normalize(name)).or_default();
                if !addresses.contains(&address) {
                    addresses.push(address);
                }
            }
        }
        Self(by_name)
    }

    pub fn addresses(&self, name: &str) -> Option<Vec<IpAddr>> {
        self.0.get(&normalize(name)).cloned()
    }
}

fn normalize(name: &str) -> String {
    name.trim_end_matches('.').to_ascii_lowercase()
}
