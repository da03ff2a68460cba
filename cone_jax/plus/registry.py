"""The components of cone-plus, as `module:class` references, so that listing them imports no JAX."""

COMPONENTS = {
    "rotate": "cone_jax.plus.components.embedding:RotateComponent",
    "complex": "cone_jax.plus.components.embedding:ComplexComponent",
    "reader": "cone_jax.plus.components.dual_encoder.component:DualEncoderComponent",
    "pointer": "cone_jax.plus.components.path_ranker.component:PathRankerComponent",
}
"""In training order. `--without`, the time budget and validation can each remove these from a model."""

REQUIRED_COMPONENTS = {"priors": "cone_jax.plus.components.priors:PriorsComponent"}
"""Every model has these. They have no weights of their own."""
