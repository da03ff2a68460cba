"""The config of CoNE and its decoders, and the defaults that are derived from the model and the graph."""

from dataclasses import dataclass, replace
from typing import Any

from kg_core.config import Overrides, define_field
from kg_core.errors import InputError

BILINEAR_DECODERS = ("distmult", "complex", "analogy")
INNER_PRODUCT_DECODERS = (*BILINEAR_DECODERS, "conve")
DECODER_NAMES = ("transe", *INNER_PRODUCT_DECODERS, "rotate")
TEXT_MODELS = {"dkrl": "cnn", "jointly-cbow": "cbow", "jointly-lstm": "lstm", "jointly-att-lstm": "att-lstm"}
"""The word encoder of each model that combines TransE with descriptions."""
MODEL_NAMES = (*(f"cone-{decoder}" for decoder in DECODER_NAMES), *DECODER_NAMES, *TEXT_MODELS)

_NEIGHBOR_FIELDS = ("encoder", "neighbor_source", "hide_pair", "layers", "attention")
ENCODER_FIELDS = (*_NEIGHBOR_FIELDS, "neighbors", "entity_dropout", "gate_shift", "pretrain", "fallback")

_MAX_SMALL_GRAPH_TRIPLE_COUNT = 20_000


@dataclass(frozen=True, kw_only=True)
class ConeConfig:
    """The resolved settings of one model on one graph. It is saved with the model."""

    decoder: str = define_field()
    entity_count: int = define_field()
    relation_count: int = define_field()
    seed: int = define_field(
        default=0, help="Seed of the initial weights and the batches.", minimum=0, maximum=2**31 - 1, is_static=False
    )
    preset: str | None = define_field(
        default=None, help="Settings tuned for a benchmark.", choices=("wn18rr", "fb15k-237"), is_static=False
    )
    dim: int = define_field(
        help="Embedding dimension, in real numbers. Default: 200, or 100 with a word encoder.", minimum=1, maximum=8192
    )
    epochs: int | None = define_field(
        default=None, help="Epochs per stage, without early stopping.", minimum=1, is_static=False
    )
    max_epochs: int | None = define_field(
        default=None,
        help="Planned epochs per stage. Early stopping or --minutes may end a stage sooner.",
        minimum=1,
        is_static=False,
    )
    batch_size: int = define_field(
        help="Queries per step. The default depends on the number of triples.",
        minimum=1,
        maximum=65536,
        is_static=False,
    )
    negatives: int = define_field(
        help="Negative candidates per query, shared by the batch. The default depends on the decoder.",
        minimum=1,
        maximum=65536,
    )
    sampling: str = define_field(
        default="both",
        help="Whether an epoch has both the head and the tail query of each triple, or one of them at random.",
        choices=("both", "bernoulli"),
        is_static=False,
    )
    filter_negatives: bool = define_field(
        help="Exclude a query's training answers from its negatives. The default depends on the loss.", is_static=False
    )
    loss: str = define_field(
        help="The training loss. The default depends on the decoder.", choices=("logistic", "margin", "bce", "softmax")
    )
    margin: float = define_field(
        help="Gamma in the logistic and margin losses. The default depends on the distance.", minimum=0
    )
    temperature: float = define_field(
        default=1.0, help="Sharpness of the self-adversarial weights of negatives; 0 is uniform.", minimum=0
    )
    self_negative: float = define_field(
        default=0.05, help="Loss weight of the query's own entity as a negative.", minimum=0
    )
    regularization: float = define_field(
        help="Weight of the penalty on a batch's embeddings. The default depends on the decoder.", minimum=0
    )
    learning_rate: float = define_field(
        help="Adagrad learning rate of the entity tables. The default depends on the decoder.",
        minimum=0,
        is_static=False,
    )
    relation_learning_rate: float = define_field(
        help="Adam learning rate of the relation parameters. The default depends on the decoder.",
        minimum=0,
        is_static=False,
    )
    network_learning_rate: float = define_field(
        help="Adam learning rate of the encoder and of ConvE's layers. The default depends on the decoder.",
        minimum=0,
        is_static=False,
    )
    init_scale: float = define_field(
        help="Standard deviation of the initial entity embeddings. The default depends on the distance.",
        minimum=0,
        is_static=False,
    )
    norm: int = define_field(
        help="The distance of TransE and RotatE: 1 sums moduli, 2 is Euclidean. Default: 1 for TransE, 2 for RotatE.",
        choices=(1, 2),
    )
    squared: bool = define_field(help="Square the Euclidean distance. Default: true with --norm 2.")
    entity_bias: bool = define_field(
        help="Add a learned bias of the head and of the tail to the score. The default depends on the decoder."
    )
    dropout: float = define_field(
        help="Dropout rate of ConvE's input and hidden layer. Default: 0.1 for ConvE.", minimum=0, maximum=0.9
    )
    feature_dropout: float = define_field(
        default=0.0, help="Dropout rate of ConvE's feature maps.", minimum=0, maximum=0.9
    )
    filters: int = define_field(default=4, help="Number of ConvE's filters; must be even.", minimum=2, maximum=256)
    interleaved: bool = define_field(
        default=True, help="Alternate the entity's and the relation's rows in ConvE's input."
    )
    encoder: str | None = define_field(
        help="The neighbor encoder. Default: gmn for cone-* models.", choices=("gmn", "gcn", "cbow")
    )
    """None for a decoder alone, and the word encoder for one of `TEXT_MODELS`."""
    neighbor_source: str = define_field(
        default="composite",
        help="Neighbors from triples and text, from only one of them, or those of another entity as a control.",
        choices=("composite", "local", "semantic", "shuffled"),
        is_static=False,
    )
    """`words` for one of `TEXT_MODELS`."""
    neighbors: int = define_field(
        default=20,
        help="K, the maximum number of neighbors or words per entity.",
        minimum=1,
        maximum=1024,
        is_static=False,
    )
    hide_pair: bool = define_field(
        default=False,
        help="While training on a triple, also mask the other edges between its head and tail.",
        is_static=False,
    )
    layers: int = define_field(default=1, help="L, the number of the GMN's attention layers.", minimum=1, maximum=16)
    attention: str = define_field(
        default="bilinear", help="The GMN's attention function.", choices=("bilinear", "paper")
    )
    entity_dropout: float = define_field(
        default=0.3,
        help="Fraction of training queries whose entity embedding is dropped, which leaves only the encoder's output.",
        minimum=0,
        maximum=1,
    )
    gate_shift: float = define_field(
        default=0.0,
        help="Offset subtracted from each gate logit at inference. Larger values increase the encoder's weight.",
        minimum=0,
        maximum=10,
    )
    pretrain: bool = define_field(
        default=True, help="Train the decoder alone before adding the encoder.", is_static=False
    )
    fallback: bool = define_field(
        default=True, help="Disable the encoder if the decoder alone has a higher validation MRR.", is_static=False
    )
    center_activations: bool = define_field(default=True)
    """Whether ConvE subtracts the typical value of each ReLU."""
    per_dimension_gate: bool = define_field(default=False)
    """Whether an entity has a gate logit for each dimension, rather than one."""
    log_negative_weight: float = define_field(default=0.0)
    """The log of the number of entities that each negative represents in the softmax loss."""

    def remove_encoder(self) -> "ConeConfig":
        """Returns the config of the decoder alone."""
        return replace(self, encoder=None)


def get_decoder_name(model_name: str) -> str:
    """Returns the member of `DECODER_NAMES` that a member of `MODEL_NAMES` scores with."""
    return "transe" if model_name in TEXT_MODELS else model_name.removeprefix("cone-")


def _list_inapplicable_fields(model_name: str, encoder: str | None) -> list[str]:
    decoder = get_decoder_name(model_name)
    field_names: list[str] = []
    if model_name == decoder:
        field_names += ENCODER_FIELDS
    if model_name in TEXT_MODELS:
        field_names += _NEIGHBOR_FIELDS
    if encoder not in (None, "gmn"):
        field_names += ["layers", "attention"]
    if decoder in INNER_PRODUCT_DECODERS:
        field_names += ["norm", "squared"]
    if decoder != "conve":
        field_names += ["dropout", "feature_dropout", "filters", "interleaved"]
    return field_names


def check_overrides(model_name: str, overrides: Overrides) -> None:
    """Raises InputError if validated `overrides` conflict with the model or with each other."""
    encoder = overrides.get("encoder")
    for field_name in _list_inapplicable_fields(model_name, encoder):
        if field_name in overrides:
            encoder_clause = f" with --encoder {encoder}" if encoder and model_name.startswith("cone-") else ""
            raise InputError(f"--{field_name} does not apply to --model {model_name}{encoder_clause}.")
    if get_decoder_name(model_name) in ("complex", "rotate") and (dim := overrides.get("dim", 0)) % 2:
        raise InputError(
            f"--dim must be even for model {model_name!r}, which uses complex-valued embeddings; got {dim}. "
            f"Use --dim {dim + 1}."
        )
    if (filter_count := overrides.get("filters", 0)) % 2:
        raise InputError(f"--filters must be even, because ConvE initializes its filters in pairs; got {filter_count}.")
    if "epochs" in overrides and "max_epochs" in overrides:
        raise InputError("Give --epochs or --max_epochs, not both.")


def _get_decoder_defaults(decoder: str, overrides: Overrides) -> dict[str, Any]:
    defaults = {
        "negatives": 256,
        "loss": "logistic",
        "margin": 0.0,
        "regularization": 0.0,
        "learning_rate": 0.1,
        "relation_learning_rate": 0.01,
        "network_learning_rate": 0.003,
        "init_scale": 0.01,
        "norm": 2,
        "squared": False,
        "entity_bias": True,
        "dropout": 0.0,
    }
    if decoder in BILINEAR_DECODERS:
        return defaults | {
            "loss": "softmax",
            "negatives": 2048,
            "regularization": 0.1,
            "learning_rate": 0.3,
            "entity_bias": False,
        }
    if decoder == "conve":
        return defaults | {
            "loss": "softmax",
            "negatives": 512,
            "regularization": 0.1,
            "relation_learning_rate": 0.05,
            "network_learning_rate": 0.002,
            "dropout": 0.1,
        }
    if overrides.get("norm", 1 if decoder == "transe" else 2) == 1:
        return defaults | {"norm": 1, "margin": 3.0, "negatives": 64}
    if overrides.get("squared", True):
        return defaults | {"squared": True}
    return defaults | {"margin": 2.0, "learning_rate": 0.3, "init_scale": 0.03}


def build_config(
    model_name: str, overrides: Overrides, entity_count: int, relation_count: int, triple_count: int
) -> ConeConfig:
    """Returns the config of a model on a graph with `triple_count` training triples.

    A value of None in `overrides` selects the default. A preset's values must be there already: see `apply_preset`.

    Raises:
        InputError: The overrides conflict with the model or with each other.
    """
    overrides = {name: value for name, value in overrides.items() if value is not None}
    check_overrides(model_name, overrides)
    decoder = get_decoder_name(model_name)
    defaults = _get_decoder_defaults(decoder, overrides)
    defaults |= {
        "dim": 200,
        # Self-adversarial weighting benefits from known answers, which are hard negatives.
        "filter_negatives": overrides.get("loss", defaults["loss"]) in ("softmax", "bce"),
        "batch_size": 1024 if triple_count > _MAX_SMALL_GRAPH_TRIPLE_COUNT else 256,
        "encoder": None if model_name == decoder else "gmn",
    }
    if model_name in TEXT_MODELS:
        defaults |= {
            "dim": 100,
            "encoder": TEXT_MODELS[model_name],
            "neighbor_source": "words",
            "per_dimension_gate": model_name != "dkrl",
        }
    config = ConeConfig(
        decoder=decoder, entity_count=entity_count, relation_count=relation_count, **defaults | overrides
    )
    if config.squared and config.norm == 1:
        raise InputError("--squared needs --norm 2; got --norm 1.")
    return config


def compute_default_epochs(config: ConeConfig, steps_per_epoch: int) -> int:
    """Returns a stage's length without --epochs or --max_epochs: more for a small graph, fewer for a large one."""
    base_epochs = 20 if config.encoder and config.pretrain else 30
    min_step_count = 70 * base_epochs
    max_step_count = 2000 * base_epochs
    if base_epochs * steps_per_epoch < min_step_count:
        return min(min_step_count // steps_per_epoch, 10 * base_epochs)
    return max(min(base_epochs, max_step_count // steps_per_epoch), 3)
