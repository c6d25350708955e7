import pytest
import torch

import lit_qd
from lit_qd import hardware
from tests.helpers import assert_identical, saved_weights, tiny, tiny_data, train


def test_without_bf16_instructions_the_default_is_float32(monkeypatch):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)
    assert lit_qd.Trainer(accelerator="cpu").precision == "32-true"


def test_without_a_compiler_a_run_is_eager_and_says_why(monkeypatch, slider_file, tmp_path, capsys):
    monkeypatch.setenv("CXX", "no-such-compiler")
    learner = tiny("UB")
    assert not train(learner, tiny_data(learner, slider_file), tmp_path, 3, compile=None).results["compiled"]
    assert "cpu (1 thread), 32-true, eager (the C++ compiler no-such-compiler is not" in capsys.readouterr().err
    with pytest.raises(lit_qd.InputError, match="Cannot compile"):
        train(learner, tiny_data(learner, slider_file), tmp_path, 3, compile=True)


def test_bf16_keeps_weights_and_values_in_float32(slider_file, tmp_path):
    learner = tiny("UB")
    train(learner, tiny_data(learner, slider_file), tmp_path, 3, precision="bf16-mixed")
    x = torch.zeros(4, 2)
    assert learner.critics.net.features(torch.zeros(6, 4, 4))[0].dtype == torch.bfloat16
    outputs = learner.critics(x, x), *learner.critics.with_action_gradients(x, x), *learner.population.policy(x)
    assert {tensor.dtype for tensor in (*outputs, *learner.parameters())} == {torch.float32}


def test_the_faster_product_keeps_float32_and_leaves_torch_as_it_was():
    before, (left, right) = torch.backends.mkldnn.matmul.fp32_precision, torch.randn(2, 3, 256, 256)
    with hardware.fast_float32():
        product = torch.bmm(left, right)
    assert (product - left.double() @ right.double()).abs().max() < 1e-3  # In bf16 it would be about 0.2.
    assert torch.backends.mkldnn.matmul.fp32_precision == before


@pytest.mark.parametrize(
    ("name", "short", "long"), [("UB", 1000, 3000), ("IQL", 10_000, 30_000), ("AnchoredUB", 5000, 19_600)]
)
def test_only_runs_that_repay_it_are_compiled(name, short, long, monkeypatch, tmp_path):
    monkeypatch.setattr(hardware, "compiler_obstacle", lambda _: None)
    monkeypatch.setattr("lit_qd.training.execution.compiled", lambda update, *_: update)
    arrays = {"obs": torch.randn(400, 17), "action": torch.rand(400, 6), "reward": torch.rand(400)}
    dataset = lit_qd.load_dataset(arrays | {"episode": torch.arange(400) // 20})
    for steps in short, long:
        learner = getattr(lit_qd, name)(**{"model_updates": steps - 1000} if name == "AnchoredUB" else {})
        trainer = train(learner, lit_qd.OfflineData(dataset), tmp_path, steps, compile=None, max_time={"seconds": 0})
        assert trainer.results["compiled"] == (steps == long)


def test_a_compilation_that_fails_ends_only_a_run_that_asked_for_it(monkeypatch, slider_file, tmp_path, capsys):
    def fail(*_, **__):
        raise RuntimeError("C++ compile error\n\nand pages of output")

    def fit(compile):
        torch.manual_seed(0)
        learner = tiny("IQL")
        return train(learner, tiny_data(learner, slider_file), tmp_path, 3, compile=compile)

    monkeypatch.setattr("torch._inductor.standalone_compile", fail)
    monkeypatch.setattr(hardware, "compiler_obstacle", lambda _: None)
    monkeypatch.setattr(hardware, "repays_compiling", lambda *_: True)
    unasked = fit(None)
    assert "Compiling failed (RuntimeError: C++ compile error), so the run goes on eagerly" in capsys.readouterr().err
    assert (unasked.results["status"], unasked.results["compiled"]) == ("finished", False)
    assert_identical(saved_weights(unasked.run_dir), saved_weights(fit(False).run_dir))
    with pytest.raises(lit_qd.InputError, match=r"C\+\+ compile error.*compile=false"):
        fit(True)
