"""The tarball and the Debian package work when unpacked away from the checkout, with an empty environment."""

import functools
import hashlib
import io
import re
import subprocess
import tarfile
import tempfile
import tomllib
from pathlib import Path
from types import SimpleNamespace

import httpx
import pytest
from markdown_files import CHECKOUT, broken_links

DEBIAN_PLACES = {
    "binary": "usr/bin/tidings",
    "config": "etc/tidings/tidings.toml",
    "unit": "usr/lib/systemd/system/tidings.service",
    "docs": "usr/share/doc/tidings/docs",
}


def run(*command, **options):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, timeout=120, **options).stdout


@functools.cache
def make(binary, out):
    run(CHECKOUT / "dist/build", "--binary", binary, "--out", out)
    [tarball], [deb] = out.glob("tidings-*-linux.tar.gz"), out.glob("tidings_*.deb")
    return SimpleNamespace(tarball=tarball, deb=deb, sums=out / "SHA256SUMS")


@pytest.fixture
def made(built, tmp_path_factory):
    return make(built / "tidings", tmp_path_factory.getbasetemp() / "dist")


@pytest.fixture(params=["tarball", "deb"])
def unpacked(request, made):
    with tempfile.TemporaryDirectory() as directory:
        root = Path(directory)
        assert not root.is_relative_to(CHECKOUT)
        if request.param == "tarball":
            run("tar", "-xf", made.tarball, "-C", root, "--strip-components=1")
            places = {name: root / Path(path).name for name, path in DEBIAN_PLACES.items()}
            yield SimpleNamespace(root=root, installed_as="/usr/local/bin/tidings", **places)
        else:
            run("dpkg-deb", "-x", made.deb, root)
            places = {name: root / path for name, path in DEBIAN_PLACES.items()}
            yield SimpleNamespace(root=root, installed_as="/usr/bin/tidings", **places)


def test_the_demo_delivers(unpacked):
    run(unpacked.binary, "demo", "--once", cwd=unpacked.root, env={})


def test_the_packaged_configuration_serves_the_console(unpacked, start, tmp_path):
    bare = ["env", "--ignore-environment", "--chdir", unpacked.root, unpacked.binary]
    server = start([*bare, "serve", "--config", unpacked.config, "--listen", "127.0.0.1:0", "--data-dir", tmp_path])
    key = (tmp_path / "operator.key").read_text().strip()

    with httpx.Client(base_url=server.url, follow_redirects=True, trust_env=False) as browser:
        browser.post("/console/sign-in", data={"key": key}, headers={"origin": server.url}).raise_for_status()
        page = browser.get("/console").raise_for_status().text
        assert "Sign out" in page
        [link] = re.findall(r'<link rel="stylesheet" href="([^"]+)"', page)
        sheet = browser.get(link).raise_for_status()
        assert sheet.headers["content-type"].startswith("text/css") and "{" in sheet.text


def test_the_unit_fits_the_files(unpacked):
    unit = dict(re.findall(r"^(\w+)=(.*)$", unpacked.unit.read_text(), re.MULTILINE))
    assert unit["ExecStart"] == f"{unpacked.installed_as} serve --config /etc/tidings/tidings.toml"
    assert tomllib.loads(unpacked.config.read_text())["data_dir"] == f"/var/lib/{unit['StateDirectory']}"
    assert unpacked.config.stat().st_mode & 0o007 == 0


def test_the_manual_is_there_with_everything_that_it_links_to(unpacked):
    pages = list(unpacked.docs.rglob("*.md"))
    assert len(pages) == len(list(CHECKOUT.glob("docs/**/*.md")))
    assert broken_links(pages) == []


def test_the_page_that_the_unit_names_is_there(unpacked):
    for path in re.findall(r"^Documentation=file:/(.*)$", unpacked.unit.read_text(), re.MULTILINE):
        assert (unpacked.root / path).is_file()


def test_every_file_belongs_to_root(made):
    for archive in [made.tarball.read_bytes(), run("dpkg-deb", "--fsys-tarfile", made.deb)]:
        with tarfile.open(fileobj=io.BytesIO(archive)) as files:
            assert {(file.uid, file.gid, file.mode & 0o022) for file in files} == {(0, 0, 0)}


def test_the_package_owns_nothing_that_a_purge_must_keep(made):
    listing = run("dpkg-deb", "--contents", made.deb, text=True)
    assert re.findall(r" \.(/(?:etc|var)/.+)", listing) == ["/etc/tidings/", "/etc/tidings/tidings.toml"]
    assert run("dpkg-deb", "--info", made.deb, "conffiles", text=True) == "/etc/tidings/tidings.toml\n"


def test_the_package_depends_on_its_libraries_and_on_roots(made):
    depends = run("dpkg-deb", "--field", made.deb, "Depends", text=True)
    assert {"libc6", "ca-certificates"} <= {entry.split()[0] for entry in depends.split(",")}


def test_the_sums_match(made):
    sums = [f"{hashlib.sha256(path.read_bytes()).hexdigest()}  {path.name}" for path in [made.tarball, made.deb]]
    assert made.sums.read_text().splitlines() == sums
