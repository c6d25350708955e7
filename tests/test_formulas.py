import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from lit_qd.errors import InputError
from lit_qd.formulas import Formula

SERIES = {"temp": [19.0, 21.0, 24.0], "valve": [30.0, 20.0, 45.0], "TT1.PV": [1.0, 2.0, 3.0], "a [%]": [4.0, 5.0, 6.0]}


def middle(name, shift):
    return torch.tensor([SERIES[name][1 + shift]], dtype=torch.float64)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("-(next(temp) - 21)**2 - 0.02*valve - 0.02*abs(valve - prev(valve))", -9 - 0.4 - 0.2),
        ("next(temp - prev(temp))", 3),
        ("-(temp > 20) - (temp > 22)", -1),
        ("20 < temp < 22 and not valve == 30", 1),
        ("20 < temp < 21 or valve != 20", 0),
        ("max(temp - 22, 0, -1) + min(valve, 5) + clip(valve, 0, 10)", 15),
        ("where(temp >= 21, sqrt(valve), 0)", math.sqrt(20)),
        ("TT1.PV * `a [%]` + prev(`a [%]`)", 14),
    ],
)
def test_a_formula_equals_the_sum_done_by_hand(text, expected):
    assert Formula(text, "reward")(middle).item() == pytest.approx(expected)


def test_a_formula_lists_what_it_reads_and_is_differentiable():
    formula = Formula("(next(temp) - prev(prev(valve)))**2 + next(temp)", "reward")
    assert formula.references == [("temp", 1), ("valve", -2)]
    temp = torch.tensor(5.0, requires_grad=True)
    formula(lambda name, _: temp if name == "temp" else torch.tensor(2.0)).backward()
    assert temp.grad == 7


@pytest.mark.parametrize(
    ("text", "excess"), [("temp <= 22.5", -1.5), ("temp > 23", 2), ("22 <= temp < 30", 1), ("`a [%]` < valve / 5", 1)]
)
def test_the_excess_is_how_far_an_inequality_is_broken(text, excess):
    assert Formula(text, "limits").excess()(middle).item() == excess


def test_words_stand_for_their_codes_only_where_columns_hold_them():
    formula = Formula("valve == 'AUTO'", "where")
    assert formula(middle, {"AUTO": 20.0}.get).item() == 1
    with pytest.raises(InputError, match="holds the text 'AUTO'"):
        formula(middle)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("__import__('os').getcwd()", "use numbers, names"),
        ("temp.sum()", "use numbers, names"),
        ("[x for x in temp]", "use numbers, names"),
        ("temp^2", r"write \*\*"),
        ("abs(temp, 2)", "give it 1"),
        ("temp +", "not arithmetic"),
        ("3", "names no column"),
        ("-" * 1900 + "temp", "not arithmetic"),
        ("temp + " * 500, "shorten"),
    ],
)
def test_anything_but_arithmetic_is_refused(text, cause):
    with pytest.raises(InputError, match=cause):
        Formula(text, "reward")


def test_a_limit_must_be_an_inequality():
    with pytest.raises(InputError, match="not an inequality"):
        Formula("temp == 3", "limits").excess()


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from([*"()+-*/<,.`' 9", "**", "temp", "abs", "max", "next", "not ", "1e999"]), max_size=9))
def test_any_text_is_a_formula_or_gets_a_clear_error(words):
    try:
        result = Formula("".join(words), "reward")(lambda *_: torch.ones(3))
    except InputError as error:
        assert str(error).startswith("The formula for reward")
    else:
        assert result.shape == (3,)
