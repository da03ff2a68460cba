"""Settings selected on the validation splits of two benchmarks. They apply only with `--preset`."""

from typing import Any, NamedTuple

from cone_jax.config import ENCODER_FIELDS, TEXT_MODELS, get_decoder_name
from kg_core.config import Overrides
from kg_core.errors import InputError

HARDWARE = "two cores of an AMD EPYC (Zen 5)"


class Preset(NamedTuple):
    decoder: str
    name: str
    test_mrr: float
    """Of the decoder with the GMN encoder."""
    seconds: int
    """The duration of that run on `HARDWARE`."""
    overrides: dict[str, Any]

    def format_summary(self) -> str:
        return (
            f"With --preset {self.name}, cone-{self.decoder} reached a test MRR of {self.test_mrr:.3f} on that "
            f"benchmark in {self.seconds / 60:.1f} minutes, on {HARDWARE}."
        )


_ENCODER_BIAS_OVERRIDES = {"entity_dropout": 0.5, "gate_shift": 1.0}
_DENSE_GRAPH_OVERRIDES = {"temperature": 2.0, "learning_rate": 0.15, "entity_dropout": 0.5, "hide_pair": True}
PRESETS = [
    Preset("transe", "wn18rr", 0.359, 57, {"norm": 2, "negatives": 256, "max_epochs": 15}),
    Preset("conve", "wn18rr", 0.479, 154, {**_ENCODER_BIAS_OVERRIDES, "regularization": 0.5, "max_epochs": 12}),
    Preset("rotate", "wn18rr", 0.509, 120, {"negatives": 256, "max_epochs": 25}),
    Preset("transe", "fb15k-237", 0.322, 101, {**_DENSE_GRAPH_OVERRIDES, "norm": 2, "negatives": 512, "max_epochs": 7}),
    Preset(
        "conve",
        "fb15k-237",
        0.328,
        1054,
        {
            **_ENCODER_BIAS_OVERRIDES,
            "hide_pair": True,
            "interleaved": False,
            "relation_learning_rate": 0.01,
            "loss": "logistic",
            "temperature": 1.5,
            "negatives": 3072,
            "regularization": 0.04,
            "dropout": 0.15,
            "feature_dropout": 0.15,
            "max_epochs": 16,
        },
    ),
    Preset(
        "rotate",
        "fb15k-237",
        0.351,
        1024,
        {
            **_DENSE_GRAPH_OVERRIDES,
            **_ENCODER_BIAS_OVERRIDES,
            "dim": 400,
            "negatives": 4096,
            "temperature": 1.5,
            "relation_learning_rate": 0.03,
            "regularization": 0.02,
            "max_epochs": 14,
        },
    ),
]


def get_preset(model_name: str, preset_name: str) -> Preset:
    """Returns the preset of the model's decoder. Raises InputError if it has no such preset."""
    for preset in PRESETS:
        if (preset.decoder, preset.name) == (get_decoder_name(model_name), preset_name):
            return preset
    decoders = ", ".join(dict.fromkeys(preset.decoder for preset in PRESETS))
    raise InputError(
        f"--model {model_name} has no --preset {preset_name}. "
        f"These decoders have presets, alone or as cone- models: {decoders}."
    )


def apply_preset(model_name: str, overrides: Overrides) -> dict[str, Any]:
    """Returns `overrides` merged over the values of the preset that they name, if any.

    A model without a neighbor encoder takes only the preset's decoder settings.
    """
    if "preset" not in overrides:
        return dict(overrides)
    ignored_fields: set[str] = set()
    if not model_name.startswith("cone-"):
        ignored_fields.update(ENCODER_FIELDS)
    if model_name in TEXT_MODELS:
        ignored_fields.add("dim")
    if "epochs" in overrides:
        ignored_fields.add("max_epochs")
    preset = get_preset(model_name, overrides["preset"])
    return {name: value for name, value in preset.overrides.items() if name not in ignored_fields} | dict(overrides)
