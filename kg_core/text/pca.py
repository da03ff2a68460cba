"""Principal component analysis of text vectors. A zero row means that an entity has no text, and is ignored."""

from typing import NamedTuple

import numpy as np

from kg_core.text.encoder import TextVectors


class PcaProjection(NamedTuple):
    mean: TextVectors
    """Of shape (input_dim,)."""
    components: TextVectors
    """Of shape (input_dim, output_dim), in descending order of variance."""

    def apply(self, vectors: TextVectors) -> TextVectors:
        """Centers and projects `vectors`. Zero rows stay zero."""
        return ((vectors - self.mean) * vectors.any(axis=1, keepdims=True)) @ self.components


def fit_pca(vectors: TextVectors, output_dim: int) -> PcaProjection:
    """Returns the first `output_dim` principal components. Those beyond the dimension of `vectors` are zero."""
    has_text = vectors.any(axis=1, keepdims=True)
    mean = vectors.sum(axis=0) / int(has_text.sum())
    centered_vectors = (vectors - mean) * has_text
    components = np.linalg.eigh(centered_vectors.T @ centered_vectors)[1][:, ::-1][:, :output_dim]
    return PcaProjection(mean, np.pad(components, ((0, 0), (0, output_dim - components.shape[1]))))


def project_text_vectors(vectors: TextVectors, output_dim: int) -> TextVectors:
    """Projects `vectors` on their principal components, and scales the nonzero rows to a mean squared norm of 1."""
    projected_vectors = fit_pca(vectors, output_dim).apply(vectors)
    mean_squared_norm = np.vdot(projected_vectors, projected_vectors) / vectors.any(axis=1).sum()
    return projected_vectors / max(float(np.sqrt(mean_squared_norm)), 1e-6)
