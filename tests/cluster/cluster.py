"""A whole cluster from the Helm chart, and a client of it."""

import http.client
import json
import secrets
import subprocess
import urllib.parse
from pathlib import Path

from pods import BINARY, Pod
from services import NETWORK, Database, Kubernetes, Storage, make_network, run, until

CHART = Path(__file__).parents[2] / "deploy/chart"


class Refused(Exception):
    def __init__(self, status, error):
        super().__init__(status, error)
        self.status, self.code, self.message = status, error["code"], error["message"]


class Client:
    def __init__(self, url, key):
        self.url, self.key = url, key

    def open(self, method, path, body=None, headers=()):
        connection = http.client.HTTPConnection(urllib.parse.urlsplit(self.url).netloc, timeout=120)
        body = json.dumps(body) if isinstance(body, dict) else body
        connection.request(
            method, path, body, {"Authorization": f"Bearer {self.key}", **dict(headers)}
        )
        return connection.getresponse()

    def __call__(self, method, path, body=None, **headers):
        reply = self.open(method, f"/api/v1{path}", body, headers)
        content = reply.read()
        if reply.status >= 400:
            raise Refused(reply.status, json.loads(content)["error"])
        return (
            json.loads(content)
            if reply.getheader("Content-Type") == "application/json"
            else content
        )

    def tries(self, *request):
        """Gives the error's code, or the reply."""
        try:
            return self(*request)
        except Refused as refusal:
            return refusal.code

    def create(self, **request):
        return self("POST", "/sandboxes", request)

    def get(self, sandbox):
        return self("GET", f"/sandboxes/{sandbox}")

    def sh(self, sandbox, command):
        result = self("POST", f"/sandboxes/{sandbox}/exec", {"command": command})
        assert result["exit_code"] == 0, result
        return result["stdout"]

    @property
    def env(self):
        return {"STOCKADE_URL": self.url, "STOCKADE_API_KEY": self.key, "PATH": "/usr/bin:/bin"}

    def cli(self, *arguments, **options):
        return run(BINARY, *arguments, env=self.env, **options)

    def spawn(self, *arguments):
        command = [BINARY, *map(str, arguments)]
        return subprocess.Popen(command, env=self.env, stdout=subprocess.PIPE, text=True)


class Cluster:
    def __init__(self, folder):
        make_network()
        self.folder, self.pods = folder, []
        self.kubernetes, self.database = Kubernetes(folder), Database(folder)
        self.storage = Storage(folder)
        self.key, self.sealing_key = f"stk_{secrets.token_hex(24)}", secrets.token_hex(32)
        self.aws = {"AWS_ENDPOINT_URL": self.storage.endpoint, "AWS_ALLOW_HTTP": "true"}
        for service in (self.database, self.storage, self.kubernetes):
            service.wait()

    def helm(self, *arguments, **values):
        # The first pod is a gateway.
        given = {"image": "stockade", "url": f"http://{NETWORK}.11:7700", "secret": "given"}
        given.update(storage="s3://bucket/stockade", databaseCa=True, worker={"env": self.aws})
        options = [*self.kubernetes.helm_options, "--values=-"]
        return run("helm", *arguments, CHART, *options, input=json.dumps({**given, **values}))

    def set_secret(self, method="POST", path="secrets"):
        data = {
            "api-key": self.key,
            "sealing.key": self.sealing_key,
            "database-url": self.database.url,
        }
        data["database-ca.crt"] = self.database.authority.read_text()
        data.update(
            {"aws-access-key-id": self.storage.key, "aws-secret-access-key": self.storage.secret}
        )
        self.kubernetes(method, path, {"metadata": {"name": "given"}, "stringData": data})

    def install(self, **values):
        self.set_secret()
        self.helm("install", "stockade", **values)
        self.fill()

    def of(self, role):
        return [pod for pod in self.pods if pod.role == role]

    def add(self, role, config=""):
        self.pods.append(Pod(self.kubernetes, self.folder, role, config))
        return self.pods[-1]

    def remove(self, pod):
        self.pods.remove(pod)
        pod.remove()

    def fill(self):
        """Up to two gateways and three workers."""
        wanted = [("gateway", 2), ("worker", 3)]
        new = [self.add(role) for role, count in wanted for _ in range(count - len(self.of(role)))]
        for pod in [pod.start() for pod in new]:
            pod.wait()
        if new:
            self.until_in_use()

    def until_in_use(self):
        """Until each gateway places sandboxes on every worker."""
        for gateway in self.gateways:
            names, made = {pod.worker for pod in self.of("worker")}, []

            def reaches_all(gateway=gateway, names=names, made=made):
                made.append(gateway.tries("POST", "/sandboxes", {}))
                return names <= {it["worker"] for it in made if isinstance(it, dict)}

            until(reaches_all)
            for sandbox in made:
                if isinstance(sandbox, dict):
                    gateway("DELETE", f"/sandboxes/{sandbox['id']}")

    @property
    def gateways(self):
        return [Client(pod.url, self.key) for pod in self.of("gateway")]

    def pod_of(self, sandbox):
        name = self.gateways[0].get(sandbox)["worker"]
        return next(pod for pod in self.pods if pod.worker == name)

    def on(self, pod, *arguments):
        """By the worker's own socket, so that a new sandbox is on that worker."""
        return run(
            BINARY, *arguments, env={"STOCKADE_DATA_DIR": str(pod.data), "PATH": "/usr/bin"}
        ).strip()

    def end(self):
        for pod in list(self.pods):
            self.remove(pod)
