"""Images that the lab's registry cannot make."""

import hashlib
import io
import json
import os
import platform
import subprocess
import tarfile
import tempfile
from pathlib import Path

from harness import Lab

TOOLS = Path(os.environ.get("LAB_TOOLS") or Path(os.environ.get("XDG_CACHE_HOME", "~/.cache"), "node-lab")).expanduser()


def import_layer(lab: Lab, folder: Path, tag: str, layer: bytes, settings: dict) -> None:
    """Gives the node an image of one uncompressed layer."""
    config = {
        "architecture": {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()],
        "os": "linux",
        "config": settings,
        "rootfs": {"type": "layers", "diff_ids": ["sha256:" + hashlib.sha256(layer).hexdigest()]},
    }
    manifest = [{"Config": "config.json", "RepoTags": [tag], "Layers": ["layer.tar"]}]
    files = {
        "layer.tar": layer,
        "config.json": json.dumps(config).encode(),
        "manifest.json": json.dumps(manifest).encode(),
    }
    archive = folder / "image.tar"
    with tarfile.open(archive, "w") as tar:
        for name, data in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(data)
            tar.addfile(entry, io.BytesIO(data))
    lab.run("ctr", "--namespace", "k8s.io", "images", "import", archive)
    archive.unlink()


def debian_layer(*packages: str) -> bytes:
    """These packages and all that they depend on, unpacked but not configured. It is kept among the lab's tools."""
    archive = TOOLS / f"{'+'.join(packages)}.tar"
    if not archive.exists():
        with tempfile.TemporaryDirectory() as scratch:
            debs, root = Path(scratch, "debs"), Path(scratch, "root")
            (debs / "partial").mkdir(parents=True)
            # With no record of what is installed, apt fetches every dependency.
            places = ["-o", "Dir::State::status=/dev/null", "-o", f"Dir::Cache::archives={debs}"]
            fetch = ["install", "--download-only", "--no-install-recommends", "-o", "APT::Sandbox::User=root"]
            subprocess.run(["apt-get", "-qq", "update"], check=True)
            subprocess.run(["apt-get", "-qq", *places, *fetch, *packages], check=True)
            for package in debs.glob("*.deb"):
                subprocess.run(["dpkg-deb", "-x", package, root], check=True)
            (root / "tmp").mkdir(exist_ok=True)
            (root / "tmp").chmod(0o1777)
            (root / "etc/passwd").write_text("root:x:0:0::/:/bin/sh\napp:x:999:999::/tmp:/bin/sh\n")
            subprocess.run(["tar", "-C", root, "-cf", f"{archive}.new", "."], check=True)
        Path(f"{archive}.new").rename(archive)
    return archive.read_bytes()
