"""Export of embeddings by label, as Parquet, npz, or the two TSV files of TensorBoard's projector."""

import re
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from kg_core.data.vocabulary import Vocabulary
from kg_core.errors import InputError
from kg_core.escaping import escape_formula
from kg_core.storage.atomic import WriteFn, check_new_file, check_suffix, remove_abandoned_files, stage_file

type Vectors = NDArray[np.float32]

_MAX_NPZ_LABEL_BYTES = 1 << 30
_NUMPY_BYTES_PER_CHARACTER = 4
_QUOTED_FORMULA_PATTERN = re.compile(r'"+[-=+@]')
_TSV_ESCAPES = str.maketrans({"\t": "\\t", "\n": "\\n", "\r": "\\r"})


def concatenate_embeddings(embeddings_by_component: Mapping[str, Any], component: str | None) -> Vectors:
    """Returns the embeddings of `component`, or those of all components concatenated if it is None.

    Before concatenation, each component is scaled to a mean squared norm of 1, so that all have equal weight.

    Raises:
        InputError: The model has no embeddings, or none of `component`.
    """
    if not embeddings_by_component:
        raise InputError(
            "The model kept only its pointer component, which has no vectors. Train one with --without pointer."
        )
    if component is not None and component not in embeddings_by_component:
        raise InputError(f"--part must be one of {', '.join(embeddings_by_component)}; got {component!r}.")
    tables = [np.asarray(table) for name, table in embeddings_by_component.items() if component in (None, name)]
    if len(tables) == 1:
        return tables[0]
    return np.hstack([table / np.float32(max(np.linalg.norm(table) / len(table) ** 0.5, 1e-12)) for table in tables])


def _build_parquet_writers(path: Path, labels: list[str], names: list[str], vectors: Vectors) -> dict[Path, WriteFn]:
    import pyarrow.parquet

    vector_column = pa.FixedSizeListArray.from_arrays(pa.array(vectors.ravel()), vectors.shape[1])
    table = pa.table({"label": labels, "name": names, "vector": vector_column})
    return {path: lambda file: pyarrow.parquet.write_table(table, file, use_dictionary=False)}


def _build_npz_writers(path: Path, labels: list[str], names: list[str], vectors: Vectors) -> dict[Path, WriteFn]:
    # NumPy pads every string to the longest, and strips a trailing NUL as padding.
    padded_bytes = _NUMPY_BYTES_PER_CHARACTER * len(labels) * max(map(len, labels + names))
    if padded_bytes > _MAX_NPZ_LABEL_BYTES or any(label.endswith("\0") for label in labels):
        raise InputError(
            f"The labels do not fit NumPy's fixed-width strings: padded to the longest, they take {padded_bytes:,} "
            f"bytes of at most {_MAX_NPZ_LABEL_BYTES:,}, and none may end in NUL. Use .parquet."
        )
    return {path: lambda file: np.savez(file, labels=np.array(labels), names=np.array(names), vectors=vectors)}


def _format_metadata_cell(text: str) -> str:
    """The projector reads no quoting, but a spreadsheet strips a leading quote and evaluates what follows."""
    return (f"'{text}" if _QUOTED_FORMULA_PATTERN.match(text) else escape_formula(text)).translate(_TSV_ESCAPES)


def _build_projector_writers(path: Path, labels: list[str], names: list[str], vectors: Vectors) -> dict[Path, WriteFn]:
    def write_metadata(file: BinaryIO) -> None:
        for row in [("label", "name"), *zip(labels, names, strict=True)]:
            file.write("\t".join(map(_format_metadata_cell, row)).encode() + b"\n")

    def write_vectors(file: BinaryIO) -> None:
        np.savetxt(file, vectors, fmt="%.9g", delimiter="\t")

    return {path: write_vectors, path.with_name(f"{path.stem}.metadata.tsv"): write_metadata}


_WRITER_BUILDERS = {".parquet": _build_parquet_writers, ".npz": _build_npz_writers, ".tsv": _build_projector_writers}


def write_embeddings(path: Path, vocabulary: Vocabulary, vectors: Vectors, overwrite: bool) -> list[Path]:
    """Writes a vector per label in the format of the suffix of `path`. No file is replaced until all are written.

    Returns:
        The paths written: `path` and, for the projector, its metadata file.
    """
    check_suffix(path, _WRITER_BUILDERS)
    names = list(map(vocabulary.get_display_name, range(len(vocabulary))))
    writers = _WRITER_BUILDERS[path.suffix.lower()](path, list(vocabulary.labels), names, vectors)
    for target_path in writers:
        check_new_file(target_path, overwrite)
    remove_abandoned_files(path.parent)
    with ExitStack() as stack:
        staged_paths = {target: stack.enter_context(stage_file(target, write)) for target, write in writers.items()}
        for target_path, staged_path in staged_paths.items():
            staged_path.replace(target_path)
    return list(writers)
