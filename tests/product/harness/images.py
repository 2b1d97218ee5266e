"""Writes OCI layouts. A test's own code follows this, and calls `image`."""

import gzip
import hashlib
import io
import json
import os
import platform
import tarfile
from pathlib import Path

OWN = {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()]
TYPE = "application/vnd.oci.image."


def entry(name, data=None, **fields):
    """A file if it has data, else a folder unless `type` says otherwise."""
    info = tarfile.TarInfo(name)
    info.mtime = 1_000_000_000
    info.type, info.mode = (tarfile.DIRTYPE, 0o755) if data is None else (tarfile.REGTYPE, 0o644)
    data = data.encode() if isinstance(data, str) else data or b""
    info.size = len(data)
    for field, value in fields.items():
        setattr(info, field, value)
    return info, data


def link(name, target, kind=tarfile.SYMTYPE):
    return entry(name, type=kind, linkname=target)


def tar(entries):
    out = io.BytesIO()
    with tarfile.open(fileobj=out, mode="w", format=tarfile.PAX_FORMAT) as archive:
        for info, data in entries:
            archive.addfile(info, io.BytesIO(data))
    return out.getvalue()


def busybox():
    """A small system, with a shell that is not bash."""
    programs = os.popen("/bin/busybox --list").read().split()
    passwd = "root:x:0:0::/root:/bin/sh\napp:x:1234:4321::/home/app:/bin/sh\n"
    return [
        entry("bin"),
        entry("bin/busybox", Path("/bin/busybox").read_bytes(), mode=0o755),
        *(link(f"bin/{name}", "busybox") for name in programs if name != "busybox"),
        entry("etc"),
        entry("etc/passwd", passwd),
        entry("etc/group", "root:x:0:\nstaff:x:4321:\n"),
    ]


def image(folder, *layers, architectures=(OWN,), **config):
    """Its tag is `1`. With several architectures it is an index, and each has `ARCH` set."""
    blobs = Path(folder, "blobs/sha256")
    blobs.mkdir(parents=True, exist_ok=True)

    def blob(kind, content, **more):
        data = content if isinstance(content, bytes) else json.dumps(content).encode()
        digits = hashlib.sha256(data).hexdigest()
        (blobs / digits).write_bytes(data)
        return {"mediaType": TYPE + kind, "digest": f"sha256:{digits}", "size": len(data), **more}

    def document(kind, content, **more):
        return blob(kind, {"schemaVersion": 2, "mediaType": TYPE + kind, **content}, **more)

    archives = [layer if isinstance(layer, bytes) else tar(layer) for layer in layers]
    packed = [blob("layer.v1.tar+gzip", gzip.compress(it, 1, mtime=0)) for it in archives]
    diff_ids = [f"sha256:{hashlib.sha256(it).hexdigest()}" for it in archives]
    manifests = []
    for architecture in architectures:
        system = {"os": "linux", "architecture": architecture}
        own = {**config, "Env": [*config.get("Env", []), f"ARCH={architecture}"]}
        settings = {**system, "config": own, "rootfs": {"type": "layers", "diff_ids": diff_ids}}
        content = {"config": blob("config.v1+json", settings), "layers": packed}
        manifests.append(document("manifest.v1+json", content, platform=system))
    top = document("index.v1+json", {"manifests": manifests}) if manifests[1:] else manifests[0]
    top["annotations"] = {"org.opencontainers.image.ref.name": "1"}
    Path(folder, "index.json").write_text(json.dumps({"schemaVersion": 2, "manifests": [top]}))
    Path(folder, "oci-layout").write_text('{"imageLayoutVersion": "1.0.0"}')
