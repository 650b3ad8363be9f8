"""A real Kubernetes control plane on loopback. It has no nodes, so its pods stay pending."""

import base64
import json
from contextlib import ExitStack, contextmanager

from tests.deploy.certificates import Authority
from tests.deploy.programs import attempt, find, free_port, run, running
from tests.deploy.support import CHART
from tests.support.servers import eventually

_CONTROLLERS = "deployment,replicaset,serviceaccount,disruption,endpointslice,garbagecollector"


class Cluster:
    def __init__(self, folder):
        self.folder, self.authority = folder, Authority(folder)
        self.variables = {"KUBECONFIG": str(folder / "kubeconfig"), "HOME": str(folder), "NO_PROXY": "*"}

    @contextmanager
    def started(self):
        store, peer, port = f"http://127.0.0.1:{free_port()}", f"http://127.0.0.1:{free_port()}", free_port()
        cert, key = self.authority.issue("apiserver")
        self._write_kubeconfig(port)
        with ExitStack() as stack:

            def start(program, **flags):
                words = [f"--{name.replace('_', '-')}={value}" for name, value in flags.items()]
                stack.enter_context(running([find(program), *words], self.folder / f"{program}.log"))

            start(
                "etcd",
                data_dir=self.folder / "etcd",
                listen_client_urls=store,
                advertise_client_urls=store,
                listen_peer_urls=peer,
                initial_advertise_peer_urls=peer,
                initial_cluster=f"default={peer}",
            )
            start(
                "kube-apiserver",
                etcd_servers=store,
                bind_address="127.0.0.1",
                advertise_address="127.0.0.1",
                endpoint_reconciler_type="none",
                # This cache needs a newer etcd than conda-forge's.
                watch_cache="false",
                secure_port=port,
                tls_cert_file=cert,
                tls_private_key_file=key,
                client_ca_file=self.authority.cert,
                authorization_mode="RBAC",
                service_account_issuer="https://127.0.0.1",
                service_account_key_file=key,
                service_account_signing_key_file=key,
                service_cluster_ip_range="10.96.0.0/24",
            )
            eventually(lambda: self.attempt("kubectl", "get", "--raw=/readyz").returncode == 0, 180)
            start(
                "kube-controller-manager",
                kubeconfig=self.variables["KUBECONFIG"],
                controllers=_CONTROLLERS,
                leader_elect="false",
                secure_port=0,
            )
            yield self

    def _write_kubeconfig(self, port):
        cert, key = self.authority.issue("admin", group="system:masters")
        server = {"server": f"https://127.0.0.1:{port}", "certificate-authority": str(self.authority.cert)}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "test", "cluster": server}],
            "users": [{"name": "test", "user": {"client-certificate": str(cert), "client-key": str(key)}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "current-context": "test",
        }
        (self.folder / "kubeconfig").write_text(json.dumps(config))
        (self.folder / "kubeconfig").chmod(0o600)

    def attempt(self, program, *arguments, **options):
        return attempt(program, *arguments, variables=self.variables, **options)


class Namespace:
    """A new namespace that enforces the restricted Pod Security level, for a release named gymwire."""

    def __init__(self, cluster, name):
        self.cluster, self.name = cluster, name
        labels = {f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ("enforce", "warn")}
        self.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}})
        eventually(lambda: self.list("serviceaccounts"), 90)

    def run(self, program, *arguments, **options):
        return run(program, "--namespace", self.name, *arguments, variables=self.cluster.variables, **options)

    def create(self, manifest):
        self.run("kubectl", "create", "--filename=-", stdin=json.dumps(manifest))

    def get(self, *what):
        return json.loads(self.run("kubectl", "get", *what, "--output=json"))

    def list(self, kinds):
        return self.get(kinds)["items"]

    def secret(self, name):
        return {
            key: base64.b64decode(text).decode() for key, text in self.get("secret", name)["data"].items()
        }

    def release(self, verb, **values):
        return self.run("helm", verb, "gymwire", CHART, "--values=-", stdin=json.dumps(values))

    def pods(self, count):
        """Waits for the controllers to have made so many, which means that they were admitted."""
        eventually(lambda: len(self.list("pods")) == count, 90)
        return self.list("pods")
