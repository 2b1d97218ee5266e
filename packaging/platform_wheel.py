"""Makes a wheel for one platform from the pure one, by adding the binary as a script."""

from __future__ import annotations

import argparse
import base64
import csv
import hashlib
import io
import re
import stat
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo


def record_of(files: dict[str, bytes], own_name: str) -> bytes:
    text = io.StringIO()
    rows = csv.writer(text, lineterminator="\n")
    for name, data in files.items():
        digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
        rows.writerow([name, f"sha256={digest}", len(data)])
    rows.writerow([own_name, "", ""])
    return text.getvalue().encode()


def convert(pure: Path, binary: Path, platform: str, level: int) -> None:
    release = "-".join(pure.name.split("-")[:2])
    script, tag = f"{release}.data/scripts/stockade", f"py3-none-{platform}"
    wheel, record = f"{release}.dist-info/WHEEL", f"{release}.dist-info/RECORD"

    with ZipFile(pure) as source:
        moment = source.getinfo(record).date_time
        files = {script: binary.read_bytes()}
        files.update((name, source.read(name)) for name in source.namelist() if name != record)
    files[wheel] = re.sub(rb"(?m)^Tag: .*$", f"Tag: {tag}".encode(), files[wheel])
    files[wheel] = files[wheel].replace(b"Root-Is-Purelib: true", b"Root-Is-Purelib: false")
    files[record] = record_of(files, record)

    with ZipFile(pure.with_name(f"{release}-{tag}.whl"), "w") as target:
        for name, data in files.items():
            entry = ZipInfo(name, moment)
            entry.external_attr = (stat.S_IFREG | (0o755 if name == script else 0o644)) << 16
            target.writestr(entry, data, ZIP_DEFLATED, level)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pure", type=Path, help="the new wheel is written beside it")
    parser.add_argument("binary", type=Path)
    parser.add_argument("platform", help="such as manylinux_2_34_x86_64")
    parser.add_argument("level", type=int, help="of compression, from 0 to 9")
    convert(**vars(parser.parse_args()))
