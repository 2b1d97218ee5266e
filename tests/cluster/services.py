"""The real services that a cluster needs, on a bridge in this process's network namespace."""

import json
import os
import secrets
import shutil
import signal
import socket
import ssl
import subprocess
import time
import urllib.error
import urllib.request
from pathlib import Path

# Addresses for documentation, which lead nowhere.
NETWORK = "198.51.100"
HOST = f"{NETWORK}.1"
NOBODY = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]


def run(*command, **options):
    done = subprocess.run([str(it) for it in command], capture_output=True, text=True, **options)
    assert done.returncode == 0, f"{command}: {done.stdout}{done.stderr}"
    return done.stdout


def until(condition, seconds=60):
    """Gives the first result that is true."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it did not come about"
        time.sleep(0.1)
    return result


def listens(port, address=HOST):
    with socket.socket() as probe:
        probe.settimeout(1)
        return probe.connect_ex((address, port)) == 0


def succeeds(*command, **options):
    return subprocess.run(command, capture_output=True, **options).returncode == 0


def make_network():
    assert len(json.loads(run("ip", "-json", "route"))) == 0, "use scripts/test-cluster"
    run("ip", "link", "set", "lo", "up")
    run("ip", "link", "add", "name", "pods", "address", "02:00:00:00:00:01", "type", "bridge")
    run("ip", "address", "add", f"{HOST}/24", "dev", "pods")
    run("ip", "link", "set", "pods", "up")


def certificate(folder, name, names):
    """Gives its file and its key's. It is signed by an authority of its own, NAME-ca.crt."""
    new = [
        "openssl",
        "req",
        "-x509",
        "-nodes",
        "-newkey",
        "ec",
        "-pkeyopt",
        "ec_paramgen_curve:P-256",
    ]
    ca, ca_key, own, key = (folder / f"{name}{it}" for it in ("-ca.crt", "-ca.key", ".crt", ".key"))
    run(
        *new,
        "-subj",
        "/CN=authority",
        "-addext",
        "keyUsage=keyCertSign",
        "-out",
        ca,
        "-keyout",
        ca_key,
    )
    leaf = ["-addext", "basicConstraints=CA:FALSE", "-addext", f"subjectAltName={names}"]
    run(
        *new,
        "-subj",
        f"/CN={name}",
        *leaf,
        "-CA",
        ca,
        "-CAkey",
        ca_key,
        "-out",
        own,
        "-keyout",
        key,
    )
    return own, key


class Service:
    def __init__(self, folder, name, *command):
        self.log, self.command = folder / f"{name}.log", [str(it) for it in command]
        self.start()

    def start(self):
        with self.log.open("a") as log:
            self.process = subprocess.Popen(
                self.command, stdout=log, stderr=log, cwd=self.log.parent
            )

    def end(self, number=signal.SIGKILL):
        self.process.send_signal(number)
        self.process.wait(60)


class Database(Service):
    def __init__(self, folder):
        # It does not run as root, and the checkout may be closed to other users.
        programs, data = folder / "programs", folder / "postgres"
        programs.mkdir()
        run("mount", "--bind", Path(shutil.which("postgres")).parent.parent, programs)
        own, key = certificate(folder, "database", f"IP:{HOST}")
        password = secrets.token_hex(8)
        (folder / "password").write_text(password)
        data.mkdir()
        for path in (data, key):
            os.chown(path, 65534, 65534)
        self.authority = folder / "database-ca.crt"
        self.url = f"postgres://stockade:{password}@{HOST}/postgres?sslmode=require"
        options = ["--username=stockade", f"--pwfile={folder}/password", "--auth=scram-sha-256"]
        # A locale that does not sort by bytes, as most databases have.
        options += ["--no-sync", "--encoding=UTF8", "--locale-provider=icu", "--icu-locale=en"]
        run(*NOBODY, programs / "bin/initdb", *options, data, cwd="/")
        with (data / "pg_hba.conf").open("a") as rules:
            rules.write(f"hostssl all all {NETWORK}.0/24 scram-sha-256\n")
        settings = [f"--listen_addresses={HOST}", "--unix_socket_directories=", "--ssl=on"]
        settings += [f"--ssl_cert_file={own}", f"--ssl_key_file={key}", "--shared_memory_type=mmap"]
        settings += ["--dynamic_shared_memory_type=mmap"]
        super().__init__(
            folder, "postgres", *NOBODY, programs / "bin/postgres", "-D", data, *settings
        )

    def wait(self):
        until(lambda: succeeds("psql", self.url, "-c", "SELECT 1"))

    def crash(self):
        """With no checkpoint, so that it starts again by replaying its log."""
        self.end(signal.SIGQUIT)

    def query(self, sql):
        return run("psql", self.url, "--no-align", "--tuples-only", "-c", sql).splitlines()


class Storage(Service):
    """Its S3 server is a process of its own, which can be ended and started quickly."""

    def __init__(self, folder):
        self.key, self.secret = secrets.token_hex(8), secrets.token_hex(16)
        credentials = [{"accessKey": self.key, "secretKey": self.secret}]
        identity = {"name": "tests", "credentials": credentials, "actions": ["Admin"]}
        (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
        (folder / "weed").mkdir()
        options = [f"-ip={HOST}", f"-dir={folder}/weed", "-master.telemetry=false", "-filer"]
        options += ["-master.volumeSizeLimitMB=256", "-volume.max=64", "-volume.minFreeSpace=0"]
        options += [f"-filer.localSocket={folder}/filer.sock", "-master.peers=none"]
        self.files = Service(folder, "weed", "weed", "server", *options)
        # One that starts before the others may never learn where files are.
        until(
            lambda: succeeds("curl", "-fF", f"file=@{folder}/s3.json", f"http://{HOST}:8888/ready")
        )
        options = [f"-filer={HOST}:8888", f"-ip.bind={HOST}", f"-config={folder}/s3.json"]
        options += [f"-localSocket={folder}/s3.sock", "-port.iceberg=0"]
        super().__init__(folder, "s3", "weed", "s3", *options)
        self.endpoint = f"http://{HOST}:8333"

    def curl(self, path, *options):
        signed = ["--aws-sigv4", "aws:amz:us-east-1:s3", "--user", f"{self.key}:{self.secret}"]
        signed += ["-H", "x-amz-content-sha256: UNSIGNED-PAYLOAD"]
        command = ["curl", "-fsS", "--max-time", "20", *signed, *options, f"{self.endpoint}/{path}"]
        done = subprocess.run(command, capture_output=True)
        return done.stdout if done.returncode == 0 else None

    def wait(self):
        until(lambda: listens(8333))
        self.curl("bucket", "-X", "PUT")
        until(lambda: self.curl("bucket/ready", "-X", "PUT", "--data", "x" * 9999) is not None)
        until(lambda: self.curl("bucket/ready"))

    def names(self, prefix):
        listing = self.curl(f"bucket?list-type=2&prefix=stockade%2F{prefix.replace('/', '%2F')}")
        names = [part.split("<")[0] for part in listing.decode().split("<Key>stockade/")[1:]]
        return [name for name in names if not name.endswith("/")]


class Kubernetes:
    """An API server with RBAC. It has no scheduler, controller or kubelet."""

    def __init__(self, folder):
        own, key = certificate(folder, "kubernetes", f"IP:{HOST}")
        self.authority, self.token = folder / "kubernetes-ca.crt", secrets.token_hex(16)
        (folder / "tokens.csv").write_text(f"{self.token},admin,admin,system:masters\n")
        etcd = "http://127.0.0.1:2379"
        options = [f"--listen-client-urls={etcd}", f"--advertise-client-urls={etcd}"]
        self.etcd = Service(folder, "etcd", "etcd", f"--data-dir={folder}/etcd", *options)
        options = [
            f"--etcd-servers={etcd}",
            f"--bind-address={HOST}",
            f"--advertise-address={HOST}",
        ]
        options += [f"--tls-cert-file={own}", f"--tls-private-key-file={key}", "--allow-privileged"]
        options += [f"--token-auth-file={folder}/tokens.csv", "--authorization-mode=RBAC"]
        options += [
            f"--service-account-key-file={own}",
            f"--service-account-signing-key-file={key}",
        ]
        options += ["--service-account-issuer=tests", "--service-cluster-ip-range=203.0.113.0/24"]
        self.server = Service(folder, "kube-apiserver", "kube-apiserver", *options)
        self.tls = ssl.create_default_context(cafile=self.authority)
        self.helm_options = [f"--kube-apiserver=https://{HOST}:6443", f"--kube-token={self.token}"]
        self.helm_options += [f"--kube-ca-file={self.authority}"]

    def call(self, method, path, body=None, token=None):
        """Gives the status and the reply."""
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Authorization": f"Bearer {token or self.token}", "Content-Type": kind}
        data = None if body is None else json.dumps(body).encode()
        request = urllib.request.Request(f"https://{HOST}:6443{path}", data, headers, method=method)
        try:
            with urllib.request.urlopen(request, timeout=30, context=self.tls) as reply:
                return reply.status, json.load(reply)
        except urllib.error.HTTPError as error:
            return error.code, error.read().decode()

    def __call__(self, method, path, body=None):
        """A path that does not start with a slash is below the namespace's."""
        whole = path if path.startswith("/") else f"/api/v1/namespaces/default/{path}"
        status, reply = self.call(method, whole, body)
        assert status < 300, reply
        return reply

    def token_of(self, account):
        return self("POST", f"serviceaccounts/{account}/token", {"spec": {}})["status"]["token"]

    def wait(self):
        until(lambda: listens(6443))
        until(lambda: self.call("GET", "/api/v1/namespaces/default")[0] == 200)
