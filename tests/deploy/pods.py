"""Does a kubelet's part for one pod, with a process in place of the container."""

import os
import re
import sys
from contextlib import contextmanager
from pathlib import Path

from tests.deploy.programs import DEPLOY, own_loopback_address, running
from tests.deploy.support import health
from tests.support.servers import eventually


def _image_variables():
    text = (DEPLOY / "Dockerfile").read_text().replace("\\\n", "")
    return dict(pair.split("=") for pair in re.search("^ENV (.*)", text, re.MULTILINE)[1].split())


class Pod:
    """It gets a loopback address of its own, so the chart's ports are used as they are."""

    def __init__(self, namespace, manifest, folder):
        self._namespace, self._spec = namespace, manifest["spec"]
        [self.container] = self._spec["containers"]
        self._root = folder / manifest["metadata"]["name"]
        self.ip = own_loopback_address()
        self.log = self._root.with_suffix(".log")

    def address(self, name):
        ports = {port["name"]: port["containerPort"] for port in self.container["ports"]}
        return f"{self.ip}:{ports[name]}"

    def probe(self, kind):
        asked = self.container[f"{kind}Probe"]["grpc"]
        return health(f"{self.ip}:{asked['port']}", asked.get("service", ""))

    @contextmanager
    def started(self):
        mounts = [self._mount(mount) for mount in self.container["volumeMounts"]]
        variables = _image_variables() | {
            entry["name"]: self._value(entry, mounts) for entry in self.container["env"]
        }
        variables |= {
            "GYMWIRE_HOST": self.ip,
            "HOME": str(self._root / "tmp"),
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.defpath}",
        }
        command = self.container["command"] + self.container.get("args", [])
        with running(command, self.log, env=variables, cwd=self._root) as self.process:
            eventually(lambda: self.process.poll() is not None or self.probe("startup") == "SERVING", 120)
            assert self.process.poll() is None, self.log.read_text()
            yield self

    def _mount(self, mount):
        [volume] = [volume for volume in self._spec["volumes"] if volume["name"] == mount["name"]]
        folder, files = self._root / mount["mountPath"].lstrip("/"), {}
        folder.mkdir(parents=True)
        if "secret" in volume:
            files = self._namespace.secret(volume["secret"]["secretName"])
        elif "configMap" in volume:
            files = self._namespace.get("configmap", volume["configMap"]["name"])["data"]
        for name, text in files.items():
            (folder / name).write_text(text)
        return mount["mountPath"]

    def _value(self, entry, mounts):
        if "value" in entry:
            return (
                f"{self._root}{entry['value']}"
                if entry["value"].startswith(tuple(mounts))
                else entry["value"]
            )
        source = entry["valueFrom"]["secretKeyRef"]
        return self._namespace.secret(source["name"])[source["key"]]
