import pytest
import torch

import lit_qd
from lit_qd import hardware
from lit_qd.errors import InputError


@pytest.mark.parametrize(
    ("capability", "built", "usable"),
    [
        ((8, 9), "sm_75 sm_86 sm_90", True),
        ((6, 1), "sm_75 sm_86 compute_86", False),
        ((8, 0), "sm_75 sm_86", False),
        ((12, 0), "sm_80 sm_90", False),
        ((12, 0), "sm_90 compute_90", True),
        ((10, 3), "sm_100a compute_90a", False),
        ((10, 3), "sm_100f", True),
        ((9, 4), "gfx90a gfx942", True),
    ],
)
def test_a_gpu_is_used_only_if_torch_has_kernels_for_it(capability, built, usable, monkeypatch, capsys):
    answers = {
        "is_available": True,
        "device_count": 1,
        "get_device_capability": capability,
        "get_arch_list": built.split(),
    }
    for name, answer in answers.items():
        monkeypatch.setattr(torch.cuda, name, lambda *_, answer=answer: answer)
    assert (hardware.uses_cuda("auto"), hardware.uses_cuda("cpu")) == (usable, False)
    assert ("no kernels" in capsys.readouterr().err) != usable
    if usable:
        assert hardware.uses_cuda("gpu")
    else:
        with pytest.raises(InputError, match="no kernels for this GPU"):
            hardware.uses_cuda("cuda")


@pytest.mark.parametrize(
    ("groups", "files"),
    [
        ("0::/", {"memory.max": "5000\n"}),
        ("0::/job/step", {"job/memory.max": "5000\n", "job/step/memory.max": "max\n"}),
        ("5:cpu,cpuacct:/other\n4:memory:/job", {"memory/job/memory.limit_in_bytes": "5000\n"}),
        ("4:memory:/docker/unseen\n0::/", {"memory/memory.limit_in_bytes": "5000\n"}),
    ],
)
def test_memory_is_limited_by_any_control_group_above_the_process(groups, files, tmp_path):
    assert hardware.memory_limit(tmp_path) > 1e8
    for name, text in ({"proc/self/cgroup": groups} | {f"sys/fs/cgroup/{x}": files[x] for x in files}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert hardware.memory_limit(tmp_path) == 5000


def test_data_beyond_that_limit_is_refused(slider_file, monkeypatch):
    monkeypatch.setattr("lit_qd.datasets.log.memory_limit", lambda: 5000)
    with pytest.raises(InputError, match="container or job with more memory"):
        lit_qd.load_dataset(slider_file)
