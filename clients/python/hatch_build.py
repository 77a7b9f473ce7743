"""Adds to a package what is not in this folder: the compiled protos, and the binary that BATON_BINARY names."""

import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from packaging.tags import platform_tags

DESCRIPTORS = "baton_gateway/internal_agent.binpb"


class Additions(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self.scratch = TemporaryDirectory()
        is_wheel = self.target_name == "wheel"
        # A source distribution has them already, and has no protos beside it.
        if not Path(self.root, "src", DESCRIPTORS).exists():
            build_data["force_include"][self.compile_protos()] = DESCRIPTORS if is_wheel else f"src/{DESCRIPTORS}"
        if is_wheel and (binary := os.environ.get("BATON_BINARY")):
            self.check_version(binary)
            # This machine's own tag holds for any binary that runs here. No index takes a bare `linux_` tag.
            platform = next(tag for tag in platform_tags() if not tag.startswith("linux_"))
            build_data.update(tag=f"py3-none-{platform}", pure_python=False, shared_scripts={binary: "baton"})

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self.scratch.cleanup()

    def compile_protos(self) -> str:
        """Descriptors, unlike generated code, suit every version of the protobuf runtime."""
        compiled = f"{self.scratch.name}/descriptors"
        protoc = [sys.executable, "-m", "grpc_tools.protoc", "-I.", "--include_imports", f"-o{compiled}"]
        subprocess.run([*protoc, "baton/v1/internal_agent.proto"], cwd=Path(self.root, "../../proto"), check=True)
        return compiled

    def check_version(self, binary: str) -> None:
        said = subprocess.run([binary, "--version"], capture_output=True, text=True, check=True).stdout.strip()
        if said != f"baton {self.metadata.version}":
            raise ValueError(f"BATON_BINARY must be baton {self.metadata.version}, but {binary} says {said!r}")
