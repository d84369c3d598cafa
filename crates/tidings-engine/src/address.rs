//! Which addresses an endpoint may use: public ones, and the ranges that the operator allowed. The
//! non-public ranges are those that IANA's special-purpose registries mark as not globally
//! reachable, plus multicast.

use std::{
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    sync::LazyLock,
};

use ipnet::IpNet;

/// Each non-public range, with the words for its kind of address. The first range that holds an
/// address gives the reason for rejecting it.
const NOT_PUBLIC: &[(&str, &str)] = &[
    ("0.0.0.0/8", "an unspecified"),
    ("10.0.0.0/8", "a private"),
    ("100.64.0.0/10", "a carrier-grade NAT"),
    ("127.0.0.0/8", "a loopback"),
    // Looks public, but Azure answers it from the virtual machine's host.
    ("168.63.129.16/32", "a cloud platform"),
    ("169.254.0.0/16", "a link-local"),
    ("172.16.0.0/12", "a private"),
    ("192.0.0.0/24", "a reserved"),
    ("192.0.2.0/24", "a documentation"),
    ("192.88.99.0/24", "a reserved"),
    ("192.168.0.0/16", "a private"),
    ("198.18.0.0/15", "a benchmarking"),
    ("198.51.100.0/24", "a documentation"),
    ("203.0.113.0/24", "a documentation"),
    ("224.0.0.0/4", "a multicast"),
    ("240.0.0.0/4", "a reserved"),
    ("::/128", "an unspecified"),
    ("::1/128", "a loopback"),
    ("2001::/23", "a reserved"),
    ("2001:db8::/32", "a documentation"),
    ("3fff::/20", "a documentation"),
    ("fc00::/7", "a private"),
    ("fe80::/10", "a link-local"),
    ("ff00::/8", "a multicast"),
    // Only 2000::/3 is assigned for global use.
    ("::/3", "a reserved"),
    ("4000::/2", "a reserved"),
    ("8000::/1", "a reserved"),
];

/// [`NOT_PUBLIC`], parsed into the error for each range.
static NON_PUBLIC_RANGES: LazyLock<Vec<NonPublicAddress>> = LazyLock::new(|| {
    let parse = |&(range, kind): &(&str, _)| NonPublicAddress {
        range: range.parse().expect("the table is valid"),
        kind,
    };
    NOT_PUBLIC.iter().map(parse).collect()
});

/// Why an address was rejected. It names the range and not the address, since customers read it and
/// the operator's internal names are not theirs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{kind} address ({range}), which is not publicly routable")]
pub struct NonPublicAddress {
    kind: &'static str,
    range: IpNet,
}

#[derive(Clone, Debug, Default)]
pub struct AddressPolicy {
    /// Non-public ranges that endpoints may use all the same.
    pub allowed: Vec<IpNet>,
    pub allow_http: bool,
}

impl AddressPolicy {
    /// Checks that an endpoint may connect to `address`. An IPv6 address that embeds an IPv4 one is
    /// judged as that.
    pub fn check(&self, address: IpAddr) -> Result<(), NonPublicAddress> {
        let address = match address {
            IpAddr::V6(v6) => embedded_ipv4(v6).map_or(address, IpAddr::V4),
            IpAddr::V4(_) => address,
        };
        if self.allowed.iter().any(|range| range.contains(&address)) {
            return Ok(());
        }

        match NON_PUBLIC_RANGES
            .iter()
            .find(|error| error.range.contains(&address))
        {
            Some(error) => Err(*error),
            None => Ok(()),
        }
    }
}

/// Returns the IPv4 address that packets to a mapped, NAT64 or 6to4 address end up at.
fn embedded_ipv4(address: Ipv6Addr) -> Option<Ipv4Addr> {
    let (high, low) = match address.segments() {
        // IPv4-mapped, ::ffff:0:0/96
        [0, 0, 0, 0, 0, 0xffff, high, low] => (high, low),
        // NAT64, 64:ff9b::/96
        [0x64, 0xff9b, 0, 0, 0, 0, high, low] => (high, low),
        // 6to4, 2002::/16
        [0x2002, high, low, ..] => (high, low),
        _ => return None,
    };
    Some(Ipv4Addr::from(u32::from(high) << 16 | u32::from(low)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rejection_reason(policy: &AddressPolicy, address: &str) -> Option<&'static str> {
        policy
            .check(address.parse().unwrap())
            .err()
            .map(|error| error.kind)
    }

    #[test]
    fn each_rejected_address_has_its_reason() {
        for (address, reason) in [
            ("0.0.0.0", "an unspecified"),
            ("10.1.2.3", "a private"),
            ("100.100.100.200", "a carrier-grade NAT"),
            ("127.8.8.8", "a loopback"),
            ("169.254.169.254", "a link-local"),
            ("172.31.255.255", "a private"),
            ("192.168.0.1", "a private"),
            ("198.19.0.1", "a benchmarking"),
            ("224.0.0.1", "a multicast"),
            ("255.255.255.255", "a reserved"),
            ("::", "an unspecified"),
            ("::1", "a loopback"),
            ("::7f00:1", "a reserved"),
            ("64:ff9b:1::1", "a reserved"),
            ("2001:0:4136:e378::1", "a reserved"),
            ("fd00:ec2::254", "a private"),
            ("fe80::1", "a link-local"),
            ("fec0::1", "a reserved"),
        ] {
            assert_eq!(
                rejection_reason(&AddressPolicy::default(), address),
                Some(reason),
                "{address}"
            );
        }
    }

    #[test]
    fn public_addresses_pass_right_up_to_the_edges() {
        for address in [
            "9.255.255.255",
            "11.0.0.0",
            "100.128.0.0",
            "172.15.255.255",
            "172.32.0.0",
            "2606:4700::1",
        ] {
            assert_eq!(
                rejection_reason(&AddressPolicy::default(), address),
                None,
                "{address}"
            );
        }
    }

    #[test]
    fn an_embedded_ipv4_address_is_judged_as_itself() {
        for (private, public) in [
            ("::ffff:10.0.0.1", "::ffff:11.0.0.1"),
            ("64:ff9b::a00:1", "64:ff9b::b00:1"),
            ("2002:a00:1::", "2002:b00:1::"),
        ] {
            assert_eq!(
                rejection_reason(&AddressPolicy::default(), private),
                Some("a private")
            );
            assert_eq!(rejection_reason(&AddressPolicy::default(), public), None);
        }
    }

    #[test]
    fn an_allowed_range_opens_only_itself() {
        let policy = AddressPolicy {
            allowed: vec!["10.1.0.0/16".parse().unwrap()],
            allow_http: false,
        };
        assert_eq!(rejection_reason(&policy, "10.1.2.3"), None);
        assert_eq!(rejection_reason(&policy, "10.2.0.1"), Some("a private"));
    }
}
