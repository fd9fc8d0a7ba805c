"""The chart against Helm, and a real kube-apiserver with etcd. There is no kubelet, so no pod runs."""

import asyncio
import contextlib
import json
import signal
import ssl
import subprocess
import sys

import aiohttp
import pytest
from support.docs import CHART_PAGE, blocks
from support.system import until

from anabranch.schemas.settings import Settings
from anabranch.services.local.processes import Processes, free_ports
from anabranch.services.worker.load_app import load_app

from .certificates import write_certificates
from .tools import CHART, EXTRAS, LEAST, PROJECT, SCALING, helm, objects_in, of_kind, program, render

EVERYTHING = EXTRAS | {
    "kafka": {"tls": {"enabled": True, "caSecret": "authority", "clientSecret": "client"}},
    "workers": {"scaled": {"app": "people:app", "autoscaling": SCALING}, "fixed": {"app": "a:b", "image": "own:1"}},
}
CUSTOM = {
    "ServiceMonitor": "monitoring.coreos.com/v1",
    "PrometheusRule": "monitoring.coreos.com/v1",
    "ScaledObject": "keda.sh/v1alpha1",
}
KINDS = {kind.lower() + "s": f"apis/{version}" for kind, version in CUSTOM.items()} | {
    "deployments": "apis/apps/v1",
    "jobs": "apis/batch/v1",
    "poddisruptionbudgets": "apis/policy/v1",
    "ingresses": "apis/networking.k8s.io/v1",
    "networkpolicies": "apis/networking.k8s.io/v1",
    "services": "api/v1",
    "configmaps": "api/v1",
}


def test_it_passes_lint():
    for values in None, EVERYTHING:
        done = helm("lint", "--strict", CHART, *LEAST, values=values)
        assert done.returncode == 0, done.stdout


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"admin": {"existingSecret": ""}}, "existingSecret"),
        ({"rollup": {"replicsa": 3}}, "replicsa"),
        ({"workers": {"a": {"image": "own:1"}}}, "'app'"),
        ({"kafka": {"sasl": {"mechanism": "PLAIN"}}}, "existingSecret"),
        ({"kafka": {"sasl": {"mechanism": "OAUTHBEARER"}}}, "tokenUrl"),
        ({"workers": {"a": {"app": "a:b", "autoscaling": SCALING}}}, "keda.prometheusAddress"),
        ({"oidc": {"issuer": "https://example.com", "clientId": "a", "existingSecret": "b"}}, "publicUrl"),
        ({"publicUrl": "https://example.com/a", "ingress": EXTRAS["ingress"]}, "ingress.path"),
    ],
)
def test_bad_values_are_refused(values, cause):
    done = helm("template", CHART, *LEAST, values=values)
    assert done.returncode and cause in done.stderr, done.stderr


def test_no_name_passes_63_characters():
    values = EXTRAS | {"stopToMigrate": True, "workers": {"w" * 20: {"app": "a:b", "autoscaling": SCALING}}}
    objects = objects_in(helm("template", "r" * 53, CHART, *LEAST, values=values).stdout)
    [pool] = of_kind(objects, "ScaledObject")
    names = [each["metadata"]["name"] for each in objects]
    names += [label for each in objects for label in each["metadata"]["labels"].values()]
    assert max(map(len, [*names, pool["spec"]["advanced"]["horizontalPodAutoscalerConfig"]["name"]])) == 63


def variables(objects, component):
    [found] = [each for each in of_kind(objects, "Deployment") if each["metadata"]["name"].endswith(component)]
    return {each["name"]: each.get("value") for each in found["spec"]["template"]["spec"]["containers"][0]["env"]}


@pytest.mark.parametrize(
    ("path", "public", "served"), [("", "", "/"), ("/a/b/", "", "/a/b"), ("", "http://example.com/a", "/a")]
)
def test_the_ingress_and_the_api_agree_on_the_prefix(path, public, served):
    objects = render({"publicUrl": public, "ingress": {"enabled": True, "host": "example.com", "path": path}})
    assert of_kind(objects, "Ingress")[0]["spec"]["rules"][0]["http"]["paths"][0]["path"] == served
    for name in "api", "dispatcher":  # The dispatcher puts links in alerts.
        assert variables(objects, name)["ANABRANCH_URL"] == f"http://example.com{served}".rstrip("/")


@pytest.mark.parametrize(
    ("source", "registry"),
    [
        ({"tokenUrl": "https://id.example.com/token", "existingSecret": "client"}, {"existingSecret": "registry"}),
        ({"tokenProvider": "tokens:token"}, {"url": "https://registry.example.com"}),
    ],
)
def test_every_pod_gets_the_settings_of_a_managed_cluster(source, registry):
    sasl = {"mechanism": "OAUTHBEARER", "tokenScope": "kafka", "tokenExtensions": "a=1,b=2"} | source
    values = {
        "kafka": {"tls": {"enabled": True}, "sasl": sasl, "compression": "zstd"},
        "workers": {"a": {"app": "a:b"}},
    }
    objects = render(values | {"schemaRegistry": registry, "httpCaSecret": "company"})
    expected = {"kafka_sasl": "OAUTHBEARER", "kafka_token_scope": "kafka", "kafka_token_extensions": "a=1,b=2"}
    expected |= {"kafka_compression": "zstd", "schema_registry": registry.get("url", "registry/url")}
    if "tokenUrl" in source:
        expected |= {"kafka_token_url": source["tokenUrl"]}
        expected |= {"kafka_username": "client/username", "kafka_password": "client/password"}
    else:
        expected |= {"kafka_token_provider": "tokens:token"}
    assert expected.keys() <= Settings.model_fields.keys()
    pods = [each["spec"]["template"]["spec"] for kind in ("Job", "Deployment") for each in of_kind(objects, kind)]
    assert len(pods) >= 6
    for pod in pods:
        [container], given = pod["containers"], {}
        for each in container["env"]:
            secret = each.get("valueFrom", {}).get("secretKeyRef")
            given[each["name"]] = "{name}/{key}".format(**secret) if secret else each.get("value")
        assert {name: given.get(f"ANABRANCH_{name.upper()}") for name in expected} == expected
        [volume] = [each["name"] for each in pod["volumes"] if each.get("secret", {}).get("secretName") == "company"]
        [mount] = [each["mountPath"] for each in container["volumeMounts"] if each["name"] == volume]
        assert given["ANABRANCH_HTTP_CA_FILE"] == f"{mount}/ca.crt"


def test_pods_reach_the_api_without_the_proxy():
    objects = render({"settings": {"HTTP_PROXY": "http://proxy:3128", "NO_PROXY": ".svc"}})
    assert variables(objects, "dispatcher")["NO_PROXY"] == ".svc,jobs-anabranch-api"


@pytest.mark.parametrize(
    ("values", "served"),
    [
        ({}, "false"),
        ({"settings": {"ANABRANCH_PROBE_METRICS": True}}, "true"),
        *(
            ({name: EXTRAS[name]}, "true")
            for name in ("serviceMonitor", "alerts", "dashboard", "keda", "networkPolicy")
        ),
    ],
)
def test_metrics_need_no_credential_only_where_the_values_ask_for_them(values, served):
    assert variables(render(values), "api")["ANABRANCH_PROBE_METRICS"] == served


def test_the_values_in_the_docs_render(tmp_path):
    """The first block is a whole `values.yaml`, and each later one adds to it."""
    files = []
    for number, block in enumerate(blocks(CHART_PAGE, "yaml")):
        (file := tmp_path / f"{number}.yaml").write_text(block)
        files += "--values", file
        done = helm("template", "anabranch", CHART, *files)
        assert done.returncode == 0, (block, done.stderr)
    for name in "Deployment", "Service":  # As the page's `kubectl` commands name them.
        assert "anabranch-api" in [each["metadata"]["name"] for each in of_kind(objects_in(done.stdout), name)]


def test_the_example_images_command_finds_its_app(monkeypatch):
    folder = PROJECT / "examples" / "image"
    command, app = json.loads((folder / "Dockerfile").read_text().rpartition("CMD")[2])
    monkeypatch.chdir(folder)
    monkeypatch.setattr("sys.path", sys.path.copy())
    assert (command, list(load_app(app).flows)) == ("worker", ["sync"])


@pytest.fixture
async def kubernetes(tmp_path):
    write_certificates(tmp_path)
    store, peers, port = free_ports(0, 0, 0)
    url, etcd = f"https://127.0.0.1:{port}", f"http://127.0.0.1:{store}"
    (tmp_path / "tokens").write_text("test-token,admin,1,system:masters\n")
    config = {
        "clusters": [{"name": "it", "cluster": {"server": url, "certificate-authority": "ca.crt"}}],
        "users": [{"name": "it", "user": {"token": "test-token"}}],
        "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it", "namespace": "jobs"}}],
    }
    (tmp_path / "config").write_text(
        json.dumps(config | {"apiVersion": "v1", "kind": "Config", "current-context": "it"})
    )
    commands = {
        "etcd": f"--listen-client-urls {etcd} --advertise-client-urls {etcd} --listen-peer-urls http://127.0.0.1:{peers}",
        "kube-apiserver": f"""--etcd-servers {etcd} --bind-address 127.0.0.1 --secure-port {port}
            --advertise-address 127.0.0.1 --endpoint-reconciler-type none --service-cluster-ip-range 10.0.0.0/24
            --tls-cert-file server.crt --tls-private-key-file server.key --token-auth-file tokens
            --service-account-issuer test --service-account-key-file client.key
            --service-account-signing-key-file client.key --authorization-mode RBAC""",
    }
    connector = aiohttp.TCPConnector(ssl=ssl.create_default_context(cafile=tmp_path / "ca.crt"))
    async with aiohttp.ClientSession(url, connector=connector, headers={"Authorization": "Bearer test-token"}) as http:
        with Processes() as processes:
            for name, options in commands.items():
                command = [await asyncio.to_thread(program, name), *options.split()]
                server = processes.start(name, command, tmp_path / f"{name}.log", signal.SIGKILL, cwd=tmp_path)

            async def call(method, path, body=None, **options):
                async with http.request(method, path, json=body, **options) as response:
                    return response.status, await response.text()

            async def ready():
                server.check()
                with contextlib.suppress(aiohttp.ClientConnectionError):
                    return (await call("GET", "/readyz"))[0] == 200

            await until(ready)
            yield call


async def prepare_namespace(call):
    """Restricted, with the operators' kinds. Their real schemas are not here, so these take any fields."""
    labels = {f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ("enforce", "warn")}
    made = [await call("POST", "/api/v1/namespaces", {"metadata": {"name": "jobs", "labels": labels}})]
    made.append(await call("POST", "/api/v1/namespaces/jobs/serviceaccounts", {"metadata": {"name": "default"}}))
    for kind, where in CUSTOM.items():
        (group, version), plural = where.split("/"), f"{kind.lower()}s"
        schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
        spec = {"group": group, "scope": "Namespaced", "names": {"kind": kind, "plural": plural}}
        spec["versions"] = [{"name": version, "served": True, "storage": True, "schema": schema}]
        definition = {"metadata": {"name": f"{plural}.{group}"}, "spec": spec}
        made.append(await call("POST", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", definition))
    assert {status for status, _ in made} == {201}, made


async def test_it_is_installed_upgraded_and_removed_at_the_restricted_level(kubernetes, tmp_path):
    cluster = "--kubeconfig", tmp_path / "config"
    await prepare_namespace(kubernetes)

    async def listed(plural):
        return json.loads((await kubernetes("GET", f"/{KINDS[plural]}/namespaces/jobs/{plural}"))[1])["items"]

    async def admit(template):
        pod = {"metadata": template["metadata"] | {"name": "trial"}, "spec": template["spec"]}
        return await kubernetes("POST", "/api/v1/namespaces/jobs/pods?dryRun=All&fieldValidation=Strict", pod)

    async def apply(action, values):
        """Runs Helm, and ends its hook as the Job controller would. Returns the Deployments during the hook."""
        running = asyncio.create_task(asyncio.to_thread(helm, action, "jobs", CHART, *LEAST, *cluster, values=values))

        async def hook():
            assert not running.done(), running.result().stderr
            return await listed("jobs")

        [job] = await until(hook)
        meanwhile, now = await listed("deployments"), job["metadata"]["creationTimestamp"]
        conditions = [{"type": kind, "status": "True"} for kind in ("SuccessCriteriaMet", "Complete")]
        job["status"] = {"startTime": now, "completionTime": now, "succeeded": 1, "conditions": conditions}
        ended = await kubernetes("PUT", f"/apis/batch/v1/namespaces/jobs/jobs/{job['metadata']['name']}/status", job)
        assert ended[0] == 200, ended
        done = await running
        assert (done.returncode, done.stderr) == (0, "")
        for each in job, *await listed("deployments"):
            status, reply = await admit(each["spec"]["template"])
            assert status == 201, reply
        return meanwhile

    assert await apply("install", None) == []
    before = await listed("deployments")
    assert [each["spec"]["replicas"] for each in before] == [2] * 4
    assert await apply("upgrade", EVERYTHING) == before
    after = await listed("deployments")
    assert [each["metadata"]["generation"] for each in after] == [2, 2, 2, 2, 1, 1]
    assert [plural for plural in KINDS if not await listed(plural)] == ["jobs"]

    template = after[0]["spec"]["template"]
    del template["spec"]["containers"][0]["securityContext"]
    status, reply = await admit(template)
    assert (status, "violates PodSecurity" in reply) == (403, True)

    done = await asyncio.to_thread(helm, "uninstall", "jobs", *cluster)
    assert done.returncode == 0, done.stderr
    assert [plural for plural in KINDS if await listed(plural)] == []


async def test_only_the_upgrade_from_0_1_stops_every_pod(kubernetes, tmp_path):
    released = subprocess.run(["git", "archive", "d1f91a9", "helm"], cwd=PROJECT, capture_output=True, check=False)
    if released.returncode:
        pytest.skip("this checkout lacks the commit of release 0.1.0")
    subprocess.run(["tar", "-x"], input=released.stdout, cwd=tmp_path, check=True)
    await prepare_namespace(kubernetes)

    async def apply(action, chart, tag, pool, *options):
        values = {"image": {"tag": tag}, "workers": {"own": {"app": "a:b", "image": pool}}}
        arguments = action, "jobs", chart, *LEAST, "--kubeconfig", tmp_path / "config", *options
        return await asyncio.to_thread(helm, *arguments, values=values)

    async def state():
        """The Deployments' strategies, and the number of Jobs that are not hooks."""
        deployments, jobs = [
            json.loads((await kubernetes("GET", f"/{KINDS[plural]}/namespaces/jobs/{plural}"))[1])["items"]
            for plural in ("deployments", "jobs")
        ]
        return {each["spec"]["strategy"]["type"] for each in deployments}, len(jobs)

    await apply("install", tmp_path / "helm", "0.1.0", "own:1", "--no-hooks")
    refused = await apply("upgrade", CHART, "0.2.0", "own:1")
    assert "worker-own would keep the image own:1" in refused.stderr
    assert await state() == ({"RollingUpdate"}, 0)

    done = await apply("upgrade", CHART, "0.2.0", "own:2")
    assert "stops every pod" in done.stdout, done.stderr
    assert await state() == ({"Recreate"}, 1)

    done = await apply("upgrade", CHART, "0.3.0", "own:2", "--no-hooks")
    assert await state() == ({"RollingUpdate"}, 0), done.stderr
    assert of_kind(objects_in(helm("get", "hooks", "jobs", "--kubeconfig", tmp_path / "config").stdout), "Job")
