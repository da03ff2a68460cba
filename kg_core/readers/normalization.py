"""Merges labels that render identically: macOS may store é in decomposed form, and web pages use no-break spaces."""

import pyarrow as pa
import pyarrow.compute as pc

_NO_BREAK_SPACE_PATTERN = "[\u00a0\u2007\u202f]"


def _normalize_unicode(labels: pa.Array) -> pa.Array:
    return pc.replace_substring_regex(pc.utf8_normalize(labels, "NFC"), _NO_BREAK_SPACE_PATTERN, " ")


def build_canonical_labels(*label_groups: pa.Array) -> dict[str, str]:
    """Selects one canonical label among those that have the same normalized form.

    Args:
        label_groups: String arrays in descending priority. Within a group, the normalized form has priority.

    Returns:
        The canonical label of each label that is not canonical. A label with no other variant is never included.
    """
    labels = pa.concat_arrays(label_groups)
    non_ascii_labels = labels.filter(pc.invert(pc.string_is_ascii(labels)))
    normalized_forms = _normalize_unicode(non_ascii_labels)
    changed_forms = normalized_forms.filter(pc.not_equal(normalized_forms, non_ascii_labels))
    if not len(changed_forms):
        return {}
    canonical_by_form: dict[str, str] = {}
    canonical_by_label = {}
    for group in label_groups:
        variants = group.filter(pc.is_in(_normalize_unicode(group), changed_forms))
        pairs = zip(_normalize_unicode(variants).to_pylist(), variants.to_pylist(), strict=True)
        for form, label in sorted(pairs, key=lambda pair: (pair[0] != pair[1], pair[1])):
            canonical_by_label[label] = canonical_by_form.setdefault(form, label)
    return {label: canonical for label, canonical in canonical_by_label.items() if label != canonical}
