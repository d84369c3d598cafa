"""How each browser is started. Both are the system's own, and neither can reach anything but loopback."""

import contextlib
import os
import shutil
import socket
import subprocess

# These are different sites, and the browsers resolve both to 127.0.0.1.
SITES = ["app.test", "hooks.test"]

RESOLVER_RULES = [
    *(f"MAP {name} 127.0.0.1" for name in SITES),
    "MAP * ~NOTFOUND",
    "EXCLUDE localhost",
    "EXCLUDE 127.0.0.1",
]
CHROMIUM = {
    "executable_path": os.environ.get("CHROMIUM") or shutil.which("chromium") or "chromium",
    "args": ["--disable-quic", f"--host-resolver-rules={', '.join(RESOLVER_RULES)}"],
}

# Playwright itself switches off updates, telemetry and Safe Browsing. These are the other background connections.
FIREFOX_PREFERENCES = {
    "browser.region.network.url": "",
    "dom.push.connection.enabled": False,
    "extensions.systemAddon.update.enabled": False,
    "network.captive-portal-service.enabled": False,
    "network.trr.mode": 5,
    "services.settings.server": "data:,#remote-settings-dummy/v1",
    # These two are for the tests. A synthetic click does not reach a frame that is in another process.
    "fission.webContentIsolationStrategy": 0,
    "network.dns.localDomains": ",".join(SITES),
}
# The value of `network.cookie.cookieBehavior` that rejects third-party cookies unless they are partitioned.
FIREFOX_BLOCKS_THIRD_PARTY_COOKIES = {
    "network.cookie.cookieBehavior": 5,
    "network.cookie.cookieBehavior.optInPartitioning": True,
}


@contextlib.contextmanager
def firefox_options(**preferences):
    """Playwright drives a stock Firefox over WebDriver BiDi if the channel is `moz-firefox`."""
    # Any request to another host goes to a proxy that is not there: this socket holds the port, and does not listen.
    with socket.socket() as no_proxy:
        no_proxy.bind(("127.0.0.1", 0))
        proxy = {"network.proxy.type": 1, "network.proxy.no_proxies_on": ",".join(SITES)}
        for scheme in ["http", "ssl"]:
            proxy[f"network.proxy.{scheme}"], proxy[f"network.proxy.{scheme}_port"] = no_proxy.getsockname()

        yield {
            "channel": "moz-firefox",
            "executable_path": os.environ.get("FIREFOX") or shutil.which("firefox-esr") or shutil.which("firefox"),
            "firefox_user_prefs": FIREFOX_PREFERENCES | proxy | {"network.proxy.failover_direct": False} | preferences,
            # A release of Firefox ignores `services.settings.server` without this variable.
            "env": os.environ | {"MOZ_REMOTE_SETTINGS_DEVTOOLS": "1"},
        }


def trust(authority, directory):
    """Makes a certificate database in `directory` that trusts the authority. Both browsers read this format."""
    directory.mkdir(parents=True)
    certutil = ["certutil", "-d", f"sql:{directory}"]
    subprocess.run([*certutil, "-N", "--empty-password"], check=True)
    subprocess.run([*certutil, "-A", "-n", "tests", "-t", "C,,", "-i", authority], check=True)


@contextlib.contextmanager
def strict_chromium(playwright, directory, authority):
    """A profile that trusts the authority and blocks third-party cookies, as the settings page would leave it."""
    trust(authority, directory / ".pki/nssdb")
    (profile := directory / "profile/Default").mkdir(parents=True)
    (profile / "Preferences").write_text('{"profile": {"cookie_controls_mode": 1}}')
    environment = os.environ | {"HOME": str(directory)}
    with playwright.chromium.launch_persistent_context(profile.parent, env=environment, **CHROMIUM) as context:
        yield context


@contextlib.contextmanager
def strict_firefox(playwright, directory, authority):
    """A profile that trusts the authority and blocks third-party cookies."""
    trust(authority, profile := directory / "profile")
    with (
        firefox_options(**FIREFOX_BLOCKS_THIRD_PARTY_COOKIES) as options,
        playwright.firefox.launch_persistent_context(profile, **options) as context,
    ):
        yield context
