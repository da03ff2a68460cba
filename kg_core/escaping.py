"""Escapes labels, so that terminals and spreadsheets do not interpret them."""

import json
import re
from typing import Any

from kg_core.options import FORMULA_PATTERN

# C0 and C1 controls, the line and paragraph separators, and Unicode's Bidi_Control characters.
_CONTROL_CHARACTER = re.compile("[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069]")
_FORMULA_START = re.compile(rf"(?![-+]?\d+(\.\d+)?\Z){FORMULA_PATTERN}")


def escape_control_characters(text: str) -> str:
    """Replaces each control or bidirectional formatting character by its Python escape sequence."""
    return _CONTROL_CHARACTER.sub(lambda match: ascii(match[0])[1:-1], text)


def format_json_line(value: Any) -> str:
    """Serializes `value` on one line, with control characters as JSON escapes and other text unescaped."""
    return _CONTROL_CHARACTER.sub(lambda match: f"\\u{ord(match[0]):04x}", json.dumps(value, ensure_ascii=False))


def escape_formula(text: str) -> str:
    """Prefixes an apostrophe if a spreadsheet would evaluate `text` as a formula. Plain numbers are unchanged."""
    return f"'{text}" if _FORMULA_START.match(text) else text
