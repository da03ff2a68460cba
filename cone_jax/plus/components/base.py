"""The interface between the ensemble and its components.

To add a component, subclass `Component` in a new module and add an entry to `registry.COMPONENTS`. Saved models need
no migration, because each lists its own components and feature names.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pkgutil import resolve_name
from typing import Any, ClassVar, NamedTuple, Protocol, runtime_checkable

import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict
from jaxtyping import Array, Float, Int

from cone_jax.plus.components.query_embedding import QueryEmbedding
from cone_jax.plus.config import GraphSize, PlusConfig
from cone_jax.plus.features.adjacency import Adjacency
from cone_jax.plus.features.graph_features import GraphFeatures
from cone_jax.plus.registry import COMPONENTS, REQUIRED_COMPONENTS
from kg_core.config import Overrides
from kg_core.data.arrays import Ids
from kg_core.data.graph import Graph
from kg_core.runtime.devices import WeightPath
from kg_core.scoring.scorer import BoundScorer, Weights
from kg_core.tasks.explanation import PathAttribution
from kg_core.training.stage import StageCost
from kg_core.training.trainer import Trainer

PRECOMPUTED_KEY = "precomputed"

type CandidateBlocks = dict[str, list[Float[Array, "... dim"]]]
"""For each dense feature, blocks of columns whose concatenation matches its `QueryEmbedding.vectors`."""


class FeatureSpec(NamedTuple):
    """A number per (query, candidate) pair, to which the ensemble gives a weight."""

    name: str
    """Unique within the component. Saved models store it."""
    initial_weight: float = 0.0
    """Also the final weight, if there is no validation split."""
    is_nonnegative: bool = False
    """Whether the weight is clipped at 0."""


class SparseFeatures(NamedTuple):
    """Features that are 0 for all but a few candidates of each query. The values of a repeated id are summed."""

    entity_ids: Int[Array, "batch count"]
    values: Mapping[str, Float[Array, "batch count"]]


@dataclass(frozen=True)
class QueryFeatures:
    """A component's encoding of a query batch, by feature name."""

    dense: Mapping[str, QueryEmbedding] = field(default_factory=dict)
    sparse: SparseFeatures | None = None


class MemoryEstimate(NamedTuple):
    model_bytes: int = 0
    training_bytes: int = 0
    """The peak of the component's stage, in addition to two copies of the whole model."""


class TrainingInputs(NamedTuple):
    graph: Graph
    old_graph: Graph | None
    """In fine-tuning, the graph that the weights were trained on. Otherwise None."""
    features: GraphFeatures
    bloom_filter: Array
    """Of the training triples."""
    weights: Weights
    """The model so far: that of the earlier stages, or in fine-tuning the whole resized model."""
    bind_scorer: Callable[[Weights], BoundScorer]
    """Returns the scorer of this component alone, given the result of its `finalize_weights`."""


class TrainingJob(NamedTuple):
    """What the training loop needs to run a component's stage."""

    trainer: Trainer[Any]
    default_step_count: int
    """Used unless `--epochs` sets the length."""
    scores_per_step: int
    """The work of one step, in scores of one candidate. It determines how often validation runs."""
    bind_scorer: Callable[[Any], BoundScorer] | None = None
    """Returns the scorer of a trainer state, for early stopping. If None, the last state is kept."""
    extract_params: Callable[[Weights], Weights] = dict
    """Selects the component's parameters from the result of `Trainer.get_weights`."""


@dataclass(frozen=True)
class Component(ABC):
    """One member of the ensemble. The defaults describe a component that has no parameters.

    In the scoring methods, `config` has no dynamic fields, `weights` are those of the whole model, and entity tables
    support only `len` and indexing by id arrays. The component's parameters are `weights[name]`.
    """

    name: str
    config: PlusConfig

    pruning_priority: ClassVar[int] = 0
    """Components are tested for removal on validation in ascending order of this value."""
    relation_table_paths: ClassVar[tuple[WeightPath, ...]] = ()
    """The parameters that end with two rows per relation, relative to `weights[name]`."""
    is_fine_tuned_after_minor_change: ClassVar[bool] = False
    """Whether the parameters memorize single triples, so that every update must train them."""
    max_queries_per_pass: ClassVar[int | None] = None
    """Limits the batch of `encode_queries`, so that large intermediate arrays stay in the cache."""

    @property
    @abstractmethod
    def feature_specs(self) -> tuple[FeatureSpec, ...]: ...

    @property
    def time_limit_priority(self) -> int:
        """If `--minutes` is too short for all components, they are removed in ascending order of this value."""
        return 0

    @property
    def weight_keys(self) -> tuple[str, ...]:
        """The top-level keys of the model's weights that belong to this component."""
        return (self.name,)

    @property
    def entity_table_paths(self) -> tuple[WeightPath, ...]:
        """The subtrees of the model's weights that belong to this component and have a row per entity."""
        return ()

    def qualify_feature_name(self, feature_name: str) -> str:
        """Returns the feature's name in `PlusConfig.feature_names`."""
        return f"{self.name}.{feature_name}"

    def resolve_config(self, overrides: Overrides, size: GraphSize) -> PlusConfig:
        """Returns `config` with this component's fields set, or without the component if the graph does not suit it."""
        return self.config

    def adapt_config(self, size: GraphSize, features: GraphFeatures) -> PlusConfig:
        """Returns `config` with those of this component's fields set that depend on the graph features."""
        return self.config

    def estimate_memory(self, size: GraphSize) -> MemoryEstimate:
        """Returns the component's memory use. It is called before `adapt_config`."""
        return MemoryEstimate()

    def estimate_cost(self, entity_count: int) -> StageCost:
        """Returns the relative costs by which the time budget plans. The default is that of a plain decoder."""
        return StageCost(entity_count, scoring_compile_units=1.0)

    def build_training_job(self, inputs: TrainingInputs) -> TrainingJob | None:
        """Returns None if there is nothing to train. Imports its training code itself, to keep loading fast."""
        return None

    def finalize_weights(self, params: Weights, features: GraphFeatures) -> Weights:
        """Returns the model's entries under `weight_keys`, after training or resizing. `params` may be empty."""
        return {self.name: params} if params else {}

    def resize_params(self, params: Weights, old_graph: Graph, graph: Graph) -> tuple[PlusConfig, Weights]:
        """Returns the config and the parameters for the entities and relations of `graph`, without training."""
        new_relation_count = len(graph.relations) - len(old_graph.relations)
        return self.config, append_relation_rows(params, self.relation_table_paths, new_relation_count)

    def precompute_tables(self, weights: Weights, features: GraphFeatures) -> Weights:
        """Returns entity tables that speed up `encode_candidates`. See `get_precomputed_tables`."""
        return {}

    def get_precomputed_tables(self, weights: Weights) -> Weights:
        """Returns the result of `precompute_tables`, or an empty dict if the scorer was bound without it."""
        return weights.get(PRECOMPUTED_KEY, {}).get(self.name, {})

    @abstractmethod
    def encode_queries(
        self, weights: Weights, features: GraphFeatures, queries: Int[Array, "batch 3"]
    ) -> QueryFeatures:
        """Returns each feature of `feature_specs`, in dense or in sparse form."""

    def encode_candidates(self, weights: Weights, features: GraphFeatures, ids: Int[Array, "..."]) -> CandidateBlocks:
        """Returns the candidates' vectors for each dense feature whose query vectors have columns."""
        return {}

    def get_embeddings(self, weights: Weights, of_relations: bool) -> Any | None:
        """Returns a row per entity or per relation, or None if the component has no embeddings."""
        return None


@runtime_checkable
class PathExplainer(Protocol):
    """A component that can attribute its part of a score to paths in the graph."""

    def compute_weighted_paths(
        self, weights: Weights, features: GraphFeatures, queries: Array, feature_weights: Mapping[str, Array]
    ) -> Any:
        """Returns a pytree of arrays with a row per query. It is compiled.

        `feature_weights` has the ensemble's weight of each of the component's features, for each query.
        """

    def attribute_answer(self, paths: Any, adjacency: Adjacency, query: Ids, answer: int) -> list[PathAttribution]:
        """Returns the paths that contribute most to one answer, given the query's row of `compute_weighted_paths`."""


def load_component(name: str, config: PlusConfig) -> Component:
    """Imports and instantiates a registered component."""
    return resolve_name((COMPONENTS | REQUIRED_COMPONENTS)[name])(name, config)


def load_components(config: PlusConfig) -> list[Component]:
    """Returns the components that a model scores with: those of `config`, and then the required ones."""
    return [load_component(name, config) for name in (*config.components, *REQUIRED_COMPONENTS)]


def append_relation_rows(params: Weights, table_paths: tuple[WeightPath, ...], new_relation_count: int) -> Weights:
    """Appends two rows per new relation to each table of `table_paths` that exists. They are the mean row."""
    if not new_relation_count:
        return params
    arrays = flatten_dict(params)
    for path in arrays.keys() & table_paths:
        new_rows = np.repeat(np.mean(arrays[path], axis=0, keepdims=True), 2 * new_relation_count, axis=0)
        arrays[path] = np.concatenate([arrays[path], new_rows])
    return unflatten_dict(arrays)
