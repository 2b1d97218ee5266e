"""Stands in for the controllers and the kubelet: makes pods of a Deployment, and runs each.

A pod gets network and process namespaces, and what its spec says: arguments, variables, volumes
and its service account's token. Its status changes when a test says so.
"""

import base64
import contextlib
import json
import os
import shutil
import signal
import subprocess
import time
import urllib.request
from pathlib import Path

from services import HOST, NETWORK, NOBODY, listens, run, until

BINARY = os.environ["STOCKADE_TEST_BINARY"]
# As under a kubelet: the pod's own sysfs is read-only beneath a writable mount, and a small request
# for memory puts the container first in line when the node runs out.
SET_UP = """
mount --rbind /sys/fs/cgroup /mnt
mount -t sysfs -o ro sysfs /sys
mount -o remount,bind,rw /sys
mount --no-mtab --move /mnt /sys/fs/cgroup
echo 900 >/proc/self/oom_score_adj
exec "$@"
"""


class Pod:
    count = 0

    def __init__(self, kubernetes, folder, role, config=""):
        """`config` comes before that of the chart."""
        Pod.count += 1
        self.kubernetes, self.role, self.config = kubernetes, role, config
        self.name, self.address = f"{role}-{Pod.count}", f"{NETWORK}.{10 + Pod.count}"
        self.folder, self.link = folder / self.name, f"pod{Pod.count}"
        self.folder.mkdir()
        deployments = "/apis/apps/v1/namespaces/default/deployments"
        template = kubernetes("GET", f"{deployments}/stockade-{role}")["spec"]["template"]
        template["metadata"]["name"], template["spec"]["nodeName"] = self.name, self.name
        self.object = kubernetes("POST", "pods", template)
        self.worker = f"{self.name}.{self.object['metadata']['uid'][:8]}"
        self.url, self.data = f"http://{self.address}:7700", self.folder / "data/data"
        self.process = None
        self._make_network()
        self._prepare()

    def _make_network(self):
        self.holder = subprocess.Popen(["unshare", "--net", "sleep", "infinity"])
        own = os.readlink("/proc/self/ns/net")
        until(lambda: os.readlink(f"/proc/{self.holder.pid}/ns/net") != own)
        self.enter = ["nsenter", f"--target={self.holder.pid}", "--net"]
        pair = ["type", "veth", "peer", "name", "eth0", "netns", self.holder.pid]
        run("ip", "link", "add", "name", self.link, "master", "pods", "up", *pair)
        steps = f"link set lo up\naddress add {self.address}/24 dev eth0\nlink set eth0 up\n"
        run(*self.enter, "ip", "-batch", "-", input=steps)

    def _secret(self, name):
        data = self.kubernetes("GET", f"secrets/{name}")["data"]
        return {key: base64.b64decode(value).decode() for key, value in data.items()}

    def _here(self, text):
        """Its volumes are folders of its own, and are not mounted."""
        for mount in self.object["spec"]["containers"][0]["volumeMounts"]:
            text = text.replace(mount["mountPath"], str(self.folder / mount["name"]))
        return text

    def _files(self, volume):
        if "secret" in volume:
            return self._secret(volume["secret"]["secretName"])
        if "projected" in volume:
            token = self.kubernetes.token_of(self.object["spec"]["serviceAccountName"])
            authority = self.kubernetes.authority.read_text()
            return {"token": token, "ca.crt": authority, "namespace": "default"}
        if "configMap" in volume:
            text = self.kubernetes("GET", f"configmaps/{volume['configMap']['name']}")["data"]
            account = 'service_account = "/var/run/secrets/kubernetes.io/serviceaccount"'
            return {"config.toml": self._here(f"{self.config}\n{text['config.toml']}\n{account}\n")}
        return {}

    def mount_volumes(self):
        for volume in self.object["spec"]["volumes"]:
            (self.folder / volume["name"]).mkdir(exist_ok=True)
            for name, text in self._files(volume).items():
                (self.folder / volume["name"] / name).write_text(text)

    def _variable(self, variable):
        source = variable.get("valueFrom", {})
        if field := source.get("fieldRef"):
            return self.object["metadata"][field["fieldPath"].split(".")[1]]
        if reference := source.get("secretKeyRef"):
            return self._secret(reference["name"])[reference["key"]]
        return self._here(variable["value"])

    def _prepare(self):
        self.mount_volumes()
        container = self.object["spec"]["containers"][0]
        self.env = {it["name"]: self._variable(it) for it in container.get("env", [])}
        self.env.update(KUBERNETES_SERVICE_HOST=HOST, KUBERNETES_SERVICE_PORT="6443")
        self.env.update(PATH="/usr/bin:/bin:/usr/sbin:/sbin")
        # The checkout may be closed to other users.
        program = self.folder / "stockade"
        program.touch()
        run("mount", "--bind", BINARY, program)
        is_root = container["securityContext"].get("privileged")
        self.command = [*([] if is_root else NOBODY), program, *map(self._here, container["args"])]

    def start(self):
        """As process 1, so that all of the container ends with it."""
        container = ["unshare", "--pid", "--fork", "--kill-child", "--mount-proc"]
        with (self.folder / "log").open("a") as log:
            command = [*self.enter, *container, "sh", "-ec", SET_UP, "sh", *self.command]
            self.process = subprocess.Popen(command, env=self.env, stdout=log, stderr=log, cwd="/")
        return self

    def wait(self):
        until(lambda: self.process.poll() is not None or listens(7702, self.address))
        assert self.process.poll() is None, self.log()
        probe = self.object["spec"]["containers"][0]["readinessProbe"]["httpGet"]
        assert self.probe(probe["path"]) == "ok\n"
        self.set_ready(True)
        return self

    def probe(self, path):
        with urllib.request.urlopen(f"http://{self.address}:7702{path}", timeout=30) as reply:
            return reply.read().decode()

    def set_ready(self, is_ready):
        now = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
        ready = {"type": "Ready", "status": str(is_ready), "lastTransitionTime": now}
        status = {"phase": "Running", "podIP": self.address, "conditions": [ready]}
        self.kubernetes("PATCH", f"pods/{self.name}/status", {"status": status})

    def set_connected(self, is_connected):
        run("ip", "link", "set", self.link, *(["master", "pods"] if is_connected else ["nomaster"]))
        for inside in ([], self.enter):
            run(*inside, "ip", "neighbour", "flush", "all")

    @property
    def pid(self):
        return int(Path(f"/proc/{self.process.pid}/task/{self.process.pid}/children").read_text())

    def log(self):
        return (self.folder / "log").read_text()

    def kill(self):
        if self.process and self.process.poll() is None:
            os.kill(self.pid, signal.SIGKILL)
            self.process.wait(60)

    def delete(self):
        """Begins its end. `remove` comes next."""
        self.kubernetes("DELETE", f"pods/{self.name}")
        os.kill(self.pid, signal.SIGTERM)

    def remove(self):
        self.kill()
        self.kubernetes("DELETE", f"pods/{self.name}?gracePeriodSeconds=0")
        self.holder.kill()
        self.holder.wait()
        # A container's runtime would remove these along with the container's own.
        for record in self.data.glob("sandboxes/*/container.json"):
            for _, cgroup in json.loads(record.read_text())["cgroup"]["folders"]:
                for path, _, _ in os.walk(cgroup, topdown=False):
                    with contextlib.suppress(FileNotFoundError):
                        os.rmdir(path)
        shutil.rmtree(self.folder / "data", ignore_errors=True)
