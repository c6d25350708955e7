"""A pytest plugin: a test that fails for want of an extra or a working compiler is skipped, with the reason.

The failure must name what it lacks, and that must really be absent, so a machine that has everything skips nothing.
"""

import functools
import re
import subprocess
import sys
from importlib.util import find_spec

import pytest

EXTRAS = {
    "control": ("shimmy", "dm_control"),
    "robotics": ("gymnasium_robotics",),
    "atari": ("ale_py",),
    "export": ("onnx", "onnxscript", "onnxruntime"),
    "repertoire": ("ribs",),
}
COMPILER_ERRORS = re.compile("CppCompileError|InvalidCxxCompiler|Cannot compile")


@functools.cache
def torch_compiles():
    """Whether torch alone can compile here. None of lit_qd takes part, so that its own faults still fail."""
    program = "import torch; torch.compile(torch.sin)(torch.ones(2))"
    return subprocess.run([sys.executable, "-c", program], capture_output=True).returncode == 0


def lack(complaint):
    """What this machine lacks, of the things that `complaint` names."""
    for extra, modules in EXTRAS.items():
        missing = [module for module in modules if not find_spec(module)]
        signs = [f"lit-qd[{extra}]", *(f"No module named '{module}'" for module in missing)]
        if missing and any(sign in complaint for sign in signs):
            return f"needs {' and '.join(missing)}, of the extra `{extra}`"
    if COMPILER_ERRORS.search(complaint) and not torch_compiles():
        return "torch.compile does not work on this machine"
    return None


def messages(error):
    while error:
        yield f"{type(error).__name__}: {error}"
        error = error.__context__


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if report.failed and call.excinfo and call.when != "teardown":
        error = call.excinfo.value
        # A shared fixture's error is raised again for each test, but only the first sees what its subprocess printed.
        error.lack = getattr(error, "lack", None) or lack("\n".join([*messages(error), report.capstderr]))
        if error.lack:
            report.outcome = "skipped"
            report.longrepr = (str(item.path), item.location[1] + 1, f"Skipped: {error.lack}")
    return report
