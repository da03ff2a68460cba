"""The config of the Neural Tensor Network and its searches, and the defaults that are derived from the graph."""

from dataclasses import dataclass
from typing import Any

from kg_core.config import Overrides, define_field
from kg_core.errors import InputError
from kg_core.options import DEFAULT_TEXT_ENCODER

SEARCHES = ("lbfgs", "sa", "ga", "pso", "adam")
DEFAULT_BENCHMARK_SEARCHES = ("lbfgs", "sa", "ga", "pso")

_POPULATION_SEARCHES = ("sa", "ga", "pso")
_RECOMBINING_SEARCHES = ("ga", "pso")
# A setting that is not listed applies to every search.
_SEARCHES_BY_SETTING = {
    **dict.fromkeys(("population", "parallel", "regularization_spread"), _POPULATION_SEARCHES),
    **dict.fromkeys(("temperature", "cooling", "equilibrium"), ("sa",)),
    **dict.fromkeys(("parents", "crossover", "mutation"), ("ga",)),
    **dict.fromkeys(("inertia", "cognitive", "social"), ("pso",)),
    "precondition": ("lbfgs", *_POPULATION_SEARCHES),
}

_PAPER_PRESET: Overrides = {
    "entities": "free",
    "corruptions": "position",
    "batch_size": 20_000,
    "regularization": 1e-4,
    "iterations": 5,
    "precondition": False,
    "averaging": 0.0,
    "parents": 2,
    "crossover": "uniform",
    "inertia": 1.0,
    "cognitive": 2.0,
    "social": 2.0,
    "sequential_init": True,
    "refine_parents_only": True,
}


@dataclass(frozen=True, kw_only=True)
class NtnConfig:
    """The resolved settings of one model, which are saved with it."""

    search: str = define_field(default="lbfgs", help="The training algorithm; adam is a baseline.", choices=SEARCHES)
    preset: str | None = define_field(
        default=None, help="Use the published settings and algorithms.", choices=("paper",)
    )
    seed: int = define_field(
        default=0, help="Seed of the initial weights and the batches.", minimum=0, maximum=2**31 - 1, is_static=False
    )
    dim: int = define_field(default=100, help="Dimension of the entity vectors.", minimum=1, maximum=2048)
    slices: int = define_field(
        default=3, help="k, the number of slices of each relation's tensor.", minimum=1, maximum=64
    )
    entities: str = define_field(
        help="The source of the entity vectors. Default: text if the graph has any.", choices=("text", "words", "free")
    )
    text_encoder: str = define_field(
        default=DEFAULT_TEXT_ENCODER,
        help="A sentence encoder: a Hugging Face name, a directory or none.",
        is_static=False,
    )
    epochs: int | None = define_field(
        default=None,
        help="Train each individual for this many epochs, without early stopping.",
        minimum=1,
        is_static=False,
    )
    generations: int = define_field(
        help="Run this many generations, without early stopping. Default: from the number of triples.",
        minimum=1,
        is_static=False,
    )
    batch_size: int = define_field(
        help="Triples per local step. Default: from the number of triples.", minimum=1, maximum=1_000_000
    )
    negatives: int = define_field(
        default=10, help="C, the number of corruptions of each triple.", minimum=1, maximum=1024
    )
    corruptions: str = define_field(
        help="How replacement entities are sampled. Default: as in validation's false triples, else uniform.",
        choices=("uniform", "position", "mixed"),
    )
    regularization: float = define_field(
        help="Lambda, the weight of the L2 penalty. Default: from the number of triples.", minimum=0, is_static=False
    )
    iterations: int = define_field(default=2, help="L-BFGS iterations per local step.", minimum=1, maximum=1000)
    precondition: bool = define_field(default=True, help="In L-BFGS, scale each row of weights by its gradient.")
    learning_rate: float = define_field(
        default=0.01, help="Adam's learning rate, and the initial step size of L-BFGS.", minimum=1e-9, is_static=False
    )
    averaging: float = define_field(
        default=0.8,
        help="The model is a moving average of each generation's best individual, with this decay.",
        minimum=0,
        maximum=0.999,
    )
    population: int = define_field(
        help="The number of individuals, or of SA's proposals per generation. Default: 4 for ga and pso, else 1.",
        minimum=1,
        maximum=4096,
    )
    parallel: str | None = define_field(
        default=None,
        help="How individuals are batched. Default: vmap on an accelerator, if they fit in memory.",
        choices=("vmap", "chunks"),
    )
    regularization_spread: float = define_field(
        default=1.0,
        help="The individuals' lambdas range from --regularization divided by this factor to multiplied by it.",
        minimum=1,
    )
    temperature: float = define_field(default=0.1, help="SA's initial temperature, in units of cost.", minimum=0)
    cooling: float = define_field(
        default=0.9, help="SA multiplies its temperature by this factor at equilibrium.", minimum=0, maximum=1
    )
    equilibrium: int = define_field(default=3, help="SA's generations at each temperature.", minimum=1)
    parents: int = define_field(help="How many of GA's best individuals are parents. Default: all.", minimum=2)
    crossover: str = define_field(
        default="blend", help="GA's crossover operator.", choices=("blend", "rows", "uniform")
    )
    mutation: float = define_field(
        default=1e-4, help="The fraction of a GA child's weights that receive noise.", minimum=0, maximum=1
    )
    inertia: float = define_field(default=0.3, help="The fraction of its velocity that a particle keeps.", minimum=0)
    cognitive: float = define_field(
        default=0.5, help="c1, a particle's acceleration toward its own best position.", minimum=0
    )
    social: float = define_field(
        default=1.0, help="c2, a particle's acceleration toward the swarm's best position.", minimum=0
    )

    early_stopping: bool = define_field(is_static=False)
    """Whether validation selects the weights and may end the search."""
    sequential_init: bool = define_field(default=False)
    """Whether each initial individual is a local step from the previous one, rather than from the initial weights."""
    refine_parents_only: bool = define_field(default=False)
    """Whether GA applies the local step only to the parents."""
    text_encoder_revision: str | None = define_field(default=None, is_static=False)
    text_encoder_digest: str | None = define_field(default=None, is_static=False)


def is_setting_applicable(setting_name: str, search: str) -> bool:
    """Returns whether the setting has any effect on `search`."""
    return search in _SEARCHES_BY_SETTING.get(setting_name, SEARCHES)


def check_overrides(model_name: str, overrides: Overrides) -> None:
    """Raises InputError for a conflict that neither the graph nor a further override can resolve.

    `build_config` checks the settings that depend on `search`, which a tuner or the benchmark may add later.
    """
    epochs = overrides.get("epochs")
    generations = overrides.get("generations")
    if epochs and generations:
        raise InputError(f"Give --epochs or --generations, not both; got {epochs} and {generations}.")


def _count_generations(epochs: int | None, generations_per_epoch: float) -> int:
    """Returns the generations in `epochs`, or by default in 15 epochs, clipped to between 150 and 500."""
    if epochs:
        return max(round(generations_per_epoch * epochs), 1)
    return round(min(max(15 * generations_per_epoch, 150), 500))


def build_config(overrides: Overrides, triple_count: int, has_text: bool, default_corruptions: str) -> NtnConfig:
    """Resolves each setting from `overrides`, else the preset, else the graph, else its declared default.

    Args:
        overrides: Validated values that the user has set.
        triple_count: Number of training triples.
        has_text: Whether the entities have names or descriptions.
        default_corruptions: The corruption type that matches the validation split.

    Raises:
        InputError: The overrides conflict with each other or with the graph.
    """
    check_overrides("ntn", overrides)
    search = overrides.get("search", NtnConfig.search)
    for name in overrides:
        if not is_setting_applicable(name, search):
            searches = ", ".join(_SEARCHES_BY_SETTING[name])
            raise InputError(f"--{name} does not apply to --search {search}, only to {searches}.")
    can_encode_text = has_text and overrides.get("text_encoder") != "none"
    if overrides.get("entities") == "text" and not can_encode_text:
        raise InputError("--entities text needs names or descriptions, and a --text_encoder other than none.")

    values: dict[str, Any] = {
        "entities": "text" if can_encode_text else "words" if has_text else "free",
        "corruptions": default_corruptions,
        "batch_size": min(max(triple_count // 4, 2000), 20_000),
        "regularization": min(max(20 / triple_count, 1e-4), 5e-3),
        "population": 4 if search in _RECOMBINING_SEARCHES else 1,
        "early_stopping": not (overrides.get("epochs") or overrides.get("generations")),
        **(_PAPER_PRESET if overrides.get("preset") else {}),
        **overrides,
    }
    population_size = values["population"]
    if search in _RECOMBINING_SEARCHES and population_size < 2:
        raise InputError(f"--population must be at least 2 for --search {search}; got {population_size}.")
    if overrides.get("parents", 0) > population_size:
        raise InputError(f"--parents cannot exceed the population of {population_size}; got {overrides['parents']}.")
    values.setdefault("parents", population_size)
    values["batch_size"] = min(values["batch_size"], 2 * triple_count)
    values.setdefault("generations", _count_generations(values.get("epochs"), triple_count / values["batch_size"]))
    return NtnConfig(**values)
