"""What the packages hold, and the TypeScript client's own tests."""

import re
from enum import Enum

from baton_gateway import Options, types
from pydantic import BaseModel
from pydantic.alias_generators import to_camel
from stage import BATON, HERE, INSTALLED, Process, installed, tokens

NODE = INSTALLED / "node"


def run(*command, **env) -> str:
    with Process(*command, **env) as process:
        return process.finish()


def test_the_packages_have_the_version_of_the_binary_that_the_wheel_installs():
    version = run(BATON, "--version").split()[1]
    plain, platform = sorted((path.name for path in INSTALLED.glob("packed/*.whl")), key=len)
    assert plain == f"baton_gateway-{version}-py3-none-any.whl"
    assert re.match(rf"baton_gateway-{version}-py3-none-(manylinux|musllinux|macosx)", platform)
    assert (INSTALLED / f"packed/baton-gateway-{version}.tgz").exists()
    assert (INSTALLED / "python/baton_gateway/py.typed").exists()
    assert not (INSTALLED / "python/bin").exists()


def test_the_types_have_the_fields_of_the_contract(shared):
    schemas = {name.split(".")[-1]: it for name, it in shared.get("openapi.json")["components"]["schemas"].items()}
    declared = "".join(path.read_text() for path in NODE.glob("node_modules/baton-gateway/dist/*.d.ts"))
    interfaces = {
        name: set(re.findall(r"^    (\w+)\??:", body, re.M))
        for name, body in re.findall(r"^export interface (\w+) \{(.*?)^\}", declared, re.M | re.S)
    }
    own = {name: kind for name, kind in vars(types).items() if getattr(kind, "__module__", "") == types.__name__}
    for name, kind in own.items():
        if name.startswith("_") or name == "Result":
            continue
        if issubclass(kind, Enum):
            assert set(kind) == set(schemas[name]["enum"]), name
        if issubclass(kind, BaseModel):
            fields = set(schemas[name]["properties"])
            assert set(map(to_camel, kind.model_fields)) == fields, name
            # TypeScript spells these out where they are used.
            assert name in ("Error", "Webhook", "ListQuestionsResponse") or interfaces[name] == fields, name
    options = set(schemas["DelegateRequest"]["properties"]) - {"agent", "text", "detach", "parent"} | {"toolCallId"}
    assert set(map(to_camel, Options.__annotations__)) == options
    assert interfaces["Options"] == options - {"timeout"} | {"timeoutMs"}


def test_typescript_compiles_against_the_package_and_passes(shared):
    tools = installed("node-lint") / "node_modules"
    settings = ["--strict", "--module", "nodenext", "--target", "es2022", "--types", "node", "--skipLibCheck"]
    run(tools / ".bin/tsc", "--ignoreConfig", *settings, "--typeRoots", tools / "@types", NODE / "typescript.mts")
    assert "# fail 0" in run("node", "--test-reporter=tap", NODE / "typescript.mjs", BATON_URL=shared.url)


def test_a_page_on_another_origin_streams_with_a_token_and_resumes(gateway, sdk_agent):
    env = {"NODE_PATH": installed("node-browser") / "node_modules", "CHROMIUM": installed("chromium")}
    key = "k" * 32
    with Process("node", HERE / "browser.cjs", NODE / "node_modules/baton-gateway", gateway.url, key, **env) as page:
        gateway.start(
            agents={"agent": {"url": sdk_agent}},
            callers={"page": {"api_keys": [key], "agents": ["*"]}},
            listen={"allowed_origins": [f"http://127.0.0.1:{page.port}"]},
        )
        page.says("t3 ")
        gateway.proxy.cut()
        assert page.finish().splitlines()[-1] == tokens(40)
