"""The config of cone-plus, and the defaults that all its components share."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import NamedTuple

from cone_jax.config import ConeConfig
from cone_jax.plus.registry import COMPONENTS
from kg_core.config import Overrides, define_field, strip_dynamic_fields
from kg_core.errors import InputError
from kg_core.options import DEFAULT_TEXT_ENCODER

IMPLIED_TRIPLE_BONUS = 8.0
"""Added to the score of an absent triple that a training triple implies, if no validation triple could teach that."""
TRAINING_TRIPLE_BONUS = 50.0
"""Added to the score of a training triple, which ranks it first.

Components learn to find the triples that the graph lacks, and some count an existing edge against an answer.
"""
DENSE_TRIPLES_PER_ENTITY = 5
LARGE_ENTITY_COUNT = 250_000
SMALL_ENTITY_COUNT = 5000
SMALL_TRIPLE_COUNT = 20_000

_MAX_RELATION_COUNT_CELLS = 1 << 27


@dataclass(frozen=True, kw_only=True)
class PlusConfig:
    """One cone-plus model on one graph. Each component resolves the fields that only it uses."""

    seed: int = define_field(
        default=0, help="Seed of the initial weights and the batches.", minimum=0, maximum=2**31 - 1, is_static=False
    )
    text_encoder: str | None = define_field(
        default=None,
        help=f"A sentence encoder: a Hugging Face name, a directory or none. Default: {DEFAULT_TEXT_ENCODER}.",
        is_static=False,
    )
    """None requests the default encoder if it is available. A trained model has the encoder's name, or "none"."""
    without: str | None = define_field(
        default=None, help=f"Components to exclude, separated by commas: {', '.join(COMPONENTS)}.", is_static=False
    )
    dim: int | None = define_field(
        default=None,
        help="Real dimensions of the entity embeddings of each decoder.",
        minimum=2,
        maximum=8192,
        is_static=False,
    )
    epochs: int | None = define_field(
        default=None, help="Epochs per component, without early stopping.", minimum=1, is_static=False
    )
    batch_size: int = define_field(help="Queries per step of the decoders and the reader.", minimum=1, maximum=65536)
    negatives: int = define_field(help="Negatives per query, shared by the batch.", minimum=1, maximum=65536)

    relation_count: int
    relation_bucket_count: int
    """Columns of the table that counts each entity's triples by directed relation."""
    components: tuple[str, ...]
    """Keys of `COMPONENTS`, in training order."""
    feature_names: tuple[str, ...] = ()
    """The `component.feature` of each column of the ensemble's arrays. Those of absent components are ignored."""
    text_encoder_revision: str | None = define_field(default=None, is_static=False)
    text_encoder_digest: str | None = define_field(default=None, is_static=False)
    has_implied_bonus: bool = define_field(default=False, is_static=False)
    """True if the validation split was sampled, because such a split has no implied triple."""

    decoders: tuple[ConeConfig, ...] = ()
    neighbors: int = 32
    """The maximum number of edges that the dual encoder attends to."""
    hidden_dim: int = 128
    dropout: float = 0.2
    beam_widths: tuple[int, ...] = ()
    """The maximum number of paths per query of length 1, of length 2, and so on."""
    rule_bucket_count: int = 0

    def select_components(self, names: Collection[str]) -> "PlusConfig":
        """Returns the config without the components that are not in `names`."""
        return replace(
            self,
            components=tuple(name for name in self.components if name in names),
            decoders=tuple(decoder for decoder in self.decoders if decoder.decoder in names),
        )


class GraphSize(NamedTuple):
    entity_count: int
    relation_count: int
    triple_count: int
    """Of the training split."""

    @property
    def is_dense(self) -> bool:
        return self.triple_count >= DENSE_TRIPLES_PER_ENTITY * self.entity_count


def build_static_config(config: PlusConfig) -> PlusConfig:
    """Applies `strip_dynamic_fields` to `config` and to its decoders."""
    return replace(strip_dynamic_fields(config), decoders=tuple(map(strip_dynamic_fields, config.decoders)))


def _parse_excluded_components(overrides: Overrides) -> set[str]:
    without = overrides.get("without")
    return {name.strip() for name in without.split(",")} if without else set()


def check_overrides(model_name: str, overrides: Overrides) -> None:
    """Raises InputError for the invalid values that the fields' bounds do not exclude."""
    excluded_names = _parse_excluded_components(overrides)
    if unknown_names := sorted(excluded_names - COMPONENTS.keys()):
        raise InputError(f"--without takes some of {', '.join(COMPONENTS)}; got {unknown_names[0]!r}.")
    if excluded_names == COMPONENTS.keys():
        raise InputError(f"--without must leave at least one component to train; got {overrides['without']!r}.")
    if (dim := overrides.get("dim") or 0) % 2:
        raise InputError(
            f"--dim must be even for model {model_name!r}, which uses complex-valued embeddings; got {dim}."
        )


def get_text_dim(entity_count: int) -> int:
    """Returns the number of PCA components of the text vectors."""
    return 256 if entity_count <= LARGE_ENTITY_COUNT else 96


def _compute_relation_bucket_count(size: GraphSize) -> int:
    """One bucket per directed relation and a few for relations that an update adds, as far as memory allows."""
    return 2 * min(size.relation_count + 4, 256, max(_MAX_RELATION_COUNT_CELLS // size.entity_count // 2, 16))


def build_shared_config(overrides: Overrides, size: GraphSize) -> PlusConfig:
    """Resolves the fields that belong to no single component."""
    excluded_names = _parse_excluded_components(overrides)
    defaults = {
        "batch_size": 512 if size.triple_count > SMALL_TRIPLE_COUNT else 128,
        "negatives": 768 if size.entity_count > SMALL_ENTITY_COUNT else 512,
    }
    return PlusConfig(
        relation_count=size.relation_count,
        relation_bucket_count=_compute_relation_bucket_count(size),
        components=tuple(name for name in COMPONENTS if name not in excluded_names),
        **{**defaults, **overrides},
    )
