"""How a dataset was read, in a few lines for its user to check."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from lit_qd.datasets.dataset import Dataset

_VECTORS = {"obs": "Observations", "exogenous": "Exogenous", "action_mask": "Mask", "action": "Actions"}
_OTHERS = {"next_obs": "next observations", "first": "episode starts", "last": "episode ends"}


def reading(dataset: "Dataset", warnings: list[str]) -> list[str]:
    return [*_summary(dataset), *_columns(dataset), *_settings(dataset), *dataset.notes] + [
        f"Warning: {text}" for text in warnings
    ]


def _summary(dataset: "Dataset") -> list[str]:
    returns, terminated, mean = dataset.episode_returns, int(dataset.episode_terminated.sum()), dataset.mean_return
    name = (
        dataset.name if len(dataset.sources) < 5 else f"{dataset.sources[0]['id']} and {len(dataset.sources) - 1} more"
    )
    episodes = f"in {len(returns):,} episodes: {terminated:,} terminated, {len(returns) - terminated:,} truncated"
    lines = [
        f"Data: {name}, {len(dataset):,} steps {'in no order' if returns.isnan().all() else episodes}.",
        f"Spaces: {dataset.spaces}. Environment: {dataset.task.id if dataset.task else 'none'}.",
    ]
    if mean is not None:
        spread = f"± {returns.std(correction=0):.3g}, from {returns.min():.5g} to {returns.max():.5g}"
        lines.append(f"Mean return {mean:.5g} {spread}.")
        if references := dataset.references:
            lines[-1] += f" It scores {references.score(mean):.1f}, by references from {references.origin}."
    return lines


def _columns(dataset: "Dataset") -> list[str]:
    named = {"obs": dataset.spaces.obs_names, "action": dataset.spaces.action_names}
    columns = dataset.columns or named
    lines = [f"{title}: {_listed(columns[role])}." for role, title in _VECTORS.items() if columns.get(role)]
    others = {role: names for role, names in columns.items() if role not in (*_VECTORS, "unused")}
    if others:
        pairs = (
            _listed(names) + ("" if names == [role] else f" ({_OTHERS.get(role, role.replace('_', ' '))})")
            for role, names in others.items()
        )
        lines.append(f"Also read: {', '.join(pairs)}.")
    return lines + ([f"Unused: {', '.join(columns['unused'])}."] if "unused" in columns else [])


def _settings(dataset: "Dataset") -> list[str]:
    spaces, objectives = dataset.spaces, dataset.objectives
    parts = {
        "Choices": " × ".join(f"({_listed(list(map(str, part)))})" for part in spaces.choice_values),
        "Reward": objectives.reward,
        "Limits": ", ".join(objectives.limits),
        "Measures": ", ".join(objectives.measures),
        "Largest moves": ", ".join(f"{rate:g}" for rate in spaces.action_rate),
        "Step": spaces.step_seconds and f"{spaces.step_seconds:g} s" + ", with the time of day" * spaces.time_of_day,
    }
    return [" ".join(said)] if (said := [f"{title}: {text}." for title, text in parts.items() if text]) else []


def _listed(names: list[str]) -> str:
    """In full, unless they are many that differ only in their numbers."""
    alike = len({name.rstrip("0123456789]") for name in names}) == 1
    return ", ".join([*names[:2], "…", names[-1]] if alike and len(names) > 6 else names)
